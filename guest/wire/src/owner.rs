//! What principals ask of a running VM at `POST /owner`, and what it answers.

mod approval;
mod erasure;
mod import;
mod scope;

use std::collections::BTreeSet;
use std::fmt;

use anchorite_labels::Integrity;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

pub use self::approval::{BadReason, Progress, REASON_BYTES, Reason};
pub use self::erasure::{Erasable, Erased};
pub use self::import::{IMPORT_PART_OBJECTS, Import, ImportMode, Version};
pub use self::scope::{Bindings, Grants, Otherwise, Scope};
use crate::Time;
use crate::effect::Op;
use crate::fixed::{Digest, Id, Salt};
use crate::keys::{PublicKey, Secret, SecretKey, Signed, Statement};
pub use crate::screening::Finding;

/// What a principal asks of the VM. A cell is given by its name or its id.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Makes a cell.
    NewCell {
        /// What the cell may do.
        terms: Terms,
        /// Its bindings and grants.
        scope: Scope,
        /// The id of its virtual key.
        key: Id,
        /// The secret of its virtual key.
        secret: Secret,
    },
    /// Lists the cells that the principal's clearance covers.
    Cells,
    /// Pauses, resumes or revokes cells.
    Control {
        /// The cell. `None` means every live cell that the principal's clearance covers.
        cell: Option<String>,
        /// What to do to it.
        control: Control,
    },
    /// Undoes a cell's reversible writes.
    Rollback(Rollback),
    /// Stores an object.
    Put {
        /// The collection to write to.
        collection: String,
        /// The object's key.
        key: String,
        /// The object's new value.
        value: ByteBuf,
    },
    /// Reads an object.
    Get {
        /// The collection to read from.
        collection: String,
        /// The object's key.
        key: String,
    },
    /// Lists a page of keys.
    List {
        /// The collection to list.
        collection: String,
        /// The key after which the page starts.
        after: String,
    },
    /// Restores the allowances of cells that write to a collection above their label.
    Renew {
        /// The collection that they write to.
        collection: String,
    },
    /// Lists the effects that wait within this approver's clearance, oldest first.
    Approvals,
    /// Gets one of those effects in full.
    Approval(Id),
    /// Approves or denies one of them.
    Decide(Signed<Decision>),
    /// Denies one of them, and tells the agent why.
    Deny(Box<Signed<Decision>>, Signed<Reason>),
    /// Lets the next image lower stored labels.
    Migrate(Signed<Migration>),
    /// Only checks the right to read the log.
    Audit,
    /// Checks the right to read retained contents with it, and logs that.
    Contents,
    /// Sets a cell's budget of tokens.
    Tokens {
        /// The cell.
        cell: String,
        /// The new budget, which counts from when the cell was made.
        budget: u64,
    },
    /// Asks what became of an effect that was approved.
    Fate(Id),
    /// Like [`Self::Migrate`], and lets the next image move or drop collections too.
    Relocate(Signed<Relocation>),
    /// Lets the collection's undo history forget what cells have overwritten so far.
    Settle {
        /// The collection whose history may forget.
        collection: String,
    },
    /// Gets the value that a cell first overwrote under a key.
    Overwritten {
        /// The cell that overwrote it.
        cell: String,
        /// The object's collection.
        collection: String,
        /// The object's key.
        key: String,
    },
    /// Deletes an object with its history, or with no key all that a collection holds.
    Erase {
        /// The collection to delete from.
        collection: String,
        /// The object's key.
        key: Option<String>,
    },
    /// Reads a page of objects.
    Export {
        /// The collection to read from.
        collection: String,
        /// The key at which the page starts.
        from: String,
        /// Objects that have not been written since this [`Version::last_write`] are left out.
        since: u64,
    },
    /// Begins an import, in place of any other into that collection that has not finished.
    BeginImport(Import),
    /// Adds objects to an import. Nobody sees them yet.
    ImportPart {
        /// The id from [`Reply::Import`].
        import: Id,
        /// At most [`IMPORT_PART_OBJECTS`] objects, as [fields](crate::fields).
        objects: ByteBuf,
    },
    /// Stores all the objects of an import, at one moment.
    FinishImport(Id),
    /// Makes a subject's data, or an object, unreadable everywhere. Repeat it until the reply is logged.
    EraseForGood(Erasable),
    /// Asks whether the broker has destroyed the keys of all that has been erased.
    KeysDestroyed,
}

/// What the VM answers to a [`Request`] that it did not refuse.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The request succeeded, and has no result.
    Done,
    /// The cells that were made, listed or changed.
    Cells(Vec<CellView>),
    /// One part of a rollback is done.
    Rollback {
        /// What became of each write.
        undos: Vec<UndoView>,
        /// Where to go on with another request, if there may be more.
        resume: Option<Place>,
    },
    /// An object's value, if there is such an object.
    Value(Option<ByteBuf>),
    /// A page of keys.
    Keys(Vec<String>),
    /// The ids of the effects that wait.
    Approvals(Vec<Id>),
    /// One effect that waits.
    Approval(Approval),
    /// What became of an approved effect. `None` if the VM does not remember that approval.
    Fate(Option<Fate>),
    /// A put or delete that waits because the undo history has no room for what it overwrites.
    ApprovalWithNoUndo(Approval),
    /// Objects of a collection.
    Objects {
        /// The collection's version when they were read.
        version: Version,
        /// A [page](crate::fields::page) of them.
        page: ByteBuf,
    },
    /// An import has begun, and has this id.
    Import(Id),
    /// How many objects were deleted.
    Erased(u64),
    /// How far an erasure has come.
    ErasedForGood(Erased),
    /// Whether the keys are destroyed.
    KeysDestroyed(bool),
}

/// An effect that waits, as its approver is shown it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Approval {
    /// What the approver signs.
    pub intent: Box<Intent>,
    /// The name of the cell that asks.
    pub cell_name: String,
    /// The salt with which the approver checks `payload` against the intent's hash.
    pub salt: Salt,
    /// The exact bytes that would be written or sent.
    pub payload: ByteBuf,
    /// What else the approver should know.
    pub notes: Notes,
    /// How far its approval has come.
    pub progress: Box<Progress>,
}

/// What became of an approved effect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    /// It still waits, for this many more approvals.
    MoreNeeded(u32),
    /// The call has not acted on the approval yet.
    Approved,
    /// The call ended before it acted on the approval.
    Withdrawn,
    /// The gate refused the effect all the same, for this reason.
    Refused(String),
    /// The write takes effect if its call succeeds.
    Staged,
    /// The effect was carried out.
    Done,
    /// The request is on its way.
    Sending,
    /// The request is known not to have been sent.
    NotSent,
    /// The destination answered.
    Answered,
    /// The destination answered with an error.
    Failed,
    /// The request may or may not have arrived.
    Unknown,
}

/// What an approver should know of an effect, besides what they sign.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notes {
    /// Why it waits, unless its kind of effect always does.
    pub reason: Option<String>,
    /// Whether it would write down, so that only a declassifier can approve it.
    pub declassifies: bool,
    /// The URL to which the request would be sent.
    pub address: Option<String>,
    /// What screening found in the payload.
    pub findings: Vec<Finding>,
    /// The latest findings in text that the cell has received from outside.
    pub warnings: Vec<Warning>,
}

/// A finding in what `source` answered to one of a cell's calls.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    /// The destination that answered.
    pub source: String,
    /// The call's number within its cell.
    pub call: u64,
    /// The screening rule that matched.
    pub rule: String,
}

/// What a cell may do. The terms are fixed when the cell is made.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    /// The cell's name.
    pub name: String,
    /// The highest label that the cell may read. In a request, `None` means the principal's own.
    pub clearance: Option<String>,
    /// The label that the cell starts with. `None` means the lowest.
    pub label: Option<String>,
    /// The tools that it may call. `None` means every tool.
    pub tools: Option<BTreeSet<String>>,
    /// Its budget of calls, if it has one.
    pub calls: Option<u64>,
    /// Its budget of fuel, if it has one.
    pub fuel: Option<u64>,
    /// Its budget of money, in the project's smallest unit.
    pub money: u64,
    /// When it ends, if ever.
    pub expires: Option<Time>,
}

/// A cell's budget for models. What is reserved for requests in flight counts as used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    /// The most tokens that the cell may use.
    pub budget: u64,
    /// The tokens that it has used or reserved.
    pub used: u64,
}

/// What a cell has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// The calls that it has started.
    pub calls: u64,
    /// The fuel that they burned.
    pub fuel: u64,
    /// The money that they paid.
    pub money: u64,
}

/// Whether a cell may make calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It may.
    Active,
    /// It may not until a principal resumes it.
    Paused,
    /// It has been ended for good.
    Revoked,
    /// Its time has run out.
    Expired,
}

/// A change that a principal makes to a cell's [`Status`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Control {
    /// Stops the cell until it is resumed.
    Pause,
    /// Lets a paused cell go on.
    Resume,
    /// Ends the cell for good.
    Revoke,
}

/// A cell as a principal is shown it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CellView {
    /// The cell's id.
    pub id: Id,
    /// Whether it may make calls.
    pub status: Status,
    /// The banner of its label now.
    pub label: String,
    /// What it may do.
    pub terms: Terms,
    /// What it has used of those budgets.
    pub used: Usage,
    /// Its budget for models.
    pub tokens: Tokens,
    /// Its bindings and grants.
    pub scope: Scope,
    /// Whether it has read anything untrusted.
    pub integrity: Integrity,
    /// What first raised its label or made it untrusted, and what did so last.
    pub causes: Vec<String>,
}

/// A request to undo a cell's reversible writes, newest call first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rollback {
    /// The cell whose writes are undone.
    pub cell: String,
    /// The earliest call to undo. Writes of earlier calls are left alone.
    pub from_call: u64,
    /// Whether to undo writes even where that would be a write down.
    pub declassify: bool,
    /// Where the previous part of this rollback stopped.
    pub resume: Option<Place>,
}

/// How far a rollback has come.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Place {
    /// Only calls with lower numbers are left.
    pub before: u64,
}

/// What a rollback did with one write or, if there is no key, with several.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UndoView {
    /// The call that made the write.
    pub call: u64,
    /// The collection that it wrote to.
    pub collection: String,
    /// The object's key, or empty.
    pub key: String,
    /// Whether the write was undone, or why not.
    pub outcome: Undone,
}

/// Whether a rollback undid a write, or why it did not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Undone {
    /// The earlier value is back.
    Undone,
    /// Someone wrote the key later.
    Conflict,
    /// The cell's label, or that of another collection that the call wrote, is above this collection's.
    WriteDown,
    /// The earlier value no longer fits.
    Full,
    /// A later write to the key, or with no key writes up to this call, have dropped out of the history.
    TooOld,
    /// The cell wrote, up to this call, to a collection that the principal is not cleared for.
    Uncleared,
    /// Another write of its call cannot be undone.
    WithItsCall,
}

/// One effect that waits for approval, in full but for its payload.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Intent {
    /// The id by which approvers and the log name this effect.
    pub id: Id,
    /// The instance in which it waits.
    pub instance: String,
    /// The audit key, which names the boot.
    pub boot: PublicKey,
    /// The cell that asks.
    pub cell: Id,
    /// The call's number within its cell.
    pub call: u64,
    /// The tool that asks.
    pub tool: String,
    /// The effect's operation.
    pub op: Op,
    /// The effect's target.
    pub target: String,
    /// The effect's key.
    pub key: String,
    /// The salted hash of the effect's payload.
    pub payload: Digest,
    /// The effect's amount of money.
    pub amount: u64,
    /// The cell's label when the tool asked.
    pub label: String,
}

/// What an approver signs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Decision {
    /// The effect that is decided.
    pub intent: Intent,
    /// Whether it may go ahead.
    pub approve: bool,
}

/// Lets the next image lower stored labels, if it has this labelling.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Migration {
    /// The audit key, which names the boot that is asked.
    pub boot: PublicKey,
    /// The next image's [`labelling`](crate::policy::Policy::labelling).
    pub labelling: Digest,
}

/// A migration under which the next image also moves or drops collections, in this order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Relocation {
    /// The boot that is asked, and the next image's labelling.
    pub migration: Migration,
    /// What the next image moves or drops.
    pub moves: Vec<Move>,
}

/// The move of one collection or family. Both are named as they are declared.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Move {
    /// The old name.
    pub from: String,
    /// The new name. `None` drops the collection, with all that it holds.
    pub to: Option<String>,
}

/// What a principal signs to log in. It is the connection's exporter, so the header cannot be
/// replayed on another connection.
#[derive(Serialize)]
struct ConnectionProof(Digest);

/// The `Authorization` header of a principal on the connection with this exporter.
pub fn authorization(key: &SecretKey, exporter: &Digest) -> String {
    format!(
        "Anchorite-Principal {}.{}",
        key.public().0,
        key.sign(ConnectionProof(*exporter)).signature
    )
}

/// The key that made an `Authorization` header for this connection, if it is one of the `known`.
pub fn authenticate(
    header: &str,
    exporter: &Digest,
    known: impl Fn(&PublicKey) -> bool,
) -> Option<PublicKey> {
    let (key, signature) = header.strip_prefix("Anchorite-Principal ")?.split_once('.')?;
    let key = Some(PublicKey(key.parse().ok()?)).filter(known)?;
    Signed { statement: ConnectionProof(*exporter), signature: signature.parse().ok()? }
        .by(&key)
        .map(|_| key)
}

impl Terms {
    /// Whether they let the cell call this tool.
    pub fn allows(&self, tool: &str) -> bool {
        self.tools.as_ref().is_none_or(|tools| tools.contains(tool))
    }
}

impl Tokens {
    /// The tokens that the cell may still reserve.
    pub fn left(self) -> u64 {
        self.budget.saturating_sub(self.used)
    }
}

impl Status {
    /// Whether the cell has ended. An ended cell never comes back.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Revoked | Self::Expired)
    }
}

impl Statement for ConnectionProof {
    const DOMAIN: &'static str = "anchorite/principal/1";
}

impl Statement for Migration {
    const DOMAIN: &'static str = "anchorite/migration/1";
}

impl Statement for Relocation {
    const DOMAIN: &'static str = "anchorite/relocation/1";
}

impl Statement for Decision {
    const DOMAIN: &'static str = "anchorite/approval/1";
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixed::Hex;

    #[test]
    fn a_principals_header_cannot_be_replayed_on_another_connection() {
        let key = SecretKey::from_seed([1; 32]);
        let header = authorization(&key, &Hex([2; 32]));
        assert_eq!(authenticate(&header, &Hex([2; 32]), |_| true), Some(key.public()));
        assert_eq!(authenticate(&header, &Hex([3; 32]), |_| true), None);
        assert_eq!(authenticate(&header, &Hex([2; 32]), |_| false), None);
    }
}
