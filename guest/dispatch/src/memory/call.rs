//! The memory of one call.
//!
//! A call reserves the most that it can need before it starts. When it waits for other work or for a person, it
//! gives back what it is not using, and it takes all of it again before its tool runs another step. So a waiting call costs
//! little, and a running one never finds the heap full.

use std::cell::Cell;

use anchorite_wire::limits::PAYLOAD_BYTES;

use super::bounds::reply_bytes;
use super::exchange::ExchangeMemory;
use super::pool::MemoryLease;

/// A call's lease, and how much of it is in use.
#[derive(Default)]
pub(crate) struct CallMemory {
    /// None until it has been reserved.
    lease: Option<MemoryLease>,
    /// The limit on a model's reply that it was reserved for.
    model_bytes: usize,
    /// The copy of the arguments that is kept in case the call is run again.
    arguments: Cell<usize>,
    /// The sandbox or the output: whichever the call has now.
    work: Cell<usize>,
}

/// What a call waits for. It keeps room for whatever that will bring.
#[derive(Clone, Copy)]
pub(crate) enum Awaiting {
    /// Its turn, or a person.
    Nothing,
    /// The result of a call that it started.
    Child,
    /// The reply to a request that takes this many bytes. The reply finds its own room as it arrives.
    Server(usize),
}

impl CallMemory {
    pub(crate) fn new(lease: MemoryLease) -> Self {
        Self { lease: Some(lease), ..Self::default() }
    }

    /// For a call that may send a model `model_bytes`, and get as much back.
    pub(crate) fn for_model_bytes(self, model_bytes: usize) -> Self {
        Self { model_bytes, ..self }
    }

    pub(crate) fn keeps_arguments(&self, arguments: &[u8]) {
        self.arguments.set(arguments.len());
    }

    /// The call's sandbox now takes `bytes`.
    pub(crate) fn holds_sandbox(&self, bytes: usize) {
        self.work.set(bytes);
    }

    /// The call has dropped its sandbox, and has this output to reply with.
    pub(crate) fn holds_output(&self, output: &[u8]) {
        self.work.set(reply_bytes(output.len()));
    }

    /// Gives back what the call does not need while it waits. The gate holds `in_gate` bytes for it.
    pub(crate) fn release_unused(&self, in_gate: usize, awaiting: Awaiting) {
        let arriving = match awaiting {
            Awaiting::Nothing => 0,
            Awaiting::Child => PAYLOAD_BYTES,
            Awaiting::Server(request) => request,
        };
        if let Some(lease) = &self.lease {
            lease.release_all_but(self.arguments.get() + self.work.get() + in_gate + arriving);
        }
    }

    /// Waits until the call again has all that it reserved.
    pub(crate) async fn refill(&self) {
        if let Some(lease) = &self.lease {
            lease.refill().await;
        }
    }

    /// Moves what the call has now to one of its requests.
    pub(crate) fn lend(&self) -> ExchangeMemory {
        ExchangeMemory::new(self.lease.as_ref().map(MemoryLease::hand_over), self.model_bytes)
    }

    /// Takes over what a request that has ended still holds.
    pub(crate) fn take_back(&self, exchange: &ExchangeMemory) {
        if let Some((lease, lent)) = self.lease.as_ref().zip(exchange.lease.as_ref()) {
            lease.take_back(lent);
            self.work.set(lease.bytes());
        }
    }

    /// Takes the lease from a call that has ended, for its reply to keep.
    pub(crate) fn take_lease(&mut self) -> Option<MemoryLease> {
        self.lease.take()
    }
}
