//! Collects the [`Annex`] of the group that is being written.

use anchorite_wire::fixed::{Digest, Salt, hash};

use super::format::GroupEntry;
use crate::retained::{Annex, Item, Kept, Topic};

/// The annex of the open group.
pub struct OpenAnnex {
    annex: Annex,
    items_bytes: usize,
}

impl OpenAnnex {
    /// `era` is the number of erasures so far, and `days` the retention period.
    pub fn new(era: u64, days: Option<u32>) -> Self {
        Self { annex: Annex { era, days, ..Annex::default() }, items_bytes: 0 }
    }

    /// Adds an encoded change. The first of a group draws a random `salt`, so that the group's hash of its
    /// changes confirms no guess at them.
    pub fn change(&mut self, change: &[u8], salt: impl FnOnce() -> Salt) {
        let changes = &mut *self.annex.changes;
        if changes.is_empty() {
            changes.extend(salt().0);
        }
        GroupEntry::Change(change).append_to(changes);
    }

    /// Adds something that is readable until any of `topics` is erased.
    pub fn keep(&mut self, topics: &[Topic], kept: &Kept<'_>) {
        let items = &mut self.annex.items;
        let (mut item, before) = match items.pop_if(|last| last.topics == topics) {
            Some(last) => {
                let before = last.bytes();
                (last, before)
            }
            None => (Item { topics: topics.into(), bytes: Default::default() }, 0),
        };
        // A buffer that doubled would hold twice what the backlog counts.
        item.bytes.reserve_exact(kept.bytes.len().saturating_add(KEPT_OVERHEAD));
        *item.bytes = anchorite_wire::encode_onto(kept, std::mem::take(&mut *item.bytes));
        self.items_bytes = self.items_bytes.saturating_add(item.bytes().saturating_sub(before));
        items.push(item);
    }

    /// Has the broker erase these topics with this group, which is then the last of its era.
    pub fn erase(&mut self, topics: Vec<Topic>) {
        self.annex.erases.extend(topics);
    }

    /// Whether the group must be sealed before anything else is added.
    pub fn ends_its_era(&self) -> bool {
        !self.annex.erases.is_empty()
    }

    /// The number of bytes that have been added.
    pub fn bytes(&self) -> usize {
        self.items_bytes.saturating_add(self.annex.changes.len())
    }

    /// Takes the annex, with the hash that its group must hold if it has changes, and begins the next.
    pub(super) fn take(&mut self) -> (Annex, Option<Digest>) {
        let era = self.annex.era.saturating_add(self.ends_its_era().into());
        let Self { annex, .. } = std::mem::replace(self, Self::new(era, self.annex.days));
        let changes = (!annex.changes.is_empty()).then(|| hash(&[&annex.changes]));
        (annex, changes)
    }
}

/// The most that the encoding of a [`Kept`] adds to its bytes.
const KEPT_OVERHEAD: usize = 32;
