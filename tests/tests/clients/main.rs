//! MCP clients that know nothing of Anchorite, through `anchorite connect` to the booted image.

mod conformance;
mod login_conformance;
mod official;
mod tasks;

use std::process::Command;

use anchorite_tests::{Background, Project, conda_program, repository};

/// Runs a file under `tests/node`. Debian's Node is too old for these.
fn node(script: &str) -> Command {
    let folder = repository().join("tests/node");
    assert!(folder.join("node_modules").exists(), "`cargo xtask test` installs the npm packages");
    let mut node = Command::new(conda_program("nodejs", "node"));
    node.arg(folder.join(script)).env("NO_PROXY", "*");
    node
}

/// The proxy on HTTP for a cell, and its URL.
fn listen(project: &Project, cell: &str) -> (Background, String) {
    let mut proxy = project.start(&["connect", "--json", "--listen", "0", "--cell", cell]);
    let url = proxy.next_json()["url"].as_str().unwrap().to_owned();
    (proxy, url)
}
