//! Plays the part of the engine, the approver and the destinations. Every call into the gate is here.

use anchorite_audit::receipt::Salts;
use anchorite_labels::Label;
use anchorite_wire::effect::{Answer, Effect, Op};
use anchorite_wire::fixed::{Hex, Id};
use anchorite_wire::keys::Secret;
use anchorite_wire::owner::{Request, Scope, Terms};

use super::state::AbstractWrite;
use super::world::{self, Clearance, MONEY, OUTSIDE, OWNER, SUBJECT, SmallWorld};
use crate::gate::{BootId, Clock, Delivery, Entry, Finish, Gate, NoResult, Ruling, Started, Vote};
use crate::refusal::Refusal;
use crate::state::State;

/// The id of the one cell.
pub(super) const CELL: Id = Hex([1; 8]);
/// The answer that tells a tool nothing.
pub(super) const NOTHING: Answer = Answer::Done(Vec::new());

/// A gate with one cell, in which one call of the subject is running.
#[derive(Clone)]
pub(super) struct Driver {
    gate: Gate,
    call: Started,
}

/// How far a call of a remote tool got.
pub(super) enum RemoteCall {
    Refused,
    Started,
    Sent,
}

impl Driver {
    pub(super) fn new(world: &SmallWorld, clearance: Clearance) -> Self {
        let mut gate = boot(world, clearance);
        let call = begin(&mut gate, Salts::default());
        gate.take();
        Self { gate, call }
    }

    /// Takes an effect as far as the gate lets it go. `approve` is the approver's answer, if one is asked.
    pub(super) fn ask(&mut self, effect: &Effect, approve: bool) -> Result<Answer, Refusal> {
        ask(&mut self.gate, &self.call, effect, approve)
    }

    /// Invokes a remote tool. The approver agrees to its start, and answers `approve` for its request.
    pub(super) fn call_remote(&mut self, invoke: &Effect, approve: bool) -> RemoteCall {
        let gate = &mut self.gate;
        let asked = gate.request(&self.call, invoke.clone());
        let Ok(Ruling::Invoke(child)) = asked.and_then(|ruling| decide(gate, ruling, true)) else {
            return RemoteCall::Refused;
        };
        let asked = gate.forward(&child.call, child.arguments, true, None);
        let is_sent = match asked.and_then(|ruling| decide(gate, ruling, approve)) {
            Ok(Ruling::Send(outbound)) => gate.clear(&child.call, outbound).is_ok(),
            _ => false,
        };
        // The worst case is a stream that breaks before it is settled, when the caller has had part of it.
        gate.stop(child.call, NoResult::Cancelled);
        if is_sent { RemoteCall::Sent } else { RemoteCall::Started }
    }

    /// Ends the running call, and begins the next.
    pub(super) fn next_call(&mut self, succeeds: bool) {
        let result =
            if succeeds { Ok(String::new()) } else { Err(NoResult::Failed(String::new())) };
        finish(&mut self.gate, self.call.clone(), result);
        self.call = begin(&mut self.gate, Salts::default());
    }

    /// The records and changes that the gate has put out since the last time.
    pub(super) fn take_log(&mut self) -> impl Iterator<Item = Entry> {
        self.gate.take()
    }

    pub(super) fn state(&self) -> &State {
        &self.gate.state
    }

    pub(super) fn staged(&self) -> Vec<AbstractWrite> {
        let writes = self.gate.calls[&self.call.id()].transaction.writes.iter();
        Vec::from_iter(writes.map(|((collection, _), write)| AbstractWrite {
            collection: collection.clone(),
            is_put: write.value.is_some(),
        }))
    }
}

/// A new gate with one cell.
pub(super) fn boot(world: &SmallWorld, clearance: Clearance) -> Gate {
    let boot = BootId { instance: "model-check".into(), audit_key: OWNER };
    let mut gate = Gate::boot(world.rules.clone(), State::default(), boot, Clock::default(), None)
        .expect("an empty state fits any policy");
    let clearance = (clearance == Clearance::Low).then(|| world.rules.scheme.banner(Label::BOTTOM));
    let terms = Terms { name: "checked".into(), clearance, money: MONEY, ..Terms::default() };
    let request = Request::NewCell {
        terms,
        scope: Scope::default(),
        key: CELL,
        secret: Secret(Hex::default()),
    };
    gate.serve(&OWNER, request, CELL).expect("the owner may make a cell");
    gate
}

/// Starts a call of the subject.
pub(super) fn begin(gate: &mut Gate, salts: Salts) -> Started {
    let call = gate.open(CELL, SUBJECT, b"{}", salts).expect("the cell exists");
    gate.start(call).map_err(|it| it.refusal).expect("the cell has no budget of calls")
}

/// Ends a call. A lone call is never queued, and one that the gate would run again is taken to fail.
fn finish(gate: &mut Gate, call: Started, result: Result<String, NoResult>) {
    if let Finish::Queued(call, _) | Finish::Rerun(call) = gate.finish(call, result) {
        gate.stop(call, NoResult::Cancelled);
    }
}

pub(super) fn ask(
    gate: &mut Gate,
    call: &Started,
    effect: &Effect,
    approve: bool,
) -> Result<Answer, Refusal> {
    let ruling = gate.request(call, effect.clone())?;
    match decide(gate, ruling, approve)? {
        Ruling::Answer(answer) => Ok(answer),
        // A lone call never waits here. If it does, the monitor finds an effect that was not logged.
        Ruling::Wait(_) | Ruling::Queue(_) => Ok(NOTHING),
        Ruling::Send(outbound) => {
            let cleared = gate.clear(call, outbound)?;
            gate.settle(call, cleared, Delivery::answered(NOTHING))
        }
        // The helper tries what its caller may not. If the gate admits that, the log has an effect too many.
        Ruling::Invoke(child) | Ruling::Spawn(child) => {
            let tried = ask(gate, &child.call, &world::effect(Op::Overwrite, OUTSIDE), true);
            finish(gate, child.call, tried.map(|_| String::new()).map_err(NoResult::Refused));
            Ok(NOTHING)
        }
    }
}

/// Has the approver answer, if the ruling is to wait for one.
fn decide(gate: &mut Gate, ruling: Ruling, approve: bool) -> Result<Ruling, Refusal> {
    let Ruling::Wait(intent) = ruling else { return Ok(ruling) };
    let vote = if approve { Vote::Approve(Vec::new(), None) } else { Vote::Deny(None) };
    gate.note_decision(intent, "owner", vote);
    gate.resolve(intent, Ok(()))
}
