//! Undoes a cell's reversible writes, and says which it cannot.

use std::collections::BTreeSet;

use anchorite_audit::record::Event;
use anchorite_wire::fixed::Id;
use anchorite_wire::owner::{Place, Reply, Rollback, UndoView, Undone};
use anchorite_wire::policy::Right;

use super::Gate;
use super::owner::require;
use crate::refusal::Refusal;
use crate::rules::{Area, Principal};
use crate::state::Change;
use crate::store::Past;

/// The most writes that one request deals with, so that its records fit in a group.
const WRITES: usize = 500;

impl Gate {
    /// Undoing is writing, so it goes below the cell's label only for a principal who declassifies.
    pub(super) fn rollback(
        &mut self,
        by: &Principal,
        request: &Rollback,
    ) -> Result<Reply, Refusal> {
        let (rules, cell) = (self.rules.clone(), self.find_cell(by, &request.cell)?);
        if request.declassify {
            require(by, Right::Declassify)?;
        }
        let (label, from_call, mut undos) =
            (self.state.cells[&cell].label, request.from_call.max(1), Vec::new());
        let start = request.resume.unwrap_or(Place { area: 0, before: u64::MAX });
        for (index, area) in rules.areas.iter().enumerate().skip(start.area) {
            let (down, first) = (!area.label.dominates(label), undos.len());
            let mut before = if index == start.area { start.before } else { u64::MAX };
            let writer = self.contents(area).writers.get(&cell).copied().unwrap_or_default();
            let (call, outcome) = if by.clearance.dominates(area.label) {
                let writes =
                    self.contents(area).writes_of(cell, from_call, before).take(WRITES - first);
                let writes =
                    Vec::from_iter(writes.map(|(past, call, later)| (past.clone(), call, later)));
                before = writes.last().map_or(before, |(past, ..)| past.version);
                undos.extend(self.undo(area, writes, !down || request.declassify));
                (writer.lost, Undone::TooOld)
            } else {
                (writer.latest, Undone::Uncleared)
            };
            if undos.len() < WRITES && call >= from_call {
                undos.push(UndoView {
                    call,
                    collection: area.pattern.clone(),
                    key: String::new(),
                    outcome,
                });
                before = 0;
            }
            self.log_undos(by, cell, area, down, &undos[first..]);
            if undos.len() == WRITES {
                let next = if before == 0 {
                    Place { area: index + 1, before: u64::MAX }
                } else {
                    Place { area: index, before }
                };
                return Ok(Reply::Rollback { undos, resume: Some(next) });
            }
        }
        Ok(Reply::Rollback { undos, resume: None })
    }

    /// `writes` are newest first, each with its call and whether another has written over it.
    fn undo(
        &mut self,
        area: &Area,
        writes: Vec<(Past, u64, bool)>,
        may_write: bool,
    ) -> Vec<UndoView> {
        // A write that stays also protects the cell's earlier writes to that key.
        let mut stayed = BTreeSet::new();
        let undo = |(past, call, later): (Past, _, bool)| {
            let object = (past.collection.clone(), past.key.clone());
            let outcome = if !may_write {
                Undone::WriteDown
            } else if later || stayed.contains(&object) {
                Undone::Conflict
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

    fn log_undos(&mut self, by: &Principal, cell: Id, area: &Area, down: bool, undos: &[UndoView]) {
        let label = self.rules.scheme.banner(area.label.join(self.state.cells[&cell].label));
        for undo in undos {
            let declassified = down && undo.outcome == Undone::Undone;
            self.log(
                label.clone(),
                Event::Rollback { cell, by: by.name.clone(), declassified, undo: undo.clone() },
            );
        }
    }
}
