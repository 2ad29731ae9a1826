//! The messages between a guest and its broker, and their framing on a TLS connection.
//!
//! The broker sends a [`Greeting`], and the guest a [`Hello`] whose [`Purpose`] says what follows.
//!
//! After its greeting, the broker wraps each message in a `Result`, whose error is the text of a refusal. A
//! refusal on the connection that carries the log stops the guest for good. So when a fault may pass, the
//! broker closes the connection without one, and the guest connects again.

use std::io;

use anchorite_wire::Time;
use anchorite_wire::attestation::{Binding, Boot};
use anchorite_wire::fixed::Digest;
use anchorite_wire::keys::{Secret, Signed, Statement};
use anchorite_wire::lease::Lease;
use anchorite_wire::person::Revocations;
use anchorite_wire::policy::{Claims, Tee};
use anchorite_wire::secrets::Grant;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _};

use crate::group::{Group, Head};
use crate::retained::{Annex, Retained};
use crate::snapshot::{Snapshot, SnapshotPart};

/// The version of these messages. It starts at 4, since a hello from before there were versions has a
/// number from 0 to 3 at the same offset.
pub const VERSION: u8 = 6;
/// The limit on a frame from a peer that has not proved who it is.
pub const OPENING_BYTES: usize = 128 << 10;
/// The limit on any other frame.
pub const FRAME_BYTES: usize = 8 << 20;

/// The size of the length that starts a frame.
const LENGTH_BYTES: usize = size_of::<u32>();

/// The broker's first message, which it signs with the key that the guest's policy pins.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    /// The TLS exporter value of this connection, so that the greeting is of no use on another.
    pub exporter: Digest,
    /// A fresh challenge, which the guest repeats in its binding.
    pub nonce: Digest,
}

/// The guest's first message.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    /// Ties this connection to the boot's audit key, which signs it.
    pub binding: Signed<Binding>,
    /// [`VERSION`]. It stays the second field, so that a broker can read it from any release's hello.
    pub version: u8,
    /// What the guest is.
    pub identity: Identity,
    /// What the connection is for.
    pub purpose: Purpose,
}

/// What a guest proves about itself when it boots. It sends the same on each later connection, so that the
/// broker can check it against pins that have changed since.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    /// What the guest says about its policy.
    pub claims: Claims,
    /// The kind of TEE that made the evidence.
    pub kind: Tee,
    /// The hardware's evidence. A test boot has none.
    #[serde(with = "serde_bytes")]
    pub evidence: Vec<u8>,
    /// The binding that the evidence attests: that of the connection on which the guest booted.
    pub binding: Binding,
}

/// What a connection is for. Only the instance's newest boot may ask for anything but [`Self::Boot`].
#[derive(Serialize, Deserialize)]
pub enum Purpose {
    /// Starts a new epoch, which fences the boot before.
    ///
    /// The broker sends a [`Welcome`], each [`SnapshotPart`] of the newest snapshot, and each later [`Group`]
    /// with its state key and the changes in its annex. From then on the guest sends [`LogRequest`]s without waiting for answers, and the
    /// broker sends [`Notice`]s.
    Boot {
        /// In a test boot, the [`token_proof`] that stands in for evidence.
        token_proof: Option<Digest>,
        /// Whether the guest will send annexes, so that a broker with no keys for them can refuse it.
        retains: bool,
    },
    /// Replaces a lost connection. The broker sends a [`Welcome`], and requests and notices go on.
    Resume {
        /// The epoch that the broker gave this boot.
        epoch: u64,
    },
    /// Reads the log back. The broker sends [`Stored`] messages.
    Read {
        /// The epoch that the broker gave this boot.
        epoch: u64,
        /// What is wanted.
        reading: Reading,
    },
    /// Stores a snapshot. The guest sends [`Upload`]s, and the broker `()` once the snapshot is durable.
    Snapshot {
        /// The epoch that the broker gave this boot.
        epoch: u64,
    },
    /// Has an outside server attested. The guest sends its [`Endpoint`](anchorite_wire::policy::Endpoint),
    /// and the broker an [`AttestedKey`](anchorite_wire::attested::AttestedKey) or the reason for none.
    Attest {
        /// The epoch that the broker gave this boot.
        epoch: u64,
    },
}

/// What a guest wants of the stored log.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Reading {
    /// The index of the first record. The broker starts with the group that holds it, or with an earlier one.
    /// If there is no such record yet, it may send [`Stored::End`] alone.
    pub from: u64,
    /// Whether the broker first sends the [`Bookmark`](crate::bookmark::Bookmark) at which its groups start, or
    /// `None` if that is the log's first group.
    pub bookmark: bool,
    /// Whether retained contents are wanted, besides the originals of redacted records.
    pub contents: bool,
}

/// The broker's answer to a guest that boots or resumes.
#[derive(Serialize, Deserialize)]
pub struct Welcome {
    /// The broker's signature on this boot's audit key and epoch.
    pub boot: Signed<Boot>,
    /// The key for what this boot stores. No other boot's state key can be derived from it.
    pub state_key: Secret,
    /// Where the stored log ends.
    pub head: Head,
    /// For a new boot: the state key of the boot that took the newest snapshot, and that snapshot.
    pub snapshot: Option<(Secret, Snapshot)>,
    /// For a new boot: what the broker needed from the CPU's vendor to check the evidence.
    #[serde(with = "serde_bytes")]
    pub collateral: Vec<u8>,
    /// The secrets that this boot may use.
    pub grant: Grant,
}

/// What the broker sends for [`Purpose::Read`].
#[derive(Serialize, Deserialize)]
pub enum Stored {
    /// The state key of the boot that sealed the next group, that group, and what is left of its annex.
    Group(Secret, Box<Group>, Retained),
    /// No more groups follow. The statement covers the log up to the last group that was sent.
    End(Signed<Complete>),
}

/// The broker's statement that this was the whole log at `time`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Complete {
    /// The instance's name.
    pub instance: String,
    /// The number of records.
    pub size: u64,
    /// Their Merkle root.
    pub root: Digest,
    /// When the log had no further records.
    pub time: Time,
}

/// What the guest sends for [`Purpose::Snapshot`].
#[derive(Serialize, Deserialize)]
pub enum Upload {
    /// The next part.
    Part(SnapshotPart),
    /// Ends the upload. The guest sends it once the snapshot's record is durable in the log.
    Done(Snapshot),
    /// Comes first, if the state is erasable: the [era](Annex::era) of the snapshot. Once the snapshot is
    /// durable, the broker destroys the keys of all earlier eras.
    Era(u64),
}

/// What the guest sends on the connection that carries the log.
#[derive(Serialize, Deserialize)]
pub enum LogRequest {
    /// Asks the broker to make the next group durable, with its annex.
    Append(Box<Group>, Option<Annex>),
    /// Asks only for the time, and whether this guest is still the instance's newest.
    Tick,
    /// Says that a login's server has refused its access token, so that the broker gets another. It is not
    /// answered, and no [`Ack`] counts it.
    TokenRefused {
        /// The name of the secret that is the login.
        secret: String,
        /// The token's [hash](anchorite_wire::secrets::token_hash).
        token: Digest,
    },
}

/// What the broker sends on the connection that carries the log.
#[derive(Serialize, Deserialize)]
pub enum Notice {
    /// Answers requests.
    Ack(Ack),
    /// A new lease. The broker sends one before its first acknowledgement, and renews it unasked.
    Lease(Signed<Lease>),
    /// Replaces the list of revoked principals. It comes ahead of a connection's first acknowledgement unless
    /// it is empty, and ahead of the first one after any change.
    Revocations(Revocations),
}

/// Says that requests are done, and their groups durable.
#[derive(Serialize, Deserialize)]
pub struct Ack {
    /// How many of this connection's unanswered requests it answers, counted from the oldest.
    pub requests: usize,
    /// The broker's time.
    pub time: Time,
    /// The secrets that this boot may use, if they have changed.
    pub grant: Option<Grant>,
}

/// A peer announced a frame that is larger than the receiver allows.
#[derive(Debug, thiserror::Error)]
#[error("a frame of {length} bytes is over the limit of {limit}")]
pub struct FrameTooLarge {
    length: usize,
    limit: usize,
}

impl Statement for Greeting {
    const DOMAIN: &'static str = "anchorite/link/1";
}

impl Statement for Complete {
    const DOMAIN: &'static str = "anchorite/export/1";
}

/// Proves that the guest with this `binding` holds the token that its launcher gave it.
pub fn token_proof(token: &Secret, binding: &Binding) -> Digest {
    token.mac("anchorite/test-boot/1", &binding.report_data().0)
}

/// The frame for `message`: a big-endian length of four bytes, then the postcard encoding.
pub fn frame(message: &impl Serialize) -> Vec<u8> {
    let mut frame = anchorite_wire::encode_onto(message, vec![0; LENGTH_BYTES]);
    if let Some((length, body)) = frame.split_first_chunk_mut() {
        // A length that does not fit becomes one that every receiver refuses.
        *length = u32::try_from(body.len()).unwrap_or(u32::MAX).to_be_bytes();
    }
    frame
}

/// Writes `message` as one frame, and flushes the stream.
pub async fn send(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> io::Result<()> {
    stream.write_all(&frame(message)).await?;
    stream.flush().await
}

/// Reads and decodes the next frame, whose body may have up to `limit` bytes.
pub async fn receive<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> io::Result<T> {
    anchorite_wire::decode(&receive_bytes(stream, limit).await?).map_err(io::Error::other)
}

/// Reads the body of the next frame. Its length is checked against `limit` before anything is allocated.
pub async fn receive_bytes(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> io::Result<Vec<u8>> {
    let length = stream.read_u32().await? as usize;
    if length > limit {
        return Err(io::Error::other(FrameTooLarge { length, limit }));
    }
    let mut body = vec![0; length];
    stream.read_exact(&mut body).await?;
    Ok(body)
}
