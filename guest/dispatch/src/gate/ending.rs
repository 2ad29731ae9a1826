//! The end of a call: its commit, and the record that its receipt is for.

use anchorite_audit::record::{End, Event};

use super::{CallId, CallState, Gate, Opened, Started};
use crate::refusal::Refusal;
use crate::state::Change;

/// Why a call has no result.
#[derive(Debug)]
pub enum NoResult {
    /// The gate refused something that the call needed.
    Refused(Refusal),
    /// The tool or its server failed, for this reason.
    Failed(String),
    /// The client took the call back, or went away.
    Cancelled,
    /// It asks after a kept call that has not ended. The text says what the agent is to do.
    Pending(String),
}

/// What the gate makes of a call whose tool has stopped running.
#[must_use]
pub enum Finish {
    /// The call is over.
    Ended(Ended),
    /// Another call goes first. Finish this one with the same output once it is no longer
    /// [queued](Gate::is_queued).
    Queued(Started, String),
    /// What the call read has changed, and it has done nothing that lasts. Run its tool again, once
    /// [`Gate::may_restart`] agrees.
    Rerun(Started),
}

/// A call that is over. Its record is the last entry that the gate has put out.
#[derive(Debug)]
pub struct Ended {
    /// How it ended.
    pub end: End,
    /// The result, or the reason why there is none.
    pub text: String,
    /// The call's number, if it has spent an idempotency key.
    pub keyed: Option<u64>,
    /// Whether the text may tell of something that was erased while the call ran, and so must not be kept.
    pub is_erased: bool,
}

impl Gate {
    /// Takes the result of a run. If the run succeeded, its staged writes are committed and its end is
    /// logged in this one step, so the log has both or neither.
    pub fn finish(&mut self, call: Started, result: Result<String, NoResult>) -> Finish {
        let refusal = match self.with_child_conflict(call.id, result) {
            Ok(output) => match self.try_commit(call.id) {
                Ok(true) => return Finish::Ended(self.end(call.id, Ok(output))),
                Ok(false) => return Finish::Queued(call, output),
                Err(refusal) => refusal,
            },
            Err(NoResult::Refused(refusal)) => refusal,
            Err(stop) => return Finish::Ended(self.stop(call, stop)),
        };
        match self.prepare_rerun(call.id, refusal) {
            Ok(()) => Finish::Rerun(call),
            Err(refusal) => Finish::Ended(self.stop(call, refusal.into())),
        }
    }

    /// Ends a call without a result. Its staged writes are dropped.
    pub fn stop(&mut self, call: Started, stop: NoResult) -> Ended {
        self.end(call.id, Err(stop))
    }

    /// Ends a call that runs no tool: it was refused, or is answered by the gateway itself.
    pub fn end_unstarted(&mut self, call: Opened, result: Result<String, NoResult>) -> Ended {
        self.end(call.id, result)
    }

    /// Whether the call has been opened and has not ended.
    pub(crate) fn is_in_progress(&self, id: CallId) -> bool {
        self.calls.contains_key(&id)
    }

    /// Logs as cancelled a call whose [`Opened`] or [`Started`] was dropped with the task that held it.
    pub(crate) fn cancel_abandoned(&mut self, id: CallId) {
        if self.is_in_progress(id) {
            self.end(id, Err(NoResult::Cancelled));
        }
    }

    pub(super) fn end(&mut self, id: CallId, result: Result<String, NoResult>) -> Ended {
        self.withdraw_from_approval(id);
        self.abandon_outbound(id);
        let (end, text) = match result {
            Ok(text) => (End::Succeeded, text),
            Err(NoResult::Refused(refusal)) => (End::Refused(refusal.rule), refusal.message),
            Err(NoResult::Failed(text)) => (End::Failed, text),
            Err(NoResult::Cancelled) => (End::Cancelled, String::new()),
            Err(NoResult::Pending(text)) => (End::Pending, text),
        };
        let call = &self.calls[&id];
        // A call that has acted spent its key then, but may have run for so long that it was forgotten.
        if (matches!(end, End::Succeeded | End::Failed) && call.number > 0)
            || !call.lasting.is_empty()
        {
            self.spend_key(id);
        }
        self.queue.remove(id);
        self.take_footprint(id);
        let text = self.with_lasting_effects(id, end, text);
        self.keep_end(id, end, &text);
        let is_erased = self.check_not_erased(id).is_err();
        let budget_use = self.budget_use(id);
        let retention = self.retention_of_end(id, &text);

        let CallState { cell, number, parent, tool, arguments, salts, fuel, key, .. } =
            self.calls.remove(&id).expect("the steps above have found it");
        let keyed = key.and_then(|key| self.state.cells[&cell].idempotency.call_of(&key));
        self.close_invoked_commits(cell, number);
        if fuel > 0 {
            self.change(Change::Usage { cell, used: self.state.cells[&cell].used });
        }
        self.update_allowance(cell, budget_use, end);
        let tool = tool.to_string();
        let result = salts.result.hide(text.as_bytes());
        let event = Event::Call { cell, call: number, parent, tool, arguments, result, fuel, end };
        self.log_retaining(cell, event, retention);
        Ended { end, text, keyed, is_erased }
    }

    /// A call that does not succeed says what it has done all the same. But a failure that a server
    /// answered with is passed on as it is.
    fn with_lasting_effects(&self, id: CallId, end: End, text: String) -> String {
        let call = &self.calls[&id];
        match end {
            End::Refused(_) => call.lasting.explain_refusal(text),
            End::Failed if !self.is_remote(id) => call.lasting.explain_failure(text),
            _ => text,
        }
    }

    /// Whether the call's tool is an upstream tool or a model, which runs outside the VM.
    pub(super) fn is_remote(&self, id: CallId) -> bool {
        self.calls[&id].own_tool().is_some_and(|tool| self.rules.tools[tool].remote.is_some())
    }
}

impl NoResult {
    /// The result with which a call ends as an earlier one did.
    pub(crate) fn repeating(end: End, text: String) -> Result<String, Self> {
        match end {
            End::Succeeded => Ok(text),
            End::Refused(rule) => Err(Refusal::new(rule, text).into()),
            End::Failed | End::Cancelled | End::Pending => Err(Self::Failed(text)),
        }
    }
}

impl From<Refusal> for NoResult {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}
