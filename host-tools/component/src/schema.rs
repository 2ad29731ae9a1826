//! Describes an exported function to agents, with JSON Schemas for the JSON that the shim converts.

use anchorite_engine::Account;
use serde_json::value::to_raw_value;
use serde_json::{Map, Value, json};

use crate::error::Error;
use crate::exports::Export;
use crate::types::{Form, Member, Type};

pub(crate) fn account(export: &Export) -> Result<Account, Error> {
    let arguments = if export.is_command {
        json!({ "type": "object" })
    } else {
        schema(&export.signature.parameters, Direction::In)
    };
    let record = export.output().filter(|ty| ty.form == Form::Record);
    let described = || format!("Calls the function {}.", export.path);
    Ok(Account {
        description: export.docs.clone().unwrap_or_else(described),
        schema: to_raw_value(&arguments)?,
        output_schema: record.map(|ty| to_raw_value(&schema(ty, Direction::Out))).transpose()?,
        annotations: None,
        whole_result: false,
    })
}

/// Whether a value is an argument or a result.
#[derive(Clone, Copy, PartialEq)]
enum Direction {
    In,
    Out,
}

/// The gate refuses larger integers as numbers, since parsers round them differently.
const LARGE_AS_TEXT: &str = "An integer, written as a string if its magnitude is 2^53 or more.";

fn schema(ty: &Type, direction: Direction) -> Value {
    let mut parts = ty.parts().map(|part| schema(part, direction));
    let schema = match ty.form {
        Form::Bool => json!({ "type": "boolean" }),
        Form::Unsigned(8) => json!({
            "type": ["integer", "string"], "minimum": 0, "pattern": "^[0-9]{1,20}$",
            "description": LARGE_AS_TEXT,
        }),
        Form::Signed(8) => json!({
            "type": ["integer", "string"], "pattern": "^-?[0-9]{1,19}$",
            "description": LARGE_AS_TEXT,
        }),
        Form::Unsigned(size) => integer(0, 1 << (8 * size)),
        Form::Signed(size) => integer(-(1 << (8 * size - 1)), 1 << (8 * size - 1)),
        Form::Float(_) if direction == Direction::In => json!({ "type": "number" }),
        Form::Float(_) => {
            json!({ "anyOf": [{ "type": "number" }, { "enum": ["NaN", "Infinity", "-Infinity"] }] })
        }
        Form::Char => json!({ "type": "string", "minLength": 1, "maxLength": 1 }),
        Form::String => json!({ "type": "string" }),
        Form::List => json!({ "type": "array", "items": parts.next() }),
        Form::FixedList(length) => {
            json!({ "type": "array", "items": parts.next(), "minItems": length, "maxItems": length })
        }
        Form::Tuple => json!({
            "type": "array", "prefixItems": Vec::from_iter(parts),
            "minItems": ty.members.len(), "maxItems": ty.members.len(),
        }),
        Form::Record => object(&ty.members, |part| part.form != Form::Option, direction),
        Form::Variant | Form::Result => variant(ty, direction),
        Form::Option => json!({ "anyOf": [parts.next(), { "type": "null" }] }),
        Form::Flags => json!({ "type": "array", "items": names(&ty.members), "uniqueItems": true }),
    };
    describe(schema, ty.docs.as_deref())
}

fn integer(lowest: i64, end: i64) -> Value {
    json!({ "type": "integer", "minimum": lowest, "maximum": end - 1 })
}

fn object(members: &[Member], is_required: fn(&Type) -> bool, direction: Direction) -> Value {
    let mut properties = Map::new();
    let mut required = Vec::new();
    for member in members {
        let Some(ty) = &member.ty else { continue };
        let property = describe(schema(ty, direction), member.docs.as_deref());
        properties.insert(member.name.clone(), property);
        if is_required(ty) {
            required.push(&member.name);
        }
    }
    json!({
        "type": "object", "properties": properties, "required": required,
        "additionalProperties": false,
    })
}

/// A case is its name, or an object with that one member if it has a payload.
fn variant(ty: &Type, direction: Direction) -> Value {
    let (with_payload, plain): (Vec<_>, Vec<_>) =
        ty.members.iter().cloned().partition(|case| case.ty.is_some());
    let mut choices = Vec::from_iter((!plain.is_empty()).then(|| names(&plain)));
    choices.extend(with_payload.chunks(1).map(|case| object(case, |_| true, direction)));
    match <[Value; 1]>::try_from(choices) {
        Ok([only]) => only,
        Err(choices) => json!({ "anyOf": choices }),
    }
}

fn names(members: &[Member]) -> Value {
    let names = Vec::from_iter(members.iter().map(|member| &member.name));
    let meanings =
        members.iter().filter_map(|it| Some(format!("{}: {}", it.name, it.docs.as_ref()?)));
    let meanings = Vec::from_iter(meanings).join("\n");
    describe(
        json!({ "type": "string", "enum": names }),
        Some(&*meanings).filter(|it| !it.is_empty()),
    )
}

/// Puts `docs` before any description that the schema has.
fn describe(mut schema: Value, docs: Option<&str>) -> Value {
    if let Some(docs) = docs {
        schema["description"] = match schema["description"].as_str() {
            Some(earlier) => format!("{docs}\n{earlier}").into(),
            None => docs.into(),
        };
    }
    schema
}
