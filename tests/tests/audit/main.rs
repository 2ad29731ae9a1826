//! The auditor's tools and `connect`, through the real command.

mod airgap;
mod checks;
mod connect;
mod effects;
mod events;
mod forge;
mod gaps;
mod hardware;
mod live;
mod proofs;
mod receipts;
mod status;
mod story;

use anchorite_audit::record::Record;
use anchorite_auditor::export::Line;
use anchorite_client::Principal;
use anchorite_project::keys;
use anchorite_tests::{Booted, Project, Ran};
use anchorite_wire::owner::Request;

/// Saves an export under `name`, and returns it.
#[track_caller]
fn export(project: &Project, name: &str, options: &[&str]) -> String {
    let export = project.anchorite(&[&["audit", "export"], options].concat()).ok();
    project.write(name, &export);
    export
}

fn verify(project: &Project, arguments: &[&str]) -> Ran {
    project.anchorite(&[&["audit", "verify"], arguments].concat())
}

/// Each record, or None where it is hidden.
fn records(export: &str) -> Vec<Option<Record>> {
    let record = |line| match serde_json::from_str(line).unwrap() {
        Line::Entry { record, .. } => vec![Some(record)],
        Line::Hidden { .. } => vec![None],
        Line::Gap(run) => (0..run.records).map(|_| None).collect(),
        _ => Vec::new(),
    };
    export.lines().flat_map(record).collect()
}

/// The export with each line put through `change`, which drops those for which it has None.
fn edited(export: &str, change: impl FnMut(Line) -> Option<Line>) -> String {
    let lines = export.lines().map(|line| serde_json::from_str(line).unwrap());
    lines.filter_map(change).map(|line| serde_json::to_string(&line).unwrap() + "\n").collect()
}

fn add_principal(project: &Project, name: &str, clearance: &str, rights: &[&str]) {
    let key = keys::create(&project.root.join(format!("{name}.key"))).unwrap().public();
    let table = format!(
        "[principals.{name}]\nkey = \"{key}\"\nclearance = \"{clearance}\"\nmay = {rights:?}"
    );
    project.append("anchorite.toml", &table);
}

/// Adds that many records to the log, each in a group of its own.
fn lengthen(project: &Project, booted: &Booted, records: usize) {
    block_on(async {
        let key = keys::read(&project.root.join(".anchorite/test/owner.key")).unwrap();
        let mut owner = Principal::connect(&project.endpoint(booted), key).await.unwrap();
        for _ in 0..records {
            owner.ask(&Request::Get { collection: "notes".into(), key: "k".into() }).await.unwrap();
        }
    });
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}
