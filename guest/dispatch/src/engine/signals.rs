//! The events that calls wait for. Each waiter checks its own condition again when it is woken.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use anchorite_machine::yield_now;
use tokio::sync::Notify;

use crate::gate::CallId;

#[derive(Default)]
pub(super) struct Signals {
    /// A principal has been served, and so may have decided an approval, or paused, resumed or revoked a cell.
    pub(super) principal_acted: Notify,
    /// Some cell's label has risen.
    pub(super) label_rose: Notify,
    /// A call has ended, or has begun to wait for an approver.
    pub(super) call_stopped: Notify,
    /// Each call that has been queued has a signal of its own, so that a turn wakes only the call that gets it.
    turns: RefCell<BTreeMap<CallId, Rc<Notify>>>,
    /// Each call that can outlive its client has a signal that ends it early.
    withdrawals: RefCell<BTreeMap<CallId, Rc<Notify>>>,
}

impl Signals {
    /// The signal that the call is no longer queued.
    pub(super) fn turn_of(&self, call: CallId) -> Rc<Notify> {
        self.turns.borrow_mut().entry(call).or_default().clone()
    }

    /// The signal that the call is withdrawn.
    pub(super) fn withdrawal_of(&self, call: CallId) -> Rc<Notify> {
        self.withdrawals.borrow_mut().entry(call).or_default().clone()
    }

    pub(super) fn give_turn(&self, call: CallId) {
        if let Some(turn) = self.turns.borrow().get(&call) {
            turn.notify_one();
        }
    }

    pub(super) fn call_ended(&self, call: CallId) {
        self.turns.borrow_mut().remove(&call);
        self.withdrawals.borrow_mut().remove(&call);
        self.call_stopped.notify_waiters();
    }
}

/// Waits long enough for a request that has arrived to be read and to begin its call.
///
/// Only speed depends on this. Whether or not such a call has begun by then, every result is the same.
pub(super) async fn let_requests_advance() {
    /// A connection's task reads a request in one round of the executor, and runs its call in the next.
    const ROUNDS_FOR_A_REQUEST: usize = 2;
    for _ in 0..ROUNDS_FOR_A_REQUEST {
        yield_now().await;
    }
}
