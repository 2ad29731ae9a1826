//! Checks what a tool has printed against what its manifest promises of its result.

use std::string::FromUtf8Error;

use anchorite_mcp::ToolResult;
use anchorite_schema::{Schema, Violation};
use anchorite_wire::manifest::Presentation;
use anchorite_wire::text::minify;
use serde_json::Value;

use super::rejection::ToolProblem;

/// What a tool's output must be.
pub enum OutputRule {
    /// Any text.
    Text,
    /// JSON that fits this schema.
    Structured(Schema),
    /// A whole MCP result, whose `structuredContent` fits the schema if there is one.
    WholeResult(Option<Schema>),
}

/// Why a tool that has exited with status 0 has failed all the same.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum OutputProblem {
    #[error("its output is not UTF-8: {0}")]
    NotUtf8(std::str::Utf8Error),
    #[error("its result does not fit its output schema: {0}")]
    Schema(Violation),
    #[error("its output is not an MCP result, which is an object with a list as its content")]
    NotAResult,
    #[error("it has an output schema, and its result has no structuredContent")]
    NotStructured,
    #[error("its result is an error: {0}")]
    IsError(String),
}

impl OutputRule {
    pub(super) fn of(presentation: &Presentation) -> Result<Self, ToolProblem> {
        let compile = |schema: &str| {
            if !is_for_objects(schema) {
                return Err(ToolProblem::OutputSchemaNotAnObject);
            }
            Schema::compile(schema).map_err(ToolProblem::OutputSchema)
        };
        Ok(match presentation.output_schema.as_deref().map(compile).transpose()? {
            schema if presentation.whole_result => Self::WholeResult(schema),
            Some(schema) => Self::Structured(schema),
            None => Self::Text,
        })
    }

    /// The call's result. JSON is put on one line, so that it can stand in a stream of events.
    pub fn result(&self, output: Vec<u8>) -> Result<String, OutputProblem> {
        let text = String::from_utf8(output)?;
        match self {
            Self::Text => Ok(text),
            Self::Structured(schema) => {
                schema.check(&text).map_err(OutputProblem::Schema)?;
                Ok(minify(&text))
            }
            Self::WholeResult(schema) => {
                let result =
                    ToolResult::parse(text.trim_ascii()).ok_or(OutputProblem::NotAResult)?;
                if result.is_error() {
                    return Err(OutputProblem::IsError(result.to_json()));
                }
                if let Some(schema) = schema {
                    let structured = result.structured().ok_or(OutputProblem::NotStructured)?;
                    schema.check(structured).map_err(OutputProblem::Schema)?;
                }
                Ok(result.to_json())
            }
        }
    }
}

impl From<FromUtf8Error> for OutputProblem {
    fn from(error: FromUtf8Error) -> Self {
        Self::NotUtf8(error.utf8_error())
    }
}

/// Whether a schema has the type `object`, as MCP requires of both of a tool's.
pub(super) fn is_for_objects(schema: &str) -> bool {
    let is_object = |schema: Value| schema.get("type").is_some_and(|it| it == "object");
    serde_json::from_str(schema).is_ok_and(is_object)
}
