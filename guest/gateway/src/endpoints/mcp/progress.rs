//! Turns a response into a stream of events while its call waits for an approver.

use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anchorite_machine::Task;
use anchorite_mcp::HANDLE_HEADER;
use anchorite_mcp::sse::{EVENT_STREAM, write_comment, write_event};
use hyper::header::HeaderValue;

use super::exchange::{AwaitedApproval, McpAnswer, McpExchange};
use crate::http::outgoing::{Chunk, ChunkSource, OutgoingBody};
use crate::http::response::{Response, response};

/// The first interval between events. It is short for clients with a short time limit, and then doubles.
const FIRST_INTERVAL: Duration = Duration::from_millis(500);
/// This is well inside the time after which clients give up on a silent request.
const LONGEST_INTERVAL: Duration = Duration::from_secs(5);

/// Reports progress until `answering` finishes. Closing the stream drops that, which withdraws the call
/// unless it has become pending.
pub(crate) fn stream(exchange: Rc<McpExchange>, answering: Task<'static, McpAnswer>) -> Response {
    // With this, a client that loses the stream can still find its call.
    let is_kept = exchange.gateway.dispatcher.rules.pending_seconds.is_some();
    let handle = exchange.first_intent.get().filter(|_| is_kept).map(ToString::to_string);
    let events = ProgressEvents {
        exchange,
        answering: Some(answering),
        timer: Box::pin(async {}),
        interval: FIRST_INTERVAL,
        sent: 0,
    };
    let mut response = response(200, EVENT_STREAM, OutgoingBody::stream(events));
    if let Some(handle) = handle.and_then(|handle| HeaderValue::try_from(handle).ok()) {
        response.headers_mut().insert(HANDLE_HEADER, handle);
    }
    response
}

struct ProgressEvents {
    exchange: Rc<McpExchange>,
    /// It is `None` once the answer has been sent.
    answering: Option<Task<'static, McpAnswer>>,
    /// It finishes when the next event is due.
    timer: Task<'static>,
    interval: Duration,
    sent: u64,
}

impl ChunkSource for ProgressEvents {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Vec<Chunk>>> {
        let Some(answering) = &mut self.answering else { return Poll::Ready(None) };
        if let Poll::Ready(McpAnswer { mut chunks, .. }) = answering.as_mut().poll(context) {
            self.answering = None;
            // An answer has no line breaks, so it becomes an event without being copied.
            chunks.insert(0, Chunk::new("data: "));
            chunks.push(Chunk::new("\n\n"));
            return Poll::Ready(Some(chunks));
        }
        ready!(self.timer.as_mut().poll(context));
        self.timer = self.exchange.gateway.machine.sleep(self.interval);
        self.interval = self.interval.saturating_mul(2).min(LONGEST_INTERVAL);
        self.sent = self.sent.saturating_add(1);
        Poll::Ready(Some(vec![Chunk::new(self.progress_event())]))
    }
}

impl ProgressEvents {
    /// A client that gave no progress token gets a comment, which only keeps its connection alive.
    fn progress_event(&self) -> Vec<u8> {
        let mut event = Vec::new();
        if let Some(AwaitedApproval { intent, progress_token: Some(token) }) =
            &*self.exchange.approval.borrow()
        {
            let progress = self.sent;
            let message = if self.exchange.gateway.dispatcher.gate().is_decided(*intent) {
                "waiting".into()
            } else {
                format!("waiting for approval {intent}")
            };
            let notification = format!(
                r#"{{"jsonrpc":"2.0","method":"notifications/progress","params":{{"progressToken":{token},"progress":{progress},"message":"{message}"}}}}"#
            );
            write_event(notification.as_bytes(), &mut event);
        } else {
            write_comment(b"waiting for approval", &mut event);
        }
        event
    }
}
