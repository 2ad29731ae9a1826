//! Has the HTTPS client's replies draw on the memory of the call that asked.

use std::cell::Cell;
use std::rc::Rc;

use anchorite_dispatch::memory::ExchangeMemory;
use anchorite_egress::ReplyMemory;
use anchorite_machine::Task;

/// The memory of one call, which can take several requests, as it does with an upstream server.
pub(crate) struct CallersMemory {
    exchange: Rc<ExchangeMemory>,
    /// The most that a reply has been seen to hold.
    largest: Cell<usize>,
    /// The room for an earlier reply, which the caller may have kept.
    for_earlier: Cell<usize>,
}

impl CallersMemory {
    pub(crate) fn new(exchange: Rc<ExchangeMemory>) -> Rc<Self> {
        Rc::new(Self { exchange, largest: Cell::new(0), for_earlier: Cell::new(0) })
    }
}

impl ReplyMemory for CallersMemory {
    fn refill(&self) -> Task<'_> {
        Box::pin(self.exchange.refill())
    }

    fn release_all_but(&self, buffered: usize) {
        self.largest.update(|largest| largest.max(buffered));
        self.exchange.release_all_but(self.for_earlier.get().saturating_add(buffered));
    }

    fn release_between_replies(&self) {
        // A reply's last part may have doubled its buffer.
        self.for_earlier.set(self.largest.get().saturating_mul(2));
        self.release_all_but(0);
    }
}
