//! Who must approve what.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

/// Says who must approve the effects on one target. An effect must meet every rule that applies to it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApprovalRule {
    /// A destination, collection or tool, or a pattern of them. A tool stands for its start and its effects.
    pub target: String,
    /// If it is given, the rule is only for payments above this amount, and all of those wait.
    pub above: Option<u64>,
    /// The roles whose holders may decide. If there are none, any approver may.
    #[serde(default)]
    pub roles: BTreeSet<String>,
    /// How many of them must approve.
    #[serde(default = "one")]
    pub people: u32,
    /// Whether the principal who made the cell is barred from approving.
    #[serde(default)]
    pub not_maker: bool,
}

impl fmt::Display for ApprovalRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { target, above, roles, people, not_maker } = self;
        if let Some(above) = above {
            write!(f, "above {above}, ")?;
        }
        write!(
            f,
            "\"{target}\" needs {people} {}",
            if *people == 1 { "person" } else { "people" }
        )?;
        for (place, role) in roles.iter().enumerate() {
            write!(f, " {} {role}", if place == 0 { "with the role" } else { "or" })?;
        }
        if *not_maker { f.write_str(", other than the cell's maker") } else { Ok(()) }
    }
}

fn one() -> u32 {
    1
}
