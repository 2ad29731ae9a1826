//! Gives definitions that mean the same one spelling.

use serde_json::{Map, Value, json};

/// What MCP takes each hint to be if it is absent.
const DEFAULT_HINTS: [(&str, bool); 4] = [
    ("readOnlyHint", false),
    ("destructiveHint", true),
    ("idempotentHint", false),
    ("openWorldHint", true),
];

/// A definition in normal form. It has an `inputSchema`, whose type is left out.
pub(super) fn normalise(definition: &str) -> Value {
    let mut tool: Map<String, Value> = serde_json::from_str(definition).unwrap_or_default();
    tool.retain(|name, value| {
        match (name.as_str(), &mut *value) {
            ("inputSchema" | "outputSchema", value) => schema(value),
            (_, Value::Object(hints)) => hints.retain(|name, hint| {
                let is_default = |given| DEFAULT_HINTS.contains(&(name, given));
                !hint.is_null() && !hint.as_bool().is_some_and(is_default)
            }),
            (_, value) => trim(value),
        }
        !is_empty(value)
    });
    if let Value::Object(arguments) = tool.entry("inputSchema").or_insert(json!({})) {
        arguments.retain(|keyword, value| keyword != "type" || *value != json!(["object"]));
    }
    tool.into()
}

/// In normal form, `true` is `{}`, `type` is a list, `const` is an `enum`, lists whose order means nothing
/// are sorted, and keywords that say nothing are gone.
fn schema(value: &mut Value) {
    if *value == true {
        *value = json!({});
    }
    let Value::Object(keywords) = value else { return };
    if !keywords.contains_key("enum")
        && let Some(only) = keywords.remove("const")
    {
        keywords.insert("enum".into(), vec![only].into());
    }
    if let Some(name @ Value::String(_)) = keywords.get_mut("type") {
        *name = vec![name.take()].into();
    }
    if keywords.get("nullable").is_some_and(|it| *it == true)
        && let Some(Value::Array(types)) = keywords.get_mut("type")
    {
        types.push("null".into());
        keywords.remove("nullable");
    }
    keywords.retain(|keyword, value| normalise_keyword(keyword, value));
}

/// Returns whether the keyword says anything.
fn normalise_keyword(keyword: &str, value: &mut Value) -> bool {
    match (keyword, &mut *value) {
        ("$schema" | "$comment", _)
        | (_, Value::Null)
        | ("nullable" | "uniqueItems" | "deprecated", Value::Bool(false)) => return false,
        (
            "properties" | "patternProperties" | "$defs" | "definitions" | "dependentSchemas",
            Value::Object(named),
        ) => named.values_mut().for_each(schema),
        ("allOf" | "anyOf" | "oneOf", Value::Array(schemas)) => {
            schemas.iter_mut().for_each(schema);
            schemas.sort_by_cached_key(Value::to_string);
        }
        ("items" | "prefixItems", Value::Array(schemas)) => schemas.iter_mut().for_each(schema),
        (
            "items"
            | "additionalProperties"
            | "propertyNames"
            | "contains"
            | "not"
            | "if"
            | "then"
            | "else",
            inner,
        ) => schema(inner),
        ("type" | "enum" | "required", Value::Array(set)) => {
            set.iter_mut().for_each(numbers);
            set.sort_by_cached_key(Value::to_string);
            set.dedup();
        }
        ("title" | "description", text) => trim(text),
        (_, other) => numbers(other),
    }
    match keyword {
        "properties"
        | "required"
        | "items"
        | "additionalProperties"
        | "$defs"
        | "definitions"
        | "title"
        | "description" => !is_empty(value),
        "minLength" | "minItems" | "minProperties" => *value != 0,
        _ => true,
    }
}

/// Turns `1.0` into `1`.
fn numbers(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().and_then(|it| it.to_string().parse::<i64>().ok()) {
                *value = whole.into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(numbers),
        Value::Object(members) => members.values_mut().for_each(numbers),
        _ => {}
    }
}

fn trim(value: &mut Value) {
    if let Value::String(text) = value {
        *text = text.trim().into();
    }
}

fn is_empty(value: &Value) -> bool {
    value.as_str().is_some_and(str::is_empty)
        || value.as_array().is_some_and(Vec::is_empty)
        || value.as_object().is_some_and(Map::is_empty)
}
