//! Keeps a call from writing over what a call that it invoked has changed, unless it has read that since.
//!
//! The two share a footprint, so neither makes the other stale, and [`isolation`](super::isolation) would
//! not notice that the caller's write loses the other's.

use anchorite_audit::record::Rule;
use anchorite_wire::effect::Capability;
use anchorite_wire::fixed::{Digest, hash};

use super::isolation::{Touch, touches};
use super::{CallId, CallState, Gate};
use crate::parts::StorePart;
use crate::refusal::Refusal;
use crate::state::Change;

/// No object has this key. It stands for all those of a dropped collection, of which a scan may have read
/// too many to name.
const EVERY_KEY: &str = "";

impl Gate {
    /// The calls that wait for this one's answer, outermost first.
    pub(super) fn callers(&self, id: CallId) -> impl Iterator<Item = (&CallId, &CallState)> {
        let root = self.calls[&id].root;
        self.calls.range(root..id).filter(move |(_, call)| call.root == root)
    }

    /// Remembers what the call itself has read, if its tool can invoke others.
    pub(super) fn note_read_of_caller(
        &mut self,
        id: CallId,
        collection: &str,
        part: StorePart<'_>,
    ) {
        let invokes = |tool: usize| {
            let targets = self.rules.tools[tool].manifest.capabilities.get(&Capability::Invoke);
            targets.is_some_and(|targets| !targets.is_empty())
        };
        if self.calls[&id].own_tool().is_some_and(invokes) {
            let transaction = &mut self.call_mut(id).transaction;
            transaction.read.add(collection, part);
            if let StorePart::Key(key) = part
                && !transaction.outdated.is_empty()
            {
                transaction.outdated.remove(&object_hash(collection, key));
            }
        }
    }

    /// Marks the objects that the call is about to change, and that its callers have read or staged.
    pub(super) fn outdate_callers(&mut self, id: CallId, changes: &[Change]) {
        for caller in Vec::from_iter(self.callers(id).map(|(caller, _)| *caller)) {
            let transaction = &self.calls[&caller].transaction;
            let mut outdated = Vec::new();
            for touch in changes.iter().flat_map(|change| touches(&self.state, change)) {
                let Touch { collection, key, .. } = touch;
                if let Some(key) = key {
                    // The caller may not be cleared to read what it has staged over, so for a staged
                    // write it must not matter whether the value really changes.
                    let is_outdated = transaction.staged(collection, key).is_some()
                        || touch.changes(&self.state, &transaction.read);
                    outdated.extend(is_outdated.then(|| object_hash(collection, key)));
                } else if self.state.areas[touch.area].has(collection) {
                    let staged = transaction.writes.keys().map(|(name, key)| (name, key));
                    let used = transaction.read.keys().chain(staged);
                    let dropped = used.filter(|(name, _)| ***name == *collection);
                    outdated.extend(dropped.map(|(_, key)| object_hash(collection, key)));
                    let scanned = transaction.read.has_scanned(collection);
                    outdated.extend(scanned.then(|| object_hash(collection, EVERY_KEY)));
                }
            }
            self.call_mut(caller).transaction.outdated.extend(outdated);
        }
    }

    pub(super) fn check_not_outdated(
        &self,
        id: CallId,
        collection: &str,
        key: &str,
    ) -> Result<(), Refusal> {
        let CallState { tool, transaction, .. } = &self.calls[&id];
        let is_outdated = |key| transaction.outdated.contains(&object_hash(collection, key));
        if transaction.outdated.is_empty() || !(is_outdated(key) || is_outdated(EVERY_KEY)) {
            return Ok(());
        }
        let message = format!("{tool} may not write {collection}/{}", key.escape_debug());
        Err(Refusal::new(Rule::Conflict, message)
            .because("a tool that it invoked has changed that since it read or staged it"))
    }
}

fn object_hash(collection: &str, key: &str) -> Digest {
    // No collection's name has a slash.
    hash(&[collection.as_bytes(), b"/", key.as_bytes()])
}
