//! Capabilities, and the effects that a tool can ask for under them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One request from a tool to the gate. Fields that its operation does not take are empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Effect {
    /// What the tool asks for.
    pub op: Op,
    /// A collection, a tool or a destination.
    pub target: String,
    /// An object's key; for [`Op::List`], the key after which the list starts; for [`Op::Scan`], the start of the range.
    pub key: String,
    /// A value, a tool's arguments, a request, or the end of a range.
    pub payload: Vec<u8>,
    /// Money, in the project's smallest unit.
    pub amount: u64,
}

/// What a tool gets back. A refusal is not an answer: it ends the call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The effect succeeded, with these bytes as its result.
    Done(Vec<u8>),
    /// There is no such object or collection.
    Missing,
    /// The effect was allowed and did not succeed; the text says why.
    Failed(String),
}

/// An operation: one import from the wasm module `anchorite`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    /// Reads an object.
    Get,
    /// Lists a page of a collection's keys.
    List,
    /// Stages a write, which takes effect if the call succeeds and can be undone.
    Put,
    /// Stages a deletion, in the same way.
    Delete,
    /// Writes an object at once, with no undo.
    Overwrite,
    /// Deletes an object and its history at once.
    Erase,
    /// An overwrite below the cell's label, which only a declassifying approver can allow.
    Release,
    /// Sends a request to a destination, and reads its reply.
    Fetch,
    /// Calls another tool, and waits for its result.
    Invoke,
    /// Starts another tool in the background.
    Spawn,
    /// Posts to a destination.
    Publish,
    /// Pays a destination out of the cell's budget.
    Pay,
    /// Creates a member of a family of collections.
    Create,
    /// Drops such a member, with all that it holds.
    Drop,
    /// Reads a [page](crate::fields::page) of the objects in a range of keys.
    Scan,
    /// Runs a tool on arguments that fit none of its grants. The gate asks this of an approver, and no tool
    /// imports it.
    Start,
}

/// A kind of authority that a manifest can declare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Capability {
    /// Covers [`Op::Get`], [`Op::List`] and [`Op::Scan`].
    #[serde(rename = "fs.read")]
    Read,
    /// Covers [`Op::Put`] and [`Op::Delete`].
    #[serde(rename = "fs.write.rev")]
    WriteReversible,
    /// Covers [`Op::Overwrite`], [`Op::Erase`] and [`Op::Release`].
    #[serde(rename = "fs.write.irrev")]
    WriteIrreversible,
    /// Covers [`Op::Fetch`].
    #[serde(rename = "net.egress")]
    Egress,
    /// Covers [`Op::Invoke`].
    #[serde(rename = "tool.invoke")]
    Invoke,
    /// Covers [`Op::Spawn`].
    #[serde(rename = "spawn.proc")]
    Spawn,
    /// Covers [`Op::Publish`].
    #[serde(rename = "publish")]
    Publish,
    /// Covers [`Op::Pay`].
    #[serde(rename = "pay")]
    Pay,
    /// Covers [`Op::Create`] and [`Op::Drop`].
    #[serde(rename = "mutate.schema")]
    MutateSchema,
}

impl Effect {
    /// An effect with nothing but a target.
    pub fn new(op: Op, target: &str) -> Self {
        Self { op, target: target.into(), key: String::new(), payload: Vec::new(), amount: 0 }
    }
}

impl Op {
    /// Every operation that a tool can ask for.
    pub const ALL: [Self; 15] = [
        Self::Get,
        Self::List,
        Self::Put,
        Self::Delete,
        Self::Overwrite,
        Self::Erase,
        Self::Release,
        Self::Fetch,
        Self::Invoke,
        Self::Spawn,
        Self::Publish,
        Self::Pay,
        Self::Create,
        Self::Drop,
        Self::Scan,
    ];

    /// The capability that a manifest must declare for this operation.
    pub fn capability(self) -> Capability {
        match self {
            Self::Get | Self::List | Self::Scan => Capability::Read,
            Self::Put | Self::Delete => Capability::WriteReversible,
            Self::Overwrite | Self::Erase | Self::Release => Capability::WriteIrreversible,
            Self::Fetch => Capability::Egress,
            Self::Invoke | Self::Start => Capability::Invoke,
            Self::Spawn => Capability::Spawn,
            Self::Publish => Capability::Publish,
            Self::Pay => Capability::Pay,
            Self::Create | Self::Drop => Capability::MutateSchema,
        }
    }

    /// Whether its target is a collection.
    pub fn uses_the_store(self) -> bool {
        use Op::{Fetch, Invoke, Pay, Publish, Spawn, Start};
        !matches!(self, Fetch | Publish | Pay | Invoke | Spawn | Start)
    }

    /// The name under which a tool imports this operation.
    pub fn import(self) -> &'static str {
        match self {
            Self::Get => "store_get",
            Self::List => "store_list",
            Self::Put => "store_put",
            Self::Delete => "store_delete",
            Self::Overwrite => "store_overwrite",
            Self::Erase => "store_erase",
            Self::Release => "store_release",
            Self::Fetch => "net_fetch",
            Self::Invoke => "tool_invoke",
            Self::Spawn => "tool_spawn",
            Self::Publish => "sink_publish",
            Self::Pay => "sink_pay",
            Self::Create => "collection_create",
            Self::Drop => "collection_drop",
            Self::Scan => "store_scan",
            Self::Start => "tool_start",
        }
    }
}

impl Capability {
    /// Every capability.
    pub const ALL: [Self; 9] = [
        Self::Read,
        Self::WriteReversible,
        Self::WriteIrreversible,
        Self::Egress,
        Self::Invoke,
        Self::Spawn,
        Self::Publish,
        Self::Pay,
        Self::MutateSchema,
    ];

    /// Whether its effects can be undone, so that a signed tool needs no approval for them.
    pub fn is_reversible(self) -> bool {
        matches!(self, Self::Read | Self::WriteReversible)
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
