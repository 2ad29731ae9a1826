//! A virtio queue of buffers in the shared pool. Every id that the device returns is checked.

use std::sync::atomic::{Ordering, fence};

use virtio_drivers::queue::VirtQueue;
use virtio_drivers::transport::Transport;

use crate::error::Fatal;
use crate::shared_pool::{SharedBuffer, SharedPool};

/// Whether the device writes a buffer, or reads it. The values number a network card's queues.
#[derive(Clone, Copy)]
pub(super) enum Direction {
    Receive = 0,
    Send = 1,
}

/// The start of a buffer, as the device is given it.
#[derive(Clone, Copy)]
pub(super) struct Loan {
    pub buffer: SharedBuffer,
    pub length: usize,
    /// How much of it the first descriptor covers. A second covers the rest, if there is any.
    pub first: usize,
    pub direction: Direction,
}

/// One of a device's queues.
pub(super) struct Queue<const SIZE: usize> {
    ring: VirtQueue<SharedPool, SIZE>,
    number: u16,
    /// What is behind each id that the device holds.
    lent: [Option<Loan>; SIZE],
    /// Whether buffers were added since the device was last told.
    needs_notifying: bool,
}

/// Runs `halt` with the device's interrupts on. It does not if a buffer has come `incoming`, or if the
/// caller `wants_room` to send and has some: an `idle` buffer, or one that `outgoing` has returned.
pub(super) fn halt_if_idle<const IN: usize, const OUT: usize>(
    incoming: &mut Queue<IN>,
    outgoing: &mut Queue<OUT>,
    idle: &[SharedBuffer],
    wants_room: bool,
    halt: &mut dyn FnMut(),
) {
    incoming.ring.set_dev_notify(true);
    outgoing.ring.set_dev_notify(wants_room);
    // The device must see the request before we look, or a wake-up could be lost.
    fence(Ordering::SeqCst);
    let has_room = || !idle.is_empty() || outgoing.ring.can_pop();
    if !(incoming.ring.can_pop() || wants_room && has_room()) {
        halt();
    }
    incoming.ring.set_dev_notify(false);
    outgoing.ring.set_dev_notify(false);
}

impl Loan {
    /// The first `length` bytes of `buffer`, in one descriptor.
    pub(super) fn whole(buffer: SharedBuffer, length: usize, direction: Direction) -> Self {
        Self { buffer, length, first: length, direction }
    }

    /// Calls `work` with the slices that the device reads, and those that it writes.
    ///
    /// # Safety
    /// The slices must be used only for their addresses and lengths.
    #[inline]
    unsafe fn with_slices<T>(
        self,
        work: impl for<'a> FnOnce(&'a [&'a [u8]], &'a mut [&'a mut [u8]]) -> T,
    ) -> T {
        // SAFETY: the caller's promise is the same.
        let (first, rest) = unsafe { self.buffer.for_queue(self.length) }.split_at_mut(self.first);
        match (self.direction, rest.is_empty()) {
            (Direction::Receive, true) => work(&[], &mut [first]),
            (Direction::Receive, false) => work(&[], &mut [first, rest]),
            (Direction::Send, true) => work(&[first], &mut []),
            (Direction::Send, false) => work(&[first, rest], &mut []),
        }
    }
}

impl<const SIZE: usize> Queue<SIZE> {
    /// Sets up one of a network card's two queues.
    pub(super) fn new(transport: &mut impl Transport, direction: Direction) -> Result<Self, Fatal> {
        Self::numbered(transport, direction as u16).ok_or(Fatal::NicRefusedSetUp)
    }

    /// Sets up the queue with this `number`, unless the device has none that is large enough.
    pub(super) fn numbered(transport: &mut impl Transport, number: u16) -> Option<Self> {
        let mut ring = VirtQueue::new(transport, number, false, false).ok()?;
        ring.set_dev_notify(false);
        Some(Self { ring, number, lent: [None; SIZE], needs_notifying: false })
    }

    /// Lends a network card the first `length` bytes of `buffer`.
    pub(super) fn give(&mut self, buffer: SharedBuffer, length: usize) {
        let receives = self.number == Direction::Receive as u16;
        let direction = if receives { Direction::Receive } else { Direction::Send };
        self.lend(Loan::whole(buffer, length, direction));
    }

    /// Adds a buffer, which the device learns of at the next [`Self::notify`].
    #[inline]
    pub(super) fn lend(&mut self, loan: Loan) {
        // SAFETY: the queue only passes the slices to `SharedPool::share`, and the pool is never freed.
        let id = unsafe { loan.with_slices(|read, written| self.ring.add(read, written)) };
        let id = id.expect("there are descriptors for every buffer");
        // The queue finds ids in its private copy of the descriptors, so the host cannot choose one.
        let slot =
            self.lent.get_mut(usize::from(id)).expect("an id is below the size of its queue");
        *slot = Some(loan);
        self.needs_notifying = true;
    }

    /// The next buffer that the device is done with, and the length that it claims to have written.
    pub(super) fn take_back(&mut self) -> Result<Option<(SharedBuffer, usize)>, Fatal> {
        let Some(id) = self.ring.peek_used() else { return Ok(None) };
        let loan = self.lent.get_mut(usize::from(id)).and_then(Option::take);
        let loan = loan.ok_or(Fatal::NicUnknownBuffer)?;
        // SAFETY: these are the slices that were added under this id.
        let written =
            unsafe { loan.with_slices(|read, written| self.ring.pop_used(id, read, written)) };
        Ok(Some((loan.buffer, written.map_err(|_| Fatal::NicUnknownBuffer)? as usize)))
    }

    pub(super) fn notify(&mut self, transport: &mut impl Transport) {
        if std::mem::take(&mut self.needs_notifying) {
            // The device must see the new buffers before we read whether it wants to be told.
            fence(Ordering::SeqCst);
            if self.ring.should_notify() {
                transport.notify(self.number);
            }
        }
    }
}
