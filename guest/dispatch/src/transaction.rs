//! What one call has read and staged, until it commits.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::store::{Contents, PAGE, Part, Value, cost};

/// The most that one call may stage and observe, in bytes.
pub const TRANSACTION_BYTES: usize = 4 << 20;

#[derive(Clone, Default)]
pub struct Transaction {
    /// By collection and key; no value means a deletion.
    pub writes: BTreeMap<(Rc<str>, Rc<str>), Option<Value>>,
    /// The version of each part when the call first saw it.
    pub seen: BTreeMap<(Rc<str>, Part), u64>,
    pub bytes: usize,
}

impl Transaction {
    pub fn get(&mut self, contents: &Contents, collection: &str, key: &str) -> Option<Value> {
        let object = (collection.into(), key.into());
        if let Some(staged) = self.writes.get(&object) {
            return staged.clone();
        }
        self.observe(contents, collection, Part::Key(object.1));
        contents.get(collection, key).cloned()
    }

    /// A page of keys as JSON, with the staged writes taken into account.
    pub fn list(&mut self, contents: &Contents, collection: &str, after: &str) -> Vec<u8> {
        self.observe(contents, collection, Part::Listing);
        let staged =
            self.writes.iter().filter(|((name, key), _)| &**name == collection && &**key > after);
        let mut keys: BTreeSet<&str> =
            contents.keys_after(collection, after).take(PAGE + self.writes.len()).collect();
        for ((_, key), value) in staged {
            match value {
                Some(_) => keys.insert(key),
                None => keys.remove(&**key),
            };
        }
        serde_json::to_vec(&keys.into_iter().take(PAGE).collect::<Vec<_>>()).unwrap_or_default()
    }

    pub fn stage(&mut self, collection: &str, key: &str, value: Option<Value>) {
        self.bytes += cost(key, value.as_deref());
        if let Some(replaced) = self.writes.insert((collection.into(), key.into()), value) {
            self.bytes -= cost(key, replaced.as_deref());
        }
    }

    pub fn observe(&mut self, contents: &Contents, collection: &str, part: Part) {
        let version = contents.version(collection, &part);
        let bytes = cost(if let Part::Key(key) = &part { key } else { "" }, None);
        self.seen.entry((collection.into(), part)).or_insert_with(|| {
            self.bytes += bytes;
            version
        });
    }

    /// The parts of `collection` that nobody has changed since the call saw them.
    pub fn current(&self, contents: &Contents, collection: &str) -> Vec<Part> {
        let seen = self.seen.iter().filter(|((name, _), _)| &**name == collection);
        seen.filter(|((_, part), version)| contents.version(collection, part) == **version)
            .map(|((_, part), _)| part.clone())
            .collect()
    }

    /// Takes in a change that the call itself made at once, to `key` or else to the whole collection:
    /// it replaces what was staged there, and is no conflict for the `current` parts.
    pub fn catch_up(
        &mut self,
        contents: &Contents,
        collection: &str,
        key: Option<&str>,
        current: Vec<Part>,
    ) {
        self.writes.retain(|(name, staged), _| {
            &**name != collection || key.is_some_and(|key| key != &**staged)
        });
        for part in current {
            let version = contents.version(collection, &part);
            self.seen.insert((collection.into(), part), version);
        }
    }
}
