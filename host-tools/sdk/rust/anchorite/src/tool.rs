//! Other tools: the project's own, upstream ones and models.

use serde::Serialize;

use crate::{Error, abi};

/// `tool.invoke`: calls a tool in the same cell, and returns its output.
pub fn invoke(tool: &str, arguments: &impl Serialize) -> Result<Vec<u8>, Error> {
    abi::tool_invoke(tool.as_bytes(), &serde_json::to_vec(arguments)?)
}

/// `spawn.proc`: starts a tool in the background.
pub fn spawn(tool: &str, arguments: &impl Serialize) -> Result<(), Error> {
    abi::tool_spawn(tool.as_bytes(), &serde_json::to_vec(arguments)?).map(drop)
}
