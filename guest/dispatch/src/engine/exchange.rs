//! A cleared request, from the gate's last check to its reply.
//!
//! A server notices whether a request arrives, and whether its connection is closed early. So cancelling a
//! call is a write to the destination. If the cell's label has risen too far for such a write, the call
//! ends and its request goes on without it. The same holds for a client that stops reading a stream.

use std::future::{pending, poll_fn};
use std::rc::Rc;

use anchorite_machine::{Task, cancel_on, spawn_cancellable};
use anchorite_wire::effect::Answer;

use super::call::Call;
use super::relay::Flow;
use super::{Dispatcher, Relay};
use crate::gate::{Cleared, Delivery, Recall, Started};
use crate::memory::ExchangeMemory;
use crate::memory::bounds::{backlog_bytes, reply_bytes};

/// A request on its way. Dropping it takes the request back, if the gate allows that.
pub(super) struct Exchange<'a> {
    call: &'a Call,
    started: &'a Started,
    recall: Recall,
    relay: Option<&'a Rc<Relay>>,
    memory: Rc<ExchangeMemory>,
    /// None once it has finished.
    work: Option<Task<'static, Option<(Cleared, Delivery)>>>,
}

impl<'a> Exchange<'a> {
    pub(super) fn begin(
        call: &'a Call,
        started: &'a Started,
        cleared: Cleared,
        relay: Option<&'a Rc<Relay>>,
    ) -> Self {
        let dispatcher = call.dispatcher.clone();
        let recall = cleared.recall();
        let memory = Rc::new(call.memory.lend());
        let lent = memory.clone();
        let work: Task<'static, _> = match relay.cloned() {
            None => Box::pin(async move { deliver(&dispatcher, cleared, None, &lent).await }),
            // The call is polled only while its client reads, so a stream needs a task of its own.
            Some(relay) => spawn_cancellable(
                &*call.dispatcher.runtime,
                Box::pin(stream(dispatcher, cleared, relay, lent)),
            ),
        };
        Self { call, started, recall, relay, memory, work: Some(work) }
    }

    /// Waits for the request's outcome. There is none if the cell ends meanwhile.
    pub(super) async fn finish(mut self) -> Option<(Cleared, Delivery)> {
        let work = self.work.as_mut()?;
        let delivered = poll_fn(|context| {
            if let Some(relay) = self.relay {
                relay.wake_on_events(context.waker());
            }
            work.as_mut().poll(context)
        })
        .await;
        self.work = None;
        self.call.memory.take_back(&self.memory);
        delivered
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        let dispatcher = &self.call.dispatcher;
        // However a stream ends, its client may have read it this far.
        if let Some((source, findings)) = self.relay.and_then(|relay| relay.stop_screening()) {
            dispatcher.decide(|gate| gate.note_warnings(self.started, &source, findings));
        }
        let Some(work) = self.work.take() else { return };
        if dispatcher.gate().may_recall(self.recall) {
            return;
        }
        if let Some(relay) = self.relay {
            relay.advance_to(Flow::Cut);
        }
        dispatcher.runtime.spawn(Box::pin(async move { drop(work.await) }));
    }
}

/// Delivers a request whose reply is streamed, at the client's pace for as long as the cell's label allows.
async fn stream(
    dispatcher: Rc<Dispatcher>,
    cleared: Cleared,
    relay: Rc<Relay>,
    memory: Rc<ExchangeMemory>,
) -> Option<(Cleared, Delivery)> {
    relay.draw_on(memory.clone());
    // The label that covers a stream must outlast the VM before any of the stream leaves.
    if let Err(unavailable) = dispatcher.journal.flush().await {
        return Some((cleared, Delivery::not_sent(unavailable.to_string())));
    }
    let recall = cleared.recall();
    let watch_label = async {
        while relay.flow() == Flow::AtClientsPace && dispatcher.gate().may_recall(recall) {
            dispatcher.signals.label_rose.notified().await;
        }
        relay.advance_to(Flow::AtProvidersPace);
        pending::<()>().await;
    };
    let (cleared, mut delivery) =
        cancel_on(watch_label, deliver(&dispatcher, cleared, Some(&relay), &memory)).await??;
    if relay.flow() == Flow::Cut {
        let lag = backlog_bytes(memory.model_bytes) >> 20;
        let reason = format!("the stream was cut, since its client fell over {lag} MiB behind");
        delivery.answer = Ok(Answer::Failed(reason));
    }
    Some((cleared, delivery))
}

/// Sends the request and waits for its reply, unless the cell ends first.
async fn deliver(
    dispatcher: &Dispatcher,
    cleared: Cleared,
    relay: Option<&Relay>,
    memory: &Rc<ExchangeMemory>,
) -> Option<(Cleared, Delivery)> {
    let is_live =
        || dispatcher.gate().cell(cleared.cell()).is_some_and(|cell| !cell.status.has_ended());
    let revoked = async {
        while is_live() {
            dispatcher.signals.principal_acted.notified().await;
        }
    };
    // `cancel_on` polls its second argument first. That is the revocation here, so that nothing is sent or
    // passed on after one.
    let mut delivery = None;
    let send = async { delivery = Some(dispatcher.outside.send(&cleared, relay, memory).await) };
    cancel_on(send, revoked).await;
    let delivery = delivery?;
    memory.release_all_but(reply_bytes(match &delivery.answer {
        Ok(Answer::Done(bytes)) => bytes.capacity(),
        Ok(Answer::Failed(text)) => text.capacity(),
        Ok(Answer::Missing) | Err(_) => 0,
    }));
    Some((cleared, delivery))
}
