//! The stored format of a database: which objects of a collection hold its file.
//!
//! The key `sqlite` holds `{"format":"sqlite","version":1,"bytes":N}`, spelt exactly so. The N bytes
//! of the file follow in blocks of 64 KiB, under `sqlite/00000000`, `sqlite/00000001` and so on.
//! The collection holds nothing else. `engine/blocks.c` reads the same format.

use serde::Deserialize;

/// The key whose value says that a collection is a database.
pub const HEADER_KEY: &str = "sqlite";
/// The largest database file.
pub const MAX_BYTES: u64 = 1 << 30;

/// Why a collection's objects are not a database file.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Error {
    #[error(
        "it holds the plain object {0:?}, and a database needs a collection of its own\n  \
         help: use another collection, or remove what is there with `anchorite data delete`"
    )]
    PlainObject(String),
    #[error(
        "its database has layout version {0}, and this release reads version {VERSION}\n  \
         help: use a newer anchorite"
    )]
    Version(u32),
    #[error("its database is damaged: the object {0:?} is missing or has the wrong size")]
    Damaged(String),
}

/// Whether `header`, the value under [`HEADER_KEY`], is that of a database in any version.
pub fn is_database(header: &[u8]) -> bool {
    version(header).is_some()
}

/// The objects that hold a database file, in the order of their keys.
pub fn split(file: &[u8]) -> impl Iterator<Item = (String, Vec<u8>)> {
    let header = format!(r#"{{"format":"{FORMAT}","version":{VERSION},"bytes":{}}}"#, file.len());
    let blocks = file.chunks(BLOCK_BYTES).enumerate();
    std::iter::once((HEADER_KEY.into(), header.into_bytes()))
        .chain(blocks.map(|(number, block)| (block_key(number), block.to_vec())))
}

/// The file that all of a collection's objects hold, or `None` if it has none. They must come in
/// the order of their keys.
pub fn join(
    objects: impl IntoIterator<Item = (String, Vec<u8>)>,
) -> Result<Option<Vec<u8>>, Error> {
    let mut objects = objects.into_iter();
    let Some((key, header)) = objects.next() else { return Ok(None) };
    match version(&header).filter(|_| key == HEADER_KEY) {
        Some(VERSION) => {}
        Some(other) => return Err(Error::Version(other)),
        None => return Err(Error::PlainObject(key)),
    }
    let Size { bytes } = serde_json::from_slice(&header).map_err(|_| Error::Damaged(key))?;
    let mut file = Vec::new();
    for number in 0..bytes.div_ceil(BLOCK_BYTES) {
        let wanted = block_key(number);
        let length = BLOCK_BYTES.min(bytes - file.len());
        match objects.next() {
            Some((key, _)) if key < wanted => return Err(Error::PlainObject(key)),
            Some((key, block)) if key == wanted && block.len() == length => file.extend(block),
            _ => return Err(Error::Damaged(wanted)),
        }
    }
    objects.next().map_or(Ok(Some(file)), |(key, _)| Err(Error::PlainObject(key)))
}

const FORMAT: &str = "sqlite";
const VERSION: u32 = 1;
const BLOCK_BYTES: usize = 64 << 10;

/// What the header has in every version.
#[derive(Deserialize)]
struct Kind {
    format: String,
    version: u32,
}

#[derive(Deserialize)]
struct Size {
    bytes: usize,
}

fn version(header: &[u8]) -> Option<u32> {
    let kind: Kind = serde_json::from_slice(header).ok()?;
    (kind.format == FORMAT).then_some(kind.version)
}

fn block_key(number: usize) -> String {
    format!("{HEADER_KEY}/{number:08}")
}
