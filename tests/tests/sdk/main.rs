//! The tool SDKs and `tool add`, with real compilers.

mod adding;
mod effects;
mod refusals;
mod templates;

use std::process::Command;

use anchorite_tests::{Ran, repository};

#[test]
fn no_module_is_committed_that_could_drift_from_its_source() {
    let mut git = Command::new("git");
    // The stored samples are there to stay as they are.
    git.args(["ls-files", "*.wasm", "*.wat", ":!tests/stored"]).current_dir(repository());
    let listed = Ran::of(git, b"").ok();
    assert!(listed.contains("echo.wat") && !listed.contains(".wasm"), "{listed}");
}

/// The first fenced block in `language`.
fn block<'a>(markdown: &'a str, language: &str) -> &'a str {
    let start = markdown.split_once(&format!("```{language}\n")).unwrap().1;
    start.split_once("```").unwrap().0
}
