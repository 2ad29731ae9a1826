//! The release archive, whose bytes depend on the source and the toolchains alone.

pub mod notices;
#[path = "../../../image/guest/remap.rs"]
pub mod remap;

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context as _, Result};
use serde_json::Value;

use crate::shell::{PLATFORM, cargo, output, root, run, sources, target, tool};

/// Where a toolchain keeps the licences of its standard library.
pub const RUST_NOTICES: &str = "share/doc/rust/COPYRIGHT-library.html";

const NAME: &str = concat!("anchorite-", env!("CARGO_PKG_VERSION"), "-x86_64-linux");
const DOCS: &str = "share/doc/anchorite";
const DOCUMENTS: [&str; 7] = [
    "LICENSE-*",
    "README.md",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "SECURITY.md",
    "docs",
    "host-tools/sdk/wit",
];
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/anchorite"),
    ("fish", "share/fish/vendor_completions.d/anchorite.fish"),
    ("zsh", "share/zsh/site-functions/_anchorite"),
];

/// Writes the archive into `folder`, and prints its path. `ANCHORITE` names a command to pack in place
/// of one that is built now.
pub fn write(folder: &Path) -> Result<()> {
    let anchorite =
        env::var_os("ANCHORITE").map_or_else(build, |it| Ok(std::path::absolute(it)?))?;
    let folder = std::path::absolute(folder)?;
    fs::create_dir_all(&folder).with_context(|| folder.display().to_string())?;
    let draft = tempfile::tempdir_in(&folder)?;
    lay_out(&anchorite, &draft.path().join(NAME))?;

    let name = format!("{NAME}.tar.gz");
    tar(draft.path(), NAME, &name)?;
    fs::rename(draft.path().join(&name), folder.join(&name))?;
    println!("{}", folder.join(name).display());
    Ok(())
}

/// Within `folder`, packs `tree` as `name`, with no trace of who did so or when.
pub fn tar(folder: &Path, tree: &str, name: &str) -> Result<()> {
    let mut tar = tool("tar");
    tar.current_dir(folder).env_remove("TAR_OPTIONS").env_remove("GZIP");
    tar.args(["--create", "--format=gnu", "--sort=name", "--mtime=2020-01-01T00:00:00Z"]);
    tar.args(["--owner=0", "--group=0", "--numeric-owner", "--mode=a-st,u=rwX,go=rX"]);
    run(tar.args(["--use-compress-program=gzip --no-name", "--file", name, tree]))
}

/// A profile of its own keeps these flags from rebuilding `target/release`, and shares its guest.
fn build() -> Result<PathBuf> {
    eprintln!("Building anchorite and its guest. The first time, that takes some minutes.");
    run(&mut cargo(&["fetch", "--locked", "--target", PLATFORM]))?;
    let mut build = cargo(&["build", "--locked", "--package", "anchorite", "--profile", "dist"]);
    build.args(["--config", "profile.dist.inherits = 'release'"]);
    build.env("CARGO_ENCODED_RUSTFLAGS", remap::flags(root(), &target())?.join("\x1f"));
    run(build.envs([("ANCHORITE_DIST", "1"), ("CARGO_INCREMENTAL", "0")]))?;
    Ok(target().join("dist/anchorite"))
}

/// Fills `prefix` as an installation fills `/usr/local`.
fn lay_out(anchorite: &Path, prefix: &Path) -> Result<()> {
    let place = |path: PathBuf| {
        let path = prefix.join(path);
        fs::create_dir_all(path.parent().unwrap_or(prefix)).map(|()| path)
    };
    let copy = |from: &Path, to: PathBuf| {
        fs::copy(from, place(to)?).map(drop).with_context(|| from.display().to_string())
    };
    copy(anchorite, "bin/anchorite".into())?;
    for (shell, path) in COMPLETIONS {
        fs::write(place(path.into())?, output(tool(anchorite).args(["completions", shell]))?)?;
    }

    let built = output(tool(anchorite).args(["firmware", "build", "--json"]))?;
    let built: Value = serde_json::from_str(&built)?;
    let snp = Path::new(built["snp"].as_str().context("the command named no firmware")?);
    for file in ["snp.fd", "tdx.fd", "provenance.json"] {
        copy(&snp.with_file_name(file), Path::new("share/anchorite/firmware").join(file))?;
    }
    if built["known"] != true {
        eprintln!("warning: firmware/known.json does not list this toolchain's firmware");
    }

    let engines = output(tool(anchorite).args(["engine", "build", "--json"]))?;
    let engines: Value = serde_json::from_str(&engines)?;
    for file in engines["files"].as_array().context("the command named no engines")? {
        let file = Path::new(file.as_str().context("an engine's path is not text")?);
        let name = file.file_name().context("an engine's path has no name")?;
        copy(file, Path::new("share/anchorite/engines").join(name))?;
    }

    for pattern in DOCUMENTS {
        for file in sources(pattern)? {
            copy(&root().join(&file), Path::new(DOCS).join(file))?;
        }
    }
    for file in sources("host-tools/deploy")? {
        let to = Path::new("share/anchorite").join(file.strip_prefix("host-tools")?);
        copy(&root().join(file), to)?;
    }
    let edk2 = Path::new(built["source"].as_str().context("the command named no edk2 source")?);
    fs::write(prefix.join(DOCS).join("THIRD-PARTY.txt"), notices::collect(edk2, anchorite)?)?;
    let standard_library = remap::sysroot()?.join(RUST_NOTICES);
    copy(&standard_library, Path::new(DOCS).join("THIRD-PARTY-rust.html"))
}
