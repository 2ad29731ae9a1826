//! Everything that decides the guest's behaviour. It is built into the boot file, and so measured.

mod approval;
mod claims;
mod retention;
mod route;
mod signer;
mod unattended;
mod vault;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anchorite_labels::{Integrity, SchemeSpec};
use serde::{Deserialize, Serialize};

pub use self::approval::ApprovalRule;
pub use self::claims::Claims;
pub use self::retention::Retention;
pub use self::route::{
    Api, Destination, Endpoint, Login, Model, OnChange, Root, Route, Service, Upstream,
    UpstreamTool,
};
pub use self::signer::Signer;
pub use self::unattended::{FixedLists, Permission, Preapproval, Template};
pub use self::vault::{Vault, VaultSecret};

use crate::fixed::{Digest, hash};
use crate::keys::PublicKey;
use crate::layer::Bases;
use crate::manifest::Package;
pub use crate::name::matches;
use crate::screening::ScreeningPolicy;

/// A project, as its image holds it. Labels in it are banners of `scheme`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// The hardware that the image is built for.
    pub tee: Tee,
    /// The project's name, which stays the same in every release. The broker lets an image boot
    /// only as an instance of its project.
    pub project: String,
    /// The release's number. The broker never goes back to a lower one.
    pub generation: u64,
    /// Whether unsigned tools may load.
    pub flavour: Flavour,
    /// The key of the only broker that the guest trusts.
    pub broker: PublicKey,
    /// The classification scheme.
    pub scheme: SchemeSpec,
    /// How long an effect waits for an approver before silence denies it.
    pub approval_seconds: u32,
    /// How long an agent's call waits for an approver before its client is told that it is pending.
    /// Without it, a call ends with its client or its boot.
    pub pending_seconds: Option<u32>,
    /// Who must approve what.
    pub approval_rules: Vec<ApprovalRule>,
    /// The people who may act on the running VM, by name.
    pub principals: BTreeMap<String, Principal>,
    /// The roles, by name. With any, the broker is trusted to say who holds them.
    pub roles: BTreeMap<String, Role>,
    /// The keys that may vouch for tools, by name.
    pub signers: BTreeMap<String, Signer>,
    /// The store's collections. A name that ends in `*` declares a family, whose members tools can
    /// create and drop.
    pub collections: BTreeMap<String, Collection>,
    /// Everything that the guest may send to, upstream servers and models included.
    pub destinations: BTreeMap<String, Destination>,
    /// The tools that run in the sandbox.
    pub tools: Vec<Package>,
    /// The modules and layers that those tools share.
    pub bases: Bases,
    /// The irreversible effects that need no approver.
    pub preapprovals: Vec<Preapproval>,
    /// By tool, the writes down that need no declassifier.
    pub fixed_lists: BTreeMap<String, FixedLists>,
    /// The kinds of cell that can be made by name.
    pub templates: BTreeMap<String, Template>,
    /// The Vault that holds secrets, if there is one.
    pub vault: Option<Vault>,
    /// How requests and replies are screened.
    pub screening: ScreeningPolicy,
    /// The public web's authorities, if any endpoint has none of its own.
    pub web_roots: Vec<Root>,
    /// What is kept beside the log. Without it, nothing that is stored can be erased.
    pub retention: Option<Retention>,
}

/// A kind of trusted execution environment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tee {
    /// No protection from the host, as in a test boot.
    None,
    /// AMD SEV-SNP.
    Snp,
    /// Intel TDX.
    Tdx,
    /// AWS Nitro Enclaves.
    Nitro,
}

/// Whether a project admits unsigned tools.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Flavour {
    /// Every tool is signed.
    #[default]
    Enclaved,
    /// Unsigned tools load too, and each of their effects waits for approval.
    Open,
}

/// A person who may act on the running VM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Principal {
    /// The key that signs the person's requests.
    pub key: PublicKey,
    /// The highest label that the person may see.
    pub clearance: String,
    /// What the person may do.
    pub may: BTreeSet<Right>,
    /// The templates from which they may make cells of their own, without the right `Cells`.
    pub templates: BTreeSet<String>,
    /// The roles that they hold besides.
    pub roles: BTreeSet<String>,
}

/// Rights up to one clearance, which several people can hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Role {
    /// The highest label at which its rights apply.
    pub clearance: String,
    /// What its holders may do.
    pub may: BTreeSet<Right>,
    /// The templates from which they may make cells of their own, without the right `Cells`.
    pub templates: BTreeSet<String>,
}

/// Something that a principal may be allowed to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Right {
    /// Make and control cells.
    Cells,
    /// Read and write the store.
    Data,
    /// Decide effects that wait.
    Approve,
    /// Let data move to a lower label.
    Declassify,
    /// Read the log.
    Audit,
}

/// A collection of the store, or a family of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Collection {
    /// The label of everything in it.
    pub label: String,
    /// Its quota, in MiB.
    pub size_mib: u32,
    /// A kind of subject. Each one's data is under the keys `ID` and `ID/...`, and its label names them.
    pub per: Option<String>,
    /// Whether reading it makes a cell untrusted.
    pub integrity: Integrity,
}

impl Claims {
    /// The claims that a guest with this policy makes.
    pub fn of(policy: &Policy) -> Self {
        Self {
            project: policy.project.clone(),
            generation: policy.generation,
            secrets: policy.broker_secrets(),
            uses_vault: policy.vault.is_some(),
        }
    }
}

impl Policy {
    /// Every host and port that the guest may ask its proxy for.
    pub fn hosts(&self) -> BTreeSet<(String, u16)> {
        self.endpoints().map(|endpoint| (endpoint.host.clone(), endpoint.port)).collect()
    }

    /// Every server that the guest may connect to, but for its broker.
    pub fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        let routes = self.destinations.values().flat_map(|destination| &destination.route);
        routes.map(|route| &route.endpoint).chain(self.vault.iter().map(|vault| &vault.endpoint))
    }

    /// The names of the secrets that must come from the broker. A test boot cannot log in to Vault, so
    /// there it is all of them.
    pub fn broker_secrets(&self) -> BTreeSet<String> {
        let vault = self.vault.as_ref().filter(|_| self.tee != Tee::None);
        let is_in_vault = |name: &str| vault.is_some_and(|vault| vault.secrets.contains_key(name));
        let routes = self.destinations.values().flat_map(|destination| &destination.route);
        let names = routes.flat_map(|route| &route.login).map(|login| login.secret.clone());
        names.filter(|name| !is_in_vault(name)).collect()
    }

    /// The hash of the scheme and of each collection's label, which is what a migration signs.
    pub fn labelling(&self) -> Digest {
        let labels = self.collections.iter().map(|(name, it)| {
            let per = it.per.as_ref().map(|kind| format!("\nper {kind}")).unwrap_or_default();
            let trust = if it.integrity == Integrity::Untrusted { "\nuntrusted" } else { "" };
            (name, format!("{}{per}{trust}", it.label))
        });
        hash(&[&crate::encode(&(&self.scheme, Vec::from_iter(labels)))])
    }

    /// Leaves out every rule that names a tool for which `is_kept` is false.
    pub fn retain_rules_on(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.preapprovals.retain(|rule| is_kept(&rule.tool));
        let Self { approval_rules, destinations, collections, .. } = self;
        let places = || destinations.keys().chain(collections.keys());
        approval_rules.retain(|ApprovalRule { target, .. }| {
            is_kept(target) || places().any(|it| matches(target, it) || matches(it, target))
        });
        self.fixed_lists.retain(|tool, _| is_kept(tool));
        self.templates.retain(|_, it| it.terms.tools.iter().flatten().all(|tool| is_kept(tool)));
    }

    /// The bytes that go into the boot file.
    pub fn encode(&self) -> Vec<u8> {
        crate::encode(self)
    }

    /// Reads what [`Self::encode`] wrote.
    pub fn decode(bytes: &[u8]) -> Result<Self, postcard::Error> {
        crate::decode(bytes)
    }
}

impl Right {
    /// Every right.
    pub const ALL: [Self; 5] =
        [Self::Cells, Self::Data, Self::Approve, Self::Declassify, Self::Audit];
}

impl fmt::Display for Tee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
