//! Runs calls. The engine takes each through the gate and the sandbox, does the waiting that the gate
//! cannot, and holds each reply until the log is durable.
//!
//! To follow a call, read `agent` (from request to reply), `call` (from start to end), `sandboxed` (the
//! tool's slices of fuel) and `effects` (each ruling of the gate), in that order. `background` and
//! `collecting` deal with calls that outlive their client.

mod agent;
mod answers;
mod background;
mod call;
mod collecting;
mod effects;
mod exchange;
mod journal;
mod principal;
mod relay;
mod repeats;
mod request;
mod results;
mod sandboxed;
mod signals;
mod snapshot;
mod status;
mod waits;

use std::cell::{Ref, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anchorite_machine::{Runtime, Task};
use anchorite_wire::fixed::Id;

pub use self::journal::{AcknowledgedTooMuch, Appended, Journal, Unavailable};
pub use self::relay::Relay;
pub use self::request::{CallEndpoint, CallReply, CallRequest, Following};
use self::results::FirstResults;
use self::signals::Signals;
pub use self::snapshot::SnapshotInProgress;
use crate::admission::{Admitted, ToolBody};
use crate::gate::{Cleared, Delivery, Entry, Gate};
use crate::memory::{CallShare, ExchangeMemory, MemoryPool};
use crate::rules::Rules;
use crate::state::Change;

/// Serves the calls of agents and the requests of principals.
pub struct Dispatcher {
    /// The rules of this image.
    pub rules: Rc<Rules>,
    /// The guest's end of the log.
    pub journal: Rc<Journal>,
    /// The heap that calls share.
    pub memory: Rc<MemoryPool>,
    /// The limit on a request at a model's route, and on its reply.
    model_bytes: usize,
    runtime: Rc<dyn Runtime>,
    /// The code of each tool, in the order of the rules' tools.
    code: Vec<ToolBody>,
    gate: RefCell<Gate>,
    outside: Box<dyn Outside>,
    signals: Signals,
    first_results: RefCell<FirstResults>,
    /// By cell and handle, the latest results of kept calls that were too long for the state.
    long_results: RefCell<BTreeMap<(Id, Id), String>>,
}

/// Carries requests to destinations.
pub trait Outside {
    /// Sends a request. With a `relay`, a model's reply is passed to that as it comes. Each part of a
    /// reply must be taken in under a refill of `memory`.
    fn send<'a>(
        &'a self,
        request: &'a Cleared,
        relay: Option<&'a Relay>,
        memory: &'a Rc<ExchangeMemory>,
    ) -> Task<'a, Delivery>;

    /// Drops whatever is kept for a cell that is not live.
    fn keep_cells(&self, _is_live: &dyn Fn(anchorite_wire::fixed::Id) -> bool) {}
}

impl Dispatcher {
    /// `memory` is the share of calls, as the [`Plan`](crate::memory::Plan) has it.
    pub fn new(
        runtime: Rc<dyn Runtime>,
        Admitted { rules, code }: Admitted,
        mut gate: Gate,
        journal: Rc<Journal>,
        memory: CallShare,
        outside: Box<dyn Outside>,
    ) -> Rc<Self> {
        journal.append(gate.take());
        let dispatcher = Rc::new(Self {
            rules,
            journal,
            memory: MemoryPool::new(memory.heap),
            model_bytes: memory.model_bytes,
            runtime,
            code,
            gate: RefCell::new(gate),
            outside,
            signals: Signals::default(),
            first_results: RefCell::default(),
            long_results: RefCell::default(),
        });
        dispatcher.resume_kept_calls();
        dispatcher
    }

    /// The state as it is now. It may not be durable yet, so flush the journal before revealing any of it.
    pub fn gate(&self) -> Ref<'_, Gate> {
        self.gate.borrow()
    }

    /// Takes one step of the gate, and appends all that the step put out to the log's open group.
    fn decide<T>(&self, step: impl FnOnce(&mut Gate) -> T) -> T {
        let (ruling, _) = self.decide_with_record(step);
        ruling
    }

    /// Like [`Self::decide`], and also returns the last record of the step.
    fn decide_with_record<T>(&self, step: impl FnOnce(&mut Gate) -> T) -> (T, Option<Appended>) {
        let mut gate = self.gate.borrow_mut();
        gate.set_clock(self.journal.clock());
        let ruling = step(&mut gate);
        for call in gate.take_woken() {
            self.signals.give_turn(call);
        }
        let entries = gate.take().inspect(|entry| {
            if matches!(entry, Entry::Change(Change::Raise { .. })) {
                self.signals.label_rose.notify_waiters();
            }
        });
        (ruling, self.journal.append(entries))
    }

    /// How long a client waits before it is told that a call is pending. An image with no such limit can still
    /// have calls that an earlier one kept.
    fn pending_wait(&self) -> Duration {
        Duration::from_secs(self.rules.pending_seconds.unwrap_or(30).into())
    }

    /// Whether starting this tool depends on the time, since its signer's key expires.
    fn signer_expires(&self, tool: &str) -> bool {
        self.rules.tool_index(tool).is_some_and(|tool| self.rules.tools[tool].expires.is_some())
    }
}
