//! Undoes a cell's calls, each whole or not at all, and reports the writes that it has to leave.
//!
//! Here a call includes the tools that it invoked, whose writes are stored under its number.
//!
//! A rollback goes through the cell's calls from the highest number down. For each, it gathers the call's
//! writes from the undo history of every area that the principal is cleared for. It
//! undoes them only if they are all that the call wrote, and if each of them
//!
//! 1. may be written: undoing is writing, so going below the cell's label takes a declassifier;
//! 2. has been written over by no other call;
//! 3. is not blocked by a write that the history has forgotten;
//! 4. puts back a value that fits.
//!
//! A long rollback takes several requests. Each reply says where the next is to resume.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anchorite_audit::record::Event;
use anchorite_labels::Label;
use anchorite_wire::fixed::Id;
use anchorite_wire::owner::{Place, Reply, Rollback, UndoView, Undone};
use anchorite_wire::policy::Right;

use super::Gate;
use super::rights::require;
use crate::refusal::Refusal;
use crate::rules::{AdmittedPrincipal, Area};
use crate::state::Change;
use crate::store::{CallMarks, PastWrite};

/// A request begins no further call once it has reported this many writes, so that its records fit in one
/// group of the log.
const WRITES_PER_REQUEST: usize = 500;

/// One request's part of a rollback.
struct RollbackPass<'a> {
    by: &'a AdmittedPrincipal,
    cell: Id,
    /// The lowest call to undo.
    from_call: u64,
    /// The calls from this one up have been dealt with.
    before: u64,
    declassify: bool,
    areas: &'a [Area],
    /// The calls that this pass has found it cannot undo.
    left: BTreeSet<u64>,
    reports: Vec<UndoView>,
}

/// The writes of one call to one area, newest first. There is at least one.
struct PastWrites<'a> {
    area: &'a Area,
    writes: Vec<Rc<PastWrite>>,
}

/// One write, with what would become of it if it were all of its call.
struct JudgedWrite<'a> {
    area: &'a Area,
    write: &'a PastWrite,
    outcome: Undone,
}

impl Gate {
    pub(super) fn rollback(
        &mut self,
        by: &AdmittedPrincipal,
        request: &Rollback,
    ) -> Result<Reply, Refusal> {
        let rules = self.rules.clone();
        let cell = self.find_cell(by, &request.cell)?;
        if request.declassify {
            require(by, Right::Declassify)?;
        }
        let mut pass = RollbackPass {
            by,
            cell,
            from_call: request.from_call.max(1),
            before: request.resume.map_or(u64::MAX, |place| place.before),
            declassify: request.declassify,
            areas: &rules.areas,
            left: BTreeSet::new(),
            reports: Vec::new(),
        };
        // Calls can commit in another order than they are numbered, so a lower call can have written over
        // a higher one. The higher one then waits on this stack while the lower is undone out of turn.
        let mut stack = Vec::new();
        while pass.reports.len() < WRITES_PER_REQUEST {
            let Some(call) = stack.pop().or_else(|| self.next_call(&pass)) else {
                self.report_unreachable(&mut pass);
                return Ok(Reply::Rollback { undos: pass.reports, resume: None });
            };
            let writes = self.writes_of(&pass, call);
            if let Some(other) = self.call_in_the_way(&pass, call, &writes)
                && !stack.contains(&other)
            {
                stack.extend([call, other]);
                continue;
            }
            let is_its_turn = stack.is_empty();
            self.undo_call(&mut pass, call, &writes, is_its_turn);
            if is_its_turn {
                pass.before = call;
            }
        }
        Ok(Reply::Rollback { undos: pass.reports, resume: Some(Place { before: pass.before }) })
    }

    /// The highest call that has yet to be dealt with.
    fn next_call(&self, pass: &RollbackPass<'_>) -> Option<u64> {
        let highest = |area| self.contents(area).history.call_before(pass.cell, pass.before);
        pass.cleared_areas().filter_map(highest).max().filter(|&call| call >= pass.from_call)
    }

    fn writes_of<'a>(&self, pass: &RollbackPass<'a>, call: u64) -> Vec<PastWrites<'a>> {
        let within = |area| {
            let writes = self.contents(area).history.writes_of(pass.cell, call);
            PastWrites { area, writes: writes.cloned().collect() }
        };
        pass.cleared_areas().map(within).filter(|it| !it.writes.is_empty()).collect()
    }

    /// Another call that this rollback has yet to deal with, and that has written over one of `writes`.
    fn call_in_the_way(
        &self,
        pass: &RollbackPass<'_>,
        call: u64,
        writes: &[PastWrites<'_>],
    ) -> Option<u64> {
        let latest = writes.iter().flat_map(|PastWrites { area, writes }| {
            writes.iter().map(|write| self.latest_write(area, write))
        });
        latest.filter_map(|write| write.call_of(pass.cell)).find(|other| {
            *other != call
                && (pass.from_call..pass.before).contains(other)
                && !pass.left.contains(other)
        })
    }

    /// Undoes the call if it can, and reports its writes. A call that is left out of turn is not reported,
    /// because the rollback comes to it again.
    fn undo_call(
        &mut self,
        pass: &mut RollbackPass<'_>,
        call: u64,
        writes: &[PastWrites<'_>],
        is_its_turn: bool,
    ) {
        let label = self.label_of_undoing(pass, call, writes);
        let judged = Vec::from_iter(writes.iter().flat_map(|it| self.judge(pass, label, it)));
        let is_undone = judged.iter().all(|it| it.outcome == Undone::Undone)
            && self.is_the_whole_call(pass, call, &judged);
        if is_undone {
            let undo = |it: &JudgedWrite<'_>| Change::Undo {
                area: it.area.pattern.clone(),
                version: it.write.version,
            };
            self.change_store(None, judged.iter().map(undo).collect());
        } else {
            pass.left.insert(call);
            if !is_its_turn {
                return;
            }
        }
        for JudgedWrite { area, write, outcome } in judged {
            let is_held_back = outcome == Undone::Undone && !is_undone;
            let report = UndoView {
                call,
                collection: write.collection.to_string(),
                key: write.key.to_string(),
                outcome: if is_held_back { Undone::WithItsCall } else { outcome },
            };
            let declassified = is_undone && !area.label_of(&write.key).dominates(label);
            self.report(pass, label, declassified, report);
        }
    }

    /// The label of the fact that this call is undone, or is not. That depends on the cell, and on every
    /// area that the call wrote.
    fn label_of_undoing(
        &self,
        pass: &RollbackPass<'_>,
        call: u64,
        writes: &[PastWrites<'_>],
    ) -> Label {
        let of_cell = self.state.cells[&pass.cell].label;
        let labels =
            writes.iter().flat_map(|it| it.writes.iter().map(|write| it.area.label_of(&write.key)));
        let label = labels.fold(of_cell, Label::join);
        if writes.iter().flat_map(|it| &it.writes).all(|write| write.knows_its_call_size()) {
            return label;
        }
        // Without the number of its writes, it also depends on what was lost in each area that the call
        // may have written.
        let used = pass.cleared_areas().filter(|area| self.marks(area, pass.cell).latest >= call);
        used.fold(label, |label, area| label.join(area.label))
    }

    /// Applies the four conditions to each write.
    fn judge<'a>(
        &self,
        pass: &RollbackPass<'_>,
        label: Label,
        PastWrites { area, writes }: &'a PastWrites<'_>,
    ) -> impl Iterator<Item = JudgedWrite<'a>> {
        let declassify = pass.declassify;
        let contents = self.contents(area);
        // Of several writes to one key, the oldest decides what is put back.
        let newest_first = writes.iter().map(|write| ((&write.collection, &write.key), &**write));
        let mut oldest = BTreeMap::new();
        oldest.extend(newest_first);
        let fits = contents.fits_undoing(oldest.into_values());
        writes.iter().map(move |write| {
            let outcome = if !(declassify || area.label_of(&write.key).dominates(label)) {
                Undone::WriteDown
            } else if contents.history.above(write).is_some_and(|above| above.undo != write.undo) {
                Undone::Conflict
            } else if write.blocked {
                Undone::TooOld
            } else if !fits {
                Undone::Full
            } else {
                Undone::Undone
            };
            JudgedWrite { area, write, outcome }
        })
    }

    /// Whether the call has no write but these: none that was forgotten or erased, none in an area that
    /// the principal is not cleared for, and none that it has yet to commit.
    fn is_the_whole_call(
        &self,
        pass: &RollbackPass<'_>,
        call: u64,
        judged: &[JudgedWrite<'_>],
    ) -> bool {
        let Some(first) = judged.first() else { return false };
        if self.calls.values().any(|running| running.cell == pass.cell && running.number == call) {
            return false;
        }
        if first.write.knows_its_call_size() {
            return PastWrite::are_a_whole_call(judged.iter().map(|it| it.write));
        }
        // Its writes cannot be counted, so it must be newer than every call that may be out of reach.
        pass.areas.iter().all(|area| {
            let CallMarks { latest, lost, .. } = self.marks(area, pass.cell);
            call > if pass.is_cleared_for(area) { lost } else { latest }
        })
    }

    /// Reports, for each area, the highest call whose writes there the rollback could not even look at.
    fn report_unreachable(&mut self, pass: &mut RollbackPass<'_>) {
        for area in pass.areas {
            let CallMarks { latest, lost, merged, merged_into } = self.marks(area, pass.cell);
            // Calls that were merged into an earlier one can be undone only with that.
            let merged_calls_stay = merged_into < pass.from_call || merged_into <= lost;
            let (call, outcome) = if !pass.is_cleared_for(area) {
                (latest, Undone::Uncleared)
            } else if merged_calls_stay {
                (lost.max(merged), Undone::TooOld)
            } else {
                (lost, Undone::TooOld)
            };
            if call >= pass.from_call {
                let label = area.label.join(self.state.cells[&pass.cell].label);
                let collection = area.pattern.clone();
                self.report(
                    pass,
                    label,
                    false,
                    UndoView { call, collection, key: String::new(), outcome },
                );
            }
        }
    }

    /// Puts `undo` in the log under `label`, and in the reply.
    fn report(
        &mut self,
        pass: &mut RollbackPass<'_>,
        label: Label,
        declassified: bool,
        undo: UndoView,
    ) {
        let by = pass.by.name.clone();
        let event = Event::Rollback { cell: pass.cell, by, declassified, undo: undo.clone() };
        self.log(self.rules.scheme.banner(label), event);
        pass.reports.push(undo);
    }

    /// The latest write that the history has for the key of `write`.
    fn latest_write<'a>(&'a self, area: &Area, write: &'a PastWrite) -> &'a PastWrite {
        self.contents(area).history.latest(&write.collection, &write.key).unwrap_or(write)
    }

    fn marks(&self, area: &Area, cell: Id) -> CallMarks {
        self.contents(area).history.marks_of(cell)
    }
}

impl<'a> RollbackPass<'a> {
    fn is_cleared_for(&self, area: &Area) -> bool {
        self.by.clearance.dominates(area.label)
    }

    fn cleared_areas(&self) -> impl Iterator<Item = &'a Area> {
        self.areas.iter().filter(|area| self.is_cleared_for(area))
    }
}
