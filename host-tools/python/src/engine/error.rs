//! Why the pinned library and the system module do not fit together.

/// A fault in the engine's own parts, which no user's file can cause.
#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("{0} is missing")]
    Missing(String),
    #[error("{0} is of a kind that is not supported")]
    Unsupported(&'static str),
    #[error("the library's static data is larger than `python_data`")]
    NoRoom,
    #[error(transparent)]
    Read(#[from] wasmparser::BinaryReaderError),
    #[error(transparent)]
    Write(#[from] wasm_encoder::reencode::Error),
}
