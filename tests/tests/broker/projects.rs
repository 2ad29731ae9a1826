//! An instance belongs to one project, though others share its broker's key and its pins.

use anchorite_tests::tee::{Host, INSTANCE, PINS};
use anchorite_tests::{Project, assert_has};
use anchorite_wire::policy::Tee;
use serde_json::json;

use crate::real::{Broker, assert_stops, release};

const CONFIG: &str = "anchorite.toml";

fn line(project: &Project, key: &str) -> String {
    let config = project.read(CONFIG);
    config.lines().find(|line| line.starts_with(&format!("{key} = "))).unwrap().into()
}

#[test]
fn an_image_of_another_project_is_refused_before_it_fences_anyone() {
    let host = Host::new(Project::starter(), Tee::Snp);
    let other = Project::starter();
    let project = &host.project;
    let own = host.project.read(CONFIG);
    release(&host, "ours");
    other.edit(CONFIG, &line(&other, "broker"), &line(project, "broker"));
    other.edit(CONFIG, "generation = 1", "generation = 9");
    let pins = project.root.join(PINS);
    let built = other.json(&["measure", "--tee", "snp", "--add-to", pins.to_str().unwrap()]);
    let theirs = built["layout"].as_str().unwrap();

    let broker = Broker::start(&host, &["--pins", PINS]);
    let vm = broker.boot("ours");
    broker.refuses(theirs, "belongs to another");
    broker.ask(&vm).ok();
    let listed = project.json(&["instance", "list"])["instances"][0].take();
    assert_eq!(json!([listed["epoch"], listed["generation"]]), json!([1, 1]));
    assert_has(&own, &[listed["project"].as_str().unwrap()]);

    // It changes hands only if the owner names both projects.
    let dir = project.root.join(".anchorite/broker");
    let old = listed["project"].as_str().unwrap();
    let bind = ["instance", "bind", INSTANCE, "--dir", dir.to_str().unwrap()];
    other.anchorite(&bind).fails(1, &["belongs to the project", "--from"]);
    broker.ask(&vm).ok();
    other.anchorite(&[&bind[..], &["--from", old]].concat()).ok();
    assert_stops(vm, &["belongs to another"]);
}

#[test]
fn a_guest_is_believed_only_if_its_releases_pin_has_its_claims() {
    let host = Host::new(Project::starter(), Tee::Snp);
    let project = &host.project;
    let built = host.measure();
    let layout = built["layout"].as_str().unwrap();
    let pins = project.read(PINS);
    assert_has(&project.read(CONFIG), &[built["project"].as_str().unwrap()]);
    let broker = Broker::start(&host, &["--pins", PINS]);
    let mut changed: serde_json::Value = serde_json::from_str(&pins).unwrap();
    changed["releases"][0]["claims"]["hash"] = json!(format!("sha256:{}", "ab".repeat(32)));
    project.write(PINS, changed.to_string());
    broker.refuses(layout, "claims another project, generation or secrets");
    // As the first release pinned it.
    changed["releases"][0].as_object_mut().unwrap().remove("claims");
    project.write(PINS, changed.to_string());
    broker.refuses(layout, "pinned without its project");
    assert_eq!(project.json(&["instance", "list"])["instances"][0]["epoch"], 0);
    project.write(PINS, pins);
    broker.ask(&broker.boot(layout)).ok();
}

#[test]
fn projects_without_names_differ_though_they_share_every_key() {
    let project = Project::starter();
    project.edit(CONFIG, &line(&project, "project"), "");
    project.anchorite(&["broker", "init"]).ok();
    let add = |name| project.json(&["instance", "add", name])["project"].take();
    let first = add("first");
    let digest = project.json(&["build"])["digest"].take();
    assert_eq!(add("same"), first);
    project.edit(CONFIG, "size_mib = 3", "size_mib = 2");
    assert_ne!(add("changed"), first);

    // Writing the name down changes no image, and keeps it through later changes.
    project.write(CONFIG, format!("project = {first}\n{}", project.read(CONFIG)));
    assert_eq!(add("named"), first);
    project.edit(CONFIG, "size_mib = 2", "size_mib = 3");
    assert_eq!(project.json(&["build"])["digest"], digest);

    project.edit(CONFIG, &first.to_string(), "'two words'");
    project.anchorite(&["build"]).fails(2, &[CONFIG, "not a valid project name"]);
}
