//! The licences of other people's code in the command, its guest, its firmware and its engines.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result};
use serde_json::Value;

use crate::shell::{PLATFORM, cargo, linked_crates, output, tool};
use crate::trusted::GUEST;

const EDK2: [&str; 3] = [
    "*/License.txt",
    "*/OvmfPkg/License.txt",
    "*/CryptoPkg/Library/OpensslLib/openssl/LICENSE.txt",
];

/// Each crate with its licence, then each licence text once, under the names of all that carry it.
pub fn collect(edk2: &Path, anchorite: &Path) -> Result<String> {
    let mut notices = String::from("Anchorite's command and guest contain these crates.\n\n");
    let mut texts = BTreeMap::<String, BTreeSet<String>>::new();
    for (name, package) in crates()? {
        writeln!(notices, "{name}: {}", package["license"].as_str().unwrap_or("see below"))?;
        let manifest = Path::new(package["manifest_path"].as_str().unwrap_or_default());
        for text in licence_files(manifest.parent().unwrap_or(manifest), false)? {
            texts.entry(text).or_default().insert(name.clone());
        }
    }
    let mut tar = tool("tar");
    tar.args(["--extract", "--to-stdout", "--wildcards", "--no-wildcards-match-slash", "--file"]);
    let firmware = output(tar.arg(edk2).args(EDK2))
        .context("cannot read the firmware's licences from its source")?;
    texts.entry(firmware).or_default().insert("The firmware: edk2, with part of OpenSSL".into());
    let engines = output(tool(anchorite).args(["engine", "licences"]))?;
    texts.entry(engines).or_default().insert("The engines".into());
    for package in linked_into_engines()? {
        let path = Path::new("/usr/share/doc").join(&package).join("copyright");
        let text = fs::read_to_string(&path).with_context(|| {
            format!("cannot read {}; install Debian's {package} with its documents", path.display())
        })?;
        texts.entry(text).or_default().insert(format!("In the engines: {package}"));
    }

    let sections = texts.into_iter().map(|(text, names)| (Vec::from_iter(names).join("\n"), text));
    for (names, text) in BTreeSet::from_iter(sections) {
        let rule = "=".repeat(79);
        write!(notices, "\n{rule}\n{names}\n{rule}\n\n{}\n", text.replace('\r', "").trim_end())?;
    }
    Ok(notices)
}

/// Debian's packages of the C library and of the compiler's runtime.
fn linked_into_engines() -> Result<[String; 2]> {
    let version = output(tool("clang").arg("-dumpversion"))?;
    let major = version.split('.').next().unwrap_or_default();
    Ok(["wasi-libc".into(), format!("libclang-rt-{major}-dev-wasm32")])
}

/// Cargo's description of each linked crate that is not ours, by name and version.
fn crates() -> Result<BTreeMap<String, Value>> {
    let linked = linked_crates(&["anchorite"])?.into_iter().chain(linked_crates(GUEST)?);
    let linked = BTreeSet::from_iter(linked.map(|it| it.name));
    let mut metadata = cargo(&["metadata", "--locked", "--all-features", "--format-version", "1"]);
    let metadata: Value =
        serde_json::from_str(&output(metadata.args(["--filter-platform", PLATFORM]))?)?;
    let named = metadata["packages"].as_array().into_iter().flatten().filter_map(|package| {
        let name = format!("{} v{}", package["name"].as_str()?, package["version"].as_str()?);
        (package["source"].is_string() && linked.contains(&name)).then(|| (name, package.clone()))
    });
    Ok(named.collect())
}

/// The texts in `folder` that are named like a licence, and `all` that are in a folder so named.
fn licence_files(folder: &Path, all: bool) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| folder.display().to_string())? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if !all
            && !["licen", "copying", "copyright", "notice"].iter().any(|it| name.starts_with(it))
        {
            continue;
        }
        match path.is_dir() {
            true => texts.extend(licence_files(&path, true)?),
            false => texts.push(String::from_utf8_lossy(&fs::read(path)?).into()),
        }
    }
    Ok(texts)
}
