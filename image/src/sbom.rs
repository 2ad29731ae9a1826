//! The CycloneDX bill of materials: the crates in the guest, the tools, and the firmware.
//!
//! It has no timestamp and no serial number, since the same image must get the same one.

use std::collections::{BTreeMap, BTreeSet};

use anchorite_firmware::{Provenance, SOURCE_VERSION, Variant};
use anchorite_measurement::digest::Digest;
use anchorite_wire::policy::Policy;
use serde_json::{Value, json};

/// Depth, name, version, licence and checksum of each line of the guest's dependency tree.
const CRATES: &[(usize, &str, &str, &str, &str)] = include!(concat!(env!("OUT_DIR"), "/crates.rs"));

const IMAGE: &str = "image";

pub fn sbom(
    boot_file: Digest,
    policy: &Policy,
    rustc: &str,
    firmware: Option<(Variant, &Provenance)>,
) -> Vec<u8> {
    let mut bill = Bill::default();

    let mut ancestors = vec![IMAGE.to_owned()];
    for &(depth, name, version, licence, checksum) in CRATES {
        let mut component = json!({ "type": "library", "name": name, "version": version });
        let reference = format!("pkg:cargo/{name}@{}", version.replace('+', "%2B"));
        if !licence.is_empty() {
            // Older crates write a slash for SPDX's OR.
            let choices: Vec<_> = licence.split('/').map(str::trim).collect();
            component["licenses"] = json!([{ "expression": choices.join(" OR ") }]);
        }
        // Only a crate from the registry has a checksum, or a name that scanners may look up.
        if !checksum.is_empty() {
            component["purl"] = json!(reference);
            component["hashes"] = hashes(checksum);
        }
        ancestors.truncate(depth + 1);
        bill.add(ancestors.last().map_or(IMAGE, String::as_str), &reference, component);
        ancestors.push(reference);
    }

    let version = rustc.split(' ').nth(1).unwrap_or(rustc);
    bill.add(IMAGE, "std", json!({ "type": "library", "name": "Rust std", "version": version }));

    for tool in &policy.tools {
        let (name, code) = (&tool.manifest.name, hashes(Digest::of(&tool.code).0));
        let component = json!({ "type": "application", "name": name, "hashes": code });
        bill.add(IMAGE, &format!("tool:{name}"), component);
    }

    if let Some((variant, provenance)) = firmware {
        let name = format!("anchorite-{variant}-firmware");
        let built = hashes(provenance.digest(variant).0);
        bill.add(IMAGE, "firmware", json!({ "type": "firmware", "name": name, "hashes": built }));
        let edk2 = json!({
            "type": "library",
            "name": "edk2",
            "version": SOURCE_VERSION,
            "licenses": [{ "expression": "BSD-2-Clause-Patent AND Apache-2.0" }],
            "hashes": hashes(provenance.source.0),
        });
        bill.add("firmware", "edk2", edk2);
    }

    let dependencies = (bill.dependencies.iter())
        .map(|(reference, needs)| json!({ "ref": reference, "dependsOn": needs }));
    let document = json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": { "component": {
            "type": "application",
            "bom-ref": IMAGE,
            "name": "anchorite-image",
            "hashes": hashes(boot_file.0),
        }},
        "components": bill.components.values().collect::<Vec<_>>(),
        "dependencies": dependencies.collect::<Vec<_>>(),
    });
    crate::oci::canonical(document)
}

#[derive(Default)]
struct Bill {
    components: BTreeMap<String, Value>,
    dependencies: BTreeMap<String, BTreeSet<String>>,
}

impl Bill {
    fn add(&mut self, parent: &str, reference: &str, mut component: Value) {
        component["bom-ref"] = json!(reference);
        self.components.insert(reference.to_owned(), component);
        self.dependencies.entry(reference.to_owned()).or_default();
        self.dependencies.entry(parent.to_owned()).or_default().insert(reference.to_owned());
    }
}

fn hashes(sha256: impl std::fmt::Display) -> Value {
    json!([{ "alg": "SHA-256", "content": sha256.to_string() }])
}
