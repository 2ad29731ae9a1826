//! Makes tools from typed Python functions, on one shared CPython engine.
//!
//! The engine is CPython's library for WASI, linked to the C in `system/` and started once. The Python
//! in `runtime/` runs inside it: it loads the user's file, derives schemas, and serves each call. No
//! code of the user's, or of a package's, ever runs outside the sandbox.

mod archive;
mod build;
mod compiler;
mod engine;
mod packages;
mod pip;
mod sources;

use std::io;
use std::path::{Path, PathBuf};

pub use crate::build::build;
pub use crate::engine::{LinkError, engine, licences};
pub use crate::sources::{data_files, data_folders};

/// Why a Python file could not be made into tools.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A mistake in the user's code, with its file and line.
    #[error("{0}")]
    Source(String),
    #[error("{0:#}")]
    File(Box<dyn std::error::Error + Send + Sync>),
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("the name of {} is not UTF-8; rename it", .0.display())]
    FileName(PathBuf),
    #[error("{} is a link, and a tool takes in only its own files; copy what it leads to", .0.display())]
    Link(PathBuf),
    #[error("the files of {what} come to more than {} MiB, which every call would carry", limit >> 20)]
    TooLarge { what: String, limit: usize },
    #[error(
        "{}:{line}: only packages from an index can be pinned, and this is an option, a path or a URL\n  \
         help: write NAME or NAME==VERSION, and name another index in pip's own settings",
        path.display()
    )]
    Requirement { path: PathBuf, line: usize },
    #[error(
        "{} is missing, damaged or not made from this requirements.txt\n  help: `anchorite tool add` \
         writes it; keep it with the source",
        .0.display()
    )]
    NoLock(PathBuf),
    #[error("the index gave no SHA-256 for the package {0}, so it cannot be pinned")]
    NoHash(String),
    #[error(
        "this needs Python 3 with pip 22.2 or later\n  help: on Debian, apt-get install python3-pip"
    )]
    NoPip,
    #[error(
        "pip could not get {what} (only wheels are taken, so that no package's code runs here)\n{said}"
    )]
    Pip { what: String, said: String },
    #[error("the Python engine could not be linked: {0}")]
    Linking(#[from] LinkError),
    #[error("a part of the build gave an answer that cannot be read: {0}")]
    Answer(#[from] serde_json::Error),
    #[error(transparent)]
    Engine(#[from] anchorite_engine::Error),
}

impl Error {
    fn file(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::File(error.into())
    }

    /// Adds `path` to an I/O error.
    fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }
}
