//! Builds the modules that tools share, and makes the layers that tools are on them.
//!
//! An **engine** is a tool's module, such as an interpreter, that also exports `_prepare`. Running that
//! here, on a tool's source, changes the engine's memory, and the change is kept as a **layer**. Each
//! language's crate turns a source file into [`Function`]s in this way.

mod account;
mod changes;
mod exports;
mod origin;
pub mod recipe;
mod stack;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anchorite_sandbox::{Failure, LoadError};
use anchorite_wire::effect::Op;
use anchorite_wire::limits::Limits;
use serde::{Deserialize, Serialize};

pub use crate::account::Account;
pub use crate::origin::{Language, Origin};
pub use crate::stack::Stack;

/// What a language's crate is told of the project.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Context {
    /// The project's destinations for `net.egress`.
    pub destinations: Vec<Destination>,
    /// The targets of the tool's `net.egress`.
    pub allowed: Vec<String>,
    /// The targets of the tool's `fs.read`.
    pub collections: Vec<String>,
    /// Whether to make the engine again, and use none that is cached or was shipped.
    #[serde(skip)]
    pub afresh: bool,
}

/// What a tool needs to find a destination's name from a URL. The gate checks each request all the same.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    pub name: String,
    /// `https://HOST`, with the port unless it is 443, and no slash after it.
    pub url: String,
    /// The prefixes of the paths that it allows, each of which matches whole segments.
    pub paths: Vec<String>,
    /// The methods that it allows, in upper case.
    pub methods: Vec<String>,
    /// The header in which the gateway sends its secret.
    pub secret_header: Option<String>,
}

/// All that one source file gives.
pub struct Built {
    pub functions: Vec<Function>,
    /// The user's files that were read, or that would have been if they were there.
    pub inputs: Vec<PathBuf>,
}

/// One function of a source file, which becomes one tool.
pub struct Function {
    /// Its name in the source, spelt so that it can be part of a tool's name.
    pub name: String,
    pub account: Account,
    /// An engine with at least one layer, which runs this function.
    pub stack: Stack,
    /// The limits that suit its language.
    pub limits: Limits,
    /// The effects that its manifest must cover.
    pub needs: BTreeSet<Op>,
}

/// Why an engine or a layer could not be made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// `_prepare` ended with an error, and this is the end of its standard error.
    #[error("{0}")]
    Failed(String),
    #[error("while its source was loaded, {0}")]
    Stopped(Failure),
    #[error("loading its source did not end; move long work into the tool's function")]
    Endless,
    #[error("its source used {} while it was loaded; only the tool's function can have effects", .0.import())]
    Effect(Op),
    #[error(transparent)]
    Module(#[from] LoadError),
    #[error("cannot get the engine")]
    Build(#[from] recipe::BuildError),
    #[error("the engine is damaged: {0}")]
    Damaged(#[from] wasmparser::BinaryReaderError),
    #[error("the engine does not export a function `{0}`")]
    NoExport(&'static str),
    #[error("the engine's `_prepare` changed global {0}, which a layer cannot hold")]
    GlobalChanged(u32),
    #[error("the tool has no layer")]
    NoLayer,
    #[error("the record of what the tool was made from is not one that this release reads: {0}")]
    Origin(#[from] serde_json::Error),
}
