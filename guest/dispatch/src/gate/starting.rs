//! The start of a call, and the budgets of calls and fuel that it draws on.

use std::rc::Rc;

use anchorite_audit::receipt::Salts;
use anchorite_audit::record::Rule;
use anchorite_wire::fixed::{Id, hash};
use anchorite_wire::owner::{Status, Usage};
use anchorite_wire::text::quoted;

use super::{CallId, CallState, Gate};
use crate::refusal::Refusal;
use crate::state::{Cell, Change};

/// The most tools in a chain of calls, the agent's own included.
pub const DEPTH: usize = 4;
/// The most calls that one call may start.
const CHILDREN: u32 = 16;
/// The most background jobs that a cell may have running.
const JOBS: usize = 8;

/// A call that the gate knows of, and that may do nothing yet. Only [`Gate::open`] makes one.
#[must_use = "take it to `Gate::start` or `Gate::end_unstarted`"]
pub struct Opened {
    pub(super) id: CallId,
}

/// A call that has been counted against its cell's budget, and whose tool may ask for effects.
#[must_use = "take it to `Gate::finish` or `Gate::stop`"]
// The model check copies a gate with its calls. In the guest, no call can be ended twice.
#[cfg_attr(any(test, feature = "model-check"), derive(Clone))]
pub struct Started {
    pub(super) id: CallId,
    pub(super) tool: usize,
}

/// A call that [`Gate::start`] refused. It has still to be ended.
pub struct NotStarted {
    /// The call, as it was.
    pub call: Opened,
    /// Why it did not start.
    pub refusal: Refusal,
}

/// A call that the gate has started at another call's request.
pub struct Child {
    /// The new call.
    pub call: Started,
    /// Its arguments, which have not been checked against the tool's schema.
    pub arguments: Vec<u8>,
}

impl Opened {
    /// Which call it is.
    pub fn id(&self) -> CallId {
        self.id
    }
}

impl Started {
    /// Which call it is.
    pub fn id(&self) -> CallId {
        self.id
    }

    /// The index of its tool in the rules.
    pub fn tool(&self) -> usize {
        self.tool
    }
}

impl Gate {
    /// Takes note of a call from the agent of `cell`. From here on, its end is logged whatever happens.
    pub fn open(
        &mut self,
        cell: Id,
        tool: &str,
        arguments: &[u8],
        salts: Salts,
    ) -> Result<Opened, Refusal> {
        let gone = || Refusal::new(Rule::Status, "this cell no longer exists");
        let found = self.cell(cell).ok_or_else(gone)?;
        self.check_allowance(cell)?;
        let standing = self.standing_of(found, tool, arguments);
        let id = self.next_call_id();
        self.calls
            .insert(id, CallState { standing, ..CallState::new(id, cell, tool, arguments, salts) });
        Ok(Opened { id })
    }

    /// The index of the tool that [`Self::start`] would start now. The engine asks so as to reserve
    /// memory for it first.
    pub fn tool_to_start(&mut self, call: &Opened) -> Result<usize, Refusal> {
        self.check_active(call.id)?;
        let (call, cell) = self.running(call.id);
        self.check_tool(cell, &call.tool)
    }

    /// Starts the call, which uses one of its cell's budget of calls.
    pub fn start(&mut self, call: Opened) -> Result<Started, NotStarted> {
        match self.tool_to_start(&call) {
            Ok(tool) => Ok(self.count_call(call, tool, Rc::new([tool]))),
            Err(refusal) => Err(NotStarted { call, refusal }),
        }
    }

    /// Charges the cell for fuel, of which the call's present run has now used `fuel` in all.
    ///
    /// Calls are charged as they run, so that concurrent ones cannot pass the budget together. The charge
    /// reaches the log when the call ends.
    pub fn charge_fuel(&mut self, call: &Started, fuel: u64) -> Result<(), Refusal> {
        let call = self.call_mut(call.id);
        let total = call.earlier_fuel.saturating_add(fuel);
        let more = total.saturating_sub(call.fuel);
        call.fuel = total;
        let cell = call.cell;
        let Some(cell) = self.state.cells.get_mut(&cell) else { return Ok(()) };
        cell.used.fuel = cell.used.fuel.saturating_add(more);
        match cell.terms().fuel {
            Some(budget) if cell.used.fuel > budget => Err(spent(cell, budget, "units of fuel")),
            _ => Ok(()),
        }
    }

    /// Refuses unless the call's cell is active.
    pub fn check_may_go_on(&mut self, call: &Started) -> Result<(), Refusal> {
        self.check_active(call.id)
    }

    /// The heap that the gate holds for a call: its transaction, its footprint, an effect that waits, and
    /// arguments that it may have to keep.
    pub fn bytes_held_for(&self, call: &Started) -> usize {
        let footprint = self.footprint(call.id).map_or(0, |it| it.bytes() + it.wanted.bytes());
        let call = &self.calls[&call.id];
        let to_keep =
            call.keeping.as_ref().and_then(|it| it.arguments.as_ref()).map_or(0, String::len);
        call.transaction.bytes() + footprint + call.waiting_bytes + to_keep + call.retaining.bytes()
    }

    pub(super) fn next_call_id(&mut self) -> CallId {
        self.calls_opened += 1;
        CallId(self.calls_opened - 1)
    }

    pub(super) fn check_active(&mut self, id: CallId) -> Result<(), Refusal> {
        let (status, help) = match self.status(self.calls[&id].cell) {
            Status::Active => return self.check_not_erased(id),
            Status::Paused => ("is paused", "a person can resume it"),
            Status::Revoked => ("has been revoked", "a person can make a new cell"),
            Status::Expired => ("has expired", "a person can make a new cell"),
        };
        let (_, cell) = self.running(id);
        let message = format!("cell \"{}\" {status}", cell.terms().name);
        Err(Refusal::new(Rule::Status, message).help(help))
    }

    /// The index of `tool`, if the call `parent` may start it.
    pub(super) fn check_child(
        &self,
        parent: CallId,
        tool: &str,
        background: bool,
    ) -> Result<usize, Refusal> {
        let (call, cell) = self.running(parent);
        let is_job_of_cell = |other: &&CallState| other.background && other.cell == call.cell;
        let limit = if call.chain.len() >= DEPTH {
            format!("tools may be nested {DEPTH} deep")
        } else if call.children >= CHILDREN {
            format!("a call may start {CHILDREN} others")
        } else if background && self.calls.values().filter(is_job_of_cell).count() >= JOBS {
            format!("a cell may run {JOBS} background jobs at once")
        } else {
            return self.check_tool(cell, tool);
        };
        Err(Refusal::new(Rule::Limit, format!("{} may not start {tool}: {limit}", call.tool)))
    }

    pub(super) fn start_child(
        &mut self,
        parent: CallId,
        tool: &str,
        arguments: Vec<u8>,
        background: bool,
    ) -> Result<Child, Refusal> {
        let index = self.check_child(parent, tool, background)?;
        let parent = self.call_mut(parent);
        parent.children += 1;
        let CallState { cell, number, root, start_was_approved, .. } = *parent;
        let chain = parent.chain.iter().copied().chain([index]).collect();
        let fits = parent.callers_fits.iter().chain([&parent.standing.fit]).cloned().collect();
        let salts = salts_of_latest_child(parent);

        let opened = self.open(cell, tool, &arguments, salts)?;
        let child = self.call_mut(opened.id);
        child.parent = Some(number);
        child.callers_fits = fits;
        child.start_was_approved = start_was_approved;
        child.background = background;
        if !background {
            child.root = root;
        }
        self.inherit_topics(opened.id, root);
        Ok(Child { call: self.count_call(opened, index, chain), arguments })
    }

    /// The index of the tool, if the cell may use it now, whatever its budgets.
    pub(super) fn check_may_use(&self, cell: &Cell, name: &str) -> Result<usize, Refusal> {
        // A tool outside the cell's list looks like one that does not exist.
        let Some(index) = self.rules.tool_index(name).filter(|_| cell.allows(name)) else {
            let message = format!("cell \"{}\" has no tool {}", cell.terms().name, quoted(name));
            return Err(Refusal::new(Rule::Unknown, message));
        };
        let tool = &self.rules.tools[index];
        if self.clock.has_passed(tool.expires) {
            let message = format!("the key that signed {name} has expired");
            return Err(Refusal::new(Rule::Status, message)
                .help("the owner must sign it with a current key and start a new image"));
        }
        self.check_tool_clearance(cell, tool).map(|()| index)
    }

    /// The index of the tool, if the cell may start it now.
    fn check_tool(&self, cell: &Cell, name: &str) -> Result<usize, Refusal> {
        let index = self.check_may_use(cell, name)?;
        let terms = cell.terms();
        match (terms.calls, terms.fuel) {
            (Some(budget), _) if cell.used.calls >= budget => Err(spent(cell, budget, "calls")),
            (_, Some(budget)) if cell.used.fuel >= budget => {
                Err(spent(cell, budget, "units of fuel"))
            }
            _ => Ok(index),
        }
    }

    /// Gives the call the next number of its cell.
    fn count_call(&mut self, Opened { id }: Opened, tool: usize, chain: Rc<[usize]>) -> Started {
        let (call, cell) = self.running(id);
        let used = Usage { calls: cell.used.calls + 1, ..cell.used };
        self.change(Change::Usage { cell: call.cell, used });
        let call = self.call_mut(id);
        call.number = used.calls;
        call.chain = chain;
        Started { id, tool }
    }
}

/// The gate has no randomness, so it derives a child's salts from its parent's.
fn salts_of_latest_child(parent: &CallState) -> Salts {
    let run = parent.reruns.to_be_bytes();
    let child = parent.children.to_be_bytes();
    let derive = |purpose: u8| hash(&[&parent.salts.effects.0, &[purpose], &run, &child]).prefix();
    Salts { arguments: derive(0), result: derive(1), effects: derive(2) }
}

fn spent(cell: &Cell, budget: u64, what: &str) -> Refusal {
    let message = format!("cell \"{}\" has used its budget of {budget} {what}", cell.terms().name);
    Refusal::new(Rule::Budget, message).help("a person can make a new cell")
}
