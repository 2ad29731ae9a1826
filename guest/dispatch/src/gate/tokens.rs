//! A cell's budget for models. The most that a request could use is taken before it is sent, so that
//! neither concurrent requests nor a lost VM can pass the budget.

use anchorite_audit::record::{Event, Rule};
use anchorite_wire::fixed::Id;
use anchorite_wire::owner::{Reply, Tokens};

use super::{CallId, CallState, Gate};
use crate::refusal::Refusal;
use crate::rules::AdmittedPrincipal;
use crate::state::Change;

impl Gate {
    pub(super) fn set_budget(
        &mut self,
        by: &AdmittedPrincipal,
        name: &str,
        budget: u64,
    ) -> Result<Reply, Refusal> {
        let cell = self.find_cell(by, name)?;
        self.give_tokens(by, cell, budget);
        Ok(self.views(vec![cell]))
    }

    pub(super) fn give_tokens(&mut self, by: &AdmittedPrincipal, cell: Id, budget: u64) {
        let tokens = Tokens { budget, ..self.state.cells[&cell].tokens };
        self.change(Change::Tokens { cell, tokens });
        self.log_for(cell, Event::Budget { cell, by: by.name.clone(), tokens: budget });
    }

    pub(super) fn check_tokens(&self, id: CallId) -> Result<(), Refusal> {
        let (call, cell) = self.running(id);
        let left = cell.tokens.left();
        let most = call.draft.tokens;
        if most <= left {
            return Ok(());
        }
        let name = &cell.terms().name;
        let message = format!(
            "cell \"{name}\" has {left} left of its budget of {} tokens, and this request could use {most}",
            cell.tokens.budget
        );
        Err(Refusal::new(Rule::Budget, message)
            .help(format!("ask for less, or have a person run `anchorite cell tokens {name} N`")))
    }

    pub(super) fn reserve_tokens(&mut self, id: CallId, intent: Id) {
        let CallState { cell, number: call, ref draft, .. } = self.calls[&id];
        let tokens = draft.tokens;
        if tokens > 0 {
            self.replace_tokens(cell, 0, tokens);
            self.log_for(cell, Event::Reserved { cell, call, intent, tokens });
        }
    }

    /// Replaces the reservation with what was `used`. If that is not known, the whole reservation is charged.
    pub(super) fn charge_tokens(&mut self, id: CallId, intent: Id, used: Option<u64>) {
        let CallState { cell, number: call, ref draft, .. } = self.calls[&id];
        let reserved = draft.tokens;
        if reserved > 0 {
            let tokens = used.unwrap_or(reserved);
            self.replace_tokens(cell, reserved, tokens);
            self.log_for(cell, Event::Charged { cell, call, intent, tokens });
        }
    }

    fn replace_tokens(&mut self, cell: Id, old: u64, new: u64) {
        let Tokens { budget, used } = self.state.cells[&cell].tokens;
        let used = used.saturating_sub(old).saturating_add(new);
        self.change(Change::Tokens { cell, tokens: Tokens { budget, used } });
    }
}
