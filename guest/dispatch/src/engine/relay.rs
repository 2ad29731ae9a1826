//! Hands a model's reply to its client as it comes.
//!
//! At first the provider is read no faster than the client reads. The provider can notice that pace. So
//! once the cell's label is too high to write to it, it is read as fast as it sends, and a client that falls
//! too far behind is cut off.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Waker;

use anchorite_screen::{Finding, Screening};
use anchorite_wire::text::clip;
use tokio::sync::Notify;

use crate::gate::ReplyHeaders;
use crate::memory::ExchangeMemory;
use crate::memory::bounds::{READ_AHEAD_BYTES, backlog_bytes};

/// Screening copies what it is given, so it gets a long piece this much at a time.
const SCREENED_BYTES: usize = 64 << 10;
/// The heap that a batch takes besides its events: its place in the queue, and the allocator's share.
const BATCH_BYTES: usize = 128;

/// The events of a stream that its client has yet to read. The task that polls the call also empties the
/// relay, and is woken when there are more.
#[derive(Default)]
pub struct Relay {
    batches: RefCell<VecDeque<Vec<u8>>>,
    /// The heap of those, and of the batch that is being sent.
    unsent_bytes: Cell<usize>,
    /// The heap of the batch that was taken last. The reader comes back once it has sent that.
    sending_bytes: Cell<usize>,
    /// What the stream's reader keeps from one event to the next.
    state_bytes: Cell<usize>,
    /// How much text has been screened.
    screened_bytes: Cell<usize>,
    memory: OnceCell<Rc<ExchangeMemory>>,
    /// The headers that go to the client before the first event.
    pub headers: Cell<ReplyHeaders>,
    /// The event that tells the client that the stream is whole. It waits here until the call's record is durable.
    pub closing_event: Cell<Vec<u8>>,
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
        self.update_memory();
        self.memory.get().inspect(|memory| memory.release_unused());
        let is_behind = || !self.is_empty() || self.unsent_bytes.get() > READ_AHEAD_BYTES;
        while self.flow() == Flow::AtClientsPace && is_behind() {
            self.changed.notified().await;
        }
    }

    /// Notes, before a [`Self::pass`], how much heap the stream's reader keeps until the next event.
    pub fn note_state(&self, bytes: usize) {
        self.state_bytes.set(bytes);
    }

    /// Begins to screen the stream that comes from the destination `source`.
    pub fn start_screening(&self, source: &str, screening: Screening) {
        self.screening.replace(Some((source.into(), screening)));
    }

    /// Screens more of one of the stream's texts.
    pub fn screen(&self, text: u64, mut piece: &str) {
        if let Some((_, screening)) = &mut *self.screening.borrow_mut() {
            self.screened_bytes.update(|bytes| bytes.saturating_add(piece.len()));
            while !piece.is_empty() {
                let part = clip(piece, SCREENED_BYTES);
                screening.push(text, part);
                piece = &piece[part.len()..];
            }
        }
    }

    pub(super) fn stop_screening(&self) -> Option<(String, Vec<Finding>)> {
        self.screening.take().map(|(source, screening)| (source, screening.finish()))
    }

    /// Whether the client has taken every event so far.
    pub fn is_empty(&self) -> bool {
        self.batches.borrow().is_empty()
    }

    /// Takes the oldest events, to send to the client. Call it only once those before have been sent.
    pub fn take(&self) -> Vec<u8> {
        self.changed.notify_waiters();
        let batch = self.batches.borrow_mut().pop_front();
        let sent = self.sending_bytes.replace(batch.as_ref().map_or(0, |it| weight(it)));
        self.unsent_bytes.update(|bytes| bytes - sent);
        self.update_memory();
        batch.unwrap_or_default()
    }

    pub(super) fn draw_on(&self, memory: Rc<ExchangeMemory>) {
        _ = self.memory.set(memory);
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

    fn add(&self, mut events: Vec<u8>) {
        if events.is_empty() || self.flow() == Flow::Cut {
            return;
        }
        let unsent = self.unsent_bytes.get() + weight(&events);
        if self.memory.get().is_some_and(|memory| unsent > backlog_bytes(memory.model_bytes)) {
            self.advance_to(Flow::Cut);
        } else {
            events.shrink_to_fit();
            self.batches.borrow_mut().push_back(events);
            self.unsent_bytes.set(unsent);
        }
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }

    fn update_memory(&self) {
        // Screening keeps about one part, in a buffer that doubles.
        let screening = 2 * self.screened_bytes.get().min(SCREENED_BYTES);
        let bytes = self.unsent_bytes.get() + self.state_bytes.get() + screening;
        self.memory.get().inspect(|memory| memory.holds_relayed(bytes));
    }
}

fn weight(batch: &[u8]) -> usize {
    batch.len() + BATCH_BYTES
}
