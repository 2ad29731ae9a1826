//! Stores a project's seeds in its test boot.

use std::fs;
use std::path::{Path, PathBuf};

use anchorite_client::{ImportMode, Principal};
use anchorite_project::seed::{self, Seed};
use anchorite_project::test_state::TestState;
use anchorite_project::{Project, files};
use anchorite_sql::table::Table;
use anchorite_sql::{is_sqlite_file, layout};
use anchorite_wire::limits::{KEY_BYTES, PAYLOAD_BYTES};
use anyhow::{Context as _, Result, ensure};

use super::import::{Objects, holds_database, read_rows, store};
use super::table::{objects_of_file, objects_of_tables};
use crate::output::note;

/// Stores each seed once, so that what has happened to its objects since is not undone. Each is stored whole
/// or not at all, and the next boot goes on with those that are left.
pub async fn plant(project: &Project, state: &TestState, owner: &mut Principal) -> Result<()> {
    for (collection, seed) in project.seeds() {
        let done = state.path("seeded").join(collection);
        if done.exists() {
            continue;
        }
        let context = || format!("cannot seed {collection}");
        let objects = read(&project.root, seed).with_context(context)?;
        store_seed(owner, collection, objects).await.with_context(context)?;
        files::write_private(&done, "")?;
    }
    Ok(())
}

/// The seed's objects.
pub fn read(root: &Path, seed: &Seed) -> Result<Objects> {
    let help = "write seed = { file = \"FILE\", key_column = \"NAME\" }";
    match seed {
        Seed::Path(path) => match root.join(path) {
            folder if folder.is_dir() => read_folder(folder),
            file if is_sqlite_file(&file) => objects_of_file(&file),
            file => read_rows(&file, None, help),
        },
        Seed::Rows { file, key_column } => read_rows(&root.join(file), Some(key_column), help),
        Seed::Tables(tables) => {
            let tables = tables.iter().map(|(name, written)| table(root, name, written));
            objects_of_tables(&tables.collect::<Result<Vec<_>>>()?)
        }
    }
}

/// A database must have its collection to itself, and a seed never deletes anything.
async fn store_seed(owner: &mut Principal, collection: &str, objects: Objects) -> Result<()> {
    if objects.is_empty() {
        return Ok(());
    }
    if holds_database(owner, collection).await? {
        note(format_args!("{collection} already holds a SQL database, so its seed is left out"));
        return Ok(());
    }
    let mut mode = ImportMode::Merge;
    if objects.iter().any(|(key, value)| key == layout::HEADER_KEY && layout::is_database(value)) {
        let stored = owner.export(collection).await?;
        if !stored.objects.is_empty() {
            note(format_args!("{collection} already holds data, so its seed is left out"));
            return Ok(());
        }
        mode = ImportMode::ReplaceIfUnchanged(stored.version);
    }
    store(owner, collection, objects, mode).await.map(drop)
}

/// Each file in the folder and below it, under its path from there. Names that start with a dot are left out.
fn read_folder(top: PathBuf) -> Result<Objects> {
    let mut objects = Objects::new();
    let mut folders = vec![(top, String::new())];
    while let Some((folder, prefix)) = folders.pop() {
        let entries = fs::read_dir(&folder);
        for entry in entries.with_context(|| format!("cannot read {}", folder.display()))? {
            let path = entry?.path();
            let name = path.file_name().and_then(|name| name.to_str());
            let name =
                name.with_context(|| format!("the name of {} is not UTF-8", path.display()))?;
            if name.starts_with('.') {
                continue;
            }
            let key = format!("{prefix}{name}");
            ensure!(key.len() <= KEY_BYTES, "the key {key} is over the limit of {KEY_BYTES} bytes");
            if path.is_dir() {
                folders.push((path, key + "/"));
            } else {
                objects.push((key, files::read(&path, PAYLOAD_BYTES)?));
            }
        }
    }
    Ok(objects)
}

fn table(root: &Path, name: &str, written: &seed::Table) -> Result<Table> {
    let types = written.types.iter().map(|(column, wanted)| {
        let context = || format!("the column {column:?} of {name} cannot have the type {wanted:?}");
        Ok((column.clone(), wanted.parse().with_context(context)?))
    });
    Ok(Table {
        name: name.into(),
        file: root.join(&written.file),
        key_column: written.key_column.clone(),
        indexes: written.indexes.clone(),
        types: types.collect::<Result<_>>()?,
    })
}
