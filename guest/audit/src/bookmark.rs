//! A place between two groups, from which an export can start without the groups before it.
//!
//! The broker makes bookmarks, and a guest need not believe one. All of it goes into the Merkle tree and the
//! hash chain, so a false bookmark does not lead to the guest's own head.

use anchorite_wire::fixed::Digest;
use anchorite_wire::keys::PublicKey;
use serde::{Deserialize, Serialize};

use crate::group::Head;
use crate::record::{Event, Record};
use crate::tree::{self, MerkleTree, Run};

/// The log up to one group, as its last boot record and a few hashes on either side.
#[derive(Clone, Serialize, Deserialize)]
pub struct Bookmark {
    /// Where the groups before it end.
    pub head: Head,
    /// The [edge](MerkleTree::edge) of the tree before the boot record.
    pub before_boot: Vec<Digest>,
    /// The last boot record, in postcard.
    #[serde(with = "serde_bytes")]
    pub boot: Vec<u8>,
    /// The records after the boot record.
    pub after_boot: Run,
}

impl Bookmark {
    /// The tree of all the records before it, if they give the size and root in its head.
    pub fn tree(&self) -> Option<MerkleTree> {
        let boot_index = self.after_boot.index.checked_sub(1)?;
        let mut tree = MerkleTree::from_edge(boot_index, self.before_boot.clone())?;
        tree.push(tree::leaf(&self.boot));
        for (leaves, root) in self.after_boot.subtrees()? {
            tree.push_subtree(leaves.end.checked_sub(leaves.start)?, root);
        }
        let checkpoint = self.head.checkpoint;
        (tree.size() == checkpoint.size && tree.root() == checkpoint.root).then_some(tree)
    }
}

/// The audit key in an encoded record, if that is a boot record.
pub fn audit_key_in(record: &[u8]) -> Option<PublicKey> {
    match anchorite_wire::decode::<Record>(record).ok()?.event {
        Event::Boot { attestation, .. } => Some(attestation.boot.statement.audit_key),
        _ => None,
    }
}
