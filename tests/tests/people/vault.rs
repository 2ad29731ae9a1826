//! Sign-ins at the real Vault.

use std::os::unix::fs::PermissionsExt as _;

use anchorite_tests::oidc::Directory;
use anchorite_tests::{assert_has, eventually};
use serde_json::{Value, json};

use crate::project;

const ANN: &str = "ann@example.com";

#[test]
fn a_person_signs_in_acts_is_named_in_the_log_and_is_refused_once_revoked() {
    let directory =
        Directory::serve(&[("ann", &["support"]), ("bob", &["finance"]), ("eve", &["sales"])]);
    let project = project();
    project.add_puppet(&["fs.write.irrev=notes"]);
    directory.serve_for(&project, &[("support", "operator"), ("finance", "approver")]);
    let booted = project.boot();
    let login = |user, options: &[&str]| directory.login(&project, user, options);
    let as_owner =
        |words: &[&str]| project.json(&[words, &["--key", ".anchorite/test/owner.key"]].concat());
    let status_of = |name: &str| {
        let cells = as_owner(&["cell", "list"])["cells"].as_array().cloned().unwrap();
        cells.iter().find(|cell| cell["terms"]["name"] == name).unwrap()["status"].clone()
    };

    login("eve", &[]).fails(1, &["\"eve@example.com\" is in no group that gives a role", "sales"]);
    login("bob", &["--role", "operator"]).fails(1, &["does not have the role \"operator\""]);
    let bob = login("bob", &["--out", "bob.json", "--json"]).json();
    assert_eq!((&bob["person"], &bob["roles"]), (&json!("bob@example.com"), &json!(["approver"])));
    let mode = project.root.join("bob.json").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    assert_has(&login("ann", &[]).ok(), &[ANN, "operator"]);

    // Commands with no --key now act as Ann, within her role.
    project.anchorite(&["cell", "new", "anns"]).ok();
    project.anchorite(&["approvals"]).fails(1, &[ANN, "does not have the right \"approve\""]);
    let call = project.start_acting("anns", "overwrite notes k one");
    let id = eventually("the effect waits", || {
        let all = project.json(&["approvals", "--key", "bob.json"]);
        all["approvals"][0]["id"].as_str().map(String::from)
    });
    project.anchorite(&["approve", &id, "--key", "bob.json"]).ok();
    call.finish().ok();
    assert_eq!(project.anchorite(&["data", "get", "notes", "k"]).ok(), "one");

    // Her sign-in and her cell outlive a restart.
    booted.stop();
    let booted = project.boot();
    project.call("anns", "echo", json!({ "text": "a" })).ok();
    project.anchorite(&["cell", "list"]).ok();

    project.anchorite(&["principal", "revoke", "Ann@Example.com", "--test"]).ok();
    project.anchorite(&["cell", "list"]).fails(1, &[ANN, "has been revoked"]);
    project.call("anns", "echo", json!({ "text": "a" })).fails(1, &["revoked"]);
    project.anchorite(&["approvals", "--key", "bob.json"]).ok();
    login("ann", &[]).fails(1, &[ANN, "has been revoked"]);
    // A new address at the provider is no way round it.
    directory.vault.shell("vault write identity/entity/name/ann metadata=email=new@example.com");
    login("ann", &[]).fails(1, &[ANN, "has been revoked"]);
    directory.vault.shell(&format!("vault write identity/entity/name/ann metadata=email={ANN}"));
    assert_has(&project.anchorite(&["principal", "list", "--test"]).ok(), &[ANN, "revoked 20"]);

    booted.stop();
    let _booted = project.boot();
    project.anchorite(&["cell", "list"]).fails(1, &["has been revoked"]);
    project.anchorite(&["principal", "reinstate", ANN, "--test"]).ok();
    // This request is acknowledged only after the VM has heard of it.
    assert_eq!(status_of("anns"), "revoked");
    project.anchorite(&["cell", "list"]).fails(1, &["must then sign in again"]);
    login("ann", &[]).ok();
    project.anchorite(&["cell", "new", "second"]).ok();
    assert_eq!(status_of("second"), "active");

    project.anchorite(&["logout"]).ok();
    let log = project.log();
    let each = |kind: &str, pointer: &str| -> Vec<Value> {
        log.iter().filter_map(|it| it["event"].get(kind)?.pointer(pointer).cloned()).collect()
    };
    assert_eq!(each("cell", "/by"), [ANN, ANN]);
    assert_eq!(each("decision", "/by"), ["bob@example.com"]);
    assert_eq!(each("revocation", "/in_force"), [true, true, false]);
    let certified = each("sign_in", "/certificate/statement");
    let bobs = certified.iter().find(|it| it["person"]["name"] == bob["person"]).unwrap();
    assert_eq!((&bobs["key"], &bobs["person"]["roles"]), (&bob["key"], &bob["roles"]));
}
