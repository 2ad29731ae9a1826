//! What a project keeps beside its log, and for how long.

use serde::{Deserialize, Serialize};

/// The settings of a project whose stored data can be erased.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    /// Whether arguments, results and payloads are kept. The identifying parts of records always are.
    pub contents: bool,
    /// After how many days both become unreadable, if ever.
    pub days: Option<u32>,
}
