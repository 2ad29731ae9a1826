//! Turns a reply into a stream of events while its call waits for an approver.

use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anchorite_machine::Task;
use anchorite_wire::fixed::Id;
use serde_json::value::RawValue;

use super::{Answer, Exchange};
use crate::body::{Chunk, Outgoing, Source};
use crate::routes::{EVENT_STREAM, Response, reply};

/// Well inside the time after which clients give up on a silent request.
const INTERVAL: Duration = Duration::from_secs(5);
/// The first intervals are short and double, for clients with little patience.
const FIRST_INTERVAL: Duration = Duration::from_millis(500);

pub struct Waiting {
    pub intent: Id,
    pub token: Option<Box<RawValue>>,
}

/// Closing the stream drops `work`, which withdraws the call.
pub fn stream(exchange: Rc<Exchange>, work: Task<'static, Answer>) -> Response {
    let events = Events { exchange, work: Some(work), timer: Box::pin(async {}), sent: 0 };
    reply(200, EVENT_STREAM, Outgoing::stream(events))
}

struct Events {
    exchange: Rc<Exchange>,
    work: Option<Task<'static, Answer>>,
    timer: Task<'static>,
    sent: u64,
}

impl Source for Events {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Vec<Chunk>>> {
        let Some(work) = &mut self.work else { return Poll::Ready(None) };
        if let Poll::Ready(answer) = work.as_mut().poll(context) {
            self.work = None;
            let event = [Chunk::new("data: ", None)]
                .into_iter()
                .chain(answer.chunks)
                .chain([Chunk::new("\n\n", None)]);
            return Poll::Ready(Some(event.collect()));
        }
        ready!(self.timer.as_mut().poll(context));
        let interval = INTERVAL.min(FIRST_INTERVAL * (1 << self.sent.min(4)));
        self.timer = self.exchange.gateway.machine.sleep(interval);
        self.sent += 1;
        let event = match &*self.exchange.waiting.borrow() {
            Some(Waiting { intent, token: Some(token) }) => format!(
                "data: {{\"jsonrpc\":\"2.0\",\"method\":\"notifications/progress\",\"params\":{{\"progressToken\":{token},\
                 \"progress\":{},\"message\":\"waiting for approval {intent}\"}}}}\n\n",
                self.sent
            ),
            _ => ": waiting for approval\n\n".into(),
        };
        Poll::Ready(Some(vec![Chunk::new(event, None)]))
    }
}
