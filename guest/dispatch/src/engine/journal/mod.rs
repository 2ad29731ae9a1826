//! The guest's end of the log.
//!
//! Entries are appended to an open *group*. The group is sealed, which signs and encrypts it, and is sent to
//! the broker. Its entries are *durable* once the broker has acknowledged it.
//!
//! No reply or request leaves the VM before the entries that it depends on are durable.
//! A call's reply waits in
//! [`Journal::receipt`], and everything else in [`Journal::flush`]. If the broker stays silent, those fail
//! with [`Unavailable`]. The methods that the link to the broker calls are in `sender`.

mod appending;
mod outbox;
mod receipts;
mod sender;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use anchorite_audit::group::{LogWriter, OpenAnnex, Position};
use anchorite_audit::receipt::{Receipt, Salts};
use anchorite_audit::record::Record;
use anchorite_machine::{Runtime, random};
use anchorite_wire::Time;
use anchorite_wire::fixed::{Digest, Hex};
use anchorite_wire::keys::SecretKey;
use tokio::sync::Notify;

use self::outbox::{IN_FLIGHT, Outbox};
pub use self::sender::AcknowledgedTooMuch;
use crate::gate::{Clock, Entry};

/// New work waits while this many bytes are not yet durable.
const BACKLOG_BYTES: usize = 1 << 20;

/// What has been appended to the log, what is on its way to the broker, and what is durable.
pub struct Journal {
    runtime: Rc<dyn Runtime>,
    audit_key: Rc<SecretKey>,
    outbox: RefCell<Outbox>,
    broker_time: Cell<BrokerTime>,
    /// Whether the broker has been silent for too long, and has not answered since.
    is_stalled: Cell<bool>,
    /// Wakes the sender: there may be something to seal or to send.
    to_send: Notify,
    /// The broker has answered, or the journal has stalled.
    answered: Notify,
    /// The same, but for one frame only, so that an answer does not wake those who wait for the next. Few
    /// frames are ever awaited at once, so the signals are used in rotation.
    frame_answered: [Notify; IN_FLIGHT + 1],
}

/// A record that is in the log, and may not be durable yet.
pub struct Appended {
    record: Record,
    /// Its hash in the log's Merkle tree.
    leaf: Digest,
}

/// The broker has been silent for too long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the broker is not answering, so nothing can be made durable; if this request had begun, it may yet take effect"
)]
pub struct Unavailable;

/// The time that the broker last gave.
#[derive(Clone, Copy)]
struct BrokerTime {
    time: Time,
    /// The guest's uptime when it came.
    uptime: Duration,
}

impl Journal {
    /// A journal that goes on where `writer` stands. `time` is the broker's.
    pub fn new(
        runtime: Rc<dyn Runtime>,
        audit_key: Rc<SecretKey>,
        writer: LogWriter,
        time: Time,
    ) -> Rc<Self> {
        Rc::new(Self {
            broker_time: Cell::new(BrokerTime { time, uptime: runtime.uptime() }),
            runtime,
            audit_key,
            outbox: RefCell::new(Outbox::new(writer)),
            is_stalled: Cell::new(false),
            to_send: Notify::new(),
            answered: Notify::new(),
            frame_answered: Default::default(),
        })
    }

    /// Appends entries to the open group, so that they become durable together. Returns the last record.
    pub fn append(&self, entries: impl Iterator<Item = Entry>) -> Option<Appended> {
        let outbox = &mut *self.outbox.borrow_mut();
        let was_empty = outbox.unsealed() == 0;
        let last = outbox.append(entries, &|| Hex(random(&*self.runtime)));
        // What follows an erasure must not be stored under the keys that it destroys.
        let ends_era = outbox.annex.as_ref().is_some_and(OpenAnnex::ends_its_era);
        if ends_era {
            outbox.seal(&self.audit_key);
        }
        if ends_era || (was_empty && outbox.unsealed() > 0) {
            self.to_send.notify_one();
        }
        last
    }

    /// Waits until everything that has been appended so far is durable.
    pub async fn flush(&self) -> Result<(), Unavailable> {
        let frames = self.outbox.borrow().frames_needed();
        if frames > self.outbox.borrow().frames_sealed() {
            self.ask_for_seal();
        }
        self.wait(self.signal_for(frames), |outbox| outbox.frames_acknowledged() >= frames).await
    }

    /// Waits until the record is durable, and returns its signed receipt.
    pub async fn receipt(&self, appended: Appended, salts: Salts) -> Result<Receipt, Unavailable> {
        let place = self.outbox.borrow_mut().receipts.add(appended.leaf);
        self.flush().await?;
        let batch = place.batch.signed(&self.audit_key, &*self.runtime);
        Ok(batch.receipt(place.index, appended.record, salts))
    }

    /// Like [`Self::flush`], but asks the broker even if there is nothing to send. So afterwards the clock is
    /// fresh, and the broker had not yet fenced this VM when this was called.
    pub async fn refresh(&self) -> Result<(), Unavailable> {
        self.outbox.borrow_mut().wants_tick = true;
        self.flush().await
    }

    /// Waits until the backlog is small enough for more to be appended.
    pub async fn room(&self) -> Result<(), Unavailable> {
        let has_room = |outbox: &Outbox| !self.is_stalled.get() && outbox.bytes() < BACKLOG_BYTES;
        if has_room(&self.outbox.borrow()) {
            return Ok(());
        }
        self.ask_for_seal();
        self.wait(&self.answered, has_room).await
    }

    /// The time, as the broker last gave it and as the guest estimates it.
    pub fn clock(&self) -> Clock {
        let BrokerTime { time, uptime } = self.broker_time.get();
        let since = self.runtime.uptime().saturating_sub(uptime).as_millis();
        let estimate = time.saturating_add(u64::try_from(since).unwrap_or(Time::MAX));
        Clock { trusted: time, estimate }
    }

    /// The hash of the last durable group.
    pub fn head(&self) -> Digest {
        self.outbox.borrow().durable_head()
    }

    /// Seals the open group now, and returns where the log then ends. A snapshot begins there.
    pub fn cut(&self) -> Position {
        let outbox = &mut *self.outbox.borrow_mut();
        if outbox.has_unsealed() {
            outbox.seal(&self.audit_key);
            // The sender did not seal this frame, so it must be told that there is one.
            self.to_send.notify_one();
        }
        outbox.writer.position()
    }

    /// The size of the log since the snapshot that this boot began with.
    pub fn bytes(&self) -> u64 {
        self.outbox.borrow().writer.bytes()
    }

    /// Waits until [`Self::bytes`] has reached `bytes`.
    pub async fn grown_to(&self, bytes: u64) {
        while self.bytes() < bytes {
            self.answered.notified().await;
        }
    }

    /// Tells the sender that one more task waits for the open group.
    fn ask_for_seal(&self) {
        self.outbox.borrow_mut().waiters += 1;
        self.to_send.notify_one();
    }

    /// The signal that this many frames have been acknowledged.
    fn signal_for(&self, frames: u64) -> &Notify {
        &self.frame_answered[usize::try_from(frames).unwrap_or(0) % self.frame_answered.len()]
    }

    async fn wait(
        &self,
        signal: &Notify,
        done: impl Fn(&Outbox) -> bool,
    ) -> Result<(), Unavailable> {
        while !done(&self.outbox.borrow()) {
            if self.is_stalled.get() {
                return Err(Unavailable);
            }
            signal.notified().await;
        }
        Ok(())
    }
}
