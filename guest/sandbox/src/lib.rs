//! Runs one wasm tool under fuel and memory limits.
//!
//! A [`Program`] is compiled once. Each call is a [`Run`] with fresh memory, which its owner steps:
//! a step ends when a slice of fuel is spent, when the tool asks for an effect, or when it is done.
//! The sandbox carries out no effect itself.

#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::unwrap_used, clippy::indexing_slicing, clippy::arithmetic_side_effects)]

mod abi;
mod compiled;
mod failure;
mod footprint;
mod host;
mod import_help;
mod imports;
#[cfg(feature = "inspect")]
mod inspect;
mod loader;
mod meter;
mod prepare;
mod program;
mod run;
mod survey;
mod wasi;

pub use compiled::Compiled;
pub use failure::{Failure, LoadError};
pub use footprint::Reservation;
pub use host::Environment;
pub use loader::Loader;
pub use program::{Program, operations};
pub use run::{Run, Step};
pub use survey::{Survey, survey};

/// The version of the module `anchorite` that tools import.
pub const ABI: u32 = 1;
