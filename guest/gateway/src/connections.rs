//! Accepts connections, and closes those that would keep a valid client out.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use anchorite_machine::{Stream, until, yield_now};
use anchorite_tls::HttpIo;
use anchorite_wire::fixed::{Digest, Id};
use hyper::header::HeaderValue;
use hyper::server::conn::http1;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::Notify;

use crate::memory::READ_BUFFER;
use crate::{Gateway, routes};

/// How long a connection may stay without showing a key, and how long a body may take to arrive or leave.
const PATIENCE: Duration = Duration::from_secs(60);
const SWEEP: Duration = Duration::from_secs(5);
/// How long a stranger who has been answered keeps its place in a crowd: a few round trips.
const GRACE: Duration = Duration::from_secs(2);
/// Sockets kept free for newcomers and for the broker, besides those for destinations.
const SPARE: usize = 8;

#[derive(Default)]
pub struct Connections(RefCell<BTreeMap<u64, Rc<Connection>>>);

#[derive(Default)]
pub struct Connection {
    pub exporter: Cell<Digest>,
    /// The last `Authorization` header that opened a cell, and that cell.
    pub login: RefCell<Option<(HeaderValue, Id)>>,
    /// Whether it has shown a valid key of either kind.
    pub known: Cell<bool>,
    pub stage: Cell<Stage>,
    /// The session and request id of the call in progress, by which a client can cancel it.
    pub call: RefCell<Vec<u8>>,
    pub cancel: Notify,
    /// The chunks of replies that wait for the peer to read them.
    pub unsent: Cell<usize>,
    phase: Cell<Phase>,
    /// Sweeps since the phase began, or for a stranger since it connected.
    sweeps: Cell<u32>,
    /// The uptime until which a stranger who has been answered keeps its place.
    safe_until: Cell<Duration>,
    has_asked: Cell<bool>,
    close: Notify,
}

/// How far a stranger has come. A crowd at one stage takes no place from those at another.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// It has not sent a whole TLS greeting.
    #[default]
    Silent,
    Answered,
    /// It has asked for evidence, which can be slow to come and to check, for a live cell's key.
    Named,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Idle,
    Receiving,
    Working,
}

impl Connection {
    pub fn enter(&self, phase: Phase) {
        self.phase.set(phase);
        if self.known.get() && self.unsent.get() == 0 {
            self.sweeps.set(0);
        }
    }

    /// None for a stranger, even one with the key of a cell that has ended.
    fn cell(&self) -> Option<Id> {
        self.login.borrow().as_ref().map(|(_, cell)| *cell).filter(|_| self.known.get())
    }

    /// Whether it holds memory for a body that waits on the peer.
    fn is_transferring(&self) -> bool {
        self.phase.get() == Phase::Receiving || self.unsent.get() > 0
    }
}

impl Connections {
    /// Cancels the cell's call that has this session and request id.
    pub fn cancel(&self, cell: Id, call: &[u8]) {
        let all = self.0.borrow();
        all.values()
            .filter(|other| other.cell() == Some(cell) && *other.call.borrow() == call)
            .for_each(|other| other.cancel.notify_waiters());
    }

    /// Closes a connection unless fewer than `places` are open, or says how long it must be left alone.
    ///
    /// Whoever has the most loses one, so that nobody can crowd another out. Strangers count as one, and
    /// double once they are many. Among equals an idle one goes first, or one at the strangers' most
    /// crowded stage that has had its time, and then the oldest.
    fn make_room(&self, places: usize, now: Duration) -> Result<(), Duration> {
        let mut all = self.0.borrow_mut();
        if all.len() < places {
            return Ok(());
        }
        let holder = |connection: &Connection| (connection.known.get(), connection.cell());
        let (mut counts, mut stages) = (BTreeMap::<_, usize>::new(), [0_usize; 3]);
        for connection in all.values() {
            *counts.entry(holder(connection)).or_default() += 1;
            stages[connection.stage.get() as usize] += usize::from(!connection.known.get());
        }
        counts
            .entry((false, None))
            .and_modify(|strangers| *strangers *= if *strangers > 16 { 2 } else { 1 });
        let rank = |&(id, other): &(&u64, &Rc<Connection>)| {
            let known = other.known.get();
            let idle = known && other.phase.get() == Phase::Idle && other.unsent.get() == 0;
            let crowd = if known { 0 } else { stages[other.stage.get() as usize] };
            let has_had_time = !known && other.safe_until.get() <= now;
            (counts[&holder(other)], idle, crowd, has_had_time, other.sweeps.get(), Reverse(*id))
        };
        let Some((&id, victim)) = all.iter().max_by_key(rank) else { return Ok(()) };
        let grace = victim.safe_until.get().saturating_sub(now);
        if !victim.known.get() && victim.stage.get() > Stage::Silent && !grace.is_zero() {
            return Err(grace);
        }
        victim.close.notify_one();
        all.remove(&id);
        Ok(())
    }
}

/// How many clients can be connected at once.
pub fn places(gateway: &Gateway) -> usize {
    let limit = gateway.machine.connection_limit();
    limit - (SPARE + gateway.plan.outbound).min(limit / 2)
}

/// Anyone can ask for evidence or be refused, so that is done in order and one to a round, with calls between.
pub async fn take_turn(gateway: &Gateway) {
    let _turn = gateway.attesting.lock().await;
    yield_now().await;
}

pub async fn accept_all(gateway: Rc<Gateway>) {
    let (machine, places) = (&gateway.machine, places(&gateway));
    for id in 0.. {
        let stream = machine.accept().await;
        while let Err(grace) = gateway.connections.make_room(places, machine.uptime()) {
            // Another may leave by itself meanwhile.
            machine.sleep(grace.min(GRACE / 20)).await;
        }
        let connection = Rc::new(Connection::default());
        connection.safe_until.set(machine.uptime() + GRACE);
        gateway.connections.0.borrow_mut().insert(id, connection.clone());
        let gateway = gateway.clone();
        machine.spawn(Box::pin(async move {
            until(connection.close.notified(), serve(&gateway, &connection, stream)).await;
            gateway.connections.0.borrow_mut().remove(&id);
        }));
        // The newcomer speaks before the next can push it out, and calls go on between handshakes.
        yield_now().await;
    }
}

pub async fn sweep(gateway: Rc<Gateway>) {
    loop {
        gateway.machine.sleep(SWEEP).await;
        for connection in gateway.connections.0.borrow().values() {
            connection.sweeps.update(|sweeps| sweeps.saturating_add(1));
            let on_the_clock = !connection.known.get() || connection.is_transferring();
            if on_the_clock && SWEEP * connection.sweeps.get() > PATIENCE {
                connection.close.notify_one();
            }
        }
    }
}

/// A connection's errors concern its peer alone, so they end it and go no further.
async fn serve(gateway: &Rc<Gateway>, connection: &Rc<Connection>, stream: Box<dyn Stream>) {
    let watched = Watched { stream, stage: &connection.stage };
    let Ok((stream, session)) = gateway.acceptor.accept(watched).await else { return };
    connection.exporter.set(session.exporter);
    let service = hyper::service::service_fn(|request| async move {
        // However long its first answer queues behind a crowd's, it has time to act on it.
        let is_first = !connection.has_asked.replace(true);
        if is_first {
            connection.safe_until.set(Duration::MAX);
        }
        let response = routes::respond(gateway, connection, request).await;
        if !connection.known.get() && !response.status().is_success() {
            take_turn(gateway).await;
        }
        if is_first {
            connection.safe_until.set(gateway.machine.uptime() + GRACE);
        }
        Ok::<_, Infallible>(response)
    });
    let mut http = http1::Builder::new();
    // Without vectored writes hyper would copy each reply into a buffer that it keeps.
    http.auto_date_header(false).header_read_timeout(None).max_buf_size(READ_BUFFER).writev(true);
    http.max_header_size(READ_BUFFER);
    _ = http.serve_connection(HttpIo(stream), service).await;
}

/// Notes when the TLS handshake first answers.
struct Watched<'a> {
    stream: Box<dyn Stream>,
    stage: &'a Cell<Stage>,
}

impl AsyncRead for Watched<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Watched<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.stage.update(|stage| stage.max(Stage::Answered));
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
