//! The record, in a tool's top layer, of what the tool was made from. Its signature covers this too.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anchorite_sandbox::LoadError;
use anchorite_wire::fixed::Digest;
use anchorite_wire::layer::Layer;
use serde::{Deserialize, Serialize};

use crate::{Account, Context, Error};

/// What a tool was made from. It holds no path outside the project.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    /// The release of Anchorite that made it.
    pub anchorite: String,
    pub language: Language,
    /// The name that `tool add` was given, which all tools of one source file share.
    pub name: String,
    /// The source file within the project, unless it lay outside.
    pub source: Option<PathBuf>,
    /// The hash of the source file or component.
    pub digest: Digest,
    /// The hash of each file within the project that was read, and none for one that was looked for in vain.
    pub inputs: BTreeMap<PathBuf, Option<Digest>>,
    pub context: Context,
    pub function: String,
    /// What the function said of itself, which tells an author's edits to the manifest apart.
    pub account: Account,
}

/// A kind of file that `tool add` builds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    Component,
    Python,
    /// TypeScript too.
    JavaScript,
    Sql,
}

impl Origin {
    /// Reads it from `tools/NAME.wasm`. A module with no layers has none.
    pub fn of(file: &[u8]) -> Result<Option<Self>, Error> {
        let layer = Layer::decode(file).map_err(|_| LoadError::DamagedLayer)?;
        Ok(layer.map(|layer| serde_json::from_str(&layer.origin)).transpose()?)
    }
}

impl Language {
    /// The language of the file at `path`, which begins with `start`.
    pub fn of(path: &Path, start: &[u8]) -> Option<Self> {
        if let [0, b'a', b's', b'm', _, _, layer, 0, ..] = start {
            return (*layer == 1).then_some(Self::Component);
        }
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "py" => Some(Self::Python),
            "ts" | "mts" | "cts" | "js" | "mjs" | "cjs" => Some(Self::JavaScript),
            "sql" => Some(Self::Sql),
            _ => None,
        }
    }
}

impl std::fmt::Display for Language {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
