//! Why a stored group or snapshot cannot be read.

/// Why the caller of a reader could not use an entry. Its text continues "group 7 of the log ...".
pub type EntryError = Box<dyn std::error::Error + Send + Sync>;

/// Stored data that is not what a guest sealed, or that this release cannot read.
#[derive(Debug, thiserror::Error)]
pub enum Damage {
    /// The fault is in a group.
    #[error("group {number} of the log {problem}")]
    Group {
        /// The group's number.
        number: u64,
        /// What is wrong with the group.
        problem: Problem,
    },
    /// The fault is in a snapshot.
    #[error("group {next_group} of the log follows a snapshot that {problem}")]
    Snapshot {
        /// The number of the first group after the snapshot.
        next_group: u64,
        /// What is wrong with the snapshot.
        problem: Problem,
    },
}

/// What is wrong with a group or a snapshot.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    /// Its format has a version that this release does not know.
    #[error("has format {0}, which needs a later release")]
    UnknownVersion(u8),
    /// Its authentication tag is wrong: it was changed or moved, or the key is another boot's.
    #[error("does not decrypt")]
    DoesNotDecrypt,
    /// Its plaintext is not a sequence of entries.
    #[error("is malformed")]
    Malformed,
    /// The caller could not use one of its entries.
    #[error("{0}")]
    Entry(EntryError),
    /// The group does not continue the hash chain of the groups before it.
    #[error("is missing, changed or out of place")]
    BrokenChain,
    /// The changes that came with the group are not those whose hash it holds.
    #[error("came without its changes, or with others")]
    WrongChanges,
    /// The groups that were read do not end where the broker says that the log ends.
    #[error("is not the head that the broker holds")]
    WrongHead,
    /// No record after the snapshot holds the snapshot's hash.
    #[error("follows a snapshot of which the log has no record")]
    UnloggedSnapshot,
    /// The snapshot's parts do not match its description.
    #[error("is cut, or is not the one that the broker names")]
    WrongSnapshot,
}
