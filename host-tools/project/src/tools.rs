//! A tool's files in `tools/`: `NAME.toml`, `NAME.wasm`, `NAME.sig`, and for a formal tool `NAME.evidence/`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anchorite_dispatch::admission::{self, Rejection, formal};
use anchorite_labels::Subject;
use anchorite_sandbox::Loader;
use anchorite_wire::effect::Capability;
use anchorite_wire::keys::{SecretKey, Signature, Signed};
use anchorite_wire::limits::{Limits, MODULE_BYTES};
use anchorite_wire::manifest::{
    Annotations, BUNDLE_FILES, Bundle, Case, Level, Manifest, Package, Presentation, Voucher,
};
use anchorite_wire::name::check_name;
use anchorite_wire::policy::Policy;
use anchorite_wire::text::minify;
use anyhow::{Context as _, Result, ensure};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::files;

const VERSION: u32 = 1;

pub fn path(root: &Path, name: &str, extension: &str) -> PathBuf {
    root.join("tools").join(format!("{name}.{extension}"))
}

/// Reads a tool with its signature and evidence, and checks neither.
pub fn read(root: &Path, name: &str) -> Result<Package> {
    let mut package = read_unsigned(root, name)?;
    let signature = path(root, name, "sig");
    if signature.exists() {
        let SignatureFile { version, voucher: statement, signature } =
            files::read_json(&signature)?;
        check_version(version).with_context(|| format!("the signature of {name}"))?;
        // A signature may also cover the clearance as it is spelt in the file.
        if package.manifest.clearance.is_some() && package.manifest.digest() != statement.manifest {
            let file: ManifestFile = files::read_toml(&path(root, name, "toml"))?;
            package.manifest.clearance = file.clearance;
        }
        package.bundle = (statement.level == Level::Formal)
            .then(|| read_bundle(&path(root, name, "evidence")))
            .transpose()?;
        package.voucher = Some(Signed { statement, signature });
    }
    Ok(package)
}

/// The level at which the tool was last signed, or else `declared`.
pub fn level(root: &Path, name: &str) -> Level {
    files::read_json(&path(root, name, "sig"))
        .map_or(Level::Declared, |file: SignatureFile| file.voucher.level)
}

/// The manifest and the code alone.
pub fn read_unsigned(root: &Path, name: &str) -> Result<Package> {
    Ok(Package {
        manifest: read_manifest(root, name)?,
        code: files::read(&path(root, name, "wasm"), MODULE_BYTES)?,
        voucher: None,
        bundle: None,
    })
}

pub fn read_manifest(root: &Path, name: &str) -> Result<Manifest> {
    check_name("tool", name)?;
    let file = path(root, name, "toml");
    parse_manifest(name, &files::read_text(&file)?).with_context(|| file.display().to_string())
}

pub fn parse_manifest(name: &str, text: &str) -> Result<Manifest> {
    let ManifestFile {
        version,
        abi,
        description,
        schema,
        output_schema,
        whole_result,
        annotations,
        clearance,
        capabilities,
        limits,
        cases,
    } = files::from_toml(text)?;
    check_version(version)?;
    serde_json::from_str::<IgnoredAny>(&schema).context("its schema is not JSON")?;
    if let Some(schema) = &output_schema {
        serde_json::from_str::<IgnoredAny>(schema).context("its output_schema is not JSON")?;
    }
    for case in &cases {
        let mut names = case.bindings.keys();
        names
            .try_for_each(|name| Subject::check_kind(name))
            .with_context(|| format!("the bindings of its case {:?}", case.name))?;
    }
    let output_schema = output_schema.as_deref().map(minify);
    Ok(Manifest {
        name: name.into(),
        description,
        abi,
        schema: minify(&schema),
        clearance: clearance.as_deref().map(anchorite_labels::tidy),
        capabilities,
        limits,
        cases,
        presentation: Presentation { output_schema, whole_result, annotations },
    })
}

/// The text of a new manifest.
pub fn draft_manifest(
    description: &str,
    schema: &str,
    capabilities: &BTreeMap<Capability, BTreeSet<String>>,
    abi: u32,
) -> String {
    let [description, schema] = [description, schema].map(toml::Value::from);
    let mut text = format!(
        "version = {VERSION}\nabi = {abi}\ndescription = {description}\nschema = {schema}\n"
    );
    text += "\n# Each capability, with the collections, tools or destinations that it reaches.\n[capabilities]\n";
    for (capability, targets) in capabilities {
        text += &format!(
            "\"{capability}\" = {}\n",
            toml::Value::from(Vec::from_iter(targets.iter().cloned()))
        );
    }
    let Limits { fuel, memory_mib } = Limits::default();
    text + &format!("\n[limits]\nfuel = {fuel}\nmemory_mib = {memory_mib}\n")
}

/// Vouches for the tool at `level`, and checks that the project would then admit it. Nothing is written.
pub fn sign(
    policy: &Policy,
    package: Package,
    key: &SecretKey,
    level: Level,
) -> Result<Package, Rejection> {
    sign_with(policy, package, key, level, &mut Loader::default())
}

/// The same for several tools, whose shared code is compiled once.
pub fn sign_all(
    policy: &Policy,
    tools: Vec<(Package, Level)>,
    key: &SecretKey,
) -> Result<Vec<Package>, Rejection> {
    let mut loader = Loader::default();
    let sign = |(package, level)| sign_with(policy, package, key, level, &mut loader);
    tools.into_iter().map(sign).collect()
}

fn sign_with(
    policy: &Policy,
    mut package: Package,
    key: &SecretKey,
    level: Level,
    loader: &mut Loader,
) -> Result<Package, Rejection> {
    package.voucher = Some(key.sign(package.voucher_for(key.public(), level)));
    package.bundle = None;
    if level == Level::Formal {
        let code = admission::check_unsigned(&package, &policy.bases, loader)
            .map_err(|problem| Rejection::of_tool(&package, problem))?;
        package.bundle = Some(crate::formal::make_bundle(&package, &code, key)?);
    }
    admission::admit_one(policy, &package, loader)?;
    Ok(package)
}

/// Writes what [`sign`] made.
pub fn write_signature(root: &Path, package: &Package) -> Result<()> {
    let name = &package.manifest.name;
    for (file, json) in BUNDLE_FILES.iter().zip(package.bundle.iter().flatten()) {
        files::write(&path(root, name, "evidence").join(file), json)?;
    }
    let Signed { statement: voucher, signature } =
        package.voucher.clone().context("the tool is not signed")?;
    let json =
        serde_json::to_string_pretty(&SignatureFile { version: VERSION, voucher, signature })?;
    files::write(&path(root, name, "sig"), json + "\n")
}

/// Removes a tool's code and signature. Its manifest is its author's, and stays.
pub fn remove_code(root: &Path, name: &str) -> Result<()> {
    for file in
        ["wasm", "sig"].map(|extension| path(root, name, extension)).iter().filter(|it| it.exists())
    {
        std::fs::remove_file(file).with_context(|| format!("cannot remove {}", file.display()))?;
    }
    Ok(())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ManifestFile {
    version: u32,
    abi: u32,
    description: String,
    schema: String,
    output_schema: Option<String>,
    #[serde(default)]
    whole_result: bool,
    #[serde(default)]
    annotations: Annotations,
    clearance: Option<String>,
    #[serde(default)]
    capabilities: BTreeMap<Capability, BTreeSet<String>>,
    #[serde(default)]
    limits: Limits,
    #[serde(default)]
    cases: Vec<Case>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SignatureFile {
    version: u32,
    voucher: Voucher,
    signature: Signature,
}

/// Reads a bundle into canonical form, since an editor may have laid its files out differently.
fn read_bundle(folder: &Path) -> Result<Bundle> {
    let [a, b, c, d] =
        BUNDLE_FILES.map(|file| files::read_json(&folder.join(file)).map(formal::canonical));
    Ok([a?, b?, c?, d?])
}

fn check_version(version: u32) -> Result<()> {
    ensure!(
        version == VERSION,
        "it has version {version}, and this release reads version {VERSION}"
    );
    Ok(())
}
