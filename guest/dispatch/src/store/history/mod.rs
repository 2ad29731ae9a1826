//! An area's undo history: the writes that it remembers, and the ways to look them up.
//!
//! Each write is remembered as a [`PastWrite`], with the value that it replaced. The writes to one key
//! form a stack, and only the top one can be undone. A write that cannot be undone goes on the stack too,
//! with no value, so that a rollback does not destroy it by undoing an older one.
//!
//! The history has a size, and a cell must not be able to push the owner's data out of it by writing a
//! lot. So each write has one of three priorities, its [`Keep`]:
//!
//! - A *first overwrite*, by which a cell first replaced someone else's value, is never forgotten to make
//!   room. If there is no room for a new one, the gate treats that write as irreversible.
//! - The rest of such a call is kept with it, until a first overwrite needs the room.
//! - Every other write is *forgettable*.
//!
//! [`forget`] decides what goes when the history is full.

mod forget;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::Rc;

use anchorite_wire::fixed::Id;

use super::backlog::BacklogLink;
use super::past::{CallMarks, Keep, PastWrite, Undo};

/// The writes that one area remembers. Only [`Self::insert`] and [`Self::remove`] change `writes`, and
/// they keep every index and total in step with it.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct History {
    /// By version, and so oldest first.
    writes: BTreeMap<u64, Rc<PastWrite>>,
    by_key: BTreeSet<ByKey>,
    /// Only the writes that a cell can undo.
    by_call: BTreeSet<ByCall>,
    /// The version of each first overwrite.
    first_overwrites: BTreeMap<ByCellAndKey, u64>,
    /// The versions of the writes that are kept with a first overwrite of their call.
    rest_of_calls: BTreeSet<u64>,
    /// The versions of all other writes.
    forgettable: BTreeSet<u64>,
    bytes: usize,
    kept_bytes: usize,
    rest_of_calls_bytes: usize,
    /// For each cell that has committed a write here.
    pub(super) marks: BTreeMap<Id, CallMarks>,
    pub(super) backlog: BacklogLink,
}

/// Sorts the writes to one key together, oldest first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ByKey {
    collection: Rc<str>,
    key: Rc<str>,
    version: u64,
}

/// Sorts the writes of one call together, oldest first, and the calls of one cell by their numbers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ByCall {
    cell: Id,
    call: u64,
    version: u64,
}

/// A cell has at most one first overwrite of each key.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ByCellAndKey {
    cell: Id,
    collection: Rc<str>,
    key: Rc<str>,
}

impl History {
    /// The write with this version.
    pub(crate) fn get(&self, version: u64) -> Option<&Rc<PastWrite>> {
        self.writes.get(&version)
    }

    /// The latest write to this key.
    pub(crate) fn latest(&self, collection: &Rc<str>, key: &Rc<str>) -> Option<&PastWrite> {
        self.latest_before(collection, key, u64::MAX)
    }

    /// The key of each write to the collection, from this key on, in order.
    pub(crate) fn keys_from<'a>(
        &'a self,
        collection: &'a str,
        key: &str,
    ) -> impl Iterator<Item = &'a str> + use<'a> {
        let start = ByKey { collection: collection.into(), key: key.into(), version: 0 };
        let writes = self.by_key.range(start..).take_while(move |it| *it.collection == *collection);
        writes.map(|it| &*it.key)
    }

    /// The write by which `cell` first overwrote someone else's value under this key. If that is no
    /// longer marked, the earliest by which it overwrote any value there.
    pub(crate) fn earliest_overwrite(
        &self,
        cell: Id,
        collection: &str,
        key: &str,
    ) -> Option<&PastWrite> {
        let at = |version| ByKey { collection: collection.into(), key: key.into(), version };
        let mut writes =
            self.by_key.range(at(0)..at(u64::MAX)).map(|it| &*self.writes[&it.version]);
        let overwrites =
            |write: &&PastWrite| write.call_of(cell).is_some() && write.previous.is_some();
        self.first_overwrite(cell, collection, key).or_else(|| writes.find(overwrites))
    }

    /// The highest call of `cell` below `before` that has a write here.
    pub(crate) fn call_before(&self, cell: Id, before: u64) -> Option<u64> {
        let start_of = |call| ByCall { cell, call, version: 0 };
        self.by_call.range(start_of(0)..start_of(before)).next_back().map(|it| it.call)
    }

    /// The writes of one call, newest first.
    pub(crate) fn writes_of(&self, cell: Id, call: u64) -> impl Iterator<Item = &Rc<PastWrite>> {
        let at = |version| ByCall { cell, call, version };
        self.by_call.range(at(0)..=at(u64::MAX)).rev().map(|it| &self.writes[&it.version])
    }

    /// The write to the same key that came just before this one.
    pub(crate) fn below(&self, write: &PastWrite) -> Option<&PastWrite> {
        self.latest_before(&write.collection, &write.key, write.version)
    }

    /// The write to the same key that came just after this one.
    pub(crate) fn above(&self, write: &PastWrite) -> Option<&PastWrite> {
        let at = |version| ByKey { version, ..ByKey::of(write) };
        let found = self.by_key.range(at(write.version + 1)..=at(u64::MAX)).next()?;
        Some(&self.writes[&found.version])
    }

    /// Whether the write just below this one is of the same call. A call writes a key twice if it and a
    /// tool that it invoked both do.
    pub(crate) fn is_over_its_own_call(&self, write: &PastWrite) -> bool {
        self.below(write).is_some_and(|below| below.undo == write.undo)
    }

    /// What is known of the cell's calls here. It is all zero if the cell has committed nothing here.
    pub(crate) fn marks_of(&self, cell: Id) -> CallMarks {
        self.marks.get(&cell).copied().unwrap_or_default()
    }

    /// What all its writes weigh.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// What the writes weigh that are not forgettable.
    pub(super) fn kept_bytes(&self) -> usize {
        self.kept_bytes
    }

    /// What the writes weigh that are kept only because their call has a first overwrite.
    pub(super) fn rest_of_calls_bytes(&self) -> usize {
        self.rest_of_calls_bytes
    }

    /// Whether it holds any value that was overwritten.
    pub(super) fn has_values(&self) -> bool {
        self.writes.values().any(|write| write.previous.is_some())
    }

    /// The oldest write that is newer than `version`.
    pub(super) fn next_after(&self, version: u64) -> Option<&PastWrite> {
        self.writes.range((Excluded(version), Unbounded)).next().map(|(_, write)| &**write)
    }

    /// The write by which `cell` first overwrote someone else's value under this key.
    pub(super) fn first_overwrite(
        &self,
        cell: Id,
        collection: &str,
        key: &str,
    ) -> Option<&PastWrite> {
        let name = ByCellAndKey { cell, collection: collection.into(), key: key.into() };
        Some(&self.writes[self.first_overwrites.get(&name)?])
    }

    /// Takes in a write that has just been made. If its cell already has a first overwrite of the key,
    /// and this is another, the earlier one becomes forgettable.
    pub(super) fn push(&mut self, write: PastWrite) {
        if let Undo::By { cell, call } = write.undo {
            let marks = self.marks.entry(cell).or_default();
            marks.latest = marks.latest.max(call);
            if write.keep == Keep::FirstOverwrite
                && let Some(earlier) = self.first_overwrite(cell, &write.collection, &write.key)
            {
                self.make_forgettable(earlier.version);
            }
        }
        self.insert(write);
    }

    /// Notes that a call has ended with `call_writes` in all, where its last commit allowed for more.
    pub(super) fn recount(&mut self, cell: Id, call: u64, call_writes: u32) {
        let too_high =
            self.writes_of(cell, call).filter(|it| !it.merged_in && it.call_writes > call_writes);
        for version in Vec::from_iter(too_high.map(|write| write.version)) {
            self.amend(version, |write| write.call_writes = call_writes);
        }
    }

    /// Notes that a call has committed a write that cannot be undone, so that a rollback reports it.
    pub(super) fn note_unkept(&mut self, cell: Id, call: u64) {
        let marks = self.marks.entry(cell).or_default();
        marks.latest = marks.latest.max(call);
        marks.lost = marks.lost.max(call);
    }

    /// Moves each write to the collection that `new_name` gives for its present one.
    pub(super) fn rename(&mut self, new_name: &dyn Fn(&str) -> Rc<str>) {
        let old = std::mem::take(self);
        self.marks = old.marks;
        for mut write in old.writes.into_values().map(Rc::unwrap_or_clone) {
            write.collection = new_name(&write.collection);
            self.insert(write);
        }
    }

    /// Adds a write as it is.
    pub(super) fn insert(&mut self, write: PastWrite) {
        let version = write.version;
        let weight = write.weight();
        self.bytes += weight;
        self.by_key.insert(ByKey::of(&write));
        if write.keep == Keep::Forgettable {
            self.forgettable.insert(version);
        } else {
            self.kept_bytes += weight;
        }
        if write.keep == Keep::RestOfCall {
            self.rest_of_calls.insert(version);
            self.rest_of_calls_bytes += weight;
        }
        if let Undo::By { cell, call } = write.undo {
            self.by_call.insert(ByCall { cell, call, version });
            if write.keep == Keep::FirstOverwrite {
                self.first_overwrites.insert(ByCellAndKey::of(cell, &write), version);
            }
        }
        self.writes.insert(version, Rc::new(write));
    }

    /// Takes a write out, and leaves no sign that it was there.
    pub(super) fn remove(&mut self, version: u64) -> Option<PastWrite> {
        let write = Rc::unwrap_or_clone(self.writes.remove(&version)?);
        let weight = write.weight();
        self.backlog.save_write(&write);
        self.bytes -= weight;
        self.by_key.remove(&ByKey::of(&write));
        if !self.forgettable.remove(&version) {
            self.kept_bytes -= weight;
        }
        if self.rest_of_calls.remove(&version) {
            self.rest_of_calls_bytes -= weight;
        }
        if let Undo::By { cell, call } = write.undo {
            self.by_call.remove(&ByCall { cell, call, version });
            if write.keep == Keep::FirstOverwrite {
                self.first_overwrites.remove(&ByCellAndKey::of(cell, &write));
            }
        }
        Some(write)
    }

    /// The latest write to this key whose version is below `version`.
    fn latest_before(
        &self,
        collection: &Rc<str>,
        key: &Rc<str>,
        version: u64,
    ) -> Option<&PastWrite> {
        let at = |version| ByKey { collection: collection.clone(), key: key.clone(), version };
        let found = self.by_key.range(at(0)..at(version)).next_back()?;
        Some(&self.writes[&found.version])
    }

    fn make_forgettable(&mut self, version: u64) {
        self.amend(version, |write| write.keep = Keep::Forgettable);
    }

    /// Changes a write, and with it the indexes.
    fn amend(&mut self, version: u64, change: impl FnOnce(&mut PastWrite)) {
        if let Some(mut write) = self.remove(version) {
            change(&mut write);
            self.insert(write);
        }
    }
}

impl ByKey {
    fn of(write: &PastWrite) -> Self {
        Self {
            collection: write.collection.clone(),
            key: write.key.clone(),
            version: write.version,
        }
    }
}

impl ByCellAndKey {
    fn of(cell: Id, write: &PastWrite) -> Self {
        Self { cell, collection: write.collection.clone(), key: write.key.clone() }
    }
}
