//! The compilers that tool authors use.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{anchorite, conda_program, repository};

/// Runs a shell script that finds them and `anchorite`, however long it takes. Returns what it printed.
#[track_caller]
pub fn run(folder: &Path, script: &str) -> String {
    let programs = [anchorite()].into_iter().chain(compilers());
    let folders = programs.map(|program| program.parent().unwrap().to_owned());
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(folder);
    // What Cargo says of this workspace does not hold for a tool's.
    let ours = ["CARGO_BUILD_", "CARGO_TARGET_", "CARGO_MAKEFLAGS", "RUSTC", "RUSTFLAGS"];
    for (name, _) in std::env::vars_os() {
        if ours.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            shell.env_remove(name);
        }
    }
    shell
        .env("PATH", std::env::join_paths(folders.chain(std::env::split_paths(&path))).unwrap())
        .env("CARGO_BUILD_BUILD_DIR", repository().join("target/wasm"))
        .env("GOTOOLCHAIN", "local");
    let output = shell.output().unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn compilers() -> [PathBuf; 2] {
    // The Cargo that runs the tests is on the path, but may have no wasm target.
    let cargo = repository().join("target/conda/rust/bin/cargo");
    assert!(cargo.exists(), "{} is missing; `cargo xtask test` installs it", cargo.display());
    [cargo, conda_program("go-nocgo", "go")]
}
