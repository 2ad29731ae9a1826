//! The two things that are taken out of a request to the Responses API, where refusing them would shut out
//! clients that work without them.

use anchorite_mcp::object;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::elements;

/// A tool or an item. The request has passed its schema, so its type is short.
#[derive(Deserialize)]
struct Element<'a> {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    summary: Option<&'a RawValue>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    #[serde(borrow)]
    encrypted_content: Option<&'a RawValue>,
}

/// Appends the value of `tools` or `input` to `text`.
pub(super) fn write(value: &RawValue, text: &mut String) {
    let Some(list) = elements(value) else { return text.push_str(value.get()) };
    let mut comma = "";
    text.push('[');
    for written in list.into_iter().map(RawValue::get) {
        match object::<Element>(written) {
            // Codex offers every model a search of OpenAI's cache of the web. The schema refuses any other.
            Ok(tool) if tool.kind.as_deref() == Some("web_search") => continue,
            Ok(item) if item.names_stored_reasoning() => {
                let summary = item.summary.map_or("[]", RawValue::get);
                text.extend([comma, r#"{"type":"reasoning","summary":"#, summary, "}"]);
            }
            _ => text.extend([comma, written]),
        }
        comma = ",";
    }
    text.push(']');
}

impl Element<'_> {
    /// Given only the id of some reasoning, a provider reads it from its store, whoever put it there, or fails.
    fn names_stored_reasoning(&self) -> bool {
        let is_empty = |value: Option<&RawValue>| {
            value.is_none_or(|it| it.get().bytes().all(|byte| b"[]\" \t\r\n".contains(&byte)))
        };
        self.kind.as_deref() == Some("reasoning")
            && self.id.is_some()
            && is_empty(self.content)
            && is_empty(self.encrypted_content)
    }
}
