//! How a column's cells are stored.

use std::str::FromStr;

use rusqlite::types::Value as Stored;
use serde_json::Value;

use super::date::{Date, Order};
use super::measure::Measure;
use super::number::{Mark, Number};

/// How the user says that a column is to be read, where its cells leave that open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// Exactly as written.
    Text,
    /// Numbers such as `1,234.56`.
    DecimalPoint,
    /// Numbers such as `1.234,56`.
    DecimalComma,
    /// Dates such as `31/01/2024`.
    DayFirst,
    /// Dates such as `01/31/2024`.
    MonthFirst,
}

/// A word that is not a [`Type`].
#[derive(Debug, thiserror::Error)]
#[error("the types are text, decimal-point, decimal-comma, day-first and month-first")]
pub struct UnknownType;

/// A column of a table that was made.
#[derive(Debug)]
pub struct Column {
    /// As the file has it.
    pub name: String,
    /// What a reader must know of its values. The schema has these as a comment.
    pub notes: Vec<String>,
    /// Whether it is text though it seems to have amounts. Its notes then say why.
    pub has_amounts_as_text: bool,
    pub(super) storage: Storage,
    /// Whether every cell has the same unit, which [`Number`] does not know.
    pub(super) has_measures: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Storage {
    Text,
    /// JSON's `true` and `false`.
    Boolean,
    Integer(Mark),
    Real(Mark),
    /// Dates that SQLite takes as they are written.
    IsoDate,
    Date(Order),
}

impl FromStr for Type {
    type Err = UnknownType;

    fn from_str(word: &str) -> Result<Self, UnknownType> {
        match word.trim().to_ascii_lowercase().as_str() {
            "text" => Ok(Self::Text),
            "decimal-point" => Ok(Self::DecimalPoint),
            "decimal-comma" => Ok(Self::DecimalComma),
            "day-first" => Ok(Self::DayFirst),
            "month-first" => Ok(Self::MonthFirst),
            _ => Err(UnknownType),
        }
    }
}

impl Column {
    pub(super) fn new(name: &str, notes: Vec<String>, storage: Storage) -> Self {
        Self { name: name.into(), notes, has_amounts_as_text: false, storage, has_measures: false }
    }

    /// Its type in SQL.
    pub fn sql_type(&self) -> &'static str {
        match self.storage {
            Storage::Text | Storage::IsoDate | Storage::Date(_) => "TEXT",
            Storage::Boolean | Storage::Integer(_) => "INTEGER",
            Storage::Real(_) => "REAL",
        }
    }

    /// What to store for a cell, or `None` if it is not of the column's type.
    pub(super) fn convert(&self, cell: &Value) -> Option<Stored> {
        let (text, is_number) = match cell {
            Value::Null => return Some(Stored::Null),
            Value::Bool(value) if self.storage == Storage::Boolean => return Some((*value).into()),
            Value::String(text) => (text.clone(), false),
            other => (other.to_string(), other.is_number()),
        };
        let trimmed = text.trim();
        let plain = |mark| match is_number {
            true => Some(trimmed.to_owned()),
            false if self.has_measures => {
                Number::read(&Measure::read(trimmed)?.number, mark).map(|number| number.plain)
            }
            false => Number::read(trimmed, mark).map(|number| number.plain),
        };
        Some(match self.storage {
            Storage::Text => text.into(),
            _ if means_no_value(trimmed) => Stored::Null,
            Storage::Boolean => return None,
            Storage::Integer(mark) => {
                Stored::Integer(trimmed.parse().ok().or_else(|| plain(mark)?.parse().ok())?)
            }
            Storage::Real(mark) => {
                Stored::Real(plain(mark)?.parse().ok().filter(|it: &f64| it.is_finite())?)
            }
            Storage::IsoDate => trimmed.to_owned().into(),
            Storage::Date(order) => Date::read(trimmed, order)?.iso.into(),
        })
    }
}

/// Whether `text` is what programs write for a missing number or date.
pub(super) fn means_no_value(text: &str) -> bool {
    const WORDS: [&str; 10] = ["", "-", "–", "NA", "N/A", "#N/A", "NaN", "NULL", "None", "\\N"];
    !text.starts_with(|c: char| c.is_ascii_digit())
        && WORDS.iter().any(|word| text.eq_ignore_ascii_case(word))
}
