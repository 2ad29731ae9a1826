//! The open group, and the frames that the broker has yet to acknowledge.
//!
//! A frame holds one sealed group, or a *tick*, which asks the broker only for its time. The broker
//! acknowledges frames in order, so counting them is enough to know what is durable.

use std::collections::VecDeque;
use std::rc::Rc;

use anchorite_audit::group::{LogWriter, OpenAnnex};
use anchorite_audit::link::{self, LogRequest};
use anchorite_wire::fixed::Digest;
use anchorite_wire::keys::SecretKey;

use super::receipts::Batches;

/// The most frames on their way. The broker writes one while the next travels, and more would only make
/// groups smaller.
pub(super) const IN_FLIGHT: usize = 2;

pub(super) struct Outbox {
    /// Holds the open group.
    pub(super) writer: LogWriter,
    /// Its annex, in a project with retention.
    pub(super) annex: Option<OpenAnnex>,
    /// Whether a frame is to be sent even if the open group is empty.
    pub(super) wants_tick: bool,
    /// How many tasks wait for the open group.
    pub(super) waiters: usize,
    pub(super) receipts: Batches,
    /// Oldest first.
    unacknowledged: VecDeque<Frame>,
    /// How many of those have been sent on the present connection.
    sent: usize,
    /// How many frames of this boot have been acknowledged.
    acknowledged: u64,
    durable_head: Digest,
}

struct Frame {
    bytes: Rc<Vec<u8>>,
    /// The hash of its group, unless it is a tick.
    head: Option<Digest>,
}

impl Outbox {
    pub(super) fn new(writer: LogWriter) -> Self {
        Self {
            durable_head: writer.head().checkpoint.chain,
            writer,
            annex: None,
            wants_tick: false,
            waiters: 0,
            receipts: Batches::default(),
            unacknowledged: VecDeque::new(),
            sent: 0,
            acknowledged: 0,
        }
    }

    pub(super) fn durable_head(&self) -> Digest {
        self.durable_head
    }

    pub(super) fn frames_acknowledged(&self) -> u64 {
        self.acknowledged
    }

    pub(super) fn frames_sealed(&self) -> u64 {
        self.acknowledged + self.unacknowledged.len() as u64
    }

    /// How many frames must have been acknowledged for everything so far to be durable.
    pub(super) fn frames_needed(&self) -> u64 {
        self.frames_sealed() + u64::from(self.has_unsealed())
    }

    /// Whether there is anything to put into another frame.
    pub(super) fn has_unsealed(&self) -> bool {
        self.wants_tick || self.unsealed() > 0
    }

    /// The size of the open group, with its annex.
    pub(super) fn unsealed(&self) -> usize {
        self.writer.unsealed() + self.annex.as_ref().map_or(0, OpenAnnex::bytes)
    }

    /// The size of all that is not yet durable.
    pub(super) fn bytes(&self) -> usize {
        let sealed: usize = self.unacknowledged.iter().map(|frame| frame.bytes.len()).sum();
        sealed + self.unsealed()
    }

    /// Whether there is something to seal, and it could be sent at once.
    pub(super) fn may_seal(&self) -> bool {
        self.sent == self.unacknowledged.len() && self.sent < IN_FLIGHT && self.has_unsealed()
    }

    /// Makes a frame of the open group, or a tick if that is empty.
    pub(super) fn seal(&mut self, audit_key: &SecretKey) {
        let has_entries = self.unsealed() > 0;
        let request = match &mut self.annex {
            _ if !has_entries => LogRequest::Tick,
            None => LogRequest::Append(self.writer.seal(audit_key).into(), None),
            Some(annex) => {
                let (group, annex) = self.writer.seal_with(annex, audit_key);
                LogRequest::Append(group.into(), Some(annex))
            }
        };
        let head = has_entries.then(|| self.writer.head().checkpoint.chain);
        self.unacknowledged.push_back(Frame { bytes: Rc::new(link::frame(&request)), head });
        self.wants_tick = false;
        self.waiters = 0;
        self.receipts.close();
    }

    /// The oldest frame that has not been sent on the present connection.
    pub(super) fn next_to_send(&mut self) -> Option<Rc<Vec<u8>>> {
        let frame = self.unacknowledged.get(self.sent)?;
        self.sent += 1;
        Some(frame.bytes.clone())
    }

    pub(super) fn send_all_again(&mut self) {
        self.sent = 0;
    }

    /// Drops the oldest `frames`, which are now durable. Returns none if so many have not been sent.
    pub(super) fn acknowledge(&mut self, frames: usize) -> Option<()> {
        self.sent = self.sent.checked_sub(frames)?;
        for frame in self.unacknowledged.drain(..frames) {
            self.durable_head = frame.head.unwrap_or(self.durable_head);
            self.acknowledged += 1;
        }
        Some(())
    }
}
