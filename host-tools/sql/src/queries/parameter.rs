//! A query's parameter: its declaration, and the JSON Schema of its argument.

use anchorite_labels::Subject;
use serde_json::{Deserializer, Value, json};

use super::Problem;
use crate::table::is_iso_date;

/// The gate refuses a larger integer in plain digits, but not one such as `1e19`. The engine would
/// read that as a double, and clamp or round it.
const MAX_INTEGER: i64 = (1 << 53) - 1;

/// What `-- param NAME TYPE [optional | = DEFAULT | from $BINDING]: DESCRIPTION` declares.
pub(crate) struct Parameter {
    pub name: String,
    /// Where it is declared.
    pub line: usize,
    /// `None` if the argument is required. An optional one's default is null.
    pub default: Option<Value>,
    /// The cell's binding that gives its value. It then has no argument.
    pub binding: Option<String>,
    kind: Kind,
    is_list: bool,
    description: String,
}

#[derive(Clone, Copy)]
enum Kind {
    Text,
    Integer,
    Real,
    Boolean,
    Date,
}

impl Parameter {
    /// Reads what follows `param`.
    pub(super) fn parse(text: &str, line: usize) -> Result<Self, Problem> {
        let (name, rest) = word(text.trim_start().trim_start_matches(':'));
        let (kind, rest) = word(rest);
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) || kind.is_empty() {
            return Err(Problem::ParameterSyntax);
        }
        let kind = match kind.to_ascii_lowercase().as_str() {
            "text" | "string" => Kind::Text,
            "integer" | "int" => Kind::Integer,
            "real" | "number" => Kind::Real,
            "boolean" | "bool" => Kind::Boolean,
            "date" => Kind::Date,
            _ => return Err(Problem::UnknownType(kind.into())),
        };
        let (is_list, rest) = rest.strip_prefix("[]").map_or((false, rest), |rest| (true, rest));
        let (binding, rest) = binding(rest)?;
        let (default, rest) = match (word(rest), rest.trim_start().strip_prefix('=')) {
            ((word, rest), _) if word.eq_ignore_ascii_case("optional") => (Some(Value::Null), rest),
            (_, Some(rest)) if rest.trim_start().starts_with('$') => return Err(Problem::Binding),
            (_, Some(rest)) => {
                let (value, rest) = literal(rest.trim_start()).ok_or(Problem::WrongDefault)?;
                (Some(value), rest)
            }
            _ => (None, rest),
        };
        let description = match rest.trim() {
            "" => "",
            rest => rest.strip_prefix(':').ok_or(Problem::ParameterSyntax)?.trim_start(),
        };
        let fits = match &default {
            None | Some(Value::Null) => true,
            Some(Value::Array(items)) => is_list && items.iter().all(|item| kind.has(item)),
            Some(value) => !is_list && kind.has(value),
        };
        if !fits {
            return Err(Problem::WrongDefault);
        }
        let is_plain = matches!(kind, Kind::Text | Kind::Integer) && !is_list && default.is_none();
        if binding.is_some() && !is_plain {
            return Err(Problem::Binding);
        }
        let description = description.into();
        Ok(Self { name: name.into(), line, default, binding, kind, is_list, description })
    }

    /// The JSON Schema of its argument.
    pub(crate) fn schema(&self) -> Value {
        let mut schema = self.kind.schema();
        if self.is_list {
            schema = json!({ "type": "array", "items": schema });
        }
        match &self.default {
            None => {}
            Some(Value::Null) => schema["type"] = json!([schema["type"], "null"]),
            Some(default) => schema["default"] = default.clone(),
        }
        if !self.description.is_empty() {
            schema["description"] = self.description.as_str().into();
        }
        schema
    }

    /// What the engine needs to bind it. A list is bound as its JSON text.
    pub(crate) fn settings(&self) -> Value {
        let cast = match self.kind {
            Kind::Integer if !self.is_list => Some("integer"),
            Kind::Real if !self.is_list => Some("real"),
            _ => None,
        };
        json!({ "name": self.name, "type": cast, "default": self.default, "binding": self.binding })
    }
}

impl Kind {
    fn schema(self) -> Value {
        match self {
            Self::Text => json!({ "type": "string" }),
            Self::Integer => {
                json!({ "type": "integer", "minimum": -MAX_INTEGER, "maximum": MAX_INTEGER })
            }
            Self::Real => json!({ "type": "number" }),
            Self::Boolean => json!({ "type": "boolean" }),
            Self::Date => json!({
                "type": "string",
                "format": "date",
                "pattern": "^[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])$",
            }),
        }
    }

    fn has(self, value: &Value) -> bool {
        match self {
            Self::Text => value.is_string(),
            Self::Integer => value.is_i64(),
            Self::Real => value.is_number(),
            Self::Boolean => value.is_boolean(),
            Self::Date => value.as_str().is_some_and(is_iso_date),
        }
    }
}

/// Splits off the first word.
fn word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()))
}

/// Splits off `from $NAME`, if the text begins with that word.
fn binding(text: &str) -> Result<(Option<String>, &str), Problem> {
    let (first, rest) = word(text);
    if !first.eq_ignore_ascii_case("from") {
        return Ok((None, text));
    }
    let (name, rest) = word(rest.trim_start().strip_prefix('$').ok_or(Problem::Binding)?);
    Subject::check_kind(name)?;
    Ok((Some(name.into()), rest))
}

/// Splits off a JSON value, or a string in SQL's quotes.
fn literal(text: &str) -> Option<(Value, &str)> {
    let Some(mut rest) = text.strip_prefix('\'') else {
        let mut values = Deserializer::from_str(text).into_iter();
        return Some((values.next()?.ok()?, text.get(values.byte_offset()..)?));
    };
    let mut parts = Vec::new();
    loop {
        let (part, after) = rest.split_once('\'')?;
        parts.push(part);
        match after.strip_prefix('\'') {
            Some(more) => rest = more,
            None => return Some((parts.join("'").into(), after)),
        }
    }
}
