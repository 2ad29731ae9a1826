//! The waits of a running call: for other calls, for memory, and for people.

use std::future::pending;
use std::time::Duration;

use anchorite_audit::record::Rule;
use anchorite_machine::{cancel_on, timeout};
use anchorite_wire::owner::Status;

use super::Dispatcher;
use super::call::Call;
use crate::gate::{Gate, Started};
use crate::memory::Awaiting;
use crate::refusal::Refusal;

/// How long a call that has started waits for other calls, or for its memory.
pub(super) const TURN_WAIT: Duration = Duration::from_secs(300);

impl Call {
    /// Gives back the memory that the call does not need while it waits. [`Self::resume`] takes it again.
    pub(super) fn release_unused_memory(&self, call: &Started, awaiting: Awaiting) {
        self.memory.release_unused(self.dispatcher.gate().bytes_held_for(call), awaiting);
    }

    /// Waits until the cell is active and the call again has all the memory that it reserved.
    pub(super) async fn resume(&self, call: &Started) -> Result<(), Refusal> {
        let Dispatcher { runtime, signals, .. } = &*self.dispatcher;
        let is_active = || self.status(&self.dispatcher.gate()) == Some(Status::Active);
        loop {
            self.wait_while_paused(call).await?;
            let stopped = async {
                while is_active() {
                    signals.principal_acted.notified().await;
                }
            };
            let refill = cancel_on(stopped, self.memory.refill());
            let Some(refilled) = timeout(&**runtime, TURN_WAIT, refill).await else {
                let message = "other calls kept the memory that it needs to go on";
                return Err(Refusal::new(Rule::Limit, message));
            };
            if refilled.is_some() && is_active() {
                return self.dispatcher.decide(|gate| gate.check_may_go_on(call));
            }
            // The cell was paused or revoked meanwhile, and a paused call holds no spare memory.
            self.release_unused_memory(call, Awaiting::Nothing);
        }
    }

    /// Waits until the call is no longer queued, and its cell is active.
    pub(super) async fn wait_for_turn(&self, call: &Started) -> Result<(), Refusal> {
        let Dispatcher { runtime, signals, .. } = &*self.dispatcher;
        self.release_unused_memory(call, Awaiting::Nothing);
        let signal = signals.turn_of(call.id());
        let turn = async {
            while self.dispatcher.gate().is_queued(call) {
                signal.notified().await;
            }
        };
        // The call ahead may itself be waiting for an approver.
        let time_left = (TURN_WAIT + self.approval_wait()).saturating_sub(self.time_queued.get());
        let began = runtime.uptime();
        let turn = timeout(&**runtime, time_left, turn).await;
        self.time_queued.update(|queued| queued + runtime.uptime().saturating_sub(began));
        if turn.is_none() {
            let message = "another call kept what this one needs to go on";
            return Err(Refusal::new(Rule::Limit, message));
        }
        self.wait_while_paused(call).await
    }

    /// Waits while the cell is paused, and refuses unless it is then active.
    pub(super) async fn wait_while_paused(&self, call: &Started) -> Result<(), Refusal> {
        let is_not_paused = |gate: &Gate| self.status(gate) != Some(Status::Paused);
        self.wait_for_a_person(self.approval_wait(), is_not_paused).await;
        self.dispatcher.decide(|gate| gate.check_may_go_on(call))
    }

    /// Waits until principals have made `done` true, but no longer than `limit`.
    pub(super) async fn wait_for_a_person(&self, limit: Duration, done: impl Fn(&Gate) -> bool) {
        let wait = async {
            while !done(&self.dispatcher.gate()) {
                self.dispatcher.signals.principal_acted.notified().await;
            }
        };
        timeout(&*self.dispatcher.runtime, limit, cancel_on(self.step_aside(), wait)).await;
    }

    /// Once a wait for a person is long, stops holding up other calls, and has the sandbox given up. It never ends.
    async fn step_aside(&self) {
        let dispatcher = &self.dispatcher;
        if dispatcher.rules.pending_seconds.is_some() {
            if !dispatcher.gate().steps_aside(self.id) {
                dispatcher.runtime.sleep(dispatcher.pending_wait()).await;
            }
            dispatcher.decide(|gate| gate.step_aside(self.id));
            self.waits_long.notify_waiters();
        }
        pending().await
    }

    fn approval_wait(&self) -> Duration {
        Duration::from_secs(self.dispatcher.rules.approval_seconds.into())
    }

    fn status(&self, gate: &Gate) -> Option<Status> {
        gate.cell(self.cell).map(|cell| cell.status)
    }
}
