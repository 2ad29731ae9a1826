//! What a newcomer meets: the manual, and files as their own editor saves them.

mod guide;
mod manual;
mod mistakes;
mod saved;

use anchorite_tests::Project;
use anchorite_tests::office::Office;
use serde_json::Value;

const SCHEME: &str = r#"{
  "id": "shop",
  "levels": [
    { "rank": 0, "canonicalName": "PUBLIC", "aliases": ["OPEN"] },
    { "rank": 1, "canonicalName": "CONFIDENTIAL" },
    { "rank": 2, "canonicalName": "SCI" }
  ],
  "validCompartments": ["LEGAL"],
  "audienceGroups": [{ "name": "PARTNERS", "members": ["NORTH", "SOUTH"] }]
}
"#;

const TABLES: &str = r#"
[destinations.feed]
capability = "publish"
url = "https://feed.example/"
ca = "ca.pem"
accepts = "PUBLIC"
returns = "PUBLIC"
dlp = { iban = "allow" }

[models.small]
url = "https://models.example/v1"
ca = "ca.pem"
calls = "ask"
accepts = "PUBLIC"
returns = "PUBLIC"

[dlp.actions]
personal = "block"
"#;

/// A project with a file of every kind that people edit. It is never booted.
fn furnished() -> Project {
    let Office { project, .. } = Office::default();
    project.write("scheme.json", SCHEME);
    let chosen = "scheme = \"scheme.json\"\nflavour = \"enclaved\"";
    project.edit("anchorite.toml", "scheme = \"default\"", chosen);
    project.append("anchorite.toml", TABLES);
    project.edit(
        "tools/read_record.toml",
        "abi = 1",
        "abi = 1\nclearance = \"CONFIDENTIAL//LEGAL\"",
    );
    project.edit("anchorite.toml", "\"SCI\"\nlevel", "\"SCI//LEGAL\"\nlevel");
    project.anchorite(&["tool", "sign", "read_record"]).ok();
    project
}

/// The first to get here compiles the firmware, which takes longer than the harness waits.
fn with_firmware() {
    let built = std::process::Command::new(anchorite_tests::anchorite())
        .args(["firmware", "build"])
        .output()
        .unwrap();
    assert!(built.status.success(), "{built:?}");
}

fn digest(project: &Project) -> Value {
    project.json(&["build"])["digest"].take()
}
