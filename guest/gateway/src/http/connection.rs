//! What the gateway knows of one client's connection.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use anchorite_wire::fixed::{Digest, Id};
use hyper::header::HeaderValue;
use tokio::sync::Notify;

use super::eviction::{Occupant, Progress, Standing};

/// How often [`ClientConnection::tick`] is called. Counting ticks keeps the clock off a request's path.
pub(crate) const TICK: Duration = Duration::from_secs(5);
/// How long a client may stay anonymous, and how long a body may take to arrive or to leave.
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// A long body has that time for each this many bytes.
const BYTES_PER_TIME_LIMIT: usize = 4 << 20;

/// One connection from an agent, a principal, or a client that has shown no key.
#[derive(Default)]
pub(crate) struct ClientConnection {
    /// The TLS channel binding, which a client's proof of its key must cover.
    pub exporter: Cell<Digest>,
    pub has_made_request: Cell<bool>,
    /// Cancels the call in progress.
    pub cancel: Notify,
    /// What a client names that call by, in `notifications/cancelled`.
    call_name: RefCell<Vec<u8>>,
    login: RefCell<Option<CellLogin>>,
    /// Whether it has shown the key of a principal, or of a cell that had not ended.
    is_authenticated: Cell<bool>,
    progress: Cell<Progress>,
    /// The uptime until which an anonymous client may not be evicted.
    protected_until: Cell<Duration>,
    activity: Cell<Activity>,
    /// How many chunks of replies wait for the client to read them.
    unsent_chunks: Cell<usize>,
    /// The ticks since its activity began, or since it was opened if the client is anonymous.
    ticks: Cell<u32>,
    close: Notify,
}

/// What a connection is doing about a request.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Activity {
    #[default]
    Idle,
    /// It is waiting for the request's body.
    Receiving,
    /// It is waiting for the gateway.
    Working,
}

/// Counts one chunk of a reply as unsent, until it is dropped.
pub(crate) struct UnsentChunk {
    pub connection: Rc<ClientConnection>,
}

/// The last `Authorization` header that opened a cell, which need not be checked again.
struct CellLogin {
    header: HeaderValue,
    cell: Id,
}

impl ClientConnection {
    /// Notes what the connection does next. That restarts its time limit, unless the client is anonymous
    /// or has yet to read an earlier reply.
    pub(crate) fn begin(&self, activity: Activity) {
        self.activity.set(activity);
        if self.is_authenticated() && self.unsent_chunks.get() == 0 {
            self.ticks.set(0);
        }
    }

    /// Notes that `more` bytes of a body have arrived or left, after `before`. Only clients that have shown a key
    /// send or get bodies that are long enough for this to count.
    pub(crate) fn note_progress(&self, before: usize, more: usize) {
        if before.saturating_add(more) / BYTES_PER_TIME_LIMIT > before / BYTES_PER_TIME_LIMIT {
            self.ticks.set(0);
        }
    }

    pub(crate) fn is_authenticated(&self) -> bool {
        self.is_authenticated.get()
    }

    pub(crate) fn set_authenticated(&self) {
        self.is_authenticated.set(true);
    }

    /// The cell that `header` opened, if it is the last header to have opened one here.
    pub(crate) fn cell_opened_by(&self, header: &HeaderValue) -> Option<Id> {
        self.login.borrow().as_ref().filter(|login| login.header == header).map(|login| login.cell)
    }

    /// Keeps a copy of `header`. The original shares hyper's read buffer, and would keep all of it alive.
    pub(crate) fn remember_login(&self, header: &HeaderValue, cell: Id) {
        let copy = HeaderValue::from_bytes(header.as_bytes()).ok();
        self.login.replace(copy.map(|header| CellLogin { header, cell }));
    }

    /// Names the call that is about to start. With no parts, no client can cancel it by name.
    pub(crate) fn name_call(&self, parts: &[&[u8]]) {
        let mut name = self.call_name.borrow_mut();
        name.clear();
        parts.iter().for_each(|part| name.extend_from_slice(part));
    }

    /// Whether its latest call was made by `cell`, and has this name.
    pub(crate) fn has_call(&self, cell: Id, name: &[u8]) -> bool {
        self.cell() == Some(cell) && *self.call_name.borrow() == name
    }

    /// Notes how far an anonymous client has come.
    pub(crate) fn reach(&self, progress: Progress) {
        self.progress.update(|before| before.max(progress));
    }

    pub(crate) fn protect_until(&self, uptime: Duration) {
        self.protected_until.set(uptime);
    }

    /// Describes it for the eviction policy, at the uptime `now`.
    pub(crate) fn occupant(&self, id: u64, now: Duration) -> Occupant {
        let standing = if self.is_authenticated() {
            let is_idle = self.activity.get() == Activity::Idle && self.unsent_chunks.get() == 0;
            Standing::Authenticated { cell: self.cell(), is_idle }
        } else {
            let grace = self.protected_until.get().saturating_sub(now);
            Standing::Anonymous { progress: self.progress.get(), grace }
        };
        Occupant { id, standing, age: self.ticks.get() }
    }

    /// Ages it, and closes it if the client has taken too long to show a key, send a body or read a reply.
    pub(crate) fn tick(&self) {
        self.ticks.update(|ticks| ticks.saturating_add(1));
        let waits_for_client = !self.is_authenticated()
            || self.activity.get() == Activity::Receiving
            || self.unsent_chunks.get() > 0;
        if waits_for_client && TICK.saturating_mul(self.ticks.get()) > TIME_LIMIT {
            self.close();
        }
    }

    /// Tells the connection's task to end.
    pub(crate) fn close(&self) {
        self.close.notify_one();
    }

    /// Finishes once [`Self::close`] has been called.
    pub(crate) fn closed(&self) -> impl Future {
        self.close.notified()
    }

    /// A client with the key of a cell that has ended stays anonymous, and has no cell here.
    fn cell(&self) -> Option<Id> {
        self.login.borrow().as_ref().map(|login| login.cell).filter(|_| self.is_authenticated())
    }
}

impl UnsentChunk {
    pub(crate) fn new(connection: &Rc<ClientConnection>) -> Self {
        connection.unsent_chunks.update(|chunks| chunks.saturating_add(1));
        Self { connection: connection.clone() }
    }
}

impl Drop for UnsentChunk {
    fn drop(&mut self) {
        self.connection.unsent_chunks.update(|chunks| chunks.saturating_sub(1));
    }
}
