//! Requests to destinations. Sending one is a write, and its reply is a read.
//!
//! A request is admitted and logged as an [`Outbound`], is [`Cleared`] once that record is durable, and is
//! settled when its outcome is known. So whatever may have left the VM is in the log, even after a crash.

use std::rc::Rc;

use anchorite_audit::record::{Event, Outcome, Rule, Verdict};
use anchorite_labels::Label;
use anchorite_wire::Time;
use anchorite_wire::effect::{Answer, Effect, Op};
use anchorite_wire::fixed::Id;
use anchorite_wire::owner::{Bindings, Fate, Otherwise, Usage};
use anchorite_wire::text::quoted;

use super::call_state::Unsettled;
use super::{CallId, Delivery, Gate, Ruling, Started};
use crate::compose::{ModelRoute, ModelTerms};
use crate::refusal::Refusal;
use crate::rules::AdmittedDestination;
use crate::state::Change;

/// An admitted request whose record is on its way to the broker.
pub struct Outbound {
    effect: Effect,
}

/// A request that may be sent now. Only [`Gate::clear`] makes one.
pub struct Cleared {
    intent: Id,
    recall: Recall,
    time: Time,
    tokens: u64,
    terms: ModelTerms,
    bindings: Bindings,
    effect: Effect,
}

/// What decides whether a cleared request may be taken back. It stays valid after the call has ended.
#[derive(Clone, Copy)]
pub struct Recall {
    cell: Id,
    /// The highest label that the destination accepts.
    accepts: Label,
}

impl Outbound {
    pub(crate) fn effect(&self) -> &Effect {
        &self.effect
    }
}

impl Cleared {
    /// An id that no other request has, so it can serve as an idempotency key.
    pub fn intent(&self) -> Id {
        self.intent
    }

    /// The cell that sends it.
    pub fn cell(&self) -> Id {
        self.recall.cell
    }

    /// The broker's time when it made the request's record durable.
    pub fn time(&self) -> Time {
        self.time
    }

    /// The tokens that are reserved for it, if it goes to a model.
    pub fn tokens(&self) -> u64 {
        self.tokens
    }

    /// What the reply is judged by, if it goes to a model.
    pub fn terms(&self) -> ModelTerms {
        self.terms
    }

    /// The bindings that go with it, if it goes to an upstream server.
    pub fn bindings(&self) -> &Bindings {
        &self.bindings
    }

    /// The request, as it was composed.
    pub fn effect(&self) -> &Effect {
        &self.effect
    }

    /// Whether it was cleared at the lowest label, so that anyone may learn of it.
    pub fn is_public(&self) -> bool {
        self.recall.accepts == Label::BOTTOM
    }

    /// What [`Gate::may_recall`] needs.
    pub fn recall(&self) -> Recall {
        self.recall
    }
}

impl Gate {
    /// Rules on the one effect of a remote tool: sending it its arguments. If the call `streams`, the reply
    /// is passed to the client before it is settled.
    pub fn forward(
        &mut self,
        call: &Started,
        arguments: Vec<u8>,
        streams: bool,
        model_route: Option<Rc<ModelRoute>>,
    ) -> Result<Ruling, Refusal> {
        let tool = &self.rules.tools[call.tool()];
        let Some(remote) = &tool.remote else {
            let message = format!("{} is not a remote tool", tool.manifest.name);
            return Err(Refusal::new(Rule::Unknown, message));
        };
        let effect = Effect {
            key: remote.key.clone(),
            payload: arguments,
            ..Effect::new(Op::Fetch, &remote.destination)
        };
        self.call_mut(call.id).streams = streams;
        self.call_mut(call.id).model_route = model_route;
        self.request(call, effect)
    }

    /// Checks again what may have changed while the request's record became durable. The engine must have
    /// flushed the journal. After this, only the end of the cell stops the request: a pause or a rise does not.
    pub fn clear(&mut self, call: &Started, outbound: Outbound) -> Result<Cleared, Refusal> {
        self.try_clear(call.id, outbound.effect).inspect_err(|_| self.abandon_outbound(call.id))
    }

    /// Whether a cleared request may be taken back. Its destination would notice that, so it may only
    /// while the cell could still write there.
    pub fn may_recall(&self, Recall { cell, accepts }: Recall) -> bool {
        self.cell(cell).is_some_and(|cell| accepts.dominates(cell.label))
    }

    /// Logs what came of a request, raises the cell's label to cover the reply, and returns the tool's answer.
    pub fn settle(
        &mut self,
        call: &Started,
        Cleared { intent, effect, .. }: Cleared,
        delivery: Delivery,
    ) -> Result<Answer, Refusal> {
        self.observe_reply(call.id, &effect)?;
        self.note_warnings(call, &effect.target, delivery.findings);
        if let Some(definition) = delivery.drift {
            let state = &self.calls[&call.id];
            let (cell, tool) = (state.cell, state.tool.to_string());
            self.log_for(cell, Event::Drifted { cell, call: state.number, tool, definition });
        }
        self.log_outcome(call.id, delivery.outcome, delivery.tokens);
        if delivery.outcome == Outcome::Answered && delivery.is_error {
            self.fates.set(intent, Fate::Failed);
        }
        delivery.answer
    }

    /// Checks the labels both ways, and the budgets of money and tokens.
    pub(super) fn check_outbound(&self, id: CallId, effect: &Effect) -> Result<(), Refusal> {
        let destination = self.destination(effect)?;
        let (accepts, returns) = self.labels_of_destination(id, &effect.target)?;
        let (call, cell) = self.running(id);
        // There are two ways down: a declassifier is asked, or the arguments are drawn from fixed lists.
        if destination.write_down == Otherwise::Refuse && !call.standing.is_fixed() {
            let checked = self.check_write(id, &effect.target, accepts);
            checked.map_err(|refusal| self.point_to_fixed_lists(id, refusal))?;
        }
        self.check_read(id, &effect.target, returns)?;
        let left = cell.terms().money.saturating_sub(cell.used.money);
        if effect.amount > left {
            let message =
                format!("{} may not pay {} to \"{}\"", call.tool, effect.amount, effect.target);
            let reason =
                format!("cell \"{}\" has {left} left of its money budget", cell.terms().name);
            return Err(Refusal::new(Rule::Budget, message).because(reason));
        }
        self.check_tokens(id)
    }

    /// Logs the request, and takes its money and tokens before it is sent.
    pub(super) fn prepare_outbound(&mut self, id: CallId, effect: Effect) -> Outbound {
        let intent = self.intent_id(id);
        self.log_effect(id, &effect, Some(intent), Verdict::Admitted);
        self.change(Change::Sending { intent });
        self.update_money(id, |spent| spent + effect.amount);
        self.reserve_tokens(id, intent);
        let label = self.label_of(id);
        self.call_mut(id).outbound =
            Some(Unsettled { intent, amount: effect.amount, label, is_cleared: false });
        self.update_stage(id);
        Outbound { effect }
    }

    /// Settles the call's request, if it has one, without a reply.
    pub(super) fn abandon_outbound(&mut self, id: CallId) {
        let may_have_left = self.calls[&id].outbound.is_some_and(|outbound| outbound.is_cleared);
        self.log_outcome(id, if may_have_left { Outcome::Unknown } else { Outcome::NotSent }, None);
    }

    fn try_clear(&mut self, id: CallId, effect: Effect) -> Result<Cleared, Refusal> {
        self.check_active(id)?;
        let (accepts, _) = self.labels_of_destination(id, &effect.target)?;
        let (call, cell) = self.running(id);
        // Its admission has dealt with the label that the cell had then.
        if call.outbound.is_none_or(|admitted| admitted.label != cell.label) {
            self.check_write(id, &effect.target, accepts)?;
        }
        let bindings = self.bindings_to_send(id, &effect.target);
        self.check_fresh(id)?;
        // The client will read a stream before the request is settled.
        if self.calls[&id].streams {
            self.observe_reply(id, &effect)?;
        }
        let intent = self.intent_id(id);
        let time = self.clock.trusted;
        let call = self.call_mut(id);
        call.outbound = call.outbound.map(|admitted| Unsettled { is_cleared: true, ..admitted });
        let recall = Recall { cell: call.cell, accepts };
        let (tokens, terms) = (call.draft.tokens, call.draft.terms);
        Ok(Cleared { intent, recall, time, tokens, terms, bindings, effect })
    }

    fn observe_reply(&mut self, id: CallId, effect: &Effect) -> Result<(), Refusal> {
        let (_, returns) = self.labels_of_destination(id, &effect.target)?;
        let integrity = self.destination(effect)?.integrity;
        self.observe(id, returns, integrity, || format!("heard from {}", effect.target));
        Ok(())
    }

    /// Logs the outcome of the call's request, if it has one. What was not sent costs nothing.
    fn log_outcome(&mut self, id: CallId, outcome: Outcome, tokens: Option<u64>) {
        let call = self.call_mut(id);
        let Some(Unsettled { intent, amount, .. }) = call.outbound.take() else { return };
        match outcome {
            Outcome::Answered => {}
            Outcome::Unknown => call.lasting.mark_latest_unknown(),
            Outcome::NotSent => {
                call.lasting.remove_latest();
                self.update_money(id, |spent| spent - amount);
            }
        }
        self.charge_tokens(id, intent, if outcome == Outcome::NotSent { Some(0) } else { tokens });
        self.change(Change::Settled { intent });
        self.update_stage(id);
        self.log_for(self.calls[&id].cell, Event::Outcome { intent, outcome });
    }

    fn update_money(&mut self, id: CallId, update: impl FnOnce(u64) -> u64) {
        let (call, cell) = self.running(id);
        let used = Usage { money: update(cell.used.money), ..cell.used };
        if used != cell.used {
            self.change(Change::Usage { cell: call.cell, used });
        }
    }

    /// A destination serves one capability, so that `net.egress` cannot reach a payment sink.
    fn destination(&self, effect: &Effect) -> Result<&AdmittedDestination, Refusal> {
        let capability = effect.op.capability();
        let destination = self.rules.destinations.get(&effect.target);
        destination.filter(|it| it.capability == capability).ok_or_else(|| {
            let name = quoted(&effect.target);
            let message = format!("the project declares no destination {name} for {capability}");
            Refusal::new(Rule::Unknown, message)
        })
    }
}
