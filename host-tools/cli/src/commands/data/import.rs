//! `data import`: stores the rows of a file, all of them or none.

use std::path::{Path, PathBuf};

use anchorite_client::{ImportMode, Principal};
use anchorite_project::files::with_help;
use anchorite_rows::Rows;
use anchorite_sql::layout;
use anchorite_wire::owner::{Reply, Request};
use anyhow::{Result, ensure};
use serde_json::json;

use super::progress::Progress;
use super::{counted, table};
use crate::output::Output;
use crate::target::AsPrincipal;

/// Keys with their values.
pub type Objects = Vec<(String, Vec<u8>)>;

#[derive(clap::Args)]
pub struct Import {
    collection: String,
    /// CSV, JSON Lines, what `data export` wrote, or a SQLite database
    file: PathBuf,
    /// The column that gives each row its key
    #[arg(long, value_name = "NAME")]
    key_column: Option<String>,
    /// Delete what the collection held before, or with --table what that table held
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    table: table::Options,
}

impl Import {
    pub async fn run(self, principal: &AsPrincipal, output: Output) -> Result<()> {
        let Self { collection, file, key_column, replace, table } = self;
        let key_column = key_column.as_deref();
        if table.makes_database(&file) {
            let principal = &mut principal.connect().await?;
            return table.import(principal, &collection, &file, key_column, replace, output).await;
        }
        let objects = read_rows(&file, key_column, "name it with --key-column")?;
        ensure!(
            !(replace && objects.is_empty()),
            "{} has no rows\n  help: to empty the collection, use `anchorite data delete --all`",
            file.display()
        );
        let principal = &mut principal.connect().await?;
        // With --replace, a forgotten --table would otherwise delete every table.
        let help =
            "name a table with --table, or first remove it with `anchorite data delete --all`";
        refuse_database(principal, &collection, help).await?;
        let mode = if replace { ImportMode::Replace } else { ImportMode::Merge };
        let rows = store(principal, &collection, objects, mode).await?;
        output.report(
            json!({ "rows": rows }),
            format!("Stored {} in {collection}", counted(rows, "row")),
        )
    }
}

/// `help` says how to name a key column.
pub fn read_rows(file: &Path, key_column: Option<&str>, help: &'static str) -> Result<Objects> {
    Rows::open(file)?.into_objects(key_column).map_err(|error| match error {
        anchorite_rows::Error::NoKeyColumn { .. } => with_help(error, help),
        _ => error.into(),
    })
}

/// Imports the objects, and shows how far it has come.
pub async fn store(
    principal: &mut Principal,
    collection: &str,
    objects: Objects,
    mode: ImportMode,
) -> Result<usize> {
    let mut progress = Progress::new(collection);
    Ok(principal.import(collection, objects, mode, |done, all| progress.show(done, all)).await?)
}

/// Refuses a key under which the collection keeps a part of a SQL database. Any other costs no request.
pub async fn refuse_part_of_database(
    principal: &mut Principal,
    collection: &str,
    key: &str,
) -> Result<()> {
    if key.split('/').next() != Some(layout::HEADER_KEY) {
        return Ok(());
    }
    let help =
        "change it with `anchorite data import`, or remove it with `anchorite data delete --all`";
    refuse_database(principal, collection, help).await
}

/// Storing or deleting plain objects would damage a collection that is a SQL database.
async fn refuse_database(principal: &mut Principal, collection: &str, help: &str) -> Result<()> {
    let is_database = holds_database(principal, collection).await?;
    ensure!(!is_database, "\"{collection}\" holds a SQL database\n  help: {help}");
    Ok(())
}

pub async fn holds_database(principal: &mut Principal, collection: &str) -> Result<bool> {
    let request = Request::Get { collection: collection.into(), key: layout::HEADER_KEY.into() };
    let header = principal.ask(&request).await?;
    Ok(matches!(header, Reply::Value(Some(value)) if layout::is_database(&value)))
}
