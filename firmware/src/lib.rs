//! Builds OVMF from pinned source, so that only the measured kernel starts.

mod cache;
mod provenance;
mod recipe;
mod source;
mod tool;

use std::io;
use std::path::{Path, PathBuf};

use anchorite_measurement::digest::Digest;

pub use cache::{Cache, Firmware};
pub use provenance::{Provenance, Variant};
pub use recipe::{recipe_differs, recipe_digest};
pub use source::{SOURCE_DIGEST, SOURCE_NAME, SOURCE_VERSION};

/// Told of each step of a build as it starts.
pub type Progress<'a> = &'a mut dyn FnMut(&str);

#[derive(Debug, thiserror::Error)]
pub enum FirmwareError {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("there is no folder for the firmware cache\n  help: set HOME or XDG_CACHE_HOME")]
    NoCache,
    #[error(
        "building the firmware needs {0}\n  help: on Debian, apt-get install {packages}",
        packages = PACKAGES.join(" ")
    )]
    MissingTool(&'static str),
    #[error(
        "cannot fetch the edk2 source: {0}\n  help: get {SOURCE_NAME} from a Debian mirror, \
         and pass it to `anchorite firmware build --source FILE`"
    )]
    Fetch(String),
    #[error(
        "{} is not the pinned edk2 source\n  it is {found}\n  {SOURCE_NAME} is {SOURCE_DIGEST}",
        path.display()
    )]
    WrongSource { path: PathBuf, found: Digest },
    #[error("the firmware did not build\n{tail}\n  the whole log is {}", log.display())]
    Build { tail: String, log: PathBuf },
    #[error(
        "the {variant} firmware came out as {found}, but this recipe and toolchain are known to \
         give {known}"
    )]
    NotReproduced { variant: Variant, found: Digest, known: Digest },
    #[error(
        "{} is not what was built\n  help: run `anchorite firmware build` to replace it",
        .0.display()
    )]
    Damaged(PathBuf),
    #[error("the firmware in {} is ignored: it is no known build, and another user put it there", .0.display())]
    Foreign(PathBuf),
}

/// The Debian packages that a build needs.
pub const PACKAGES: [&str; 7] = ["gcc", "make", "nasm", "patch", "python3", "uuid-dev", "xz-utils"];

/// Adds `path` to an I/O error.
fn at(path: &Path) -> impl Fn(io::Error) -> FirmwareError {
    move |cause| FirmwareError::Io { path: path.to_owned(), cause }
}
