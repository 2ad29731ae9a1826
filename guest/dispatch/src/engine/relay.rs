//! Hands a model's reply to its client as it comes.
//!
//! At first the provider is read no faster than the client reads. The provider can notice that pace. So
//! once the cell's label is too high to write to it, it is read as fast as it sends, and a client that falls
//! too far behind is cut off.

use std::cell::{Cell, RefCell};
use std::task::Waker;

use anchorite_screen::{Finding, Screening};
use tokio::sync::Notify;

use crate::gate::ReplyHeaders;
use crate::memory::bounds::STREAM_BACKLOG_BYTES;

/// The events of a stream that its client has yet to read. The task that polls the call also empties the
/// relay, and is woken when there are more.
#[derive(Default)]
pub struct Relay {
    /// The headers that go to the client before the first event.
    pub headers: Cell<ReplyHeaders>,
    /// The event that tells the client that the stream is whole. It waits here until the call's record is durable.
    pub closing_event: Cell<Vec<u8>>,
    events: RefCell<Vec<u8>>,
    /// The name of the stream's destination, and the screening of its texts. They are kept here so that the
    /// findings survive if the request is dropped.
    screening: RefCell<Option<(String, Screening)>>,
    flow: Cell<Flow>,
    reader: Cell<Option<Waker>>,
    /// The events were taken, or the flow has changed.
    changed: Notify,
}

/// How fast the provider is read. It only ever moves down this list.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Flow {
    #[default]
    AtClientsPace,
    AtProvidersPace,
    /// The client has gone or fallen behind, so further events are dropped.
    Cut,
}

impl Relay {
    /// Adds events for the client, and waits until the provider may be read further.
    pub async fn pass(&self, events: Vec<u8>) {
        self.add(events);
        while self.flow() == Flow::AtClientsPace && !self.is_empty() {
            self.changed.notified().await;
        }
    }

    /// Begins to screen the stream that comes from the destination `source`.
    pub fn start_screening(&self, source: &str, screening: Screening) {
        self.screening.replace(Some((source.into(), screening)));
    }

    /// Screens more of one of the stream's texts.
    pub fn screen(&self, text: u64, piece: &str) {
        if let Some((_, screening)) = &mut *self.screening.borrow_mut() {
            screening.push(text, piece);
        }
    }

    pub(super) fn stop_screening(&self) -> Option<(String, Vec<Finding>)> {
        self.screening.take().map(|(source, screening)| (source, screening.finish()))
    }

    /// Whether the client has taken every event so far.
    pub fn is_empty(&self) -> bool {
        self.events.borrow().is_empty()
    }

    /// Takes the events so far, to send to the client.
    pub fn take(&self) -> Vec<u8> {
        self.changed.notify_waiters();
        self.events.take()
    }

    pub(super) fn flow(&self) -> Flow {
        self.flow.get()
    }

    pub(super) fn advance_to(&self, flow: Flow) {
        self.flow.update(|old| old.max(flow));
        self.changed.notify_waiters();
    }

    pub(super) fn wake_on_events(&self, reader: &Waker) {
        self.reader.set(Some(reader.clone()));
    }

    fn add(&self, events: Vec<u8>) {
        let mut backlog = self.events.borrow_mut();
        if self.flow() == Flow::Cut {
            return;
        } else if backlog.is_empty() {
            *backlog = events;
        } else if backlog.len() + events.len() <= STREAM_BACKLOG_BYTES {
            let room = STREAM_BACKLOG_BYTES - backlog.len();
            backlog.reserve_exact(room);
            backlog.extend(events);
        } else {
            self.advance_to(Flow::Cut);
        }
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}
