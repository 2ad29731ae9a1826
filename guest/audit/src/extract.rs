//! Answers a [`Query`] from an instance's groups, as the [`Piece`]s that the VM sends and that QR frames
//! carry. An export from storage uses the same code, so both select alike.

mod filter;
mod joined;
mod page;
mod pieces;
pub mod version_2;

use anchorite_wire::Time;
use anchorite_wire::keys::{PublicKey, Secret, SecretKey, Signature};

use self::filter::{RecordFilter, Skipped};
use self::joined::Joiner;
pub use self::joined::is_content_of;
pub use self::page::page;
pub use self::pieces::{AuditRequest, Auditor, Extra, Extract, Gaps, Piece};
use crate::bookmark::{Bookmark, audit_key_in};
use crate::checkpoint::Checkpoint;
use crate::damage::{Damage, Problem};
use crate::group::{Group, Head, LogReader};
use crate::query::Query;
use crate::retained::Retained;

/// An export has a checkpoint at the end of each boot, and between after it has had a piece for about this many
/// records.
const CHECKPOINT_RECORDS: u64 = 1000;

/// Turns an instance's groups, from the first or from a bookmark, into the pieces of an export.
pub struct Extractor {
    instance: String,
    reader: LogReader,
    filter: RecordFilter,
    /// The audit key of the last boot record.
    boot_key: Option<PublicKey>,
    /// The checkpoint of the last group that was read.
    latest: Option<SignedCheckpoint>,
    /// The number of records that need no further checkpoint.
    covered: u64,
}

impl Extractor {
    /// An extractor that answers `query`.
    pub fn new(instance: &str, state_key: Secret, query: Query) -> Self {
        Self {
            instance: instance.into(),
            reader: LogReader::new(state_key),
            boot_key: None,
            latest: None,
            covered: query.from,
            filter: RecordFilter::new(query),
        }
    }

    /// Starts at `bookmark`, and not at the first group. It may stand only for [`Query::unneeded`] records.
    pub fn skip_to(&mut self, bookmark: &Bookmark) -> Result<(), Damage> {
        self.reader.skip_to(bookmark)?;
        self.boot_key = audit_key_in(&bookmark.boot);
        let tree = self.reader.tree().clone();
        if self.boot_key.is_none() || tree.size() > self.filter.query.unneeded() {
            return Err(Damage::Group {
                number: self.head().groups,
                problem: Problem::BrokenChain,
            });
        }
        self.filter.skipped = Some(Skipped { tree, boot: bookmark.boot.clone() });
        Ok(())
    }

    /// Sets the state key for the groups that follow.
    pub fn use_key(&mut self, state_key: Secret) {
        self.reader.use_key(state_key);
    }

    /// Where the groups that have been read end.
    pub fn head(&self) -> Head {
        self.reader.head()
    }

    /// Reads the next group, and gives its pieces to `out`. `cleared` says whether the recipient may see an
    /// encoded record.
    pub fn group(
        &mut self,
        group: Group,
        retained: &Retained,
        cleared: &mut dyn FnMut(&[u8]) -> bool,
        out: &mut dyn FnMut(Piece<'_>),
    ) -> Result<(), Damage> {
        // A new audit key means a new boot, and a boot's first record is its boot record.
        let mut is_boot = self.boot_key.replace(group.key) != Some(group.key);
        if is_boot || self.filter.uncovered >= CHECKPOINT_RECORDS {
            self.checkpoint(out);
        }
        let Group { key, checkpoint, signature, .. } = group;
        self.latest = Some(SignedCheckpoint { key, checkpoint, signature });

        let mut joiner = Joiner::new(self.reader.tree().size(), retained.iter());
        self.reader.read(group, |entry| match joiner.join(entry) {
            Some(record) => self.filter.record(&record, std::mem::take(&mut is_boot), cleared, out),
            None => Ok(()),
        })
    }

    /// Whether `key` signed the last group's checkpoint, and the records give its size and root. If so, every
    /// hash that came from a bookmark is that of the signer's log.
    pub fn is_vouched_for_by(&self, key: &PublicKey) -> bool {
        let tree = self.reader.tree();
        self.latest.as_ref().is_some_and(|SignedCheckpoint { checkpoint, signature, .. }| {
            (checkpoint.size, checkpoint.root) == (tree.size(), tree.root())
                && key.verifies(checkpoint.body(&self.instance).as_bytes(), signature)
        })
    }

    /// After the last group, gives `out` the pieces that must come before the closing one.
    pub fn flush(&mut self, out: &mut dyn FnMut(Piece<'_>)) {
        let size = self.head().checkpoint.size;
        let from = self.filter.query.from;
        if size < from {
            return out(Piece::Short { size, from });
        }
        self.filter.start(out);
        self.checkpoint(out);
    }

    /// The closing piece. `key` is the VM's audit key if there is a principal, and otherwise the broker's.
    pub fn close(self, key: &SecretKey, principal: Option<Auditor>, time: Time) -> Piece<'static> {
        let Checkpoint { size, root, .. } = self.head().checkpoint;
        let RecordFilter { query, withheld, gaps, .. } = self.filter;
        Piece::Close(Box::new(key.sign(Extract {
            instance: self.instance,
            size,
            root,
            time,
            query,
            principal,
            withheld,
            gaps: gaps.digest,
        })))
    }

    /// Gives `out` the latest checkpoint, unless it covers nothing new.
    fn checkpoint(&mut self, out: &mut dyn FnMut(Piece<'_>)) {
        if let Some(SignedCheckpoint { key, checkpoint, signature }) = &self.latest
            && checkpoint.size > self.covered
        {
            self.covered = checkpoint.size;
            self.filter.uncovered = 0;
            self.filter.end_gap(out);
            out(Piece::Checkpoint(&checkpoint.note(&self.instance, key, signature)));
        }
    }
}

/// The label of an encoded record. It decodes only the record's first two fields.
pub fn label(record: &[u8]) -> Option<&str> {
    let ((_time, label), _rest) = postcard::take_from_bytes::<(Time, &str)>(record).ok()?;
    Some(label)
}

struct SignedCheckpoint {
    key: PublicKey,
    checkpoint: Checkpoint,
    signature: Signature,
}
