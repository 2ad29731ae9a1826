//! Every formatter's check and linter, and the rules for dependencies.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;

use crate::shell::{cargo, output, root, run, sources, target, tool};
use crate::{client, manual, programs, setup};

const WORKSPACES: &[&str] = &["Cargo.toml", "tests/rmcp/Cargo.toml"];

pub fn all() -> Result<()> {
    manual::check()?;
    setup::for_linting()?;
    WORKSPACES.iter().copied().try_for_each(rust)?;
    client::check_dependencies()?;
    // It links OpenSSL, which the rules for dependencies ban.
    format_and_clippy("tests/eif-reader/Cargo.toml")?;
    python()?;
    c()?;
    rust_tools()?;
    go()?;
    typescript()?;
    for folder in setup::NPM {
        run(tool("npm").args(["run", "--silent", "lint", "--prefix", folder]))?;
    }
    let mut tofu = tool(programs::installed("opentofu", "tofu"));
    run(tofu.args(["fmt", "-check", "-diff", "-recursive", "host-tools/deploy/opentofu"]))?;
    run(tool("shellcheck").arg(".ci/run").args(sources("*.sh")?))
}

/// Looks for known flaws in the dependencies. It is no part of [`all`], for it needs the network.
pub fn advisories() -> Result<()> {
    setup::for_advisories()?;
    WORKSPACES.iter().try_for_each(|manifest| deny(manifest, "--locked", &["advisories"]))
}

fn deny(manifest: &str, network: &str, checks: &[&str]) -> Result<()> {
    let mut deny = tool(programs::installed("cargo-deny", "cargo-deny"));
    deny.args([network, "--workspace", "--manifest-path", manifest]);
    run(deny.args(["check", "--config", "deny.toml"]).args(checks))
}

fn rust(path: &str) -> Result<()> {
    run(&mut cargo(&["fetch", "--locked", "--manifest-path", path]))?;
    deny(path, "--frozen", &["licenses", "bans", "sources"])?;
    format_and_clippy(path)
}

fn format_and_clippy(path: &str) -> Result<()> {
    let manifest = ["--manifest-path", path];
    run(cargo(&["fmt", "--all", "--check"]).args(manifest))?;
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
    let mut tidy = tool("clang-tidy");
    tidy.arg("--quiet").args(tools).args(["--", "--target=wasm32-wasi", "-Ihost-tools/sdk/c"]);
    tidy.arg("-isystem").arg(source_of("rquickjs-sys")?.join("quickjs"));
    run(tidy.arg("-isystem").arg(source_of("libsqlite3-sys")?.join("sqlite3")))
}

/// Where Cargo has unpacked a dependency.
fn source_of(name: &str) -> Result<PathBuf> {
    let metadata = output(&mut cargo(&["metadata", "--locked", "--format-version", "1"]))?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let manifest =
        packages.find(|it| it["name"] == name).and_then(|it| it["manifest_path"].as_str());
    let manifest = manifest.with_context(|| format!("{name} is not a dependency"))?;
    Ok(Path::new(manifest).with_file_name(""))
}

fn rust_tools() -> Result<()> {
    let manifest = ["--manifest-path", "host-tools/sdk/rust/Cargo.toml"];
    run(cargo(&["fmt", "--all", "--check"]).args(manifest))?;
    let cargo = programs::installed("rust", "cargo");
    let path = env::var_os("PATH").unwrap_or_default();
    let path = [cargo.with_file_name("")].into_iter().chain(env::split_paths(&path));
    let mut clippy = tool(&cargo);
    clippy.env("PATH", env::join_paths(path)?);
    // These lead back to the workspace's own Rust.
    for variable in ["CARGO", "RUSTC", "RUSTUP_TOOLCHAIN", "LD_LIBRARY_PATH"] {
        clippy.env_remove(variable);
    }
    clippy.args(["clippy", "--locked", "--workspace", "--all-targets"]).args(manifest);
    clippy.args(["--target", "wasm32-unknown-unknown", "--target-dir", "target/wasm"]);
    run(clippy.args(["--", "-D", "warnings"]))
}

fn go() -> Result<()> {
    let go = programs::installed("go-nocgo", "go");
    let untidy = output(tool(go.with_file_name("gofmt")).arg("-l").args(sources("*.go")?))?;
    ensure!(untidy.is_empty(), "gofmt would change:\n{untidy}");
    let mut vet = tool(go);
    vet.envs([("GOOS", "wasip1"), ("GOARCH", "wasm")]);
    run(vet.args(["vet", "-C", "host-tools/sdk/go", "./..."]))
}

fn typescript() -> Result<()> {
    run(tool("npm").args(["run", "--silent", "check", "--prefix", setup::TYPESCRIPT]))?;
    let mut biome = tool(root().join("host-tools/console/node_modules/.bin/biome"));
    run(biome.args(["ci", "--error-on-warnings"]).current_dir(root().join("host-tools/sdk")))
}
