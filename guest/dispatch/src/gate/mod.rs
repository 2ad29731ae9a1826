//! The one gate to every effect: a pure state machine, with no clock, no randomness and no I/O.
//!
//! Each method takes a request and returns a ruling. The changes that it made, and the audit records
//! that describe them, wait in order until the engine collects them with [`Gate::take`].
//!
//! A call passes the gate in steps. Each step returns the value that the next one needs, so they cannot
//! be taken out of order:
//!
//! 1. [`Gate::open`] returns an [`Opened`] call.
//! 2. [`Gate::start`] checks the cell's status, label and budgets, and returns a [`Started`] call.
//! 3. [`Gate::begin`] holds its arguments to the cell's [`grants`].
//! 4. [`Gate::request`] rules on each effect that the tool asks for. A request to a destination comes back
//!    as an [`Outbound`], which [`Gate::clear`] turns into a [`Cleared`] once its record is durable.
//! 5. [`Gate::finish`] commits the call's staged writes and logs its end.
//!
//! The types order the steps. Waiting for the log between them is the engine's duty.
//!
//! The two rules on labels are in [`flow`], and [`objects`], [`outbound`] and [`commit`] apply them. Labels also
//! decide what a cell may learn of free room ([`room`]), who waits for whom ([`precedence`]), and whether an
//! approval still holds ([`approvals`]). [`permission`] says what needs a person, and [`quorum`] whom. The rules
//! on concurrent calls start in [`isolation`], and those on calls that outlive their client in [`keeping`].

// A call's life.
mod allowance;
mod call_state;
mod commit;
mod ending;
mod grants;
mod invoked;
mod keys;
mod plans;
mod starting;

// Its effects.
mod approvals;
mod delivery;
mod effects;
mod fates;
mod flow;
mod lasting;
mod objects;
mod outbound;
mod permission;
mod quorum;
mod reads;
mod retention;
mod room;
mod screening;
mod subjects;
mod tokens;

// Calls that outlive their client.
mod collecting;
mod keeping;
mod resuming;

// Concurrent calls.
mod callers;
mod isolation;
mod overtaking;
mod precedence;
mod reruns;
mod turns;

// Principals, and the boot.
mod boot;
mod cells;
mod data;
mod erasure;
mod imports;
mod makers;
mod migration;
mod moves;
mod owner;
mod people;
mod rights;
mod rollback;
mod scopes;

use std::collections::BTreeMap;
use std::rc::Rc;

use anchorite_audit::record::{Event, Record};
use anchorite_labels::Label;
use anchorite_wire::Time;
use anchorite_wire::fixed::{Id, Salt};
use anchorite_wire::keys::PublicKey;

#[cfg(any(test, feature = "model-check"))]
pub(crate) use self::approvals::Vote;
pub use self::boot::BootError;
pub use self::call_state::CallId;
use self::call_state::CallState;
pub use self::cells::CELLS_BYTES;
pub(crate) use self::collecting::{Collected, Earlier};
pub use self::delivery::{Delivery, ReplyHeaders, ResultForm};
pub use self::effects::{Queued, Ruling};
pub use self::ending::{Ended, Finish, NoResult};
pub(crate) use self::grants::FIXED_ARGUMENTS_BYTES;
pub(crate) use self::keys::{KeyUse, no_room_for_key, repeated};
pub use self::moves::HiddenData;
pub use self::outbound::{Cleared, Outbound, Recall};
pub use self::people::{PEOPLE_BYTES, Requester};
pub use self::plans::PLAN_BYTES;
pub(crate) use self::resuming::Resumed;
pub use self::retention::{RecordRetention, RetentionStep};
pub(crate) use self::scopes::BINDINGS;
pub use self::starting::{Child, DEPTH, NotStarted, Opened, Started};
use crate::rules::{self, Rules};
use crate::state::{Cell, Change, State};
use crate::store::AreaContents;

/// The rules of this image, the stored state, and the calls that are in progress.
#[derive(Clone)]
pub struct Gate {
    rules: Rc<Rules>,
    boot: Rc<BootId>,
    clock: Clock,
    /// Everything that outlives a boot. Only [`Gate::change`] alters it, but for the fuel of a running
    /// call and the ages of idempotency keys.
    pub(crate) state: State,
    /// The records and changes that the engine has yet to collect.
    out: Vec<Entry>,

    /// The limit on the weight of all cells.
    pub(crate) cells_bytes: usize,
    /// How many live cells share the room for first results. Only principals can change that.
    pub(crate) sharers: usize,

    /// The calls that have been opened and have not ended.
    pub(crate) calls: BTreeMap<CallId, CallState>,
    calls_opened: u64,
    /// How much of its [`allowance`] each cell has used in this boot.
    allowance_used: BTreeMap<Id, u32>,
    /// The effects that wait for an approver.
    intents: BTreeMap<Id, approvals::Pending>,
    /// The imports that have begun in this boot, and have not ended.
    imports: BTreeMap<Id, imports::OpenImport>,
    fates: fates::Fates,
    people: people::People,
    isolation: isolation::Isolation,
    queue: turns::Queue,
}

/// Which boot of which instance this is. An approver's signature covers it.
pub struct BootId {
    /// The instance's name.
    pub instance: String,
    /// The key that signs this boot's log.
    pub audit_key: PublicKey,
}

/// The time as the gate knows it.
#[derive(Clone, Copy, Default)]
pub struct Clock {
    /// The time that the broker last gave. Expiry is judged by this alone.
    pub trusted: Time,
    /// That time plus the uptime since, which the host can distort. It serves for timestamps.
    pub estimate: Time,
}

/// What the gate hands to the log.
#[derive(Clone)]
pub enum Entry {
    /// What happened, for auditors.
    Record(Record),
    /// How the state changed, for the next boot.
    Change(Change),
    /// What to keep beside the log, or to erase there.
    Retention(RetentionStep),
}

impl Gate {
    /// Sets the time by which the next steps are judged.
    pub fn set_clock(&mut self, clock: Clock) {
        self.clock = clock;
    }

    /// Takes the records and changes that have been made since the last time. They must reach the log
    /// in one group.
    pub fn take(&mut self) -> std::vec::Drain<'_, Entry> {
        self.out.drain(..)
    }

    /// The cell that a virtual key opens.
    pub fn cell_of(&self, key: Id) -> Option<(Id, &Cell)> {
        let id = *self.state.keys.get(&key)?;
        Some((id, self.cell(id)?))
    }

    /// The cell with this id, unless it has been forgotten.
    pub fn cell(&self, id: Id) -> Option<&Cell> {
        self.state.cells.get(&id)
    }

    fn new(rules: Rc<Rules>, mut state: State, boot: BootId, clock: Clock) -> Self {
        for cell in state.cells.values_mut() {
            cell.idempotency.date_all(clock.trusted);
        }
        Self {
            rules,
            boot: Rc::new(boot),
            clock,
            state,
            out: Vec::new(),
            cells_bytes: CELLS_BYTES,
            sharers: 1,
            calls: BTreeMap::new(),
            calls_opened: 0,
            allowance_used: BTreeMap::new(),
            intents: BTreeMap::new(),
            imports: BTreeMap::new(),
            fates: fates::Fates::default(),
            people: people::People::default(),
            isolation: isolation::Isolation::default(),
            queue: turns::Queue::default(),
        }
    }

    /// Applies a change to the state, and hands it to the log.
    fn change(&mut self, change: Change) {
        self.state.apply(&change).expect("the gate checks a change before it makes it");
        if let Change::Raise { cell, .. } | Change::Status { cell, .. } = change {
            self.wake_calls_near(cell);
        }
        self.out.push(Entry::Change(change));
    }

    /// Logs an event under the label with this banner.
    fn log(&mut self, label: String, event: Event) {
        self.retain_original(&label, &event);
        self.append_record(label, event);
    }

    fn append_record(&mut self, label: String, event: Event) {
        self.fates.follow(&event);
        // The journal chooses the blind, since the gate has no randomness.
        let record = Record { time: self.clock.estimate, label, blind: Salt::default(), event };
        self.out.push(Entry::Record(record));
    }

    /// Logs an event under the cell's present label.
    fn log_for(&mut self, cell: Id, event: Event) {
        self.log(self.state.cells[&cell].banner.to_string(), event);
    }

    /// A call in progress, and its cell. A cell is never forgotten while it has such a call.
    fn running(&self, id: CallId) -> (&CallState, &Cell) {
        let call = &self.calls[&id];
        (call, &self.state.cells[&call.cell])
    }

    /// The present label of a call's cell.
    fn label_of(&self, id: CallId) -> Label {
        let (_, cell) = self.running(id);
        cell.label
    }

    fn call_mut(&mut self, id: CallId) -> &mut CallState {
        self.calls.get_mut(&id).expect("ending a call uses up its `Opened` or `Started`")
    }

    fn contents(&self, area: &rules::Area) -> &Rc<AreaContents> {
        &self.state.areas[area.pattern.as_str()]
    }
}

impl Clock {
    fn has_passed(self, expiry: Option<Time>) -> bool {
        expiry.is_some_and(|expiry| expiry <= self.trusted)
    }
}
