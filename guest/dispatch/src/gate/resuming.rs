//! Takes up the [kept](super::keeping) calls that a restart cut off.
//!
//! One that had done nothing that lasts is run again, on the store as it is now. The approvals so far count
//! only if it is told exactly what it was told before, and comes to exactly the same effect under the same
//! label. Every other call is ended, and every effect that no longer waits is logged as dropped.

use std::rc::Rc;

use anchorite_audit::record::{Event, Rule};
use anchorite_wire::effect::Effect;
use anchorite_wire::fixed::{Digest, Id, hash};
use anchorite_wire::owner::Status;

use super::grants::Fit;
use super::keeping::Keeping;
use super::permission::Wait;
use super::{CallId, CallState, Gate, Started};
use crate::refusal::Refusal;
use crate::state::{Ballot, Change, KeptCall, Stage};

/// A call from before this boot, whose tool is to be run again.
pub(crate) struct Resumed {
    pub(crate) call: Started,
    pub(crate) cell: Id,
    pub(crate) handle: Id,
    pub(crate) arguments: Rc<str>,
}

impl Gate {
    /// Deals with all that waited when the last boot ended. It must come before any other call.
    pub(crate) fn resume_kept_calls(&mut self) -> Vec<Resumed> {
        let cells = self.state.cells.iter();
        let busy = cells.filter(|(_, cell)| !cell.waiting.is_empty() || !cell.kept.is_empty());
        let mut resumed = Vec::new();
        for cell in Vec::from_iter(busy.map(|(&id, _)| id)) {
            // A cell that has expired meanwhile keeps nothing.
            self.status(cell);
            let stored = &self.state.cells[&cell];
            let cut_off = Vec::from_iter(stored.kept.iter().filter(|it| !it.has_ended()).cloned());
            for (intent, call) in stored.waiting.clone() {
                if !cut_off.iter().filter_map(ballot).any(|ballot| ballot.id == intent) {
                    self.log_dropped(cell, call, intent);
                }
            }
            let calls = Vec::from_iter(cut_off.iter().map(|kept| self.reopen(cell, kept)));
            for (id, kept) in calls.into_iter().zip(&cut_off) {
                match self.restart(id, kept) {
                    Ok(call) => resumed.push(call),
                    Err(refusal) => _ = self.end(id, Err(refusal.into())),
                }
            }
        }
        self.fit_all_kept();
        resumed
    }

    /// Whether a call of an active cell has yet to come back to the effect with which it waited.
    pub(crate) fn is_resuming(&self) -> bool {
        self.calls.values().any(|call| {
            call.keeping.as_ref().is_some_and(|keeping| keeping.earlier.is_some())
                && self.state.cells[&call.cell].status == Status::Active
        })
    }

    /// The hash of an effect that is about to wait, of how its call came to it, and of who may approve it.
    pub(super) fn fingerprint(&self, id: CallId, effect: &Effect, wait: &Wait) -> Digest {
        let (call, cell) = self.running(id);
        let Some((keeping, tool)) = call.keeping.as_ref().zip(call.own_tool()) else {
            return Digest::default();
        };
        let Effect { op, target, key, payload, amount } = effect;
        let run = (self.basis(tool), keeping.environment, keeping.told, call.lasting.is_empty());
        let address = self.notes(id, effect, wait).address;
        // With retention the log has the effect in another form, so an auditor could not match the two.
        let is_redacted = self.rules.retention.is_some();
        let shown = (&*cell.banner, wait.declassifies, call.waives_undo, address, is_redacted);
        hash(&[&anchorite_wire::encode(&(run, shown, op, target, key, amount)), payload])
    }

    /// The decisions from before this boot, if they were for the effect with this fingerprint. If they
    /// were for another, that one is dropped.
    pub(super) fn take_earlier_ballot(
        &mut self,
        id: CallId,
        fingerprint: Digest,
    ) -> Option<Ballot> {
        let keeping = self.call_mut(id).keeping.as_mut();
        let same = keeping.and_then(|it| it.earlier.take_if(|it| it.fingerprint == fingerprint));
        self.drop_earlier_effect(self.calls[&id].root);
        same
    }

    /// Gives up the effect with which the call waited before this boot, if it has not come back to that.
    pub(super) fn drop_earlier_effect(&mut self, root: CallId) {
        let call = self.call_mut(root);
        if let Some(earlier) = call.keeping.as_mut().and_then(|keeping| keeping.earlier.take()) {
            let CallState { cell, number, .. } = *call;
            self.log_dropped(cell, number, earlier.id);
        }
    }

    fn log_dropped(&mut self, cell: Id, call: u64, intent: Id) {
        self.change(Change::Waiting { cell, intent, call: None });
        self.log_for(cell, Event::Dropped { cell, call, intent });
    }

    /// Makes it a call in progress again, with its number, salts and key.
    fn reopen(&mut self, cell: Id, kept: &KeptCall) -> CallId {
        let id = self.next_call_id();
        let facts = &kept.facts;
        let keeping = Keeping {
            handle: Some(facts.handle),
            earlier: ballot(kept).cloned(),
            is_detached: true,
            ..self.rules.tool_index(&facts.tool).map(|it| self.new_keeping(it)).unwrap_or_default()
        };
        let call = CallState {
            arguments: facts.arguments,
            key: facts.key,
            number: facts.number,
            keeping: Some(Box::new(keeping)),
            steps_aside: true,
            retaining: self.retaining_after_restart(cell, kept.arguments.as_deref()),
            ..CallState::new(id, cell, &facts.tool, &[], facts.salts)
        };
        self.calls.insert(id, call);
        id
    }

    /// Starts another run of the call, if it may have one. It has been counted against its cell's budget.
    fn restart(&mut self, id: CallId, kept: &KeptCall) -> Result<Resumed, Refusal> {
        let (call, cell) = self.running(id);
        let cut_off = |rule, reason: &str| {
            Refusal::new(rule, format!("{} did not finish, and nothing took effect", call.tool))
                .because(reason)
        };
        let (environment, start_approved, arguments) = match (&*kept.stage, &kept.arguments) {
            (&Stage::Repeatable { environment, start_approved, .. }, Some(arguments)) => {
                (environment, start_approved, arguments.clone())
            }
            (Stage::Unrepeatable { account }, _) => {
                return Err(Refusal::new(Rule::Restarted, account));
            }
            _ => return Err(cut_off(Rule::Restarted, "the VM restarted")),
        };
        match ballot(kept) {
            Some(Ballot { denial: Some(denial), .. }) => return Err(cut_off(Rule::Denied, denial)),
            Some(ballot) if self.clock.has_passed(Some(ballot.deadline)) => {
                return Err(cut_off(Rule::TimedOut, "the deadline for its approval has passed"));
            }
            _ => {}
        }
        let tool =
            self.check_may_use(cell, &call.tool).map_err(|it| cut_off(it.rule, &it.message))?;
        let mut standing = self.standing_of(cell, &call.tool, arguments.as_bytes());
        let start_was_approved = start_approved == Some(self.basis(tool));
        if start_was_approved && matches!(standing.fit, Fit::Outside(_)) {
            standing.fit = standing.once_approved.clone();
        }

        let call = self.call_mut(id);
        call.chain = Rc::new([tool]);
        call.standing = standing;
        call.start_was_approved = start_was_approved;
        if let Some(keeping) = &mut call.keeping {
            keeping.environment = environment;
        }
        let CallState { cell, number, .. } = *call;
        self.log_for(cell, Event::Rerun { cell, call: number });
        Ok(Resumed { call: Started { id, tool }, cell, handle: kept.facts.handle, arguments })
    }
}

fn ballot(kept: &KeptCall) -> Option<&Ballot> {
    match &*kept.stage {
        Stage::Repeatable { ballot, .. } => ballot.as_ref(),
        _ => None,
    }
}
