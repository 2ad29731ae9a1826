//! Lets an agent ask after a [kept](super::keeping) call of its own cell, by its handle or by sending it again.

use anchorite_audit::record::{End, Rule};
use anchorite_wire::Time;
use anchorite_wire::fixed::Id;
use anchorite_wire::owner::Status;

use super::keeping::likeness;
use super::keys::{hash_of_key, repeated};
use super::{CallId, Gate, Opened, ResultForm};
use crate::refusal::Refusal;
use crate::state::{Change, KeptCall, Stage};

/// How a kept call ended.
pub(crate) struct Collected {
    /// Its number in its cell.
    pub(crate) call: u64,
    pub(crate) end: End,
    /// None if there was no room for it.
    pub(crate) text: Option<String>,
    pub(crate) form: ResultForm,
}

/// How a new call stands to those that its cell has made.
pub(crate) enum Earlier {
    /// It repeats no kept call.
    None,
    /// It repeats the kept call with this handle, and must not run.
    Kept(Id),
    /// A call with its idempotency key is running, and may yet be kept.
    Undecided,
}

/// What holds up a kept call.
pub(crate) enum WaitsFor {
    Person,
    OtherCall,
}

impl Gate {
    /// Looks for a kept call that this one repeats. `arguments` are those that it was opened with.
    ///
    /// With an idempotency key, that alone says so. Without one, it is the same request as a call that has
    /// lost its client, and whose end nobody has collected.
    pub(crate) fn find_earlier(
        &self,
        call: &Opened,
        arguments: &str,
        idempotency_key: Option<&str>,
    ) -> Result<Earlier, Refusal> {
        let (call, cell) = self.running(call.id);
        let key = idempotency_key.map(hash_of_key);
        let spent_by = key.and_then(|key| cell.idempotency.call_of(&key));
        let is_open = |kept: &&KeptCall| match *kept.stage {
            _ if key.is_some() && kept.facts.key != key => false,
            _ if spent_by == Some(kept.facts.number) => true,
            Stage::Ended { time, .. } => {
                let lapses = time.saturating_add(Time::from(self.rules.approval_seconds) * 1000);
                spent_by.is_none() && !kept.is_collected && !self.clock.has_passed(Some(lapses))
            }
            _ => key.is_some() || self.is_detached(call.cell, kept.facts.handle),
        };
        let mut open = cell.kept.iter().filter(is_open).peekable();
        if open.peek().is_some() {
            let likeness = likeness(&call.tool, arguments);
            if let Some(same) = open.clone().find(|kept| kept.facts.likeness == likeness) {
                return Ok(Earlier::Kept(same.facts.handle));
            }
            if let Some((key, other)) = idempotency_key.zip(open.find(|kept| !kept.has_ended())) {
                return Err(repeated(key, other.facts.number));
            }
        }
        let is_running = key.is_some()
            && self.rules.pending_seconds.is_some()
            && cell.status == Status::Active
            && self.calls.values().any(|other| other.key == key && other.cell == call.cell);
        Ok(if is_running { Earlier::Undecided } else { Earlier::None })
    }

    /// Refuses unless the call's cell keeps a call with this handle. With `arguments`, that call must be the
    /// same request as this one.
    pub(crate) fn check_handle(
        &mut self,
        call: &Opened,
        handle: Id,
        arguments: Option<&str>,
    ) -> Result<(), Refusal> {
        if self.status(self.calls[&call.id].cell).has_ended() {
            self.check_active(call.id)?;
        }
        let (call, cell) = self.running(call.id);
        let is_same = |kept: &KeptCall| {
            arguments.is_none_or(|it| likeness(&call.tool, it) == kept.facts.likeness)
        };
        if cell.kept(handle).is_some_and(is_same) {
            return Ok(());
        }
        let message = format!("cell \"{}\" keeps no such call as {handle}", cell.terms().name);
        Err(Refusal::new(Rule::Arguments, message)
            .help("check the handle; if the call ended long ago, the log says how"))
    }

    /// Whether asking after the call would tell only that it has not ended. A paused cell is told no more.
    pub(crate) fn is_pending(&self, cell: Id, handle: Id) -> bool {
        self.cell(cell).is_some_and(|cell| {
            cell.kept(handle).is_some_and(|it| !it.has_ended() || cell.status == Status::Paused)
        })
    }

    /// The call with this handle and what it waits for, if it cannot go on by itself.
    pub(crate) fn waiting_call(&self, cell: Id, handle: Id) -> Option<(CallId, WaitsFor)> {
        let id = self.call_with_handle(cell, handle)?;
        if self.waits_for_a_person(id) {
            return Some((id, WaitsFor::Person));
        }
        self.queue.has(id).then_some((id, WaitsFor::OtherCall))
    }

    /// The length of the text that [`Self::collect`] would give.
    pub(crate) fn kept_text_bytes(&self, cell: Id, handle: Id) -> Option<usize> {
        match &*self.cell(cell)?.kept(handle)?.stage {
            Stage::Ended { text, .. } => text.as_ref().map(String::len),
            _ => None,
        }
    }

    /// Gives the call the end of the kept one with this handle, if that has ended.
    pub(crate) fn collect(
        &mut self,
        call: &Opened,
        handle: Id,
    ) -> Result<Option<Collected>, Refusal> {
        self.check_handle(call, handle, None)?;
        let (call, cell) = self.running(call.id);
        let id = call.cell;
        let Some(kept) = cell.kept(handle).filter(|_| !self.is_pending(id, handle)) else {
            return Ok(None);
        };
        let Stage::Ended { end, ref text, form, .. } = *kept.stage else { return Ok(None) };
        let collected = Collected { call: kept.facts.number, end, text: text.clone(), form };
        self.note_collected(id, handle);
        Ok(Some(collected))
    }

    /// Notes that a client is being given the end of a kept call, so that the same request is a new call again.
    pub(crate) fn note_collected(&mut self, cell: Id, handle: Id) {
        if self.cell(cell).and_then(|it| it.kept(handle)).is_some_and(|it| !it.is_collected) {
            self.change(Change::Collected { cell, handle });
        }
    }

    fn is_detached(&self, cell: Id, handle: Id) -> bool {
        let keeping = self.call_with_handle(cell, handle).and_then(|id| self.keeping(id));
        keeping.is_some_and(|keeping| keeping.is_detached)
    }
}
