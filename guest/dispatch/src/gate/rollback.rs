//! Undoes a cell's reversible writes, and says which it cannot.

use std::collections::BTreeSet;

use anchorite_audit::record::Event;
use anchorite_wire::fixed::Id;
use anchorite_wire::owner::{Reply, UndoView, Undone};
use anchorite_wire::policy::Right;

use super::Gate;
use super::owner::require;
use crate::refusal::Refusal;
use crate::rules::{Area, Principal};
use crate::state::Change;

/// The most writes that one request looks at in a collection, of those that it may undo and of the rest.
const WRITES: usize = 500;

impl Gate {
    /// Undoing is writing, so it goes below the cell's label only for a principal who declassifies.
    pub(super) fn rollback(
        &mut self,
        by: &Principal,
        name: &str,
        from_call: u64,
        declassify: bool,
    ) -> Result<Reply, Refusal> {
        let (rules, cell) = (self.rules.clone(), self.find_cell(by, name)?);
        if declassify {
            require(by, Right::Declassify)?;
        }
        let (label, from_call, mut all) =
            (self.state.cells[&cell].label, from_call.max(1), Vec::new());
        for area in &rules.areas {
            let writer = self.contents(area).writers.get(&cell).copied().unwrap_or_default();
            let whole = |call, outcome| {
                (call >= from_call).then(|| UndoView {
                    call,
                    collection: area.pattern.clone(),
                    key: String::new(),
                    outcome,
                })
            };
            let down = !area.label.dominates(label);
            let undos = if by.clearance.dominates(area.label) {
                let undos = self.undo_writes(area, cell, from_call, !down || declassify);
                undos.into_iter().chain(whole(writer.lost, Undone::TooOld)).collect()
            } else {
                Vec::from_iter(whole(writer.latest, Undone::Uncleared))
            };
            for undo in &undos {
                let declassified = down && undo.outcome == Undone::Undone;
                let event =
                    Event::Rollback { cell, by: by.name.clone(), declassified, undo: undo.clone() };
                self.log(rules.scheme.banner(area.label.join(label)), event);
            }
            let more =
                undos.len() >= WRITES && undos.iter().any(|undo| undo.outcome == Undone::Undone);
            all.extend(undos);
            if more {
                return Ok(Reply::Rollback { undos: all, more });
            }
        }
        Ok(Reply::Rollback { undos: all, more: false })
    }

    /// Newest first.
    fn undo_writes(
        &mut self,
        area: &Area,
        cell: Id,
        from_call: u64,
        may_write: bool,
    ) -> Vec<UndoView> {
        let mut counts = [0, 0];
        let writes = self.contents(area).writes_of(cell, from_call).filter(|&(.., later)| {
            counts[usize::from(later)] += 1;
            counts[usize::from(later)] <= WRITES
        });
        let writes = Vec::from_iter(writes.map(|(past, call, later)| (past.clone(), call, later)));
        // A write that stays also protects the cell's earlier writes to that key.
        let mut stayed = BTreeSet::new();
        let undo = |(past, call, later): (crate::store::Past, _, _)| {
            let object = (past.collection.clone(), past.key.clone());
            let outcome = if later || stayed.contains(&object) {
                Undone::Conflict
            } else if !may_write {
                Undone::WriteDown
            } else if !self.contents(area).fits([(
                &*past.collection,
                &*past.key,
                past.previous.as_deref(),
            )]) {
                stayed.insert(object);
                Undone::Full
            } else {
                self.change(Change::Undo { area: area.pattern.clone(), version: past.version });
                Undone::Undone
            };
            UndoView {
                call,
                collection: past.collection.to_string(),
                key: past.key.to_string(),
                outcome,
            }
        };
        writes.into_iter().map(undo).collect()
    }
}
