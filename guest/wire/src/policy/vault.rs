//! Where a guest finds the secrets that its project keeps in Vault.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::route::Endpoint;

/// A HashiCorp Vault, and the secrets that come from it instead of the broker's store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vault {
    /// The server.
    pub endpoint: Endpoint,
    /// The other nodes of its cluster, to which a standby may redirect the guest.
    pub nodes: Vec<Endpoint>,
    /// The Vault namespace, if one is used.
    pub namespace: Option<String>,
    /// Where the JWT auth method is mounted.
    pub mount: String,
    /// The role to log in as. `None` means the instance's name.
    pub role: Option<String>,
    /// Where each secret is, by its name in the project.
    pub secrets: BTreeMap<String, VaultSecret>,
}

/// The place of one secret in Vault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VaultSecret {
    /// The path as Vault's API has it, without `/v1/`.
    pub path: String,
    /// The field that holds the value.
    pub field: String,
}

impl Vault {
    /// Every server to which its token may go.
    pub fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        [&self.endpoint].into_iter().chain(&self.nodes)
    }

    /// This Vault with its role filled in for `instance`.
    pub fn for_instance(self, instance: &str) -> Self {
        Self { role: self.role.or_else(|| Some(instance.into())), ..self }
    }
}
