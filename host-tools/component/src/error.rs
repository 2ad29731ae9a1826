//! Why a component cannot be made into tools.

use std::io;
use std::path::PathBuf;

use wasm_encoder::reencode;

/// Why a component cannot be made into tools.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("the file is a core module, not a component")]
    NotAComponent,
    #[error("the component is damaged, or uses a wasm feature that is not supported: {0}")]
    Invalid(String),
    #[error("the component uses {0}, which is not supported")]
    Unsupported(&'static str),
    #[error(
        "the component is composed of several, each with its own memory, and a tool has one; add \
         each part as a tool, or link them as libraries"
    )]
    Composed,
    #[error(
        "the component exports no function; if it is a WIT package, build a component that \
         implements it"
    )]
    NoFunction,
    #[error(
        "the function {function} has {what} in its signature, which JSON cannot carry; export only \
         functions of values"
    )]
    Signature { function: String, what: &'static str },
    #[error("two exported functions would both be named {0}; rename one")]
    SameName(String),
    #[error(
        "nothing here serves the component's import of {}; it can import WASI 0.2's cli, clocks, \
         config, filesystem, http (outgoing), io, keyvalue, logging, random and sockets, and \
         anchorite:tool@1",
        .0.join(", ")
    )]
    Unserved(Vec<String>),
    #[error(
        "the component imports wasi:config, and it is not clear which collection holds its \
         settings; allow it to read just one, or one named \"config\""
    )]
    ConfigCollection,
    #[error("the shim does not fit this release: it lacks {0}")]
    Shim(String),
    #[error(transparent)]
    Engine(#[from] anchorite_engine::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

impl Error {
    pub(crate) fn invalid(cause: impl ToString) -> Self {
        // A validator's message can quote a name from the component.
        Self::Invalid(cause.to_string().replace(char::is_control, " "))
    }
}

impl From<wasmparser::BinaryReaderError> for Error {
    fn from(error: wasmparser::BinaryReaderError) -> Self {
        Self::invalid(error)
    }
}

impl From<reencode::Error<Error>> for Error {
    fn from(error: reencode::Error<Error>) -> Self {
        match error {
            reencode::Error::UserError(error) => error,
            reencode::Error::ParseError(error) => error.into(),
            other => Self::invalid(other),
        }
    }
}

/// The entry of an index space that the component refers to.
pub(crate) fn at<T>(space: &[T], index: u32) -> Result<&T, Error> {
    space.get(index as usize).ok_or_else(|| Error::invalid("an index is out of range"))
}

/// What validation rules out.
pub(crate) fn missing() -> Error {
    Error::invalid("it refers to something that it lacks")
}
