//! The messages of the Model Context Protocol, as the gateway and its proxy read them.
//!
//! Parsing borrows from the body and builds no tree, so a tool's arguments stay the bytes that were sent.
#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::unwrap_used, clippy::indexing_slicing, clippy::arithmetic_side_effects)]

mod definition;
mod drift;
mod fault;
mod json;
mod message;
pub mod models;
mod param_headers;
mod revision;
pub mod sse;
mod upstream;

pub use definition::{DefinitionError, definition, shown};
pub use drift::{Drift, Sighting};
pub use fault::{BODY_BYTES, Fault};
pub use json::{ObjectError, for_each_item, is_true, object};
pub use message::{BadRequest, HANDLE_HEADER, HANDLE_KEY, Meta, Params, RpcBody, RpcRequest};
pub use param_headers::{ParamHeaderError, ParamHeaders};
pub use revision::{
    HANDSHAKE_REVISIONS, Lifecycle, METHOD_HEADER, MIRROR_HEADERS, MirrorHeaders, NAME_HEADER,
    REVISION_HEADER, REVISIONS, SESSION_HEADER, STATELESS_REVISION, encode_header, negotiate,
};
pub use upstream::{ToolResult, UPSTREAM_KEY};
