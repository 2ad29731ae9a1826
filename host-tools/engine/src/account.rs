//! What a tool says of itself, for its manifest.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// The fields of a manifest that follow from a tool's code.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Account {
    pub description: String,
    /// The JSON Schema of its arguments.
    pub schema: Box<RawValue>,
    /// The JSON Schema that its output must fit.
    #[serde(default)]
    pub output_schema: Option<Box<RawValue>>,
    /// MCP's annotations.
    #[serde(default)]
    pub annotations: Option<Box<RawValue>>,
    /// Whether its output is a whole MCP result.
    #[serde(default)]
    pub whole_result: bool,
}
