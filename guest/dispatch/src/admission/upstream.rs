//! Admits one tool of an upstream server. The owner cannot correct its definition, so little is refused.

use anchorite_mcp::{ParamHeaders, shown};
use anchorite_schema::{Schema, SchemaError};
use anchorite_wire::limits::KEY_BYTES;
use anchorite_wire::policy::UpstreamTool;
use serde_json::Value;

use super::code::check_tool_name;
use super::output::is_for_objects;
use super::rejection::ToolProblem;

/// The schema of an upstream tool's arguments.
pub struct UpstreamSchema {
    /// The schema that agents are shown.
    pub text: String,
    /// As much of it as the gateway can enforce.
    pub schema: Schema,
    /// What is left for the server alone to check.
    pub skipped: Vec<SchemaError>,
}

/// Checks a tool's names and the headers that it asks for, and compiles its schema.
pub fn check(tool: &UpstreamTool) -> Result<UpstreamSchema, ToolProblem> {
    check_tool_name(&tool.local_name)?;
    // The log has this name as the key of each request.
    if !(1..=KEY_BYTES).contains(&tool.name.len()) || tool.name.contains(char::is_control) {
        return Err(ToolProblem::UpstreamName { limit: KEY_BYTES });
    }
    ParamHeaders::of(&tool.definition)?;
    let text = shown(&tool.definition).get("inputSchema").map(Value::to_string).unwrap_or_default();
    if !is_for_objects(&text) {
        return Err(ToolProblem::SchemaNotAnObject);
    }
    let (schema, skipped) = match Schema::compile_leniently(&text) {
        Ok(compiled) => compiled,
        Err(unreadable) => {
            let any_object = Schema::compile(r#"{"type":"object"}"#);
            (any_object.map_err(ToolProblem::Schema)?, vec![unreadable])
        }
    };
    Ok(UpstreamSchema { text, schema, skipped })
}
