//! Applies stored changes while there is memory for them, and measures the rest.

use anchorite_wire::fields;

use super::{Change, State, StateError};
use crate::store::{StagedImport, import_weight};

/// What a change, or each write of a commit, can add to the state besides its own length.
const CHANGE_OVERHEAD: usize = 512;

/// The state, as far as a boot has read it.
#[derive(Default)]
pub struct Restoring {
    /// What the changes that were applied have made.
    pub state: State,
    /// About the heap that the other changes would take. Unless it is zero, `state` is not whole and must
    /// not be served.
    pub unread_bytes: usize,
}

impl Restoring {
    /// Takes a change as the log or a snapshot stores it. `has_room` says whether there is memory for a
    /// change of the largest size, and for this many bytes more.
    pub fn replay(
        &mut self,
        bytes: &[u8],
        has_room: impl FnOnce(usize) -> bool,
    ) -> Result<(), StateError> {
        let change = anchorite_wire::decode(bytes).map_err(|_| StateError::Unreadable)?;
        // Changes depend on those before them, so after one is skipped none is applied.
        if self.unread_bytes == 0 && has_room(self.growth(&change)) {
            return self.state.apply(&change);
        }
        let weight = self.skip(&change) + bytes.len() + CHANGE_OVERHEAD;
        self.unread_bytes = self.unread_bytes.saturating_add(weight);
        Ok(())
    }

    /// The memory that a change takes and that no limit on a change's size bounds.
    fn growth(&self, change: &Change) -> usize {
        let Change::FinishImport { area, collection } = change else { return 0 };
        let found = self.state.imports.get(collection).zip(self.state.areas.get(area.as_str()));
        found.map_or(0, |(import, contents)| import.growth(contents, collection))
    }

    /// What the objects of a change that is not applied would weigh, besides its own length.
    fn skip(&mut self, change: &Change) -> usize {
        match change {
            Change::Commit { writes, .. } => writes.len() * CHANGE_OVERHEAD,
            Change::ImportPart { objects, .. } => {
                import_weight(fields::objects(objects).count(), 0)
            }
            // The parts that were applied are in no area, so nothing else would count them.
            Change::FinishImport { collection, .. } => {
                self.state.imports.remove(collection).as_ref().map_or(0, StagedImport::weight)
            }
            _ => 0,
        }
    }
}
