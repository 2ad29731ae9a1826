//! A database that is being put together. It stays in memory, since it may hold confidential tables
//! that this machine's disk has never had.

use std::fs::File;
use std::io::Read as _;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use rusqlite::{Connection, ErrorCode, MAIN_DB, OpenFlags};

use crate::layout::MAX_BYTES;

/// A SQLite database in the host's memory.
pub struct Database {
    pub(crate) connection: Connection,
}

/// Why a database cannot be read or written.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum DatabaseError {
    #[error("the database is over the limit of {} GiB", MAX_BYTES >> 30)]
    TooLarge,
    #[error("{0}")]
    Sqlite(rusqlite::Error),
}

/// Whether the file at `path` begins as a SQLite database does. A pipe is left unread.
pub fn is_sqlite_file(path: &Path) -> bool {
    let mut start = [0; 16];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && &start == b"SQLite format 3\0"
}

impl Database {
    /// A database with no tables.
    pub fn empty() -> Result<Self, DatabaseError> {
        Self::configure(Connection::open_in_memory()?)
    }

    /// The database that the bytes of a file hold.
    pub fn from_bytes(file: &[u8]) -> Result<Self, DatabaseError> {
        let mut connection = Connection::open_in_memory()?;
        connection.deserialize_read_exact(MAIN_DB, file, file.len(), false)?;
        Self::configure(connection)
    }

    /// The file to store for the SQLite database at `path`, with what its write-ahead log has
    /// committed. The database is only read.
    pub fn copy_file(path: &Path) -> Result<Vec<u8>, DatabaseError> {
        // SQLite would take a relative path that begins with "file:" for a URI.
        let path = Path::new(".").join(path);
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        Self::configure(Connection::open_with_flags(path, flags)?)?.into_bytes()
    }

    /// The names of the tables.
    pub fn tables(&self) -> Result<Vec<String>, DatabaseError> {
        let mut names = self.connection.prepare(
            "SELECT name FROM pragma_table_list
             WHERE type IN ('table', 'virtual') AND name NOT GLOB 'sqlite_*' ORDER BY name",
        )?;
        Ok(names.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// The file to store. It has nothing that was deleted, and each table's pages are in order, so
    /// that a scan can read many at once.
    pub fn into_bytes(self) -> Result<Vec<u8>, DatabaseError> {
        // Connections share the file in memory that has the same name.
        static COPIES: AtomicU64 = AtomicU64::new(0);
        let name = format!("file:/copy-{}?vfs=memdb", COPIES.fetch_add(1, Ordering::Relaxed));
        let mut copy = Connection::open(&name)?;
        self.connection.execute("VACUUM INTO ?1", [&name])?;
        drop(self);
        Ok(copy.serialize(MAIN_DB)?.to_vec())
    }

    fn configure(connection: Connection) -> Result<Self, DatabaseError> {
        // Large pages keep the trees shallow, so a lookup makes few reads. With foreign keys on,
        // replacing a table would delete the rows that refer to it.
        connection.execute_batch(
            "PRAGMA trusted_schema = OFF; PRAGMA foreign_keys = OFF;
             PRAGMA temp_store = MEMORY; PRAGMA page_size = 16384;",
        )?;
        Ok(Self { connection })
    }
}

impl From<rusqlite::Error> for DatabaseError {
    fn from(error: rusqlite::Error) -> Self {
        // A file in memory is full at 1 GiB.
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::TooLarge,
            _ => Self::Sqlite(error),
        }
    }
}
