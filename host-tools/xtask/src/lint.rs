//! Every formatter's check and linter, and the rules for dependencies.

use anyhow::Result;

use crate::shell::{cargo, run, sources, target, tool};
use crate::{programs, setup};

const WORKSPACES: &[&str] = &["Cargo.toml"];

pub fn all() -> Result<()> {
    setup::for_linting()?;
    WORKSPACES.iter().copied().try_for_each(rust)?;
    python()?;
    c()?;
    for folder in setup::NPM {
        run(tool("npm").args(["run", "--silent", "lint", "--prefix", folder]))?;
    }
    run(tool("shellcheck").arg(".ci/run").args(sources("*.sh")?))
}

fn rust(manifest: &str) -> Result<()> {
    let manifest = ["--manifest-path", manifest];
    run(cargo(&["fmt", "--all", "--check"]).args(manifest))?;
    if let Some(deny) = programs::find("cargo-deny", "cargo-deny") {
        run(cargo(&["fetch", "--locked"]).args(manifest))?;
        let check = ["check", "--config", "deny.toml", "licenses", "bans", "sources"];
        run(tool(deny).args(["--frozen", "--workspace"]).args(manifest).args(check))?;
    }
    let mut clippy = cargo(&["clippy", "--locked", "--workspace", "--all-targets"]);
    clippy.args(manifest).arg("--target-dir").arg(target());
    run(clippy.args(["--all-features", "--", "-D", "warnings"]))
}

fn python() -> Result<()> {
    let python = sources("*.py")?;
    run(tool(setup::python("ruff")).args(["format", "--check", "--no-cache"]).args(&python))?;
    run(tool(setup::python("ruff")).args(["check", "--no-cache"]).args(&python))?;
    run(tool(setup::python("mypy")).args(["--strict", "--cache-dir", "target/mypy"]).args(&python))
}

fn c() -> Result<()> {
    // The firmware's C needs edk2's headers, and its own build denies warnings.
    let c = sources("*.c")?.into_iter().filter(|path| !path.starts_with("firmware"));
    let (native, tools): (Vec<_>, Vec<_>) = c.partition(|path| path.starts_with("tests/tests"));
    run(tool("clang-tidy").arg("--quiet").args(native).arg("--"))?;
    run(tool("clang-tidy").arg("--quiet").args(tools).args(["--", "--target=wasm32-wasi"]))
}
