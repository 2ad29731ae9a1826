//! An upstream tool's definition: what is pinned of it, and what agents are shown.

use serde_json::{Map, Value, json};

use crate::json::member;

/// The keyword with which a server asks for an argument in a header too.
pub(crate) const HEADER_KEYWORD: &str = "x-mcp-header";

/// The most that is pinned of one tool.
const DEFINITION_BYTES: usize = 64 << 10;
/// All that an agent is shown of a tool, besides its name.
const PINNED: [&str; 5] = ["title", "description", "inputSchema", "outputSchema", "annotations"];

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

/// What is pinned of a tool in a server's list, in one spelling whatever its order and spacing.
pub fn definition(tool: &str) -> Result<String, DefinitionError> {
    crate::object::<serde::de::IgnoredAny>(tool.trim_start())
        .map_err(|_| DefinitionError::NotAnObject)?;
    let mut pinned = Map::new();
    let mut room = DEFINITION_BYTES;
    // The other members, such as icons, can be large, so they are neither counted nor parsed.
    for name in PINNED {
        if let Some(json) = member(tool, name).filter(|json| *json != "null") {
            room = room.checked_sub(json.len()).ok_or(DefinitionError::TooLarge)?;
            let value = serde_json::from_str(json).map_err(|_| DefinitionError::NotAnObject)?;
            pinned.insert(name.into(), value);
        }
    }
    let mut pinned = Value::Object(pinned);
    pinned.sort_all_objects();
    Ok(pinned.to_string())
}

/// The members of a pinned definition that agents are shown.
///
/// A strict client refuses a whole list for one tool that departs from MCP's schema, so the usual
/// departures are mended. [`HEADER_KEYWORD`] is left out, since it concerns only the gateway's requests.
pub fn shown(definition: &str) -> Map<String, Value> {
    let mut members: Map<String, Value> = serde_json::from_str(definition).unwrap_or_default();
    members.retain(|name, value| match name.as_str() {
        "title" | "description" => value.is_string(),
        "outputSchema" => value.get("type").is_some_and(|kind| kind == "object"),
        _ => value.is_object(),
    });
    members.entry("inputSchema").or_insert(json!({}));
    for (name, value) in &mut members {
        remove_header_keywords(value);
        let Value::Object(inner) = value else { continue };
        inner.retain(|_, value| !value.is_null());
        if name == "inputSchema" {
            inner.entry("type").or_insert("object".into());
            // PHP writes an empty object as an empty array.
            inner.retain(|keyword, value| keyword != "properties" || value.is_object());
        }
    }
    members
}

fn remove_header_keywords(value: &mut Value) {
    match value {
        Value::Object(members) => {
            // A property of that name has a schema for its value.
            members.retain(|name, value| name != HEADER_KEYWORD || !value.is_string());
            members.values_mut().for_each(remove_header_keywords);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_header_keywords),
        _ => {}
    }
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
}
