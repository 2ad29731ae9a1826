//! The messages of the Model Context Protocol, as the gateway and its proxy read them.
//!
//! Parsing borrows from the body and builds no tree, so a tool's arguments stay the bytes that were sent.
#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::unwrap_used, clippy::indexing_slicing, clippy::arithmetic_side_effects)]

mod fault;
mod json;
mod message;
pub mod models;
mod revision;
pub mod sse;
mod upstream;

pub use fault::{BODY_BYTES, Fault};
pub use json::{ObjectError, is_true, object};
pub use message::{BadRequest, HANDLE_HEADER, HANDLE_KEY, Meta, Params, RpcBody, RpcRequest};
pub use revision::{
    HANDSHAKE_REVISIONS, Lifecycle, METHOD_HEADER, MIRROR_HEADERS, MirrorHeaders, NAME_HEADER,
    REVISION_HEADER, REVISIONS, SESSION_HEADER, STATELESS_REVISION, encode_header, negotiate,
};
pub use upstream::{DefinitionError, ToolResult, UPSTREAM_KEY, definition};
