//! Accepts connections, and closes those that would keep a valid client out.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use anchorite_machine::{Stream, until};
use anchorite_tls::HttpIo;
use anchorite_wire::fixed::{Digest, Id};
use hyper::header::HeaderValue;
use hyper::server::conn::http1;
use tokio::sync::Notify;

use crate::memory::READ_BUFFER;
use crate::{Gateway, routes};

/// How long a connection may stay without showing a key, and how long a body may take to arrive or leave.
const PATIENCE: Duration = Duration::from_secs(60);
const SWEEP: Duration = Duration::from_secs(5);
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
    /// The session and request id of the call in progress, by which a client can cancel it.
    pub call: RefCell<Vec<u8>>,
    pub cancel: Notify,
    /// The chunks of replies that wait for the peer to read them.
    pub unsent: Cell<usize>,
    phase: Cell<Phase>,
    /// Sweeps since the phase began, or for a stranger since it connected.
    sweeps: Cell<u32>,
    close: Notify,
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

    fn cell(&self) -> Option<Id> {
        self.login.borrow().as_ref().map(|(_, cell)| *cell)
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

    /// Closes a connection of whoever has the most, so that nobody can crowd another out. Strangers count
    /// as one, and double once they are many. Among equals, an idle one goes first, and then the oldest.
    fn make_room(&self) {
        let mut all = self.0.borrow_mut();
        let holder = |connection: &Connection| (connection.known.get(), connection.cell());
        let mut counts = BTreeMap::<_, usize>::new();
        all.values().for_each(|connection| *counts.entry(holder(connection)).or_default() += 1);
        counts
            .entry((false, None))
            .and_modify(|strangers| *strangers *= if *strangers > 16 { 2 } else { 1 });
        let rank = |(id, other): (&u64, &Rc<Connection>)| {
            let idle =
                other.known.get() && other.phase.get() == Phase::Idle && other.unsent.get() == 0;
            (counts[&holder(other)], idle, other.sweeps.get(), Reverse(*id))
        };
        let victim = all.iter().map(rank).max().and_then(|(.., Reverse(id))| all.remove(&id));
        victim.inspect(|victim| victim.close.notify_one());
    }
}

pub async fn accept_all(gateway: Rc<Gateway>) {
    let limit = gateway.machine.connection_limit();
    let spare = (SPARE + gateway.plan.outbound).min(limit / 2);
    for id in 0.. {
        let stream = gateway.machine.accept().await;
        if gateway.connections.0.borrow().len() + spare >= limit {
            gateway.connections.make_room();
        }
        let (gateway, connection) = (gateway.clone(), Rc::<Connection>::default());
        gateway.connections.0.borrow_mut().insert(id, connection.clone());
        gateway.machine.clone().spawn(Box::pin(async move {
            until(connection.close.notified(), serve(&gateway, &connection, stream)).await;
            gateway.connections.0.borrow_mut().remove(&id);
        }));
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
    let Ok((stream, session)) = gateway.acceptor.accept(stream).await else { return };
    connection.exporter.set(session.exporter);
    let service = hyper::service::service_fn(|request| async move {
        Ok::<_, Infallible>(routes::respond(gateway, connection, request).await)
    });
    let mut http = http1::Builder::new();
    // Without vectored writes hyper would copy each reply into a buffer that it keeps.
    http.auto_date_header(false).header_read_timeout(None).max_buf_size(READ_BUFFER).writev(true);
    _ = http.serve_connection(HttpIo(stream), service).await;
}
