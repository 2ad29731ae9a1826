//! A deployment of 0.1.0, upgraded by the steps in the changelog.

use std::process::Command;

use anchorite_model::Vendor;
use anchorite_model::vendor::Amd;
use anchorite_tests::tee::{Host, INSTANCE, Launched, PINS};
use anchorite_tests::{Project, Ran, repository};
use anchorite_wire::policy::Tee;
use serde_json::{Value, json};

use crate::real::{Broker, release};
use crate::relay::Relay;

const CELL: &str = "cell.json";
const OLD_LOG: &str = "log.jsonl";
const OLD_PINS: &str = "old-pins.json";
const EXPORT: [&str; 4] = ["audit", "export", "--instance", INSTANCE];

#[test]
fn a_deployment_from_before_projects_and_keys_for_each_boot_carries_on_once_it_is_bound() {
    let host = Host::new(restore("3"), Tee::Snp);
    let project = &host.project;
    let before = entries(&project.read(OLD_LOG));
    let exported = project.anchorite(&EXPORT).ok();
    assert_eq!(entries(&exported), before);
    project.write("exported.jsonl", exported);
    for log in [OLD_LOG, "exported.jsonl"] {
        assert_eq!(verify(&host, log, OLD_PINS, &[]).json()["records"], before.len());
    }

    // Real pins name no root, since the vendor's never changes. The key of this sample's was not
    // kept, so the new host's root takes its place.
    let mut old = read_json(project, OLD_PINS);
    old["hardware"].as_object_mut().unwrap().remove("root").unwrap();
    project.write(PINS, old.to_string());
    let digest = release(&host, "new");
    let mut pins = read_json(project, PINS);
    assert_eq!(json!([old["version"], pins["version"]]), json!([1, 2]));
    assert_eq!(pins["releases"][0], old["releases"][0]);
    let new = &pins["releases"][1];
    assert_eq!(json!([new["digest"], new["claims"]["project"]]), json!([digest, "shop"]));
    let fresh = project.json(&["measure", "--tee", "snp"])["pins"].take();
    assert_eq!(pins["hardware"]["minimum_tcb"], fresh["hardware"]["minimum_tcb"]);

    // The file still lists the old release, which has no claims.
    let mut broker = Broker::serve(&host, &["--pins", PINS], Relay::start());
    broker.refuses("new", "anchorite instance bind shop");
    broker = broker.restart(|| drop(project.anchorite(&["instance", "bind", INSTANCE]).ok()));
    let vm = broker.boot("new");
    post_note(&host, &vm).fails(1, &["not signed by the given root"]);
    give_pins_to_cell(project);
    assert_carries_on(&host, &vm, &before);
    drop(vm);

    // The second boot reads groups under both kinds of key.
    pins["releases"].as_array_mut().unwrap().remove(0);
    broker = broker.restart(|| project.write(PINS, pins.to_string()));
    give_pins_to_cell(project);
    assert_carries_on(&host, &broker.boot("new"), &before);
    assert_eq!(project.json(&["secret", "list"])["secrets"][0]["name"], "token");
}

#[test]
fn a_log_that_spans_the_upgrade_verifies_under_an_auditors_pins() {
    const AUDITORS: &str = "auditor.json";
    let project = restore("3-with-root");
    // The host has had its firmware updated, and its vendor is the same.
    let chip: Amd = serde_json::from_str(&project.read("vendor.json")).unwrap();
    let chip = chip.other_chip(Amd::TCB);
    let host = Host::of_vendor(project, Tee::Snp, Vendor::Amd(chip));
    let project = &host.project;
    for file in [PINS, AUDITORS] {
        project.write(file, project.read(OLD_PINS));
    }
    let lower = "Genoa:snp=28,microcode=88,mitigations=0,alias_check=0";
    project.json(&["measure", "--tee", "snp", "--add-to", AUDITORS, "--min-tcb", lower]);
    release(&host, "new");
    project.anchorite(&["instance", "bind", INSTANCE]).ok();
    let broker = Broker::serve(&host, &["--pins", PINS], Relay::start());
    let vm = broker.boot("new");
    post_note(&host, &vm).fails(1, &["not to be trusted: measurement"]);
    give_pins_to_cell(project);
    assert_carries_on(&host, &vm, &entries(&project.read(OLD_LOG)));

    project.write("both.jsonl", project.anchorite(&EXPORT).ok());
    let verify = |pins| verify(&host, "both.jsonl", pins, &["--earlier", OLD_LOG]);
    let report = verify(AUDITORS).json();
    assert_eq!(
        json!([report["intact"], report["hardware"], report["boots"]]),
        json!([true, true, 2])
    );
    // The old pins lack the new release, and the raised ones refuse the old boot's firmware.
    verify(OLD_PINS).fails(1, &["do not accept boot 2: measurement"]);
    verify(PINS).fails(1, &["do not accept boot 1: minimum TCB"]);
}

/// The project of sample 3 with the deployment in `sample`, checked and given a name. The pins of
/// its cell file are also in [`OLD_PINS`].
fn restore(sample: &str) -> Project {
    const COPY: &str = r#"cp -R "$0"/3/. . && rm -r broker && cp -R "$0/$1"/. . &&
        chmod go= broker keys/* && mv broker .anchorite && mv keys/* .anchorite/keys"#;
    let project = Project::starter();
    let mut copy = Command::new("sh");
    copy.args(["-ec", COPY]).arg(repository().join("tests/stored")).arg(sample);
    copy.current_dir(&project.root);
    Ran::of(copy, b"").ok();
    project.write(OLD_PINS, read_json(&project, CELL)["pins"].to_string());
    project.anchorite(&["broker", "check"]).ok();
    let config = project.read("anchorite.toml");
    project.write("anchorite.toml", format!("project = 'shop'\n{config}"));
    project
}

fn give_pins_to_cell(project: &Project) {
    let mut cell = read_json(project, CELL);
    cell["pins"] = read_json(project, PINS);
    project.write(CELL, cell.to_string());
}

/// The data, the cell with its label, and the log are as 0.1.0 left them.
fn assert_carries_on(host: &Host, vm: &Launched, before: &[String]) {
    let ask = |arguments: &[&str]| {
        host.anchorite(&[arguments, &["--url", &vm.url, "--pins", PINS]].concat())
    };
    assert_eq!(ask(&["data", "get", "records", "1"]).ok(), "kept");
    post_note(host, vm).fails(1, &["read records/1"]);
    for export in [host.project.anchorite(&EXPORT), ask(&["audit", "export"])] {
        let after = entries(&export.ok());
        assert!(after.starts_with(before) && after.len() > before.len());
    }
}

/// Calls with the cell file's own pins.
fn post_note(host: &Host, vm: &Launched) -> Ran {
    host.anchorite(&["call", "post_note", r#"{"text":"x"}"#, "--cell", CELL, "--url", &vm.url])
}

fn verify(host: &Host, log: &str, pins: &str, more: &[&str]) -> Ran {
    host.anchorite(&[&["audit", "verify", log, "--pins", pins, "--json"], more].concat())
}

fn entries(export: &str) -> Vec<String> {
    export.lines().filter(|line| line.starts_with("{\"entry\"")).map(String::from).collect()
}

fn read_json(project: &Project, file: &str) -> Value {
    serde_json::from_str(&project.read(file)).unwrap()
}
