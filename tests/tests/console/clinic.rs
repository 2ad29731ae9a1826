//! Runs the commands of the clinic's README, and compares what they print with what it shows.

use std::process::Command;

use anchorite_tests::{
    Background, Project, Ran, Signal, anchorite, assert_has, eventually, repository, signal,
};
use serde_json::json;

use crate::waiting;

/// A command, and lines of its output in which `...` stands for anything.
struct Step {
    command: String,
    shown: Vec<String>,
}

#[test]
fn the_readme_does_what_it_says() {
    let (project, _run) = start();
    let (mut id, mut behind) = (String::new(), None);
    for Step { command, shown } in steps().into_iter().skip(1) {
        if let Some(command) = command.strip_suffix(" &") {
            behind = Some(Background::start(shell(&project, command)));
            id = waiting(&project, 1)[0]["id"].as_str().unwrap().into();
            continue;
        }
        let ran = match &*command {
            "wait" => behind.take().unwrap().finish(),
            command => Ran::of(shell(&project, &command.replace(" ID", &format!(" {id}"))), b""),
        };
        let refused = shown.first().is_some_and(|line| line.starts_with("error:"));
        assert_eq!(ran.status, Some(refused.into()), "{command}: {ran:#?}");
        let printed = format!("{}{}", ran.out, ran.err);
        for line in &shown {
            assert_has(&printed, &Vec::from_iter(line.split("...").map(str::trim)));
        }
        // What the services received is shown whole: nothing else left.
        if command.starts_with("cat ") {
            assert_eq!(Vec::from_iter(ran.out.lines()), shown);
        }
    }
    let log = project.log();
    let refusals =
        log.iter().filter_map(|record| record["event"]["effect"]["verdict"]["refused"].as_str());
    assert_eq!(Vec::from_iter(refusals), ["write_down", "denied", "screened"]);
}

#[test]
fn the_clinic_starts_again_with_its_data_after_a_crash_or_ctrl_c() {
    let (project, mut run) = start();
    project.anchorite(&["data", "put", "records", "1003", "Patient 1003."]).ok();
    for (cell, ending) in [("first", Signal::KILL), ("second", Signal::INT)] {
        signal(run.pid(), ending);
        run.finish();
        let mut again = shell(&project, &format!("exec {}", steps()[0].command));
        again.current_dir(project.root.parent().unwrap());
        run = Background::start(again);
        assert_has(&run.next_line(), &["Serving at"]);
        let call = |tool, patient| project.call(cell, tool, json!({ "patient": patient })).ok();
        assert_has(&call("lab_results", "1001"), &["HbA1c"]);
        assert_has(&call("read_chart", "1003"), &["Patient 1003."]);
    }
}

/// Runs the README's first command in a scratch folder, and waits until the clinic serves.
pub fn start() -> (Project, Background) {
    let mut project = Project::starter();
    std::os::unix::fs::symlink(repository().join("examples"), project.root.join("examples"))
        .unwrap();
    let mut run = Background::start(shell(&project, &format!("exec {}", steps()[0].command)));
    project.root.push("clinic");
    let serves = || project.root.exists() && project.anchorite(&["cell", "list"]).status == Some(0);
    if !eventually("the clinic serves", || {
        if run.is_running() { serves().then_some(true) } else { Some(false) }
    }) {
        panic!("{:#?}", run.finish());
    }
    (project, run)
}

fn steps() -> Vec<Step> {
    let readme = std::fs::read_to_string(repository().join("examples/clinic/README.md")).unwrap();
    let mut steps: Vec<Step> = Vec::new();
    for line in readme.split("```").skip(1).step_by(2).flat_map(|block| block.lines().skip(1)) {
        match line.strip_prefix("$ ") {
            Some(command) => steps.push(Step { command: command.into(), shown: Vec::new() }),
            None => steps.last_mut().unwrap().shown.push(line.into()),
        }
    }
    steps
}

fn shell(project: &Project, command: &str) -> Command {
    let path =
        format!("{}:{}", anchorite().parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("bash");
    shell.args(["-o", "pipefail", "-c", command]).current_dir(&project.root);
    shell.env("PATH", path).env("ANCHORITE_ACCEL", "tcg");
    shell
}
