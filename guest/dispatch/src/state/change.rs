//! The form in which the log and snapshots store changes to the state.

use anchorite_labels::{Integrity, SchemeSpec};
use anchorite_wire::fixed::{Digest, Hex, Id};
use anchorite_wire::keys::{PublicKey, Secret};
use anchorite_wire::owner::{Grants, Move, Scope, Status, Terms, Tokens, Usage, Warning};
use anchorite_wire::person::Person;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{CallFacts, Stage};
use crate::store::{AreaItem, CommittedWrite, Undo};

/// One change to the state.
///
/// It is stored in postcard, which goes by order and not by name. So variants are only ever added, at the
/// end, and their fields never change. Labels are stored as banners, so that they keep their meaning under
/// a new scheme.
#[derive(Clone, Serialize, Deserialize)]
pub enum Change {
    /// Sets the scheme of labels, and reads every stored label again under it.
    Scheme(SchemeSpec),
    /// Makes an area, or gives one a new label and quota.
    Area {
        /// The name of its collection, or the pattern of its family.
        pattern: String,
        /// The banner of its label.
        label: String,
        /// The most bytes for its objects.
        quota: usize,
    },
    /// Makes a cell.
    Cell {
        /// Its id.
        cell: Id,
        /// The public part of its virtual key.
        key: Id,
        /// The secret part of its virtual key.
        secret: Secret,
        /// Its terms, with the clearance and the label filled in.
        terms: Terms,
    },
    /// Makes room by removing a cell that has ended.
    Forget {
        /// The cell.
        cell: Id,
    },
    /// Pauses, resumes or ends a cell. One that ends loses its idempotency keys and its kept calls.
    Status {
        /// The cell.
        cell: Id,
        /// Its new status.
        status: Status,
    },
    /// Sets what a cell has used of its budgets.
    Usage {
        /// The cell.
        cell: Id,
        /// Its totals so far.
        used: Usage,
    },
    /// Raises a cell's label to cover something that it has observed.
    Raise {
        /// The cell.
        cell: Id,
        /// The banner of what it observed.
        label: String,
        /// What that was, in words for a later refusal.
        cause: String,
    },
    /// A [`Change::SpentKey`] that may have been stored out of its order. It is only read.
    Idempotency {
        /// The cell.
        cell: Id,
        /// The first half of the key's hash.
        key: Hex<16>,
        /// The number of the call that spent it.
        call: u64,
    },
    /// Makes an empty collection, unless it exists.
    Create {
        /// The pattern of its area.
        area: String,
        /// Its name.
        collection: String,
    },
    /// Removes a collection, with its objects and their history.
    Drop {
        /// The pattern of its area.
        area: String,
        /// Its name.
        collection: String,
    },
    /// Writes one object at once. Earlier releases also stored each write of a commit in this form.
    Write {
        /// The pattern of its area.
        area: String,
        /// Its collection.
        collection: String,
        /// Its key.
        key: String,
        /// Its new value, or none to delete it.
        value: Option<ByteBuf>,
        /// Whether a rollback can undo the write.
        undo: Undo,
    },
    /// Puts back what one write replaced.
    Undo {
        /// The pattern of the area that was written.
        area: String,
        /// The version of the write in that area's history.
        version: u64,
    },
    /// A request is about to go to a destination. If it is not settled, the next boot logs its outcome as
    /// unknown.
    Sending {
        /// The id of the effect.
        intent: Id,
    },
    /// The outcome of a request is in the log.
    Settled {
        /// The id of the effect.
        intent: Id,
    },
    /// Charges a write to the allowance that a lower label has for writing blind to an area.
    Blind {
        /// The pattern of the area.
        area: String,
        /// The banner of the writer's label.
        label: String,
        /// The charge.
        bytes: usize,
    },
    /// Gives every lower label its whole allowance for blind writes again.
    Renew {
        /// The pattern of the area.
        area: String,
    },
    /// In a snapshot: sets a cell's label, in place of all the [`Change::Raise`]s that led to it.
    CellLabel {
        /// The cell.
        cell: Id,
        /// The banner of its label.
        label: String,
        /// The reads that it remembers as having raised its label.
        causes: Vec<StoredCause>,
    },
    /// In a snapshot: restores one piece of an area.
    AreaItem {
        /// The pattern of the area.
        area: String,
        /// The piece.
        item: AreaItem,
    },
    /// Sets or clears the hash of the labels that the next image may have even if they are lower. Either
    /// way it clears the moves.
    Migration(Option<Digest>),
    /// Sets a cell's budget of a model's tokens, and how many it has used.
    Tokens {
        /// The cell.
        cell: Id,
        /// The budget and the total so far.
        tokens: Tokens,
    },
    /// Screening found something in text that a cell had from outside.
    Warned {
        /// The cell.
        cell: Id,
        /// What was found, and where.
        warning: Warning,
    },
    /// Records who made a cell.
    Maker {
        /// The cell.
        cell: Id,
        /// The principal's key.
        key: PublicKey,
    },
    /// Makes the writes that one call had staged for one area. With no writes, it only tells the area's
    /// history the final count of a call whose last commit was an invoked call's.
    Commit {
        /// The pattern of the area.
        area: String,
        /// The cell that made the call.
        cell: Id,
        /// The number of the call, or of the outermost call if it was invoked.
        call: u64,
        /// How many writes that call and those that it invoked have committed so far, in all areas. A
        /// rollback undoes them only if it finds them all. An invoked call counts one more.
        call_writes: u32,
        /// Those in this area.
        writes: Vec<CommittedWrite>,
    },
    /// Lets an area's undo history forget all that it has had to keep.
    SettleHistory {
        /// The pattern of the area.
        area: String,
    },
    /// Makes room by removing a cell's oldest idempotency key.
    ForgetKey {
        /// The cell.
        cell: Id,
    },
    /// Records the patterns of the areas that the running image declares.
    Declared(Vec<String>),
    /// Sets the areas that the next image is to move or drop. It follows its [`Change::Migration`].
    Moves(Vec<Move>),
    /// Moves an area to another pattern, or drops it.
    Move(Move),
    /// A call has spent an idempotency key.
    SpentKey {
        /// The cell that made the call.
        cell: Id,
        /// The first half of the key's hash.
        key: Hex<16>,
        /// The number of the call.
        call: u64,
    },
    /// Says what the tools that a call invoked have committed so far.
    Invoked {
        /// The cell that made the call.
        cell: Id,
        /// The number of the outermost call.
        call: u64,
        /// None once the call can commit no more.
        open: Option<InvokedCommits>,
    },
    /// Adds objects to a collection's import, apart from the store.
    ImportPart {
        /// The collection.
        collection: String,
        /// The objects, as [fields](anchorite_wire::fields).
        objects: ByteBuf,
    },
    /// Moves all the objects of a collection's import into it, and purges the history of their keys.
    FinishImport {
        /// The pattern of its area.
        area: String,
        /// The collection.
        collection: String,
    },
    /// Drops the objects of a collection's import.
    AbandonImport {
        /// The collection.
        collection: String,
    },
    /// Gives a new cell its scope. A cell that is stored without one is untrusted.
    Scope {
        /// The cell.
        cell: Id,
        /// Its bindings and grants, and the integrity that it starts with.
        scope: Scope,
    },
    /// Makes a cell untrusted.
    Distrust {
        /// The cell.
        cell: Id,
        /// What it did, in words for an approver.
        cause: String,
    },
    /// Holds a cell to a plan.
    Plan {
        /// The cell.
        cell: Id,
        /// The calls that it means to make.
        plan: Grants,
    },
    /// Sets how much a cell has had one tool send to one destination with no person: money, or else writes
    /// down.
    CellTotal {
        /// The cell.
        cell: Id,
        /// The tool's name.
        tool: String,
        /// The destination's name.
        target: String,
        /// The total so far.
        total: u64,
    },
    /// Sets how much one tool has paid to one destination with no person, in all cells, on one day.
    DayTotal {
        /// The tool's name.
        tool: String,
        /// The destination's name.
        target: String,
        /// The number of days since 1970, in UTC.
        day: u64,
        /// The total so far.
        total: u64,
    },
    /// Sets the parts of an area's label that are in no banner.
    Marks {
        /// The pattern of the area.
        area: String,
        /// The kind of subject whose ids its keys start with, if any.
        per: Option<String>,
        /// Whether reading it makes a cell untrusted.
        integrity: Integrity,
    },
    /// Records that a cell's maker had signed in. It follows its [`Change::Maker`].
    Person {
        /// The cell.
        cell: Id,
        /// Who they are, and the roles that they had.
        person: Person,
    },
    /// An effect begins or ceases to wait for an approver. The next boot accounts for each that still does.
    Waiting {
        /// The cell.
        cell: Id,
        /// The id of the effect.
        intent: Id,
        /// The number of its call, or none if it no longer waits.
        call: Option<u64>,
    },
    /// Keeps a call, so that it outlasts its client and this boot.
    Keep {
        /// The cell.
        cell: Id,
        /// What never changes about the call.
        facts: Box<CallFacts>,
        /// Its arguments, if it could be run again.
        arguments: Option<String>,
        /// What a boot is to make of it.
        stage: Stage,
    },
    /// Sets what a boot is to make of a kept call.
    Stage {
        /// The cell.
        cell: Id,
        /// The call's handle.
        handle: Id,
        /// Its new stage.
        stage: Stage,
    },
    /// A client has been given the end of a kept call.
    Collected {
        /// The cell.
        cell: Id,
        /// The call's handle.
        handle: Id,
    },
    /// Makes room by removing a kept call that has ended.
    Unkeep {
        /// The cell.
        cell: Id,
        /// The call's handle.
        handle: Id,
    },
    /// Sets how far erasures have come.
    Erasures(Erasures),
}

/// The erasures of an instance that has, or has had, retention.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Erasures {
    /// How many there have been, which is the present [era](anchorite_audit::retained::Annex::era).
    pub made: u64,
    /// For how many of those the broker is known to have destroyed the keys.
    pub finished: u64,
    /// Whether an image without retention has run, whose log no erasure reaches.
    pub has_lasting_past: bool,
}

/// The commits that a rollback must undo together with their call's next one.
#[derive(Clone, Serialize, Deserialize)]
pub struct InvokedCommits {
    /// How many writes they made.
    pub writes: u32,
    /// The pattern of each area that the latest of them wrote.
    pub latest_areas: Vec<String>,
}

/// A read that raised a cell's label.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredCause {
    /// The banner of what the cell observed.
    pub label: String,
    /// What that was, in words for a later refusal.
    pub cause: String,
}
