//! `audit export` and `audit verify`, on the log of a booted guest.

use std::fs;
use std::path::Path;

use anchorite_audit::checkpoint::Checkpoint;
use anchorite_audit::record::Event;
use anchorite_audit::tree::MerkleTree;
use anchorite_auditor::export::Line;
use anchorite_tests::Project;
use anchorite_wire::keys::SecretKey;
use serde_json::json;

/// Changes every call's fuel, and signs all that follows again. With `broker`, so are its signatures.
fn rewritten(export: &str, broker: Option<&SecretKey>) -> String {
    let (forger, mut tree) = (SecretKey::from_seed([9; 32]), MerkleTree::default());
    let rewrite = |text| {
        let mut line = serde_json::from_str(text).unwrap();
        match (&mut line, broker) {
            (Line::Entry { leaf, record, form, .. }, _) => {
                match (&mut record.event, broker) {
                    (Event::Call { fuel, .. }, _) => *fuel = 0,
                    (Event::Boot { attestation, .. }, Some(broker)) => {
                        (
                            attestation.boot.statement.audit_key,
                            attestation.binding.statement.audit_key,
                        ) = (forger.public(), forger.public());
                        attestation.boot = broker.sign(attestation.boot.statement.clone());
                        attestation.binding = forger.sign(attestation.binding.statement.clone());
                    }
                    _ => {}
                }
                *leaf = form.and(record.redacted()).as_ref().unwrap_or(record).leaf();
                tree.push(*leaf);
            }
            (Line::Checkpoint(note), _) => {
                let checkpoint =
                    Checkpoint { size: tree.size(), root: tree.root(), ..Checkpoint::empty() };
                *note = checkpoint.note(
                    "test",
                    &forger.public(),
                    &forger.sign_bytes(checkpoint.body("test").as_bytes()),
                );
            }
            (Line::Close(end), Some(broker)) => {
                end.statement.root = tree.root();
                end.signature =
                    broker.sign_bytes(&anchorite_wire::keys::Statement::message(&end.statement));
            }
            _ => {}
        }
        serde_json::to_string(&line).unwrap() + "\n"
    };
    export.lines().map(rewrite).collect()
}

/// The bytes of every file at or below `path`.
fn contents(path: &Path) -> Vec<u8> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| contents(&entry.unwrap().path())).collect(),
        Err(_) => fs::read(path).unwrap(),
    }
}

#[test]
fn verify_names_the_place_of_a_changed_byte_a_reordering_a_cut_and_a_rewrite() {
    let project = Project::starter();
    let booted = project.boot();
    for text in ["MARKED-one", "MARKED-two"] {
        project.call("default", "post_note", json!({ "text": text })).ok();
    }
    let export = project.anchorite(&["audit", "export"]).ok();
    let console = booted.stop().err;
    let store = contents(&project.root.join(".anchorite/test/broker/storage"));
    assert!(!store.is_empty());
    for place in [&export, &console, &*String::from_utf8_lossy(&store)] {
        assert!(!place.contains("MARKED") && !place.contains("quarterly"));
    }

    let verify = |log: &str, pins: &[&str]| {
        project.write("log.jsonl", log);
        project.anchorite(&[&["audit", "verify", "log.jsonl", "--json"], pins].concat())
    };
    let lines = Vec::from_iter(export.lines());
    let verified = verify(&export, &[]).json();
    assert_eq!(
        (&verified["records"], &verified["calls"], &verified["hardware"]),
        (&json!(lines.len() - 3), &json!(2), &json!(false))
    );

    let call = lines.iter().position(|line| line.contains("\"call\":{")).unwrap();
    let place = [format!("line {}", call + 1), format!("record {}", call - 1)];
    verify(
        &export.replacen("\"parent\":null,\"tool\":\"post", "\"parent\":null,\"tool\":\"host", 1),
        &[],
    )
    .fails(1, &[&place[0], &place[1], "was changed"]);
    let mut reordered = lines.clone();
    reordered.swap(call, call + 1);
    verify(&reordered.join("\n"), &[]).fails(1, &[&place[0], &place[1], "moved"]);
    verify(&lines[..=call].join("\n"), &[]).fails(1, &[&place[0], "cut"]);
    verify(&lines[..lines.len() - 1].join("\n"), &[]).fails(1, &["cut"]);
    verify(&rewritten(&export, None), &[])
        .fails(1, &[&format!("line {}", lines.len() - 1), "not signed with the key of boot 1"]);

    // The forgery is whole: it passes for someone who pins the forger's broker.
    let broker = SecretKey::from_seed([8; 32]);
    let forged = rewritten(&export, Some(&broker));
    verify(&forged, &[]).fails(1, &["line 2", "the pinned broker did not sign"]);
    project.write(
        "forger.json",
        anchorite_measurement::pins::Pins::test_boot(broker.public()).to_json(),
    );
    verify(&forged, &["--pins", "forger.json"]).ok();
}
