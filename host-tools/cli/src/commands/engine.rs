//! `engine`: the modules that tools in Python, TypeScript and SQL, and components, are made with.

use anchorite_engine::Language;
use anchorite_engine::recipe::{Kept, used_by};
use anyhow::Result;
use serde_json::json;

use super::build::path_field;
use crate::output::{Output, table};

#[derive(clap::Subcommand)]
pub enum Engine {
    /// Build every engine from pinned source, once per user. `tool add` builds the one that it needs
    Build,
    /// Print the licences of other people's code in the engines
    Licences,
}

const LANGUAGES: [Language; 4] =
    [Language::Component, Language::JavaScript, Language::Python, Language::Sql];

impl Engine {
    pub fn run(self, output: Output) -> Result<()> {
        let (built, mut kept) =
            used_by(|| LANGUAGES.iter().try_for_each(|it| get(*it, false).map(drop)));
        built?;
        kept.sort_by(|a, b| a.files.cmp(&b.files));
        kept.dedup_by(|a, b| a.files == b.files);
        match self {
            Self::Build => list(&kept, output),
            Self::Licences => licences(&kept, output),
        }
    }
}

/// A language's engine. With `afresh` it is made now, whatever has been cached or shipped.
pub fn get(language: Language, afresh: bool) -> Result<Vec<u8>> {
    Ok(match language {
        Language::Component => anchorite_component::engine(afresh)?,
        Language::JavaScript => anchorite_javascript::engine(afresh)?,
        Language::Python => anchorite_python::engine(afresh)?,
        Language::Sql => anchorite_sql::engine(afresh)?,
    })
}

fn list(kept: &[Kept], output: Output) -> Result<()> {
    let engines = kept.iter().map(|it| json!({ "name": it.name, "sha256": it.digest }));
    let files = kept.iter().flat_map(|it| &it.files).map(|path| path_field(path));
    let fields = json!({ "engines": Vec::from_iter(engines), "files": Vec::from_iter(files) });
    let row = |Kept { name, digest, files: [path, _], .. }: &Kept| {
        [name.clone(), format!("sha256:{digest}"), path.display().to_string()]
    };
    output.report(fields, table(kept.iter().map(row)))
}

fn licences(kept: &[Kept], output: Output) -> Result<()> {
    let mut text = String::from("SQLite is in the public domain.\n\n");
    text += &anchorite_javascript::licences()?;
    text += &anchorite_python::licences()?;
    for Kept { name, upstream, .. } in kept {
        text += &upstream.map(|it| it.licences(name)).transpose()?.unwrap_or_default();
    }
    output.data(|| json!({ "licences": text }), text.as_bytes(), "")
}
