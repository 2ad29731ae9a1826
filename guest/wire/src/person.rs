//! People who sign in, as the broker names them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// Someone who has signed in, and the roles that the broker gave them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Person {
    /// Their name, which is the same at every sign-in. It has an `@`, which no fixed principal's has.
    pub name: String,
    /// The names of their roles.
    pub roles: BTreeSet<String>,
}
