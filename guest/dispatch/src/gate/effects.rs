//! Rules on each effect that a tool asks for, and logs the ruling.
//!
//! Every effect takes the same way: it is checked, composed and screened; it waits for an approver if it
//! needs one; it waits its turn among concurrent calls; and then it is admitted. After each wait it is
//! checked again.

use anchorite_audit::record::{Event, Rule, Verdict};
use anchorite_wire::effect::{Answer, Capability, Effect, Op};
use anchorite_wire::fixed::{Id, hash};
use anchorite_wire::limits::{KEY_BYTES, NAME_BYTES, PAYLOAD_BYTES};
use anchorite_wire::text::{clip, quoted};

use super::grants::Fit;
use super::{CallId, CallState, Child, Gate, Outbound, Started};
use crate::compose::{Draft, request_limit};
use crate::refusal::Refusal;
use crate::rules::Tool;

/// The most effects in one run of a call.
const EFFECTS: u32 = 10_000;

/// What the engine is to do about an effect that was not refused.
#[must_use]
pub enum Ruling {
    /// The effect is done or staged. Give the tool this answer.
    Answer(Answer),
    /// The effect waits for an approver under this id. [`Gate::resolve`] ends the wait.
    Wait(Id),
    /// Another call goes first. Once this one is no longer [queued](Gate::is_queued), take this to
    /// [`Gate::proceed`].
    Queue(Queued),
    /// Run this call, and answer with its result.
    Invoke(Child),
    /// Run this call in the background.
    Spawn(Child),
    /// Once the log is durable, take this to [`Gate::clear`].
    Send(Outbound),
}

/// An effect that waits its turn.
#[derive(Clone)]
pub struct Queued(pub(super) QueuedEffect);

#[derive(Clone)]
pub(super) enum QueuedEffect {
    NeedsNoApproval(Effect),
    /// The gate keeps it with its approval, under this id.
    Approved(Id),
}

impl Gate {
    /// Rules on an effect that the call's tool asks for.
    pub fn request(&mut self, call: &Started, mut effect: Effect) -> Result<Ruling, Refusal> {
        let id = call.id;
        self.note_topics(id, &effect);
        let call = self.call_mut(id);
        call.effects += 1;
        call.draft = Draft::default();
        call.waited_as = None;
        let checked = (self.check_effect(id, &effect))
            .and_then(|()| self.compose(id, &mut effect))
            .and_then(|()| self.judge_redacted(id, &effect));
        checked.map_err(|refusal| self.log_refusal(id, &effect, None, refusal))?;
        self.note_whether_undo_is_waived(id, &effect);
        self.ask_or_admit(id, effect)
    }

    /// Takes up an effect that was queued. `ready` is the engine's refusal, if the call cannot go on.
    pub fn proceed(
        &mut self,
        call: &Started,
        Queued(queued): Queued,
        ready: Result<(), Refusal>,
    ) -> Result<Ruling, Refusal> {
        match queued {
            QueuedEffect::Approved(intent) => self.resolve(intent, ready),
            QueuedEffect::NeedsNoApproval(effect) => {
                self.call_mut(call.id).waiting_bytes = 0;
                let checked = self.check_effect(call.id, &effect).and(ready);
                checked.map_err(|refusal| self.log_refusal(call.id, &effect, None, refusal))?;
                self.ask_or_admit(call.id, effect)
            }
        }
    }

    /// Checks everything that can be decided without looking at stored data, and so without revealing any.
    pub(super) fn check_effect(&mut self, id: CallId, effect: &Effect) -> Result<(), Refusal> {
        self.check_active(id)?;
        self.check_begun(id, effect)?;
        if effect.op == Op::Start {
            return Ok(());
        }
        self.check_declared(id, effect)?;
        let server = self.rules.server(&effect.target).filter(|_| effect.op == Op::Fetch);
        let limit = server.map_or(PAYLOAD_BYTES, |server| request_limit(&server.route.service));
        if self.calls[&id].effects > EFFECTS || effect.payload.len() > limit {
            let message =
                format!("a call may have {EFFECTS} effects, each of at most {limit} bytes");
            return Err(Refusal::new(Rule::Limit, message));
        }
        match effect.op {
            Op::Invoke | Op::Spawn => {
                self.check_child(id, &effect.target, effect.op == Op::Spawn).map(|_| ())
            }
            Op::Fetch | Op::Publish | Op::Pay => self.check_outbound(id, effect),
            _ => self.check_store(id, effect),
        }
    }

    /// Whether a checked effect may be carried out now. If not, its call is queued.
    pub(super) fn try_turn_for(&mut self, id: CallId, effect: &Effect) -> Result<bool, Refusal> {
        match effect.op {
            Op::Start => Ok(true),
            Op::Invoke if self.only_reads(&effect.target) => Ok(true),
            Op::Invoke | Op::Spawn | Op::Fetch | Op::Publish | Op::Pay => {
                self.check_fresh(id)?;
                self.try_take_turn(id, &|gate| gate.irreversible_access(id))
            }
            _ => self.try_turn_at_store(id, effect),
        }
    }

    /// Carries out a checked effect whose turn it is. `approved` is its intent, if it needed an approver.
    pub(super) fn admit(
        &mut self,
        id: CallId,
        effect: Effect,
        approved: Option<Id>,
    ) -> Result<Ruling, Refusal> {
        match effect.op {
            Op::Start => {
                self.log_effect(id, &effect, approved, Verdict::Admitted);
                let call = self.call_mut(id);
                call.standing.fit = call.standing.once_approved.clone();
                call.start_was_approved = true;
                self.update_stage(id);
                Ok(Ruling::Answer(Answer::Done(Vec::new())))
            }
            Op::Invoke | Op::Spawn => {
                self.log_effect(id, &effect, approved, Verdict::Admitted);
                let background = effect.op == Op::Spawn;
                if background || !self.only_reads(&effect.target) {
                    self.note_lasting_effect(id, &effect);
                }
                let child = self.start_child(id, &effect.target, effect.payload, background)?;
                Ok(if background { Ruling::Spawn(child) } else { Ruling::Invoke(child) })
            }
            Op::Fetch | Op::Publish | Op::Pay => {
                self.note_lasting_effect(id, &effect);
                if effect.op == Op::Pay && approved.is_none() {
                    self.add_to_totals(id, &effect);
                }
                Ok(Ruling::Send(self.prepare_outbound(id, effect)))
            }
            _ => {
                let answer = self.use_store(id, &effect);
                let answer =
                    answer.map_err(|refusal| self.log_refusal(id, &effect, approved, refusal))?;
                let is_staged = matches!(effect.op, Op::Put | Op::Delete);
                let verdict = if is_staged { Verdict::Staged } else { Verdict::Admitted };
                self.log_effect(id, &effect, approved, verdict);
                self.note_answer(id, &answer);
                Ok(Ruling::Answer(answer))
            }
        }
    }

    /// Logs that the effect was refused, and gives the refusal back.
    pub(super) fn log_refusal(
        &mut self,
        id: CallId,
        effect: &Effect,
        intent: Option<Id>,
        refusal: Refusal,
    ) -> Refusal {
        self.log_effect(id, effect, intent, Verdict::Refused(refusal.rule));
        if let Some(intent) = intent {
            self.fates.refused(intent, &refusal.message);
        }
        refusal
    }

    pub(super) fn log_effect(
        &mut self,
        id: CallId,
        effect: &Effect,
        intent: Option<Id>,
        verdict: Verdict,
    ) {
        let call = &self.calls[&id];
        let event = Event::Effect {
            cell: call.cell,
            call: call.number,
            tool: call.tool.to_string(),
            op: effect.op,
            target: clip(&effect.target, NAME_BYTES).into(),
            key: clip(&effect.key, KEY_BYTES).into(),
            payload: (!effect.payload.is_empty()).then(|| call.salts.effects.hide(&effect.payload)),
            amount: effect.amount,
            intent,
            verdict,
        };
        self.log_with_payload(id, event, effect);
    }

    /// The id by which the log, an approver and a destination know the effect that the call is asking for now.
    pub(super) fn intent_id(&self, id: CallId) -> Id {
        let CallState { salts, reruns, effects, waited_as, .. } = &self.calls[&id];
        // A kept call has the same salts in the next boot, where another effect must not get this one's id.
        let (boot, run) = (&self.boot.audit_key.0.0, reruns.to_be_bytes());
        waited_as.unwrap_or_else(|| {
            hash(&[b"intent", boot, &salts.effects.0, &run, &effects.to_be_bytes()]).id()
        })
    }

    /// A write whose undo cannot be kept is logged, and counts as irreversible.
    fn note_whether_undo_is_waived(&mut self, id: CallId, effect: &Effect) {
        let waives_undo = self.cannot_be_undone(id, effect);
        let call = self.call_mut(id);
        call.waives_undo = waives_undo;
        if waives_undo {
            let CallState { cell, number: call, .. } = *call;
            let (target, key) = (effect.target.clone(), effect.key.clone());
            self.log_for(cell, Event::NoUndo { cell, call, target, key });
        }
    }

    /// It is asked again after a wait in the queue, since totals and labels can have risen meanwhile.
    fn ask_or_admit(&mut self, id: CallId, effect: Effect) -> Result<Ruling, Refusal> {
        let capability = if self.calls[&id].waives_undo {
            Capability::WriteIrreversible
        } else {
            effect.op.capability()
        };
        let wait = self.why_wait(id, &effect, capability);
        match wait.map_err(|refusal| self.log_refusal(id, &effect, None, refusal))? {
            Some(wait) => self.ask_approver(id, effect, wait),
            None => self.admit_in_turn(id, effect),
        }
    }

    fn admit_in_turn(&mut self, id: CallId, effect: Effect) -> Result<Ruling, Refusal> {
        let turn = self.try_turn_for(id, &effect);
        if turn.map_err(|refusal| self.log_refusal(id, &effect, None, refusal))? {
            return self.admit(id, effect, None);
        }
        self.call_mut(id).waiting_bytes = effect.payload.capacity();
        Ok(Ruling::Queue(Queued(QueuedEffect::NeedsNoApproval(effect))))
    }

    /// Whether this tool can do nothing but compute and read the store. Invoking it leaves nothing behind,
    /// so its caller can still be run again.
    fn only_reads(&self, tool: &str) -> bool {
        self.rules.tool_index(tool).is_some_and(|tool| {
            let mut declared = self.rules.tools[tool].manifest.capabilities.iter();
            declared
                .all(|(&capability, targets)| capability == Capability::Read || targets.is_empty())
        })
    }

    /// The tools whose authority an effect of this call needs, outermost first: its own, and all that led to
    /// it. With each is how its own call's arguments stood to the cell's grants.
    ///
    /// A remote tool needs only its own. Its one effect is what starting it means, and its callers have
    /// answered for that.
    pub(super) fn answerable(&self, id: CallId) -> impl Iterator<Item = (&Tool, &Fit)> {
        let call = &self.calls[&id];
        let tools = call.chain.iter().map(|&tool| &self.rules.tools[tool]);
        let excused = if self.is_remote(id) { call.callers_fits.len() } else { 0 };
        tools.zip(call.callers_fits.iter().chain([&call.standing.fit])).skip(excused)
    }

    /// Refuses an effect that the manifest of an answerable tool does not declare.
    fn check_declared(&self, id: CallId, effect: &Effect) -> Result<(), Refusal> {
        let capability = effect.op.capability();
        let manifests = self.answerable(id).map(|(tool, _)| &tool.manifest);
        let Some(lacking) = manifests.filter(|it| !it.declares(capability, &effect.target)).last()
        else {
            return Ok(());
        };
        let tool = &self.calls[&id].tool;
        let target = quoted(&effect.target);
        let caller = if *lacking.name == **tool { "" } else { ", which called it," };
        Err(Refusal::new(Rule::Undeclared, format!("{tool} may not use {capability} on {target}"))
            .because(format!("the manifest of {}{caller} does not declare that", lacking.name))
            .help(format!("its signer can add {target} to \"{capability}\" under [capabilities]")))
    }
}
