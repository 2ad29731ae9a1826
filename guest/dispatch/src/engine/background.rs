//! Runs an agent's call so that it can outlive its client.
//!
//! At first the client's task polls the call, which ends if that client goes. Once the call has taken
//! `pending_seconds`, and has asked an approver or waits for another call, it moves to a task of its own. A
//! call from before this boot has one at once.

use std::cell::Cell;
use std::future::pending;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use anchorite_audit::record::Rule;
use anchorite_machine::{Task, cancel_on, timeout};
use anchorite_wire::fixed::Id;
use tokio::sync::{Notify, oneshot};

use super::call::{Call, Cancelled, ClientLink, Finished, Requester};
use super::{CallRequest, Dispatcher, Unavailable};
use crate::gate::{CallId, Gate, NoResult, Resumed, Started};
use crate::memory::Awaiting;
use crate::refusal::Refusal;

/// How long a boot lets the calls from before it come back to their effects, before it serves anyone.
const RESUMING_WAIT: Duration = Duration::from_secs(15);
/// How long a result is held in its call's memory, if its cell has no room to keep it.
const LONG_RESULT_WAIT: Duration = Duration::from_secs(600);

/// How often a call that has taken `pending_seconds` is looked at, to see whether it is queued.
const QUEUE_CHECK: Duration = Duration::from_secs(1);

/// What a client's request has come to.
pub(super) enum Served {
    Ended(Box<(Call, Finished)>),
    /// Its call goes on under this handle.
    Pending(Id),
}

/// A call that owns all that it needs.
type Work = Task<'static, Result<Box<(Call, Finished)>, Unavailable>>;

/// The latest effect with which a call has begun to wait.
#[derive(Default)]
struct LatestWait {
    intent: Cell<Id>,
    changed: Notify,
}

impl Call {
    /// Runs the call to its end, or until its client is to be told that it is pending.
    pub(super) async fn run_or_detach(
        self,
        started: Started,
        request: &CallRequest<'_>,
        mut cancelled: Cancelled<'_>,
    ) -> Result<Served, Unavailable> {
        let (dispatcher, cell, id) = (self.dispatcher.clone(), self.cell, started.id());
        dispatcher.decide(|gate| gate.keep_if_it_waits(&started, request.arguments));
        let withdrawal = dispatcher.signals.withdrawal_of(id);
        let latest = Rc::new(LatestWait::default());
        let waits_long = self.waits_long.clone();
        let mut work: Work = {
            let (withdrawal, latest) = (withdrawal.clone(), latest.clone());
            let arguments = request.arguments.into();
            Box::pin(async move {
                let waiting = |intent| {
                    latest.intent.set(intent);
                    latest.changed.notify_one();
                };
                let client = ClientLink { waiting: &waiting, relay: None };
                let withdrawn = pin!(withdrawal.notified());
                let finished = self.run_to_end(started, arguments, client, withdrawn).await?;
                Ok(Box::new((self, finished)))
            })
        };

        let report_next_wait = async || {
            latest.changed.notified().await;
            (request.waiting)(latest.intent.get());
        };
        let report_waits = async || {
            loop {
                report_next_wait().await;
            }
        };
        // A client's patience also runs while its call works, or waits for other calls.
        let began = dispatcher.runtime.uptime();
        let patience = async {
            report_next_wait().await;
            let used = dispatcher.runtime.uptime().saturating_sub(began);
            let left = dispatcher.pending_wait().saturating_sub(used);
            timeout(&*dispatcher.runtime, left, report_waits()).await;
        };
        let queued = async {
            if request.following.waits {
                pending::<()>().await;
            }
            dispatcher.keep_once_queued(id, &waits_long).await;
        };
        let patience = cancel_on(queued, patience);
        let pass_on_cancellation = async {
            cancelled.as_mut().await;
            withdrawal.notify_one();
            pending::<()>().await;
        };
        if let Some(ended) = cancel_on(cancel_on(pass_on_cancellation, patience), &mut work).await {
            return ended.map(Served::Ended);
        }
        // A call that has waited is kept.
        let Some(handle) = dispatcher.decide(|gate| gate.detach(id)) else {
            return work.await.map(Served::Ended);
        };

        let ended = dispatcher.spawn_kept(cell, handle, work);
        if request.following.waits
            && let Some(Ok(ended)) = cancel_on(cancel_on(cancelled, report_waits()), ended).await
        {
            dispatcher.decide(|gate| gate.note_collected(cell, handle));
            return Ok(Served::Ended(ended));
        }
        Ok(Served::Pending(handle))
    }

    /// Runs a call from before this boot.
    async fn run_again(
        mut self,
        started: Started,
        arguments: Rc<str>,
        withdrawal: Rc<Notify>,
    ) -> Result<Box<(Call, Finished)>, Unavailable> {
        let mut withdrawn = pin!(withdrawal.notified());
        let ready = cancel_on(&mut withdrawn, self.prepare_again(&started, &arguments)).await;
        let finished = match ready {
            Some(Ok(())) => {
                let nobody = ClientLink { waiting: &|_| (), relay: None };
                let input = arguments.as_bytes().to_vec();
                drop(arguments);
                self.run_to_end(started, input, nobody, withdrawn).await?
            }
            Some(Err(refusal)) => self.end_with(|gate| gate.stop(started, refusal.into())).await?,
            None => self.end_with(|gate| gate.stop(started, NoResult::Cancelled)).await?,
        };
        Ok(Box::new((self, finished)))
    }

    async fn prepare_again(&mut self, call: &Started, arguments: &str) -> Result<(), Refusal> {
        // Who has been revoked is known only once the broker has first answered.
        while self.dispatcher.journal.flush().await.is_err() {
            self.dispatcher.runtime.sleep(Duration::from_secs(1)).await;
        }
        // All of them start at once, and each gives its memory back when it comes to wait.
        while let Err(refusal) = self.reserve_memory(call.tool(), arguments, Requester::Agent).await
        {
            if refusal.rule != Rule::Limit {
                return Err(refusal);
            }
        }
        self.memory.keeps_arguments(arguments.as_bytes());
        self.release_unused_memory(call, Awaiting::Nothing);
        self.resume(call).await
    }
}

impl Dispatcher {
    /// Waits a little for the effects that waited before this boot to wait again, so that approvers find them.
    pub async fn let_calls_resume(&self) {
        let resumed = async {
            while self.gate().is_resuming() {
                self.signals.call_stopped.notified().await;
            }
        };
        timeout(&*self.runtime, RESUMING_WAIT, resumed).await;
    }

    /// Finishes once the call has taken `pending_seconds`, waits for another call, and is kept. It then gives up
    /// its sandbox.
    async fn keep_once_queued(&self, call: CallId, waits_long: &Notify) {
        self.runtime.sleep(self.pending_wait()).await;
        loop {
            self.runtime.sleep(QUEUE_CHECK).await;
            if self.journal.room().await.is_ok()
                && self.decide(|gate| gate.keep_if_queued(call)).is_some()
            {
                return waits_long.notify_waiters();
            }
        }
    }

    /// Takes up the calls that the last boot left.
    pub(super) fn resume_kept_calls(self: &Rc<Self>) {
        for Resumed { call, cell, handle, arguments } in self.decide(Gate::resume_kept_calls) {
            let withdrawal = self.signals.withdrawal_of(call.id());
            let work =
                Call::new(self.clone(), call.id(), cell).run_again(call, arguments, withdrawal);
            drop(self.spawn_kept(cell, handle, Box::pin(work)));
        }
    }

    /// Gives a kept call a task of its own. Its end goes to the receiver, if that is still there.
    fn spawn_kept(
        self: &Rc<Self>,
        cell: Id,
        handle: Id,
        work: Work,
    ) -> oneshot::Receiver<Box<(Call, Finished)>> {
        let (sender, receiver) = oneshot::channel();
        let dispatcher = self.clone();
        self.runtime.spawn(Box::pin(async move {
            // If the broker does not answer, the call is dropped, and so is logged as cancelled.
            let Ok(ended) = work.await else { return };
            let Err(ended) = sender.send(ended) else { return };
            let (call, Finished { ended, .. }) = *ended;
            if ended.is_erased || dispatcher.gate().kept_text_bytes(cell, handle).is_some() {
                return;
            }
            let mut lease = call.into_lease();
            lease.iter_mut().for_each(|lease| lease.shrink(ended.text.capacity()));
            dispatcher.long_results.borrow_mut().insert((cell, handle), ended.text);
            dispatcher.runtime.sleep(LONG_RESULT_WAIT).await;
            dispatcher.long_results.borrow_mut().remove(&(cell, handle));
        }));
        receiver
    }
}
