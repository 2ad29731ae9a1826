//! The objects of one area, and the writes that change them.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};
use std::rc::Rc;

use anchorite_labels::{Integrity, Label};
use anchorite_wire::fixed::Id;
use anchorite_wire::owner::Version;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::history::History;
use super::object::{COLLECTION_BYTES, Object, Value, cost, weight};
use super::past::{Keep, PastWrite, Undo};

/// Everything that one area holds.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct AreaContents {
    pub(crate) label: Label,
    /// The kind of subject whose ids its keys start with, if any.
    pub(crate) per: Option<String>,
    pub(crate) integrity: Integrity,
    /// The most bytes for its objects. Its history may weigh as much again.
    pub(crate) quota: usize,
    /// What its collections and objects weigh.
    pub(super) used: usize,
    /// The version of the latest change. No version is used twice.
    pub(super) last_version: u64,
    /// The objects of each collection, by key.
    pub(super) collections: BTreeMap<Rc<str>, BTreeMap<Rc<str>, Object>>,
    /// It weighs at most `quota`, but for what blind writes have moved into it from the objects.
    pub(crate) history: History,
    /// The bytes that cells of each lower label have written blind since the allowances were last renewed.
    pub(crate) blind: BTreeMap<Label, usize>,
}

/// One write of a call that commits, as the log stores it.
#[derive(Clone, Serialize, Deserialize)]
pub struct CommittedWrite {
    /// The collection that is written.
    pub collection: String,
    /// The key that is written.
    pub key: String,
    /// The new value, or none for a deletion.
    pub value: Option<ByteBuf>,
    /// How long the history keeps the write, or none if it cannot be undone.
    pub keep: Option<Keep>,
}

impl AreaContents {
    pub(crate) fn new(label: Label, quota: usize) -> Self {
        Self {
            label,
            per: None,
            integrity: Integrity::Trusted,
            quota,
            used: 0,
            last_version: 0,
            collections: BTreeMap::new(),
            history: History::default(),
            blind: BTreeMap::new(),
        }
    }

    pub(crate) fn get(&self, collection: &str, key: &str) -> Option<&Value> {
        Some(&self.collections.get(collection)?.get(key)?.value)
    }

    /// The collection's objects from this key on, in order, that were written after the version `since`.
    pub(crate) fn objects<'a>(
        &'a self,
        collection: &str,
        from: &str,
        since: u64,
    ) -> impl Iterator<Item = (&'a str, &'a [u8])> + use<'a> {
        let range = (Included(from), Unbounded);
        let objects = self.collections.get(collection).map(|found| found.range::<str, _>(range));
        let newer = objects.into_iter().flatten().filter(move |(_, object)| object.version > since);
        newer.map(|(key, object)| (&**key, &*object.value))
    }

    /// The collection's present version. A missing collection counts as empty.
    pub(crate) fn version(&self, collection: &str) -> Version {
        let objects = self.collections.get(collection).map_or(0, BTreeMap::len);
        Version { last_write: self.last_version, objects: objects as u64 }
    }

    /// Whether the collection holds exactly what it did at this version.
    pub(crate) fn is_still_at(&self, collection: &str, version: Version) -> bool {
        self.version(collection).objects == version.objects
            && self.objects(collection, "", version.last_write).next().is_none()
    }

    /// Whether the collection exists.
    pub(crate) fn has(&self, collection: &str) -> bool {
        self.collections.contains_key(collection)
    }

    /// The names of its collections, in order.
    pub(crate) fn collections(&self) -> impl Iterator<Item = &Rc<str>> {
        self.collections.keys()
    }

    /// Whether it has no object, and no rollback could give it one.
    pub(crate) fn is_empty(&self) -> bool {
        self.collections.values().all(BTreeMap::is_empty) && !self.history.has_values()
    }

    /// The bytes that the history would have to keep, if a write by `cell` to this key would be a first
    /// overwrite. It would if the key holds another cell's value and this cell has not overwritten one
    /// there before, or if it holds a value that no cell committed, such as a principal's.
    pub(crate) fn first_overwrite_bytes(
        &self,
        cell: Id,
        collection: &str,
        key: &str,
    ) -> Option<usize> {
        let Object { value, by, .. } = self.collections.get(collection)?.get(key)?;
        let is_first = by.is_none_or(|writer| {
            writer != cell && self.history.first_overwrite(cell, collection, key).is_none()
        });
        is_first.then(|| cost(key, Some(value)))
    }

    /// Makes an empty collection, unless it exists.
    pub(crate) fn create_collection(&mut self, collection: &str) {
        if !self.has(collection) {
            self.last_version += 1;
            self.used += COLLECTION_BYTES;
            self.collections.insert(collection.into(), BTreeMap::new());
        }
    }

    /// Removes a collection, with its objects and their history.
    pub(crate) fn drop_collection(&mut self, collection: &str) {
        if let Some(dropped) = self.collections.remove(collection) {
            self.used -= COLLECTION_BYTES;
            for (key, object) in &dropped {
                self.used -= weight(key, Some(&object.value));
                self.history.backlog.save_object(collection, key, object);
            }
            self.history.purge(collection, None);
        }
    }

    /// Renames the collections. `names` has one for each, in the order of [`Self::collections`].
    pub(crate) fn rename_collections(&mut self, names: Vec<Rc<str>>) {
        let old = Vec::from_iter(self.collections.keys().cloned());
        let objects = std::mem::take(&mut self.collections).into_values();
        self.collections = names.iter().cloned().zip(objects).collect();
        self.history.rename(&|name| names[old.partition_point(|other| **other < *name)].clone());
    }

    /// Makes a write that is no part of a commit. Returns none if there is no such collection.
    pub(crate) fn write(
        &mut self,
        collection: &str,
        key: &str,
        value: Option<Value>,
        undo: Undo,
    ) -> Option<()> {
        let by = if let Undo::By { cell, .. } = undo { Some(cell) } else { None };
        let write = self.set(collection, key.into(), value, by)?;
        match undo {
            Undo::Purge => self.history.purge(collection, Some(key)),
            Undo::Never => self.history.push(PastWrite { previous: None, ..write }),
            Undo::By { .. } => self.history.push(PastWrite { undo, ..write }),
        }
        if undo != Undo::Purge {
            self.history.trim(self.quota);
        }
        Some(())
    }

    /// Makes this area's `writes` of a call that now has `call_writes` in all areas. Returns none if one of
    /// their collections does not exist.
    pub(crate) fn commit(
        &mut self,
        cell: Id,
        call: u64,
        call_writes: u32,
        writes: &[CommittedWrite],
    ) -> Option<()> {
        if writes.is_empty() {
            self.history.recount(cell, call, call_writes);
        }
        for CommittedWrite { collection, key, value, keep } in writes {
            let value = value.as_ref().map(|value| value.as_slice().into());
            let write = self.set(collection, key.as_str().into(), value, Some(cell))?;
            if let Some(keep) = *keep {
                let undo = Undo::By { cell, call };
                self.history.push(PastWrite { undo, call_writes, keep, ..write });
            } else {
                self.history.push(PastWrite { previous: None, ..write });
                self.history.note_unkept(cell, call);
            }
        }
        self.history.trim(self.quota);
        Some(())
    }

    /// Puts back what the write with this version replaced. Returns none if the history has no such write.
    pub(crate) fn undo(&mut self, version: u64) -> Option<()> {
        let write = self.history.remove(version)?;
        self.set(&write.collection, write.key, write.previous, write.previous_by).map(|_| ())
    }

    /// Lets the history forget all that it has had to keep.
    pub(crate) fn settle(&mut self) {
        self.history.stop_keeping(None);
        self.history.trim(self.quota);
    }

    /// Lets the history forget the writes of a cell that no rollback can name any longer.
    pub(crate) fn forget_writer(&mut self, cell: Id) {
        let was_overfull = self.history.kept_bytes() > self.quota;
        self.history.stop_keeping(Some(cell));
        self.history.marks.remove(&cell);
        if was_overfull {
            self.history.trim(self.quota);
        }
    }

    /// Stores or deletes an object. Returns the write, as one that cannot be undone, for the caller to
    /// amend and put in the history. Returns none if there is no such collection.
    fn set(
        &mut self,
        collection: &str,
        key: Rc<str>,
        value: Option<Value>,
        by: Option<Id>,
    ) -> Option<PastWrite> {
        let name = self.shared_name(collection)?;
        let objects = self.collections.get_mut(collection)?;
        self.last_version += 1;
        let version = self.last_version;
        self.used += weight(&key, value.as_deref());
        let replaced = match value {
            Some(value) => objects.insert(key.clone(), Object { version, value, by }),
            None => objects.remove(&key),
        };
        if let Some(replaced) = &replaced {
            self.history.backlog.save_object(collection, &key, replaced);
            self.used -= weight(&key, Some(&replaced.value));
        }
        Some(PastWrite {
            version,
            undo: Undo::Never,
            collection: name,
            key,
            previous_by: replaced.as_ref().and_then(|object| object.by),
            previous: replaced.map(|object| object.value),
            call_writes: 0,
            keep: Keep::Forgettable,
            merged_in: false,
            blocked: false,
        })
    }

    /// The collection's name, in the one allocation that all its past writes share.
    pub(super) fn shared_name(&self, collection: &str) -> Option<Rc<str>> {
        self.collections.get_key_value(collection).map(|(name, _)| name.clone())
    }
}
