//! The licences of other people's code in the command, its guest, its firmware and its engines.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result};
use serde_json::Value;

use crate::client::{MINGW, SELECTION};
use crate::shell::{PLATFORM, cargo, linked_crates_on, output, tool};
use crate::trusted::GUEST;

const EDK2: [&str; 3] = [
    "*/License.txt",
    "*/OvmfPkg/License.txt",
    "*/CryptoPkg/Library/OpensslLib/openssl/LICENSE.txt",
];

/// Each crate with its licence, then each licence text once, under the names of all that carry it.
struct Notices {
    list: String,
    texts: BTreeMap<String, BTreeSet<String>>,
}

/// Those of the release archive.
pub fn collect(edk2: &Path, anchorite: &Path) -> Result<String> {
    let mut notices =
        Notices::of_crates("command and guest contain", PLATFORM, &[&["anchorite"], GUEST])?;
    let mut tar = tool("tar");
    tar.args(["--extract", "--to-stdout", "--wildcards", "--no-wildcards-match-slash", "--file"]);
    let firmware = output(tar.arg(edk2).args(EDK2))
        .context("cannot read the firmware's licences from its source")?;
    notices.add(firmware, "The firmware: edk2, with part of OpenSSL");
    notices.add(output(tool(anchorite).args(["engine", "licences"]))?, "The engines");
    for package in linked_into_engines()? {
        notices.add(copyright(&package)?, &format!("In the engines: {package}"));
    }
    notices.text()
}

/// Those of the client's packages.
pub fn of_client(target: &str) -> Result<String> {
    let mut notices = Notices::of_crates("client contains", target, &[&SELECTION])?;
    if target == MINGW {
        notices.add(copyright("mingw-w64-common")?, "The C runtime: MinGW-w64");
    }
    notices.text()
}

impl Notices {
    fn of_crates(whole: &str, target: &str, selections: &[&[&str]]) -> Result<Self> {
        let list = format!("Anchorite's {whole} these crates.\n\n");
        let mut notices = Self { list, texts: BTreeMap::new() };
        for (name, package) in crates(target, selections)? {
            writeln!(
                notices.list,
                "{name}: {}",
                package["license"].as_str().unwrap_or("see below")
            )?;
            let manifest = Path::new(package["manifest_path"].as_str().unwrap_or_default());
            for text in licence_files(manifest.parent().unwrap_or(manifest), false)? {
                notices.add(text, &name);
            }
        }
        Ok(notices)
    }

    fn add(&mut self, text: String, name: &str) {
        self.texts.entry(text).or_default().insert(name.into());
    }

    fn text(self) -> Result<String> {
        let Self { list: mut notices, texts } = self;
        let sections =
            texts.into_iter().map(|(text, names)| (Vec::from_iter(names).join("\n"), text));
        for (names, text) in BTreeSet::from_iter(sections) {
            let rule = "=".repeat(79);
            write!(
                notices,
                "\n{rule}\n{names}\n{rule}\n\n{}\n",
                text.replace('\r', "").trim_end()
            )?;
        }
        Ok(notices)
    }
}

fn copyright(package: &str) -> Result<String> {
    let path = Path::new("/usr/share/doc").join(package).join("copyright");
    fs::read_to_string(&path).with_context(|| {
        format!("cannot read {}; install Debian's {package} with its documents", path.display())
    })
}

/// Debian's packages of the C library and of the compiler's runtime.
fn linked_into_engines() -> Result<[String; 2]> {
    let version = output(tool("clang").arg("-dumpversion"))?;
    let major = version.split('.').next().unwrap_or_default();
    Ok(["wasi-libc".into(), format!("libclang-rt-{major}-dev-wasm32")])
}

/// Cargo's description of each linked crate that is not ours, by name and version.
fn crates(target: &str, selections: &[&[&str]]) -> Result<BTreeMap<String, Value>> {
    let mut linked = BTreeSet::new();
    for selection in selections {
        linked.extend(linked_crates_on(target, selection)?.into_iter().map(|it| it.name));
    }
    let mut metadata = cargo(&["metadata", "--locked", "--all-features", "--format-version", "1"]);
    let metadata: Value =
        serde_json::from_str(&output(metadata.args(["--filter-platform", target]))?)?;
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
