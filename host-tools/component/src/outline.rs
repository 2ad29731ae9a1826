//! Validates a component, and holds what it shows from outside: its types and its documentation.

use wasmparser::component_types::{ComponentEntityType, ComponentFuncType};
use wasmparser::types::Types;
use wasmparser::{Parser, Payload, ValidPayload, Validator, WasmFeatures};

use crate::docs::Docs;
use crate::error::Error;

pub(crate) struct Outline<'a> {
    pub types: Types,
    pub imports: Vec<&'a str>,
    pub exports: Vec<&'a str>,
    pub docs: Docs,
}

/// Where a function is among a component's imports or exports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FunctionPath<'a> {
    /// Such as `wasi:io/poll@0.2.0`. A function of the world itself has none.
    pub interface: Option<&'a str>,
    pub function: &'a str,
}

impl<'a> Outline<'a> {
    /// Functions' bodies are not validated here, since the sandbox does that once they are merged.
    pub(crate) fn read(wasm: &'a [u8]) -> Result<Self, Error> {
        if Parser::is_core_wasm(wasm) {
            return Err(Error::NotAComponent);
        }
        let mut validator = Validator::new_with_features(WasmFeatures::all());
        let mut imports = Vec::new();
        let mut exports = Vec::new();
        let mut docs = Docs::default();
        let mut depth = 0_usize;
        for payload in Parser::new(0).parse_all(wasm) {
            let payload = payload?;
            match validator.payload(&payload)? {
                ValidPayload::Parser(_) => depth += 1,
                ValidPayload::End(types) if depth == 0 => {
                    return Ok(Self { types, imports, exports, docs });
                }
                ValidPayload::End(_) => depth -= 1,
                _ => {}
            }
            match payload {
                Payload::ComponentImportSection(section) if depth == 0 => {
                    for import in section {
                        imports.push(import?.name.name);
                    }
                }
                Payload::ComponentExportSection(section) if depth == 0 => {
                    for export in section {
                        exports.push(export?.name.name);
                    }
                }
                Payload::CustomSection(section) if section.name() == "package-docs" => {
                    docs.add(section.data());
                }
                _ => {}
            }
        }
        Err(Error::invalid("it has no end"))
    }

    pub(crate) fn import(&self, name: &str) -> Option<ComponentEntityType> {
        Some(self.types.component_item_for_import(name)?.ty)
    }

    pub(crate) fn export(&self, name: &str) -> Option<ComponentEntityType> {
        Some(self.types.component_item_for_export(name)?.ty)
    }

    /// What an interface holds, by name. Anything else is its own one item.
    pub(crate) fn items<'s>(
        &'s self,
        name: &'s str,
        ty: ComponentEntityType,
    ) -> Vec<(FunctionPath<'s>, ComponentEntityType)> {
        let ComponentEntityType::Instance(id) = ty else {
            return vec![(FunctionPath { interface: None, function: name }, ty)];
        };
        let items = self.types[id].exports.iter();
        items
            .map(|(function, item)| (FunctionPath { interface: Some(name), function }, item.ty))
            .collect()
    }

    pub(crate) fn imported_function(&self, path: FunctionPath) -> Option<&ComponentFuncType> {
        let name = path.interface.unwrap_or(path.function);
        self.items(name, self.import(name)?).into_iter().find_map(|(found, ty)| match ty {
            ComponentEntityType::Func(id) if found == path => Some(&self.types[id]),
            _ => None,
        })
    }
}

impl<'a> FunctionPath<'a> {
    /// The interface's name without its version, and that version.
    pub(crate) fn interface_and_version(&self) -> (&'a str, &'a str) {
        let interface = self.interface.unwrap_or_default();
        interface.split_once('@').unwrap_or((interface, ""))
    }

    /// The interface's name without its package and version.
    pub(crate) fn short_interface(&self) -> &'a str {
        self.interface_and_version().0.rsplit('/').next().unwrap_or_default()
    }
}

impl std::fmt::Display for FunctionPath<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        if let Some(interface) = self.interface {
            write!(f, "{}#", interface.escape_debug())?;
        }
        write!(f, "{}", self.function.escape_debug())
    }
}
