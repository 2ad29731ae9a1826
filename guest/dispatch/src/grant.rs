//! Grants: schemas on a tool's arguments.
//!
//! A grant gives a JSON Schema for some members of the arguments. Plain JSON Schema would let too much
//! through, so it is read more strictly:
//!
//! - A keyword implies its type. `{"maximum": 5000}` is not met by the string `"9999"`.
//! - A member must be present, unless its schema allows `null`, or is `false` to forbid it.
//! - If the tool lists its members, there may be no other.
//! - A grant that pins a member to a binding forbids each optional member that it does not name, such as `cc`.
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

/// The members of a tool's arguments, as its schema lists them.
#[derive(Clone)]
pub struct Members {
    all: BTreeSet<String>,
    /// Whether it invites others too.
    is_open: bool,
    /// Those that it does not require, if it requires any.
    optional: BTreeSet<String>,
}

impl Members {
    /// None if the schema lists no members.
    pub(crate) fn of(schema: &str) -> Option<Self> {
        let schema: Value = serde_json::from_str(schema).ok()?;
        let is_open = schema.get("additionalProperties").is_some_and(|others| others != false)
            || ["patternProperties", "allOf", "anyOf", "oneOf", "$ref", "if"]
                .into_iter()
                .any(|keyword| schema.get(keyword).is_some());
        let listed = schema.get("properties")?.as_object().filter(|it| !it.is_empty())?;
        let required = schema.get("required").and_then(Value::as_array).filter(|it| !it.is_empty());
        let is_optional =
            |member: &&String| required.is_some_and(|it| it.iter().all(|name| name != *member));
        let optional = listed.keys().filter(is_optional).cloned().collect();
        Some(Self { all: listed.keys().cloned().collect(), is_open, optional })
    }

    /// Whether the tool could take a member of this name.
    pub(crate) fn allows(&self, member: &str) -> bool {
        self.is_open || self.all.contains(member)
    }
}

/// One grant, with the cell's bindings put in.
pub struct Grant {
    /// The strict schema of each member that it names, or that the tool lists.
    members: Map<String, Value>,
    /// Those of them that are pinned to a binding.
    pinned: BTreeSet<String>,
    /// Whether a call may have members besides those.
    is_open: bool,
    schema: Schema,
}

impl Grant {
    /// Reads a grant for a tool whose arguments have the members `known`.
    pub fn new(
        text: &str,
        known: Option<&Members>,
        bindings: &Bindings,
    ) -> Result<Self, GrantProblem> {
        if text.len() > GRANT_BYTES {
            return Err(GrantProblem::TooLong);
        }
        let given = serde_json::from_str(text).map_err(|it| GrantProblem::Json(it.to_string()))?;
        let Value::Object(mut members) = given else { return Err(GrantProblem::NotMembers) };
        let pinned = members.iter().filter(|(_, schema)| is_pinned(schema));
        let pinned = BTreeSet::from_iter(pinned.map(|(member, _)| member.clone()));
        if let Some(known @ Members { all, optional, .. }) = known {
            if let Some(member) = members.keys().find(|member| !known.allows(member)) {
                let known = Vec::from_iter(all.iter().map(String::as_str)).join(", ");
                return Err(GrantProblem::UnknownMember { member: member.clone(), known });
            }
            for member in all {
                let is_free = pinned.is_empty() || !optional.contains(member);
                members.entry(member).or_insert(is_free.into());
            }
        }
        Reader { bindings }.members(&mut members)?;
        let is_open = known.is_none_or(|known| known.is_open && pinned.is_empty());
        Ok(Self { schema: compile(&members, is_open)?, members, pinned, is_open })
    }

    /// Names the first rule that the arguments break.
    pub fn check(&self, arguments: &str) -> Result<(), Violation> {
        self.schema.check(arguments)
    }

    /// The members that must equal a binding.
    pub fn pinned(&self) -> &BTreeSet<String> {
        &self.pinned
    }

    /// The members that the tool lists, and that may have any value.
    pub fn free(&self) -> impl Iterator<Item = &String> {
        let is_free = |schema: &Value| *schema == true || *schema == json!({});
        self.members.iter().filter(move |(_, schema)| is_free(schema)).map(|(member, _)| member)
    }

    /// Whether it pins a member, and the arguments break at most its bounds on numbers. Any other member
    /// that they break could name a second recipient.
    pub fn pins(&self, arguments: &str) -> bool {
        if self.pinned.is_empty() {
            return false;
        }
        let mut members = self.members.clone();
        members.values_mut().for_each(drop_bounds);
        compile(&members, self.is_open).is_ok_and(|it| it.check(arguments).is_ok())
    }
}

fn drop_bounds(schema: &mut Value) {
    let Value::Object(schema) = schema else { return };
    schema.retain(|keyword, _| !KEYWORDS.contains(&(keyword, Some("number"))));
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("anyOf", Value::Array(schemas)) => schemas.iter_mut().for_each(drop_bounds),
            ("properties", Value::Object(members)) => members.values_mut().for_each(drop_bounds),
            ("items" | "additionalProperties", inner) => drop_bounds(inner),
            _ => {}
        }
    }
}

fn compile(members: &Map<String, Value>, is_open: bool) -> Result<Schema, SchemaError> {
    let schema = json!({
        "type": "object", "properties": members, "required": required(members), "additionalProperties": is_open,
    });
    // It is for the tool's own schema to refuse an integer that the tool might round.
    Schema::compile_within(&schema.to_string(), PATTERN_BYTES).map(Schema::with_wide_integers)
}

/// A tool would fill in an absent member as it likes, so only one that may be null may be absent.
fn required(members: &Map<String, Value>) -> Vec<String> {
    let needed = members.iter().filter(|(_, schema)| !allows_null(schema));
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

/// Whether each value that the schema allows is a binding, a list of them, or a closed object with such a
/// member. So a call that fits does hold a binding there.
fn is_pinned(schema: &Value) -> bool {
    let all = |keyword, test: fn(&Value) -> bool| {
        let list = schema.get(keyword).and_then(Value::as_array);
        list.is_some_and(|list| !list.is_empty() && list.iter().all(test))
    };
    let is_only = |kind: &str| schema.get("type").is_none_or(|given| given == kind);
    let is_closed = schema.get("additionalProperties").is_some_and(|others| others == false);
    let may_be_empty =
        schema.get("minItems").is_some_and(|least| least.as_u64().is_none_or(|it| it == 0));
    let members = schema.get("properties").and_then(Value::as_object);
    schema.get("const").is_some_and(is_bindings)
        || all("enum", is_bindings)
        || all("anyOf", is_pinned)
        || (is_only("array") && !may_be_empty && schema.get("items").is_some_and(is_pinned))
        || (is_only("object") && is_closed && members.is_some_and(|it| it.values().any(is_pinned)))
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
    /// A member that is forbidden may still be null, as many clients spell an absent one.
    fn members(&self, members: &mut Map<String, Value>) -> Result<(), GrantProblem> {
        for member in members.values_mut() {
            *member = if *member == false {
                json!({ "type": "null" })
            } else {
                self.schema(member.take())?
            };
        }
        Ok(())
    }

    fn schema(&self, given: Value) -> Result<Value, GrantProblem> {
        let lists_bindings = given.get("items").is_some() && is_pinned(&given);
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
                    self.members(&mut members)?;
                    schema.insert("required".into(), required(&members).into());
                    (keyword, members.into())
                }
                (_, Value::String(text)) if kind == Some("number") => (keyword, self.bound(text)?),
                (_, value) => (keyword, value),
            };
            schema.insert(keyword, value);
        }
        if lists_bindings {
            schema.entry("minItems").or_insert(1.into());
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
