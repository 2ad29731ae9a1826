//! Typed arguments and effects for an Anchorite tool.
//!
//! A module imports only the effects that its code can reach, so its manifest needs no others.
//! A tool never sees a refusal: if the gate refuses an effect, the call ends there.

pub mod net;
pub mod sink;
pub mod store;
pub mod tool;

mod abi;
mod wasi;

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use crate::wasi::{binding, now, random};

/// What a tool returns. An error fails the call, and the agent sees its text.
pub type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

/// Why an effect that the gate allowed did not succeed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// There is no such object or collection.
    Missing,
    /// The reason, in words.
    Failed(String),
}

/// Calls `tool` with the call's arguments, and prints its result: a string as it is, and anything
/// else as JSON.
///
/// `anchorite tool add` puts `description` and the schema of `A` in the manifest.
pub fn run<A, R>(description: &str, tool: impl FnOnce(A) -> Outcome<R>)
where
    A: DeserializeOwned + JsonSchema,
    R: Serialize,
{
    std::panic::set_hook(Box::new(|panic| wasi::fail(panic)));
    let input = wasi::input();
    let output = if input.is_empty() { describe::<A>(description) } else { call(input, tool) };
    match output {
        Ok(text) => wasi::print(&text),
        Err(error) => wasi::fail(&error),
    }
}

fn call<A, R>(input: Vec<u8>, tool: impl FnOnce(A) -> Outcome<R>) -> Outcome<String>
where
    A: DeserializeOwned,
    R: Serialize,
{
    let arguments = serde_json::from_slice(&input)?;
    drop(input);
    let json = serde_json::to_string(&tool(arguments)?)?;
    Ok(if json.starts_with('"') { serde_json::from_str(&json)? } else { json })
}

fn describe<A: JsonSchema>(description: &str) -> Outcome<String> {
    let mut schema = schemars::schema_for!(A);
    // The name of a Rust type tells an agent nothing.
    schema.remove("title");
    schema.remove("$schema");
    let (description, schema) =
        (serde_json::to_string(description)?, serde_json::to_string(&schema)?);
    Ok(format!(r#"{{"version":1,"description":{description},"schema":{schema}}}"#))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => f.write_str("there is no such object or collection"),
            Self::Failed(reason) => f.write_str(reason),
        }
    }
}

impl std::error::Error for Error {}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Failed(error.to_string())
    }
}
