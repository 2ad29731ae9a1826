//! Carries the requests that the gate has cleared: adds the credential, and screens what comes back.
//!
//! `destinations` is where the engine hands a request over. It makes an `outbound::OutboundRequest`, and
//! gives that to `api`, `upstream` or `completion`, by the kind of server.

mod api;
mod attested;
mod completion;
mod destinations;
mod error;
mod outbound;
mod refused_token;
mod reply_memory;
mod sessions;
mod upstream;

pub(crate) use self::attested::AttestedServers;
pub(crate) use self::destinations::Destinations;
pub(crate) use self::sessions::sessions_bytes;
