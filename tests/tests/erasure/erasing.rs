//! `data erase` and the retention period, through the commands.

use std::fs;
use std::path::PathBuf;

use anchorite_tests::{Project, assert_has};
use serde_json::{Value, json};

use crate::recovery::{Keys, Storage};

/// Customer `leaver` is to be forgotten, and `stayer` is not.
const CUSTOMERS: [&str; 2] = ["leaver@example.com", "stayer@example.com"];

pub fn shop() -> Project {
    let project = Project::starter();
    project.append(
        "anchorite.toml",
        "[collections.accounts]\nlabel = \"CONFIDENTIAL\"\nper = \"customer\"",
    );
    let uses = ["fs.read=accounts", "fs.write.rev=accounts", "fs.write.irrev=accounts"];
    project.add_puppet(&[&uses[..], &["fs.read=notes", "fs.write.rev=notes"]].concat());
    project
}

pub fn broker(project: &Project) -> PathBuf {
    project.root.join(".anchorite/test/broker")
}

/// Leaves the customer's id in keys, values, history, arguments, results, a binding, a cell's name and an
/// approval.
fn serve(project: &Project, customer: &str) {
    let cell = format!("ticket-{}", customer.split('@').next().unwrap());
    project.json(&["data", "put", "accounts", customer, &format!("first-of-{customer}")]);
    project.json(&["cell", "new", &cell, "--bind", &format!("customer={customer}")]);
    project
        .act(
            &cell,
            &format!("get accounts {customer};put accounts {customer} second-of-{customer}"),
        )
        .ok();
    let acting =
        project.start_acting(&cell, &format!("overwrite accounts {customer}/note of-{customer}"));
    let id = anchorite_tests::eventually("it waits", || {
        project.json(&["approvals"])["approvals"][0]["id"].as_str().map(String::from)
    });
    project.json(&["approve", &id]);
    acting.finish().ok();
}

/// Makes the VM store a snapshot, by writing more than one is taken after.
fn outgrow_the_log(project: &Project) {
    project.write("filler", vec![b'x'; 1 << 20]);
    for _ in 0..5 {
        project.json(&["data", "put", "notes", "filler", "--file", "filler"]);
    }
    anchorite_tests::eventually("a snapshot is stored", || {
        project.json(&["instance", "list", "--test"])["instances"][0]["snapshot"].as_u64()
    });
}

#[test]
fn one_who_holds_all_storage_and_every_key_that_remains_finds_nothing_of_an_erased_customer() {
    let project = shop();
    let mut storage = Storage::default();
    let booted = project.boot();
    CUSTOMERS.iter().for_each(|customer| serve(&project, customer));
    project.json(&["data", "import", "accounts", rows(&project), "--key-column", "id"]);
    project.json(&["cell", "new", "office", "--clearance", "CONFIDENTIAL//ALL SUBJECTS"]);
    project.act("office", "list accounts;get accounts leaver@example.com").ok();
    project.act("writer", "put notes jo-smith phone-of-jo-smith;get notes jo-smith").ok();
    outgrow_the_log(&project);
    project.write("before.jsonl", project.anchorite(&["audit", "export"]).ok());
    storage.add_all_of(&broker(&project));
    let older_keys = Keys::of(&broker(&project));
    booted.stop().ok();

    let booted = project.boot();
    let erased = project.json(&["data", "erase", "--subject", "customer=leaver@example.com"]);
    assert_eq!(
        erased,
        json!({ "objects": 3, "cells": 1, "not_searched": [], "older_log_remains": false })
    );
    storage.add_all_of(&broker(&project));
    assert_has(
        &project.anchorite(&["data", "erase", "notes", "jo-smith"]).ok(),
        &["Erased notes/jo-smith: 1 object"],
    );
    storage.add_all_of(&broker(&project));

    let marks = |name| {
        ["first-of-", "second-of-", "imported-of-", "get accounts "].map(|it| format!("{it}{name}"))
    };
    let recovered = storage.recover(&Keys::of(&broker(&project)));
    assert!(!recovered.contains("leaver") && !recovered.contains("jo-smith"));
    assert!(marks("stayer").iter().all(|mark| recovered.contains(mark)));
    // The same reading finds it all with the keys of an older backup.
    let recovered = storage.recover(&older_keys);
    assert!(marks("leaver").iter().all(|mark| recovered.contains(mark)));
    assert!(recovered.contains("phone-of-jo-smith"));

    for source in [&[][..], &["--vm"]] {
        let export = project.anchorite(&[&["audit", "export"], source].concat()).ok();
        assert!(!export.contains("leaver") && !export.contains("jo-smith"));
        project.write("after.jsonl", &export);
        let report = project.json(&["audit", "verify", "after.jsonl", "--earlier", "before.jsonl"]);
        assert_eq!(report["effects"]["approved"], 2);
    }
    let erasures = project.log().into_iter().filter_map(|it| it["event"].get("erasure").cloned());
    let told = |erasure: Value| [erasure["by"].clone(), erasure["collection"].clone()];
    assert_eq!(
        Vec::from_iter(erasures.map(told)),
        [[json!("test-owner"), Value::Null], [json!("test-owner"), json!("notes")]]
    );

    booted.stop().ok();
    let _booted = project.boot();
    let keys =
        json!(["stayer@example.com", "stayer@example.com/address", "stayer@example.com/note"]);
    assert_eq!(project.json(&["data", "list", "accounts"])["keys"], keys);
    assert_eq!(
        project.act("ticket-stayer", "get accounts stayer@example.com").ok().trim(),
        "second-of-stayer@example.com"
    );
    project.json(&["broker", "check", "--test"]);
}

fn rows(project: &Project) -> &'static str {
    let rows = CUSTOMERS.map(|customer| format!("{customer}/address,imported-of-{customer}\n"));
    project.write("rows.csv", format!("id,address\n{}", rows.concat()));
    "rows.csv"
}

#[test]
fn a_broker_restored_from_an_older_backup_opens_the_later_state_and_erases_again() {
    let project = shop();
    let booted = project.boot();
    project.json(&["broker", "backup", "--test", "older.json"]);
    CUSTOMERS.iter().for_each(|customer| serve(&project, customer));
    project.json(&["data", "erase", "--subject", "customer=leaver@example.com"]);
    booted.stop().ok();
    let mut storage = Storage::default();
    storage.add_all_of(&broker(&project));

    fs::rename(broker(&project).join("storage"), project.root.join("storage")).unwrap();
    fs::remove_dir_all(broker(&project)).unwrap();
    project.json(&["broker", "restore", "--test", "older.json", "--storage", "storage"]);
    assert!(storage.recover(&Keys::of(&broker(&project))).contains("second-of-leaver"));
    project.json(&["instance", "confirm", "--test", "test", "--generation", "1"]);
    assert!(!storage.recover(&Keys::of(&broker(&project))).contains("leaver"));
    let _booted = project.boot();
    assert_eq!(
        project.json(&["data", "get", "accounts", CUSTOMERS[1]])["value"],
        "second-of-stayer@example.com"
    );
}

#[test]
fn what_is_retained_becomes_unreadable_after_its_days_and_the_store_does_not() {
    let project = shop();
    project.edit("anchorite.toml", "days = 400", "days = 2");
    let booted = project.boot();
    project.act("writer", "put notes the-key the-value;say only-a-result").ok();
    booted.stop().ok();
    let mut storage = Storage::default();
    storage.add_all_of(&broker(&project));
    let today = anchorite_broker::now() / (24 * 60 * 60 * 1000);

    // A day's slack either way lets the test run across midnight.
    let mut project = project;
    for (days, is_kept) in [(1, true), (3, false)] {
        project = project
            .with_variable("LD_PRELOAD", FAKETIME)
            .with_variable("FAKETIME", format!("+{days}d"));
        project = project.with_variable("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        let booted = project.boot();
        let keys = anchorite_tests::eventually("the past days' keys are destroyed", || {
            Some(Keys::of(&broker(&project))).filter(|keys| keys.first_day() >= today + days)
        });
        assert_eq!(storage.recover(&keys).contains("only-a-result"), is_kept);
        assert_eq!(project.anchorite(&["audit", "export"]).ok().contains("the-key"), is_kept);
        assert_eq!(project.json(&["data", "list", "notes"])["keys"], json!(["the-key"]));
        booted.stop().ok();
        project.log();
    }
}

/// Debian's library that moves a process's clock.
const FAKETIME: &str = "/usr/lib/x86_64-linux-gnu/faketime/libfaketimeMT.so.1";
