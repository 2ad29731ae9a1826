//! The guest's end of the log: what is appended, what is on its way to the broker, and what is durable.

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use anchorite_audit::group::{Place, Writer};
use anchorite_audit::link::{self, Ack, Request};
use anchorite_audit::receipt::{BATCH, Batch, Receipt, Salts};
use anchorite_audit::record::Record;
use anchorite_machine::{Runtime, random, within, yield_now};
use anchorite_wire::Time;
use anchorite_wire::fixed::{Digest, Hex};
use anchorite_wire::keys::SecretKey;
use tokio::sync::Notify;

use crate::gate::{Clock, Entry};

/// How long the broker may be silent before calls fail.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// The heap for groups: the backlog, one call's writes on top, and a copy of both while they are sealed.
pub const JOURNAL_BYTES: usize = 24 << 20;

/// Work waits while this many bytes are not yet durable.
const BACKLOG_BYTES: usize = 1 << 20;
/// One group is written while the next travels. More would only make groups smaller.
const IN_FLIGHT: usize = 2;
/// How long entries that nobody waits for may stay unsent. Most are soon followed by the end of their call.
const LINGER: Duration = Duration::from_millis(20);
/// A group takes in further calls, as long as they keep ending, until this many wait for it.
const GATHER: usize = 2 * BATCH;

pub struct Journal {
    runtime: Rc<dyn Runtime>,
    key: Rc<SecretKey>,
    inner: RefCell<Inner>,
    /// There may be something to send.
    appended: Notify,
    /// The broker answered, or has been silent too long.
    progress: Notify,
    /// Likewise, for those who hold a ticket, by its number: an answer wakes no one who waits for the next.
    tickets: [Notify; IN_FLIGHT + 1],
}

/// The number of requests that must be acknowledged for something to be durable.
#[derive(Clone, Copy)]
pub struct Ticket(u64);

/// The makings of a receipt.
pub struct Promise {
    record: Record,
    batch: Rc<Leaves>,
    index: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the broker is not answering, so nothing can be made durable; if this request had begun, it may yet take effect"
)]
pub struct Unavailable;

struct Inner {
    writer: Writer,
    /// Framed requests, oldest first, each group with the hash of the head that it makes.
    unacknowledged: VecDeque<(Rc<Vec<u8>>, Option<Digest>)>,
    /// How many of those this connection has been given.
    sent: usize,
    acknowledged: u64,
    tick_wanted: bool,
    /// How many wait for what is not yet sealed.
    waiting: usize,
    head: Digest,
    /// The broker's time, and the uptime at which it came.
    time: (Time, Duration),
    stalled: bool,
    open_batch: Option<Rc<Leaves>>,
    unsigned: Vec<Rc<Leaves>>,
}

#[derive(Default)]
struct Leaves {
    leaves: RefCell<Vec<Digest>>,
    signed: OnceCell<Batch>,
}

impl Journal {
    pub fn new(
        runtime: Rc<dyn Runtime>,
        key: Rc<SecretKey>,
        writer: Writer,
        time: Time,
    ) -> Rc<Self> {
        let inner = Inner {
            head: writer.head().checkpoint.chain,
            writer,
            unacknowledged: VecDeque::new(),
            sent: 0,
            acknowledged: 0,
            tick_wanted: false,
            waiting: 0,
            time: (time, runtime.uptime()),
            stalled: false,
            open_batch: None,
            unsigned: Vec::new(),
        };
        Rc::new(Self {
            runtime,
            key,
            inner: RefCell::new(inner),
            appended: Notify::new(),
            progress: Notify::new(),
            tickets: Default::default(),
        })
    }

    pub fn clock(&self) -> Clock {
        let (trusted, at) = self.inner.borrow().time;
        let since = u64::try_from(self.runtime.uptime().saturating_sub(at).as_millis())
            .unwrap_or(Time::MAX);
        Clock { trusted, estimate: trusted.saturating_add(since) }
    }

    /// The hash of the durable head.
    pub fn head(&self) -> Digest {
        self.inner.borrow().head
    }

    /// Appends entries to one group, and returns the last record with its leaf.
    pub fn append(&self, entries: impl Iterator<Item = Entry>) -> Option<(Record, Digest)> {
        let (writer, mut last) = (&mut self.inner.borrow_mut().writer, None);
        let was_empty = writer.unsealed() == 0;
        for entry in entries {
            match entry {
                Entry::Change(change) => writer.change(&change),
                Entry::Record(mut record) => {
                    record.blind = Hex(random(&*self.runtime));
                    let leaf = writer.record(&record);
                    last = Some((record, leaf));
                }
            }
        }
        if was_empty && writer.unsealed() > 0 {
            self.appended.notify_one();
        }
        last
    }

    /// Puts a record that has just been appended into a batch of receipts.
    pub fn promise(&self, (record, leaf): (Record, Digest)) -> Promise {
        let inner = &mut *self.inner.borrow_mut();
        inner.open_batch.take_if(|batch| batch.leaves.borrow().len() == BATCH);
        let batch = inner.open_batch.get_or_insert_with(|| {
            inner.unsigned.push(Rc::default());
            inner.unsigned[inner.unsigned.len() - 1].clone()
        });
        batch.leaves.borrow_mut().push(leaf);
        Promise { record, index: batch.leaves.borrow().len() - 1, batch: batch.clone() }
    }

    /// Waits until the promised record is durable. It must be called before anything else is awaited.
    pub async fn keep(&self, promise: Promise, salts: Salts) -> Result<Receipt, Unavailable> {
        self.durable(self.ticket()).await?;
        Ok(self.sign(&promise.batch).receipt(promise.index, promise.record, salts))
    }

    /// Covers everything appended so far.
    pub fn ticket(&self) -> Ticket {
        let inner = self.inner.borrow();
        Ticket(inner.sealed() + u64::from(inner.has_news()))
    }

    pub async fn durable(&self, Ticket(requests): Ticket) -> Result<(), Unavailable> {
        if requests > self.inner.borrow().sealed() {
            self.hurry();
        }
        self.wait(self.bell(requests), |inner| inner.acknowledged >= requests).await
    }

    /// Waits for a word from the broker that it spoke after this moment, which also shows that this VM
    /// has not been fenced.
    pub async fn refresh(&self) -> Result<(), Unavailable> {
        self.inner.borrow_mut().tick_wanted = true;
        self.durable(self.ticket()).await
    }

    /// Seals what has been appended, and returns where the log then ends.
    pub fn cut(&self) -> Place {
        let inner = &mut *self.inner.borrow_mut();
        if inner.has_news() {
            inner.seal(&self.key);
            // It is news no longer, so no acknowledgement would wake the sender for it.
            self.appended.notify_one();
        }
        inner.writer.place()
    }

    /// The size of the log since the snapshot that this boot began with.
    pub fn bytes(&self) -> u64 {
        self.inner.borrow().writer.bytes()
    }

    pub async fn grown_to(&self, bytes: u64) {
        while self.bytes() < bytes {
            self.progress.notified().await;
        }
    }

    /// Waits until more may be appended.
    pub async fn room(&self) -> Result<(), Unavailable> {
        let has_room = |inner: &Inner| {
            let sealed: usize = inner.unacknowledged.iter().map(|(frame, _)| frame.len()).sum();
            !inner.stalled && sealed + inner.writer.unsealed() < BACKLOG_BYTES
        };
        if has_room(&self.inner.borrow()) {
            return Ok(());
        }
        self.hurry();
        self.wait(&self.progress, has_room).await
    }

    /// The next frame for the broker. A group costs two signatures and a flush, so it is sealed no
    /// sooner than it must be.
    pub async fn next_frame(&self) -> Rc<Vec<u8>> {
        loop {
            if let Some(frame) = self.inner.borrow_mut().next_frame() {
                return frame;
            }
            if !self.inner.borrow().may_seal() {
                self.appended.notified().await;
                continue;
            }
            within(&*self.runtime, LINGER, self.gather()).await;
            let inner = &mut *self.inner.borrow_mut();
            if inner.may_seal() {
                inner.seal(&self.key);
            }
        }
    }

    /// Signs the receipts of the groups that are on their way, so that their replies need not wait for it.
    pub fn sign_receipts(&self) {
        let mut inner = self.inner.borrow_mut();
        let closed = inner.unsigned.len() - usize::from(inner.open_batch.is_some());
        inner.unsigned.drain(..closed).for_each(|batch| _ = self.sign(&batch));
    }

    pub fn acknowledge(&self, Ack { requests, time, .. }: Ack) -> Result<(), &'static str> {
        let inner = &mut *self.inner.borrow_mut();
        inner.sent = inner
            .sent
            .checked_sub(requests)
            .ok_or("the broker acknowledged more than it was sent")?;
        inner.head = inner
            .unacknowledged
            .drain(..requests)
            .filter_map(|(_, head)| head)
            .next_back()
            .unwrap_or(inner.head);
        for _ in 0..requests {
            inner.acknowledged += 1;
            self.bell(inner.acknowledged).notify_waiters();
        }
        inner.time = (time.max(inner.time.0), self.runtime.uptime());
        inner.stalled = false;
        self.progress.notify_waiters();
        if inner.has_news() {
            self.appended.notify_one();
        }
        Ok(())
    }

    /// A new connection gets every unacknowledged request again.
    pub fn reconnected(&self) {
        self.inner.borrow_mut().sent = 0;
    }

    /// Finishes once the broker has owed an answer for [`PATIENCE`]. Until it gives one, all waits fail.
    pub async fn stall(&self) {
        const CHECKS: u32 = 6;
        let (mut owed_since, mut checks) = (None, 0);
        while checks < CHECKS {
            self.runtime.sleep(PATIENCE / CHECKS).await;
            let acknowledged = self.inner.borrow().acknowledged;
            let owed = (self.ticket().0 > acknowledged).then_some(acknowledged);
            checks = if owed.is_some() && owed == owed_since { checks + 1 } else { 0 };
            owed_since = owed;
        }
        self.inner.borrow_mut().stalled = true;
        self.tickets.iter().chain([&self.progress]).for_each(Notify::notify_waiters);
    }

    fn hurry(&self) {
        self.inner.borrow_mut().waiting += 1;
        self.appended.notify_one();
    }

    /// Waits until someone waits for the open group, and then for as long as others keep coming.
    async fn gather(&self) {
        let (waiting, mut seen) = (|| self.inner.borrow().waiting, 0);
        while waiting() == 0 && self.inner.borrow().may_seal() {
            self.appended.notified().await;
        }
        while (seen + 1..GATHER).contains(&waiting()) {
            seen = waiting();
            // A request that has arrived is read in one round, and run in the next.
            yield_now().await;
            yield_now().await;
        }
    }

    fn bell(&self, ticket: u64) -> &Notify {
        &self.tickets[usize::try_from(ticket).unwrap_or(0) % self.tickets.len()]
    }

    async fn wait(&self, bell: &Notify, done: impl Fn(&Inner) -> bool) -> Result<(), Unavailable> {
        while !done(&self.inner.borrow()) {
            if self.inner.borrow().stalled {
                return Err(Unavailable);
            }
            bell.notified().await;
        }
        Ok(())
    }

    fn sign<'a>(&self, batch: &'a Leaves) -> &'a Batch {
        batch.signed.get_or_init(|| {
            Batch::sign(batch.leaves.take(), &self.key, || Hex(random(&*self.runtime)))
        })
    }
}

impl Inner {
    fn has_news(&self) -> bool {
        self.tick_wanted || self.writer.unsealed() > 0
    }

    fn sealed(&self) -> u64 {
        self.acknowledged + self.unacknowledged.len() as u64
    }

    fn may_seal(&self) -> bool {
        self.sent == self.unacknowledged.len() && self.sent < IN_FLIGHT && self.has_news()
    }

    fn seal(&mut self, key: &SecretKey) {
        let group = (self.writer.unsealed() > 0).then(|| Box::new(self.writer.seal(key)));
        let head = group.as_ref().map(|group| group.checkpoint.chain);
        let frame = link::frame(&group.map_or(Request::Tick, Request::Append));
        self.unacknowledged.push_back((Rc::new(frame), head));
        (self.tick_wanted, self.waiting, self.open_batch) = (false, 0, None);
    }

    fn next_frame(&mut self) -> Option<Rc<Vec<u8>>> {
        let (frame, _) = self.unacknowledged.get(self.sent)?;
        self.sent += 1;
        Some(frame.clone())
    }
}
