//! A tool as it is signed and shipped: manifest, code, signature and evidence.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::effect::{Capability, Op};
use crate::fixed::{Digest, hash};
use crate::keys::{PublicKey, Signed, Statement};
use crate::limits::Limits;
use crate::owner::Bindings;

/// A tool with everything that admission needs to judge it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Package {
    /// What the tool says about itself.
    pub manifest: Manifest,
    /// The wasm module, or the tool's top [layer](crate::layer).
    #[serde(with = "serde_bytes")]
    pub code: Vec<u8>,
    /// The signer's signature, unless the tool is unsigned.
    pub voucher: Option<Signed<Voucher>>,
    /// The evidence, if the tool claims level formal.
    pub bundle: Option<Bundle>,
}

/// What a tool is, and what it may do. Signatures cover this structure's postcard encoding, so its
/// fields and their order are fixed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// The name by which agents and other tools call it.
    pub name: String,
    /// What an agent is told about it.
    pub description: String,
    /// The version of the wasm module `anchorite` that it imports.
    pub abi: u32,
    /// The JSON Schema of its arguments, with no white space outside strings.
    pub schema: String,
    /// The highest label that the tool may see; by default its signer's clearance.
    pub clearance: Option<String>,
    /// Each capability with its targets.
    pub capabilities: BTreeMap<Capability, BTreeSet<String>>,
    /// What one call may use.
    pub limits: Limits,
    /// Its tests, which must pass from level tested up.
    pub cases: Vec<Case>,
    /// How it and its results are shown to a client.
    pub presentation: Presentation,
}

/// What MCP lets a tool say beyond a description, arguments and a text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Presentation {
    /// The JSON Schema of its structured result, with no white space outside strings.
    pub output_schema: Option<String>,
    /// Whether it prints a whole MCP result, which can hold images.
    pub whole_result: bool,
    /// What it says of its behaviour.
    pub annotations: Annotations,
}

/// MCP's annotations of a tool, under MCP's names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Annotations {
    /// A name for people.
    pub title: Option<String>,
    /// Whether it changes nothing.
    pub read_only_hint: Option<bool>,
    /// Whether it can destroy something.
    pub destructive_hint: Option<bool>,
    /// Whether a second call with the same arguments changes nothing more.
    pub idempotent_hint: Option<bool>,
    /// Whether it reaches outside the VM.
    pub open_world_hint: Option<bool>,
}

/// A test that ships with a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    /// The name that a failure reports.
    pub name: String,
    /// The call's arguments, as JSON text.
    pub arguments: String,
    /// Exactly the effects that the tool must ask for, in order.
    #[serde(default)]
    pub effects: Vec<Fixture>,
    /// The exact output of a call that must succeed.
    pub result: Option<String>,
    /// Part of the error of a call that must fail.
    pub error: Option<String>,
    /// The bindings of the cell in which the call is made.
    #[serde(default)]
    pub bindings: Bindings,
}

/// An effect that a case expects, and the answer that it gets. What is left out may be anything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fixture {
    /// The expected operation.
    pub op: Op,
    /// The expected target.
    pub target: String,
    /// The expected key.
    pub key: Option<String>,
    /// The expected payload.
    pub payload: Option<String>,
    /// The expected amount.
    pub amount: Option<u64>,
    /// The bytes that the tool gets back, or the reason if the effect `failed`.
    #[serde(default)]
    pub answer: String,
    /// Whether the tool is told that there is no such object.
    #[serde(default)]
    pub missing: bool,
    /// Whether the tool is told that the effect failed.
    #[serde(default)]
    pub failed: bool,
}

/// What a signer signs to vouch for one manifest and one module.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Voucher {
    /// The signer's key.
    pub signer: PublicKey,
    /// The level that the signer claims for the tool.
    pub level: Level,
    /// The [`Manifest::digest`].
    pub manifest: Digest,
    /// The hash of the module.
    pub code: Digest,
}

/// How well a tool has been checked. Each level includes the checks of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Nobody vouches for the tool, so each of its effects waits for approval.
    Unverified,
    /// A signer vouches for it.
    Declared,
    /// It has cases, and they pass.
    Tested,
    /// It has a [`Bundle`].
    Formal,
}

/// The canonical JSON of a formal tool's evidence, in the order of [`BUNDLE_FILES`].
pub type Bundle = [String; 4];

/// The names of a bundle's files.
pub const BUNDLE_FILES: [&str; 4] =
    ["static.json", "types.proof.json", "smt.unsat.json", "manifest.attest.json"];

impl Manifest {
    /// The hash by which a voucher names this manifest. It is of the first version that can hold it.
    pub fn digest(&self) -> Digest {
        let Self { name, description, abi, schema, clearance, capabilities, limits, cases, .. } =
            self;
        if cases.iter().any(|case| !case.bindings.is_empty()) {
            return hash(&[b"anchorite/manifest/3\0", &crate::encode(self)]);
        }
        // Before version 3 a case has no bindings, and version 1 has no presentation.
        let cases = Vec::from_iter(cases.iter().map(|case| {
            let Case { name, arguments, effects, result, error, bindings: _ } = case;
            (name, arguments, effects, result, error)
        }));
        let fields = (name, description, abi, schema, clearance, capabilities, limits, cases);
        if self.presentation == Presentation::default() {
            hash(&[b"anchorite/manifest/1\0", &crate::encode(&fields)])
        } else {
            hash(&[b"anchorite/manifest/2\0", &crate::encode(&(fields, &self.presentation))])
        }
    }

    /// Whether the tool may use `capability` on `target`.
    pub fn declares(&self, capability: Capability, target: &str) -> bool {
        let targets = self.capabilities.get(&capability);
        targets.is_some_and(|targets| {
            targets.iter().any(|pattern| crate::name::matches(pattern, target))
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
