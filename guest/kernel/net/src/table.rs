//! The open connections: finding one, its buffers, and which of them have something to send.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddrV4;

use smoltcp::iface::{SocketHandle, SocketSet, SocketStorage};
use smoltcp::socket::tcp::{CongestionControl, Socket, SocketBuffer};
use smoltcp::time::{Duration, Instant};

use crate::Link;

/// The heap that one connection takes.
pub const CONNECTION_BYTES: usize = 2 * BUFFER + 2048;

/// Long enough for most replies to carry the acknowledgement of their request.
pub(crate) const ACK_DELAY: Duration = Duration::from_millis(5);
pub(crate) const NEVER: Instant = Instant::from_micros_const(i64::MAX);

/// The most that needs no window scaling. A scaled window is rounded, so its edge can move back,
/// and a smoltcp peer that has sent past the edge of a closed window never recovers.
const BUFFER: usize = 65_535;
const KEEP_ALIVE: Duration = Duration::from_secs(30);
/// Longer than the widest gap between probes of a closed window, which is a minute.
const DEAD_PEER: Duration = Duration::from_secs(90);

/// A connection. Its holder must give it back with `close` or `abort`.
#[derive(Debug)]
pub struct Id(pub(crate) usize);

/// The peer's address and the local port.
pub(crate) type Key = (SocketAddrV4, u16);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    /// Since then the peer has owed us the end of the handshake.
    Opening(Instant),
    /// In the backlog, or with the holder of its [`Id`].
    Held,
    /// Given back then, and still sending what was written.
    Closing(Instant),
}

pub(crate) struct Connection {
    /// smoltcp walks a whole set for every packet, so each socket has a set of its own.
    pub set: SocketSet<'static>,
    /// `None` once nothing more will be sent or received.
    pub key: Option<Key>,
    pub phase: Phase,
    pub wake_at: Instant,
    handle: SocketHandle,
    due: bool,
}

impl Connection {
    pub fn socket(&mut self) -> &mut Socket<'static> {
        self.set.get_mut(self.handle)
    }

    /// Whether the peer has acknowledged all that we sent, and our close.
    pub fn has_said_all(&self) -> bool {
        self.set.get::<Socket>(self.handle).state() == smoltcp::socket::tcp::State::FinWait2
    }
}

#[derive(Default)]
pub(crate) struct Table {
    slots: Vec<Option<Box<Connection>>>,
    vacant: Vec<usize>,
    by_key: BTreeMap<Key, usize>,
    due: VecDeque<usize>,
}

impl Table {
    pub fn len(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    pub fn find(&self, key: &Key) -> Option<usize> {
        self.by_key.get(key).copied()
    }

    pub fn get(&mut self, index: usize) -> &mut Connection {
        self.slots[index].as_mut().expect("a slot outlives its index")
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &Connection)> {
        self.slots.iter().enumerate().filter_map(|(index, slot)| Some((index, slot.as_deref()?)))
    }

    /// Adds a closed socket, unless the heap has no room for its buffers.
    pub fn insert(&mut self, key: Key, phase: Phase, link: &impl Link) -> Option<usize> {
        let mut socket = Socket::new(buffer()?, buffer()?);
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(Some(ACK_DELAY));
        socket.set_keep_alive(Some(KEEP_ALIVE));
        socket.set_timeout(Some(DEAD_PEER));
        socket.set_congestion_control(if link.is_direct() {
            CongestionControl::None
        } else {
            CongestionControl::Reno
        });
        let mut set = SocketSet::new(vec![SocketStorage::EMPTY]);
        let handle = set.add(socket);

        let index = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        let connection =
            Connection { set, key: Some(key), phase, wake_at: NEVER, handle, due: false };
        self.slots[index] = Some(Box::new(connection));
        self.by_key.insert(key, index);
        self.mark_due(index);
        Some(index)
    }

    /// Takes a connection off the network. What it has received stays readable.
    pub fn unlink(&mut self, index: usize) {
        let connection = self.get(index);
        connection.wake_at = NEVER;
        if let Some(key) = connection.key.take() {
            self.by_key.remove(&key);
        }
    }

    pub fn remove(&mut self, index: usize) {
        self.unlink(index);
        if self.get(index).due {
            self.due.retain(|&due| due != index);
        }
        self.slots[index] = None;
        self.vacant.push(index);
    }

    pub fn mark_due(&mut self, index: usize) {
        if !std::mem::replace(&mut self.get(index).due, true) {
            self.due.push_back(index);
        }
    }

    /// Marks what should wake by `now`, and returns when the next of the others should.
    pub fn mark_due_by(&mut self, now: Instant) -> Instant {
        let mut next = NEVER;
        for index in 0..self.slots.len() {
            match self.slots[index].as_ref().map(|connection| connection.wake_at) {
                Some(wake_at) if wake_at <= now => self.mark_due(index),
                Some(wake_at) => next = next.min(wake_at),
                None => {}
            }
        }
        next
    }

    pub fn any_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn next_due(&mut self) -> Option<usize> {
        let index = self.due.pop_front()?;
        self.get(index).due = false;
        Some(index)
    }
}

fn buffer() -> Option<SocketBuffer<'static>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(BUFFER).ok()?;
    bytes.resize(BUFFER, 0);
    Some(SocketBuffer::new(bytes))
}
