//! Effects that wait for a person, and that person's signed decision.
//!
//! The approver signs an [`Intent`], which names the boot, the cell, its label and the exact effect. So a
//! decision serves for that one effect, once.

use anchorite_audit::record::{Event, Rule, Verdict};
use anchorite_labels::Label;
use anchorite_wire::Time;
use anchorite_wire::effect::{Capability, Effect, Op};
use anchorite_wire::fixed::Id;
use anchorite_wire::keys::{PublicKey, Signed};
use anchorite_wire::owner::{Approval, Decision, Intent, Progress, Reason, Reply};
use anchorite_wire::policy::Right;

use super::effects::QueuedEffect;
use super::permission::Wait;
use super::rights::require;
use super::{CallId, Gate, Queued, Ruling};
use crate::refusal::Refusal;
use crate::rules::AdmittedPrincipal;

/// The most effects that one cell may have waiting.
const WAITING: usize = 16;
/// The heap for an intent, and for what an approver is told beside it.
const INTENT_BYTES: usize = 64 << 10;

/// An effect that waits for an approver, or for its turn after an approval.
#[derive(Clone)]
pub(super) struct Pending {
    call: CallId,
    intent: Intent,
    effect: Effect,
    wait: Wait,
    since: Time,
    decision: Option<Decided>,
    /// The label under which the approval holds: the intent's, with any rise that the effect itself caused.
    label: Label,
}

#[derive(Clone)]
struct Decided {
    approver: String,
    approve: bool,
    reason: Option<String>,
}

impl Gate {
    /// Whether there is nothing more to wait for: an approver has decided, or the cell has ended.
    pub fn is_decided(&self, intent: Id) -> bool {
        self.intents.get(&intent).is_none_or(|pending| {
            let (_, cell) = self.running(pending.call);
            pending.decision.is_some() || cell.status.has_ended()
        })
    }

    /// Ends a wait for an approver, which uses up the decision. Without one, the effect is refused. `ready`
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

    /// Ends the call's wait for an approver, if it has one.
    pub(super) fn withdraw_from_approval(&mut self, id: CallId) {
        let call = self.call_mut(id);
        let root = call.root;
        call.waiting_bytes = 0;
        if let Some(intent) = self.calls.get_mut(&root).and_then(|root| root.intent.take()) {
            self.intents.remove(&intent);
        }
    }

    /// Makes a checked effect wait for an approver.
    pub(super) fn ask_approver(
        &mut self,
        id: CallId,
        effect: Effect,
        wait: Wait,
    ) -> Result<Ruling, Refusal> {
        // Nobody is asked about what could not be done.
        if effect.op.capability() != Capability::Read && effect.op != Op::Start {
            self.check_fresh(id).map_err(|refusal| self.log_refusal(id, &effect, None, refusal))?;
        }
        let (call, cell) = self.running(id);
        let of_cell = self.intents.values().filter(|pending| pending.intent.cell == call.cell);
        if of_cell.count() >= WAITING {
            let message = format!("a cell may have {WAITING} effects waiting for approval");
            let refusal = Refusal::new(Rule::Limit, message);
            return Err(self.log_refusal(id, &effect, None, refusal));
        }
        let intent = Intent {
            id: self.intent_id(id),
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
        let waiting = intent.id;
        self.log_effect(id, &effect, Some(waiting), Verdict::Waiting);
        let call = self.call_mut(id);
        call.waiting_bytes = effect.payload.capacity() + INTENT_BYTES;
        let root = call.root;
        let outermost = self.call_mut(root);
        outermost.intent = Some(waiting);
        outermost.has_asked_approver = true;
        // A call that waits for a person does not keep others waiting for what it only wants.
        self.queue.wake_those_behind(root);
        let label = self.label_of(id);
        let since = self.clock.estimate;
        self.intents.insert(
            waiting,
            Pending { call: id, intent, effect, wait, since, decision: None, label },
        );
        Ok(Ruling::Wait(waiting))
    }

    /// The ids of the effects that wait for this approver.
    pub(super) fn approvals(&self, approver: &AdmittedPrincipal) -> Reply {
        let mut all =
            Vec::from_iter(self.intents.keys().flat_map(|&id| self.waiting(approver, id)));
        all.sort_by_key(|pending| (pending.since, pending.call));
        Reply::Approvals(all.iter().map(|pending| pending.intent.id).collect())
    }

    /// One waiting effect in full.
    pub(super) fn approval(&self, approver: &AdmittedPrincipal, id: Id) -> Result<Reply, Refusal> {
        let pending = self.waiting(approver, id)?;
        let (call, cell) = self.running(pending.call);
        let reply = if call.waives_undo { Reply::ApprovalWithNoUndo } else { Reply::Approval };
        Ok(reply(Approval {
            intent: Box::new(pending.intent.clone()),
            cell_name: cell.terms().name.clone(),
            salt: call.salts.effects,
            payload: pending.effect.payload.clone().into(),
            notes: self.notes(pending.call, &pending.effect, &pending.wait),
            progress: Box::new(Progress {
                since: pending.since,
                deadline: pending.since + Time::from(self.rules.approval_seconds) * 1000,
                needed: 1,
                cannot_approve: (require(approver, Right::Declassify).err())
                    .filter(|_| pending.wait.declassifies)
                    .map(|refusal| refusal.message),
                ..Progress::default()
            }),
        }))
    }

    /// Takes an approver's decision, if it is signed and for exactly the effect that waits.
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
        if approve && pending.wait.declassifies {
            require(approver, Right::Declassify)?;
        }
        if approve {
            self.fates.approved(intent.id, self.state.cells[&intent.cell].clearance);
        }
        self.note_decision(intent.id, &approver.name, approve);
        self.log_for(
            intent.cell,
            Event::Decision { by: approver.name.clone(), decision: Box::new(signed) },
        );
        if let Some(reason) = reason {
            if let Some(Pending { decision: Some(decided), .. }) = self.intents.get_mut(&intent.id)
            {
                decided.reason = Some(reason.statement.text.clone());
            }
            let Intent { cell, call, .. } = intent;
            let by = approver.name.clone();
            self.log_for(cell, Event::Reason { cell, call, by, reason: Box::new(reason) });
        }
        Ok(Reply::Done)
    }

    pub(crate) fn note_decision(&mut self, intent: Id, approver: &str, approve: bool) {
        if let Some(pending) = self.intents.get_mut(&intent) {
            pending.decision = Some(Decided { approver: approver.into(), approve, reason: None });
        }
    }

    /// To an approver whose clearance does not cover its cell, an intent does not exist.
    fn waiting(&self, approver: &AdmittedPrincipal, id: Id) -> Result<&Pending, Refusal> {
        let covered = |pending: &&Pending| {
            let (_, cell) = self.running(pending.call);
            approver.clearance.dominates(cell.clearance)
        };
        self.intents
            .get(&id)
            .filter(covered)
            .filter(|_| !self.is_decided(id))
            .ok_or_else(|| not_waiting(id))
    }

    /// Checks the effect again, and that it was approved under the label that its cell still has.
    fn check_approved(
        &mut self,
        Pending { call, intent, effect, wait, decision, label, .. }: &Pending,
    ) -> Result<(), Refusal> {
        self.check_effect(*call, effect)?;
        let (rule, reason) = match decision {
            None => (
                Rule::TimedOut,
                format!("no approver answered within {} seconds", self.rules.approval_seconds),
            ),
            Some(Decided { approver, approve: false, reason: None }) => {
                (Rule::Denied, format!("{approver} denied it"))
            }
            Some(Decided { approver, approve: false, reason: Some(reason) }) => {
                (Rule::Denied, format!("{approver} denied it: {reason}"))
            }
            Some(_) if self.label_of(*call) != *label => (
                Rule::LabelRose,
                format!(
                    "it was approved for a cell labelled {}, and the label has risen since",
                    intent.label
                ),
            ),
            Some(_) => return Ok(()),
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
