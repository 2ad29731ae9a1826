//! What ties a cell to one job.

use std::collections::BTreeMap;

use anchorite_labels::Integrity;
use serde::{Deserialize, Serialize};

/// Values that a cell's maker gave it, by name, such as `customer` and `email`.
pub type Bindings = BTreeMap<String, String>;

/// For each tool that has any, the grants of which a call must fit one. A grant is a JSON object that gives
/// a schema for some of the arguments' members.
pub type Grants = BTreeMap<String, Vec<String>>;

/// A cell's bindings and grants. Like its terms, they are fixed when it is made.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scope {
    /// The template that the cell is made from. A request that names one gives only the cell's name, its
    /// bindings and its integrity.
    pub template: Option<String>,
    /// Its bindings. At most one names a subject.
    pub bindings: Bindings,
    /// Its grants, in which `$NAME` stands for a binding.
    pub grants: Grants,
    /// What becomes of a call that fits none of its tool's grants.
    pub otherwise: Otherwise,
    /// The integrity that the cell starts with.
    pub integrity: Integrity,
}

/// What becomes of a request that cannot go ahead by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Otherwise {
    /// It waits for a person.
    #[default]
    Ask,
    /// It is refused.
    Refuse,
}
