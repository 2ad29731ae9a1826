//! The messages between a guest and its broker, and their framing on a TLS connection.
//!
//! The broker sends a [`Greeting`], the guest a [`Hello`], and the broker a [`Welcome`], followed for a
//! new boot by every stored group. From then on the guest sends [`Request`]s without waiting, and
//! the broker acknowledges them in order. Whatever the broker sends after its greeting is a
//! `Result` whose error is a refusal that ends the guest.

use std::io;

use anchorite_wire::Time;
use anchorite_wire::attestation::{Binding, Boot};
use anchorite_wire::fixed::Digest;
use anchorite_wire::keys::{Secret, Signed, Statement};
use anchorite_wire::policy::Tee;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _};

use crate::group::{Group, Head};

/// The limit on a frame from a peer that has not proved who it is.
pub const OPENING_BYTES: usize = 128 << 10;
/// The limit on any other frame.
pub const FRAME_BYTES: usize = 8 << 20;

/// Signed with the broker's key.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub exporter: Digest,
    pub nonce: Digest,
}

#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub kind: Tee,
    #[serde(with = "serde_bytes")]
    pub evidence: Vec<u8>,
    pub binding: Signed<Binding>,
    /// In a test boot, [`token_proof`].
    pub token_proof: Option<Digest>,
    /// The epoch that this guest already has, when it connects again.
    pub epoch: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Welcome {
    pub boot: Signed<Boot>,
    pub state_key: Secret,
    pub head: Head,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Append(Box<Group>),
    /// Asks only for the time, and whether this guest is still the instance's newest.
    Tick,
}

/// The oldest `requests` that were unanswered on this connection are done, and durable.
#[derive(Serialize, Deserialize)]
pub struct Ack {
    pub requests: usize,
    pub time: Time,
}

impl Statement for Greeting {
    const DOMAIN: &'static str = "anchorite/link/1";
}

/// Shows that the guest holds the launch's token.
pub fn token_proof(token: &Secret, binding: &Binding) -> Digest {
    token.mac("anchorite/test-boot/1", &binding.report_data().0)
}

/// A big-endian length of four bytes, then the postcard encoding.
pub fn frame(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = anchorite_wire::encode_onto(message, vec![0; 4]);
    let length = u32::try_from(bytes.len() - 4).unwrap_or(u32::MAX);
    bytes[..4].copy_from_slice(&length.to_be_bytes());
    bytes
}

pub async fn send(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> io::Result<()> {
    stream.write_all(&frame(message)).await?;
    stream.flush().await
}

pub async fn receive<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> io::Result<T> {
    let length = stream.read_u32().await? as usize;
    if length > limit {
        return Err(io::Error::other(format!(
            "a frame of {length} bytes is over the limit of {limit}"
        )));
    }
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).await?;
    anchorite_wire::decode(&bytes).map_err(io::Error::other)
}
