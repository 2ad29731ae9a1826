//! Whether a principal's write would spoil a call that can no longer be run again.
//!
//! A principal is never queued. But the engine holds such a write back for a moment, so that the call can
//! end first.

use std::rc::Rc;

use anchorite_labels::Label;
use anchorite_wire::fixed::Id;
use anchorite_wire::owner::Request;

use super::{Gate, Requester};
use crate::parts::{StorePart, StoreParts};
use crate::rules::Area;

/// What a principal's request writes.
#[derive(Clone, Copy)]
enum PrincipalWrite<'a> {
    Part(&'a str, StorePart<'a>),
    RollbackOf(Id),
}

impl Gate {
    /// Whether the request would make a call stale that has acted, and that can end without a person.
    pub fn would_overtake(&self, principal: &Requester, request: &Request) -> bool {
        let Some(write) = self.write_of(principal, request) else { return false };
        self.parties().filter(|party| party.footprint.is_holding).any(|holder| {
            let label = self.label_of(holder.root);
            let touches = |parts| self.touches(write, parts, label);
            !self.waits_for_a_person(holder.root)
                && (touches(&holder.footprint.read) || touches(&holder.footprint.written))
        })
    }

    fn write_of<'a>(
        &'a self,
        principal: &Requester,
        request: &'a Request,
    ) -> Option<PrincipalWrite<'a>> {
        match request {
            Request::Put { collection, key, .. }
            | Request::Erase { collection, key: Some(key) } => {
                Some(PrincipalWrite::Part(collection, StorePart::Key(key)))
            }
            Request::Erase { collection, key: None } => {
                Some(PrincipalWrite::Part(collection, StorePart::Whole))
            }
            Request::FinishImport(id) => Some(PrincipalWrite::Part(
                &self.imports.get(id)?.terms.collection,
                StorePart::Whole,
            )),
            Request::Rollback(rollback) => {
                let principal = self.acting_for(principal, request).ok()?;
                self.find_cell(&principal, &rollback.cell).ok().map(PrincipalWrite::RollbackOf)
            }
            _ => None,
        }
    }

    /// Whether the write may change one of `parts`, which a call with `label` has used.
    ///
    /// Only areas at or above that label count. Otherwise the time of a write that lower cells can see
    /// would depend on a higher call.
    fn touches(&self, write: PrincipalWrite<'_>, parts: &StoreParts, label: Label) -> bool {
        let area = |name: &str| -> Option<&Area> {
            self.rules.area(name).filter(|area| area.label.dominates(label))
        };
        let cell = match write {
            PrincipalWrite::Part(collection, part) => {
                let written = StoreParts::of(collection, part);
                return parts.overlaps(&written, &|name| area(name).is_some());
            }
            PrincipalWrite::RollbackOf(cell) => cell,
        };
        let history = |name: &str| area(name).map(|area| &self.contents(area).history);
        let cell_wrote_last = |(name, key): (&Rc<str>, _)| {
            history(name).and_then(|history| history.latest(name, key)?.call_of(cell)).is_some()
        };
        // For a range, any write of the cell counts. Finding the keys that would come or go takes too long.
        let mut listed = parts.listed().flat_map(history);
        parts.keys().any(cell_wrote_last)
            || listed.any(|history| history.call_before(cell, u64::MAX).is_some())
    }
}
