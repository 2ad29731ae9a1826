//! Parses the TOML and JSON that people write, and says what a misspelt key or word may have meant.

use std::fmt::Display;

use serde::de::{self, Deserialize, DeserializeOwned, Deserializer};
use serde_json::Value;

/// What is wrong with a text, and on which line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Mistake(String);

pub fn from_toml<T: DeserializeOwned>(text: &str) -> Result<T, Mistake> {
    toml::from_str(text).map_err(|error| Mistake::new(&error, error.message()))
}

pub fn from_json<T: DeserializeOwned>(text: &str) -> Result<T, Mistake> {
    serde_json::from_str(text).map_err(|error| Mistake::new(&error, &error.to_string()))
}

/// For `deserialize_with`: reads a lower-case word, or a list or table of them, in any letter case.
pub fn any_case<'de, D: Deserializer<'de>, T: DeserializeOwned>(from: D) -> Result<T, D::Error> {
    let mut value = Value::deserialize(from)?;
    lower(&mut value);
    T::deserialize(value).map_err(de::Error::custom)
}

impl Mistake {
    fn new(error: &dyn Display, message: &str) -> Self {
        let help = meant(message).map(|word| format!("\n  help: did you mean `{word}`?"));
        Self(format!("{}{}", error.to_string().trim_end(), help.unwrap_or_default()))
    }
}

/// Serde gives the unknown word and the known ones only in its message.
fn meant(message: &str) -> Option<&str> {
    let starts = ["unknown field `", "unknown variant `"];
    let rest = starts.iter().find_map(|start| message.strip_prefix(start))?;
    let (found, known) = rest.rsplit_once("`, expected ")?;
    anchorite_labels::nearest(found, known.split('`').skip(1).step_by(2))
}

fn lower(value: &mut Value) {
    match value {
        Value::String(word) => *word = word.trim().to_ascii_lowercase(),
        Value::Array(words) => words.iter_mut().for_each(lower),
        Value::Object(words) => words.values_mut().for_each(lower),
        _ => {}
    }
}
