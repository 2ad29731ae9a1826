//! Makes a source file's layers, with what more tools can share lower down.
//!
//! | Layer | Holds | Shared by |
//! |---|---|---|
//! | packages | their files, and the modules imported from them | files that import the same from the same packages |
//! | library | the modules imported from the standard library | those that also import the same from it |
//! | source | the user's modules and data files | the tools of one file |
//! | select | which function to call | |

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anchorite_engine::{Account, Built, Context, Error as EngineError, Function, Stack};
use anchorite_wire::effect::Answer;
use anchorite_wire::limits::Limits;
use serde::Deserialize;
use serde_json::json;

use crate::compiler::{Compiler, Request};
use crate::packages::{Packages, REQUIREMENTS};
use crate::sources::Sources;
use crate::{Error, archive, engine};

/// Makes a tool of each function in `source` that is marked `@tool`.
pub fn build(source: &Path, context: &Context) -> Result<Built, Error> {
    let mut sources = Sources::open(source)?;
    let packages = Packages::beside(source, context.afresh)?;
    let (stack, compiler) = compiled_engine(context.afresh)?;
    let functions = functions(stack, &compiler, &mut sources, packages.as_ref());
    let functions = functions.map_err(|error| match error {
        Error::Engine(EngineError::Failed(said)) => Error::Source(sources.with_real_paths(&said)),
        other => other,
    })?;
    let mut inputs = sources.inputs;
    inputs.push(source.with_file_name(REQUIREMENTS));
    inputs.extend(packages.map(|packages| packages.lock));
    Ok(Built { functions, inputs })
}

/// The modules that the user's files import from elsewhere.
#[derive(Deserialize)]
struct Survey {
    packages: Vec<String>,
    library: Vec<String>,
}

#[derive(Deserialize)]
struct Described {
    name: String,
    account: Account,
}

/// The engine is compiled once, however many files a process builds.
fn compiled_engine(afresh: bool) -> Result<(Stack, Arc<Compiler>), Error> {
    static COMPILED: Mutex<BTreeMap<bool, (Stack, Arc<Compiler>)>> = Mutex::new(BTreeMap::new());
    let mut compiled = COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(found) = compiled.get(&afresh) {
        return Ok(found.clone());
    }
    let engine = engine(afresh)?;
    let stack = Stack::new(engine.clone())?;
    let compiler = Arc::new(Compiler::new(&stack, &engine, afresh)?);
    Ok(compiled.entry(afresh).or_insert((stack, compiler)).clone())
}

fn functions(
    mut stack: Stack,
    compiler: &Compiler,
    sources: &mut Sources,
    packages: Option<&Packages>,
) -> Result<Vec<Function>, Error> {
    let take = |stack: &Stack, step: &str, arguments, archive: &[u8]| {
        compiler.take(stack, Request { step, arguments, archive })
    };
    let survey = survey(&stack, compiler, sources, packages)?;
    if let Some(Packages { archive, native, .. }) = packages {
        let arguments = json!({ "modules": survey.packages, "native": native });
        (stack, _) = take(&stack, "packages", arguments, archive)?;
    }
    if !survey.library.is_empty() {
        (stack, _) = take(&stack, "library", json!({ "modules": survey.library }), &[])?;
    }
    let files = archive::pack(&sources.files);
    let (stack, described) = take(&stack, "source", json!({ "main": sources.main }), &files)?;

    let limits = default_limits(&stack)?;
    let select = |(index, Described { name, account }): (usize, Described)| {
        let (stack, _) = take(&stack, "select", json!({ "index": index }), &[])?;
        Ok(Function { name, account, stack, limits, needs: BTreeSet::new() })
    };
    let described: Vec<Described> = serde_json::from_slice(&described)?;
    described.into_iter().enumerate().map(select).collect()
}

/// Enough to parse, sort and rewrite the largest arguments, beside the modules that are loaded.
fn default_limits(stack: &Stack) -> Result<Limits, Error> {
    let loaded_mib = u32::try_from(stack.memory()?.len() >> 20).expect("a memory has 32 bits");
    Ok(Limits { fuel: 10_000_000_000, memory_mib: (loaded_mib + 32).next_multiple_of(8) })
}

/// Follows the imports, which runs none of the user's code. Its layer is not kept.
fn survey(
    stack: &Stack,
    compiler: &Compiler,
    sources: &mut Sources,
    packages: Option<&Packages>,
) -> Result<Survey, Error> {
    let request = Request {
        step: "survey",
        arguments: json!({ "main": sources.main }),
        archive: packages.map_or(&[][..], |packages| &packages.archive),
    };
    let mut trouble = None;
    let surveyed = compiler.take_with(stack, request, |effect| {
        let source = sources.module(&effect.key).unwrap_or_else(|error| {
            trouble = Some(error);
            None
        });
        source.map_or(Answer::Missing, Answer::Done)
    });
    match trouble {
        Some(error) => Err(error),
        None => Ok(serde_json::from_slice(&surveyed?.1)?),
    }
}
