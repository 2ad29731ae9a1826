//! Idempotency keys, which let a client send a call again without its acting twice.
//!
//! A call takes its key before it starts. It spends the key when it first does anything that lasts, or
//! when its tool answers, so a call that was refused or cut off before that can be made again.
//!
//! Whatever other cells do, a key is remembered for [`SAFE_MILLIS`] or until its cell has spent
//! [`SAFE_KEYS`] newer ones. If a new key could be remembered only by breaking that promise, its call
//! does not start.

use anchorite_audit::record::Rule;
use anchorite_wire::Time;
use anchorite_wire::fixed::{Id, hash};
use anchorite_wire::text::quoted;

use super::{CallId, Gate, Opened};
use crate::idempotency::{Key, OWN_KEYS};
use crate::refusal::Refusal;
use crate::state::{Cell, Change};

/// The limit on the weight of cells, divided by this, is how many keys all cells can remember. Half of
/// them are the cells' own, and half are shared.
pub(super) const BYTES_PER_KEY: usize = 128;
/// The most keys that one cell remembers.
const MOST_KEYS: usize = 4096;
const SAFE_KEYS: usize = 256;
const SAFE_MILLIS: Time = 15 * 60 * 1000;

/// What came of a call's attempt to take its key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyUse {
    /// The key is now this call's.
    Taken,
    /// Another call has the key, and has not ended.
    Running,
    /// The call with this number has spent the key.
    Spent(u64),
    /// The key is new, and there is no room to remember it.
    NoRoom,
}

impl Gate {
    /// Gives the call its key, unless another call has used it or it could not be remembered.
    /// A new key is refused if its call could not start.
    pub(crate) fn take_key(&mut self, call: &Opened, key: &str) -> Result<KeyUse, Refusal> {
        let id = call.id;
        self.check_active(id)?;
        let key = hash_of_key(key);
        let cell = self.calls[&id].cell;
        if self.calls.values().any(|other| other.key == Some(key) && other.cell == cell) {
            return Ok(KeyUse::Running);
        }
        if let Some(call) = self.state.cells[&cell].idempotency.call_of(&key) {
            self.call_mut(id).is_repeat = true;
            return Ok(KeyUse::Spent(call));
        }
        // A call that could not start is refused for that, which uses its cell's allowance as a
        // refusal for want of room does not. A repeat starts nothing, and so needs no budget.
        self.tool_to_start(call)?;
        if !self.make_room_for_key(cell) {
            return Ok(KeyUse::NoRoom);
        }
        self.call_mut(id).key = Some(key);
        Ok(KeyUse::Taken)
    }

    /// Makes the cell remember the call's key, if the call has one.
    pub(super) fn spend_key(&mut self, id: CallId) {
        let (call, cell) = self.running(id);
        let Some(key) = call.key else { return };
        if cell.idempotency.call_of(&key).is_some() || cell.status.has_ended() {
            return;
        }
        let spent = Change::SpentKey { cell: call.cell, key, call: call.number };
        if cell.idempotency.len() >= MOST_KEYS {
            self.change(Change::ForgetKey { cell: call.cell });
        }
        self.change(spent);
    }

    /// Starts the age of the key that this call spent. The broker must have acknowledged the call, so that
    /// its time is later than that, whatever the host has done to the guest's clock.
    pub(crate) fn date_key(&mut self, cell: Id, call: u64) {
        if let Some(cell) = self.state.cells.get_mut(&cell) {
            cell.idempotency.date_up_to(call, self.clock.trusted);
        }
    }

    /// Counts the live cells again, after a principal has made or ended some.
    pub(super) fn count_sharers(&mut self) {
        self.sharers = self.state.cells.values().filter(|cell| !self.is_over(cell)).count().max(1);
    }

    /// Whether `cell` can remember one more key, after forgetting keys that need not be kept.
    fn make_room_for_key(&mut self, cell: Id) -> bool {
        // A running call has yet to spend its key, so room is kept for it.
        let keyed_calls = || self.calls.values().filter(|call| call.key.is_some());
        let kept_for_all = keyed_calls().count();
        let kept_for_cell = keyed_calls().filter(|call| call.cell == cell).count();
        let shared_room = self.cells_bytes / BYTES_PER_KEY / 2;
        loop {
            let own = &self.state.cells[&cell];
            let remembered = own.idempotency.len();
            if remembered + kept_for_cell < OWN_KEYS
                || remembered >= MOST_KEYS
                || self.state.key_counts.in_shared_room + kept_for_all < shared_room
            {
                return true;
            }
            let own_first = || [(&cell, own)].into_iter().chain(&self.state.cells);
            let Some((&cell, _)) = own_first().find(|(_, cell)| self.has_a_spare_key(cell)) else {
                return false;
            };
            self.change(Change::ForgetKey { cell });
        }
    }

    /// Whether the cell's oldest key takes shared room, and need not be kept.
    fn has_a_spare_key(&self, cell: &Cell) -> bool {
        let keys = &cell.idempotency;
        let is_old = self.clock.has_passed(keys.oldest_spent_by().checked_add(SAFE_MILLIS));
        keys.len() > OWN_KEYS && (keys.len() > SAFE_KEYS || self.is_over(cell) || is_old)
    }
}

pub(super) fn hash_of_key(key: &str) -> Key {
    hash(&[key.as_bytes()]).prefix()
}

/// The refusal of a repeated key whose first result cannot be given.
pub(crate) fn repeated(key: &str, call: u64) -> Refusal {
    let message =
        format!("call {call} of this cell has already used the idempotency key {}", quoted(key));
    Refusal::new(Rule::Repeated, message)
        .help("that call may have acted; check before using a new key")
}

/// The refusal of a key that found [`KeyUse::NoRoom`] for as long as it could wait.
pub(crate) fn no_room_for_key() -> Refusal {
    Refusal::new(Rule::Limit, "there is no room to remember another idempotency key")
        .because("the keys of the last 15 minutes fill it")
        .help("nothing took effect; call it again later, or have a person revoke unused cells")
}
