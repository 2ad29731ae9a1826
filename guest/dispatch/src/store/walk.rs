//! An area's part in a snapshot: what it reads out, and how that is read back.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::rc::{Rc, Weak};

use anchorite_wire::fixed::Id;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{COLLECTION_BYTES, Collection, Contents, Past, Undo, Value, Writer, weight};

/// Stored in postcard, so variants are only ever added, at the end. An object or a past write can come twice.
#[derive(Clone, Serialize, Deserialize)]
pub enum Item {
    Clock(u64),
    Writer { cell: Id, latest: u64, lost: u64 },
    Collection { name: String, id: u64, changed: u64 },
    Object { collection: String, key: String, version: u64, value: ByteBuf },
    Past { collection: String, key: String, version: u64, undo: Undo, previous: Option<ByteBuf> },
}

/// How far the walk of one area has come.
pub struct Cursor {
    /// The area's clock when the walk began.
    cut: u64,
    /// The last object, by collection and key.
    object: Option<(Rc<str>, Rc<str>)>,
    /// The version of the last past write. These are walked after the objects.
    past: Option<u64>,
}

/// What has been replaced since a walk began.
pub struct Aside {
    limit: usize,
    items: RefCell<Vec<(Rc<str>, Item, usize)>>,
    bytes: Cell<usize>,
}

/// An area's link to the walk in progress, if there is one. It is no part of the state.
#[derive(Clone, Default)]
pub struct Watch {
    area: Rc<str>,
    cut: u64,
    aside: Weak<Aside>,
}

impl Contents {
    /// Hands out all but the objects and the history.
    pub fn begin_walk(
        &mut self,
        area: &Rc<str>,
        aside: &Rc<Aside>,
        out: &mut dyn FnMut(Item),
    ) -> Cursor {
        self.watch = Watch { area: area.clone(), cut: self.clock, aside: Rc::downgrade(aside) };
        out(Item::Clock(self.clock));
        for (&cell, &Writer { latest, lost }) in &self.writers {
            out(Item::Writer { cell, latest, lost });
        }
        for (name, &Collection { id, changed, .. }) in &self.collections {
            out(Item::Collection { name: name.to_string(), id, changed });
        }
        Cursor { cut: self.clock, object: None, past: None }
    }

    /// Nothing at the end, and an empty item in place of one that is newer than the walk.
    pub fn walk(&self, cursor: &mut Cursor) -> Option<Option<Item>> {
        if cursor.past.is_none() {
            let from =
                cursor.object.as_ref().map_or(Unbounded, |(collection, _)| Included(&**collection));
            let next =
                self.collections.range::<str, _>((from, Unbounded)).find_map(|(name, found)| {
                    let last = cursor.object.as_ref().filter(|(collection, _)| collection == name);
                    let after = last.map_or(Unbounded, |(_, key)| Excluded(&**key));
                    Some((name, found.objects.range::<str, _>((after, Unbounded)).next()?))
                });
            if let Some((collection, (key, (version, value)))) = next {
                cursor.object = Some((collection.clone(), key.clone()));
                return Some(
                    (*version <= cursor.cut).then(|| object(collection, key, *version, value)),
                );
            }
        }
        let index = self.history.partition_point(|past| Some(past.version) <= cursor.past);
        let past = self.history.get(index).filter(|past| past.version <= cursor.cut)?;
        cursor.past = Some(past.version);
        Some(Some(past.item()))
    }

    /// Returns nothing if the item's collection is missing.
    pub fn restore(&mut self, item: &Item) -> Option<()> {
        match item {
            Item::Clock(clock) => self.clock = *clock,
            &Item::Writer { cell, latest, lost } => {
                _ = self.writers.insert(cell, Writer { latest, lost })
            }
            Item::Collection { name, id, changed } => {
                let empty = Collection { id: *id, changed: *changed, objects: BTreeMap::new() };
                self.collections.insert(name.as_str().into(), empty);
                self.used += COLLECTION_BYTES;
            }
            Item::Object { collection, key, version, value } => {
                let objects = &mut self.collections.get_mut(collection.as_str())?.objects;
                if objects
                    .insert(key.as_str().into(), (*version, value.as_slice().into()))
                    .is_none()
                {
                    self.used += weight(key, Some(value));
                }
            }
            Item::Past { collection, key, version, undo, previous } => {
                if let Err(index) = self.history.binary_search_by_key(version, |past| past.version)
                {
                    let past = Past {
                        version: *version,
                        undo: *undo,
                        collection: collection.as_str().into(),
                        key: key.as_str().into(),
                        previous: previous.as_ref().map(|value| value.as_slice().into()),
                    };
                    self.history_bytes += past.weight();
                    self.history.insert(index, past);
                }
            }
        }
        Some(())
    }
}

impl Watch {
    pub(super) fn loses_object(
        &self,
        collection: &str,
        key: &str,
        (version, value): &(u64, Value),
    ) {
        self.set_aside(*version, weight(key, Some(value)), || {
            object(collection, key, *version, value)
        });
    }

    pub(super) fn loses_past(&self, past: &Past) {
        self.set_aside(past.version, past.weight(), || past.item());
    }

    fn set_aside(&self, version: u64, bytes: usize, item: impl FnOnce() -> Item) {
        let Some(aside) = self.aside.upgrade().filter(|_| version <= self.cut) else { return };
        aside.bytes.update(|held| held.saturating_add(bytes));
        if !aside.has_overflowed() {
            aside.items.borrow_mut().push((self.area.clone(), item(), bytes));
        }
    }
}

impl Aside {
    pub fn new(limit: usize) -> Self {
        Self { limit, items: RefCell::default(), bytes: Cell::new(0) }
    }

    /// Once true it stays so, since nothing is taken from then on.
    pub fn has_overflowed(&self) -> bool {
        self.bytes.get() > self.limit
    }

    pub fn take(&self) -> Option<(Rc<str>, Item)> {
        let (area, item, bytes) = self.items.borrow_mut().pop()?;
        self.bytes.update(|held| held - bytes);
        Some((area, item))
    }
}

impl Past {
    fn item(&self) -> Item {
        Item::Past {
            collection: self.collection.to_string(),
            key: self.key.to_string(),
            version: self.version,
            undo: self.undo,
            previous: self.previous.as_deref().map(ByteBuf::from),
        }
    }
}

impl PartialEq for Watch {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Watch {}

fn object(collection: &str, key: &str, version: u64, value: &[u8]) -> Item {
    Item::Object {
        collection: collection.into(),
        key: key.into(),
        version,
        value: ByteBuf::from(value),
    }
}
