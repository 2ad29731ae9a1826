//! The memory of a request that is on its way, and of its reply.
//!
//! A reply takes memory as a tool does. Each part of it is taken in under the call's whole bound, and while it
//! waits for the next, it holds only what has come. So the reply that grew last can always finish, and the
//! others wait with their servers held back by TCP.

use std::cell::Cell;

use super::pool::MemoryLease;

/// A call's lease, for as long as one of its requests lasts. That can be longer than the call does.
pub struct ExchangeMemory {
    /// The limit on a model's whole reply, and on each of its events.
    pub model_bytes: usize,
    pub(super) lease: Option<MemoryLease>,
    /// What the call held when the request left.
    at_start: usize,
    /// What has been read of the reply, and not yet passed on.
    buffered: Cell<usize>,
    /// What a stream remembers, and the events that its client has yet to read.
    relayed: Cell<usize>,
    is_filled: Cell<bool>,
}

impl ExchangeMemory {
    pub(super) fn new(lease: Option<MemoryLease>, model_bytes: usize) -> Self {
        let at_start = lease.as_ref().map_or(0, MemoryLease::bytes);
        let (buffered, relayed, is_filled) = Default::default();
        Self { model_bytes, lease, at_start, buffered, relayed, is_filled }
    }

    /// Waits until the call has its whole bound. What it holds itself never delays that.
    pub async fn refill(&self) {
        if let Some(lease) = &self.lease {
            lease.refill().await;
        }
        self.is_filled.set(true);
    }

    /// Gives back the room for the rest of the reply, of which `buffered` bytes are at hand.
    pub fn release_all_but(&self, buffered: usize) {
        self.buffered.set(buffered);
        self.release_unused();
    }

    /// Gives back the room for the rest of the reply.
    pub(crate) fn release_unused(&self) {
        self.is_filled.set(false);
        if let Some(lease) = &self.lease {
            lease.release_all_but(self.at_start + self.buffered.get() + self.relayed.get());
        }
    }

    /// The stream's relay now holds `bytes`. That may rise only after a refill.
    pub(crate) fn holds_relayed(&self, bytes: usize) {
        self.relayed.set(bytes);
        if !self.is_filled.get() {
            self.release_unused();
        }
    }
}
