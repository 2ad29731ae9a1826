//! Requests to destinations. Each is a write, and its reply a read.

use anchorite_audit::record::{Event, Outcome, Rule, Verdict};
use anchorite_wire::effect::{Answer, Effect};
use anchorite_wire::fixed::Id;
use anchorite_wire::owner::Usage;
use anchorite_wire::text::quoted;

use super::{CallId, Gate};
use crate::refusal::Refusal;
use crate::rules::Destination;
use crate::state::Change;

/// An admitted request whose intent is on its way to the log.
pub struct Outbound {
    call: CallId,
    effect: Effect,
}

/// A request that may be sent now. Only [`Gate::clear`] makes one.
pub struct Cleared {
    intent: Id,
    effect: Effect,
}

/// What came of sending a request.
pub enum Delivery {
    Answered(Vec<u8>),
    NotSent(String),
    Unknown(String),
}

#[derive(Clone, Copy)]
pub(super) struct Unsettled {
    intent: Id,
    amount: u64,
    cleared: bool,
}

impl Cleared {
    /// Unique to this request, so it can serve as an idempotency key.
    pub fn intent(&self) -> Id {
        self.intent
    }

    pub fn effect(&self) -> &Effect {
        &self.effect
    }
}

impl Gate {
    /// Checks again, at the moment of sending, what may have changed while the intent became durable.
    pub fn clear(&mut self, Outbound { call: id, effect }: Outbound) -> Result<Cleared, Refusal> {
        self.check_active(id)?;
        self.check_write(id, &effect.target, self.destination(&effect)?.accepts)?;
        let intent = self.intent_id(id);
        self.call_mut(id).outbound =
            Some(Unsettled { intent, amount: effect.amount, cleared: true });
        Ok(Cleared { intent, effect })
    }

    pub fn settle(
        &mut self,
        id: CallId,
        Cleared { effect, .. }: Cleared,
        delivery: Delivery,
    ) -> Result<Answer, Refusal> {
        let returns = self.destination(&effect)?.returns;
        self.observe(id, returns, || format!("heard from {}", effect.target));
        let (outcome, answer) = match delivery {
            Delivery::Answered(reply) => (Outcome::Answered, Answer::Done(reply)),
            Delivery::NotSent(reason) => (Outcome::NotSent, Answer::Failed(reason)),
            Delivery::Unknown(reason) => (Outcome::Unknown, Answer::Failed(reason)),
        };
        self.record_outcome(id, outcome);
        Ok(answer)
    }

    pub(super) fn check_outbound(&self, id: CallId, effect: &Effect) -> Result<(), Refusal> {
        let destination = self.destination(effect)?;
        self.check_write(id, &effect.target, destination.accepts)?;
        self.check_read(id, &effect.target, destination.returns)?;
        let (call, cell) = self.running(id);
        let left = cell.terms().money.saturating_sub(cell.used.money);
        if effect.amount > left {
            let message =
                format!("{} may not pay {} to \"{}\"", call.tool, effect.amount, effect.target);
            let reason =
                format!("cell \"{}\" has {left} left of its money budget", cell.terms().name);
            return Err(Refusal::new(Rule::Budget, message).because(reason));
        }
        Ok(())
    }

    /// Logs the intent, and takes the money before it is sent.
    pub(super) fn prepare_outbound(&mut self, id: CallId, effect: Effect) -> Outbound {
        let intent = self.intent_id(id);
        self.log_effect(id, &effect, Some(intent), Verdict::Admitted);
        self.change(Change::Sending { intent });
        self.set_money(id, |spent| spent + effect.amount);
        self.call_mut(id).outbound =
            Some(Unsettled { intent, amount: effect.amount, cleared: false });
        Outbound { call: id, effect }
    }

    /// Settles the request, if any, of a call that is ending early.
    pub(super) fn abandon_outbound(&mut self, id: CallId) {
        let sent = self.calls[&id].outbound.is_some_and(|outbound| outbound.cleared);
        self.record_outcome(id, if sent { Outcome::Unknown } else { Outcome::NotSent });
    }

    fn record_outcome(&mut self, id: CallId, outcome: Outcome) {
        let Some(Unsettled { intent, amount, .. }) = self.call_mut(id).outbound.take() else {
            return;
        };
        if outcome == Outcome::NotSent {
            self.set_money(id, |spent| spent - amount);
        }
        self.change(Change::Settled { intent });
        self.log_for(self.calls[&id].cell, Event::Outcome { intent, outcome });
    }

    fn set_money(&mut self, id: CallId, spent: impl FnOnce(u64) -> u64) {
        let (call, cell) = self.running(id);
        let used = Usage { money: spent(cell.used.money), ..cell.used };
        if used != cell.used {
            self.change(Change::Usage { cell: call.cell, used });
        }
    }

    /// A destination serves one capability, so `net.egress` cannot reach a payment sink.
    fn destination(&self, effect: &Effect) -> Result<&Destination, Refusal> {
        let capability = effect.op.capability();
        self.rules
            .destinations
            .get(&effect.target)
            .filter(|found| found.capability == capability)
            .ok_or_else(|| {
                let message = format!(
                    "the project declares no destination {} for {capability}",
                    quoted(&effect.target)
                );
                Refusal::new(Rule::Unknown, message)
            })
    }
}
