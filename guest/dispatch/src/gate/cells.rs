//! The life of a cell: made by a principal, paused and resumed, and in the end revoked or expired.

use anchorite_audit::record::{Event, Rule};
use anchorite_labels::Integrity;
use anchorite_wire::fixed::Id;
use anchorite_wire::keys::Secret;
use anchorite_wire::limits::NAME_BYTES;
use anchorite_wire::owner::{Control, Reply, Scope, Status, Terms};
use anchorite_wire::person::MOST_ROLES;
use anchorite_wire::policy::Right;
use anchorite_wire::text::quoted;

use super::Gate;
use super::plans::{PLAN_BYTES, PLAN_GRANTS};
use super::rights::require;
use super::scopes::Charter;
use crate::refusal::Refusal;
use crate::rules::AdmittedPrincipal;
use crate::state::{Cell, Change};

/// The most heap for cells, their idempotency keys aside. It holds about 4,000.
pub const CELLS_BYTES: usize = 8 << 20;
/// The heap for a cell, its list of tools aside.
const CELL_BYTES: usize = 2048;
/// The heap for each name, binding, grant or total that a cell has, besides its text.
const ENTRY_BYTES: usize = 64;
/// The heap for the first entry in one of a cell's maps.
const MAP_BYTES: usize = 640;

impl Gate {
    /// The cell's status, after ending it if the broker's time has passed its expiry.
    pub fn status(&mut self, id: Id) -> Status {
        let Some(cell) = self.cell(id) else { return Status::Revoked };
        if !cell.status.has_ended() && self.clock.has_passed(cell.terms().expires) {
            self.set_status(id, Status::Expired, None);
            return Status::Expired;
        }
        cell.status
    }

    /// Whether the cell has ended, or will be found to have when it is next used.
    pub(crate) fn is_over(&self, cell: &Cell) -> bool {
        cell.status.has_ended() || self.clock.has_passed(cell.terms().expires)
    }

    /// Changes and logs a status. `by` is none if the gate itself decided.
    pub(super) fn set_status(&mut self, cell: Id, status: Status, by: Option<&AdmittedPrincipal>) {
        if status == Status::Active {
            self.allowance_used.remove(&cell);
        }
        self.change(Change::Status { cell, status });
        self.log_for(
            cell,
            Event::Status { cell, by: by.map(|principal| principal.name.clone()), status },
        );
    }

    /// Makes a cell for the principal `by`. `key` and `secret` are its virtual key.
    pub(super) fn new_cell(
        &mut self,
        by: &AdmittedPrincipal,
        cell: Id,
        Charter { terms, scope, tokens }: Charter,
        key: Id,
        secret: Secret,
    ) -> Result<Reply, Refusal> {
        let namesakes: Vec<Id> = self.named(&terms.name).map(|(id, _)| id).collect();
        if namesakes.into_iter().any(|id| !self.status(id).has_ended()) {
            return Err(Refusal::new(
                Rule::Repeated,
                format!("there is already a cell named \"{}\"", terms.name),
            )
            .help("choose another name, or revoke that cell first"));
        }
        if self.state.keys.contains_key(&key) || self.state.cells.contains_key(&cell) {
            return Err(Refusal::new(Rule::Repeated, "a cell already has this key's id"));
        }
        self.make_room_for_cell(by, self.cell_weight(&terms, &scope))?;
        self.change(Change::Cell { cell, key, secret, terms: terms.clone() });
        self.change(Change::Maker { cell, key: by.key });
        if let Some(person) = by.person() {
            self.change(Change::Person { cell, person });
        }
        self.change(Change::Scope { cell, scope: scope.clone() });
        self.log_for(cell, Event::Cell { cell, key, by: by.name.clone(), terms });
        if scope != Scope::default() {
            // A binding or a grant can hold an address, or anything else that the cell could read.
            let label = self.rules.scheme.banner(self.state.cells[&cell].clearance);
            self.log(label, Event::Scope { cell, scope: Box::new(scope) });
        }
        if tokens > 0 {
            self.give_tokens(by, cell, tokens);
        }
        self.count_sharers();
        self.fit_all_kept();
        Ok(self.views(vec![cell]))
    }

    /// Pauses, resumes or revokes one cell, or with no name every live cell that the principal is cleared for.
    pub(super) fn control(
        &mut self,
        by: &AdmittedPrincipal,
        name: Option<&str>,
        control: Control,
    ) -> Result<Reply, Refusal> {
        let wanted = match control {
            Control::Pause => Status::Paused,
            // An orchestrator cannot undo a person's pause.
            Control::Resume => require(by, Right::Cells).map(|()| Status::Active)?,
            Control::Revoke => Status::Revoked,
        };
        let mut cells = match name {
            Some(name) => vec![self.find_cell(by, name)?],
            None => self.covered_cells(by),
        };
        if name.is_none() {
            cells.retain(|&id| !self.status(id).has_ended());
        }
        for &id in &cells {
            match self.status(id) {
                status if status == wanted || (status.has_ended() && wanted.has_ended()) => {}
                status if status.has_ended() => {
                    let name = &self.state.cells[&id].terms().name;
                    return Err(Refusal::new(
                        Rule::Status,
                        format!("cell \"{name}\" is {status}, and never comes back"),
                    ));
                }
                _ => self.set_status(id, wanted, Some(by)),
            }
        }
        self.count_sharers();
        Ok(self.views(cells))
    }

    /// The cells whose clearance the principal's covers, oldest first.
    pub(super) fn covered_cells(&self, by: &AdmittedPrincipal) -> Vec<Id> {
        let mut cells: Vec<_> =
            self.state.cells.iter().filter(|(_, cell)| governs(by, cell)).collect();
        cells.sort_by_key(|(_, cell)| cell.grant.order);
        cells.into_iter().map(|(id, _)| *id).collect()
    }

    /// The newest cell with this name or id, among those that the principal is cleared for.
    pub(super) fn find_cell(&self, by: &AdmittedPrincipal, name: &str) -> Result<Id, Refusal> {
        let by_id = name.parse().ok().and_then(|id| Some((id, self.cell(id)?)));
        let covered = self.named(name).chain(by_id).filter(|(_, cell)| governs(by, cell));
        // No cell can take the place of another by having its id as a name.
        let rank =
            |(id, cell): &(Id, &Cell)| (by_id.is_some_and(|it| it.0 == *id), cell.grant.order);
        covered.max_by_key(rank).map(|(id, _)| id).ok_or_else(|| {
            Refusal::new(
                Rule::Unknown,
                format!(
                    "there is no cell {} within the clearance of \"{}\"",
                    quoted(name),
                    by.name
                ),
            )
        })
    }

    /// The reply that shows these cells. Any whose expiry has passed is ended first.
    pub(super) fn views(&mut self, cells: Vec<Id>) -> Reply {
        let view = |id| {
            self.status(id);
            self.state.cells[&id].view(id)
        };
        Reply::Cells(cells.into_iter().map(view).collect())
    }

    fn named(&self, name: &str) -> impl Iterator<Item = (Id, &Cell)> {
        self.state
            .cells
            .iter()
            .filter(move |(_, cell)| cell.terms().name == name)
            .map(|(id, cell)| (*id, cell))
    }

    /// What a cell counts for against the limit on all cells. It includes what the cell may come to add, so
    /// that the room for others does not depend on what it does.
    pub(super) fn cell_weight(&self, terms: &Terms, scope: &Scope) -> usize {
        let Scope { bindings, grants, integrity, .. } = scope;
        let texts = (terms.tools.iter().flatten())
            .chain(bindings.iter().flat_map(|(name, value)| [name, value]))
            .chain(grants.keys().chain(grants.values().flatten()));
        let maps = [bindings.len(), grants.len(), self.rules.totals_of_a_cell];
        let may_plan = self.rules.relies_on_trust && *integrity == Integrity::Trusted;
        // Any cell may have to remember a person, with their name and roles.
        let person = match self.rules.roles.len().min(MOST_ROLES) {
            0 => 0,
            roles => MAP_BYTES + roles * (ENTRY_BYTES + NAME_BYTES),
        };
        CELL_BYTES
            + person
            + texts.map(|text| ENTRY_BYTES + text.len()).sum::<usize>()
            + maps.iter().filter(|&&entries| entries > 0).count() * MAP_BYTES
            + self.rules.totals_of_a_cell * 4 * ENTRY_BYTES
            + usize::from(may_plan) * (PLAN_BYTES + PLAN_GRANTS * 2 * ENTRY_BYTES)
    }

    /// Forgets ended cells, oldest first, until `bytes` more fit. That ends their rollback, so an orchestrator
    /// forgets others' cells only while its own take less than half of the room.
    fn make_room_for_cell(&mut self, by: &AdmittedPrincipal, bytes: usize) -> Result<(), Refusal> {
        let weight = |gate: &Self, counts: &dyn Fn(&&Cell) -> bool| -> usize {
            let cells = gate.state.cells.values().filter(counts);
            cells.map(|it| gate.cell_weight(it.terms(), &it.scope)).sum()
        };
        while weight(self, &|_| true) + bytes > self.cells_bytes {
            let only_own = by.is_orchestrator()
                && 2 * weight(self, &|cell| governs(by, cell)) >= self.cells_bytes;
            let idle = |id: &Id| self.calls.values().all(|call| call.cell != *id);
            let ended = self.state.cells.iter().filter(|(id, cell)| self.is_over(cell) && idle(id));
            let ended = ended.filter(|(_, cell)| !only_own || governs(by, cell));
            let Some((&cell, _)) = ended.min_by_key(|(_, cell)| cell.grant.order) else {
                let message = format!(
                    "there is no room for more than these {} cells",
                    self.state.cells.len()
                );
                return Err(
                    Refusal::new(Rule::Limit, message).help("revoke those that are no longer used")
                );
            };
            // If it has expired unnoticed, the log must say so before it goes.
            self.status(cell);
            self.forget(cell);
        }
        Ok(())
    }

    /// Removes a cell that has ended, and has no call in progress.
    pub(super) fn forget(&mut self, cell: Id) {
        self.allowance_used.remove(&cell);
        self.change(Change::Forget { cell });
    }
}

/// Whether the principal may see and control the cell.
fn governs(by: &AdmittedPrincipal, cell: &Cell) -> bool {
    let is_their_own = || by.made(cell) && cell.scope.template.is_some();
    by.clearance.dominates(cell.clearance) && (!by.is_orchestrator() || is_their_own())
}
