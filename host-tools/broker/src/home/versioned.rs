//! The broker's own files: JSON with a version, for the owner alone, replaced whole.

use std::path::Path;

use anyhow::{Context as _, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Result;

/// The limit on any such file. A backup starts with one that holds all the others.
pub const FILE_BYTES: usize = 256 << 20;
/// Earlier versions differ only in lacking some fields.
const VERSION: u32 = 3;

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = anchorite_files::read(path, FILE_BYTES)?;
    Ok(parse(&bytes).with_context(|| format!("{} cannot be used", path.display()))?)
}

pub fn write(path: &Path, body: &impl Serialize) -> Result<()> {
    Ok(anchorite_files::write_private(path, text(body))?)
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> anyhow::Result<T> {
    #[derive(Deserialize)]
    struct Outline {
        version: u32,
    }

    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let Outline { version } = serde_json::from_slice(bytes)?;
    ensure!(
        (1..=VERSION).contains(&version),
        "it has format {version}, which needs a later release"
    );
    Ok(serde_json::from_slice(bytes)?)
}

pub fn text<T: Serialize>(body: &T) -> String {
    #[derive(Serialize)]
    struct File<'a, T> {
        version: u32,
        #[serde(flatten)]
        body: &'a T,
    }

    let file = File { version: VERSION, body };
    serde_json::to_string_pretty(&file).expect("each is a struct with text for keys") + "\n"
}
