//! What can be wrong with a file of rows.

use std::io;
use std::path::{Path, PathBuf};

use anchorite_wire::limits::{KEY_BYTES, PAYLOAD_BYTES};
use anchorite_wire::text::quoted;

/// The most faults, or names of columns, that one message shows.
pub(crate) const SHOWN: usize = 20;

const TITLE: &str = "the first row must name the columns, so remove any title above it";

/// Why a file, or one of its rows, cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}", path.display())]
    Read {
        path: PathBuf,
        #[source]
        cause: io::Error,
    },
    #[error("{}, {fault}", path.display())]
    Fault { path: PathBuf, fault: Fault },
    #[error("{} has {count} faulty rows:{}", path.display(), list_faults(first, *count))]
    Faults { path: PathBuf, first: Vec<Fault>, count: usize },
    #[error("{} needs a key column; its columns are {}", path.display(), list_columns(columns))]
    NoKeyColumn { path: PathBuf, columns: Vec<String> },
    #[error("{} has no column {}; its columns are {}", path.display(), quoted(name), list_columns(columns))]
    UnknownColumn { path: PathBuf, name: String, columns: Vec<String> },
    #[error("{} is an export, which has its own keys; name no key column", path.display())]
    ExportHasKeys { path: PathBuf },
}

/// A problem, and the line on which its row starts.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct Fault {
    pub line: u64,
    pub problem: Problem,
}

/// What is wrong with one row.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Problem {
    #[error(
        "this is not text in UTF-8; save the file with that encoding, which a spreadsheet calls \"CSV UTF-8\""
    )]
    NotUtf8,
    #[error("it has a zero byte; remove that, or if the file is UTF-16, save it as UTF-8")]
    ZeroByte,
    #[error("no row names the columns, since the file is empty")]
    NoHeader,
    #[error(
        "both {0:?} and {1:?} could separate the cells; say which in a first line such as sep={1}"
    )]
    TwoSeparators(char, char),
    #[error("two columns are named {}", quoted(.0))]
    RepeatedColumn(String),
    #[error("it repeats the names of the columns")]
    RepeatedHeader,
    #[error(
        "this last row looks like a total, which a sum would count again; remove it, or if it is data, move it up"
    )]
    Total,
    #[error(
        "the quote that opens cell {0} is not closed at the cell's end; within quotes, write a quote twice"
    )]
    OpenQuote(usize),
    #[error("cell {0} has a space before its opening quote")]
    SpaceBeforeQuote(usize),
    #[error("it has {found} cells, and line {header} names {named} columns")]
    TooFewCells { found: usize, named: usize, header: u64 },
    #[error(
        "cell {cell} has a value, and line {header} gives its column no name; a cell that holds the separator needs quotes, and {TITLE}"
    )]
    Unnamed { cell: usize, header: u64 },
    #[error("this is not a JSON object: {0}")]
    NotAnObject(String),
    #[error("it has the member {} twice", quoted(.0))]
    RepeatedMember(String),
    #[error("its key is empty or missing")]
    EmptyKey,
    #[error("its key is neither a string nor a number")]
    KeyType,
    #[error("its key has {0} bytes, and the limit is {KEY_BYTES}")]
    LongKey(usize),
    #[error("its key {} is also that of line {first}", quoted(key))]
    RepeatedKey { key: String, first: u64 },
    #[error("its value has {0} bytes, and the limit is {PAYLOAD_BYTES}")]
    LongValue(usize),
    #[error("this is not a line of an export: {0}")]
    NotAnExport(String),
    #[error("it is of version {0} of the export's format, which needs a later release")]
    ExportVersion(u64),
}

impl Problem {
    pub(crate) fn at(self, line: u64) -> Fault {
        Fault { line, problem: self }
    }
}

impl Fault {
    pub(crate) fn within(self, path: &Path) -> Error {
        Error::Fault { path: path.into(), fault: self }
    }
}

/// A JSON parser's complaint without its place, which counts from the row and not from the file.
pub(crate) fn cause_of(error: &serde_json::Error) -> String {
    let place = format!(" at line {} column {}", error.line(), error.column());
    error.to_string().trim_end_matches(&place).into()
}

fn list_faults(first: &[Fault], count: usize) -> String {
    let more = (count > first.len()).then(|| format!("\n  and {} more", count - first.len()));
    first.iter().map(|fault| format!("\n  {fault}")).chain(more).collect()
}

fn list_columns(columns: &[String]) -> String {
    let names = Vec::from_iter(columns.iter().take(SHOWN).map(|name| quoted(name).to_string()));
    match columns.len() {
        1 => format!("just {}; {TITLE}", names.concat()),
        ..=SHOWN => names.join(", "),
        count => format!("{} and {} more", names.join(", "), count - SHOWN),
    }
}
