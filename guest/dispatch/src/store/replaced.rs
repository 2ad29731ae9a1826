//! Lets a call read an area as it was at an earlier moment, from the values that it has lost since.
//!
//! When someone changes what a call has read, the call goes on reading the store as it was just before.
//! The gate numbers such *moments*, and notes here each value that it is about to replace. A key's value
//! at a moment is then the first one replaced after it, or else the present one.
//!
//! These values are no part of the state. They take the memory that the area does not use, and the oldest
//! go first, so whether one call finds its moment here never depends on another call's needing an older one.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::rc::Rc;

use super::contents::AreaContents;
use super::object::{Value, cost};

/// The values that one area has lost lately.
#[derive(Clone, Default)]
pub(crate) struct ReplacedValues {
    /// What each write replaced, or none if the key had no value.
    values: BTreeMap<Replacement, Option<Value>>,
    /// Oldest first.
    order: VecDeque<Replacement>,
    bytes: usize,
    /// No moment before this one can be read.
    oldest_moment: u64,
}

/// An area as one call sees it.
#[derive(Clone, Copy)]
pub(crate) struct AreaView<'a> {
    contents: &'a AreaContents,
    /// None if the call sees the present.
    earlier: Option<Earlier<'a>>,
}

/// Names one write. The empty key, which no object has, stands for the making of the collection.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Replacement {
    collection: Rc<str>,
    key: Rc<str>,
    moment: u64,
}

#[derive(Clone, Copy)]
struct Earlier<'a> {
    replaced: &'a ReplacedValues,
    moment: u64,
}

/// The `objects` with these `changes`, each a new value or a deletion. All three are in the order of their keys.
pub(crate) fn overlay<'a>(
    objects: impl Iterator<Item = (&'a str, &'a [u8])>,
    changes: impl Iterator<Item = (&'a str, Option<&'a Value>)>,
) -> impl Iterator<Item = (&'a str, &'a [u8])> {
    let mut objects = objects.peekable();
    let mut changes = changes.peekable();
    std::iter::from_fn(move || {
        while let Some((key, value)) =
            changes.next_if(|(changed, _)| objects.peek().is_none_or(|(key, _)| changed <= key))
        {
            objects.next_if(|(old, _)| *old == key);
            if let Some(value) = value {
                return Some((key, &**value));
            }
        }
        objects.next()
    })
}

impl ReplacedValues {
    /// Notes that the key is about to be written, or with no key that the collection is about to be made.
    pub(crate) fn note(
        &mut self,
        contents: &AreaContents,
        collection: &str,
        key: Option<&str>,
        moment: u64,
    ) {
        let previous = key.and_then(|key| contents.get(collection, key)).cloned();
        let write = Replacement::new(collection, key.unwrap_or_default(), moment);
        // Undoing a call that wrote a key twice replaces it twice at one moment.
        if self.values.contains_key(&write) {
            return;
        }
        self.bytes += cost(&write.key, previous.as_deref());
        self.order.push_back(write.clone());
        self.values.insert(write, previous);
    }

    /// Forgets every value, so that no moment before `moment` can be read.
    pub(crate) fn forget_before(&mut self, moment: u64) {
        *self = Self { oldest_moment: moment, ..Self::default() };
    }

    /// Forgets the oldest values until the rest weigh at most `bytes`.
    pub(crate) fn trim(&mut self, bytes: usize) {
        while self.bytes > bytes
            && let Some(write) = self.order.pop_front()
        {
            self.bytes -= cost(&write.key, self.values.remove(&write).flatten().as_deref());
            self.oldest_moment = write.moment;
        }
    }

    /// The area as it was at `moment`, or none if too much has been replaced since.
    pub(crate) fn view<'a>(
        &'a self,
        contents: &'a AreaContents,
        moment: u64,
    ) -> Option<AreaView<'a>> {
        let earlier = Some(Earlier { replaced: self, moment });
        (moment >= self.oldest_moment).then_some(AreaView { contents, earlier })
    }
}

impl<'a> AreaView<'a> {
    /// The area as it is now.
    pub(crate) fn latest(contents: &'a AreaContents) -> Self {
        Self { contents, earlier: None }
    }

    /// Whether the collection exists.
    pub(crate) fn has(self, collection: &str) -> bool {
        self.contents.has(collection) && self.replaced(collection, "").is_none()
    }

    pub(crate) fn get(self, collection: &str, key: &str) -> Option<&'a Value> {
        self.replaced(collection, key).unwrap_or_else(|| self.contents.get(collection, key))
    }

    /// The objects from this key on, in order.
    pub(crate) fn objects(
        self,
        collection: &'a str,
        from: &str,
    ) -> impl Iterator<Item = (&'a str, &'a [u8])> + use<'a> {
        let replaced_from = move |start: Bound<Replacement>| -> Option<&'a str> {
            let (next, _) = self.earlier?.replaced.values.range((start, Unbounded)).next()?;
            (&*next.collection == collection).then_some(&*next.key)
        };
        let first = replaced_from(Included(Replacement::new(collection, from, 0)));
        let replaced = std::iter::successors(first, move |key| {
            replaced_from(Excluded(Replacement::new(collection, key, u64::MAX)))
        });
        let as_they_were = replaced.map(move |key| (key, self.get(collection, key)));
        overlay(self.contents.objects(collection, from, 0), as_they_were)
    }

    /// What the key held at the view's moment, if it has been written since.
    fn replaced(self, collection: &str, key: &str) -> Option<Option<&'a Value>> {
        let Earlier { replaced, moment } = self.earlier?;
        let at = |moment| Replacement::new(collection, key, moment);
        replaced.values.range(at(moment + 1)..=at(u64::MAX)).next().map(|(_, value)| value.as_ref())
    }
}

impl Replacement {
    fn new(collection: &str, key: &str, moment: u64) -> Self {
        Self { collection: collection.into(), key: key.into(), moment }
    }
}
