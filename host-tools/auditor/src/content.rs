//! Arguments, results and payloads, as an export and a story hold them.

use std::fmt;

use anchorite_audit::retained::Part;
use anchorite_wire::fixed::Salt;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// JSON takes six bytes for most control characters, so text with more than this many is written as hex. That
/// keeps the largest content within a line's limit.
const CONTROL_CHARACTERS: usize = 1 << 16;

/// Retained bytes, with the salt that opens their hash in a record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    /// The index of that record.
    pub index: u64,
    pub kind: Kind,
    pub salt: Salt,
    #[serde(flatten)]
    pub value: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Arguments,
    Result,
    Payload,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Value {
    Text(String),
    Hex(#[serde(serialize_with = "to_hex", deserialize_with = "from_hex")] Vec<u8>),
}

impl Content {
    /// None if `part` is no content.
    pub fn new(index: u64, part: Part, bytes: &[u8]) -> Option<Self> {
        let (kind, salt) = match part {
            Part::Arguments(salt) => (Kind::Arguments, salt),
            Part::Result(salt) => (Kind::Result, salt),
            Part::Payload(salt) => (Kind::Payload, salt),
            Part::Original => return None,
        };
        let control = bytes.iter().filter(|byte| byte.is_ascii_control()).count();
        let text = str::from_utf8(bytes).ok().filter(|_| control <= CONTROL_CHARACTERS);
        let value = text.map_or_else(|| Value::Hex(bytes.into()), |text| Value::Text(text.into()));
        Some(Self { index, kind, salt, value })
    }

    pub fn part(&self) -> Part {
        match self.kind {
            Kind::Arguments => Part::Arguments(self.salt),
            Kind::Result => Part::Result(self.salt),
            Kind::Payload => Part::Payload(self.salt),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.value {
            Value::Text(text) => text.as_bytes(),
            Value::Hex(bytes) => bytes,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

fn to_hex<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&hex::encode(bytes))
}

fn from_hex<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    hex::decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}
