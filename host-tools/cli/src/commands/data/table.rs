//! `data import` for a collection that is a SQL database: one table, or a whole SQLite file.

use std::path::Path;

use anchorite_client::{Exported, ImportMode, Principal};
use anchorite_sql::table::{Error as TableError, Made, Table, Type};
use anchorite_sql::{Database, is_sqlite_file, layout};
use anyhow::{Context as _, Result, anyhow, ensure};
use serde_json::{Value, json};

use super::progress::Progress;
use crate::output::{self, Output};

#[derive(clap::Args)]
pub struct Options {
    /// Make the rows a table of this name, in a collection that is a SQL database
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    /// Give the table an index on these columns, as in customer,date. Repeat it for more
    #[arg(long = "index", value_name = "COLUMNS", requires = "table")]
    indexes: Vec<String>,
    /// Read a column as text, decimal-point, decimal-comma, day-first or month-first
    #[arg(long = "type", value_name = "COLUMN=TYPE", requires = "table", value_parser = column_type)]
    types: Vec<(String, Type)>,
}

/// Where the user describes a table, and so must act on any help.
#[derive(Clone, Copy)]
enum Origin {
    Command { replace: bool },
    Seed,
}

impl Options {
    pub fn makes_database(&self, file: &Path) -> bool {
        self.table.is_some() || is_sqlite_file(file)
    }

    /// The whole database is stored anew, unless someone else has changed it meanwhile.
    pub async fn import(
        self,
        principal: &mut Principal,
        collection: &str,
        file: &Path,
        key_column: Option<&str>,
        replace: bool,
        output: Output,
    ) -> Result<()> {
        ensure!(
            !is_sqlite_file(file) || (self.table.is_none() && key_column.is_none()),
            "{} is a SQLite database, which is imported whole\n  help: leave out --table and \
             --key-column",
            file.display()
        );
        let Exported { objects, version } = principal.export(collection).await?;
        let stored =
            layout::join(objects).with_context(|| format!("cannot import into {collection}"))?;
        let (bytes, (fields, text)) = match self.table {
            Some(name) => {
                let table = Table {
                    name,
                    file: file.into(),
                    key_column: key_column.map(String::from),
                    indexes: self.indexes,
                    types: self.types,
                };
                let mut database =
                    stored.map_or_else(Database::empty, |bytes| Database::from_bytes(&bytes))?;
                let made = add_table(&mut database, &table, Origin::Command { replace })?;
                (database.into_bytes()?, describe_table(collection, &table.name, &made))
            }
            None => {
                ensure!(
                    replace || stored.is_none(),
                    "{collection} already holds a database\n  help: --replace replaces it, with all \
                     its tables"
                );
                let bytes = copy_file(file)?;
                let tables = Database::from_bytes(&bytes)?.tables()?;
                let text = format!("Stored a database in {collection}: {}", tables.join(", "));
                (bytes, (json!({ "tables": tables }), text))
            }
        };

        let mut progress = Progress::new(collection);
        let mode = ImportMode::ReplaceIfUnchanged(version);
        let show = |done, all| progress.show(done, all);
        principal.import(collection, layout::split(&bytes), mode, show).await?;
        drop(progress);
        output.report(fields, text)
    }
}

/// The objects of a seed that is a SQLite file.
pub fn objects_of_file(file: &Path) -> Result<Vec<(String, Vec<u8>)>> {
    Ok(layout::split(&copy_file(file)?).collect())
}

/// The objects of a seed that is a set of tables.
pub fn objects_of_tables(tables: &[Table]) -> Result<Vec<(String, Vec<u8>)>> {
    let mut database = Database::empty()?;
    for table in tables {
        let Made { columns, .. } = add_table(&mut database, table, Origin::Seed)?;
        for column in columns.iter().filter(|column| column.has_amounts_as_text) {
            let why = column.notes.join("; ");
            output::note(format_args!(
                "the column {:?} of {} is TEXT: {why}",
                column.name, table.name
            ));
        }
    }
    Ok(layout::split(&database.into_bytes()?).collect())
}

fn copy_file(file: &Path) -> Result<Vec<u8>> {
    Database::copy_file(file).with_context(|| format!("cannot read {}", file.display()))
}

fn add_table(database: &mut Database, table: &Table, origin: Origin) -> Result<Made> {
    let replace = matches!(origin, Origin::Command { replace: true });
    database
        .add_table(table, replace)
        .map_err(|error| match help(&error, origin) {
            Some(help) => anyhow!("{error}\n  help: {help}"),
            None => error.into(),
        })
        .with_context(|| format!("cannot make a table of {}", table.file.display()))
}

fn help(error: &TableError, origin: Origin) -> Option<String> {
    match (error, origin) {
        (TableError::Exists(_), Origin::Command { .. }) => {
            Some("--replace replaces it, and keeps the others".into())
        }
        (TableError::Doubt { column, doubt }, _) => {
            let setting = match origin {
                Origin::Command { .. } => {
                    format!("--type {}", shell_word(&format!("{column}=TYPE")))
                }
                // TOML reads a JSON string.
                Origin::Seed => {
                    format!("types = {{ {} = \"TYPE\" }} beside the seed's file", json!(column))
                }
            };
            let choices = doubt.choices();
            Some(format!(
                "mend the file, or say how to read it: {setting}, where TYPE is text, {choices}"
            ))
        }
        _ => None,
    }
}

/// Every column is listed, so that a wrong type shows before a wrong answer does.
fn describe_table(collection: &str, name: &str, Made { rows, columns }: &Made) -> (Value, String) {
    let lines = output::table(columns.iter().map(|column| {
        [format!("  {}", column.name), column.sql_type().into(), column.notes.join("; ")]
    }));
    let columns = Vec::from_iter(columns.iter().map(
        |column| json!({ "name": column.name, "type": column.sql_type(), "notes": column.notes }),
    ));
    let noun = if *rows == 1 { "row" } else { "rows" };
    let text = format!("Stored {rows} {noun} as the table {name} in {collection}:\n{lines}");
    (json!({ "rows": rows, "table": name, "columns": columns }), text)
}

fn column_type(text: &str) -> Result<(String, Type)> {
    let (column, wanted) = text.rsplit_once('=').context("expected COLUMN=TYPE")?;
    Ok((column.into(), wanted.parse()?))
}

fn shell_word(text: &str) -> String {
    if text.chars().all(|c| c.is_alphanumeric() || "_-.=".contains(c)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
