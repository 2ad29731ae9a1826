//! Keeps the open connections, and applies the eviction policy to them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anchorite_machine::yield_now;
use anchorite_wire::fixed::Id;
use tokio::sync::Mutex;

use super::connection::ClientConnection;
use super::eviction::{self, Eviction};

/// The connections of all clients.
pub(crate) struct ConnectionTable {
    /// How many clients can be connected at once.
    pub places: usize,
    open: RefCell<BTreeMap<u64, Rc<ClientConnection>>>,
    anonymous_queue: Mutex<()>,
}

impl ConnectionTable {
    pub(crate) fn new(places: usize) -> Self {
        Self { places, open: RefCell::default(), anonymous_queue: Mutex::default() }
    }

    pub(crate) fn insert(&self, id: u64, connection: Rc<ClientConnection>) {
        self.open.borrow_mut().insert(id, connection);
    }

    pub(crate) fn remove(&self, id: u64) {
        self.open.borrow_mut().remove(&id);
    }

    /// Closes a connection if every place is taken. The error is how long to wait before one may be.
    pub(crate) fn make_room(&self, now: Duration) -> Result<(), Duration> {
        let mut open = self.open.borrow_mut();
        if open.len() < self.places {
            return Ok(());
        }
        match eviction::choose(open.iter().map(|(&id, connection)| connection.occupant(id, now))) {
            Some(Eviction::Wait(grace)) => return Err(grace),
            Some(Eviction::Close(id)) => open.remove(&id).iter().for_each(|victim| victim.close()),
            None => {}
        }
        Ok(())
    }

    /// Ages every connection.
    pub(crate) fn tick(&self) {
        self.open.borrow().values().for_each(|connection| connection.tick());
    }

    /// Cancels the call of `cell` that has this name, on whichever connection it came.
    pub(crate) fn cancel_call(&self, cell: Id, name: &[u8]) {
        for connection in self.open.borrow().values().filter(|it| it.has_call(cell, name)) {
            connection.cancel.notify_waiters();
        }
    }

    /// Waits for a turn to do work that anyone can ask for, such as signing a binding or refusing a
    /// request. Turns are given in order, and every other ready task runs between two of them, so a flood
    /// cannot starve calls.
    pub(crate) async fn anonymous_turn(&self) {
        let _first_in_queue = self.anonymous_queue.lock().await;
        yield_now().await;
    }
}
