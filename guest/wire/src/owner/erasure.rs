//! What a principal can erase for good, and what they are told of it.

use serde::{Deserialize, Serialize};

/// Something to erase.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Erasable {
    /// A subject's keys in every collection that has this `per`, and its cells.
    Subject {
        /// The `customer` of `customer:4711`.
        kind: String,
        /// The `4711`.
        id: String,
    },
    /// One object.
    Object {
        /// Its collection.
        collection: String,
        /// Its key.
        key: String,
    },
}

/// What one request of an erasure has done.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Erased {
    /// The number of objects that it deleted.
    pub objects: u64,
    /// The number of cells that it removed, among those within the principal's clearance.
    pub cells: u64,
    /// Whether the erasure is in the log. Until then, there are more keys to delete or calls to wait for.
    pub is_logged: bool,
    /// Whether an image without retention has run, whose log no erasure reaches.
    pub has_lasting_past: bool,
    /// The collections that hold objects about any subjects, among which the gate cannot tell this one's.
    pub mixed: Vec<String>,
}
