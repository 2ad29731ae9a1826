//! What the gateway takes from an upstream server: the results of its tools.

use anchorite_wire::text::minify;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::json::{is_true, object};

/// The key in a result's `_meta` which says that its receipt covers [`ToolResult::to_json`].
pub const UPSTREAM_KEY: &str = "anchorite/upstream";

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

impl<'a> ToolResult<'a> {
    /// Reads a result, which must have an array as its `content`.
    pub fn parse(json: &'a str) -> Option<Self> {
        object(json).ok().filter(|result: &Self| result.content.get().starts_with('['))
    }

    /// Reads a server's result, in which `content` may be absent or `null` if it is empty. A result that
    /// only asks for more input is none.
    pub fn from_server(json: &'a str) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Sent<'a> {
            #[serde(borrow)]
            content: Option<&'a RawValue>,
            #[serde(borrow)]
            structured_content: Option<&'a RawValue>,
            #[serde(borrow)]
            is_error: Option<&'a RawValue>,
            #[serde(borrow)]
            result_type: Option<&'a RawValue>,
        }
        let Sent { content, structured_content, is_error, result_type } = object(json).ok()?;
        let content = content.or(serde_json::from_str("[]").ok())?;
        let is_complete = result_type.is_none_or(|kind| kind.get() == r#""complete""#);
        let is_result = is_complete && content.get().starts_with('[');
        is_result.then_some(Self { content, structured_content, is_error })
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

#[cfg(test)]
mod tests {
    use super::*;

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
