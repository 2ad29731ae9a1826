//! Why a request got no usable reply. Agents read these words, so none is the server's or the host's.

use std::fmt::Display;
use std::io;

use anchorite_mcp::sse::EventTooLarge;
use anchorite_tls::HandshakeError;

/// A failed request, by whether the server can have acted on it.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// No byte of the request left.
    #[error("{} {}", Self::NOT_SENT, .0)]
    NotSent(#[from] NotSent),
    /// The request left, and its outcome is unknown.
    #[error("{} {}", Self::UNKNOWN, .0)]
    Unknown(#[from] BadReply),
}

/// Why a request did not leave.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum NotSent {
    #[error("its method, path or a header is not valid in HTTP")]
    InvalidRequest,
    #[error("cannot reach {server}: {cause}")]
    Unreachable { server: String, cause: ConnectError },
    #[error("{server} gave no list of MCP tools (status {status}){}", hint(*status))]
    NoToolList { server: String, status: u16 },
    #[error("{server} speaks only revision {revision} of MCP, which this release does not know")]
    UnknownRevision { server: String, revision: String },
    #[error("{server} lists its tools on over {limit} pages")]
    TooManyPages { server: String, limit: usize },
}

/// Why there is no connection to a server.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ConnectError {
    #[error("every connection is in use")]
    Busy,
    #[error("it did not answer in time")]
    TimedOut,
    #[error("it closed the connection")]
    Closed,
    #[error("its TLS key is not the one that its evidence names")]
    NotTheAttestedKey,
    #[error(transparent)]
    Tunnel(#[from] io::Error),
    #[error(transparent)]
    Tls(#[from] HandshakeError),
    #[error(transparent)]
    Http(#[from] hyper::Error),
}

/// What is wrong with the reply to a request that has left.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum BadReply {
    #[error("the reply did not come in time")]
    Late,
    #[error("the reply is over the limit of {limit} bytes")]
    TooLarge { limit: usize },
    #[error("other calls kept the memory that its reply needs")]
    NoMemory,
    #[error("the reply is compressed, though it was asked for plain")]
    Compressed,
    #[error("the reply broke off: {0}")]
    Broken(hyper::Error),
    #[error("the server ended its stream with no reply")]
    Missing,
}

impl SendError {
    /// How the message begins when no byte of a request left.
    pub const NOT_SENT: &str = "nothing was sent:";
    /// How the message begins when a request's outcome is unknown.
    pub const UNKNOWN: &str = "the request may have taken effect, but";

    /// The message without that beginning.
    pub fn reason(&self) -> &dyn Display {
        match self {
            Self::NotSent(reason) => reason,
            Self::Unknown(reason) => reason,
        }
    }
}

impl From<EventTooLarge> for BadReply {
    fn from(EventTooLarge { limit }: EventTooLarge) -> Self {
        Self::TooLarge { limit }
    }
}

/// The usual cause when an MCP server answers with this status.
fn hint(status: u16) -> &'static str {
    match status {
        300..400 => "\n  help: redirects are not followed, so `url` must be the final address",
        404 | 405 => {
            "\n  help: `url` must be its Streamable HTTP endpoint, often /mcp; the older transport at /sse is not spoken"
        }
        429 => "\n  help: it is limiting requests, so try again later",
        _ => "",
    }
}
