//! What a collection's `seed` names: the data that the first test boot stores.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Deserializer, MapAccess};

/// Its paths start at the project's folder.
#[derive(PartialEq)]
pub enum Seed {
    /// A folder of files, an export, or a SQLite file.
    Path(PathBuf),
    /// A CSV or JSON Lines file, with one object in each row.
    Rows { file: PathBuf, key_column: String },
    /// The tables of a SQL database, by name.
    Tables(BTreeMap<String, Table>),
}

/// The arguments of `data import --table`.
#[derive(Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Table {
    pub file: PathBuf,
    pub key_column: Option<String>,
    #[serde(default)]
    pub indexes: Vec<String>,
    /// By column.
    #[serde(default)]
    pub types: BTreeMap<String, String>,
}

/// A seed that is written as a TOML table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    file: Option<PathBuf>,
    key_column: Option<String>,
    tables: Option<BTreeMap<String, Table>>,
}

struct Visitor;

impl<'de> Deserialize<'de> for Seed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Visitor)
    }
}

impl<'de> de::Visitor<'de> for Visitor {
    type Value = Seed;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a path, or a table with either file and key_column, or tables")
    }

    fn visit_str<E: de::Error>(self, path: &str) -> Result<Seed, E> {
        Ok(Seed::Path(path.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Seed, A::Error> {
        match Written::deserialize(MapAccessDeserializer::new(map))? {
            Written { file: Some(file), key_column: Some(key_column), tables: None } => {
                Ok(Seed::Rows { file, key_column })
            }
            Written { file: None, key_column: None, tables: Some(tables) } => {
                Ok(Seed::Tables(tables))
            }
            _ => Err(de::Error::custom("a seed has either file and key_column, or tables")),
        }
    }
}
