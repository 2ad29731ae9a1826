//! Answers a request that asks after a kept call: with that call's end, or with the news that it is pending.

use anchorite_audit::record::{End, Rule};
use anchorite_machine::{cancel_on, timeout};
use anchorite_wire::fixed::Id;
use anchorite_wire::owner::Status;
use anchorite_wire::text::clip;
use serde::Deserialize;

use super::call::{Call, MEMORY_WAIT};
use super::{CallEndpoint, CallRequest, Dispatcher};
use crate::gate::{Collected, Earlier, NoResult, Opened, ResultForm, WaitsFor};
use crate::memory::CallMemory;
use crate::memory::bounds::reply_bytes;
use crate::refusal::Refusal;
use crate::rules::RESULT_TOOL;

/// The arguments of the built-in tool.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    handle: Id,
    withdraw: Option<bool>,
}

impl Call {
    /// Ends as a kept call did, if the request names or repeats one. Otherwise there is no answer yet.
    pub(super) async fn answer_if_kept(
        &mut self,
        opened: &Opened,
        request: &CallRequest<'_>,
    ) -> Result<Option<String>, NoResult> {
        let Some(handle) = self.find_handle(opened, request).await? else { return Ok(None) };
        self.asks_after = Some(handle);
        Box::pin(self.collect(opened, request, handle)).await.map(Some)
    }

    async fn find_handle(
        &self,
        opened: &Opened,
        request: &CallRequest<'_>,
    ) -> Result<Option<Id>, Refusal> {
        let dispatcher = &self.dispatcher;
        if !matches!(request.endpoint, CallEndpoint::Tools) {
            return Ok(None);
        }
        if request.tool == RESULT_TOOL {
            let Arguments { handle, withdraw } = parse(request.arguments)?;
            dispatcher.decide(|gate| gate.check_handle(opened, handle, None))?;
            if withdraw == Some(true)
                && let Some((call, _)) = dispatcher.gate().waiting_call(self.cell, handle)
            {
                dispatcher.signals.withdrawal_of(call).notify_one();
            }
            return Ok(Some(handle));
        }
        if let Some(handle) = request.following.handle {
            dispatcher.decide(|gate| gate.check_handle(opened, handle, Some(request.arguments)))?;
            return Ok(Some(handle));
        }
        loop {
            let CallRequest { arguments, idempotency_key, .. } = *request;
            let earlier = dispatcher.gate().find_earlier(opened, arguments, idempotency_key)?;
            match earlier {
                Earlier::None => return Ok(None),
                Earlier::Kept(handle) => return Ok(Some(handle)),
                Earlier::Undecided => dispatcher.signals.call_stopped.notified().await,
            }
        }
    }

    async fn collect(
        &mut self,
        opened: &Opened,
        request: &CallRequest<'_>,
        handle: Id,
    ) -> Result<String, NoResult> {
        let (dispatcher, cell) = (self.dispatcher.clone(), self.cell);
        let Dispatcher { runtime, signals, journal, memory: pool, long_results, .. } = &*dispatcher;
        if dispatcher.gate().is_pending(cell, handle) {
            // The client hears of the handle only once the log has it.
            journal.flush().await?;
            (request.waiting)(handle);
        }
        let ended = async {
            while dispatcher.gate().is_pending(cell, handle) {
                cancel_on(signals.principal_acted.notified(), signals.call_stopped.notified())
                    .await;
            }
        };
        if request.following.waits {
            ended.await;
        } else if timeout(&**runtime, dispatcher.pending_wait(), ended).await.is_none() {
            return Err(dispatcher.still_pending(cell, handle));
        }

        // The result is copied only once there is memory for the copy.
        let long = || long_results.borrow().get(&(cell, handle)).map(String::len);
        let length = dispatcher.gate().kept_text_bytes(cell, handle).or_else(long).unwrap_or(0);
        let lease = timeout(&**runtime, MEMORY_WAIT, pool.take(cell, reply_bytes(length))).await;
        self.memory = CallMemory::new(lease.ok_or_else(|| dispatcher.still_pending(cell, handle))?);
        let collected = dispatcher.decide(|gate| gate.collect(opened, handle))?;
        let Collected { call, end, text, form } =
            collected.ok_or_else(|| dispatcher.still_pending(cell, handle))?;

        let text = text.or_else(|| long_results.borrow().get(&(cell, handle)).cloned());
        self.form.set(if text.is_some() { form } else { ResultForm::Text });
        let text = text.unwrap_or_else(|| match end {
            End::Succeeded => {
                format!("Call {call} succeeded, but its result is not kept: it was too long, or may have held something erased.")
            }
            _ => format!("call {call} did not succeed, and only the log can say what it had done"),
        });
        NoResult::repeating(end, text)
    }
}

impl Dispatcher {
    /// The answer for a kept call that has not ended, in words for a model.
    pub(super) fn still_pending(&self, cell: Id, handle: Id) -> NoResult {
        let is_paused = self.gate().cell(cell).is_some_and(|cell| cell.status == Status::Paused);
        let state = match self.gate().waiting_call(cell, handle) {
            _ if is_paused => {
                "is in a paused cell, so its outcome is told only once a person resumes that"
            }
            Some((_, WaitsFor::OtherCall)) => {
                "is waiting for another call that uses the same data. It has neither succeeded nor failed, and it goes on by itself"
            }
            Some((_, WaitsFor::Person)) => {
                "is waiting for a person's approval, which can take hours. It has neither succeeded nor failed, and it goes on by itself"
            }
            None => "has not ended yet, and it goes on by itself",
        };
        let text = format!(
            "PENDING: the call {state}. \
             Do not send it again, do not try another way, and do not report it as done. \
             To get its result, call {RESULT_TOOL} with {{\"handle\":\"{handle}\"}}, now or later."
        );
        NoResult::Pending(text)
    }
}

fn parse(arguments: &str) -> Result<Arguments, Refusal> {
    /// Far more than they need. The parser's error could otherwise quote a long string.
    const ARGUMENTS_BYTES: usize = 1024;
    serde_json::from_str(clip(arguments, ARGUMENTS_BYTES)).map_err(|problem| {
        let message = format!("the arguments of {RESULT_TOOL} are wrong: {problem}");
        Refusal::new(Rule::Arguments, message).help("give the \"handle\" of a pending call")
    })
}
