//! The objects of an import that has not finished, and how large an area must be to take them.
//!
//! They wait apart from the area, where nothing reads them. They take the memory that is set aside for the
//! area, and that neither its objects nor its history use.

use std::collections::BTreeMap;
use std::rc::Rc;

use anchorite_wire::fields::{self, Malformed};

use super::contents::AreaContents;
use super::object::{COLLECTION_BYTES, OBJECT_BYTES, Object, Value, weight};
use super::past::Undo;

/// The objects that have come so far for one collection.
#[derive(Clone, Default)]
pub(crate) struct StagedImport {
    objects: BTreeMap<Rc<str>, Value>,
}

/// What a collection counts for that has this many objects, whose keys and values have `bytes` in all.
pub(crate) fn import_weight(objects: usize, bytes: usize) -> usize {
    bytes.saturating_add(objects * OBJECT_BYTES + COLLECTION_BYTES)
}

impl StagedImport {
    /// Adds a run of objects. Of two with one key, the later stays.
    pub(crate) fn add(&mut self, run: &[u8]) -> Result<(), Malformed> {
        for object in fields::objects(run) {
            let (key, value) = object?;
            self.objects.insert(key.into(), value.into());
        }
        Ok(())
    }

    /// What the collection's present objects weigh that the import has keys for.
    pub(crate) fn overwrites(&self, contents: &AreaContents, collection: &str) -> usize {
        let old = |key: &Rc<str>| weight(key, contents.get(collection, key).map(|old| &**old));
        self.objects.keys().map(old).sum()
    }

    /// What its objects weigh.
    pub(crate) fn weight(&self) -> usize {
        self.objects.iter().map(|(key, value)| weight(key, Some(value))).sum()
    }

    /// About the most heap that [`Self::store`] takes. Each new key needs an entry in the collection's tree,
    /// whose nodes may be half empty, and are too large for the gaps that this import's nodes leave.
    pub(crate) fn growth(&self, contents: &AreaContents, collection: &str) -> usize {
        let new = self.objects.keys().filter(|key| contents.get(collection, key).is_none());
        new.count() * 2 * size_of::<(Rc<str>, Object)>()
    }

    /// Stores every object. Returns none if there is no such collection.
    pub(crate) fn store(self, contents: &mut AreaContents, collection: &str) -> Option<()> {
        // Purging adds nothing to the history, so the area needs no more memory than it and the import have.
        let mut objects = self.objects.into_iter();
        objects
            .try_for_each(|(key, value)| contents.write(collection, &key, Some(value), Undo::Purge))
    }
}

impl AreaContents {
    /// What the collection's objects weigh.
    pub(crate) fn weight_of(&self, collection: &str) -> usize {
        self.objects(collection, "", 0).map(|(key, value)| weight(key, Some(value))).sum()
    }

    /// The least quota under which an import of this weight fits, if it `replaces` that much of the
    /// collection's objects. `staged` is the weight of all imports into the area, this one too.
    pub(crate) fn quota_for_import(
        &self,
        collection: &str,
        weight: usize,
        replaces: usize,
        staged: usize,
    ) -> usize {
        let freed = replaces + if self.has(collection) { COLLECTION_BYTES } else { 0 };
        let afterwards = (self.used - freed).saturating_add(weight);
        afterwards.max(self.bytes().saturating_add(staged).div_ceil(2))
    }
}
