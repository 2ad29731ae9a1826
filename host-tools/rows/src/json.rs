//! Reads JSON Lines, or one array of objects, and keeps each number as it was written.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::ops::Range;

use serde::de::{self, Deserialize, MapAccess};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::error::{Fault, Problem, cause_of};
use crate::{Row, line_ends};

/// The rows of a text in which each has been found to be an object.
pub(crate) struct JsonRows {
    pub(crate) columns: Vec<String>,
    /// The place of each name in `columns`.
    places: HashMap<String, usize>,
    text: String,
    /// Each row's line, and its place in the text.
    rows: std::vec::IntoIter<(u64, Range<usize>)>,
}

/// The members of an object, in their order.
pub(crate) struct Members<'a>(pub(crate) Vec<(String, &'a RawValue)>);

impl JsonRows {
    pub(crate) fn new(text: String) -> Result<Self, Fault> {
        let rows = find_rows(&text)?;
        let mut columns = Vec::new();
        let mut places = HashMap::new();
        for (line, place) in &rows {
            for (name, _) in Members::of(&text[place.clone()]).map_err(|it| it.at(*line))?.0 {
                places.entry(name).or_insert_with_key(|name| {
                    columns.push(name.clone());
                    columns.len() - 1
                });
            }
        }
        Ok(Self { columns, places, text, rows: rows.into_iter() })
    }

    /// The next row's line and text.
    pub(crate) fn next_text(&mut self) -> Option<(u64, &str)> {
        let (line, place) = self.rows.next()?;
        Some((line, &self.text[place]))
    }

    pub(crate) fn next_values(&mut self) -> Option<Result<Row, Fault>> {
        let (line, place) = self.rows.next()?;
        let row = Members::of(&self.text[place]).and_then(|Members(members)| {
            let mut values = vec![Value::Null; self.columns.len()];
            for (name, raw) in members {
                values[self.places[&name]] = exact_value(raw.get())?;
            }
            Ok(Row { line, values })
        });
        Some(row.map_err(|problem| problem.at(line)))
    }
}

impl<'a> Members<'a> {
    pub(crate) fn of(text: &'a str) -> Result<Self, Problem> {
        let members: Self = serde_json::from_str(text).map_err(not_an_object)?;
        let mut seen = HashSet::new();
        if let Some((name, _)) = members.0.iter().find(|(name, _)| !seen.insert(name)) {
            return Err(Problem::RepeatedMember(name.clone()));
        }
        Ok(members)
    }
}

/// Valid JSON without the spaces between its tokens.
pub(crate) fn compact(json: &str) -> Vec<u8> {
    let mut is_in_string = false;
    let mut is_escaped = false;
    let is_kept = |byte: &u8| {
        is_in_string ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        is_in_string || !byte.is_ascii_whitespace()
    };
    json.bytes().filter(is_kept).collect()
}

pub(crate) fn not_an_object(error: serde_json::Error) -> Problem {
    Problem::NotAnObject(cause_of(&error))
}

fn find_rows(text: &str) -> Result<Vec<(u64, Range<usize>)>, Fault> {
    let mut values = Vec::<&RawValue>::new();
    if text.trim_start().starts_with('[')
        && let Ok(all) = serde_json::from_str(text)
    {
        values = all;
    } else {
        let mut stream = serde_json::Deserializer::from_str(text).into_iter();
        while let Some(value) = stream.next() {
            values.push(value.map_err(|error| {
                // A row that is cut short shows only on a later line, so the fault is put where it starts.
                let rest = text[stream.byte_offset()..].trim_start();
                let start = 1 + line_ends(&text.as_bytes()[..text.len() - rest.len()]);
                let line = if rest.starts_with('[') { error.line() as u64 } else { start };
                not_an_object(error).at(line)
            })?);
        }
    }
    let mut line = 1;
    let mut counted = 0;
    let place = |value: &RawValue| {
        let start = value.get().as_ptr().addr() - text.as_ptr().addr();
        line += line_ends(&text.as_bytes()[counted..start]);
        counted = start;
        (line, start..start + value.get().len())
    };
    Ok(values.into_iter().map(place).collect())
}

/// The value, or a string of its text if it is not simple or would be rounded.
fn exact_value(json: &str) -> Result<Value, Problem> {
    if json.starts_with(['[', '{']) {
        return Ok(String::from_utf8_lossy(&compact(json)).into());
    }
    let is_number = json.starts_with(|first: char| first == '-' || first.is_ascii_digit());
    if !is_number {
        return serde_json::from_str(json).map_err(not_an_object);
    }
    let integer =
        json.parse::<i64>().map(Value::from).or_else(|_| json.parse::<u64>().map(Value::from));
    let exact_double = || {
        let double = json.parse::<f64>().ok().filter(|_| json.contains(['.', 'e', 'E']))?;
        let is_exact = significant_digits(json) == significant_digits(&format!("{double:e}"));
        (double.is_finite() && is_exact).then(|| double.into())
    };
    Ok(integer.ok().or_else(exact_double).unwrap_or_else(|| json.into()))
}

fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa.replace(['-', '.'], "").trim_matches('0').into()
}

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: de::Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> de::Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
