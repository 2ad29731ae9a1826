//! An agent's call, from its request to its reply.

use std::pin::pin;
use std::rc::Rc;

use anchorite_audit::receipt::Salts;
use anchorite_audit::record::Rule;
use anchorite_machine::{cancel_on, random};
use anchorite_wire::fixed::Hex;
use anchorite_wire::text::quoted;

use super::background::Served;
use super::call::{Call, Cancelled, ClientLink, Finished, Requester};
use super::{CallEndpoint, CallReply, CallRequest, Dispatcher, Unavailable};
use crate::gate::{NoResult, NotStarted, Opened, ResultForm};
use crate::memory::bounds::reply_bytes;
use crate::refusal::Refusal;
use crate::rules::{PLAN_TOOL, STATUS_TOOL};

/// What is left to do for a call that has been prepared.
enum Prepared {
    /// Its memory is reserved, and its tool can be started.
    ToRun,
    /// The gateway has answered it with this text, and no tool runs.
    Answered(String),
}

impl Dispatcher {
    /// Serves a call, and returns its reply once its record is durable. Dropping the future cancels the call,
    /// unless it has become pending.
    ///
    /// A [`Refusal`] means that the call was turned away with no record, and so has no receipt.
    pub async fn call(
        self: &Rc<Self>,
        request: CallRequest<'_>,
    ) -> Result<Result<CallReply, Refusal>, Unavailable> {
        let cancelled = pin!(request.cancel.notified());
        // The host can freeze the guest's clock, so expiry is judged by a time that is newer than the call.
        if self.depends_on_time(&request) {
            self.journal.refresh().await?;
        }
        let (opened, mut salts) = match self.open(&request).await? {
            Ok(opened) => opened,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let mut call = Call::new(self.clone(), opened.id(), request.cell);
        call.model_route = request.model_route().cloned();
        let (call, finished) = match call.serve(opened, &request, cancelled).await? {
            Served::Ended(ended) => *ended,
            // The call goes on, so this answer needs a record of its own.
            Served::Pending(handle) => {
                let opened;
                (opened, salts) = match self.open(&request).await? {
                    Ok(opened) => opened,
                    Err(refusal) => {
                        let goes_on =
                            format!("the call itself is pending, under the handle {handle}");
                        return Ok(Err(refusal.because(goes_on)));
                    }
                };
                let mut answer = Call::new(self.clone(), opened.id(), request.cell);
                answer.asks_after = Some(handle);
                let pending = Err(self.still_pending(request.cell, handle));
                let finished = answer.end_with(|gate| gate.end_unstarted(opened, pending)).await?;
                (answer, finished)
            }
        };
        self.keep_first_result(&request, &finished);
        let handle = call.asks_after;
        // A refusal that takes the place of a provider's reply tells nothing of it.
        let is_providers = matches!(finished.form, ResultForm::Completion(_));
        let headers = if is_providers { call.reply_headers.take() } else { Vec::new() };
        let mut lease = call.into_lease();

        let Finished { mut ended, form, record } = finished;
        if let (Some(lease), None) = (&mut lease, request.relay()) {
            ended.text.shrink_to_fit();
            lease.shrink(reply_bytes(ended.text.len()));
        }
        // This is the wait for the broker. A reply cannot be made without the receipt that it returns.
        let receipt = self.journal.receipt(record, salts).await?;
        if let Some(call) = ended.keyed {
            self.decide(|gate| gate.date_key(request.cell, call));
        }
        Ok(Ok(CallReply {
            end: ended.end,
            text: ended.text,
            form,
            headers,
            handle,
            receipt,
            lease,
        }))
    }

    async fn open(
        &self,
        request: &CallRequest<'_>,
    ) -> Result<Result<(Opened, Salts), Refusal>, Unavailable> {
        self.journal.room().await?;
        let salt = || Hex(random(&*self.runtime));
        let salts = Salts { arguments: salt(), result: salt(), effects: salt() };
        let arguments = request.arguments.as_bytes();
        let opened = self.decide(|gate| gate.open(request.cell, request.tool, arguments, salts));
        if opened.is_err() {
            // The refusal tells of the cell's status, which must be durable before anyone hears of it.
            self.journal.flush().await?;
        }
        Ok(opened.map(|opened| (opened, salts)))
    }

    fn depends_on_time(&self, request: &CallRequest<'_>) -> bool {
        let cell_expires =
            self.gate().cell(request.cell).is_some_and(|cell| cell.terms().expires.is_some());
        cell_expires || self.signer_expires(request.tool)
    }
}

impl Call {
    /// Takes an agent's call from being opened to its end, or until it is pending.
    async fn serve(
        mut self,
        opened: Opened,
        request: &CallRequest<'_>,
        mut cancelled: Cancelled<'_>,
    ) -> Result<Served, Unavailable> {
        let prepared = cancel_on(&mut cancelled, self.prepare(&opened, request)).await;
        let can_be_pending = self.dispatcher.rules.pending_seconds.is_some()
            && matches!(request.endpoint, CallEndpoint::Tools);
        let (opened, result) = match prepared.unwrap_or(Err(NoResult::Cancelled)) {
            Ok(Prepared::ToRun) => match self.dispatcher.decide(|gate| gate.start(opened)) {
                Ok(started) if can_be_pending => {
                    return self.run_or_detach(started, request, cancelled).await;
                }
                Ok(started) => {
                    let client = ClientLink { waiting: request.waiting, relay: request.relay() };
                    let arguments = request.arguments.into();
                    let finished = self.run_to_end(started, arguments, client, cancelled).await?;
                    return Ok(Served::Ended(Box::new((self, finished))));
                }
                Err(NotStarted { call, refusal }) => (call, Err(refusal.into())),
            },
            Ok(Prepared::Answered(text)) => (opened, Ok(text)),
            Err(stop) => (opened, Err(stop)),
        };
        let finished = self.end_with(|gate| gate.end_unstarted(opened, result)).await?;
        Ok(Served::Ended(Box::new((self, finished))))
    }

    /// Does all that comes before the call's start, and so uses none of the cell's budget.
    async fn prepare(
        &mut self,
        opened: &Opened,
        request: &CallRequest<'_>,
    ) -> Result<Prepared, NoResult> {
        let rules = &self.dispatcher.rules;
        let is_model = |tool: usize| rules.is_model(&rules.tools[tool]);
        if matches!(request.endpoint, CallEndpoint::Models(..))
            && !rules.tool_index(request.tool).is_some_and(is_model)
        {
            let message = format!("the project declares no model {}", quoted(request.tool));
            return Err(Refusal::new(Rule::Unknown, message).into());
        }
        if request.tool == STATUS_TOOL {
            return Ok(Prepared::Answered(self.dispatcher.describe_cell(request.cell)));
        }
        if request.tool == PLAN_TOOL && rules.relies_on_trust {
            let planned = self.dispatcher.decide(|gate| gate.plan(opened, request.arguments));
            return Ok(Prepared::Answered(planned?));
        }
        if let Some(text) = self.answer_if_kept(opened, request).await? {
            return Ok(Prepared::Answered(text));
        }
        if let Some(key) = request.idempotency_key
            && let Some(text) = Box::pin(self.answer_if_repeated(opened, request, key)).await?
        {
            return Ok(Prepared::Answered(text));
        }
        let tool = self.dispatcher.decide(|gate| gate.tool_to_start(opened))?;
        self.reserve_memory(tool, request.arguments, Requester::Agent).await?;
        Ok(Prepared::ToRun)
    }
}
