//! Takes an effect to the gate, and does what the gate rules until there is an answer for the tool.

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use anchorite_audit::record::{End, Rule};
use anchorite_wire::effect::{Answer, Effect, Op};
use anchorite_wire::fixed::Id;

use super::call::{Call, ClientLink, Finished, Requester};
use super::exchange::Exchange;
use crate::gate::{Child, Ended, NoResult, Outbound, Queued, ResultForm, Ruling, Started};
use crate::memory::Awaiting;
use crate::memory::bounds::request_bytes;
use crate::refusal::Refusal;

impl Call {
    /// Has the gate rule on the call's arguments, and waits for a person if they fit no grant.
    pub(super) async fn begin(
        &self,
        call: &Started,
        arguments: &mut Vec<u8>,
        client: ClientLink<'_>,
    ) -> Result<(), NoResult> {
        self.dispatcher.journal.room().await?;
        if let Ruling::Wait(intent) = self.dispatcher.decide(|gate| gate.begin(call, arguments))? {
            self.memory.keeps_arguments(arguments);
            // Only an answer follows an approval of the whole call.
            _ = Box::pin(self.wait_for_approver(call, intent, client)).await?;
        }
        Ok(())
    }

    /// Carries out an effect that a local tool has asked for. A refusal ends the call.
    pub(super) async fn perform(
        &self,
        call: &Started,
        effect: Effect,
        client: ClientLink<'_>,
    ) -> Result<Answer, NoResult> {
        let journal = &self.dispatcher.journal;
        let starts_a_tool = matches!(effect.op, Op::Invoke | Op::Spawn);
        // The broker may not have spoken since yesterday.
        let needs_the_date = effect.op == Op::Pay
            && self.dispatcher.rules.preapprovals.iter().any(|rule| rule.day_total.is_some());
        if needs_the_date || (starts_a_tool && self.dispatcher.signer_expires(&effect.target)) {
            journal.refresh().await?;
        }
        journal.room().await?;
        let ruling = self.dispatcher.decide(|gate| gate.request(call, effect))?;
        // What a local tool fetches is not the call's own result, so it is never streamed to the client.
        let (answer, _) = self.follow(call, ruling, ClientLink { relay: None, ..client }).await?;
        Ok(answer)
    }

    /// Runs a remote tool, whose one effect is to send it its arguments.
    pub(super) async fn forward(
        &self,
        call: &Started,
        arguments: Vec<u8>,
        client: ClientLink<'_>,
    ) -> Result<String, NoResult> {
        self.dispatcher.journal.room().await?;
        let streams = client.relay.is_some();
        let route = self.model_route.clone();
        let ruling =
            self.dispatcher.decide(|gate| gate.forward(call, arguments, streams, route))?;
        let (answer, form) = self.follow(call, ruling, client).await?;
        self.wait_while_paused(call).await?;
        self.form.set(form);
        match answer {
            Answer::Done(bytes) => {
                String::from_utf8(bytes).map_err(|error| NoResult::Failed(error.to_string()))
            }
            Answer::Missing => Ok(String::new()),
            Answer::Failed(text) => Err(NoResult::Failed(text)),
        }
    }

    async fn follow(
        &self,
        call: &Started,
        mut ruling: Ruling,
        client: ClientLink<'_>,
    ) -> Result<(Answer, ResultForm), NoResult> {
        let answer = loop {
            match ruling {
                Ruling::Answer(answer) => break answer,
                Ruling::Wait(intent) => {
                    ruling = self.wait_for_approver(call, intent, client).await?
                }
                Ruling::Queue(queued) => ruling = self.wait_in_queue(call, queued).await?,
                Ruling::Invoke(child) => break self.invoke(call, child, client).await?,
                Ruling::Spawn(child) => break self.spawn(call, child).await?,
                Ruling::Send(outbound) => return self.send(call, outbound, client).await,
            }
        };
        Ok((answer, ResultForm::Text))
    }

    async fn wait_for_approver(
        &self,
        call: &Started,
        intent: Id,
        client: ClientLink<'_>,
    ) -> Result<Ruling, NoResult> {
        let journal = &self.dispatcher.journal;
        self.release_unused_memory(call, Awaiting::Nothing);
        self.dispatcher.signals.call_stopped.notify_waiters();
        // The client hears of the intent only once the log has it.
        journal.flush().await?;
        (client.waiting)(intent);
        let time_left = self.dispatcher.decide(|gate| gate.time_to_decide(intent));
        let time_left = Duration::from_millis(time_left);
        self.wait_for_a_person(time_left, |gate| gate.is_decided(intent)).await;
        let ready = self.resume(call).await;
        journal.room().await?;
        Ok(self.dispatcher.decide(|gate| gate.resolve(intent, ready))?)
    }

    async fn wait_in_queue(&self, call: &Started, queued: Queued) -> Result<Ruling, NoResult> {
        let ready = match self.wait_for_turn(call).await {
            Ok(()) => self.resume(call).await,
            Err(refusal) => Err(refusal),
        };
        self.dispatcher.journal.room().await?;
        Ok(self.dispatcher.decide(|gate| gate.proceed(call, queued, ready))?)
    }

    async fn send(
        &self,
        call: &Started,
        outbound: Outbound,
        client: ClientLink<'_>,
    ) -> Result<(Answer, ResultForm), NoResult> {
        let request = request_bytes(&self.dispatcher.rules, outbound.effect());
        self.release_unused_memory(call, Awaiting::Server(request));
        // No request leaves before its record is durable.
        self.dispatcher.journal.flush().await?;
        let cleared = self.dispatcher.decide(|gate| gate.clear(call, outbound))?;
        let exchange = Exchange::begin(self, call, cleared, client.relay);
        let Some((cleared, mut delivery)) = exchange.finish().await else {
            self.dispatcher.decide(|gate| gate.check_may_go_on(call))?;
            return Err(NoResult::Cancelled);
        };
        let form = delivery.form;
        self.reply_headers.set(std::mem::take(&mut delivery.headers));
        let answer = self.dispatcher.decide(|gate| gate.settle(call, cleared, delivery))?;
        Ok((answer, form))
    }

    /// Runs a child to its end. If this call is cancelled meanwhile, the child is dropped with it.
    async fn invoke(
        &self,
        call: &Started,
        child: Child,
        client: ClientLink<'_>,
    ) -> Result<Answer, NoResult> {
        let Child { call: started, arguments } = child;
        self.release_unused_memory(call, Awaiting::Child);
        let mut child = Self::new(self.dispatcher.clone(), started.id(), self.cell);
        child.waits_long = self.waits_long.clone();
        let finished = match child.reserve_as_child(&started, &arguments).await {
            Ok(()) => {
                let client = ClientLink { relay: None, ..client };
                child.run_to_end(started, arguments, client, pin!(pending())).await?
            }
            Err(refusal) => child.end_with(|gate| gate.stop(started, refusal.into())).await?,
        };
        Ok(answer_for_parent(finished))
    }

    /// Starts a background job. The parent waits for the job's memory, so that no job holds arguments
    /// without it.
    async fn spawn(&self, call: &Started, child: Child) -> Result<Answer, NoResult> {
        let Child { call: started, arguments } = child;
        self.release_unused_memory(call, Awaiting::Child);
        let mut job = Self::new(self.dispatcher.clone(), started.id(), self.cell);
        if let Err(refusal) = job.reserve_as_child(&started, &arguments).await {
            let finished = job.end_with(|gate| gate.stop(started, refusal.into())).await?;
            return Ok(answer_for_parent(finished));
        }
        job.run_in_background(started, arguments);
        Ok(Answer::Done(Vec::new()))
    }

    fn run_in_background(self, started: Started, arguments: Vec<u8>) {
        self.dispatcher.runtime.clone().spawn(Box::pin(async move {
            let nobody = ClientLink { waiting: &|_| (), relay: None };
            // If the broker does not answer, the job is dropped, and so is logged as cancelled.
            _ = self.run_to_end(started, arguments, nobody, pin!(pending())).await;
        }));
    }

    async fn reserve_as_child(&mut self, call: &Started, arguments: &[u8]) -> Result<(), Refusal> {
        let arguments = std::str::from_utf8(arguments)
            .map_err(|_| Refusal::new(Rule::Arguments, "the arguments are not UTF-8"))?;
        self.reserve_memory(call.tool(), arguments, Requester::Parent).await
    }
}

/// A child's failure does not end its parent, which is told the reason.
fn answer_for_parent(Finished { ended: Ended { end, text, .. }, .. }: Finished) -> Answer {
    if end == End::Succeeded { Answer::Done(text.into()) } else { Answer::Failed(text) }
}
