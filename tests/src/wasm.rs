//! Tools for tests, compiled from C.

use std::process::Command;
use std::sync::LazyLock;

use crate::{Ran, repository};

/// Compiles a file of the repository with the distribution's clang.
pub fn compile_c(source: &str) -> Vec<u8> {
    let scratch = tempfile::tempdir().unwrap();
    let (mut clang, output) = (Command::new("clang"), scratch.path().join("tool.wasm"));
    clang
        .args(["--target=wasm32-wasi", "-O2", "-Wall", "-Wextra", "-Werror", "-I"])
        .arg(repository().join("host-tools/sdk/c"))
        .arg("-o")
        .arg(&output)
        .arg(repository().join(source));
    Ran::of(clang, b"").ok();
    std::fs::read(output).unwrap()
}

/// A tool that follows the script in its arguments; see its source.
pub fn puppet() -> &'static [u8] {
    static PUPPET: LazyLock<Vec<u8>> = LazyLock::new(|| compile_c("tests/tools/puppet.c"));
    &PUPPET
}
