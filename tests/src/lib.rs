//! What the whole-system tests share: a project in a scratch folder, driven through the real command.
//!
//! No test returns early because something is missing, for it would count as passed. These helpers
//! fail the test, and a test that does not always run is marked `#[ignore]`.

pub mod cloud;
pub mod guide;
pub mod https;
pub mod oauth;
pub mod office;
pub mod oidc;
mod process;
mod project;
pub mod provider;
pub mod raw;
pub mod stand_in;
pub mod tee;
pub mod toolchains;
pub mod vault;
mod vectors;
mod wasm;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use crate::process::{Background, Ran, Signal, is_alive, signal};
pub use crate::project::{Booted, Project};
pub use crate::vectors::recorded;
pub use crate::wasm::{compile_c, puppet};

/// How long anything may take before a test gives up on it. No test depends on it being short.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// The `anchorite` command: `ANCHORITE`, or else the one that Cargo built beside this program.
pub fn anchorite() -> PathBuf {
    let beside = || {
        std::env::current_exe()
            .unwrap()
            .ancestors()
            .skip(1)
            .map(|folder| folder.join("anchorite"))
            .find(|path| path.is_file())
    };
    std::env::var_os("ANCHORITE")
        .map(PathBuf::from)
        .or_else(beside)
        .expect("run the tests with `cargo xtask test`")
}

/// A program from the Python environment that `cargo xtask test` sets up.
pub fn python_tool(name: &str) -> PathBuf {
    let path = repository().join("target/venv/bin").join(name);
    assert!(path.exists(), "{} is missing; `cargo xtask test` installs it", path.display());
    path
}

/// A program from a conda-forge package that `cargo xtask test` installs, or else from `PATH`.
#[track_caller]
pub fn conda_program(package: &str, program: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let installed = repository().join("target/conda").join(package).join("bin");
    let folders = [installed].into_iter().chain(std::env::split_paths(&path));
    let found = folders.map(|folder| folder.join(program)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{program} is missing; `cargo xtask test` installs it"))
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Tries until there is a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
