//! Serves the tools of a stdio MCP server as Streamable HTTP over TLS, to whoever has the token.
//!
//! The VM opens one session for each cell, and each session gets a process of its own. So whatever a
//! server remembers of one cell, no other cell sees.

#![warn(missing_docs, unreachable_pub)]

mod child;
mod http;
mod message;
mod program;
mod server;
mod sessions;

pub use crate::http::{PATH, serve};
pub use crate::program::{Program, SESSION_FOLDER};
pub use crate::sessions::{Limits, Sessions};

/// Takes a line for the operator. It may hold anything that a server printed.
pub type Say = fn(&str);

/// Why a request got no answer from the server.
#[derive(Clone, Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Error {
    #[error("the server cannot be started: {0}")]
    Start(std::sync::Arc<std::io::Error>),
    #[error("the server did not answer within {0} seconds of its start")]
    Silent(u64),
    #[error("the server ended before it answered")]
    Ended,
    #[error("the server did not list its tools: {0}")]
    NoTools(String),
    #[error("all {0} of the server's processes are busy")]
    Busy(u32),
    #[error("there is no such session")]
    NoSession,
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Start(error.into())
    }
}
