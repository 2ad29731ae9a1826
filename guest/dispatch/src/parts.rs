//! Sets of parts of the store: what a call has read, has written or wants.
//!
//! The gate compares these sets to find out whether one call's write changes what another has read, and
//! whether one call must wait for another.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};
use std::rc::Rc;

use anchorite_wire::limits::KEY_BYTES;

/// What naming a key or an end of a range takes, besides its text.
const NAME_BYTES: usize = 96;
/// What each collection in a set takes, besides its keys and ranges.
const COLLECTION_BYTES: usize = 1024;
/// What a range takes, with the longest keys at both its ends.
const RANGE_BYTES: usize = 2 * (NAME_BYTES + KEY_BYTES);

/// One part of a collection.
#[derive(Clone, Copy)]
pub(crate) enum StorePart<'a> {
    /// That the collection exists.
    Existence,
    /// All of it, as when it is missing, made or dropped.
    Whole,
    /// An object, or its absence.
    Key(&'a str),
    /// Which keys there are in a range.
    Keys(KeyRange<'a>),
    /// Which keys there are in a range, and their values.
    Objects(KeyRange<'a>),
}

/// The keys from `from` on, and below `before` if that is given.
#[derive(Clone, Copy)]
pub(crate) struct KeyRange<'a> {
    pub(crate) from: &'a str,
    pub(crate) before: Option<&'a str>,
}

/// A set of parts of any collections.
#[derive(Clone, Default)]
pub(crate) struct StoreParts {
    collections: BTreeMap<Rc<str>, CollectionParts>,
    bytes: usize,
}

/// The parts of one collection in a set. If there are none, the set has only its existence.
#[derive(Clone, Default)]
struct CollectionParts {
    whole: bool,
    keys: BTreeSet<Rc<str>>,
    listed: Ranges,
    scanned: Ranges,
}

/// The start of each range, with its end. None is empty, and no two overlap.
#[derive(Clone, Default)]
struct Ranges(BTreeMap<Rc<str>, Option<Rc<str>>>);

/// The least key that sorts after this one.
pub(crate) fn key_after(key: &str) -> String {
    [key, "\0"].concat()
}

impl KeyRange<'_> {
    /// Whether the key sorts before the range's end.
    pub(crate) fn reaches(self, key: &str) -> bool {
        self.before.is_none_or(|before| key < before)
    }
}

impl StoreParts {
    /// The set of one part.
    pub(crate) fn of(collection: &str, part: StorePart<'_>) -> Self {
        let mut parts = Self::default();
        parts.add(collection, part);
        parts
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.collections.is_empty()
    }

    /// No less than the heap that it takes.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The collections of which it has any part.
    pub(crate) fn collections(&self) -> impl Iterator<Item = &Rc<str>> {
        self.collections.keys()
    }

    /// Its single objects, each as a collection and a key.
    pub(crate) fn keys(&self) -> impl Iterator<Item = (&Rc<str>, &Rc<str>)> {
        let all = self.collections.iter();
        all.flat_map(|(name, within)| within.keys.iter().map(move |key| (name, key)))
    }

    /// The collections of which it has a range, or the whole.
    pub(crate) fn listed(&self) -> impl Iterator<Item = &str> {
        let all = self.collections.iter();
        all.filter(|(_, within)| within.whole || within.ranges().next().is_some())
            .map(|(name, _)| &**name)
    }

    /// If the set takes more than `bytes`, replaces its parts with their whole collections, and keeps only
    /// as many of those as fit.
    pub(crate) fn coarsen(&mut self, bytes: usize) {
        if self.bytes > bytes {
            let names = std::mem::take(self).collections.into_keys();
            names.take(bytes / COLLECTION_BYTES).for_each(|name| self.add(&name, StorePart::Whole));
        }
    }

    pub(crate) fn add(&mut self, collection: &str, part: StorePart<'_>) {
        if !self.collections.contains_key(collection) {
            self.bytes += COLLECTION_BYTES;
            self.collections.insert(collection.into(), CollectionParts::default());
        }
        let Some(within) = self.collections.get_mut(collection) else { return };
        match part {
            StorePart::Existence => {}
            StorePart::Whole => within.whole = true,
            StorePart::Key(key) if within.keys.contains(key) => {}
            StorePart::Key(key) => {
                self.bytes += NAME_BYTES + key.len();
                within.keys.insert(key.into());
            }
            StorePart::Keys(range) => within.listed.add(range, &mut self.bytes),
            StorePart::Objects(range) => within.scanned.add(range, &mut self.bytes),
        }
    }

    /// Adds all the parts of `other`.
    pub(crate) fn extend(&mut self, other: &Self) {
        for (name, CollectionParts { whole, keys, listed, scanned }) in &other.collections {
            self.add(name, if *whole { StorePart::Whole } else { StorePart::Existence });
            keys.iter().for_each(|key| self.add(name, StorePart::Key(key)));
            listed.iter().for_each(|range| self.add(name, StorePart::Keys(range)));
            scanned.iter().for_each(|range| self.add(name, StorePart::Objects(range)));
        }
    }

    /// Whether one of these parts is changed by a new value for `key`, or with no key by the collection's
    /// being made or dropped. A listing changes only if the key `comes_or_goes`.
    pub(crate) fn is_changed_by(
        &self,
        collection: &str,
        key: Option<&str>,
        comes_or_goes: bool,
    ) -> bool {
        self.collections.get(collection).is_some_and(|within| {
            key.is_none_or(|key| {
                within.whole
                    || within.keys.contains(key)
                    || within.scanned.hold(key)
                    || (comes_or_goes && within.listed.hold(key))
            })
        })
    }

    /// Whether it has the objects of any range in the collection.
    pub(crate) fn has_scanned(&self, collection: &str) -> bool {
        self.collections.get(collection).is_some_and(|within| !within.scanned.0.is_empty())
    }

    /// Whether the two have a part in common, in a collection that `counts`.
    pub(crate) fn overlaps(&self, other: &Self, counts: &dyn Fn(&str) -> bool) -> bool {
        self.collections.iter().any(|(name, ours)| {
            other.collections.get(name).is_some_and(|theirs| ours.overlaps(theirs) && counts(name))
        })
    }
}

impl CollectionParts {
    fn overlaps(&self, other: &Self) -> bool {
        let is_smaller = self.keys.len() <= other.keys.len();
        let (few, many) = if is_smaller { (self, other) } else { (other, self) };
        self.whole
            || other.whole
            || few.keys.iter().any(|key| many.keys.contains(key))
            || self.has_a_range_over(other)
            || other.has_a_range_over(self)
    }

    /// Whether one of the ranges holds a key of `other`, or the start of one of its ranges.
    fn has_a_range_over(&self, other: &Self) -> bool {
        self.ranges().any(|range| {
            let onwards = (Included(range.from), Unbounded);
            let starts = [&other.listed, &other.scanned]
                .map(|ranges| ranges.0.range::<str, _>(onwards).next().map(|(from, _)| from));
            let key = other.keys.range::<str, _>(onwards).next();
            starts.into_iter().chain([key]).flatten().any(|key| range.reaches(key))
        })
    }

    fn ranges(&self) -> impl Iterator<Item = KeyRange<'_>> {
        self.listed.iter().chain(self.scanned.iter())
    }
}

impl Ranges {
    fn iter(&self) -> impl Iterator<Item = KeyRange<'_>> {
        self.0.iter().map(|(from, before)| KeyRange { from, before: before.as_deref() })
    }

    fn hold(&self, key: &str) -> bool {
        let nearest = self.0.range::<str, _>((Unbounded, Included(key))).next_back();
        nearest.is_some_and(|(_, before)| before.as_deref().is_none_or(|before| key < before))
    }

    /// Adds a range, joined with every range that it overlaps or touches, and keeps `bytes` in step.
    fn add(&mut self, range: KeyRange<'_>, bytes: &mut usize) {
        if !range.reaches(range.from) {
            return;
        }
        let mut from = Rc::<str>::from(range.from);
        let mut before = range.before.map(Rc::<str>::from);
        loop {
            let end = before.as_deref().map_or(Unbounded, Included);
            let nearest = self.0.range::<str, _>((Unbounded, end)).next_back();
            let meets = nearest.filter(|(_, end)| end.as_ref().is_none_or(|end| *end >= from));
            let Some((start, end)) = meets.map(|(start, end)| (start.clone(), end.clone())) else {
                break;
            };
            self.0.remove(&start);
            *bytes -= RANGE_BYTES;
            from = from.min(start);
            before = before.zip(end).map(|(before, end)| before.max(end));
        }
        self.0.insert(from, before);
        *bytes += RANGE_BYTES;
    }
}

#[cfg(test)]
mod tests {
    use anchorite_wire::fixed::hash;

    use super::*;

    #[test]
    fn ranges_cover_exactly_the_keys_that_were_listed_or_scanned() {
        let name = |key: u8| format!("{key:02}");
        for seed in 0..300_u32 {
            let dice = hash(&[&seed.to_be_bytes()]).0;
            let mut parts = StoreParts::default();
            let ranges = dice.chunks(3).take(1 + seed as usize % 6);
            let ranges = Vec::from_iter(
                ranges.map(|it| (1 + it[0] % 30, it[0] % 30 + it[1] % 9, it[2] % 2 == 0)),
            );
            for &(from, before, is_scan) in &ranges {
                let (from, before) = (name(from), (before < 33).then(|| name(before)));
                let range = KeyRange { from: &from, before: before.as_deref() };
                parts.add(
                    "c",
                    if is_scan { StorePart::Objects(range) } else { StorePart::Keys(range) },
                );
            }
            for key in 0..50 {
                let over = ranges.iter().filter(|it| it.0 <= key && (key < it.1 || it.1 >= 33));
                let (is_read, is_scanned) = (over.clone().count() > 0, over.clone().any(|it| it.2));
                let (key, next) = (name(key), name(key + 1));
                assert_eq!(parts.is_changed_by("c", Some(&key), true), is_read, "{seed}");
                assert_eq!(parts.is_changed_by("c", Some(&key), false), is_scanned, "{seed}");
                let around = KeyRange { from: &key, before: Some(&next) };
                for other in [StorePart::Key(&key), StorePart::Objects(around)] {
                    let other = StoreParts::of("c", other);
                    assert_eq!(other.overlaps(&parts, &|_| true), is_read, "{seed}");
                }
            }
        }
    }
}
