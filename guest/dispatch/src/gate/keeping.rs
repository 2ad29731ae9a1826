//! Keeps an agent's call in the state, from its first wait for an approver, or a long one for another call,
//! until its end has been collected.
//!
//! The call's [`Stage`] says what a boot is to make of it. It changes in the same step as the call does, so
//! the two are durable together: a call that has acted is never stored as one to run again.
//!
//! Each cell has an equal share of the room for arguments and results, so what one keeps tells another nothing.

use std::collections::BTreeMap;

use anchorite_audit::record::{End, Rule};
use anchorite_wire::Time;
use anchorite_wire::effect::{Answer, Capability};
use anchorite_wire::fixed::{Digest, Hex, Id, hash};
use anchorite_wire::manifest::Level;
use anchorite_wire::text::{clip, minify};
use serde_json::value::RawValue;

use super::approvals::WAITING;
use super::{CallId, Gate, ResultForm, Started};
use crate::memory::bounds::{KEPT_ARGUMENTS_BYTES, kept_bytes, kept_calls};
use crate::refusal::Refusal;
use crate::state::{Ballot, CallFacts, Change, KeptCall, Stage};

/// The heap for a kept call that has ended, its text aside.
const ENDED_BYTES: usize = 512;
/// The most ended calls that one cell keeps.
const ENDED_CALLS: usize = 64;
/// The longest account of a call that a restart would end.
const ACCOUNT_BYTES: usize = 1024;

/// What the gate knows of a call that is kept, or will be if it waits.
#[derive(Clone, Default)]
pub(super) struct Keeping {
    /// None until it is kept.
    pub(super) handle: Option<Id>,
    /// Its arguments until it is kept, unless they are too long.
    pub(super) arguments: Option<String>,
    /// The [`likeness`] of arguments that are too long.
    pub(super) likeness: Digest,
    /// The time and the random seed of its present run.
    pub(super) environment: Option<(Time, Hex<32>)>,
    /// The hash of all that the present run has been told, if that can matter.
    pub(super) told: Option<Digest>,
    /// The effect with which it waited before this boot, until it waits again.
    pub(super) earlier: Option<Ballot>,
    /// Whether it goes on with no client.
    pub(super) is_detached: bool,
    /// What kind of text its result is.
    pub(super) form: ResultForm,
}

impl Gate {
    /// Has an agent's call kept if it comes to wait for an approver. `arguments` are those that it was opened with.
    pub(crate) fn keep_if_it_waits(&mut self, call: &Started, arguments: &str) {
        let mut keeping = self.new_keeping(call.tool());
        if arguments.len() <= KEPT_ARGUMENTS_BYTES {
            keeping.arguments = Some(arguments.into());
        } else {
            keeping.likeness = likeness(&self.calls[&call.id].tool, arguments);
        }
        self.call_mut(call.id).keeping = Some(Box::new(keeping));
    }

    /// The time and the seed for the call's present run: `fresh`, unless it repeats a run from before this boot.
    pub(crate) fn environment(
        &mut self,
        call: &Started,
        fresh: (Time, Hex<32>),
    ) -> (Time, Hex<32>) {
        let keeping = self.call_mut(call.id).keeping.as_mut();
        keeping.map_or(fresh, |keeping| *keeping.environment.get_or_insert(fresh))
    }

    /// Notes what kind of text the call is about to end with.
    pub(crate) fn note_form(&mut self, call: &Started, form: ResultForm) {
        if let Some(keeping) = &mut self.call_mut(call.id).keeping {
            keeping.form = form;
        }
    }

    /// Keeps a call that waits behind another, which may itself wait hours for a person. Returns its handle,
    /// unless it is not queued or there is no room.
    pub(crate) fn keep_if_queued(&mut self, root: CallId) -> Option<Id> {
        let call = self.calls.get(&root).filter(|_| self.queue.has(root))?;
        let kept = self.state.cells[&call.cell].kept.iter().filter(|it| !it.has_ended()).count();
        if kept < WAITING && self.check_room_to_keep(root).is_ok() {
            self.keep(root, hash(&[b"queued", &call.salts.effects.0]).id());
        }
        self.keeping(root)?.handle
    }

    /// Lets a kept call go on with no client, and returns its handle.
    pub(crate) fn detach(&mut self, id: CallId) -> Option<Id> {
        let keeping = self.calls.get_mut(&id)?.keeping.as_mut()?;
        keeping.is_detached = keeping.handle.is_some();
        keeping.handle
    }

    pub(super) fn new_keeping(&self, tool: usize) -> Keeping {
        let tool = &self.rules.tools[tool];
        let mut declared = tool.manifest.capabilities.iter().filter(|(_, to)| !to.is_empty());
        // A tool that only reads waits before it runs or not at all, so its answers need no hashing.
        let can_wait = tool.level == Level::Unverified
            || declared.any(|(&capability, _)| capability != Capability::Read);
        Keeping { told: can_wait.then(Digest::default), ..Keeping::default() }
    }

    /// Notes an answer that the call, or one that it invoked, is given.
    pub(super) fn note_answer(&mut self, id: CallId, answer: &Answer) {
        match answer {
            Answer::Done(bytes) => self.note_told(id, 0, bytes),
            Answer::Missing => self.note_told(id, 1, &[]),
            Answer::Failed(text) => self.note_told(id, 2, text.as_bytes()),
        }
    }

    /// Refuses to let one more call be kept, if snapshots have no room for it.
    pub(super) fn check_room_to_keep(&self, id: CallId) -> Result<(), Refusal> {
        let is_new = self.keeping(id).is_some_and(|keeping| keeping.handle.is_none());
        let kept = || self.calls.values().filter_map(|call| call.keeping.as_ref()?.handle).count();
        let most = kept_calls(self.cells_bytes);
        if is_new && kept() >= most {
            return Err(Refusal::new(Rule::Limit, format!("{most} calls are pending already"))
                .help("call it again when approvers have decided some"));
        }
        Ok(())
    }

    /// Keeps the call's root under this handle, if it is to be kept and is not yet.
    pub(super) fn keep(&mut self, id: CallId, handle: Id) {
        let root = self.calls[&id].root;
        let call = self.call_mut(root);
        let Some(keeping) = call.keeping.as_mut().filter(|it| it.handle.is_none()) else {
            return self.update_stage(id);
        };
        keeping.handle = Some(handle);
        let arguments = keeping.arguments.take();
        let facts = CallFacts {
            handle,
            number: call.number,
            tool: call.tool.to_string(),
            arguments: call.arguments,
            salts: call.salts,
            likeness: arguments.as_ref().map_or(keeping.likeness, |it| likeness(&call.tool, it)),
            key: call.key,
        };
        let cell = call.cell;
        let stage = self.stage_of(root, arguments.is_some());
        self.change(Change::Keep { cell, facts: Box::new(facts), arguments, stage });
        self.fit_kept(cell);
    }

    /// Stores what a boot is now to make of the call's root, if that is kept.
    pub(super) fn update_stage(&mut self, id: CallId) {
        let Some((cell, kept)) = self.kept_of(id) else { return };
        let stage = self.stage_of(self.calls[&id].root, kept.arguments.is_some());
        if stage != *kept.stage {
            self.change(Change::Stage { cell, handle: kept.facts.handle, stage });
        }
    }

    /// Stores the end of a kept call, or else passes it to what its caller has been told.
    pub(super) fn keep_end(&mut self, id: CallId, end: End, text: &str) {
        if self.calls[&id].root != id {
            return self.note_told(id, if end == End::Succeeded { 0 } else { 2 }, text.as_bytes());
        }
        self.drop_earlier_effect(id);
        let Some(((cell, kept), keeping)) = self.kept_of(id).zip(self.keeping(id)) else { return };
        let (handle, is_detached) = (kept.facts.handle, keeping.is_detached);
        let (end, text) = match end {
            End::Cancelled => (
                End::Refused(Rule::Withdrawn),
                Some(self.account(id, "it was withdrawn or cancelled")),
            ),
            end if self.check_not_erased(id).is_err() => (end, None),
            end => (end, (ENDED_BYTES + text.len() <= self.kept_share()).then(|| text.into())),
        };
        let stage = Stage::Ended { end, time: self.clock.estimate, text, form: keeping.form };
        self.change(Change::Stage { cell, handle, stage });
        if !is_detached {
            self.change(Change::Collected { cell, handle });
        }
        self.fit_kept(cell);
    }

    /// Drops the results that the cell keeps, and the arguments of its calls that are about something erased.
    pub(super) fn erase_kept(&mut self, cell: Id) {
        for KeptCall { facts, stage, .. } in self.state.cells[&cell].kept.clone() {
            let handle = facts.handle;
            let erased = self
                .call_with_handle(cell, handle)
                .filter(|&id| self.check_not_erased(id).is_err());
            let stage = match (&*stage, erased) {
                (&Stage::Ended { end, time, form, text: Some(_) }, _) => {
                    Stage::Ended { end, time, form, text: None }
                }
                (_, Some(id)) => self.stage_of(id, false),
                _ => continue,
            };
            self.change(Change::Stage { cell, handle, stage });
        }
    }

    /// Shares the room anew, once cells have been made or the room has changed.
    pub(super) fn fit_all_kept(&mut self) {
        let keepers = self.state.cells.iter().filter(|(_, cell)| !cell.kept.is_empty());
        for cell in Vec::from_iter(keepers.map(|(&id, _)| id)) {
            self.fit_kept(cell);
        }
    }

    /// What is known of the call's root, if that is kept or will be.
    pub(super) fn keeping(&self, id: CallId) -> Option<&Keeping> {
        self.calls.get(&self.calls[&id].root)?.keeping.as_deref()
    }

    /// The call in progress that has this handle.
    pub(super) fn call_with_handle(&self, cell: Id, handle: Id) -> Option<CallId> {
        let mut calls = self.calls.iter().filter(|(_, call)| call.cell == cell);
        let found =
            calls.find(|(_, it)| it.keeping.as_ref().and_then(|it| it.handle) == Some(handle));
        found.map(|(&id, _)| id)
    }

    /// The hash of the tool's code and of who may approve what. Under another, no earlier approval counts.
    pub(super) fn basis(&self, tool: usize) -> Digest {
        hash(&[&self.rules.approvers.0, &self.rules.tools[tool].code.0])
    }

    /// A cell that has ended keeps nothing.
    fn kept_of(&self, id: CallId) -> Option<(Id, &KeptCall)> {
        let (call, cell) = self.running(id);
        Some((call.cell, cell.kept(self.keeping(id)?.handle?)?))
    }

    fn note_told(&mut self, id: CallId, kind: u8, bytes: &[u8]) {
        let root = self.calls[&id].root;
        let keeping = self.calls.get_mut(&root).and_then(|root| root.keeping.as_mut());
        if let Some(told) = keeping.and_then(|keeping| keeping.told.as_mut()) {
            *told = hash(&[&told.0, &[kind], bytes]);
        }
    }

    fn stage_of(&self, root: CallId, has_arguments: bool) -> Stage {
        let call = &self.calls[&root];
        let Some(keeping) =
            call.keeping.as_ref().filter(|_| has_arguments && call.lasting.is_empty())
        else {
            return Stage::Unrepeatable { account: self.account(root, "the VM restarted") };
        };
        // An invoked call has another number in each run, so its effects are asked for afresh.
        let waiting = call.intent.and_then(|it| self.intents.get(&it)).filter(|it| it.call == root);
        Stage::Repeatable {
            environment: keeping.environment,
            start_approved: call
                .own_tool()
                .filter(|_| call.start_was_approved)
                .map(|it| self.basis(it)),
            ballot: waiting.map(|pending| &pending.ballot).or(keeping.earlier.as_ref()).cloned(),
        }
    }

    /// What a call has done and what it has not, were it to end now since `cause`.
    fn account(&self, root: CallId, cause: &str) -> String {
        let call = &self.calls[&root];
        let mut account = format!("{} did not finish, since {cause}", call.tool);
        if self.check_not_erased(root).is_err() {
            return account
                + "\n  what it was about has been erased, and only the log can say what it had done";
        }
        if let Some(pending) = call.intent.and_then(|intent| self.intents.get(&intent)) {
            let (import, target) = (pending.intent.op.import(), &pending.intent.target);
            account +=
                &format!("\n  its {import} on \"{target}\" only waited, and was not carried out");
        }
        if call.lasting.is_empty() {
            return account + "\n  nothing took effect";
        }
        for member in self.calls.values().filter(|member| member.root == root) {
            let mut lasting = member.lasting.clone();
            if member.outbound.is_some() {
                lasting.mark_latest_unknown();
            }
            account = lasting.explain_failure(account);
        }
        if account.len() > ACCOUNT_BYTES {
            account = format!("{}... (the log has the rest)", clip(&account, ACCOUNT_BYTES));
        }
        account
    }

    fn kept_share(&self) -> usize {
        kept_bytes(self.cells_bytes) / self.sharers
    }

    /// Gives up what the cell needs least, until it is within its share.
    fn fit_kept(&mut self, cell: Id) {
        while let Some(change) = self.next_to_give_up(cell) {
            self.change(change);
        }
    }

    fn next_to_give_up(&self, cell: Id) -> Option<Change> {
        let all = &self.state.cells[&cell].kept;
        let ended = || all.iter().filter(|kept| kept.has_ended());
        let is_too_heavy = all.iter().map(weight).sum::<usize>() > self.kept_share();
        if !is_too_heavy && ended().count() <= ENDED_CALLS {
            return None;
        }
        let forget = |kept: &KeptCall| Change::Unkeep { cell, handle: kept.facts.handle };
        let set = |kept: &KeptCall, stage| Change::Stage { cell, handle: kept.facts.handle, stage };
        let without_text = |kept: &KeptCall| match *kept.stage {
            Stage::Ended { end, time, form, text: Some(_) } => {
                Some(set(kept, Stage::Ended { end, time, form, text: None }))
            }
            _ => None,
        };
        let without_arguments = |kept: &KeptCall| {
            let call = self.call_with_handle(cell, kept.facts.handle)?;
            kept.arguments.is_some().then(|| set(kept, self.stage_of(call, false)))
        };
        let heavy = || all.iter().filter(|_| is_too_heavy);
        (ended().find(|kept| kept.is_collected).map(forget))
            .or_else(|| heavy().find_map(without_text))
            .or_else(|| heavy().rev().find_map(without_arguments))
            .or_else(|| ended().next().map(forget))
    }
}

/// The hash by which a repeat of a call is known. A model that sends a call again may space it differently,
/// or put its members in another order.
pub(super) fn likeness(tool: &str, arguments: &str) -> Digest {
    let members = Some(arguments)
        .filter(|it| it.len() <= KEPT_ARGUMENTS_BYTES)
        .and_then(|it| serde_json::from_str::<BTreeMap<String, &RawValue>>(it).ok());
    let sorted = members.and_then(|it| serde_json::to_string(&it).ok()).map(|it| minify(&it));
    hash(&[&hash(&[tool.as_bytes()]).0, sorted.as_deref().unwrap_or(arguments).as_bytes()])
}

/// The rest of a call in progress is in that call's own memory.
fn weight(kept: &KeptCall) -> usize {
    match &*kept.stage {
        Stage::Ended { text, .. } => ENDED_BYTES + text.as_ref().map_or(0, String::len),
        _ => kept.arguments.as_deref().map_or(0, str::len),
    }
}
