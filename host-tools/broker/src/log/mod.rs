//! Writes one instance's log: its boots, groups and snapshots, each batch only on top of the one before.

mod frames;
mod snapshots;
mod store;
mod summary;
#[cfg(test)]
mod tests;
mod watermark;

use std::path::PathBuf;

use anchorite_audit::group::{self, Group};
use anchorite_audit::retained::Annex;
use anchorite_wire::Time;
use anchorite_wire::attestation::Boot;
use anchorite_wire::keys::PublicKey;

use self::frames::Chain;
pub use self::store::{LogStore, Series};
use self::summary::Batch;
pub use self::summary::{Admitted, Entry, Pinned, StoredGroup, StoredSnapshot, Summary};
use self::watermark::MarkFile;
pub use self::watermark::Watermark;
use crate::retention::{ErasableKeys, KeyName};
use crate::storage::OpenObject;
use crate::{Error, Result, now};

/// A segment in a folder is finished once it is this long.
const SEGMENT_BYTES: usize = if cfg!(test) { 2 << 10 } else { 4 << 20 };

/// The writer of one instance's log.
///
/// After any error but a refusal, it must be dropped and opened again: the write may have happened.
pub struct Log {
    store: LogStore,
    pub keys: ErasableKeys,
    /// The instance's folder within the broker's own.
    folder: PathBuf,
    mark: MarkFile,
    summary: Summary,
    open: Option<OpenSegment>,
}

/// A guest that has shown its evidence.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub audit_key: PublicKey,
    pub generation: u64,
    pub release: Option<Pinned>,
}

struct OpenSegment {
    file: OpenObject,
    chain: Chain,
    length: usize,
}

impl Log {
    /// Finds the end of the stored log, and goes on in a new segment. `writer_restored` is when this broker was restored.
    pub fn open(
        store: LogStore,
        mut keys: ErasableKeys,
        folder: PathBuf,
        writer_restored: Time,
    ) -> Result<Self> {
        let watermark = Watermark::read(&folder)?;
        let mut summary = Summary::empty();
        if let Some(last) = store.last(&watermark)? {
            if last.after.writer_restored > writer_restored {
                return Err(Error::Later(format!(
                    "a broker that was restored later has taken over \"{}\"\n  help: stop this one",
                    store.instance
                )));
            }
            let settled =
                store.storage.settle(&store.series(), last.after.mark.segment, &last.bytes);
            settled.map_err(|error| store.failed("write to", error))?;
            let to_destroy = last.batches.iter().flat_map(|(batch, _)| batch.keys_to_destroy());
            keys.destroy_before(&Vec::from_iter(to_destroy))?;
            summary = last.after;
        }
        summary.writer_restored = writer_restored;
        if summary.admitted != watermark.admitted {
            Watermark::at(&summary).write(&folder)?;
        }
        // A group that was found in storage can be acknowledged with no new write, so the mark must cover it.
        let mut mark = MarkFile::open(&folder)?;
        mark.write(&summary.mark)?;
        Ok(Self { store, keys, folder, mark, summary, open: None })
    }

    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// Gives the next epoch, but none below `least_epoch`. That fences every earlier boot.
    pub fn begin_epoch(&mut self, guest: Candidate, least_epoch: u64) -> Result<Admitted> {
        let Candidate { audit_key, generation, release } = guest;
        let last = self.summary.admitted.as_ref();
        check_generation(generation, last.map_or(0, |last| last.generation))?;
        let boot = Boot {
            instance: self.store.instance.clone(),
            epoch: last.map_or(1, |last| last.boot.epoch + 1).max(least_epoch),
            audit_key,
            root: self.summary.mark.head.checkpoint.root,
            time: now(),
        };
        let admitted = Admitted { boot, generation, release };
        self.write_and_raise_watermark(vec![Entry::Boot(admitted.clone())])?;
        Ok(admitted)
    }

    /// Fails unless `boot` is the newest.
    pub fn check_newest(&self, boot: &Boot) -> Result<()> {
        Admitted::check(self.summary.admitted.as_ref(), boot.epoch, &boot.audit_key).map(|_| ())
    }

    /// Fails if another broker has gone on with the log, as a restored one does.
    pub fn check_sole_writer(&self) -> Result<()> {
        let later = self.store.storage.list(&self.store.series(), self.summary.mark.segments());
        if !later.map_err(|error| self.store.failed("list", error))?.is_empty() {
            let name = &self.store.instance;
            return Err(Error::Later(format!(
                "another broker has written to the log of \"{name}\""
            )));
        }
        Ok(())
    }

    /// Appends groups from the newest boot, each only on top of the head, and returns once they are durable.
    pub fn append(&mut self, boot: &Boot, groups: Vec<(Group, Option<Annex>)>) -> Result<()> {
        self.check_newest(boot)?;
        let mut head = self.summary.mark.head;
        let mut entries = Vec::new();
        for (group, annex) in groups {
            let number = group.number;
            let refusal =
                || Error::Refused(format!("its group {number} does not continue the stored log"));
            // The version decides which state key opens a group, so a guest may not choose an older one.
            if group.version != group::VERSION
                || group.key != boot.audit_key
                || !group
                    .key
                    .verifies(group.checkpoint.body(&boot.instance).as_bytes(), &group.signature)
            {
                return Err(refusal());
            }
            if number > head.groups {
                // A guest skips only groups that were acknowledged, so storage has lost some. The watermark
                // records that, so that no later boot starts from the shortened log.
                Watermark { groups: number, ..Watermark::at(&self.summary) }.write(&self.folder)?;
                return Err(Error::Damaged(format!(
                    "the log of \"{}\" lacks groups that its VM had acknowledged",
                    boot.instance
                )));
            }
            // An acknowledgement can be lost, and then the guest sends the group again.
            if group.head().groups < head.groups || group.head() == head {
                continue;
            }
            if !group.follows(&head) {
                return Err(refusal());
            }
            head = group.head();
            let Some(annex) = annex else {
                entries.push(Entry::Group(group));
                continue;
            };
            let erased = annex.erases.iter().map(|topic| Ok(self.keys.of_topic(topic)?.next()));
            let erased = erased.collect::<Result<Vec<_>>>()?;
            entries.push(Entry::GroupWithAnnex(group, self.keys.seal_annex(annex)?.into()));
            // The keys go before the next annex is sealed, so that it gets those that follow them.
            if !erased.is_empty() {
                self.keys.check_room()?;
                entries.push(Entry::DestroyKeysBefore(erased));
                self.write(std::mem::take(&mut entries))?;
            }
        }
        if entries.is_empty() { Ok(()) } else { self.write(entries) }
    }

    /// Makes a snapshot count. If it has an `era`, nothing needs the state of earlier ones any longer.
    pub fn add_snapshot(&mut self, snapshot: StoredSnapshot, era: Option<u64>) -> Result<()> {
        // An upload that its guest had given up can arrive after that of a later era.
        if let Some(era) = era
            && self.keys.key(KeyName::of_era(era))?.is_none()
        {
            return Err(Error::Later("a snapshot from before an erasure came too late".into()));
        }
        let ended = era.map(KeyName::of_era).filter(|&era| self.keys.has_any_before(era));
        let destroy = ended.map(|era| Entry::DestroyKeysBefore(vec![era]));
        self.write_and_raise_watermark(
            [Entry::Snapshot(snapshot)].into_iter().chain(destroy).collect(),
        )
    }

    /// Makes the mark of the last batch durable.
    pub fn flush_mark(&mut self) -> Result<()> {
        self.mark.flush()
    }

    /// Like [`Self::write`], and then makes the new watermark durable in the broker's own folder.
    pub fn write_and_raise_watermark(&mut self, entries: Vec<Entry>) -> Result<()> {
        self.write(entries)?;
        Watermark::at(&self.summary).write(&self.folder)
    }

    /// Returns once `entries` are durable, all or none, and the keys that they name are destroyed.
    pub fn write(&mut self, entries: Vec<Entry>) -> Result<()> {
        let batch = Batch { time: now(), entries };
        let store = &self.store;
        let failed = |error| store.failed("write to", error);
        if let Some(full) = self.open.take_if(|open| open.length >= SEGMENT_BYTES) {
            full.file.finish().map_err(failed)?;
        }
        let (segment, tag) = match &mut self.open {
            Some(open) => {
                let mut bytes = Vec::new();
                open.chain.seal(&batch, &mut bytes);
                open.length += bytes.len();
                open.file.append(bytes).map_err(failed)?;
                (self.summary.mark.segment, open.chain.tag)
            }
            None => {
                let segment = self.summary.mark.segments();
                let mut chain = store.chain(segment);
                let mut bytes = frames::opening();
                chain.seal(&self.summary, &mut bytes);
                chain.seal(&batch, &mut bytes);
                let tag = chain.tag;
                let length = bytes.len();
                let file = store.storage.create(&store.series(), segment, bytes).map_err(failed)?;
                self.open = file.map(|file| OpenSegment { file, chain, length });
                (segment, tag)
            }
        };
        self.summary.add(&batch, segment, tag);
        self.mark.write(&self.summary.mark)?;
        let to_destroy = Vec::from_iter(batch.keys_to_destroy());
        if !to_destroy.is_empty() {
            // Storage must not be able to hide this batch once what came before it is unreadable.
            self.mark.flush()?;
            self.keys.destroy_before(&to_destroy)?;
        }
        Ok(())
    }
}

pub fn check_generation(generation: u64, least: u64) -> Result<()> {
    if generation < least {
        return Err(Error::Refused(format!(
            "its image has generation {generation}, and this instance has gone on to generation {least}"
        )));
    }
    Ok(())
}
