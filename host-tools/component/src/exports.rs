//! Chooses the exported functions that become tools, and names them.

use wasmparser::component_types::ComponentEntityType;

use crate::error::Error;
use crate::outline::{FunctionPath, Outline};
use crate::types::{Form, NotAValue, Reader, Side, Signature, Type};

/// One exported function.
pub(crate) struct Export<'a> {
    pub path: FunctionPath<'a>,
    /// Its part of a tool's name.
    pub name: String,
    pub signature: Signature,
    pub docs: Option<String>,
    /// Whether it is a program's `main`, which reads standard input and writes standard output.
    pub is_command: bool,
}

pub(crate) fn select<'a>(outline: &'a Outline<'a>) -> Result<Vec<Export<'a>>, Error> {
    let exported = outline.exports.iter().filter_map(|it| Some((*it, outline.export(it)?)));
    let mut functions = Vec::new();
    for (path, ty) in exported.flat_map(|(name, ty)| outline.items(name, ty)) {
        if let ComponentEntityType::Func(id) = ty {
            functions.push((path, &outline.types[id]));
        }
    }
    if functions.iter().any(|(path, _)| !is_from_a_toolchain(path)) {
        functions.retain(|(path, _)| !is_from_a_toolchain(path));
    } else if functions.iter().any(|(path, _)| is_command(path)) {
        functions.retain(|(path, _)| is_command(path));
    }

    let reader = Reader::new(outline, Side::Export);
    let mut exports = Vec::<Export>::new();
    for &(path, ty) in &functions {
        let refuse = |NotAValue(what)| Error::Signature { function: path.to_string(), what };
        let signature = reader.signature(ty).map_err(refuse)?;
        if path.function.starts_with('[') {
            return Err(refuse(NotAValue("a resource")));
        }
        let is_shared = functions.iter().any(|(it, _)| it.function == path.function && *it != path);
        let name = match path.short_interface() {
            interface if is_shared && !interface.is_empty() => {
                format!("{interface}-{}", path.function)
            }
            _ => path.function.into(),
        };
        let name = name.to_ascii_lowercase().replace('-', "_");
        if exports.iter().any(|earlier| earlier.name == name) {
            return Err(Error::SameName(name));
        }
        let docs = outline.docs.function(path);
        exports.push(Export { path, name, signature, docs, is_command: is_command(&path) });
    }
    if exports.is_empty() { Err(Error::NoFunction) } else { Ok(exports) }
}

impl Export<'_> {
    /// Whether it returns a `result`, whose `err` fails the call.
    pub(crate) fn can_fail(&self) -> bool {
        self.signature.result.as_ref().is_some_and(|ty| ty.form == Form::Result)
    }

    /// The type of what a successful call gives.
    pub(crate) fn output(&self) -> Option<&Type> {
        let result = self.signature.result.as_ref()?;
        if self.can_fail() { result.members.first()?.ty.as_ref() } else { Some(result) }
    }

    /// Whether that is always a string, which is then given without JSON's quotes.
    pub(crate) fn is_text(&self) -> bool {
        self.output().is_some_and(|ty| match ty.form {
            Form::String | Form::Char => true,
            Form::Variant => ty.parts().next().is_none(),
            _ => false,
        })
    }
}

fn is_command(path: &FunctionPath) -> bool {
    path.interface_and_version().0 == "wasi:cli/run"
}

/// Toolchains add entry points of their own. componentize-py's has already run, in the build.
fn is_from_a_toolchain(path: &FunctionPath) -> bool {
    match path.interface_and_version().0 {
        "wasi:cli/run" | "wasi:http/incoming-handler" => true,
        "exports" => path.function == "init",
        _ => false,
    }
}
