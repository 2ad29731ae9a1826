//! The commands that need no VM.

use anchorite_broker::{Home, People};
use anchorite_tests::{Project, assert_has};
use anchorite_wire::person::MOST_REVOCATIONS;

use crate::project;

fn with_broker() -> Project {
    let project = project();
    for words in [&["broker", "init"][..], &["instance", "add", "a"], &["instance", "add", "b"]] {
        project.anchorite(words).ok();
    }
    project
}

#[test]
fn a_new_key_replaces_no_file() {
    let project = project();
    let public = project.anchorite(&["key", "new", "a.key"]).ok();
    project.anchorite(&["key", "new", "a.key"]).fails(2, &["already exists"]);
    assert_eq!(project.anchorite(&["key", "show", "a.key"]).ok(), public);
}

#[test]
fn a_revocation_reaches_every_instance_and_a_backup_keeps_it_with_the_groups() {
    let project = with_broker();
    project.anchorite(&["principal", "map", "ops", "operator"]).fails(2, &["choose one of a, b"]);
    project.anchorite(&["principal", "map", "ops", "operator", "--instance", "a"]).ok();
    let misspelt = project.anchorite(&["principal", "revoke", "onwer"]);
    assert_has(&misspelt.err, &["warning: nobody has signed in as \"onwer\""]);
    project.anchorite(&["principal", "revoke", "../x"]).fails(2, &["is neither"]);
    project.anchorite(&["principal", "reinstate", "owner"]).fails(2, &["is not revoked"]);
    project.anchorite(&["principal", "reinstate", "onwer", "--instance", "b"]).ok();

    let listed = project.json(&["principal", "list"]);
    let [a, b] = [0, 1].map(|place| &listed["instances"][place]);
    assert!(a["principals"][0]["revoked"].is_u64() && b["principals"][0].is_null(), "{listed}");
    assert_eq!(a["groups"]["ops"][0], "operator");
    project.anchorite(&["broker", "backup", "backup.json"]).ok();
    project.anchorite(&["broker", "restore", "backup.json", "--dir", "restored"]).ok();
    assert_eq!(project.json(&["principal", "list", "--dir", "restored"]), listed);
}

#[test]
fn a_revocation_that_a_guest_has_no_room_for_fails_until_an_old_one_can_make_way() {
    let project = with_broker();
    let fill = |since: u64| {
        let entry = serde_json::json!({ "in_force": true, "since": since });
        let all = (0..MOST_REVOCATIONS).map(|n| (format!("{n}@example.com"), entry.clone()));
        let file =
            serde_json::json!({ "version": 2, "revocations": serde_json::Map::from_iter(all) });
        project.write(".anchorite/broker/instances/a/revocations.json", file.to_string());
        project.anchorite(&["principal", "revoke", "owner", "--instance", "a"])
    };
    fill(anchorite_broker::now()).fails(1, &["a VM holds 1000 revocations"]);
    fill(1).ok();
    let people: People =
        Home::open(&project.root.join(".anchorite/broker")).unwrap().people("a").unwrap();
    assert!(people.is_revoked("owner") && people.is_revoked("0@example.com"));
}

#[test]
fn a_principal_needs_a_declared_role_or_rights_of_their_own() {
    for (lines, status, reason) in [
        ("roles = [\"root\"]", 1, "the project has no role \"root\""),
        ("roles = [\"operator\"]\nmay = []", 2, "missing field `clearance`"),
    ] {
        let project = project();
        let key = project.anchorite(&["key", "new", "a.key"]).ok();
        project
            .append("anchorite.toml", &format!("[principals.a]\nkey = {:?}\n{lines}", key.trim()));
        project.anchorite(&["explain"]).fails(status, &[reason]);
    }
}
