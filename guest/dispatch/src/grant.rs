//! Grants: schemas on a tool's arguments.
//!
//! A grant gives a JSON Schema for some members of the arguments. Plain JSON Schema would let too much
//! through, so it is read more strictly:
//!
//! - A keyword implies its type. `{"maximum": 5000}` is not met by the string `"9999"`.
//! - A member must be present, unless its schema allows `null`, or is `false` to forbid it.
//! - If the tool lists its members, there may be no other.
#![warn(clippy::unwrap_used, clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::collections::BTreeSet;

use anchorite_schema::{Schema, SchemaError, Violation};
use anchorite_wire::owner::Bindings;
use anchorite_wire::text::quoted;
use serde_json::{Map, Value, json};

/// The most bytes in one grant.
pub const GRANT_BYTES: usize = 64 << 10;
/// The most heap for the patterns of one grant, which is compiled for each call.
const PATTERN_BYTES: usize = 256 << 10;

/// The keywords that a grant may use, with the type that each implies.
const KEYWORDS: [(&str, Option<&str>); 20] = [
    ("const", None),
    ("enum", None),
    ("type", None),
    ("anyOf", None),
    ("description", None),
    ("minimum", Some("number")),
    ("maximum", Some("number")),
    ("exclusiveMinimum", Some("number")),
    ("exclusiveMaximum", Some("number")),
    ("multipleOf", Some("number")),
    ("minLength", Some("string")),
    ("maxLength", Some("string")),
    ("pattern", Some("string")),
    ("items", Some("array")),
    ("minItems", Some("array")),
    ("maxItems", Some("array")),
    ("uniqueItems", Some("array")),
    ("properties", Some("object")),
    ("additionalProperties", Some("object")),
    ("maxProperties", Some("object")),
];

/// Why a grant cannot be used. Each message is the end of a sentence about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum GrantProblem {
    #[error("it is over {GRANT_BYTES} bytes")]
    TooLong,
    #[error("it is not JSON: {0}")]
    Json(String),
    #[error("it must give a schema for each member, as in {{\"to\": {{\"const\": \"ann\"}}}}")]
    NotMembers,
    #[error("{0} is not a schema; for exactly that value, write {{\"const\": {0}}}")]
    NotASchema(String),
    #[error("the tool has no argument {}; it has {known}", quoted(member))]
    UnknownMember { member: String, known: String },
    #[error("{} is not among the keywords of grants: {}", quoted(.0), KEYWORDS.map(|it| it.0).join(", "))]
    UnknownKeyword(String),
    #[error("one of its schemas has keywords for several types, and no \"type\"")]
    MixedTypes,
    #[error("the cell has no binding {}; for text that starts with $, write $$", quoted(.0))]
    UnknownBinding(String),
    #[error("the binding {} must be a number, since it is a bound", quoted(.0))]
    NotANumber(String),
    #[error(transparent)]
    Schema(#[from] SchemaError),
}

/// One grant, with the cell's bindings put in.
pub struct Grant {
    /// The strict schema of each member that it names.
    members: Map<String, Value>,
    /// Those of them that are pinned to a binding.
    pinned: BTreeSet<String>,
    /// All the members that the tool lists, if it lists any.
    known: Option<BTreeSet<String>>,
    schema: Schema,
}

impl Grant {
    /// Reads a grant for a tool whose arguments have the members `known`.
    pub fn new(
        text: &str,
        known: Option<&BTreeSet<String>>,
        bindings: &Bindings,
    ) -> Result<Self, GrantProblem> {
        if text.len() > GRANT_BYTES {
            return Err(GrantProblem::TooLong);
        }
        let given = serde_json::from_str(text).map_err(|it| GrantProblem::Json(it.to_string()))?;
        let Value::Object(given) = given else { return Err(GrantProblem::NotMembers) };
        let mut members = Map::new();
        let mut pinned = BTreeSet::new();
        for (member, schema) in given {
            if let Some(known) = known.filter(|known| !known.contains(&member)) {
                let known = Vec::from_iter(known.iter().map(String::as_str)).join(", ");
                return Err(GrantProblem::UnknownMember { member, known });
            }
            if is_pinned(&schema) {
                pinned.insert(member.clone());
            }
            members.insert(member, Reader { bindings }.schema(schema)?);
        }
        let schema = compile(members.clone(), known)?;
        Ok(Self { members, pinned, known: known.cloned(), schema })
    }

    /// Names the first rule that the arguments break.
    pub fn check(&self, arguments: &str) -> Result<(), Violation> {
        self.schema.check(arguments)
    }

    /// The members that must equal a binding.
    pub fn pinned(&self) -> &BTreeSet<String> {
        &self.pinned
    }

    /// Whether it pins some members to bindings, and the arguments fit those, whatever else they break.
    pub fn pins(&self, arguments: &str) -> bool {
        let mut members = self.members.clone();
        members.retain(|member, _| self.pinned.contains(member));
        !members.is_empty()
            && compile(members, self.known.as_ref()).is_ok_and(|it| it.check(arguments).is_ok())
    }
}

/// The members that a tool's schema lists, unless it lists none or invites others.
pub(crate) fn listed_members(schema: &str) -> Option<BTreeSet<String>> {
    let schema: Value = serde_json::from_str(schema).ok()?;
    let is_open = schema.get("additionalProperties").is_some_and(|others| others != false)
        || ["patternProperties", "allOf", "anyOf", "oneOf", "$ref", "if"]
            .into_iter()
            .any(|keyword| schema.get(keyword).is_some());
    let members = schema.get("properties")?.as_object().filter(|it| !is_open && !it.is_empty())?;
    Some(members.keys().cloned().collect())
}

fn compile(
    mut members: Map<String, Value>,
    known: Option<&BTreeSet<String>>,
) -> Result<Schema, SchemaError> {
    let required = required(&members);
    for member in known.into_iter().flatten() {
        members.entry(member).or_insert(true.into());
    }
    let schema = json!({
        "type": "object", "properties": members, "required": required, "additionalProperties": known.is_none(),
    });
    Schema::compile_within(&schema.to_string(), PATTERN_BYTES)
}

/// A tool would fill in an absent member as it likes, so only one that may be null may be absent.
fn required(members: &Map<String, Value>) -> Vec<String> {
    let needed = members.iter().filter(|(_, schema)| **schema != false && !allows_null(schema));
    needed.map(|(member, _)| member.clone()).collect()
}

fn allows_null(schema: &Value) -> bool {
    let among = |list: &Value, it: Value| list.as_array().is_some_and(|list| list.contains(&it));
    *schema != false
        && schema.get("type").is_none_or(|types| types == "null" || among(types, "null".into()))
        && schema.get("enum").is_none_or(|choices| among(choices, Value::Null))
        && schema.get("const").is_none_or(Value::is_null)
        && schema.get("anyOf").and_then(Value::as_array).is_none_or(|it| it.iter().any(allows_null))
}

/// Whether the schema allows nothing but bindings, lists of them, or an object with such a member.
fn is_pinned(schema: &Value) -> bool {
    let all = |keyword, test: fn(&Value) -> bool| {
        let list = schema.get(keyword).and_then(Value::as_array);
        list.is_some_and(|list| !list.is_empty() && list.iter().all(test))
    };
    // With a type of its own, a schema can allow values that its other keywords say nothing of.
    let is_only = |kind: &str| {
        let allowed = |name: &Value| name == kind || name == "null";
        schema.get("type").is_none_or(|types| {
            types.as_array().map_or(types == kind, |types| types.iter().all(allowed))
        })
    };
    let members = schema.get("properties").and_then(Value::as_object);
    schema.get("const").is_some_and(is_bindings)
        || all("enum", is_bindings)
        || all("anyOf", is_pinned)
        || (is_only("array") && schema.get("items").is_some_and(is_pinned))
        || (is_only("object") && members.is_some_and(|members| members.values().any(is_pinned)))
}

fn is_bindings(value: &Value) -> bool {
    match value {
        Value::String(text) => binding_name(text).is_some(),
        Value::Array(items) => !items.is_empty() && items.iter().all(is_bindings),
        _ => false,
    }
}

/// Makes one member's schema strict, and puts the bindings in.
struct Reader<'a> {
    bindings: &'a Bindings,
}

impl Reader<'_> {
    fn schema(&self, given: Value) -> Result<Value, GrantProblem> {
        let given = match given {
            Value::Object(given) => given,
            Value::Bool(_) => return Ok(given),
            other => {
                let text = other.to_string();
                return Err(GrantProblem::NotASchema(anchorite_wire::text::clip(&text, 80).into()));
            }
        };
        let mut schema = Map::new();
        let mut implied = BTreeSet::new();
        let has_enum = given.contains_key("enum");
        for (keyword, value) in given {
            let Some(&(_, kind)) = KEYWORDS.iter().find(|(known, _)| *known == keyword) else {
                return Err(GrantProblem::UnknownKeyword(keyword));
            };
            implied.extend(kind);
            let (keyword, value) = match (keyword.as_str(), value) {
                ("const", value) => match <[_; 1]>::try_from(self.choices(value)?) {
                    Ok([only]) => (keyword, only),
                    Err(both) if has_enum => ("allOf".into(), json!([{ "enum": both }])),
                    Err(both) => ("enum".into(), both.into()),
                },
                ("enum", Value::Array(values)) => {
                    let all = values.into_iter().map(|value| self.choices(value));
                    (keyword, all.collect::<Result<Vec<_>, _>>()?.concat().into())
                }
                ("anyOf", Value::Array(schemas)) => {
                    let all = schemas.into_iter().map(|schema| self.schema(schema));
                    (keyword, all.collect::<Result<_, _>>()?)
                }
                ("items" | "additionalProperties", value) => (keyword, self.schema(value)?),
                ("properties", Value::Object(mut members)) => {
                    for member in members.values_mut() {
                        *member = self.schema(member.take())?;
                    }
                    schema.insert("required".into(), required(&members).into());
                    (keyword, members.into())
                }
                (_, Value::String(text)) if kind == Some("number") => (keyword, self.bound(text)?),
                (_, value) => (keyword, value),
            };
            schema.insert(keyword, value);
        }
        match Vec::from_iter(implied).as_slice() {
            [] => {}
            [kind] => _ = schema.entry("type").or_insert((*kind).into()),
            _ if schema.contains_key("type") => {}
            _ => return Err(GrantProblem::MixedTypes),
        }
        Ok(schema.into())
    }

    /// The values that one allowed value stands for. A binding is text, and also stands for the whole
    /// number that it spells.
    fn choices(&self, mut value: Value) -> Result<Vec<Value>, GrantProblem> {
        let is_binding = value.as_str().is_some_and(|text| binding_name(text).is_some());
        self.fill(&mut value)?;
        let number = value.as_str().filter(|_| is_binding).and_then(whole_number);
        Ok([value].into_iter().chain(number).collect())
    }

    /// Puts bindings in place of their names, at any depth.
    fn fill(&self, value: &mut Value) -> Result<(), GrantProblem> {
        match value {
            Value::String(text) => {
                if let Some(name) = binding_name(text) {
                    *text = self.binding(name)?.into();
                } else if text.starts_with("$$") {
                    text.remove(0);
                }
                Ok(())
            }
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.fill(item)),
            Value::Object(members) => members.values_mut().try_for_each(|it| self.fill(it)),
            _ => Ok(()),
        }
    }

    fn bound(&self, text: String) -> Result<Value, GrantProblem> {
        let Some(name) = binding_name(&text) else { return Ok(text.into()) };
        whole_number(self.binding(name)?).ok_or_else(|| GrantProblem::NotANumber(name.into()))
    }

    fn binding(&self, name: &str) -> Result<&str, GrantProblem> {
        let value = self.bindings.get(name).map(String::as_str);
        value.ok_or_else(|| GrantProblem::UnknownBinding(name.into()))
    }
}

fn binding_name(text: &str) -> Option<&str> {
    text.strip_prefix('$').filter(|name| !name.starts_with('$'))
}

/// The number that is written exactly so, if every reader of JSON holds it exactly.
fn whole_number(text: &str) -> Option<Value> {
    let number: i64 = text.parse().ok()?;
    (text.len() <= 15 && number.to_string() == text).then(|| number.into())
}

#[cfg(test)]
mod tests;
