//! Installs what a task needs and this machine lacks, saying so first.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::shell::{root, run, tool};
use crate::{apt, backports, nitro_qemu, programs};

const TO_RUN: &str = "qemu-system-x86 ovmf";
const TO_TEST: &str =
    "clang lld wasi-libc libclang-rt-dev-wasm32 curl libfaketime python3-pip python3-venv";
/// The toolchains of the firmware and of the engines, and what lists the archive's files.
const TO_PACK: &str =
    "gcc make nasm patch python3 uuid-dev xz-utils clang lld wasi-libc libclang-rt-dev-wasm32 git";
/// The independent tools that images are checked against.
const TO_RELEASE: &str = "openssl osslsigncode skopeo fdisk dosfstools mtools";
/// The independent tools that QR frames, the console and deployment files are checked with.
const TO_CHECK: &str =
    "zbar-tools imagemagick bsdutils chromium libvirt-clients libxml2-utils systemd";
/// What AWS's reader of enclave images links.
const TO_READ_EIF: &str = "libssl-dev pkg-config";
const TO_LINT: &str = "clang-tidy wasi-libc shellcheck git python3-venv";
const TO_BUILD_FOR_WINDOWS: &str = "gcc-mingw-w64-x86-64-win32 nasm";
/// What runs the client for Windows, and the client on old processors.
const TO_RUN_CLIENTS: &str = "wine wine64 qemu-user";
const CONDA: &[(&str, &str)] = &[
    ("actionlint", ">=1.7"),
    ("cosign", ">=3"),
    ("kubernetes-helm", ">=4"),
    ("nodejs", ">=24"),
    ("seaweedfs", ""),
    ("uv", ""),
    ("vault", ">=2"),
];
/// The compilers of tools. This Rust has a library for wasm, and never builds the workspace.
const COMPILERS: &[(&str, &str)] =
    &[("go-nocgo", "=1.26"), ("rust", "=1.96.0 rust-std-wasm32-unknown-unknown")];
const OPENTOFU: (&str, &str) = ("opentofu", ">=1.11");
/// The providers that the OpenTofu modules are checked against. Unpacked, they take 1.5 GB.
const PROVIDERS: (&str, &str) =
    ("terraform-provider-aws", "=6.46 terraform-provider-google=7.33 opentofu>=1.11");
const LLAMA_CPP: (&str, &str) = ("llama.cpp", "=9222=cpu*");
/// The model that llama.cpp serves in a test, and its revision.
const SMALL_MODEL: (&str, &str) =
    ("HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac");
pub const TYPESCRIPT: &str = "host-tools/sdk/typescript";
/// The folders with a `package-lock.json` and a script `lint`.
pub const NPM: &[&str] = &["host-tools/console", "host-tools/javascript/node", "tests/node"];
const REQUIREMENTS: &str = "tests/python/requirements.txt";

pub fn for_running() -> Result<()> {
    packages(&[TO_RUN])
}

pub fn for_packing() -> Result<()> {
    packages(&[TO_PACK])
}

/// The part of [`for_testing`] that needs root.
pub fn packages_for_testing() -> Result<()> {
    packages(&[TO_RUN, TO_TEST, TO_PACK, TO_RELEASE, TO_CHECK, TO_READ_EIF])
}

pub fn for_testing() -> Result<()> {
    packages_for_testing()?;
    programs::unpack("registry", &["docker-registry"])?;
    programs::unpack("cloud-init", &["cloud-init"])?;
    backports::qemu()?;
    programs::conda(CONDA)?;
    programs::conda(COMPILERS)?;
    NPM.iter().copied().try_for_each(npm_packages)?;
    python_packages()
}

pub fn for_slow_tests() -> Result<()> {
    programs::conda(&[PROVIDERS, LLAMA_CPP])?;
    small_model()
}

pub fn for_windows() -> Result<()> {
    packages(&[TO_BUILD_FOR_WINDOWS])
}

pub fn for_other_clients() -> Result<()> {
    packages(&[TO_BUILD_FOR_WINDOWS, TO_RUN_CLIENTS])?;
    programs::conda(&[("zig", "=0.15")])
}

pub fn for_enclave_machine() -> Result<()> {
    packages(&[nitro_qemu::PACKAGES])?;
    nitro_qemu::build()
}

pub fn for_linting() -> Result<()> {
    packages(&[TO_LINT, TO_READ_EIF])?;
    for_advisories()?;
    programs::conda(&[OPENTOFU])?;
    programs::conda(COMPILERS)?;
    npm_packages(TYPESCRIPT)?;
    NPM.iter().copied().try_for_each(npm_packages)?;
    python_packages()
}

pub fn for_advisories() -> Result<()> {
    programs::conda(&[("cargo-deny", ">=0.19")])
}

/// Returns a Python that has AgentDojo. Its dependencies are large, so the tests' Python goes without.
pub fn for_agentdojo() -> Result<PathBuf> {
    packages(&[TO_RUN, "openssl python3-venv"])?;
    let folder = root().join("target/agentdojo");
    python_environment(&folder, "host-tools/bench/agentdojo/requirements.txt")?;
    Ok(folder.join("bin/python"))
}

/// A program in the tests' own Python environment.
pub fn python(program: &str) -> PathBuf {
    venv().join("bin").join(program)
}

fn packages(lists: &[&str]) -> Result<()> {
    let wanted = Vec::from_iter(lists.iter().flat_map(|list| list.split(' ')));
    let status = |package| {
        tool("dpkg-query").args(["--show", "--showformat=${db:Status-Status}", package]).output()
    };
    if status("dpkg").is_err() {
        eprintln!(
            "This is not Debian, so nothing is installed for you. You need the likes of: {}",
            wanted.join(" ")
        );
        return Ok(());
    }
    let installed =
        |package| status(package).is_ok_and(|output| output.stdout.starts_with(b"installed"));
    let missing: Vec<&str> = wanted.iter().copied().filter(|package| !installed(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("Installing with apt-get, as root: {}", missing.join(" "));
    apt::get(&["update"])?;
    apt::get(&[&["install", "--yes", "--no-install-recommends"], &missing[..]].concat())
}

/// Downloads the small model, and writes it as `target/llama/model.gguf`.
fn small_model() -> Result<()> {
    let folder = root().join("target/llama");
    let model = folder.join("model.gguf");
    if model.exists() {
        return Ok(());
    }
    fs::create_dir_all(&folder)?;
    let work = tempfile::tempdir_in(&folder)?;
    let [venv, published, draft] = ["venv", "published", "draft"].map(|it| work.path().join(it));
    python_environment(&venv, "tests/python/model-requirements.txt")?;
    let (name, revision) = SMALL_MODEL;
    eprintln!("Downloading from Hugging Face, into {}: {name}", folder.display());
    let files = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"];
    let mut download = tool(venv.join("bin/hf"));
    download.args(["download", name]).args(files).args(["--revision", revision, "--local-dir"]);
    run(download
        .arg(&published)
        .env("HF_HUB_DISABLE_TELEMETRY", "1")
        .env("HF_HUB_DISABLE_UPDATE_CHECK", "1"))?;
    run(tool(venv.join("bin/python")).arg("tests/python/to_gguf.py").arg(published).arg(&draft))?;
    Ok(fs::rename(draft, model)?)
}

fn python_packages() -> Result<()> {
    python_environment(&venv(), REQUIREMENTS)
}

fn python_environment(folder: &Path, requirements: &str) -> Result<()> {
    let (wanted, installed) =
        (fs::read_to_string(root().join(requirements))?, folder.join("requirements.txt"));
    if fs::read_to_string(&installed).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    eprintln!(
        "Installing with pip, into {}: {}",
        folder.display(),
        Vec::from_iter(wanted.lines()).join(" ")
    );
    run(tool("python3").args(["-m", "venv", "--clear"]).arg(folder))?;
    run(tool(folder.join("bin/pip")).args(["install", "--quiet", "--requirement", requirements]))?;
    Ok(fs::write(installed, wanted)?)
}

fn npm_packages(folder: &str) -> Result<()> {
    if tool("npm").arg("--version").output().is_err() {
        packages(&["nodejs npm"])?;
    }
    let folder = root().join(folder);
    let (wanted, installed) =
        (fs::read(folder.join("package-lock.json"))?, folder.join("node_modules/.installed"));
    if fs::read(&installed).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    eprintln!("Installing with npm, into {}: what its package.json lists", folder.display());
    run(tool("npm").args(["ci", "--no-audit", "--no-fund", "--prefix"]).arg(folder))?;
    Ok(fs::write(installed, wanted)?)
}

fn venv() -> PathBuf {
    root().join("target/venv")
}
