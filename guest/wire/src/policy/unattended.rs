//! What a project lets cells do with no person.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::effect::Capability;
use crate::owner::{Scope, Terms};

/// Whether something goes ahead, or waits for an approver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Permission {
    /// It goes ahead.
    Allow,
    /// It goes ahead while the cell is trusted, and afterwards only within a grant or the cell's plan.
    Trusted,
    /// It waits, unless it is within a grant.
    Ask,
}

/// Lets one tool's irreversible effects on one target go ahead without an approver.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Preapproval {
    /// The tool's name.
    pub tool: String,
    /// The capability that it may use unasked.
    pub capability: Capability,
    /// The target, or a pattern of targets.
    pub target: String,
    /// Which cells need no approver. With `Ask`, the rule only puts its cap and totals on grants.
    #[serde(default = "allow")]
    pub calls: Permission,
    /// The largest single payment; for `pay` only, which must have one.
    pub cap: Option<u64>,
    /// The most that one cell may pay with no approver.
    pub cell_total: Option<u64>,
    /// The most that all cells together may pay with no approver, in one day of UTC.
    pub day_total: Option<u64>,
}

/// Lets a tool be called from above its destination's label, if each argument is drawn from a list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FixedLists {
    /// For each member of the arguments, the JSON of the values that it may have. There are no others.
    pub arguments: BTreeMap<String, Vec<String>>,
    /// How many such calls a cell may make.
    pub calls: u32,
}

/// The terms and the scope of the cells for one kind of job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template {
    /// Their terms, with no name and no expiry.
    pub terms: Terms,
    /// Their scope, with no template and no bindings.
    pub scope: Scope,
    /// The bindings that each must be given.
    pub binds: BTreeSet<String>,
    /// How long each lasts.
    pub seconds: u64,
    /// Each one's budget of tokens for models.
    pub tokens: u64,
}

impl Preapproval {
    /// The rule that allows an effect to any cell, with no cap and no totals.
    pub fn new(tool: &str, capability: Capability, target: &str) -> Self {
        let (tool, target) = (tool.into(), target.into());
        Self {
            tool,
            capability,
            target,
            calls: allow(),
            cap: None,
            cell_total: None,
            day_total: None,
        }
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

fn allow() -> Permission {
    Permission::Allow
}
