//! Reads the rows of a CSV or JSON Lines file, as values or as the objects of a collection.
//!
//! Nothing is guessed: a CSV cell is always text, a JSON number keeps its digits, and a file that could be
//! read in two ways is refused.

mod delimited;
mod error;
pub mod export;
mod json;
mod keyed;

use std::fs::File;
use std::io::{self, Read as _};
use std::path::{Path, PathBuf};

use serde_json::Value;

use self::delimited::Delimited;
pub use self::error::{Error, Fault, Problem};
use self::json::JsonRows;

/// The largest file, which is the size of the largest collection.
const FILE_BYTES: u64 = 4 << 30;

/// The rows of one file. After a row with a fault, it goes on with the next.
pub struct Rows {
    path: PathBuf,
    source: Source,
}

/// One row that is not empty.
#[derive(Debug, PartialEq)]
pub struct Row {
    /// The line on which it starts, counted from 1.
    pub line: u64,
    /// One for each column. A CSV cell is a string. In JSON, a missing member is null, and an array, an
    /// object or a number that [`Value`] would round is a string of its JSON text.
    pub values: Vec<Value>,
}

enum Source {
    Delimited(Box<Delimited>),
    Json(JsonRows),
}

impl Rows {
    /// Reads a file, and finds its form and its columns.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let bytes = read(path).map_err(|cause| Error::Read { path: path.into(), cause })?;
        Self::new(path, bytes)
    }

    /// Like [`Self::open`], for bytes that have been read already.
    pub fn new(path: &Path, bytes: Vec<u8>) -> Result<Self, Error> {
        let source = text(bytes).and_then(|text| {
            if is_json(path, &text) {
                JsonRows::new(text).map(Source::Json)
            } else {
                Delimited::new(text).map(|rows| Source::Delimited(rows.into()))
            }
        });
        Ok(Self { source: source.map_err(|fault| fault.within(path))?, path: path.into() })
    }

    /// The names of the columns. In JSON, those of all rows' members, in the order in which they first come.
    pub fn columns(&self) -> &[String] {
        match &self.source {
            Source::Delimited(rows) => &rows.columns,
            Source::Json(rows) => &rows.columns,
        }
    }

    /// What separates the cells, or none if the file is JSON.
    pub fn separator(&self) -> Option<u8> {
        match &self.source {
            Source::Delimited(rows) => Some(rows.separator()),
            Source::Json(_) => None,
        }
    }
}

impl Iterator for Rows {
    type Item = Result<Row, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let row = match &mut self.source {
            Source::Delimited(rows) => rows.next()?.map(|(line, cells)| Row {
                line,
                values: cells.into_iter().map(Value::String).collect(),
            }),
            Source::Json(rows) => rows.next_values()?,
        };
        Some(row.map_err(|fault| fault.within(&self.path)))
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let mut bytes = Vec::new();
    // A pipe has no length until it has been read.
    if file.metadata()?.len() > FILE_BYTES
        || file.take(FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > FILE_BYTES
    {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "it is over the limit of 4 GiB"));
    }
    Ok(bytes)
}

/// The text without a byte-order mark, and with `\n` at the ends of lines.
fn text(bytes: Vec<u8>) -> Result<String, Fault> {
    let line = |before: &[u8]| 1 + line_ends(before);
    let text = String::from_utf8(bytes).map_err(|error| {
        Problem::NotUtf8.at(line(&error.as_bytes()[..error.utf8_error().valid_up_to()]))
    })?;
    // UTF-16 without a byte-order mark can pass for UTF-8 with a zero in every other byte.
    if let Some((before, _)) = text.split_once('\0') {
        return Err(Problem::ZeroByte.at(line(before.as_bytes())));
    }
    let line_end = if text.contains('\n') { "\r\n" } else { "\r" };
    Ok(text.trim_start_matches('\u{feff}').replace(line_end, "\n"))
}

fn line_ends(text: &[u8]) -> u64 {
    text.iter().filter(|&&byte| byte == b'\n').count() as u64
}

/// An empty file counts as JSON Lines, since that needs no header.
fn is_json(path: &Path, text: &str) -> bool {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let start = text.trim_start();
    match extension.to_str() {
        // `data export --out` takes any name.
        _ if start.starts_with("{\"anchorite_data\":") => true,
        Some("jsonl" | "ndjson" | "json") => true,
        Some("csv" | "tsv") => false,
        _ => {
            let start = start.strip_prefix('[').unwrap_or(start).trim_start();
            start.is_empty() || start.starts_with('{')
        }
    }
}
