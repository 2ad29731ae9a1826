//! The terms of an import: many objects that are sent in parts, and stored all at once or not at all.

use serde::{Deserialize, Serialize};

/// The most objects in one part of an import. Each takes memory beyond its bytes.
pub const IMPORT_PART_OBJECTS: usize = 8192;

/// What a principal is about to import.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Import {
    /// The collection to write to. A missing member of a family is made.
    pub collection: String,
    /// What becomes of the objects that it has.
    pub mode: ImportMode,
    /// How many objects will come. The import cannot finish with another number.
    pub objects: u32,
    /// The length of all their keys and values, so that a lack of room shows before they are sent.
    pub bytes: u64,
}

/// What an import does with the objects that its collection has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ImportMode {
    /// They stay, unless the import has their keys.
    Merge,
    /// They are deleted.
    Replace,
    /// They are deleted, and the import is refused unless they are still as they were at this version.
    ReplaceIfUnchanged(Version),
}

/// Names one state of a collection. It is in that state for as long as it has this many objects, and none
/// of them comes from a later write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    /// The number of the latest write to the collection, or to its family. These numbers only rise.
    pub last_write: u64,
    /// How many objects it has.
    pub objects: u64,
}
