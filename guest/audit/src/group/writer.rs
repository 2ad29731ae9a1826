//! Appends entries to the log, and seals them into groups.

use anchorite_wire::fixed::Digest;
use anchorite_wire::keys::{PublicKey, Secret, SecretKey};
use serde::Serialize;

use super::annexing::OpenAnnex;
use super::format::{Group, GroupEntry, Head, Position, VERSION};
use crate::checkpoint::Checkpoint;
use crate::cipher::Cipher;
use crate::record::Record;
use crate::retained::Annex;
use crate::tree;

/// Continues the log for one boot. [`LogReader::into_writer`](super::LogReader::into_writer) makes it.
pub struct LogWriter {
    instance: String,
    audit_key: PublicKey,
    cipher: Cipher,
    /// Its head is that of the last seal, while its tree also holds the unsealed records.
    position: Position,
    /// See [`Self::bytes`].
    bytes: u64,
    /// The plaintext of the next group.
    unsealed: Vec<u8>,
    /// The last record's encoding. The buffer is kept so that a record needs no allocation.
    encoded_record: Vec<u8>,
}

impl LogWriter {
    pub(super) fn new(
        instance: &str,
        state_key: &Secret,
        audit_key: PublicKey,
        position: Position,
        bytes: u64,
    ) -> Self {
        Self {
            instance: instance.into(),
            audit_key,
            cipher: Cipher::for_groups(state_key, &audit_key),
            position,
            bytes,
            unsealed: Vec::new(),
            encoded_record: Vec::new(),
        }
    }

    /// Appends a record, and returns its leaf.
    pub fn record(&mut self, record: &Record) -> Digest {
        let mut buffer = std::mem::take(&mut self.encoded_record);
        buffer.clear();
        self.encoded_record = anchorite_wire::encode_onto(record, buffer);
        GroupEntry::Record(&self.encoded_record).append_to(&mut self.unsealed);
        let leaf = tree::leaf(&self.encoded_record);
        self.position.tree.push(leaf);
        leaf
    }

    /// Says that the next record is redacted, so that a reader can tell when its original is gone.
    pub fn mark_redacted(&mut self) {
        GroupEntry::Redacted.append_to(&mut self.unsealed);
    }

    /// Appends a change to the state.
    pub fn change(&mut self, change: &impl Serialize) {
        GroupEntry::Change(&anchorite_wire::encode(change)).append_to(&mut self.unsealed);
    }

    /// Encrypts and signs all that was appended since the last seal.
    ///
    /// `audit_key` is the secret half of the key that the writer was made with.
    pub fn seal(&mut self, audit_key: &SecretKey) -> Group {
        let Position { head, tree } = &self.position;
        let number = head.groups;
        let mut ciphertext = std::mem::take(&mut self.unsealed);
        let tag = self.cipher.encrypt(number, &mut ciphertext);
        let checkpoint = Checkpoint {
            size: tree.size(),
            root: tree.root(),
            chain: head.chain_with(&tag, &ciphertext),
        };
        let group = Group {
            version: VERSION,
            number,
            key: self.audit_key,
            checkpoint,
            signature: audit_key.sign_bytes(checkpoint.body(&self.instance).as_bytes()),
            tag,
            ciphertext,
        };
        self.position.head = group.head();
        self.bytes = self.bytes.saturating_add(group.bytes() as u64);
        group
    }

    /// Like [`Self::seal`], for a group whose changes are in `annex`. Takes what that holds.
    pub fn seal_with(&mut self, annex: &mut OpenAnnex, audit_key: &SecretKey) -> (Group, Annex) {
        let (annex, changes) = annex.take();
        if let Some(hash) = changes {
            GroupEntry::Annexed(hash).append_to(&mut self.unsealed);
        }
        // A boot must have these read for it, so they count towards the next snapshot.
        self.bytes = self.bytes.saturating_add(annex.bytes() as u64);
        (self.seal(audit_key), annex)
    }

    /// The index of the next record.
    pub fn records(&self) -> u64 {
        self.position.tree.size()
    }

    /// The head as of the last seal.
    pub fn head(&self) -> Head {
        self.position.head
    }

    /// Where the log ends. The caller must seal first, or else the tree is ahead of the head.
    pub fn position(&self) -> Position {
        self.position.clone()
    }

    /// The size of the groups since the snapshot that this boot began with.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The number of bytes appended since the last seal.
    pub fn unsealed(&self) -> usize {
        self.unsealed.len()
    }
}
