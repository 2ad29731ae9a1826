//! TLS, in the two forms that the guest and its host tools use.
//!
//! [`Acceptor`] and [`connect`] are for Anchorite's own peers, which prove who they are after the
//! handshake. [`connect_to`] is for ordinary servers, which have certificates from an authority.
#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::unwrap_used, clippy::indexing_slicing, clippy::arithmetic_side_effects)]

mod attested;
mod http;
mod identity;
mod settings;
mod verifier;
mod web;

pub use tokio_rustls::client::TlsStream as ClientStream;
pub use tokio_rustls::server::TlsStream as ServerStream;

pub use crate::attested::{Acceptor, Session, connect};
pub use crate::http::HttpIo;
pub use crate::settings::SEND_BUFFER;
pub use crate::web::{HandshakeError, connect_to};
