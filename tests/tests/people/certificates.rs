//! What the guest makes of certificates that the test signs itself, and of a revoked fixed key.

use std::io::Read as _;
use std::process::Stdio;

use anchorite_broker::now;
use anchorite_client::{CellFile, Credentials, Error, Principal};
use anchorite_project::keys;
use anchorite_tests::assert_has;
use anchorite_wire::keys::SecretKey;
use anchorite_wire::owner::{Control, Request, Scope, Terms};
use anchorite_wire::person::{Certificate, Person};
use serde_json::json;

use crate::project;

#[tokio::test]
async fn the_guest_takes_only_the_brokers_live_certificate_for_this_key_and_instance() {
    let project = project();
    let booted = project.boot();
    let endpoint = project.endpoint(&booted);
    let broker = keys::read(&project.root.join(".anchorite/test/broker.key")).unwrap();
    let key = |seed| SecretKey::from_seed([seed; 32]);
    let person = |name: &str, role: &str| Person {
        name: name.into(),
        roles: [role.into()].into(),
        signed_in: now(),
    };
    let good = || Certificate {
        instance: "test".into(),
        key: key(1).public(),
        person: person("ann@example.com", "operator"),
        expires: now() + 600_000,
    };
    let ask = async |certificate| {
        let credentials = Credentials { key: key(1), certificate: Some(certificate) };
        Principal::connect(&endpoint, credentials).await.unwrap().ask(&Request::Cells).await
    };

    ask(broker.sign(good())).await.unwrap();
    let mut altered = broker.sign(good());
    altered.statement.person.roles.insert("approver".into());
    for (certificate, reason) in [
        (key(1).sign(good()), "not signed by this image's broker"),
        (altered, "not signed by this image's broker"),
        (broker.sign(Certificate { instance: "prod".into(), ..good() }), "another instance"),
        (broker.sign(Certificate { key: key(2).public(), ..good() }), "another key"),
        (broker.sign(Certificate { expires: now(), ..good() }), "has expired"),
        (
            broker.sign(Certificate { person: person("owner", "operator"), ..good() }),
            "not name a person",
        ),
        (broker.sign(Certificate { person: person("a@b", "root"), ..good() }), "none of the roles"),
    ] {
        let answer = ask(certificate).await;
        assert!(
            matches!(&answer, Err(Error::Refused(it)) if it.contains(reason)),
            "{reason}: {answer:?}"
        );
    }
    assert_eq!(project.log().iter().filter(|it| it["event"].get("sign_in").is_some()).count(), 1);
}

#[test]
fn a_fixed_key_holds_a_role_and_is_revoked_and_reinstated_with_no_new_image() {
    let project = project();
    let key = project.anchorite(&["key", "new", "nurse.key"]).ok();
    let key = key.trim();
    project.append(
        "anchorite.toml",
        &format!("[principals.nurse]\nkey = {key:?}\nroles = [\"operator\"]"),
    );
    let _booted = project.boot();
    let nurse = |words: &[&str]| project.anchorite(&[words, &["--key", "nurse.key"]].concat());
    nurse(&["cell", "new", "ward"]).ok();
    project.call("ward", "echo", json!({ "text": "a" })).ok();

    project.anchorite(&["principal", "revoke", "nurse", "--test"]).ok();
    // One call may run before the VM hears, since the word comes with that call's acknowledgement at the latest.
    project.call("ward", "echo", json!({ "text": "a" }));
    project.call("ward", "echo", json!({ "text": "a" })).fails(1, &["revoked"]);
    nurse(&["cell", "list"]).fails(1, &["\"nurse\" has been revoked"]);
    nurse(&["audit", "export"]).fails(1, &["\"nurse\" has been revoked"]);

    project.anchorite(&["principal", "reinstate", "nurse", "--test"]).ok();
    project.call("ward", "echo", json!({ "text": "a" })).fails(1, &["revoked"]);
    nurse(&["cell", "list"]).ok();
}

#[tokio::test]
async fn a_revocation_cuts_off_an_export_in_progress() {
    let project = project();
    let booted = project.boot();
    let key = keys::read(&project.root.join(".anchorite/keys/owner.key")).unwrap();
    let mut owner = Principal::connect(&project.endpoint(&booted), key).await.unwrap();
    // The log must be longer than all the buffers between the VM and its reader, and grants make long records.
    let grant = json!({ "text": { "const": "x".repeat(3900) } }).to_string();
    let scope = Scope { grants: [("echo".into(), vec![grant; 32])].into(), ..Scope::default() };
    for _ in 0..100 {
        let terms = Terms { name: "long".into(), ..Terms::default() };
        let file = CellFile::new("long", project.endpoint(&booted)).unwrap();
        owner.new_cell(terms, scope.clone(), &file.key).await.unwrap();
        owner.ask(&Request::Control { cell: None, control: Control::Revoke }).await.unwrap();
    }
    let mut export = project.command(&["audit", "export", "--key", ".anchorite/keys/owner.key"]);
    export.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut export = anchorite_launcher::spawn_tied(export).unwrap();
    export.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();

    project.anchorite(&["principal", "revoke", "owner", "--test"]).ok();
    project.anchorite(&["cell", "list"]).ok();
    let ended = export.wait_with_output().unwrap();
    assert!(!ended.status.success());
    assert_has(&String::from_utf8_lossy(&ended.stderr), &["stops before its closing line"]);
}
