//! MCP clients that know nothing of Anchorite, through `anchorite connect` to the booted image.

mod conformance;
mod official;

use std::process::Command;

use anchorite_tests::{Background, Project, conda_tool, repository};

/// Runs a file under `tests/node`. Debian's Node is too old for these.
fn node(script: &str) -> Option<Command> {
    let folder = repository().join("tests/node");
    assert!(folder.join("node_modules").exists(), "`cargo xtask test` installs the npm packages");
    let installed = conda_tool("nodejs", "node")?;
    let mut version = Command::new(&installed);
    let version = version.args(["--print", "parseInt(process.versions.node) >= 24"]).output();
    let recent = version.is_ok_and(|output| output.stdout.starts_with(b"true"));
    let mut node =
        anchorite_tests::or_skip(recent.then(|| Command::new(installed)), "it needs Node 24")?;
    node.arg(folder.join(script)).env("NO_PROXY", "*");
    Some(node)
}

/// The proxy on HTTP for a cell, and its URL.
fn listen(project: &Project, cell: &str) -> (Background, String) {
    let mut proxy = project.start(&["connect", "--json", "--listen", "0", "--cell", cell]);
    let url = proxy.next_json()["url"].as_str().unwrap().to_owned();
    (proxy, url)
}
