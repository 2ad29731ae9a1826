//! The four-file bundle of a formal tool: made by its signer, and made again by whoever admits it.
//!
//! The files hold only what follows from the manifest and the code, never how the check went about it,
//! so a later release reproduces them byte for byte.

use std::collections::{BTreeMap, BTreeSet};

use anchorite_wire::effect::Capability;
use anchorite_wire::fixed::hash;
use anchorite_wire::keys::{PublicKey, SecretKey, Signature, Signed, Statement};
use anchorite_wire::manifest::{BUNDLE_FILES, Bundle, Package};
use serde::Serialize;
use serde_json::{Value, json};

use super::Code;
use crate::model::{self, BOUND};

/// Remembers the two files that depend on nothing but a set of capabilities.
#[derive(Default)]
pub struct Prover(BTreeMap<BTreeSet<Capability>, [String; 2]>);

impl Prover {
    pub fn make(
        &mut self,
        package: &Package,
        code: &Code,
        key: &SecretKey,
    ) -> Result<Bundle, String> {
        self.bundle(package, code, &key.public(), |attestation| Ok(key.sign(attestation).signature))
    }

    pub fn check(
        &mut self,
        package: &Package,
        code: &Code,
        signer: &PublicKey,
    ) -> Result<(), String> {
        let given = package.bundle.as_ref().ok_or("it claims level formal, and has no evidence")?;
        let attested = serde_json::from_str::<Value>(&given[3]).unwrap_or_default();
        let signature = attested["signature"].as_str().and_then(|text| text.parse().ok());
        let made = self.bundle(package, code, signer, |statement| {
            let signed = signature.map(|signature| Signed { statement, signature });
            let genuine = signed.filter(|signed| signed.by(signer).is_some());
            genuine
                .map(|signed| signed.signature)
                .ok_or(format!("its {} is not its signer's for this tool", BUNDLE_FILES[3]))
        })?;
        match BUNDLE_FILES
            .iter()
            .zip(given.iter().zip(&made))
            .find(|(_, (given, made))| given != made)
        {
            Some((file, _)) => Err(format!("its {file} is not what checking the tool again gives")),
            None => Ok(()),
        }
    }

    fn bundle(
        &mut self,
        package: &Package,
        code: &Code,
        signer: &PublicKey,
        sign: impl FnOnce(Attestation) -> Result<Signature, String>,
    ) -> Result<Bundle, String> {
        let declared: BTreeSet<_> = package.manifest.capabilities.keys().copied().collect();
        let effects = canonical(containment(code, &declared)?);
        let [types, traces] = match self.0.get(&declared) {
            Some(files) => files.clone(),
            None => [types(&declared)?, traces(&declared)?].map(canonical),
        };
        self.0.insert(declared, [types.clone(), traces.clone()]);
        let digest = |file: &String| hash(&[file.as_bytes()]);
        let mut attestation = json!({
            "schemaVersion": 1,
            "verificationLevel": "formal",
            "tool": package.manifest.name,
            "manifestHash": package.manifest.digest(),
            "codeHash": code.digest,
            "evidenceHashes": { "static": digest(&effects), "types": digest(&types), "smt_unsat": digest(&traces) },
            "bound": BOUND,
            "contained": true,
            "signerKeyId": signer,
        });
        attestation["signature"] = json!(sign(Attestation(canonical(attestation.clone())))?);
        Ok([effects, types, traces, canonical(attestation)])
    }
}

/// RFC 8785, for the values in a bundle: ASCII keys, and no numbers but small integers.
pub fn canonical(mut value: Value) -> String {
    value.sort_all_objects();
    value.to_string()
}

/// The attestation's canonical JSON, without its signature.
#[derive(Serialize)]
struct Attestation(String);

impl Statement for Attestation {
    const DOMAIN: &'static str = "anchorite/bundle/1";
}

/// Method A: the module's imports lie within the manifest.
fn containment(code: &Code, declared: &BTreeSet<Capability>) -> Result<Value, String> {
    let imports: BTreeMap<_, _> =
        code.program.operations().iter().map(|op| (op.import(), op.capability())).collect();
    let effects: BTreeSet<_> = imports.values().copied().collect();
    if let Some(escaping) = effects.difference(declared).next() {
        return Err(format!("its code can use {escaping}, which its manifest does not declare"));
    }
    Ok(
        json!({ "codeHash": code.digest, "imports": imports, "effects": effects, "declared": declared, "contained": true }),
    )
}

/// Method B: the gate admits each declared capability and denies each other one.
fn types(declared: &BTreeSet<Capability>) -> Result<Value, String> {
    let word = |admitted| if admitted { "admit" } else { "deny" };
    let rows = model::probe(declared).into_iter().map(|(capability, admitted)| {
        let (expected, actual) = (word(declared.contains(&capability)), word(admitted));
        if expected != actual {
            return Err(format!("the gate should {expected} {capability} for it, and does not"));
        }
        Ok(json!({ "capability": capability, "expected": expected, "actual": actual }))
    });
    Ok(json!({ "tokens": rows.collect::<Result<Vec<_>, _>>()? }))
}

/// Method C: the bounded model check.
fn traces(declared: &BTreeSet<Capability>) -> Result<Value, String> {
    model::check(declared).map_err(|counterexample| counterexample.to_string())?;
    let domain: Vec<_> =
        declared.iter().map(ToString::to_string).chain(["__OUT__".into()]).collect();
    Ok(json!({
        "method": "explicit-state search; no SMT solver",
        "bound": BOUND,
        "exploredTraces": (domain.len() as u64).pow(BOUND),
        "instanceHash": hash(&[canonical(json!([domain, BOUND])).as_bytes()]),
        "abstractDomain": domain,
        "counterexample": null,
    }))
}
