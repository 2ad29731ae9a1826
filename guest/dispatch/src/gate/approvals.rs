//! Effects that wait for people, and their signed decisions.
//!
//! An approver signs an [`Intent`], which names the boot, the cell, its label and the exact effect. So a
//! decision serves for that one effect, once. [`quorum`](super::quorum) says how many it needs, and whose.

use anchorite_audit::record::{Event, Rule, Verdict};
use anchorite_labels::Label;
use anchorite_wire::Time;
use anchorite_wire::effect::{Capability, Effect, Op};
use anchorite_wire::fixed::{Digest, Id};
use anchorite_wire::keys::{PublicKey, Signed};
use anchorite_wire::owner::{Approval, Decision, Intent, Progress, Reason, Reply};
use anchorite_wire::policy::Right;

use super::effects::QueuedEffect;
use super::permission::Wait;
use super::{CallId, Gate, Queued, Ruling};
use crate::refusal::Refusal;
use crate::rules::AdmittedPrincipal;
use crate::state::{Ballot, Change, Consent};

/// The most effects that one cell may have waiting.
pub(super) const WAITING: usize = 16;
/// The heap for an intent, and for what an approver is told beside it.
const INTENT_BYTES: usize = 64 << 10;

/// An effect that waits for approvers, or for its turn after their approval.
#[derive(Clone)]
pub(super) struct Pending {
    pub(super) call: CallId,
    pub(super) intent: Intent,
    effect: Effect,
    pub(super) wait: Wait,
    /// The places of the rules on approvals that it must meet.
    pub(super) rules: Vec<u32>,
    pub(super) ballot: Ballot,
    /// The label under which the approval holds: the intent's, with any rise that the effect itself caused.
    label: Label,
}

/// What one approver has decided.
pub(crate) enum Vote<'a> {
    /// It counts towards the rules in these places, unless the sign-in of that time is revoked.
    Approve(Vec<u32>, Option<Time>),
    /// Perhaps with a reason.
    Deny(Option<&'a str>),
}

impl Gate {
    /// Whether there is nothing more to wait for: approvers have decided, or the deadline has passed, or the
    /// cell has ended.
    pub fn is_decided(&self, intent: Id) -> bool {
        self.intents.get(&intent).is_none_or(|pending| {
            let (_, cell) = self.running(pending.call);
            pending.ballot.denial.is_some()
                || self.approvals_missing(pending) == 0
                // Under no rule there is one decision, even if it no longer counts.
                || (pending.rules.is_empty() && !pending.ballot.consents.is_empty())
                || self.clock.has_passed(Some(pending.ballot.deadline))
                || cell.status.has_ended()
                || self.check_not_erased(pending.call).is_err()
        })
    }

    /// How many milliseconds are left until silence denies the effect.
    pub(crate) fn time_to_decide(&self, intent: Id) -> Time {
        let pending = self.intents.get(&intent);
        pending.map_or(0, |it| it.ballot.deadline.saturating_sub(self.clock.estimate))
    }

    /// Ends a wait for approvers, which uses up their decisions. Without enough, the effect is refused. `ready`
    /// is the engine's refusal, if the call cannot go on.
    pub fn resolve(&mut self, intent: Id, ready: Result<(), Refusal>) -> Result<Ruling, Refusal> {
        let mut pending = self.intents.remove(&intent).ok_or_else(|| not_waiting(intent))?;
        let id = pending.call;
        let checked = self.check_approved(&pending).and(ready);
        let turn = checked.and_then(|()| self.try_turn_for(id, &pending.effect));
        if turn == Ok(false) {
            pending.label = self.label_of(id);
            self.intents.insert(intent, pending);
            return Ok(Ruling::Queue(Queued(QueuedEffect::Approved(intent))));
        }
        self.withdraw_from_approval(id);
        turn.map_err(|refusal| self.log_refusal(id, &pending.effect, Some(intent), refusal))?;
        self.admit(id, pending.effect, Some(intent))
    }

    /// Ends the call's wait for approvers, if it has one.
    pub(super) fn withdraw_from_approval(&mut self, id: CallId) {
        let call = self.call_mut(id);
        let (cell, root) = (call.cell, call.root);
        call.waiting_bytes = 0;
        if let Some(intent) = self.calls.get_mut(&root).and_then(|root| root.intent.take()) {
            self.intents.remove(&intent);
            self.change(Change::Waiting { cell, intent, call: None });
            self.update_stage(id);
        }
    }

    /// Makes a checked effect wait for approvers.
    pub(super) fn ask_approver(
        &mut self,
        id: CallId,
        effect: Effect,
        wait: Wait,
    ) -> Result<Ruling, Refusal> {
        let checked = self.check_may_wait(id, &effect);
        checked.map_err(|refusal| self.log_refusal(id, &effect, None, refusal))?;
        let fingerprint = self.fingerprint(id, &effect, &wait);
        let earlier = self.take_earlier_ballot(id, fingerprint);
        let ballot = earlier.unwrap_or_else(|| self.new_ballot(id, fingerprint));
        let waiting = ballot.id;
        let (call, cell) = self.running(id);
        let clearance = cell.clearance;
        let intent = Intent {
            id: waiting,
            instance: self.boot.instance.clone(),
            boot: self.boot.audit_key,
            cell: call.cell,
            call: call.number,
            tool: call.tool.to_string(),
            op: effect.op,
            target: effect.target.clone(),
            key: effect.key.clone(),
            payload: call.salts.effects.hide(&effect.payload),
            amount: effect.amount,
            label: cell.banner.to_string(),
        };
        let Intent { cell, call, .. } = intent;
        self.change(Change::Waiting { cell, intent: waiting, call: Some(call) });
        self.log_effect(id, &effect, Some(waiting), Verdict::Waiting);
        let rules = self.approval_rules_for(id, &effect);
        if let Some(people) = self.approval_rules_at(&rules).map(|(_, rule)| rule.people).max() {
            self.log_for(cell, Event::Quorum { cell, call, intent: waiting, people });
        }
        if !ballot.consents.is_empty() {
            self.fates.approved(waiting, clearance);
        }
        let call = self.call_mut(id);
        call.waiting_bytes = effect.payload.capacity() + INTENT_BYTES;
        call.waited_as = Some(waiting);
        let root = call.root;
        let outermost = self.call_mut(root);
        outermost.intent = Some(waiting);
        outermost.has_asked_approver = true;
        // A call that waits for a person does not keep others waiting for what it only wants.
        self.queue.wake_those_behind(root);
        let label = self.label_of(id);
        self.intents
            .insert(waiting, Pending { call: id, intent, effect, wait, rules, ballot, label });
        self.keep(id, waiting);
        Ok(Ruling::Wait(waiting))
    }

    /// The ids of the effects that wait within this approver's clearance, oldest first.
    pub(super) fn approvals(&self, approver: &AdmittedPrincipal) -> Reply {
        let mut all =
            Vec::from_iter(self.intents.keys().flat_map(|&id| self.waiting(approver, id)));
        all.sort_by_key(|pending| (pending.ballot.since, pending.call));
        Reply::Approvals(all.iter().map(|pending| pending.intent.id).collect())
    }

    /// One waiting effect in full.
    pub(super) fn approval(&self, approver: &AdmittedPrincipal, id: Id) -> Result<Reply, Refusal> {
        let pending = self.waiting(approver, id)?;
        let (call, cell) = self.running(pending.call);
        let Ballot { since, deadline, .. } = pending.ballot;
        let progress = Progress {
            since,
            deadline,
            needed: self.consents(pending).fold(self.approvals_missing(pending), |all, _| all + 1),
            approved_by: self.consents(pending).map(|consent| consent.by.clone()).collect(),
            rules: self.approval_rules_at(&pending.rules).map(|(_, it)| it.to_string()).collect(),
            cannot_approve: self.check_may_approve(approver, pending).err(),
            cannot_deny: self.check_may_deny(approver, pending).err(),
        };
        let reply = if call.waives_undo { Reply::ApprovalWithNoUndo } else { Reply::Approval };
        Ok(reply(Approval {
            intent: Box::new(pending.intent.clone()),
            cell_name: cell.terms().name.clone(),
            salt: call.salts.effects,
            payload: pending.effect.payload.clone().into(),
            notes: self.notes(pending.call, &pending.effect, &pending.wait),
            progress: Box::new(progress),
        }))
    }

    /// Takes an approver's decision, if it is signed, is for exactly the effect that waits, and is theirs to make.
    pub(super) fn record_decision(
        &mut self,
        approver: &AdmittedPrincipal,
        key: &PublicKey,
        signed: Signed<Decision>,
        reason: Option<Signed<Reason>>,
    ) -> Result<Reply, Refusal> {
        let unsigned =
            || Refusal::new(Rule::Right, "the decision is not signed with this principal's key");
        let Decision { intent, approve } = signed.by(key).ok_or_else(unsigned)?.clone();
        let pending = self.waiting(approver, intent.id)?;
        if pending.intent != intent {
            return Err(Refusal::new(
                Rule::Right,
                format!("the decision is for another effect than {}", intent.id),
            ));
        }
        if let Some(reason) = &reason {
            let is_for_it = |reason: &&Reason| !approve && reason.intent == intent.id;
            let reason = reason.by(key).filter(is_for_it).ok_or_else(unsigned)?;
            reason.check().map_err(|bad| Refusal::new(Rule::Arguments, bad.to_string()))?;
        }
        let vote = if approve {
            self.check_may_approve(approver, pending)
                .map(|it| Vote::Approve(it, approver.signed_in))
        } else {
            let text = reason.as_ref().map(|reason| reason.statement.text.as_str());
            self.check_may_deny(approver, pending).map(|()| Vote::Deny(text))
        };
        let vote = vote.map_err(|why| Refusal::new(Rule::Right, why))?;

        let Intent { id, cell, call, .. } = intent;
        let of_call = pending.call;
        if approve {
            self.fates.approved(id, self.state.cells[&cell].clearance);
        }
        self.note_decision(id, &approver.name, vote);
        let by = approver.name.clone();
        self.log_of_call(of_call, Event::Decision { by: by.clone(), decision: Box::new(signed) });
        if let Some(reason) = reason {
            self.log_of_call(of_call, Event::Reason { cell, call, by, reason: Box::new(reason) });
        }
        Ok(Reply::Done)
    }

    pub(crate) fn note_decision(&mut self, intent: Id, approver: &str, vote: Vote<'_>) {
        let Some(Pending { call, ballot, .. }) = self.intents.get_mut(&intent) else { return };
        match vote {
            Vote::Approve(rules, signed_in) => {
                ballot.consents.push(Consent { by: approver.into(), signed_in, rules })
            }
            Vote::Deny(None) => ballot.denial = Some(format!("{approver} denied it")),
            Vote::Deny(Some(why)) => ballot.denial = Some(format!("{approver} denied it: {why}")),
        }
        let call = *call;
        self.update_stage(call);
    }

    /// To an approver whose clearance does not cover its cell, an intent does not exist.
    pub(super) fn waiting(
        &self,
        approver: &AdmittedPrincipal,
        id: Id,
    ) -> Result<&Pending, Refusal> {
        let covered = |pending: &&Pending| {
            let (_, cell) = self.running(pending.call);
            approver.has(Right::Approve, cell.clearance)
        };
        self.intents
            .get(&id)
            .filter(covered)
            .filter(|_| !self.is_decided(id))
            .ok_or_else(|| not_waiting(id))
    }

    fn check_may_wait(&self, id: CallId, effect: &Effect) -> Result<(), Refusal> {
        // Nobody is asked about what could not be done.
        if effect.op.capability() != Capability::Read && effect.op != Op::Start {
            self.check_fresh(id)?;
        }
        let cell = self.calls[&id].cell;
        if self.intents.values().filter(|pending| pending.intent.cell == cell).count() >= WAITING {
            let message = format!("a cell may have {WAITING} effects waiting for approval");
            return Err(Refusal::new(Rule::Limit, message));
        }
        self.check_room_to_keep(id)
    }

    fn new_ballot(&self, id: CallId, fingerprint: Digest) -> Ballot {
        let (_, cell) = self.running(id);
        let since = self.clock.estimate;
        let deadline = since.saturating_add(Time::from(self.rules.approval_seconds) * 1000);
        // Nothing can be approved for a cell that has expired.
        let deadline = cell.terms().expires.map_or(deadline, |expiry| expiry.min(deadline));
        let id = self.intent_id(id);
        Ballot { id, since, deadline, fingerprint, consents: Vec::new(), denial: None }
    }

    /// Checks the effect again, and that it was approved under the label that its cell still has.
    fn check_approved(&mut self, pending: &Pending) -> Result<(), Refusal> {
        let Pending { call, intent, effect, wait, ballot, label, .. } = pending;
        self.check_effect(*call, effect)?;
        let (rule, reason) = if let Some(denial) = &ballot.denial {
            (Rule::Denied, denial.clone())
        } else if self.approvals_missing(pending) > 0
            && self.consents(pending).count() < ballot.consents.len()
        {
            (Rule::Denied, "too few approvals count, since an approver has been revoked".into())
        } else if self.approvals_missing(pending) > 0 {
            let seconds = ballot.deadline.saturating_sub(ballot.since).div_ceil(1000);
            let who = if ballot.consents.is_empty() { "no approver" } else { "too few approvers" };
            (Rule::TimedOut, format!("{who} answered within {seconds} seconds"))
        } else if self.label_of(*call) != *label {
            let was = &intent.label;
            let reason =
                format!("it was approved for a cell labelled {was}, and the label has risen since");
            (Rule::LabelRose, reason)
        } else {
            return Ok(());
        };
        let message =
            format!("{} may not use {} on \"{}\"", intent.tool, effect.op.import(), effect.target);
        let mut refusal = Refusal::new(rule, message).because(reason);
        if let Some(reason) = &wait.reason {
            refusal = refusal.because(format!("it needs approval: {reason}"));
        }
        if !self.calls[call].waives_undo {
            return Err(refusal);
        }
        Err(refusal
            .because("it needs approval since the undo history has no room for what it overwrites")
            .help(format!(
                "have a principal run `anchorite data settle {}`, or raise its size_mib",
                effect.target
            )))
    }
}

fn not_waiting(id: Id) -> Refusal {
    Refusal::new(Rule::Unknown, format!("nothing with the id {id} is waiting for this approver"))
        .help("it may have been decided, withdrawn or timed out; `anchorite approvals` lists what waits")
}
