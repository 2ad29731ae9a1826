//! The console and the clinic example, against the booted image.

mod browser;
mod clinic;
mod listing;
mod meaning;
mod server;
mod team;

use std::process::Command;

use anchorite_tests::office::Office;
use anchorite_tests::{Background, Project, anchorite, eventually, repository};
use serde_json::Value;

/// Starts `anchorite console`, and returns it with its address.
fn console(project: &Project, options: &[&str]) -> (Background, String) {
    let mut console = project.start(&[&["console", "--json"], options].concat());
    let serving = console.next_json();
    (console, serving["url"].as_str().unwrap_or_else(|| panic!("{serving}")).into())
}

#[track_caller]
fn waiting(project: &Project, count: usize) -> Vec<Value> {
    eventually("the right number of effects wait", || {
        project.json(&["approvals"])["approvals"]
            .as_array()
            .cloned()
            .filter(|all| all.len() == count)
    })
}

/// Adds the courier with no pre-approval, so that all that it sends waits.
fn add_courier_that_asks(office: &Office, grants: &[&str]) {
    let policy = office.project.read("anchorite.toml");
    office.add_courier(grants);
    office.project.write("anchorite.toml", policy.replacen("tools = [", "tools = ['courier', ", 1));
}

/// The command that runs one of the scripts that drive Chromium.
fn browser(project: &Project, script: &str, url: &str) -> Command {
    let mut node = Command::new("node");
    node.arg(repository().join("host-tools/console/tests").join(script)).arg(url).arg(anchorite());
    node.current_dir(&project.root);
    node
}
