//! The export of a collection: JSON Lines with one object on each, from which every byte can be read back.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::error::{Problem, cause_of};
use crate::json::compact;
use crate::keyed::Object;

const VERSION: u64 = 1;

/// It has exactly one of the three forms of a value.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    anchorite_data: u64,
    key: String,
    /// A JSON object or array with no spaces between its tokens, as an import stores a row.
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    value: Option<&'a RawValue>,
    /// Any other UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    /// Any other bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    hex: Option<String>,
}

/// One object's line, with its line end.
pub fn line(key: &str, value: &[u8]) -> String {
    let mut line = Line { anchorite_data: VERSION, key: key.into(), ..Line::default() };
    match str::from_utf8(value) {
        Ok(text) => {
            let is_compact = |_: &&RawValue| text.starts_with(['{', '[']) && compact(text) == value;
            line.value = serde_json::from_str(text).ok().filter(is_compact);
            line.text = line.value.is_none().then(|| text.into());
        }
        Err(_) => line.hex = Some(hex::encode(value)),
    }
    serde_json::to_string(&line).expect("a line has only strings, numbers and JSON") + "\n"
}

/// Whether a member of this name shows that a file is an export.
pub(crate) fn is_marker(name: impl AsRef<str>) -> bool {
    name.as_ref() == "anchorite_data"
}

pub(crate) fn read_line(text: &str) -> Result<Object, Problem> {
    #[derive(Deserialize)]
    struct Versioned {
        anchorite_data: u64,
    }
    let malformed = |error| Problem::NotAnExport(cause_of(&error));
    let Versioned { anchorite_data: version } = serde_json::from_str(text).map_err(malformed)?;
    if version != VERSION {
        return Err(Problem::ExportVersion(version));
    }
    let line: Line<'_> = serde_json::from_str(text).map_err(malformed)?;
    let value = match (line.value, line.text, line.hex) {
        (Some(json), None, None) => compact(json.get()),
        (None, Some(text), None) => text.into_bytes(),
        (None, None, Some(digits)) => {
            hex::decode(digits).map_err(|error| Problem::NotAnExport(error.to_string()))?
        }
        _ => return Err(Problem::NotAnExport("it needs one of value, text and hex".into())),
    };
    Ok((line.key, value))
}
