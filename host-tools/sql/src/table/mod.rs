//! Makes a table from a CSV or JSON Lines file.
//!
//! The rows are parsed twice: once to choose each column's type, and once to store them.

mod choice;
mod column;
mod date;
mod measure;
mod number;
mod survey;

use std::path::PathBuf;

use anchorite_rows::{Row, Rows};
use rusqlite::types::Value as Stored;
use rusqlite::{ErrorCode, params_from_iter};
use serde_json::Value;

pub use self::choice::Doubt;
use self::choice::Habits;
pub use self::column::{Column, Type, UnknownType};
pub(crate) use self::date::is_iso_date;
pub use self::survey::Example;
use self::survey::Survey;
use crate::{Database, DatabaseError};

/// A table to make.
#[derive(Clone, Debug, Default)]
pub struct Table {
    /// Its name in SQL.
    pub name: String,
    /// The file that has its rows.
    pub file: PathBuf,
    /// The column that is its primary key.
    pub key_column: Option<String>,
    /// The columns of each index, with commas between them.
    pub indexes: Vec<String>,
    /// The columns whose type is not to be chosen from their cells.
    pub types: Vec<(String, Type)>,
}

/// A table that was made.
#[derive(Debug)]
pub struct Made {
    /// How many rows it has.
    pub rows: usize,
    /// Its columns, in the file's order.
    pub columns: Vec<Column>,
}

/// Why a table was not made.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Error {
    #[error("a table needs a name")]
    NoName,
    #[error("there is already a table {0:?}")]
    Exists(String),
    #[error(transparent)]
    Read(Box<dyn std::error::Error + Send + Sync>),
    #[error("it has no rows")]
    NoRows,
    #[error("there is no column {name:?}; the columns are {columns:?}")]
    NoColumn { name: String, columns: Vec<String> },
    #[error("the column {column:?} {doubt}")]
    Doubt { column: String, doubt: Doubt },
    #[error("in the column {column:?}, {cell} is not of the type that was given for it")]
    WrongType { column: String, cell: Example },
    #[error("line {line} has no value in the key column {column:?}")]
    NoKey { column: String, line: u64 },
    #[error("line {line} has the same {column:?} as an earlier line, and a key must be unique")]
    RepeatedKey { column: String, line: u64 },
    #[error(transparent)]
    Rows(#[from] anchorite_rows::Error),
    #[error(transparent)]
    Database(#[from] DatabaseError),
}

impl Database {
    /// Adds a table, or with `replace` puts it in the place of one of the same name. An error leaves
    /// the database as it was.
    pub fn add_table(&mut self, table: &Table, replace: bool) -> Result<Made, Error> {
        if table.name.trim().is_empty() {
            return Err(Error::NoName);
        }
        let exists = self.tables()?.iter().any(|name| name.eq_ignore_ascii_case(&table.name));
        if exists && !replace {
            return Err(Error::Exists(table.name.clone()));
        }
        let bytes = anchorite_files::read(&table.file, FILE_BYTES)
            .map_err(|error| Error::Read(error.into()))?;
        let rows = Rows::new(&table.file, bytes.clone())?;
        if rows.columns().is_empty() {
            return Err(Error::NoRows);
        }
        let names = rows.columns().to_vec();
        let key = table.key_column.as_ref().map(|name| position(&names, name)).transpose()?;
        let indexes = table.indexes.iter().map(|list| create_index(&table.name, &names, list));
        let indexes = indexes.collect::<Result<String, _>>()?;
        let columns = choose_columns(table, rows, key)?;

        let name = identifier(&table.name);
        let transaction = self.connection.transaction()?;
        // The name may also be that of a table in which a full-text index keeps its data.
        if exists {
            transaction.execute(&format!("DROP TABLE {name}"), [])?;
        }
        transaction.execute(&create_table(&table.name, &columns, key), [])?;
        let places = vec!["?"; columns.len()].join(", ");
        let insert = transaction.prepare(&format!("INSERT INTO {name} VALUES ({places})"))?;
        let rows = insert_rows(insert, Rows::new(&table.file, bytes)?, &columns, key)?;
        // An export that went wrong must not empty a table.
        if rows == 0 && exists {
            return Err(Error::NoRows);
        }
        transaction.execute_batch(&indexes)?;
        // The statistics let SQLite choose between indexes. The engine does not read the samples.
        transaction.execute_batch(&format!("ANALYZE {name}; DROP TABLE IF EXISTS sqlite_stat4"))?;
        transaction.commit()?;
        Ok(Made { rows, columns })
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error.into())
    }
}

/// JSON spends much on names, so a file may be larger than the database that it makes.
const FILE_BYTES: usize = 4 << 30;

fn choose_columns(table: &Table, rows: Rows, key: Option<usize>) -> Result<Vec<Column>, Error> {
    let names = rows.columns().to_vec();
    let mut told = vec![None; names.len()];
    for (name, wanted) in &table.types {
        told[position(&names, name)?] = Some(*wanted);
    }
    let separator = rows.separator();
    let mut surveys = Vec::from_iter(names.iter().map(|_| Survey::default()));
    for row in rows {
        let Row { line, values } = row?;
        for (survey, cell) in surveys.iter_mut().zip(&values) {
            survey.add(cell, line, separator.is_none());
        }
    }

    // A key or a text such as 1.2 says nothing of how the file writes its numbers.
    let is_read = |at: &usize| told[*at].map_or(key != Some(*at), |wanted| wanted != Type::Text);
    let read = Vec::from_iter((0..names.len()).filter(is_read).map(|at| &surveys[at]));
    let habits = Habits::of(&read, separator);
    let choose = |(at, (name, survey)): (usize, (&String, &Survey))| match told[at] {
        Some(wanted) => Ok(choice::as_told(name, survey, wanted)),
        None if key == Some(at) => Ok(choice::as_key(name, survey)),
        None => choice::from_cells(name, survey, habits)
            .map_err(|doubt| Error::Doubt { column: name.clone(), doubt }),
    };
    names.iter().zip(&surveys).enumerate().map(choose).collect()
}

fn insert_rows(
    mut insert: rusqlite::Statement,
    rows: Rows,
    columns: &[Column],
    key: Option<usize>,
) -> Result<usize, Error> {
    let is_csv = rows.separator().is_some();
    let mut count = 0;
    for row in rows {
        let Row { line, values } = row?;
        let store = |(column, cell): (&Column, &Value)| match cell.as_str() {
            // CSV has no other way to leave a value out.
            Some("") if is_csv => Ok(Stored::Null),
            text => column.convert(cell).ok_or_else(|| {
                let text = text.map_or_else(|| cell.to_string(), String::from);
                Error::WrongType { column: column.name.clone(), cell: Example { line, text } }
            }),
        };
        let stored = columns.iter().zip(&values).map(store).collect::<Result<Vec<_>, _>>()?;
        // SQLite would make up a missing integer key.
        if let Some(key) = key.filter(|key| stored.get(*key) == Some(&Stored::Null)) {
            return Err(Error::NoKey { column: columns[key].name.clone(), line });
        }
        count += insert.execute(params_from_iter(stored)).map_err(|error| match key {
            Some(key) if error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation) => {
                Error::RepeatedKey { column: columns[key].name.clone(), line }
            }
            _ => error.into(),
        })?;
    }
    Ok(count)
}

/// SQLite keeps this text, so the agent sees each column's notes. No note has a line's end.
fn create_table(name: &str, columns: &[Column], key: Option<usize>) -> String {
    let define = |(at, column): (usize, &Column)| {
        let constraint = if key == Some(at) { " PRIMARY KEY NOT NULL" } else { "" };
        let comma = if at + 1 < columns.len() { "," } else { "" };
        let comment = if column.notes.is_empty() { "" } else { " -- " };
        let notes = column.notes.join("; ");
        let name = identifier(&column.name);
        format!("  {name} {}{constraint}{comma}{comment}{notes}\n", column.sql_type())
    };
    let definitions = String::from_iter(columns.iter().enumerate().map(define));
    format!("CREATE TABLE {} (\n{definitions})", identifier(name))
}

fn create_index(table: &str, names: &[String], list: &str) -> Result<String, Error> {
    // A column's own name may have a comma.
    let positions = match position(names, list) {
        Ok(only) => vec![only],
        Err(_) => list.split(',').map(|name| position(names, name)).collect::<Result<_, _>>()?,
    };
    let columns = Vec::from_iter(positions.into_iter().map(|at| names[at].as_str()));
    Ok(format!(
        "CREATE INDEX IF NOT EXISTS {} ON {} ({});",
        identifier(&format!("{table}({})", columns.join(","))),
        identifier(table),
        Vec::from_iter(columns.into_iter().map(identifier)).join(", "),
    ))
}

/// Letter case does not matter in a column's name, as in SQL.
fn position(columns: &[String], name: &str) -> Result<usize, Error> {
    (columns.iter().position(|column| column.trim().eq_ignore_ascii_case(name.trim())))
        .ok_or_else(|| Error::NoColumn { name: name.into(), columns: columns.to_vec() })
}

fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
