//! What the gateway takes from an upstream server: its tools' definitions, and their results.

use anchorite_wire::text::minify;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::json::{is_true, object};

/// The key in a result's `_meta` which says that its receipt covers [`ToolResult::to_json`].
pub const UPSTREAM_KEY: &str = "anchorite/upstream";

/// The largest definition of one tool.
const DEFINITION_BYTES: usize = 64 << 10;
/// All that an agent is shown of a tool, besides its name.
const PINNED: [&str; 5] = ["title", "description", "inputSchema", "outputSchema", "annotations"];

/// A tool's result without the server's `_meta`, which could pass for the gateway's.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolResult<'a> {
    #[serde(borrow)]
    content: &'a RawValue,
    #[serde(borrow)]
    structured_content: Option<&'a RawValue>,
    #[serde(borrow)]
    is_error: Option<&'a RawValue>,
}

/// Why a tool's definition cannot be pinned.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DefinitionError {
    /// It is over the limit.
    #[error("its definition is over {DEFINITION_BYTES} bytes")]
    TooLarge,
    /// It is not a JSON object.
    #[error("its definition is not a JSON object")]
    NotAnObject,
}

impl<'a> ToolResult<'a> {
    /// Reads a result, which must have an array as its `content`.
    pub fn parse(json: &'a str) -> Option<Self> {
        object(json).ok().filter(|result: &Self| result.content.get().starts_with('['))
    }

    /// Whether the server says that the tool failed.
    pub fn is_error(&self) -> bool {
        is_true(self.is_error)
    }

    /// Its `structuredContent`, as JSON.
    pub fn structured(&self) -> Option<&'a str> {
        self.structured_content.map(RawValue::get)
    }

    /// The result on one line, with strings and numbers as the server spelt them.
    pub fn to_json(&self) -> String {
        minify(&[&["{"][..], &self.members(), &["}"]].concat().concat())
    }

    /// The result's members as pieces of JSON, for a caller that puts its own members beside them.
    pub fn members(&self) -> [&'a str; 5] {
        let [name, structured] = match self.structured_content {
            Some(structured) => [r#","structuredContent":"#, structured.get()],
            None => ["", ""],
        };
        let is_error = if self.is_error() { r#","isError":true"# } else { r#","isError":false"# };
        [r#""content":"#, self.content.get(), name, structured, is_error]
    }
}

/// What is pinned of a tool in a server's list, in one spelling whatever its order and spacing.
pub fn definition(tool: &str) -> Result<String, DefinitionError> {
    if tool.len() > DEFINITION_BYTES {
        return Err(DefinitionError::TooLarge);
    }
    let Ok(Value::Object(mut pinned)) = serde_json::from_str(tool) else {
        return Err(DefinitionError::NotAnObject);
    };
    pinned.retain(|key, value| PINNED.contains(&key.as_str()) && !value.is_null());
    let mut pinned = Value::Object(pinned);
    pinned.sort_all_objects();
    Ok(pinned.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_definition_changes_with_what_an_agent_sees_and_with_nothing_else() {
        let pinned = definition(r#"{"name":"a","description":"é","inputSchema":{"a":1,"b":2}}"#);
        let respelt = r#"{ "inputSchema": {"b":2, "a":1}, "title": null, "_meta": {"t":1}, "description": "\u00e9" }"#;
        assert_eq!(definition(respelt), pinned);
        for key in PINNED {
            let mut tool: Value = serde_json::from_str(respelt).unwrap();
            tool[key] = "other".into();
            assert_ne!(definition(&tool.to_string()), pinned, "{key}");
        }
    }

    #[test]
    fn a_result_keeps_its_parts_and_loses_the_servers_meta() {
        let sent = "{\"_meta\":{\"anchorite/receipt\":1},\n\"isError\":true,\"structuredContent\":{\"n\": 1.50},\"content\":[\n]}";
        let kept = ToolResult::parse(sent).unwrap().to_json();
        assert_eq!(kept, r#"{"content":[],"structuredContent":{"n":1.50},"isError":true}"#);
        assert_eq!(ToolResult::parse(&kept).unwrap().to_json(), kept);
        assert!(ToolResult::parse(r#"{"content":"text"}"#).is_none());
    }

    #[test]
    fn a_long_string_in_the_wrong_place_is_not_copied() {
        let long = format!("\"{}\"", "\u{7f}".repeat(1 << 16));
        for sent in [format!(r#"{{"content":[],"isError":{long}}}"#), long] {
            let memory = allocation_counter::measure(|| _ = ToolResult::parse(&sent));
            assert!(memory.bytes_max < 1024, "{memory:?}");
        }
    }
}
