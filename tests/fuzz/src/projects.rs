//! The files that people write or pass around: projects, manifests, schemes and pins.

use anchorite_dispatch::admission::admit;
use anchorite_labels::{Scheme, SchemeSpec};
use anchorite_measurement::pins::Pins;
use anchorite_project::tools::parse_manifest;
use anchorite_project::{CONFIG, Project};
use anchorite_wire::fixed::Hex;
use anchorite_wire::policy::Policy;
use serde_json::json;
use tempfile::TempDir;

use crate::Target;
use crate::input::{JSON, is_json, round_trip, stored, text, texts, untidy};

pub const TARGETS: &[Target] = &[
    Target { name: "project", share: 2, run: project, seeds: || texts(&[&routed()]), syntax: TOML },
    Target { name: "manifest", share: 1, run: manifest, seeds: manifests, syntax: TOML },
    Target { name: "scheme", share: 1, run: scheme, seeds: || texts(&[SCHEME]), syntax: JSON },
    Target { name: "pins", share: 1, run: pins, seeds: pin_files, syntax: JSON },
];

const TOML: &str =
    "= [ ] { } \" ' \"\"\" \n # , . * true 0 4294967295 9223372036854775807 1970-01-01 é %2e ?";

/// A project means the same as it is saved on Windows, and admission gives a verdict on it.
fn project(input: &[u8]) -> Option<()> {
    let config = text(input).filter(|config| !config.contains('\r'))?;
    let policy = policy_of(config)?;
    assert_eq!(policy_of(&untidy(config)).as_ref(), Some(&policy));
    assert_eq!(round_trip(&policy.encode()).as_ref(), Some(&policy));
    admit(&policy).ok().map(drop)
}

pub fn policy_of(config: &str) -> Option<Policy> {
    thread_local!(static FOLDER: TempDir = tempfile::tempdir().unwrap());
    let table: toml::Table = config.trim_start_matches('\u{feff}').parse().ok()?;
    stays_inside(&table).then_some(())?;
    FOLDER.with(|folder| {
        std::fs::write(folder.path().join(CONFIG), config).unwrap();
        Project::load(folder.path()).ok()?.bare_policy().ok()
    })
}

/// Whether every file that it names is in the project's own folder, so that no input opens any other.
fn stays_inside(table: &toml::Table) -> bool {
    table.iter().all(|(key, value)| match value {
        toml::Value::Table(table) => stays_inside(table),
        toml::Value::String(name) if ["ca", "scheme", "seed"].contains(&&**key) => {
            !name.contains('/')
        }
        // Serde would also fill a table from a list.
        toml::Value::Array(all) if key != "paths" => !format!("{all:?}").contains('/'),
        _ => true,
    })
}

/// The stored project, with one of each kind of destination.
pub fn routed() -> String {
    let more = r#"
[destinations.api]
capability = "net.egress"
accepts = "PUBLIC"
returns = "internal"
url = "https://API.example:8443"
paths = ["/v1/a"]
methods = ["get"]
headers = { X-A = "b" }
secret = "token"
dlp = { own = "ask" }

[models.chat]
accepts = "PUBLIC"
returns = "PUBLIC"
url = "https://10.0.0.1/v1"
model = "m"
calls = "allow"

[vault]
url = "https://vault.example"
secrets.token = { path = "kv/a", field = "f" }

[dlp]
patterns.own = 'a[0-9]'
"#;
    let stored = String::from_utf8(stored("1/anchorite.toml")).unwrap();
    let lines = stored.lines().filter(|line| !line.starts_with('#'));
    String::from_iter(lines.flat_map(|line| [line, "\n"])) + more
}

/// What is signed of a manifest has one encoding, and its schema is still JSON.
fn manifest(input: &[u8]) -> Option<()> {
    let manifest = parse_manifest("tool", text(input)?).ok()?;
    assert!(is_json(&manifest.schema) && !manifest.schema.contains('\n'));
    assert_eq!(round_trip(&anchorite_wire::encode(&manifest)), Some(manifest));
    Some(())
}

fn manifests() -> Vec<Vec<u8>> {
    ["echo", "read_record"].map(|name| stored(&format!("1/tools/{name}.toml"))).into()
}

const SCHEME: &str = r#"{"id":"s","levels":[{"rank":1,"canonicalName":"High//X","aliases":["h"]},{"rank":0,"canonicalName":"Low"}],
"validCompartments":["A","B c"],"validReleasability":["NOFORN","REL TO USA","REL TO GBR"],"audienceGroups":[{"name":"G","members":["USA"]}]}"#;

/// In any scheme that is taken, a label with any one name in it prints as a banner that reads back to it.
fn scheme(input: &[u8]) -> Option<()> {
    let spec = SchemeSpec::from_json(text(input)?).ok()?;
    let scheme = Scheme::new(&spec).unwrap();
    assert_eq!(scheme.parse(&scheme.banner(scheme.top())).unwrap(), scheme.top());
    let audiences = Vec::from_iter(spec.audiences.iter().map(|name| format!("REL TO {name}")));
    for (rank, level) in spec.levels.iter().enumerate() {
        let markings = spec.compartments.iter().chain(&spec.restrictions).chain(&audiences);
        for banner in markings.map(|it| format!("{}//{it}", level.name)).chain([level.name.clone()])
        {
            let label = scheme.parse(&banner).unwrap();
            assert_eq!(usize::from(label.rank()), rank, "{banner}");
            assert_eq!(scheme.parse(&scheme.banner(label)).unwrap(), label);
        }
    }
    Some(())
}

/// Pins are written as they were read, and read the same from Windows.
fn pins(input: &[u8]) -> Option<()> {
    let file = text(input)?;
    let written = Pins::parse(file).ok()?.to_json();
    for same in [&written, &untidy(file)] {
        assert_eq!(Pins::parse(same).unwrap().to_json(), written);
    }
    Some(())
}

fn pin_files() -> Vec<Vec<u8>> {
    let (hash, key) = (Hex([0xAB; 48]), format!("ed25519:{}", Hex([1; 32])));
    let snp = json!({ "measurement": hash, "cpu": "EPYC-Genoa", "vcpus": 1, "features": 1, "memory": hash, "reset_address": 4 });
    let release = json!({ "digest": format!("sha256:{}", Hex([2; 32])), "expect": { "snp": snp } });
    let pins = json!({ "version": 1, "tee": "snp", "broker": key, "instance": "a", "releases": [release] });
    vec![stored("1/pins.json"), json!({ "pins": pins }).to_string().into()]
}
