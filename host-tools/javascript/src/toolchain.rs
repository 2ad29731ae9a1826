//! Installs the pinned packages of `node/`, builds the bundler and the runtime, and runs the bundler.

use std::collections::BTreeMap;
use std::env::consts::{ARCH, OS};
use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anchorite_engine::recipe::{BuildError, cached};
use anchorite_files::building::{cache_folder, isolated};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tempfile::TempDir;

use crate::{Error, at};

/// The bundler's script, the runtime's script, their packages' licences and esbuild's program, with a
/// NUL after each text.
pub(crate) struct Toolchain(Vec<u8>);

/// What node/bundler/main.ts prints.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Bundle {
    pub source: String,
    pub line_map: Box<RawValue>,
    pub packages: String,
    pub inputs: Vec<PathBuf>,
    pub notes: Vec<String>,
}

impl Toolchain {
    /// Only the first use needs npm and its registry.
    pub(crate) fn get(afresh: bool) -> Result<Self, Error> {
        let texts = FILES.iter().flat_map(|(name, text)| [*name, *text]).chain([OS, ARCH]);
        let key = Vec::from_iter(texts.map(str::as_bytes));
        cached("javascript-bundler", &key, afresh, install).map(Self)
    }

    pub(crate) fn runtime(&self) -> &[u8] {
        self.parts()[1]
    }

    pub(crate) fn licences(&self) -> String {
        String::from_utf8_lossy(self.parts()[2]).into_owned()
    }

    pub(crate) fn bundle(&self, source: &Path) -> Result<Bundle, Error> {
        /// The bundler's exit status if the fault is in the user's code.
        const REFUSED: i32 = 3;
        let source = source.canonicalize().map_err(at(source))?;
        let [bundler, .., esbuild] = self.parts();
        let folder = scratch()?;
        let [script, program] = ["bundler.cjs", "esbuild"].map(|name| folder.path().join(name));
        fs::write(&script, bundler).map_err(at(&script))?;
        fs::write(&program, esbuild).map_err(at(&program))?;
        fs::set_permissions(&program, Permissions::from_mode(0o700)).map_err(at(&program))?;

        let mut node = isolated("node");
        let ran = run("node", node.arg(script).arg(source).env("ESBUILD_BINARY_PATH", program))?;
        match ran.status.code() {
            Some(0) => Ok(serde_json::from_slice(&ran.stdout)?),
            Some(REFUSED) => Err(Error::Bundling(said(&ran))),
            _ => Err(Error::Program { work: "bundle it", program: "node", said: said(&ran) }),
        }
    }

    fn parts(&self) -> [&[u8]; 4] {
        let mut parts = self.0.splitn(4, |&byte| byte == 0);
        std::array::from_fn(|_| parts.next().unwrap_or_default())
    }
}

macro_rules! files {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("../node/", $path)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "package.json",
    "package-lock.json",
    "bundler/bindings.ts",
    "bundler/confine.ts",
    "bundler/explain.ts",
    "bundler/main.ts",
    "bundler/tsconfig.json",
    "runtime/clone.ts",
    "runtime/console.ts",
    "runtime/crypto.ts",
    "runtime/domains.ts",
    "runtime/effects.ts",
    "runtime/errors.ts",
    "runtime/events.ts",
    "runtime/fetch.ts",
    "runtime/globals.ts",
    "runtime/headers.ts",
    "runtime/locale.ts",
    "runtime/loop.ts",
    "runtime/main.ts",
    "runtime/messages.ts",
    "runtime/modules.ts",
    "runtime/native.ts",
    "runtime/sdk.ts",
    "runtime/text.ts",
    "runtime/tool.ts",
    "runtime/tsconfig.json",
];

/// npm checks each package against the lock file's hash, and runs none of their scripts.
fn install() -> Result<Vec<u8>, Error> {
    let scratch = scratch()?;
    let folder = scratch.path();
    for (name, text) in FILES {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder)).map_err(at(&path))?;
        fs::write(&path, text).map_err(at(&path))?;
    }
    // npm keeps the user's settings, since they may name a registry or a proxy.
    let npm = |work, arguments: &[&str]| {
        let mut npm = Command::new("npm");
        npm.args(arguments).args(["--ignore-scripts", "--loglevel=error", "--prefix"]).arg(folder);
        let ran = run("npm", npm.current_dir(folder).env_remove("ESBUILD_BINARY_PATH"))?;
        let failed = || Error::Program { work, program: "npm", said: said(&ran) };
        ran.status.success().then_some(()).ok_or_else(failed)
    };
    let packages = ["--omit=dev", "--include=optional", "--engine-strict=false"];
    npm("install esbuild", &[&["ci", "--no-audit", "--no-fund"][..], &packages].concat())?;
    npm("build the runtime", &["run", "build"])?;

    // Of esbuild's packages for each platform, npm has installed one.
    let platforms = folder.join("node_modules/@esbuild");
    let first = |mut entries: fs::ReadDir| entries.next().ok_or(ErrorKind::NotFound)?;
    let platform = fs::read_dir(&platforms).and_then(first).map_err(at(&platforms))?;
    let [bundler, runtime, esbuild] = [
        folder.join("built/bundler.cjs"),
        folder.join("built/runtime.js"),
        platform.path().join("bin/esbuild"),
    ]
    .map(|path| fs::read(&path).map_err(at(&path)));
    Ok([bundler?, runtime?, licences(folder)?.into(), esbuild?].join(&0))
}

/// The licence files of the packages that are installed in `folder`.
fn licences(folder: &Path) -> Result<String, Error> {
    #[derive(Deserialize)]
    struct Lock {
        packages: BTreeMap<String, IgnoredAny>,
    }

    let Lock { packages } = serde_json::from_str(include_str!("../node/package-lock.json"))?;
    let mut texts = String::new();
    for package in packages.keys() {
        for name in ["LICENSE", "LICENSE.md", "LICENSE.txt", "LICENSE-MIT.txt"] {
            if let Ok(text) = fs::read_to_string(folder.join(package).join(name)) {
                let package = package.trim_start_matches("node_modules/");
                texts += &format!("{package}/{name}:\n\n{}\n\n", text.trim());
            }
        }
    }
    Ok(texts)
}

/// It is in the user's cache, since programs often cannot be run from the system's temporary folder.
fn scratch() -> Result<TempDir, Error> {
    let cache = cache_folder().ok_or(anchorite_engine::Error::from(BuildError::NoCache))?;
    fs::create_dir_all(&cache).map_err(at(&cache))?;
    TempDir::new_in(&cache).map_err(at(&cache))
}

fn run(program: &'static str, command: &mut Command) -> Result<Output, Error> {
    command.stdin(Stdio::null()).output().map_err(|cause| match cause.kind() {
        ErrorKind::NotFound => Error::MissingProgram(program),
        _ => Error::Io { path: program.into(), cause },
    })
}

fn said(output: &Output) -> String {
    String::from_utf8_lossy(output.stderr.trim_ascii_end()).into_owned()
}
