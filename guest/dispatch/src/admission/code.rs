//! Compiles a tool's schema and module, and checks that the module imports only what the manifest declares.

use anchorite_sandbox::{ABI, Loader, Program};
use anchorite_schema::Schema;
use anchorite_wire::effect::Op;
use anchorite_wire::fixed::Digest;
use anchorite_wire::layer::Bases;
use anchorite_wire::manifest::Package;
use anchorite_wire::name::check_name;

use super::output::{OutputRule, is_for_objects};
use super::rejection::ToolProblem;
use crate::rules::{PLAN_TOOL, RESULT_TOOL, STATUS_TOOL};

const DESCRIPTION_BYTES: usize = 8 << 10;

/// A tool that is ready to run, and whose imports lie within its manifest.
#[non_exhaustive]
pub struct Code {
    /// The compiled module, with its layers.
    pub program: Program,
    /// The schema that its arguments must fit.
    pub schema: Schema,
    /// What its output must be.
    pub output: OutputRule,
    /// The hash of the module, or of its top layer.
    pub digest: Digest,
}

/// Makes the checks that need neither a signature nor a project. Tools that have one `loader` share their code.
pub fn check_unsigned(
    package: &Package,
    bases: &Bases,
    loader: &mut Loader,
) -> Result<Code, ToolProblem> {
    let Package { manifest, code, .. } = package;
    check_description(&manifest.name, &manifest.description, &manifest.schema)?;
    if manifest.abi != ABI {
        return Err(ToolProblem::Abi(manifest.abi));
    }
    let schema = Schema::compile(&manifest.schema).map_err(ToolProblem::Schema)?;
    let output = OutputRule::of(&manifest.presentation)?;
    let (program, digest) = loader.load(code, bases, manifest)?;
    // Wasm has no reflection, so what a module is linked to bounds what it can do.
    let is_undeclared = |op: &&Op| !manifest.capabilities.contains_key(&op.capability());
    if let Some(&op) = program.operations().iter().find(is_undeclared) {
        return Err(ToolProblem::UndeclaredImport(op));
    }
    Ok(Code { program, schema, output, digest })
}

/// Checks the name by which a tool is called.
pub(super) fn check_tool_name(name: &str) -> Result<(), ToolProblem> {
    check_name("tool", name)?;
    if [STATUS_TOOL, PLAN_TOOL, RESULT_TOOL].contains(&name) {
        return Err(ToolProblem::BuiltInName);
    }
    Ok(())
}

/// Checks what an agent is shown of a local tool.
fn check_description(name: &str, description: &str, schema: &str) -> Result<(), ToolProblem> {
    check_tool_name(name)?;
    if description.len() > DESCRIPTION_BYTES {
        Err(ToolProblem::LongDescription { limit: DESCRIPTION_BYTES })
    } else if !is_for_objects(schema) {
        Err(ToolProblem::SchemaNotAnObject)
    } else if schema.contains("\"x-mcp-header\"") {
        Err(ToolProblem::SchemaSetsHeaders)
    } else {
        Ok(())
    }
}
