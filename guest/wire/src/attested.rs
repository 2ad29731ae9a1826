//! Outside servers that must show evidence from hardware, and the broker's findings on them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::fixed::Digest;

/// The longest pins of one server.
pub const PINS_BYTES: usize = 16 << 10;
/// The most evidence that is logged at once.
pub const EVIDENCE_BYTES: usize = 640 << 10;

/// What a server must prove before it is sent anything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    /// The form of its evidence.
    pub kind: ServerKind,
    /// Its pins, in JSON. Only the broker and auditors read them.
    pub pins: String,
    /// How long a key is used after the evidence for it was checked.
    pub seconds: u32,
}

/// Whose form of evidence a server shows. It is stored, so variants are only added at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ServerKind {
    /// An enclave of Tinfoil's.
    Tinfoil,
    /// A model's VM at NEAR AI.
    Near,
    /// Another VM like this one.
    Anchorite,
}

/// The broker's finding that a TLS key belongs to a server which meets its pins, with all that an
/// auditor needs to check that again. It is stored, so its fields never change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AttestedKey {
    /// The broker's challenge, which also names this finding in the log.
    pub nonce: Digest,
    /// The hash of the server's public key, or for [`ServerKind::Anchorite`] of its certificate.
    pub tls_key: Digest,
    /// When the broker checked the evidence.
    pub time: Time,
    /// When the guest stops using the key.
    pub expires: Time,
    /// The form of the evidence.
    pub kind: ServerKind,
    /// The pins that it met. In the log they are those of the guest's image.
    pub pins: String,
    /// The server's evidence, in JSON.
    pub document: String,
    /// What the broker needed from the hardware's makers.
    #[serde(with = "crate::attestation::report")]
    pub collateral: Vec<u8>,
}

/// Why the broker vouches for no key. Agents read these words, so none of them is the server's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum NotAttested {
    #[error("the broker cannot get its evidence")]
    Unreachable,
    #[error("the broker cannot get what the hardware's maker says of it")]
    NoCollateral,
    #[error("its evidence cannot be read")]
    Format,
    #[error("its evidence answers another nonce than the broker's, as if replayed")]
    Nonce,
    #[error("its hardware did not sign for the keys, nonce and devices that it names")]
    Binding,
    #[error("its evidence is for another TLS key than it uses, as if relayed")]
    Key,
    #[error("its measurement or its identity is not a pinned one")]
    Measurement,
    #[error("its hardware's evidence is not authentic, or its machine is below the pins")]
    Hardware,
    #[error("the evidence of its GPUs is missing or does not pass")]
    Gpu,
    #[error("its own broker no longer vouches for it")]
    Lease,
    #[error("the broker does not accept its pins")]
    Pins,
}

impl fmt::Display for ServerKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
