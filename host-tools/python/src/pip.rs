//! Runs pip, for wheels only, and for one fixed Python and platform whatever this machine has.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Deserialize;
use tempfile::TempDir;

use crate::Error;

/// Packages with an optional native part often have no wheel without it, so Linux's wheels are taken too.
const OPTIONS: [&str; 9] = [
    "--only-binary=:all:",
    "--implementation=cp",
    "--python-version=3.14",
    "--platform=manylinux_2_34_x86_64",
    "--platform=manylinux_2_28_x86_64",
    "--platform=manylinux_2_17_x86_64",
    "--platform=manylinux2014_x86_64",
    "--ignore-installed",
    "--no-compile",
];

const TARGET: &str = "installed";

/// Unpacked wheels, which are removed when this is dropped.
pub struct Installed(TempDir);

/// Chooses versions for `requirements` and all that they need. Returns a line for each, with its hash.
pub fn resolve(requirements: &str, what: &str) -> Result<Vec<String>, Error> {
    let scratch = run(requirements, what, &["--dry-run", "--report=report.json"])?;
    let path = scratch.path().join("report.json");
    let report: Report = serde_json::from_slice(&fs::read(&path).map_err(Error::at(&path))?)?;
    let mut pins = report.install.iter().map(Choice::pin).collect::<Result<Vec<_>, _>>()?;
    pins.sort();
    Ok(pins)
}

/// Unpacks exactly the wheels that `pins` name. pip checks their hashes.
pub fn install(pins: &str, what: &str) -> Result<Installed, Error> {
    run(pins, what, &["--require-hashes", "--no-deps"]).map(Installed)
}

impl Installed {
    pub fn folder(&self) -> PathBuf {
        self.0.path().join(TARGET)
    }
}

/// The parts of pip's installation report that a pin needs.
#[derive(Deserialize)]
struct Report {
    install: Vec<Choice>,
}

#[derive(Deserialize)]
struct Choice {
    metadata: Metadata,
    download_info: serde_json::Value,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    version: String,
}

impl Choice {
    fn pin(&self) -> Result<String, Error> {
        let name = self.metadata.name.to_lowercase();
        let archive = &self.download_info["archive_info"];
        // pip before 23.1 gives only the second form.
        let older = || archive["hash"].as_str()?.strip_prefix("sha256=");
        let hash = archive["hashes"]["sha256"].as_str().or_else(older);
        let hash = hash.ok_or_else(|| Error::NoHash(name.clone()))?;
        Ok(format!("{name}=={} --hash=sha256:{hash}", self.metadata.version))
    }
}

/// pip runs in an empty folder, since Python would import modules from the one that it is in.
fn run(requirements: &str, what: &str, options: &[&str]) -> Result<TempDir, Error> {
    let scratch = tempfile::tempdir().map_err(Error::at(&std::env::temp_dir()))?;
    let path = scratch.path().join("requirements.txt");
    fs::write(&path, requirements).map_err(Error::at(&path))?;
    let mut pip = Command::new("python3");
    pip.args(["-c", include_str!("pip.py")]).env("TMPDIR", scratch.path());
    pip.args(["install", "--quiet", "--no-input", "--disable-pip-version-check"]);
    pip.args(["--requirement=requirements.txt", "--target", TARGET]).args(OPTIONS).args(options);
    // Settings for where the user's own packages go do not apply to a scratch folder.
    pip.arg("--no-user").env("PIP_REQUIRE_VIRTUALENV", "0");
    let output = match pip.current_dir(&scratch).stdin(Stdio::null()).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Err(Error::NoPip),
        other => other.map_err(Error::at(Path::new("python3")))?,
    };
    let said = String::from_utf8_lossy(&output.stderr);
    if output.status.success() {
        Ok(scratch)
    } else if said.contains("No module named pip") || said.contains("no such option") {
        Err(Error::NoPip)
    } else {
        Err(Error::Pip { what: what.into(), said: said.trim().into() })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    /// A wheel can need such a URL, where no check of `requirements.txt` would see it.
    #[test]
    fn a_package_that_comes_as_source_is_not_run() {
        let package = tempfile::tempdir().unwrap();
        let settings = "[build-system]\nrequires=[]\nbuild-backend='mine'\nbackend-path=['.']\n";
        fs::write(package.path().join("pyproject.toml"), settings).unwrap();
        fs::write(package.path().join("mine.py"), "open('ran', 'w')\n").unwrap();
        let requirement = format!("mine @ file://{}", package.path().display());
        let said = super::resolve(&requirement, "it").unwrap_err().to_string();
        assert!(!package.path().join("ran").exists());
        assert!(said.contains("the package mine would be built from source"), "{said}");
    }
}
