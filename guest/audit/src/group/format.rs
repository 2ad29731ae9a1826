//! A group as it is stored, and the entries in its plaintext.

use anchorite_wire::fixed::{Digest, hash};
use anchorite_wire::keys::{PublicKey, Signature};
use serde::{Deserialize, Serialize};

use crate::checkpoint::Checkpoint;
use crate::cipher::Tag;
use crate::damage::{EntryError, Problem};
use crate::tree::MerkleTree;

/// The version of a stored group and of the entries in it. Version 2 lacks only the last two kinds of [`GroupEntry`].
pub const VERSION: u8 = 3;
/// The version in which all of an instance's boots had one state key. Since then, each has its own.
pub const ONE_KEY_VERSION: u8 = 1;

/// The entries that a guest appended between two seals, encrypted, with a signed checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    /// From [`ONE_KEY_VERSION`] to [`VERSION`].
    pub version: u8,
    /// The group's index among all the groups of the instance. It is also the nonce.
    pub number: u64,
    /// The audit key of the boot that sealed the group.
    pub key: PublicKey,
    /// The checkpoint of the log with this group in it.
    pub checkpoint: Checkpoint,
    /// The signature of `key` on [`Checkpoint::body`].
    pub signature: Signature,
    pub(super) tag: Tag,
    #[serde(with = "serde_bytes")]
    pub(super) ciphertext: Vec<u8>,
}

/// One item in a group's plaintext.
#[derive(Serialize, Deserialize)]
pub enum GroupEntry<'a> {
    /// A [`Record`](crate::record::Record) in postcard. It is a leaf of the tree, and auditors see it.
    Record(#[serde(with = "serde_bytes")] &'a [u8]),
    /// A change to the state, in postcard. Only the dispatcher understands it, and no export holds it.
    Change(#[serde(with = "serde_bytes")] &'a [u8]),
    /// The hash of the group's changes, which are in its [annex](crate::retained::Annex).
    Annexed(Digest),
    /// Says that the next entry is a [redacted](crate::redaction) record.
    Redacted,
}

/// Where an instance's log ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    /// The number of groups, which is also the number of the next one.
    pub groups: u64,
    /// The last group's checkpoint.
    pub checkpoint: Checkpoint,
}

/// A head with its Merkle tree, which is enough to continue the log without the groups before.
#[derive(Clone, Serialize, Deserialize)]
pub struct Position {
    /// Where the log ends.
    pub head: Head,
    pub(super) tree: MerkleTree,
}

impl Group {
    /// The head of the log that ends with this group.
    pub fn head(&self) -> Head {
        Head { groups: self.number.saturating_add(1), checkpoint: self.checkpoint }
    }

    /// Whether this is the next group after `head`, by its number and by the hash chain.
    pub fn follows(&self, head: &Head) -> bool {
        self.number == head.groups
            && self.checkpoint.chain == head.chain_with(&self.tag, &self.ciphertext)
    }

    /// About the group's size in storage.
    pub fn bytes(&self) -> usize {
        size_of::<Self>().saturating_add(self.ciphertext.len())
    }

    pub(super) fn has_known_version(&self) -> bool {
        matches!(self.version, ONE_KEY_VERSION..=VERSION)
    }
}

impl GroupEntry<'_> {
    /// Appends this entry to a plaintext.
    pub(crate) fn append_to(&self, plaintext: &mut Vec<u8>) {
        *plaintext = anchorite_wire::encode_onto(self, std::mem::take(plaintext));
    }

    /// Calls `each` with the entries of a plaintext, in order, until one fails.
    pub(crate) fn for_each(
        mut plaintext: &[u8],
        mut each: impl FnMut(GroupEntry<'_>) -> Result<(), EntryError>,
    ) -> Result<(), Problem> {
        while !plaintext.is_empty() {
            let (entry, rest) =
                postcard::take_from_bytes(plaintext).map_err(|_| Problem::Malformed)?;
            each(entry).map_err(Problem::Entry)?;
            plaintext = rest;
        }
        Ok(())
    }
}

impl Head {
    /// The head of a log that has no groups.
    pub fn empty() -> Self {
        Self { groups: 0, checkpoint: Checkpoint::empty() }
    }

    /// The hash chain once a group with this tag and ciphertext has been added.
    pub(super) fn chain_with(&self, tag: &Tag, ciphertext: &[u8]) -> Digest {
        hash(&[&self.checkpoint.chain.0, tag, ciphertext])
    }
}
