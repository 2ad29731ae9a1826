//! The client for one platform, as a wheel and as an npm package.

pub mod build;
mod platform;

use std::path::Path;
use std::{env, fs};

use anyhow::{Context as _, Result, ensure};
use serde_json::json;

pub use self::platform::{MINGW, Platform};
use crate::dist::{self, notices, remap};
use crate::shell::{cargo, output, root, run, tool};

/// Chooses the client's crates and features.
pub const SELECTION: [&str; 2] = ["anchorite", "--no-default-features"];

const VERSION: &str = env!("CARGO_PKG_VERSION");
const LICENCE: &str = env!("CARGO_PKG_LICENSE");
const SUMMARY: &str = "The client of Anchorite, a confidential VM for the tools of AI agents";
/// Crates that the client must do without, even to be built.
const LACKING: [&str; 6] = ["guest", "image", "launcher", "broker", "dispatch", "sandbox"];

/// Writes both packages into `folder`, and prints their paths. `ANCHORITE` names a program to pack in
/// place of one that is built now.
pub fn pack(platform: &Platform, folder: &Path) -> Result<()> {
    let program = match env::var_os("ANCHORITE") {
        Some(given) => given.into(),
        None => build::for_release(platform)?,
    };
    let bytes = fs::read(&program).with_context(|| program.display().to_string())?;
    ensure!(
        platform.runs(&bytes),
        "{} is not a program for {}",
        program.display(),
        platform.target
    );

    let folder = std::path::absolute(folder)?;
    fs::create_dir_all(&folder).with_context(|| folder.display().to_string())?;
    let draft = tempfile::tempdir_in(&folder)?;
    let licences = licences(platform)?;
    for name in [
        wheel(platform, &bytes, &licences, draft.path())?,
        npm_package(platform, &bytes, &licences, draft.path())?,
    ] {
        fs::rename(draft.path().join(&name), folder.join(&name))?;
        println!("{}", folder.join(name).display());
    }
    Ok(())
}

/// Fails if the client, on any platform, depends on the guest or on what boots and keeps it.
pub fn check_dependencies() -> Result<()> {
    let mut tree = cargo(&["tree", "--locked", "--target", "all", "--edges", "normal,build"]);
    let tree = output(tree.args(["--prefix", "none", "--package"]).args(SELECTION))?;
    for name in LACKING.map(|name| format!("anchorite-{name}")) {
        ensure!(
            !tree.lines().any(|line| line.split(' ').next() == Some(&name)),
            "the client depends on {name}\n  help: put what uses it under the feature `full`"
        );
    }
    Ok(())
}

/// Files, by their paths within a package.
type Files = Vec<(String, Vec<u8>)>;

fn licences(platform: &Platform) -> Result<Files> {
    let mut files = vec![("THIRD-PARTY.txt".into(), notices::of_client(platform.target)?.into())];
    for (name, path) in [
        ("LICENSE-APACHE", root().join("LICENSE-APACHE")),
        ("LICENSE-MIT", root().join("LICENSE-MIT")),
        ("THIRD-PARTY-rust.html", remap::sysroot()?.join(dist::RUST_NOTICES)),
    ] {
        files.push((name.into(), fs::read(&path).with_context(|| path.display().to_string())?));
    }
    Ok(files)
}

/// The program is the wheel's one script, so it starts with no Python.
fn wheel(platform: &Platform, program: &[u8], licences: &Files, draft: &Path) -> Result<String> {
    let (stem, tag) = (format!("anchorite-{VERSION}"), format!("py3-none-{}", platform.wheel));
    let (tree, name) = (draft.join("wheel"), format!("{stem}-{tag}.whl"));
    let info = tree.join(format!("{stem}.dist-info"));
    let mut metadata = format!(
        "Metadata-Version: 2.4\nName: anchorite\nVersion: {VERSION}\nSummary: {SUMMARY}\n\
         License-Expression: {LICENCE}\n"
    );
    for (file, text) in licences {
        put(&info.join("licenses").join(file), text)?;
        metadata += &format!("License-File: {file}\n");
    }
    put(&info.join("METADATA"), metadata)?;
    let kind =
        format!("Wheel-Version: 1.0\nGenerator: xtask\nRoot-Is-Purelib: false\nTag: {tag}\n");
    put(&info.join("WHEEL"), kind)?;
    put(&tree.join(format!("{stem}.data/scripts")).join(platform.program()), program)?;
    let mut zip = tool("python3");
    run(zip.arg("host-tools/xtask/src/client/zip_wheel.py").arg(tree).arg(draft.join(&name)))?;
    Ok(name)
}

/// Its `bin` is the program itself, so no script stands between an editor and its signals.
fn npm_package(
    platform: &Platform,
    program: &[u8],
    licences: &Files,
    draft: &Path,
) -> Result<String> {
    use std::os::unix::fs::PermissionsExt as _;

    let Platform { os, cpu, .. } = platform;
    let (tree, package) = (draft.join("package"), format!("anchorite-{os}-{cpu}"));
    let bin = format!("bin/{}", platform.program());
    let mut manifest = json!({
        "name": package, "version": VERSION, "description": SUMMARY, "license": LICENCE,
        "os": [os], "cpu": [cpu], "bin": { "anchorite": bin },
    });
    if *os == "linux" {
        manifest["libc"] = json!(["glibc"]);
    }
    put(&tree.join("package.json"), format!("{manifest:#}\n"))?;
    licences.iter().try_for_each(|(file, text)| put(&tree.join(file), text))?;
    put(&tree.join(&bin), program)?;
    fs::set_permissions(tree.join(bin), fs::Permissions::from_mode(0o755))?;
    let name = format!("{package}-{VERSION}.tgz");
    dist::tar(draft, "package", &name)?;
    Ok(name)
}

fn put(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, contents).with_context(|| path.display().to_string())
}
