//! One call, from the reservation of its memory to its end.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use anchorite_audit::record::{End, Rule};
use anchorite_machine::{cancel_on, timeout};
use anchorite_wire::fixed::Id;
use anchorite_wire::limits::PAYLOAD_BYTES;
use tokio::sync::Notify;

use super::journal::Appended;
use super::waits::TURN_WAIT;
use super::{Dispatcher, Relay, Unavailable};
use crate::admission::ToolBody;
use crate::compose::ModelRoute;
use crate::gate::{CallId, Ended, Finish, Gate, NoResult, ReplyHeaders, ResultForm, Started};
use crate::memory::bounds::call_bytes;
use crate::memory::{CallMemory, MemoryLease};
use crate::refusal::Refusal;

/// How long a call waits for the memory that it needs to start.
pub(super) const MEMORY_WAIT: Duration = Duration::from_secs(30);

/// The engine's side of a call that the gate has opened. If it is dropped before the call has ended, the
/// call is logged as cancelled.
pub(super) struct Call {
    pub(super) dispatcher: Rc<Dispatcher>,
    pub(super) id: CallId,
    pub(super) cell: Id,
    pub(super) memory: CallMemory,
    /// How long it has waited for other calls, in all.
    pub(super) time_queued: Cell<Duration>,
    /// What kind of text its result is.
    pub(super) form: Cell<ResultForm>,
    /// The route by which an agent has asked a model.
    pub(super) model_route: Option<Rc<ModelRoute>>,
    /// The headers of the model's reply.
    pub(super) reply_headers: Cell<ReplyHeaders>,
    /// The handle of the kept call that it asks after.
    pub(super) asks_after: Option<Id>,
    /// It, or a call that it invoked, has waited long for a person. They share this signal.
    pub(super) waits_long: Rc<Notify>,
}

/// Whom a running call keeps informed.
#[derive(Clone, Copy)]
pub(super) struct ClientLink<'a> {
    /// Is told each time that the call starts to wait for an approver.
    pub(super) waiting: &'a dyn Fn(Id),
    /// Takes a model's reply as it comes.
    pub(super) relay: Option<&'a Rc<Relay>>,
}

/// A future that becomes ready, and stays so, when the call is to end early.
pub(super) type Cancelled<'a> = Pin<&'a mut dyn Future<Output = ()>>;

/// Who asked for a call.
#[derive(Clone, Copy)]
pub(super) enum Requester {
    /// An agent did.
    Agent,
    /// Another call did, and holds memory meanwhile.
    Parent,
}

/// A call that has ended, and whose record may not be durable yet.
pub(super) struct Finished {
    pub(super) ended: Ended,
    pub(super) form: ResultForm,
    pub(super) record: Appended,
}

impl Call {
    pub(super) fn new(dispatcher: Rc<Dispatcher>, id: CallId, cell: Id) -> Self {
        Self {
            dispatcher,
            id,
            cell,
            memory: CallMemory::default(),
            time_queued: Cell::default(),
            form: Cell::default(),
            model_route: None,
            reply_headers: Cell::default(),
            asks_after: None,
            waits_long: Rc::default(),
        }
    }

    /// Checks the arguments against the tool's schema, and waits for all the memory that the call can need.
    pub(super) async fn reserve_memory(
        &mut self,
        tool: usize,
        arguments: &str,
        requester: Requester,
    ) -> Result<(), Refusal> {
        let Dispatcher { runtime, memory: pool, rules, code, model_bytes, .. } = &*self.dispatcher;
        let name = &rules.tools[tool].manifest.name;
        code[tool].check(name, arguments, self.model_route.as_deref())?;

        let model_bytes = if self.model_route.is_some() { *model_bytes } else { PAYLOAD_BYTES };
        let bytes =
            call_bytes(rules, &rules.tools[tool], &code[tool], arguments.len(), model_bytes);
        let lease = async {
            match requester {
                Requester::Agent => pool.take(self.cell, bytes).await,
                Requester::Parent => pool.take_nested(self.cell, bytes).await,
            }
        };
        // The calls ahead of such a call may be waiting for a slow server, as it would itself.
        let patience =
            if rules.reaches_servers(&rules.tools[tool]) { TURN_WAIT } else { MEMORY_WAIT };
        let Some(mut lease) = timeout(&**runtime, patience, lease).await else {
            let busy =
                Refusal::new(Rule::Limit, format!("other calls hold the memory that {name} needs"));
            return Err(match requester {
                Requester::Agent => busy.help("call it again"),
                // Its parent may have acted, and then must not be called again.
                Requester::Parent => busy,
            });
        };
        if rules.tools[tool].remote.is_some() {
            lease.put_ahead_of_new_work();
        }
        self.memory = CallMemory::new(lease).for_model_bytes(model_bytes);
        Ok(())
    }

    /// Runs the call's tool, and again after each conflict, until the gate ends the call.
    pub(super) async fn run_to_end(
        &self,
        mut started: Started,
        mut arguments: Vec<u8>,
        client: ClientLink<'_>,
        mut cancelled: Cancelled<'_>,
    ) -> Result<Finished, Unavailable> {
        let first_run = async {
            self.begin(&started, &mut arguments, client).await?;
            self.run(&started, &mut arguments, client).await
        };
        let mut result =
            cancel_on(&mut cancelled, first_run).await.unwrap_or(Err(NoResult::Cancelled));
        loop {
            // Until its commit, the call can still be cancelled.
            let journal = &self.dispatcher.journal;
            if let Some(room) = cancel_on(&mut cancelled, journal.room()).await {
                room?;
            } else {
                result = Err(NoResult::Cancelled);
                journal.room().await?;
            }
            let finish = |gate: &mut Gate| {
                gate.note_form(&started, self.form.get());
                gate.finish(started, result)
            };
            match self.dispatcher.decide_with_record(finish) {
                (Finish::Ended(ended), record) => return Ok(self.finished(ended, record)),
                (Finish::Queued(queued, output), _) => {
                    started = queued;
                    let turn = Box::pin(self.wait_for_turn(&started));
                    result = match cancel_on(&mut cancelled, turn).await {
                        Some(turn) => turn.map(|()| output).map_err(NoResult::Refused),
                        None => Err(NoResult::Cancelled),
                    };
                }
                (Finish::Rerun(restarted), _) => {
                    started = restarted;
                    let rerun = Box::pin(self.rerun(&started, &mut arguments, client));
                    result =
                        cancel_on(&mut cancelled, rerun).await.unwrap_or(Err(NoResult::Cancelled));
                }
            }
        }
    }

    /// Ends the call with this step of the gate, once the log has room for its record.
    pub(super) async fn end_with(
        &self,
        end: impl FnOnce(&mut Gate) -> Ended,
    ) -> Result<Finished, Unavailable> {
        self.dispatcher.journal.room().await?;
        let (ended, record) = self.dispatcher.decide_with_record(end);
        Ok(self.finished(ended, record))
    }

    /// The memory of a call that has ended, for its reply to keep.
    pub(super) fn into_lease(mut self) -> Option<MemoryLease> {
        self.memory.take_lease()
    }

    /// Runs the tool once. The arguments are left in place if there can be another run.
    async fn run(
        &self,
        call: &Started,
        arguments: &mut Vec<u8>,
        client: ClientLink<'_>,
    ) -> Result<String, NoResult> {
        let ToolBody::Local(code) = &self.dispatcher.code[call.tool()] else {
            return Box::pin(self.forward(call, std::mem::take(arguments), client)).await;
        };
        // A tool with no effects has no conflicts.
        let has_effects = !code.program.operations().is_empty();
        let input = if has_effects { arguments.clone() } else { std::mem::take(arguments) };
        self.memory.keeps_arguments(arguments);
        self.run_in_sandbox(call, code, input, arguments, client).await
    }

    async fn rerun(
        &self,
        call: &Started,
        arguments: &mut Vec<u8>,
        client: ClientLink<'_>,
    ) -> Result<String, NoResult> {
        self.memory.holds_sandbox(0);
        while !self.dispatcher.decide(|gate| gate.may_restart(call))? {
            self.wait_for_turn(call).await?;
        }
        self.resume(call).await?;
        self.run(call, arguments, client).await
    }

    fn finished(&self, ended: Ended, record: Option<Appended>) -> Finished {
        let form = match (ended.end, self.form.get()) {
            (End::Succeeded, form) => form,
            // A server's answer can be a failure, but a refusal at the very end takes its place.
            (End::Failed, form) if form != ResultForm::Structured => form,
            _ => ResultForm::Text,
        };
        Finished { ended, form, record: record.expect("the end of a call is logged") }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.dispatcher.gate().is_in_progress(self.id) {
            self.dispatcher.decide(|gate| gate.cancel_abandoned(self.id));
        }
        self.dispatcher.signals.call_ended(self.id);
    }
}

impl From<Unavailable> for NoResult {
    fn from(unavailable: Unavailable) -> Self {
        Self::Failed(unavailable.to_string())
    }
}
