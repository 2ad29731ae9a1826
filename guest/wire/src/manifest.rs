//! A tool as it is signed and shipped: manifest, code, signature and evidence.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::effect::{Capability, Op};
use crate::fixed::{Digest, hash};
use crate::keys::{PublicKey, Signed, Statement};
use crate::limits::Limits;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Package {
    pub manifest: Manifest,
    #[serde(with = "serde_bytes")]
    pub code: Vec<u8>,
    pub voucher: Option<Signed<Voucher>>,
    pub bundle: Option<Bundle>,
}

/// Signatures cover this structure's postcard encoding, so its fields and their order are fixed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub name: String,
    pub description: String,
    pub abi: u32,
    /// A JSON Schema, with no white space outside strings.
    pub schema: String,
    /// The highest label that the tool may see; by default its signer's clearance.
    pub clearance: Option<String>,
    /// Each capability with its targets.
    pub capabilities: BTreeMap<Capability, BTreeSet<String>>,
    pub limits: Limits,
    pub cases: Vec<Case>,
}

/// A test that ships with a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: String,
    /// JSON text.
    pub arguments: String,
    /// Exactly the effects that the tool must ask for, in order.
    #[serde(default)]
    pub effects: Vec<Fixture>,
    /// The exact output of a call that must succeed.
    pub result: Option<String>,
    /// Part of the error of a call that must fail.
    pub error: Option<String>,
}

/// An effect that a case expects, and the answer that it gets. What is left out may be anything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fixture {
    pub op: Op,
    pub target: String,
    pub key: Option<String>,
    pub payload: Option<String>,
    pub amount: Option<u64>,
    #[serde(default)]
    pub answer: String,
    #[serde(default)]
    pub missing: bool,
    #[serde(default)]
    pub failed: bool,
}

/// A signer's word for one manifest and one module.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Voucher {
    pub signer: PublicKey,
    pub level: Level,
    pub manifest: Digest,
    pub code: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Unverified,
    Declared,
    Tested,
    Formal,
}

/// The canonical JSON of a formal tool's evidence, in the order of [`BUNDLE_FILES`].
pub type Bundle = [String; 4];

pub const BUNDLE_FILES: [&str; 4] =
    ["static.json", "types.proof.json", "smt.unsat.json", "manifest.attest.json"];

impl Manifest {
    pub fn digest(&self) -> Digest {
        hash(&[b"anchorite/manifest/1\0", &crate::encode(self)])
    }

    pub fn declares(&self, capability: Capability, target: &str) -> bool {
        let targets = self.capabilities.get(&capability);
        targets.is_some_and(|targets| {
            targets.iter().any(|pattern| crate::policy::matches(pattern, target))
        })
    }
}

impl Package {
    /// What `signer` signs to vouch for this tool at `level`.
    pub fn voucher_for(&self, signer: PublicKey, level: Level) -> Voucher {
        Voucher { signer, level, manifest: self.manifest.digest(), code: hash(&[&self.code]) }
    }
}

impl Statement for Voucher {
    const DOMAIN: &'static str = "anchorite/tool/1";
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
