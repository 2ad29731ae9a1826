//! The records of the audit log.
//!
//! A record's leaf is the hash of its postcard encoding, which numbers variants and fields by their order. So a
//! new variant goes at the end of its enum, and the fields of a variant never change.

use anchorite_wire::Time;
use anchorite_wire::attestation::Attestation;
use anchorite_wire::effect::Op;
use anchorite_wire::fixed::{Digest, Id, Salt};
use anchorite_wire::keys::{PublicKey, Signed};
use anchorite_wire::manifest::Level;
use anchorite_wire::owner::{
    Decision, Finding, Grants, Migration, Reason, Relocation, Scope, Status, Terms, UndoView,
};
use anchorite_wire::person::Certificate;
use serde::{Deserialize, Serialize};

/// One thing that the VM admitted, refused or answered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    /// The time that the broker last sent, plus what the guest's clock has run since.
    pub time: Time,
    /// The label of what the record itself reveals.
    pub label: String,
    /// Random, so that a leaf hash cannot be used to confirm a guess at the record.
    pub blind: Salt,
    /// What happened.
    pub event: Event,
}

/// What a record says happened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Event {
    /// The first record of each boot.
    Boot {
        /// The boot's evidence, and the broker's signature on its audit key.
        attestation: Box<Attestation>,
        /// The hash of the policy in the boot's image.
        policy: Digest,
    },
    /// A tool was admitted at boot.
    Tool {
        /// The tool's name.
        name: String,
        /// The level at which it was admitted.
        level: Level,
        /// The key that signed it, if any did.
        signer: Option<PublicKey>,
        /// The hash of its manifest.
        manifest: Digest,
        /// The hash of its WebAssembly module.
        code: Digest,
    },
    /// A principal made a cell.
    Cell {
        /// The cell's id.
        cell: Id,
        /// The id of the cell's virtual key.
        key: Id,
        /// The principal's name.
        by: String,
        /// What the cell may do.
        terms: Terms,
    },
    /// A cell's status changed.
    Status {
        /// The cell's id.
        cell: Id,
        /// The principal's name. Without one, the cell expired, was revoked because its maker could no
        /// longer make it, or was paused for too many calls that did not start.
        by: Option<String>,
        /// The new status.
        status: Status,
    },
    /// A call ended.
    Call {
        /// The cell's id.
        cell: Id,
        /// The call's number in its cell, or 0 if it used no budget.
        call: u64,
        /// The number of the call that started this one, if a tool did.
        parent: Option<u64>,
        /// The tool's name.
        tool: String,
        /// The salted hash of the arguments.
        arguments: Digest,
        /// The salted hash of the result.
        result: Digest,
        /// The fuel that the call burned.
        fuel: u64,
        /// How the call ended.
        end: End,
    },
    /// The gate ruled on an effect.
    Effect {
        /// The cell's id.
        cell: Id,
        /// The call's number in its cell.
        call: u64,
        /// The tool's name.
        tool: String,
        /// The operation.
        op: Op,
        /// The collection, destination or tool that the effect is aimed at.
        target: String,
        /// What the effect names within its target, such as an object's key.
        key: String,
        /// The salted hash of the payload, unless that is empty.
        payload: Option<Digest>,
        /// The amount of a payment.
        amount: u64,
        /// The id by which a decision or an outcome refers to this effect.
        intent: Option<Id>,
        /// The gate's ruling.
        verdict: Verdict,
    },
    /// A call's staged writes took effect.
    Commit {
        /// The cell's id.
        cell: Id,
        /// The call's number in its cell.
        call: u64,
        /// The number of objects written or deleted.
        writes: u64,
    },
    /// An approver decided.
    Decision {
        /// The approver's name.
        by: String,
        /// The decision, as the approver signed it.
        decision: Box<Signed<Decision>>,
    },
    /// A request to a destination ended.
    Outcome {
        /// The id of the request, from its `Effect` record.
        intent: Id,
        /// What became of it.
        outcome: Outcome,
    },
    /// A principal read or wrote a collection.
    Data {
        /// The principal's name.
        by: String,
        /// The operation.
        op: Op,
        /// The collection's name.
        collection: String,
        /// The object's key.
        key: String,
    },
    /// A principal asked to undo one of a cell's writes.
    Rollback {
        /// The cell's id.
        cell: Id,
        /// The principal's name.
        by: String,
        /// Whether undoing the write changed a collection whose label does not dominate the write's.
        declassified: bool,
        /// The write, and what became of the attempt to undo it.
        undo: UndoView,
    },
    /// A principal let lower cells write to a collection again.
    Renew {
        /// The principal's name.
        by: String,
        /// The collection's name.
        collection: String,
    },
    /// A principal's request was refused.
    Denied {
        /// The principal's name.
        by: String,
        /// The rule that refused it.
        rule: Rule,
    },
    /// The VM took a snapshot of the state.
    Snapshot {
        /// The number of records in the log when the snapshot began.
        records: u64,
        /// The hash chain over the snapshot's parts.
        hash: Digest,
    },
    /// A principal let the next image lower stored labels.
    Migration {
        /// The principal's name.
        by: String,
        /// The permission, as the principal signed it.
        migration: Box<Signed<Migration>>,
    },
    /// A model, or a tool of an upstream server, was admitted at boot.
    Remote {
        /// The name under which cells call it.
        name: String,
        /// The destination that serves it.
        destination: String,
        /// The hash of the provider's name for the model, or of what is pinned of the tool.
        definition: Digest,
        /// Whether a call to it can need an approver: its permission is not `allow`.
        waits: bool,
    },
    /// A principal set a cell's budget of tokens.
    Budget {
        /// The cell's id.
        cell: Id,
        /// The principal's name.
        by: String,
        /// The new budget.
        tokens: u64,
    },
    /// The most tokens that a request to a model could use were reserved from the cell's budget.
    Reserved {
        /// The cell's id.
        cell: Id,
        /// The call's number in its cell.
        call: u64,
        /// The id of the request, from its `Effect` record.
        intent: Id,
        /// The number of tokens reserved.
        tokens: u64,
    },
    /// The tokens that a request used replaced its reservation. Without this record, the reservation stands.
    Charged {
        /// The cell's id.
        cell: Id,
        /// The call's number in its cell.
        call: u64,
        /// The id of the request, from its `Effect` record.
        intent: Id,
        /// The number of tokens used.
        tokens: u64,
    },
    /// Screening found something in a request or in its reply.
    Screened {
        /// The cell's id.
        cell: Id,
        /// The call's number in its cell.
        call: u64,
        /// Where the request was going.
        target: String,
        /// Whether the findings are in the reply, and not in the request.
        reply: bool,
        /// What screening found.
        findings: Vec<Finding>,
    },
    /// A call that had done nothing met a conflict or a restart. What it had staged is dropped, and it starts again.
    Rerun {
        /// The cell's id.
        cell: Id,
        /// The call's number in its cell.
        call: u64,
    },
    /// A principal let a collection's undo history forget what cells had overwritten.
    Settle {
        /// The principal's name.
        by: String,
        /// The collection's name.
        collection: String,
    },
    /// A principal let the next image move or drop collections, and lower stored labels.
    Relocation {
        /// The principal's name.
        by: String,
        /// The permission, as the principal signed it.
        relocation: Box<Signed<Relocation>>,
    },
    /// The call's next effect counts as irreversible: the undo history has no room for what it overwrites.
    NoUndo {
        /// The cell's id.
        cell: Id,
        /// The call's number in its cell.
        call: u64,
        /// The collection's name.
        target: String,
        /// The object's key.
        key: String,
    },
    /// A principal stored many objects at once.
    Import {
        /// The principal's name.
        by: String,
        /// The collection's name.
        collection: String,
        /// The number of objects stored.
        objects: u64,
        /// Whether all that the collection held before was deleted.
        replaced: bool,
    },
    /// The cell that was just made has a template, bindings or grants, or starts untrusted.
    Scope {
        /// The cell's id.
        cell: Id,
        /// All of those.
        scope: Box<Scope>,
    },
    /// A cell's label rose to this record's, or the cell became untrusted.
    Raised {
        /// The cell's id.
        cell: Id,
        /// The number of the call that caused it.
        call: u64,
        /// What that call did, in words.
        cause: String,
        /// Whether the label rose.
        label_rose: bool,
        /// Whether the cell was trusted until now, and is no longer.
        lost_trust: bool,
    },
    /// A call's arguments fit something that lets it go ahead with no person.
    Granted {
        /// The cell's id.
        cell: Id,
        /// The call's number in its cell.
        call: u64,
        /// The tool's name.
        tool: String,
        /// What they fit.
        basis: Basis,
    },
    /// A trusted cell narrowed itself to a plan.
    Planned {
        /// The cell's id.
        cell: Id,
        /// The calls that it means to make.
        plan: Grants,
    },
    /// A principal erased a subject, or one key of a collection.
    Erasure {
        /// The principal's name.
        by: String,
        /// The key's collection, or none for a subject.
        collection: Option<String>,
        /// The salt of `name`. It lets whoever knows a name find its erasure.
        salt: Salt,
        /// The salted hash of the key, or of the subject as `kind:id`.
        name: Digest,
    },
    /// This boot labels each of a collection's keys with the subject whose id it starts with.
    Collection {
        /// The collection's name.
        name: String,
        /// The kind of subject.
        per: String,
    },
    /// A principal asked for an export with retained contents.
    Contents {
        /// The principal's name.
        by: String,
    },
    /// A person used a certificate for the first time in this boot. It may be logged again later.
    SignIn {
        /// The certificate, as the broker signed it. Its key checks what the person signs.
        certificate: Box<Signed<Certificate>>,
    },
    /// The broker's owner revoked or reinstated a principal. Each boot logs again those who are revoked.
    Revocation {
        /// The principal's name.
        principal: String,
        /// False if they were reinstated.
        in_force: bool,
        /// When the owner gave the command.
        since: Time,
    },
    /// The approver gave a reason for the denial in the record before.
    Reason {
        /// The cell's id.
        cell: Id,
        /// The call's number in its cell.
        call: u64,
        /// The approver's name.
        by: String,
        /// The reason, as the approver signed it.
        reason: Box<Signed<Reason>>,
    },
    /// The effect that has just begun to wait is under the project's rules on approvals.
    Quorum {
        /// The cell's id.
        cell: Id,
        /// The call's number in its cell.
        call: u64,
        /// The id of the effect.
        intent: Id,
        /// The least number of people who must approve it.
        people: u32,
    },
    /// An effect that waited when the VM restarted waits no longer, and was not carried out.
    Dropped {
        /// The cell's id.
        cell: Id,
        /// The call's number in its cell.
        call: u64,
        /// The id of the effect.
        intent: Id,
    },
    /// An upstream server lists the call's tool with another definition than the pinned one.
    Drifted {
        /// The cell's id.
        cell: Id,
        /// The call's number in its cell.
        call: u64,
        /// The tool's name.
        tool: String,
        /// The hash of what would now be pinned of the tool.
        definition: Digest,
    },
}

/// What a call's arguments fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// The grant in this place, from 0, among the tool's grants in the cell's `Scope` record.
    Grant(u32),
    /// The cell's `Planned` record.
    Plan,
    /// The project's fixed lists for the tool, so that the call may write down.
    FixedLists,
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    /// The tool gave a result.
    Succeeded,
    /// The tool trapped, ran out of something, or exited with an error.
    Failed,
    /// The gate refused the call, or an effect that the call needed.
    Refused(Rule),
    /// The client went away, and was not answered.
    Cancelled,
    /// The client was told that a call of its cell goes on. That call's own record comes when it ends.
    Pending,
}

/// The gate's ruling on an effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The effect is carried out at once.
    Admitted,
    /// The write takes effect with the call's `commit` record, if there is one.
    Staged,
    /// The effect waits for an approver.
    Waiting,
    /// The effect is not carried out.
    Refused(Rule),
}

/// What became of a request to a destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The destination replied.
    Answered,
    /// The request certainly did not reach the destination.
    NotSent,
    /// The request may have been sent. It is not tried again.
    Unknown,
}

/// The rule behind a refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    /// The data's label is above the reader's clearance.
    ReadUp,
    /// Data would flow to a place with a lower label.
    WriteDown,
    /// The tool's manifest does not declare the effect.
    Undeclared,
    /// There is no such tool, collection, destination or cell.
    Unknown,
    /// The arguments are malformed, or do not fit the tool's schema.
    Arguments,
    /// The cell's status does not allow it, as when the cell is paused or revoked.
    Status,
    /// A budget is used up.
    Budget,
    /// A limit on a size, a count or memory would be exceeded.
    Limit,
    /// It conflicts with another call, or with what is stored.
    Conflict,
    /// An approver denied the effect.
    Denied,
    /// It uses an idempotency key, a cell's name or a key's id a second time.
    Repeated,
    /// The principal lacks the right, or did not sign the request.
    Right,
    /// A method, path or header that the destination does not allow.
    Route,
    /// Screening blocked the request or its reply.
    Screened,
    /// An upstream server is not what was pinned, or lacks its clearance.
    Mismatch,
    /// No approver answered in time.
    TimedOut,
    /// The effect was approved, but for a lower label than the cell has now.
    LabelRose,
    /// The arguments fit none of the tool's grants, or a cell that may not make a plan tried to.
    Grant,
    /// The VM restarted, and the call could not be run again.
    Restarted,
    /// The pending call that it asks after was withdrawn.
    Withdrawn,
}

/// Whether an admitted effect with this operation is a request, which an [`Event::Outcome`] later settles.
pub fn leaves_the_vm(op: Op) -> bool {
    matches!(op, Op::Fetch | Op::Publish | Op::Pay)
}

impl Record {
    /// The name that a client called, cut to the length that the log keeps. That is longer than any tool's
    /// name, so a cut name never equals a real one.
    pub fn tool_name(called: &str) -> &str {
        anchorite_wire::text::clip(called, const { 2 * anchorite_wire::limits::NAME_BYTES })
    }

    /// The record's leaf in the Merkle tree.
    pub fn leaf(&self) -> Digest {
        crate::tree::leaf(&anchorite_wire::encode(self))
    }
}
