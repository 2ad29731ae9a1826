//! Bounds the log records of calls that use none of their cell's budgets.
//!
//! Such calls are those that are refused or cancelled before they start or before a remote tool has used
//! anything, and those of the built-in tool. A cell that has used up its allowance of them is paused.
//! Nothing that it tries afterwards could have acted, so the log need not hold it.

use anchorite_audit::record::{End, Rule};
use anchorite_wire::fixed::Id;
use anchorite_wire::owner::Status;

use super::{CallId, Gate};
use crate::refusal::Refusal;

/// How many such calls a cell may make in a row.
const ALLOWANCE: u32 = 100;
/// How much of the allowance a call that uses a budget gives back.
const EARNED: u32 = 4;

/// What a call has taken of its cell's budgets.
#[derive(Clone, Copy)]
pub(super) enum BudgetUse {
    /// It never started.
    Unstarted,
    /// It never started, since it repeated an idempotency key.
    Repeat,
    /// It started, but used no budget that has a limit.
    Nothing,
    Something,
}

impl Gate {
    /// Refuses, with no record, a call of a cell that has used up its allowance.
    pub(super) fn check_allowance(&self, id: Id) -> Result<(), Refusal> {
        let cell = &self.state.cells[&id];
        let has_some_left = || self.allowance_used.get(&id).is_none_or(|&used| used < ALLOWANCE);
        if cell.status == Status::Active || has_some_left() {
            return Ok(());
        }
        let message = format!(
            "cell \"{}\" is {}, and has made {ALLOWANCE} calls that were refused or used no budget",
            cell.terms().name,
            cell.status
        );
        Err(Refusal::new(Rule::Limit, message).help("a person can resume it, or make a new cell"))
    }

    pub(super) fn budget_use(&self, id: CallId) -> BudgetUse {
        let (call, cell) = self.running(id);
        let used_fuel = cell.terms().fuel.is_some() && call.fuel > 0;
        let used_tokens = call.draft.tokens > 0 && !call.lasting.is_empty();
        if call.is_repeat {
            BudgetUse::Repeat
        } else if call.number == 0 {
            BudgetUse::Unstarted
        } else if cell.terms().calls.is_some() || used_fuel || used_tokens {
            BudgetUse::Something
        } else {
            BudgetUse::Nothing
        }
    }

    /// Counts a call of the cell that has just ended.
    pub(super) fn update_allowance(&mut self, cell: Id, budget_use: BudgetUse, end: End) {
        match (budget_use, end) {
            // The call was within its budget, but other cells held the memory or the room for a key
            // that it needed, and they must not be able to get this cell paused. The call waited
            // before it was refused, which bounds the rate of such records.
            (BudgetUse::Unstarted, End::Refused(Rule::Limit)) => {}
            // An agent may have to ask after a pending call for hours, and each answer has waited too.
            (_, End::Pending) => {}
            (BudgetUse::Unstarted | BudgetUse::Repeat, _)
            | (BudgetUse::Nothing, End::Refused(_) | End::Cancelled) => self.use_allowance(cell),
            (BudgetUse::Nothing, _) => {}
            (BudgetUse::Something, _) => {
                self.allowance_used
                    .entry(cell)
                    .and_modify(|used| *used = used.saturating_sub(EARNED));
            }
        }
    }

    fn use_allowance(&mut self, id: Id) {
        let cell = &self.state.cells[&id];
        let is_active = cell.status == Status::Active;
        // A cell with no budgets can add to the log without limit anyway, by calls that succeed.
        if is_active && cell.terms().calls.is_none() && cell.terms().fuel.is_none() {
            return;
        }
        let used = self.allowance_used.entry(id).or_default();
        *used += 1;
        if is_active && *used >= ALLOWANCE {
            self.set_status(id, Status::Paused, None);
        }
    }
}
