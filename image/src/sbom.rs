//! The CycloneDX bill of materials: the crates in the guest, the tools, what they share, and the firmware.
//!
//! It has no timestamp and no serial number, since the same image must get the same one.

use std::collections::{BTreeMap, BTreeSet};

use anchorite_firmware::{Provenance, SOURCE_VERSION, Variant};
use anchorite_measurement::digest::Digest;
use serde::Serialize;

/// Depth, name, version, licence and checksum of each line of the guest's dependency tree.
const CRATES: &[(usize, &str, &str, &str, &str)] = include!(concat!(env!("OUT_DIR"), "/crates.rs"));

const IMAGE: &str = "image";

pub fn sbom(
    boot_file: Digest,
    tools: &[(&str, Digest)],
    rustc: &str,
    bases: &[Digest],
    firmware: Option<(Variant, &Provenance)>,
) -> Vec<u8> {
    let mut bill = Bill::default();

    let mut ancestors = vec![IMAGE.to_owned()];
    for &(depth, name, version, licence, checksum) in CRATES {
        let reference = format!("pkg:cargo/{name}@{}", version.replace('+', "%2B"));
        let mut component = Component::new("library", name, &reference);
        component.version = Some(version);
        if !licence.is_empty() {
            // Older crates write a slash for SPDX's OR.
            let choices: Vec<_> = licence.split('/').map(str::trim).collect();
            component.licenses = Some([Licence { expression: choices.join(" OR ") }]);
        }
        // Only a crate from the registry has a checksum, or a name that scanners may look up.
        if !checksum.is_empty() {
            component = Component { purl: Some(reference.clone()), ..component.hashed(checksum) };
        }
        ancestors.truncate(depth + 1);
        bill.add(ancestors.last().map_or(IMAGE, String::as_str), component);
        ancestors.push(reference);
    }

    let version = Some(rustc.split(' ').nth(1).unwrap_or(rustc));
    bill.add(IMAGE, Component { version, ..Component::new("library", "Rust std", "std") });

    for (name, code) in tools {
        bill.add(
            IMAGE,
            Component::new("application", name, &format!("tool:{name}")).hashed(code.0),
        );
    }

    for base in bases {
        let reference = format!("shared:{base}");
        bill.add(IMAGE, Component::new("library", &reference, &reference).hashed(base.0));
    }

    if let Some((variant, provenance)) = firmware {
        let name = format!("anchorite-{variant}-firmware");
        let built = Component::new("firmware", &name, "firmware");
        bill.add(IMAGE, built.hashed(provenance.digest(variant).0));
        let edk2 = Component {
            version: Some(SOURCE_VERSION),
            licenses: Some([Licence { expression: "BSD-2-Clause-Patent AND Apache-2.0".into() }]),
            ..Component::new("library", "edk2", "edk2").hashed(provenance.source.0)
        };
        bill.add("firmware", edk2);
    }

    let dependencies = bill.dependencies.iter();
    let image = Component::new("application", "anchorite-image", IMAGE).hashed(boot_file.0);
    let document = Document {
        bom_format: "CycloneDX",
        components: bill.components.values().collect(),
        dependencies: dependencies.map(|(r#ref, depends_on)| Needs { depends_on, r#ref }).collect(),
        metadata: BTreeMap::from([("component", image)]),
        spec_version: "1.6",
        version: 1,
    };
    serde_json::to_vec(&document).expect("every key here is a string")
}

#[derive(Default)]
struct Bill<'a> {
    components: BTreeMap<String, Component<'a>>,
    dependencies: BTreeMap<String, BTreeSet<String>>,
}

// The fields of these are in the order of their keys, which makes the JSON canonical.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a> {
    bom_format: &'a str,
    components: Vec<&'a Component<'a>>,
    dependencies: Vec<Needs<'a>>,
    metadata: BTreeMap<&'a str, Component<'a>>,
    spec_version: &'a str,
    version: u32,
}

#[derive(Default, Serialize)]
struct Component<'a> {
    #[serde(rename = "bom-ref")]
    reference: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    hashes: Option<[Hash; 1]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    licenses: Option<[Licence; 1]>,
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    purl: Option<String>,
    r#type: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<&'a str>,
}

#[derive(Serialize)]
struct Hash {
    alg: &'static str,
    content: String,
}

#[derive(Serialize)]
struct Licence {
    expression: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Needs<'a> {
    depends_on: &'a BTreeSet<String>,
    r#ref: &'a str,
}

impl<'a> Bill<'a> {
    fn add(&mut self, parent: &str, component: Component<'a>) {
        let reference = &component.reference;
        self.dependencies.entry(reference.clone()).or_default();
        self.dependencies.entry(parent.to_owned()).or_default().insert(reference.clone());
        self.components.insert(reference.clone(), component);
    }
}

impl<'a> Component<'a> {
    fn new(r#type: &'a str, name: &str, reference: &str) -> Self {
        Self { r#type, name: name.into(), reference: reference.into(), ..Self::default() }
    }

    fn hashed(self, sha256: impl ToString) -> Self {
        Self { hashes: Some([Hash { alg: "SHA-256", content: sha256.to_string() }]), ..self }
    }
}
