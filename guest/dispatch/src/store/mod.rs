//! The contents of one area of the store, and the history that undoes its writes.
//!
//! Counters, quota and history are all kept by area, so that nothing done under one label shows
//! under another.

mod walk;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::rc::Rc;

use anchorite_labels::Label;
use anchorite_wire::fixed::Id;
use serde::{Deserialize, Serialize};

pub use self::walk::{Aside, Cursor, Item};

pub type Value = Rc<[u8]>;

/// The most keys in one listing.
pub const PAGE: usize = 1000;
/// What a member of a family counts for against its quota.
pub const COLLECTION_BYTES: usize = 1024;

#[derive(Clone, PartialEq, Eq)]
pub struct Contents {
    pub label: Label,
    pub quota: usize,
    used: usize,
    /// The source of versions and collection ids, none of which is used twice.
    clock: u64,
    collections: BTreeMap<Rc<str>, Collection>,
    /// Oldest first, and at most `quota` bytes.
    history: VecDeque<Past>,
    history_bytes: usize,
    /// What cells of each lower label have written blind since the allowances were last renewed.
    pub blind: BTreeMap<Label, usize>,
    pub writers: BTreeMap<Id, Writer>,
    watch: walk::Watch,
}

/// The numbers of two of a cell's calls, or zero.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Writer {
    /// The latest that made a reversible write here.
    pub latest: u64,
    /// The latest with a write that has dropped out of the history.
    pub lost: u64,
}

/// What a write does to the history of its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Undo {
    /// A rollback of this cell can undo it.
    By {
        cell: Id,
        call: u64,
    },
    Never,
    /// It also removes every earlier value.
    Purge,
}

/// What a call can have observed of a collection.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    Existence,
    Listing,
    Key(Rc<str>),
}

/// One write in the history.
#[derive(Clone, PartialEq, Eq)]
pub struct Past {
    pub version: u64,
    pub undo: Undo,
    pub collection: Rc<str>,
    pub key: Rc<str>,
    pub previous: Option<Value>,
}

#[derive(Clone, PartialEq, Eq)]
struct Collection {
    id: u64,
    changed: u64,
    objects: BTreeMap<Rc<str>, (u64, Value)>,
}

/// What a write counts for against a call's or a label's allowance, whatever it replaces.
pub fn cost(key: &str, value: Option<&[u8]>) -> usize {
    128 + weight(key, Some(value.unwrap_or_default()))
}

/// What an object counts for against a quota, bookkeeping included.
fn weight(key: &str, value: Option<&[u8]>) -> usize {
    value.map_or(0, |value| 192 + key.len() + value.len())
}

impl Contents {
    pub fn new(label: Label, quota: usize) -> Self {
        let (collections, history, blind, writers, watch) = Default::default();
        Self {
            label,
            quota,
            used: 0,
            clock: 0,
            collections,
            history,
            history_bytes: 0,
            blind,
            writers,
            watch,
        }
    }

    pub fn get(&self, collection: &str, key: &str) -> Option<&Value> {
        Some(&self.collections.get(collection)?.objects.get(key)?.1)
    }

    pub fn keys_after(&self, collection: &str, after: &str) -> impl Iterator<Item = &str> {
        let range = (Bound::Excluded(after), Bound::Unbounded);
        let objects =
            self.collections.get(collection).map(|found| found.objects.range::<str, _>(range));
        objects.into_iter().flatten().map(|(key, _)| &**key)
    }

    pub fn has(&self, collection: &str) -> bool {
        self.collections.contains_key(collection)
    }

    /// A number that changes whenever `part` does. Zero stands for absence.
    pub fn version(&self, collection: &str, part: &Part) -> u64 {
        self.collections.get(collection).map_or(0, |found| match part {
            Part::Existence => found.id,
            Part::Listing => found.changed,
            Part::Key(key) => found.objects.get(key).map_or(0, |(version, _)| *version),
        })
    }

    /// Whether there is room for these writes, which are to different objects. Writes that free more
    /// than they take always fit.
    pub fn fits<'a>(
        &self,
        writes: impl IntoIterator<Item = (&'a str, &'a str, Option<&'a [u8]>)>,
    ) -> bool {
        let after = writes.into_iter().fold(self.used, |used, (collection, key, value)| {
            used + weight(key, value) - weight(key, self.get(collection, key).map(|old| &**old))
        });
        after <= self.quota.max(self.used)
    }

    /// Blind writes can take an area past its quota.
    pub fn is_within_quota(&self) -> bool {
        self.used <= self.quota
    }

    pub fn fits_a_collection(&self) -> bool {
        self.used + COLLECTION_BYTES <= self.quota
    }

    /// The heap that this area holds now.
    pub fn bytes(&self) -> usize {
        self.used + self.history_bytes
    }

    /// The most that it can come to hold, if lower cells can write to it `blind` or not.
    pub fn most_bytes(&self, blind: bool) -> usize {
        let second = if blind { self.quota } else { 0 };
        // An earlier image can have left more than this one's quota, with allowances still to spend.
        let unspent = second.saturating_sub(self.blind.values().sum());
        (self.quota + second).max(self.used + unspent) + self.quota.max(self.history_bytes)
    }

    pub fn create(&mut self, collection: &str) {
        if !self.has(collection) {
            self.clock += 1;
            self.used += COLLECTION_BYTES;
            let empty =
                Collection { id: self.clock, changed: self.clock, objects: BTreeMap::new() };
            self.collections.insert(collection.into(), empty);
        }
    }

    pub fn drop(&mut self, collection: &str) {
        if let Some(dropped) = self.collections.remove(collection) {
            let objects = dropped.objects.iter().map(|(key, (_, value))| weight(key, Some(value)));
            self.used -= COLLECTION_BYTES + objects.sum::<usize>();
            dropped
                .objects
                .iter()
                .for_each(|(key, object)| self.watch.loses_object(collection, key, object));
            self.forget(|past| &*past.collection == collection);
        }
    }

    pub fn write(
        &mut self,
        collection: &str,
        key: &str,
        value: Option<Value>,
        undo: Undo,
    ) -> Option<()> {
        let key: Rc<str> = key.into();
        let previous = self.set(collection, key.clone(), value)?;
        if let Undo::By { cell, call } = undo {
            let writer = self.writers.entry(cell).or_default();
            writer.latest = writer.latest.max(call);
        }
        if undo == Undo::Purge {
            self.forget(|past| &*past.collection == collection && past.key == key);
            return Some(());
        }
        // A write with no undo is kept too, without a value: it is what a rollback conflicts with.
        let previous = previous.filter(|_| undo != Undo::Never);
        let past = Past { version: self.clock, undo, collection: collection.into(), key, previous };
        self.history_bytes += past.weight();
        self.history.push_back(past);
        while self.history_bytes > self.quota {
            let oldest = self.history.pop_front()?;
            self.history_bytes -= oldest.weight();
            self.watch.loses_past(&oldest);
            if let Undo::By { cell, call } = oldest.undo {
                self.writers.entry(cell).and_modify(|writer| writer.lost = writer.lost.max(call));
            }
        }
        Some(())
    }

    /// Puts back what the write with this version replaced.
    pub fn undo(&mut self, version: u64) -> Option<()> {
        let index = self.history.binary_search_by_key(&version, |past| past.version).ok()?;
        let past = self.history.remove(index)?;
        self.history_bytes -= past.weight();
        self.watch.loses_past(&past);
        self.set(&past.collection, past.key, past.previous).map(|_| ())
    }

    /// The writes of `cell` from call `from_call` on and below the version `before`, newest first, each
    /// with whether a write that is not among them came later.
    pub fn writes_of(
        &self,
        cell: Id,
        from_call: u64,
        before: u64,
    ) -> impl Iterator<Item = (&Past, u64, bool)> {
        let mut overwritten = BTreeSet::new();
        self.history.iter().rev().filter_map(move |past| match past.undo {
            Undo::By { cell: writer, call }
                if writer == cell && call >= from_call && past.version < before =>
            {
                Some((past, call, overwritten.contains(&(&past.collection, &past.key))))
            }
            _ => {
                overwritten.insert((&past.collection, &past.key));
                None
            }
        })
    }

    /// Returns the previous value, or nothing at all if there is no such collection.
    fn set(
        &mut self,
        collection: &str,
        key: Rc<str>,
        value: Option<Value>,
    ) -> Option<Option<Value>> {
        let found = self.collections.get_mut(collection)?;
        self.clock += 1;
        found.changed = self.clock;
        self.used += weight(&key, value.as_deref());
        let previous = match value {
            Some(value) => found.objects.insert(key.clone(), (self.clock, value)),
            None => found.objects.remove(&key),
        };
        let previous = previous.inspect(|object| self.watch.loses_object(collection, &key, object));
        let previous = previous.map(|(_, value)| value);
        self.used -= weight(&key, previous.as_deref());
        Some(previous)
    }

    fn forget(&mut self, unwanted: impl Fn(&Past) -> bool) {
        self.history
            .iter()
            .filter(|past| unwanted(past))
            .for_each(|past| self.watch.loses_past(past));
        self.history.retain(|past| !unwanted(past));
        self.history_bytes = self.history.iter().map(Past::weight).sum();
    }
}

impl Past {
    fn weight(&self) -> usize {
        cost(&self.key, self.previous.as_deref())
    }
}
