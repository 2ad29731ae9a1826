//! Snapshots in storage: the guest's parts, packed into objects.

use anchorite_audit::snapshot::{Snapshot, SnapshotPart};
use anchorite_wire::fixed::{Digest, Hex};

use super::frames::{self, Chain};
use super::store::{LogStore, Series, decode};
use super::summary::{StoredSnapshot, Summary};
use crate::retention::ErasableKeys;
use crate::{Error, Result, random, storage};

/// An object is written once its parts come to this much.
const OBJECT_BYTES: usize = 4 << 20;
/// An object's tag says whether it holds its parts as they came, or sealed under the key of their era.
const LASTING: &str = "snapshot";
const ERASABLE: &str = "erasable snapshot";

/// A snapshot that is arriving. It counts for nothing until the log names it.
pub struct Upload<'a> {
    store: &'a LogStore,
    id: Digest,
    first_object: u64,
    objects: u64,
    parts: u64,
    hash: Digest,
    waiting: Vec<SnapshotPart>,
    waiting_bytes: usize,
    /// The snapshot's era and the keys for it, if it is erasable.
    erasable: Option<(u64, ErasableKeys)>,
}

impl LogStore {
    pub fn upload(&self) -> Result<Upload<'_>> {
        let last = self.snapshot_objects()?.into_iter().max();
        Ok(Upload {
            store: self,
            id: Hex(random()?),
            first_object: last.map_or(0, |last| last.saturating_add(1)),
            objects: 0,
            parts: 0,
            hash: Digest::default(),
            waiting: Vec::new(),
            waiting_bytes: 0,
            erasable: None,
        })
    }

    /// Reads a snapshot's objects, and gives the parts in each.
    pub fn parts(
        &self,
        kept: StoredSnapshot,
        keys: &mut ErasableKeys,
    ) -> impl Iterator<Item = Result<Vec<SnapshotPart>>> {
        let objects =
            storage::read_all(self.storage.clone(), self.snapshot_series(), kept.numbers());
        objects.map(move |(number, read)| {
            let damaged = |problem: &str| {
                Error::Damaged(format!(
                    "snapshot object {number} of \"{}\" {problem}",
                    self.instance
                ))
            };
            let read = read.map_err(|error| self.failed("read", error))?;
            let bytes = read.ok_or_else(|| damaged("is missing"))?;
            let body_as = |kind| {
                let frames = self.snapshot_chain(kind, &kept.id, number).open(&bytes);
                Ok::<_, Error>(
                    frames.map_err(|problem| damaged(&problem))?.first().map(|frame| frame.body),
                )
            };
            if let Some(sealed) = body_as(ERASABLE)? {
                let parts = keys.open(decode(sealed).map_err(damaged)?)?;
                return decode(&parts.ok_or_else(|| damaged("has been erased"))?).map_err(damaged);
            }
            let parts = body_as(LASTING)?.ok_or_else(|| damaged("was cut, changed or replaced"))?;
            decode(parts).map_err(damaged)
        })
    }

    /// Removes the snapshots that `summary` no longer names, and uploads that were never finished.
    pub fn prune(&self, summary: &Summary) -> Result<()> {
        let oldest = summary.snapshots.iter().map(|kept| kept.first_object).min().unwrap_or(0);
        let mut unused = self.snapshot_objects()?.into_iter().filter(|&number| number < oldest);
        let removed =
            unused.try_for_each(|number| self.storage.remove(&self.snapshot_series(), number));
        removed.map_err(|error| self.failed("remove an old snapshot from", error))
    }

    fn snapshot_objects(&self) -> Result<Vec<u64>> {
        self.storage.list(&self.snapshot_series(), 0).map_err(|error| self.failed("list", error))
    }

    fn snapshot_series(&self) -> String {
        Series::Snapshots.of(&self.instance)
    }

    fn snapshot_chain(&self, kind: &str, id: &Digest, object: u64) -> Chain {
        Chain::new(&self.key, &(kind, id, object))
    }
}

impl Upload<'_> {
    /// Has the parts sealed under the key of this era.
    pub fn make_erasable(&mut self, era: u64, keys: ErasableKeys) {
        self.erasable = Some((era, keys));
    }

    pub fn add(&mut self, part: SnapshotPart) -> Result<()> {
        self.parts += 1;
        self.hash = part.extend_chain(&self.hash);
        self.waiting_bytes += size_of::<SnapshotPart>() + part.bytes();
        self.waiting.push(part);
        if self.waiting_bytes >= OBJECT_BYTES { self.write() } else { Ok(()) }
    }

    /// `log` must reach past the snapshot, as it does once it holds the snapshot's record.
    pub fn finish(mut self, snapshot: Snapshot, log: &Summary) -> Result<StoredSnapshot> {
        let groups = snapshot.head.groups;
        if (snapshot.parts, snapshot.hash) != (self.parts, self.hash) {
            return Err(Error::Refused("its snapshot is not the parts that it sent".into()));
        }
        if groups >= log.mark.head.groups {
            return Err(Error::Refused("its snapshot is ahead of the stored log".into()));
        }
        if !self.waiting.is_empty() {
            self.write()?;
        }
        let earlier = log.snapshots.iter().find(|kept| kept.snapshot.head.groups <= groups);
        let segments = earlier.map_or(0, |kept| kept.segment)..log.mark.segments();
        let segment = self.store.find(segments, |head| head.groups <= groups)?;
        let Self { id, first_object, objects, .. } = self;
        Ok(StoredSnapshot { snapshot, id, first_object, objects, segment })
    }

    fn write(&mut self) -> Result<()> {
        let store = self.store;
        let number = self.first_object.saturating_add(self.objects);
        let mut bytes = frames::opening();
        let parts = std::mem::take(&mut self.waiting);
        match &mut self.erasable {
            None => store.snapshot_chain(LASTING, &self.id, number).seal(&parts, &mut bytes),
            Some((era, keys)) => {
                let sealed = keys.seal_state(*era, anchorite_wire::encode(&parts))?;
                store.snapshot_chain(ERASABLE, &self.id, number).seal(&sealed, &mut bytes)
            }
        }
        self.objects += 1;
        self.waiting_bytes = 0;
        (store.storage.create_finished(&store.snapshot_series(), number, bytes))
            .map_err(|error| store.failed("write to", error))
    }
}
