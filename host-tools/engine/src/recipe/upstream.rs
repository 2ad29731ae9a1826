//! Other people's C source: a crate that Cargo fetches as the user has set it up, checked by hash.

use std::io::Read as _;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anchorite_wire::fixed::hash;
use flate2::read::GzDecoder;

use super::store::Store;
use super::{BuildError, at, say, write};

/// A crate that carries C source.
#[derive(Clone, Copy, Debug)]
pub struct Upstream {
    pub package: &'static str,
    pub version: &'static str,
    /// The hash of its `.crate` file in hexadecimal, as a lock file gives it.
    pub sha256: &'static str,
}

/// More than a registry lets a crate be.
const CRATE_BYTES: u64 = 128 << 20;

impl Upstream {
    /// The texts of the licences in the crate, each under its path.
    pub fn licences(&self, engine: &str) -> Result<String, BuildError> {
        let (path, bytes) = self.provide(engine)?;
        let mut archive = tar::Archive::new(GzDecoder::new(bytes.as_slice()));
        let mut texts = String::new();
        let mut read_all = || {
            for entry in archive.entries()? {
                let mut entry = entry?;
                let name = entry.path()?.into_owned();
                if name.file_stem().is_some_and(|stem| stem == "LICENSE" || stem == "COPYING") {
                    texts += &format!("\n{}:\n\n", name.display());
                    entry.read_to_string(&mut texts)?;
                }
            }
            Ok(())
        };
        read_all().map_err(at(&path))?;
        Ok(texts)
    }

    /// Makes the folder `upstream` in `folder`.
    pub(super) fn unpack(&self, engine: &str, folder: &Path) -> Result<(), BuildError> {
        let (path, bytes) = self.provide(engine)?;
        tar::Archive::new(GzDecoder::new(bytes.as_slice())).unpack(folder).map_err(at(&path))?;
        let unpacked = folder.join(format!("{}-{}", self.package, self.version));
        fs::rename(&unpacked, folder.join("upstream")).map_err(at(&unpacked))
    }

    /// The `.crate` file in the user's cache, and its bytes. It is fetched if it is not there.
    fn provide(&self, engine: &str) -> Result<(PathBuf, Vec<u8>), BuildError> {
        let store = Store::for_user()?;
        let path = store.folder().join(self.file_name());
        if path.exists() {
            return self.read(&path).map(|bytes| (path, bytes));
        }
        let bytes = match self.among_cargos_downloads() {
            Some(Ok(bytes)) => bytes,
            _ => {
                say(engine, format_args!("fetching {} {}", self.package, self.version));
                let Self { package, version, .. } = *self;
                let failed =
                    |cause| BuildError::Fetch { package, version, cause, path: path.clone() };
                self.fetch(store.scratch()?.path())?.map_err(failed)?;
                let vendored = || failed("it kept no copy, as with vendored sources".into());
                self.among_cargos_downloads().ok_or_else(vendored)??
            }
        };
        write(&path, &bytes)?;
        Ok((path, bytes))
    }

    /// Has Cargo download the crate, and run none of its code. The inner error is what Cargo said.
    fn fetch(&self, folder: &Path) -> Result<Result<(), String>, BuildError> {
        let Self { package, version, .. } = self;
        let manifest = format!(
            "[workspace]\n[package]\nname = \"engine\"\nedition = \"2021\"\nversion = \"0.0.0\"\n\
             [lib]\npath = \"lib.rs\"\n[dependencies]\n\
             {package} = {{ version = \"={version}\", default-features = false }}\n"
        );
        write(&folder.join("Cargo.toml"), manifest)?;
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        cargo.args(["fetch", "--quiet"]).current_dir(folder).stdin(Stdio::null());
        Ok(match cargo.output() {
            Ok(output) if output.status.success() => Ok(()),
            Ok(output) => Err(String::from_utf8_lossy(&output.stderr).trim().into()),
            Err(error) => Err(format!("cannot run it: {error}")),
        })
    }

    /// Cargo keeps a folder of downloads for each registry or mirror. A good copy is preferred.
    fn among_cargos_downloads(&self) -> Option<Result<Vec<u8>, BuildError>> {
        let chosen = env::var_os("CARGO_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
        let home = chosen.or_else(|| Some(env::home_dir()?.join(".cargo")))?;
        let registries = fs::read_dir(home.join("registry/cache")).ok()?.flatten();
        let copies = registries.map(|registry| registry.path().join(self.file_name()));
        copies.filter(|path| path.exists()).map(|path| self.read(&path)).max_by_key(Result::is_ok)
    }

    /// The file at `path`, if it is the pinned one.
    fn read(&self, path: &Path) -> Result<Vec<u8>, BuildError> {
        let mut bytes = Vec::new();
        let file = fs::File::open(path).map_err(at(path))?;
        file.take(CRATE_BYTES).read_to_end(&mut bytes).map_err(at(path))?;
        match hash(&[&bytes]) {
            found if found.to_string() == self.sha256.trim_start_matches("sha256:") => Ok(bytes),
            found => Err(BuildError::WrongSource { path: path.into(), found, pinned: self.sha256 }),
        }
    }

    fn file_name(&self) -> String {
        format!("{}-{}.crate", self.package, self.version)
    }
}
