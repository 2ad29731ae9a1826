//! Puts the programs that tests and benchmarks use under `target/`, where they start no service.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};

use crate::apt;
use crate::shell::{root, run, tool};

/// Unpacks Debian's `packages` into `target/NAME`, without installing them.
pub fn unpack(name: &str, packages: &[&str]) -> Result<()> {
    let folder = root().join("target").join(name);
    if folder.exists() || tool("dpkg-deb").output().is_err() {
        return Ok(());
    }
    eprintln!("Unpacking into {}: {}", folder.display(), packages.join(" "));
    fs::create_dir_all(root().join("target"))?;
    let (downloads, draft) = (tempfile::tempdir()?, tempfile::tempdir_in(root().join("target"))?);
    let download =
        || run(tool("apt-get").arg("download").args(packages).current_dir(downloads.path()));
    // A machine that had every package already may have no package lists.
    download().or_else(|_| apt::get(&["update"]).and_then(|()| download()))?;
    extract(downloads.path(), draft.path())?;
    Ok(fs::rename(draft.keep(), folder)?)
}

/// Puts the files of every package in the folder `packages` under `destination`.
pub fn extract(packages: &Path, destination: &Path) -> Result<()> {
    for entry in fs::read_dir(packages)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "deb") {
            run(tool("dpkg-deb").arg("--extract").arg(path).arg(destination))?;
        }
    }
    Ok(())
}

/// The kernel that Debian's `linux-image-cloud-amd64` stands for, and BusyBox.
pub fn linux() -> Result<()> {
    let depends = tool("apt-cache").args(["depends", "linux-image-cloud-amd64"]).output()?.stdout;
    let depends = String::from_utf8(depends)?;
    let kernel = depends.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
    unpack(
        "linux",
        &[kernel.context("apt knows no cloud kernel; run `apt-get update`")?, "busybox-static"],
    )
}

/// Installs what Debian lacks from conda-forge, each package in `target/conda/NAME`. After a
/// package's version may come others that go into its folder.
pub fn conda(packages: &[(&str, &str)]) -> Result<()> {
    for (name, version) in packages {
        let folder = root().join("target/conda").join(name);
        if folder.join("bin").exists() {
            continue;
        }
        create(&folder, name, version)?;
    }
    Ok(())
}

/// A program of a package that [`conda`] has installed.
pub fn installed(package: &str, program: &str) -> PathBuf {
    root().join("target/conda").join(package).join("bin").join(program)
}

/// The source of the standard library of this version of Rust.
pub fn rust_source(version: &str) -> Result<PathBuf> {
    let folder = root().join(format!("target/conda/rust-src-{version}"));
    let library = folder.join("lib/rustlib/src/rust/library");
    if !library.exists() {
        create(&folder, "rust-src", &format!("={version}"))?;
    }
    Ok(library)
}

fn create(folder: &Path, name: &str, version: &str) -> Result<()> {
    ensure!(
        tool("micromamba").arg("--version").output().is_ok(),
        "{name} comes from conda-forge: put micromamba on PATH, and run this again"
    );
    eprintln!("Installing with micromamba, into {}: {name}", folder.display());
    let create = ["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"];
    run(tool("micromamba").args(create).arg(folder).args(format!("{name}{version}").split(' ')))
}
