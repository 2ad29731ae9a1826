//! What a VM shows to prove who it is, and what its evidence commits to.

mod host_and_port;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha512};

pub use self::host_and_port::{HostAndPort, HostAndPortError};
use crate::Time;
use crate::fixed::{Digest, Hex, Id};
use crate::keys::{PublicKey, Signed, Statement};
use crate::policy::Tee;

/// The reply to `GET /attestation`, and the first record of each boot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attestation {
    /// The kind of hardware that made the evidence.
    pub kind: Tee,
    /// An [`Evidence`](crate::evidence::Evidence) for the binding. Empty for kind `none`.
    #[serde(with = "report")]
    pub evidence: Vec<u8>,
    /// What the evidence commits to, signed with the audit key.
    pub binding: Signed<Binding>,
    /// The broker's endorsement of the audit key.
    pub boot: Signed<Boot>,
}

/// Ties evidence to one challenge on one TLS connection. A nonce and a key alone could be relayed,
/// and an exporter alone could be reflected.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Binding {
    /// Which end of the connection the VM is.
    pub role: Role,
    /// The verifier's challenge.
    pub nonce: Digest,
    /// The connection's TLS exporter.
    pub exporter: Digest,
    /// The hash of the VM's certificate.
    pub tls_key: Digest,
    /// The key that signs this boot's log and receipts.
    pub audit_key: PublicKey,
    /// The instance that the VM serves.
    pub instance: String,
    /// The cell that the verifier's virtual key opens, if the verifier named one.
    pub cell: Option<Id>,
    /// The id of that virtual key.
    pub virtual_key: Option<Id>,
    /// The hash of the log's durable head. It does not reveal how many records there are.
    pub head: Digest,
}

/// Which end of a connection the VM is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// A client connected to the VM.
    Server,
    /// The VM connected to its broker.
    BrokerClient,
}

/// The broker's signed statement that an audit key belongs to one boot of one instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Boot {
    /// The instance that booted.
    pub instance: String,
    /// The boot's number among those of its instance.
    pub epoch: u64,
    /// The key that the VM made for this boot.
    pub audit_key: PublicKey,
    /// The root of the log that this boot continues.
    pub root: Digest,
    /// The broker's time when it admitted the boot.
    pub time: Time,
}

/// What a launcher or a disk tells the guest, in JSON. None of it is trusted, and the broker checks all of it.
#[derive(Serialize, Deserialize)]
pub struct Hints {
    /// The address at which the guest reaches its broker.
    pub broker: HostAndPort,
    /// The instance that the guest asks to serve.
    pub instance: String,
    /// A secret that stands in for evidence in a test boot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<crate::keys::Secret>,
    /// An HTTP proxy that takes `CONNECT`. Without one, the guest connects to Vault and to
    /// destinations directly.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy: Option<HostAndPort>,
}

/// Why the chain of signatures from the broker to a binding does not hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum EndorsementError {
    #[error("the pinned broker did not sign this boot's key")]
    BootNotSigned,
    #[error("the boot's key did not sign the binding")]
    BindingNotSigned,
    #[error("the binding names another key or instance than the broker signed")]
    Mismatch,
}

impl Binding {
    /// The 64 bytes that hardware signs, or a leaf of the tree whose root it signs.
    pub fn report_data(&self) -> Hex<64> {
        Hex(Sha512::digest(self.message()).into())
    }
}

impl Attestation {
    /// The binding, if `broker` vouches for the key that signed it. The caller must still check the
    /// hardware's evidence against its pins.
    pub fn binding_endorsed_by(&self, broker: &PublicKey) -> Result<&Binding, EndorsementError> {
        let boot = self.boot.by(broker).ok_or(EndorsementError::BootNotSigned)?;
        let binding = self.binding.by(&boot.audit_key).ok_or(EndorsementError::BindingNotSigned)?;
        if binding.audit_key != boot.audit_key || binding.instance != boot.instance {
            return Err(EndorsementError::Mismatch);
        }
        Ok(binding)
    }
}

impl Statement for Binding {
    const DOMAIN: &'static str = "anchorite/binding/1";
}

impl Statement for Boot {
    const DOMAIN: &'static str = "anchorite/boot/1";
}

/// Writes a report as hex in JSON, and as bytes in postcard.
pub(crate) mod report {
    use serde::{Deserialize as _, Deserializer, Serializer, de};

    pub(crate) fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.serialize_str(&hex::encode(bytes))
        } else {
            serializer.serialize_bytes(bytes)
        }
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<u8>, D::Error> {
        if deserializer.is_human_readable() {
            hex::decode(String::deserialize(deserializer)?).map_err(de::Error::custom)
        } else {
            serde_bytes::deserialize(deserializer)
        }
    }
}
