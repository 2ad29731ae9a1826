//! Decrypts stored groups, and checks that they form one log.

use anchorite_wire::fixed::{Digest, Salt, hash};
use anchorite_wire::keys::{PublicKey, Secret};

use super::format::{Group, GroupEntry, Head, Position};
use super::writer::LogWriter;
use crate::bookmark::Bookmark;
use crate::cipher::Cipher;
use crate::damage::{Damage, EntryError, Problem};
use crate::record::{Event, Record};
use crate::tree::{self, MerkleTree};

/// Reads an instance's groups in order, from the first or from a snapshot, and checks each against those
/// before it.
pub struct LogReader {
    opener: Opener,
    /// Where the groups that have been read end.
    position: Position,
    /// The size of the groups that have been read.
    bytes: u64,
    /// The hash of the snapshot that the reader began with, until a record with that hash has been read.
    unconfirmed_snapshot: Option<Digest>,
}

/// Decrypts single groups. It does not check their order, as [`LogReader`] does.
pub struct Opener {
    state_key: Secret,
    /// Consecutive groups are nearly always from one boot, so the last cipher is kept.
    last_boot: Option<BootCipher>,
}

impl LogReader {
    /// A reader that starts at the first group.
    pub fn new(state_key: Secret) -> Self {
        Self {
            opener: Opener::new(state_key),
            position: Position { head: Head::empty(), tree: MerkleTree::default() },
            bytes: 0,
            unconfirmed_snapshot: None,
        }
    }

    /// A reader that starts after the snapshot with this `hash`, which was taken at `position`.
    pub(crate) fn after_snapshot(state_key: Secret, position: Position, hash: Digest) -> Self {
        Self { position, unconfirmed_snapshot: Some(hash), ..Self::new(state_key) }
    }

    /// Where the groups that have been read end.
    pub fn head(&self) -> Head {
        self.position.head
    }

    /// The tree of the records up to there.
    pub fn tree(&self) -> &MerkleTree {
        &self.position.tree
    }

    /// Goes on from `bookmark`, whose hashes must give the root in its head.
    pub fn skip_to(&mut self, bookmark: &Bookmark) -> Result<(), Damage> {
        let tree = bookmark.tree().ok_or_else(|| self.damage(Problem::BrokenChain))?;
        self.position = Position { head: bookmark.head, tree };
        Ok(())
    }

    /// Sets the state key for the groups that follow, whether they are read or written.
    pub fn use_key(&mut self, state_key: Secret) {
        self.opener.use_key(state_key);
    }

    /// Checks that `group` is the next one, decrypts it, and calls `each` with its entries.
    pub fn read<E: Into<EntryError>>(
        &mut self,
        group: Group,
        mut each: impl FnMut(GroupEntry<'_>) -> Result<(), E>,
    ) -> Result<(), Damage> {
        // A later format may chain differently. The opener refuses such a group and names its version.
        if group.has_known_version() && !group.follows(&self.position.head) {
            return Err(self.damage(Problem::BrokenChain));
        }
        self.position.head = group.head();
        self.bytes = self.bytes.saturating_add(group.bytes() as u64);
        self.opener.open(group, |entry| {
            if let GroupEntry::Record(record) = entry {
                self.position.tree.push(tree::leaf(record));
                self.unconfirmed_snapshot.take_if(|snapshot| is_record_of(snapshot, record));
            }
            each(entry).map_err(Into::into)
        })
    }

    /// Like [`Self::read`], but calls `each` with the group's changes alone. `annexed` is what the broker
    /// keeps of them in the group's annex.
    pub fn read_changes<E: Into<EntryError>>(
        &mut self,
        group: Group,
        annexed: &[u8],
        mut each: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), Damage> {
        let number = group.number;
        let mut apply = |entry: GroupEntry<'_>| match entry {
            GroupEntry::Change(change) => each(change).map_err(Into::into),
            _ => Ok::<_, EntryError>(()),
        };
        let mut expected = None;
        self.read(group, |entry| {
            if let GroupEntry::Annexed(hash) = entry {
                expected = Some(hash);
            }
            apply(entry)
        })?;
        let Some(expected) = expected else { return Ok(()) };
        (annexed.get(size_of::<Salt>()..).filter(|_| hash(&[annexed]) == expected))
            .ok_or(Problem::WrongChanges)
            .and_then(|changes| GroupEntry::for_each(changes, apply))
            .map_err(|problem| Damage::Group { number, problem })
    }

    /// Ends the reading, which must have reached `head`, and continues the log under a new audit key.
    pub fn into_writer(
        self,
        head: &Head,
        instance: &str,
        audit_key: PublicKey,
    ) -> Result<LogWriter, Damage> {
        if self.position.head != *head || self.position.tree.root() != head.checkpoint.root {
            return Err(self.damage(Problem::WrongHead));
        }
        // A fenced VM can still seal a snapshot of state that its log never held.
        if self.unconfirmed_snapshot.is_some() {
            return Err(self.damage(Problem::UnloggedSnapshot));
        }
        Ok(LogWriter::new(instance, &self.opener.state_key, audit_key, self.position, self.bytes))
    }

    fn damage(&self, problem: Problem) -> Damage {
        Damage::Group { number: self.position.head.groups, problem }
    }
}

impl Opener {
    /// An opener for the groups that were sealed under `state_key`.
    pub fn new(state_key: Secret) -> Self {
        Self { state_key, last_boot: None }
    }

    /// Sets the state key for the groups that follow.
    pub fn use_key(&mut self, state_key: Secret) {
        if state_key != self.state_key {
            *self = Self::new(state_key);
        }
    }

    /// Decrypts `group` and calls `each` with its entries. Its last record has the index
    /// `checkpoint.size - 1`.
    pub fn open(
        &mut self,
        group: Group,
        each: impl FnMut(GroupEntry<'_>) -> Result<(), EntryError>,
    ) -> Result<(), Damage> {
        let number = group.number;
        GroupEntry::for_each(&self.decrypt(group)?, each)
            .map_err(|problem| Damage::Group { number, problem })
    }

    /// The group's plaintext.
    pub(crate) fn decrypt(&mut self, mut group: Group) -> Result<Vec<u8>, Damage> {
        let number = group.number;
        let damage = |problem| Damage::Group { number, problem };
        if !group.has_known_version() {
            return Err(damage(Problem::UnknownVersion(group.version)));
        }
        let cipher = self.cipher_of(group.key);
        cipher.decrypt(number, &mut group.ciphertext, &group.tag).map_err(damage)?;
        Ok(group.ciphertext)
    }

    fn cipher_of(&mut self, audit_key: PublicKey) -> &Cipher {
        self.last_boot.take_if(|boot| boot.audit_key != audit_key);
        let boot = self.last_boot.get_or_insert_with(|| BootCipher {
            audit_key,
            cipher: Cipher::for_groups(&self.state_key, &audit_key),
        });
        &boot.cipher
    }
}

/// The cipher of the boot that has this audit key.
struct BootCipher {
    audit_key: PublicKey,
    cipher: Cipher,
}

/// Whether the encoded `record` says that the snapshot with this hash was taken.
fn is_record_of(snapshot: &Digest, record: &[u8]) -> bool {
    matches!(
        anchorite_wire::decode(record),
        Ok(Record { event: Event::Snapshot { hash, .. }, .. }) if hash == *snapshot
    )
}
