//! The `[vault]` table of `anchorite.toml`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anchorite_wire::name::check_name;
use anchorite_wire::policy::{Vault, VaultSecret};
use anyhow::{Context as _, Result, ensure};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    url: String,
    #[serde(default)]
    nodes: BTreeSet<String>,
    ca: Option<PathBuf>,
    namespace: Option<String>,
    mount: Option<String>,
    /// None means the instance's name.
    role: Option<String>,
    secrets: BTreeMap<String, VaultSecret>,
}

impl Table {
    pub fn policy(&self, root: &Path) -> Result<Vault> {
        let server = |url: &String| {
            let (endpoint, target) = crate::endpoint::read(root, url, self.ca.as_deref())?;
            ensure!(target == "/", "url must be Vault's address alone, as in VAULT_ADDR");
            Ok(endpoint)
        };
        let endpoint = server(&self.url)?;
        let mut nodes: Vec<_> =
            self.nodes.iter().map(server).collect::<Result<_>>().context("in nodes")?;
        nodes.sort_by_key(ToString::to_string);
        nodes.dedup();
        let mut secrets = self.secrets.clone();
        for (name, secret) in &mut secrets {
            check_name("secret", name)?;
            secret.path = path(&secret.path)?;
        }
        let mount = path(self.mount.as_deref().unwrap_or("jwt"))?;
        let namespace = self.namespace.as_deref().map(path).transpose()?;
        Ok(Vault { endpoint, nodes, namespace, mount, role: self.role.clone(), secrets })
    }
}

/// Vault's own commands take a path with or without slashes around it.
fn path(text: &str) -> Result<String> {
    let path = text.trim().trim_matches('/');
    let plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.~@:+=%".contains(letter);
    ensure!(
        path.split('/').all(|part| !matches!(part, "" | "." | "..") && part.chars().all(plain)),
        "{text:?} is not a path in Vault, such as secret/data/payments\n  help: write other characters as in a URL"
    );
    Ok(path.into())
}
