//! What a broker must know of an image's policy.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::fixed::{Digest, hash};

/// What a guest tells its broker about its policy. The release's pin holds the hash of the claims,
/// so a compromised guest cannot change them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    /// The project's name.
    pub project: String,
    /// The release's number.
    pub generation: u64,
    /// The names of the secrets that the guest needs from the broker.
    pub secrets: BTreeSet<String>,
    /// Whether the guest needs a token for Vault.
    pub uses_vault: bool,
    /// The hashes of the endpoints, pins included, whose evidence the guest may have the broker fetch.
    pub attested: BTreeSet<Digest>,
}

impl Claims {
    /// The hash that a pin holds.
    pub fn hash(&self) -> Digest {
        hash(&[b"anchorite/claims/1\0", &crate::encode(self)])
    }
}
