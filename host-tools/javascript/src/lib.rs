//! Makes tools of a TypeScript or JavaScript file.
//!
//! The engine is QuickJS, with the C in `engine/`. Four layers lie on it: the runtime of `node/runtime`,
//! the packages that the file imports, the file's own code, and the choice of one of its tools. Tools
//! that have a layer and all beneath it in common share it.

mod quickjs;
mod steps;
mod toolchain;

use std::collections::BTreeSet;
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};

use anchorite_engine::{Built, Context, Function, Stack};
use anchorite_wire::limits::Limits;

use crate::steps::Export;
use crate::toolchain::Toolchain;

/// Why a file could not be made into tools.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "TypeScript and JavaScript are bundled with `{0}`, which is not on the PATH\n  help: \
         install Node.js 20 or later, with npm; on Debian, apt-get install npm"
    )]
    MissingProgram(&'static str),
    #[error("cannot {work}: `{program}` failed\n{said}")]
    Program { work: &'static str, program: &'static str, said: String },
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    /// The bundler refused the code. The text names the file and line, or the package.
    #[error("{0}")]
    Bundling(String),
    /// The code failed as it was loaded, or defines no tool.
    #[error("{}: {said}", path.display())]
    Loading { path: PathBuf, said: String },
    #[error("it would be too slow: {0}")]
    SlowToLoad(Deferral),
    #[error("the bundler or the runtime gave a reply that cannot be read: {0}")]
    Reply(#[from] serde_json::Error),
    #[error(transparent)]
    Engine(#[from] anchorite_engine::Error),
}

/// A package that cannot stay loaded in a layer.
#[derive(Debug, thiserror::Error)]
#[error(
    "the package {package} reads the clock or random bytes as it loads, so every call has to load \
     it anew, for {} million fuel\n  help: if it may keep the same values for all calls, add \
     \"anchorite\": {{\"loadOnce\": [\"{package}\"]}} to package.json",
    fuel.div_ceil(1_000_000)
)]
pub struct Deferral {
    pub package: String,
    pub fuel: u64,
}

/// Makes a tool of each that `source` exports.
pub fn build(source: &Path, context: &Context) -> Result<Built, Error> {
    let toolchain = Toolchain::get(context.afresh)?;
    let bundle = toolchain.bundle(source)?;
    for note in &bundle.notes {
        _ = writeln!(io::stderr(), "note: {note}");
    }
    let runtime = quickjs::with_runtime(toolchain.runtime(), context.afresh)?;
    let functions = || {
        let loaded = steps::source(&steps::packages(&runtime, &bundle)?, &bundle)?;
        let (running, exports) = steps::describe(&loaded)?;
        let limits = default_limits(&running)?;
        let function = |Export { name, account }| {
            let stack = steps::select(&loaded, &name, &context.destinations)?;
            Ok(Function { name, account, stack, limits, needs: BTreeSet::new() })
        };
        exports.into_iter().map(function).collect()
    };
    match functions() {
        Ok(functions) => Ok(Built { functions, inputs: bundle.inputs }),
        Err(Error::Engine(anchorite_engine::Error::Failed(said))) => {
            Err(Error::Loading { path: source.into(), said })
        }
        Err(error) => Err(error),
    }
}

/// The module that all these tools share. The bundler is made ready too, so that a release ships it.
pub fn engine(afresh: bool) -> Result<Vec<u8>, Error> {
    Toolchain::get(afresh)?;
    Ok(quickjs::RECIPE.get(afresh)?)
}

/// The licences of esbuild, and of the packages in the runtime.
pub fn licences() -> Result<String, Error> {
    Ok(Toolchain::get(false)?.licences())
}

/// Enough to check, group and print the largest arguments, beside the code that is loaded.
fn default_limits(stack: &Stack) -> Result<Limits, Error> {
    let loaded_mib = u32::try_from(stack.memory()?.len() >> 20).expect("a memory has 32 bits");
    Ok(Limits { fuel: 10_000_000_000, memory_mib: (loaded_mib + 32).next_multiple_of(8) })
}

/// Adds `path` to an I/O error.
fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Io { path: path.into(), cause }
}
