//! Lowers a WASI 0.2 component to one core module, with a tool for each exported function.
//!
//! The component's core modules are merged with a **shim**, written in C, which converts between
//! JSON and WIT values and serves the component's imports over preview 1 and the gate's effects.
//! The result is an engine. Each function's layer holds a table of the types and settings that the
//! shim goes by. All of it runs in the sandbox, so none of it is trusted.

mod docs;
mod error;
mod exports;
mod fuse;
mod glue;
mod merge;
mod module;
mod outline;
mod plan;
mod rewrite;
mod schema;
mod scope;
mod services;
mod shim;
mod table;
mod types;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anchorite_engine::{Built, Context, Function, Stack};
use anchorite_wire::limits::Limits;

pub use crate::error::Error;
use crate::fuse::Callees;
use crate::outline::Outline;
use crate::plan::Plan;

/// Makes a tool of each function that the component in the file `source` exports.
pub fn build(source: &Path, context: &Context) -> Result<Built, Error> {
    let wasm = fs::read(source).map_err(|cause| Error::Read { path: source.into(), cause })?;
    let outline = Outline::read(&wasm)?;
    let exports = exports::select(&outline)?;
    let plan = Plan::make(&wasm)?;
    let is_command = exports.iter().any(|export| export.is_command);
    let imports = services::bind(&plan, &outline, context, is_command)?;
    let needs = BTreeSet::from_iter(imports.iter().flat_map(|it| it.service.needs).copied());

    let mut callees = Callees::default();
    let mut tables = Vec::new();
    for export in &exports {
        tables.push(table::write(export, plan.lifted(&export.path)?, &imports, &mut callees));
    }
    let module = fuse::fuse(&plan, &engine(context.afresh)?, &imports, &needs, &callees)?;
    let limits = limits(&module)?;
    let stack = Stack::new(module)?;

    let mut functions = Vec::new();
    for (export, table) in exports.iter().zip(tables) {
        functions.push(Function {
            name: export.name.clone(),
            account: schema::account(export)?,
            stack: stack.prepare(&table)?.0,
            limits,
            needs: needs.clone(),
        });
    }
    Ok(Built { functions, inputs: vec![source.into()] })
}

/// The shim, which is merged into every component.
pub fn engine(afresh: bool) -> Result<Vec<u8>, Error> {
    Ok(shim::RECIPE.get(afresh)?)
}

/// A component may hold an interpreter, so it gets a script's fuel.
const FUEL: u64 = 10_000_000_000;
/// The memory that it gets besides what it starts with.
const WORKING_MIB: u32 = 64;

fn limits(module: &[u8]) -> Result<Limits, Error> {
    let survey = anchorite_sandbox::survey(module).map_err(anchorite_engine::Error::from)?;
    Ok(Limits { fuel: FUEL, memory_mib: survey.memory_mib + WORKING_MIB })
}
