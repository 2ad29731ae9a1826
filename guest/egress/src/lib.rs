//! The guest's HTTPS client, and its client for upstream MCP servers.
//!
//! The host controls DNS and routing, so only its certificate says who a server is. [`Client`] follows no
//! redirect, and sends no request twice.
#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::unwrap_used, clippy::indexing_slicing, clippy::arithmetic_side_effects)]

pub mod clearance;
mod client;
mod connection;
mod dial;
mod error;
mod events;
mod idle;
mod memory;
mod pinned;
mod request;
mod response;
mod tunnel;
mod turns;
pub mod upstream;

pub use crate::client::{CONNECTION_BYTES, Client};
pub use crate::dial::dial;
pub use crate::error::{BadReply, ConnectError, NotSent, SendError};
pub use crate::events::ResponseEvents;
pub use crate::memory::ReplyMemory;
pub use crate::pinned::PinnedKey;
pub use crate::request::HttpRequest;
pub use crate::response::HttpResponse;
pub use crate::tunnel::{Connector, Direct, Proxy};
