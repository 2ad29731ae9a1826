//! Puts the registry and the Cosign that tests sign images with under `target/`.

use std::fs;

use anyhow::{Context as _, Result};

use crate::setup::apt_get;
use crate::shell::{root, run, tool};

/// Unpacks Debian's package, since installing it would start a registry as a service.
pub fn registry() -> Result<()> {
    let folder = root().join("target/registry");
    if folder.join("usr/bin/docker-registry").exists() || tool("dpkg-deb").output().is_err() {
        return Ok(());
    }
    eprintln!("Unpacking into {}: docker-registry", folder.display());
    let scratch = tempfile::tempdir()?;
    let download =
        || run(tool("apt-get").args(["download", "docker-registry"]).current_dir(scratch.path()));
    // A machine that had every package already may have no package lists.
    download().or_else(|_| run(apt_get()?.arg("update")).and_then(|()| download()))?;
    let package = fs::read_dir(scratch.path())?.next().context("apt-get downloaded nothing")??;
    fs::create_dir_all(&folder)?;
    run(tool("dpkg-deb").arg("--extract").args([package.path(), folder]))
}

/// Debian has no Cosign 3, so it comes from conda-forge where there is a client for that.
pub fn cosign() -> Result<()> {
    let (folder, runs) =
        (root().join("target/cosign"), |name| tool(name).arg("--help").output().is_ok());
    if folder.join("bin/cosign").exists() || runs("cosign") {
        return Ok(());
    }
    if !runs("micromamba") {
        eprintln!(
            "There is neither cosign nor micromamba, so the tests that sign will be skipped."
        );
        return Ok(());
    }
    eprintln!("Installing with micromamba, into {}: cosign", folder.display());
    let create =
        ["create", "--yes", "--quiet", "--channel", "conda-forge", "cosign>=3", "--prefix"];
    run(tool("micromamba").args(create).arg(folder))
}
