//! Runs other programs from the root of the repository.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, ensure};

/// The only platform that the full command and the guest are built for.
pub const PLATFORM: &str = "x86_64-unknown-linux-gnu";

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .expect("this crate is two folders deep")
}

/// Cargo's target folder, wherever it has been put.
pub fn target() -> PathBuf {
    let own = std::env::current_exe().unwrap_or_default();
    own.ancestors().nth(2).map_or_else(|| root().join("target"), Into::into)
}

pub fn tool(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root());
    command
}

pub fn cargo(arguments: &[&str]) -> Command {
    let mut command = tool(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    command.args(arguments);
    // `cargo run` describes this crate in the environment, and build scripts that watch it would run again.
    let described =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(described)) {
        command.env_remove(name);
    }
    command
}

pub fn run(command: &mut Command) -> Result<()> {
    output(command.stdout(Stdio::inherit())).map(drop)
}

/// What a command that must succeed prints on standard output.
pub fn output(command: &mut Command) -> Result<String> {
    let words =
        [command.get_program()].into_iter().chain(command.get_args()).map(OsStr::to_string_lossy);
    let line = words.collect::<Vec<_>>().join(" ");
    let ran = command.stdin(Stdio::inherit()).stderr(Stdio::inherit()).output();
    let ran = ran.with_context(|| format!("cannot run `{line}`"))?;
    ensure!(ran.status.success(), "`{line}` failed ({})", ran.status);
    Ok(String::from_utf8(ran.stdout)?)
}

/// The files in the repository that match `pattern`.
pub fn sources(pattern: &str) -> Result<Vec<PathBuf>> {
    let list = ["ls-files", "-z", "--cached", "--others", "--exclude-standard", pattern];
    let listed = output(tool("git").args(list))
        .with_context(|| format!("{} is not a git checkout", root().display()))?;
    Ok(listed.split_terminator('\0').map(Into::into).collect())
}

/// A crate whose code is in a program.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Linked {
    /// Its name and version, as in `hex v0.4.3`.
    pub name: String,
    /// Its folder, if it is one of ours.
    pub folder: Option<PathBuf>,
}

/// The crates of a package, without those that run only while it is compiled.
/// `selection` is the package's name, and any options that choose its features.
pub fn linked_crates(selection: &[&str]) -> Result<BTreeSet<Linked>> {
    linked_crates_on(PLATFORM, selection)
}

pub fn linked_crates_on(target: &str, selection: &[&str]) -> Result<BTreeSet<Linked>> {
    let mut tree = cargo(&["tree", "--locked", "--target", target, "--prefix", "none"]);
    tree.args(["--edges", "normal,no-proc-macro", "--color", "never", "--package"]);
    let linked = |line: &str| {
        let line = line.trim_end_matches(" (*)");
        let own = line.strip_suffix(')').and_then(|line| line.split_once(" ("));
        Linked {
            name: own.map_or(line, |(name, _)| name).into(),
            folder: own.map(|(_, folder)| folder.into()),
        }
    };
    Ok(output(tree.args(selection))?.lines().map(linked).collect())
}
