//! The compiler flags that keep a machine's folders out of what is compiled on it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// For a build of `workspace` into `target`, whose crates have been downloaded.
pub fn flags(workspace: &Path, target: &Path) -> io::Result<Vec<String>> {
    // Panic locations hold paths. Where several prefixes match, the last one wins.
    let mut places = vec![(workspace.to_owned(), ".".into()), (target.to_owned(), "target".into())];
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let home = home.ok_or_else(|| io::Error::other("no Cargo home"))?;
    // A registry's folder is named for its address, which differs for a mirror.
    for registry in fs::read_dir(home.join("registry/src")).into_iter().flatten() {
        places.push((registry?.path(), "crates".into()));
    }
    // With rust-src installed, rustc names its files in place of those that `std` was built from.
    let version = rustc("-vV")?;
    let commit = version.lines().find_map(|line| line.strip_prefix("commit-hash: "));
    let sources = sysroot()?.join("lib/rustlib/src/rust");
    places.push((sources, format!("/rustc/{}", commit.unwrap_or("unknown"))));

    places.sort_by_key(|(from, _)| (from.as_os_str().len(), from.clone()));
    let flag =
        |(from, to): (PathBuf, String)| format!("--remap-path-prefix={}={to}", from.display());
    Ok(places.into_iter().map(flag).collect())
}

pub fn sysroot() -> io::Result<PathBuf> {
    Ok(rustc("--print=sysroot")?.trim().into())
}

fn rustc(argument: &str) -> io::Result<String> {
    let program = env::var_os("RUSTC").unwrap_or_else(|| OsString::from("rustc"));
    String::from_utf8(Command::new(program).arg(argument).output()?.stdout)
        .map_err(io::Error::other)
}
