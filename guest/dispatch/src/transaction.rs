//! The writes that one call has staged, until it commits.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anchorite_wire::fixed::Digest;

use crate::parts::{StorePart, StoreParts};
use crate::store::{AreaView, Value, cost, overlay};

/// The most that one call may stage and observe, in bytes.
pub(crate) const TRANSACTION_BYTES: usize = 4 << 20;
/// The most that is remembered of what a call wants, for it to take its turn.
pub(crate) const WANTED_BYTES: usize = 256 << 10;

/// What one run of a call has staged, and what the gate must know to commit it.
#[derive(Clone, Default)]
pub(crate) struct Transaction {
    /// The staged writes, by collection and key.
    pub(crate) writes: BTreeMap<(Rc<str>, Rc<str>), Staged>,
    staged_bytes: usize,
    /// What this call itself has read, if it can invoke others.
    pub(crate) read: StoreParts,
    /// The hashes of the names of the objects that it had read or staged, and that a call that it invoked
    /// has changed since. It may not write these.
    pub(crate) outdated: BTreeSet<Digest>,
    /// For each area, by its index, the bytes of first overwrites that these writes would add to its history.
    pub(crate) to_keep: Vec<usize>,
}

/// A write that takes effect only if its call commits.
#[derive(Clone)]
pub(crate) struct Staged {
    /// None for a deletion.
    pub(crate) value: Option<Value>,
    /// Whether it was admitted as irreversible, and so may commit even if the history cannot keep its undo.
    pub(crate) waives_undo: bool,
}

impl Transaction {
    /// No less than the heap that it takes.
    pub(crate) fn bytes(&self) -> usize {
        self.staged_bytes + self.read.bytes() + 2 * size_of::<Digest>() * self.outdated.len()
    }

    /// The write that is staged for this object.
    pub(crate) fn staged(&self, collection: &str, key: &str) -> Option<&Staged> {
        self.writes.get(&(collection.into(), key.into()))
    }

    /// The objects from this key on, in order, with the staged writes taken into account.
    pub(crate) fn objects<'a>(
        &'a self,
        view: AreaView<'a>,
        collection: &'a str,
        from: &str,
    ) -> impl Iterator<Item = (&'a str, &'a [u8])> + use<'a> {
        let staged = self.writes.range((Rc::<str>::from(collection), Rc::<str>::from(from))..);
        let staged = staged.take_while(move |((name, _), _)| &**name == collection);
        let changes = staged.map(|((_, key), write)| (&**key, write.value.as_ref()));
        overlay(view.objects(collection, from), changes)
    }

    /// Stages a write, in place of any earlier one to the same object.
    pub(crate) fn stage(&mut self, collection: &str, key: &str, write: Staged) {
        self.staged_bytes += cost(key, write.value.as_deref());
        if let Some(replaced) = self.writes.insert((collection.into(), key.into()), write) {
            self.staged_bytes -= cost(key, replaced.value.as_deref());
        }
    }

    /// Drops what is staged for `key`, or with no key for the whole collection, because the call has
    /// changed that at once.
    pub(crate) fn unstage(&mut self, collection: &str, key: Option<&str>) {
        let within = self.writes.range((collection.into(), key.unwrap_or_default().into())..);
        let within = within.map(|(object, _)| object.clone()).take_while(|(name, staged)| {
            &**name == collection && key.is_none_or(|key| key == &**staged)
        });
        for object in Vec::from_iter(within) {
            if let Some(((_, key), removed)) = self.writes.remove_entry(&object) {
                self.staged_bytes -= cost(&key, removed.value.as_deref());
            }
        }
    }

    /// The objects that it would write.
    pub(crate) fn parts(&self) -> StoreParts {
        let mut parts = StoreParts::default();
        self.writes.keys().for_each(|(collection, key)| parts.add(collection, StorePart::Key(key)));
        parts
    }
}
