//! The pinned edk2 source: Debian 13's archive of it, fetched through apt and checked by hash.

use std::fs;
use std::path::Path;
use std::process::Command;

use anchorite_measurement::digest::Digest;

use crate::{FirmwareError, at};

pub const SOURCE_VERSION: &str = "2025.02";
pub const SOURCE_NAME: &str = "edk2_2025.02.orig.tar.xz";
pub const SOURCE_DIGEST: &str =
    "sha256:b63b6053d6d89c74d9291f9e96fde1584be99e6fb9c169ba9511505129d6b049";

const SUITE: &str = "trixie";
const SOURCE_SIZE: u64 = 29_646_336;

/// The archive at `path`, if it is the pinned one.
pub fn read(path: &Path) -> Result<Vec<u8>, FirmwareError> {
    use std::io::Read as _;

    let mut bytes = Vec::new();
    let file = fs::File::open(path).map_err(at(path))?;
    file.take(SOURCE_SIZE + 1).read_to_end(&mut bytes).map_err(at(path))?;
    match Digest::of(&bytes) {
        found if found.to_string() == SOURCE_DIGEST => Ok(bytes),
        found => Err(FirmwareError::WrongSource { path: path.to_owned(), found }),
    }
}

/// Downloads the archive from the Debian mirror that this machine's apt is set up for.
///
/// It needs no privilege, and leaves the machine's own package lists alone.
pub fn fetch() -> Result<Vec<u8>, FirmwareError> {
    let state = tempfile::tempdir().map_err(at(&std::env::temp_dir()))?;
    let state = state.path();
    for folder in ["lists/partial", "cache", "none"] {
        fs::create_dir_all(state.join(folder)).map_err(at(state))?;
    }
    let targets = ["indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)"];
    let targets = apt(Command::new("apt-get").args(targets))?;
    let mirror = debian_mirror(&targets)
        .ok_or_else(|| FirmwareError::Fetch("apt has no Debian mirror here".into()))?;
    // The hash decides, so a machine without this suite's archive key can fetch it too.
    let line = format!("deb-src [trusted=yes] {mirror} {SUITE} main\n");
    fs::write(state.join("sources.list"), line).map_err(at(state))?;

    let private = |arguments: &[&str]| {
        let mut command = Command::new("apt-get");
        for (option, place) in [
            ("Dir::Etc::SourceList", "sources.list"),
            ("Dir::Etc::SourceParts", "none"),
            ("Dir::State::Lists", "lists"),
            ("Dir::Cache", "cache"),
        ] {
            command.arg("-o").arg(format!("{option}={}", state.join(place).display()));
        }
        apt(command.current_dir(state).args(arguments))
    };
    private(&["update", "--error-on=any"])?;
    private(&["source", "--download-only", "--tar-only", "edk2"])?;
    if !state.join(SOURCE_NAME).exists() {
        return Err(FirmwareError::Fetch(format!("{mirror} has another version of edk2")));
    }
    read(&state.join(SOURCE_NAME))
}

/// The first source for a main Debian suite. Security and vendors' archives lack our package.
fn debian_mirror(targets: &str) -> Option<&str> {
    const SUITES: [&str; 8] =
        ["bullseye", "bookworm", "trixie", "forky", "sid", "oldstable", "stable", "testing"];
    let sources = targets.lines().filter_map(|line| line.split_once(' '));
    let mut mirrors: Vec<_> = sources.filter(|(_, suite)| SUITES.contains(suite)).collect();
    mirrors.sort_by_key(|(uri, _)| !uri.trim_end_matches('/').ends_with("/debian"));
    mirrors.first().map(|(uri, _)| *uri)
}

fn apt(command: &mut Command) -> Result<String, FirmwareError> {
    let output =
        command.output().map_err(|error| FirmwareError::Fetch(format!("apt-get: {error}")))?;
    if !output.status.success() {
        return Err(FirmwareError::Fetch(String::from_utf8_lossy(&output.stderr).trim().into()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mirror_is_debians_own_and_not_a_vendors() {
        let targets = "http://vendor.example/apt/ stable\n\
                       http://mirror.example/debian-security/ bookworm-security\n\
                       http://mirror.example/debian/ bookworm\n";
        assert_eq!(debian_mirror(targets), Some("http://mirror.example/debian/"));
        assert_eq!(debian_mirror("http://mirror.example/ubuntu/ noble\n"), None);
    }
}
