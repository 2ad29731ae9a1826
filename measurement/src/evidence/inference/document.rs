//! A provider's evidence, in one form whichever provider wrote it.

use anchorite_wire::attested::ServerKind;
use anchorite_wire::evidence::ReportData;
use anchorite_wire::fixed::Digest;
use anchorite_wire::policy::Tee;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::pins::Registers;
use super::{gpus, near, tinfoil};
use crate::evidence::{Collateral, EventLog, FormatError};
use crate::gpu;

/// What a provider's document says. None of it means anything until it has been checked.
#[derive(Clone)]
pub struct Document {
    pub kind: ServerKind,
    pub tee: Tee,
    /// The challenge that it answers.
    pub nonce: Digest,
    /// SHA-256 of the server's SubjectPublicKeyInfo.
    pub tls_key: Digest,
    /// The document as it is logged. Parsing that gives this value again.
    pub json: String,
    /// The SEV-SNP report or the TDX quote.
    pub(super) report: Vec<u8>,
    /// What the report must carry, if it is for this nonce and key.
    pub(super) report_data: ReportData,
    pub(super) offered: Option<Collateral>,
    pub(super) log: Option<EventLog>,
    /// What that log says of the software, beyond the registers.
    pub(super) logged: Registers,
    pub(super) gpus: Vec<gpu::Evidence>,
}

/// Why text is not a usable document.
#[derive(Debug, thiserror::Error)]
pub enum DocumentError {
    #[error("it is not {0}'s JSON: {1}")]
    Json(&'static str, serde_json::Error),
    #[error("it is neither Tinfoil's document nor NEAR AI's")]
    UnknownKind,
    #[error("its {0} is missing or malformed")]
    Field(&'static str),
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("its report cannot be read: {0}")]
    Report(#[from] FormatError),
    #[error("its GPUs' evidence cannot be read: {0}")]
    Gpu(FormatError),
}

impl Document {
    /// The path and query at which a server of this kind answers `nonce`.
    pub fn target(kind: ServerKind, nonce: Digest) -> Option<String> {
        match kind {
            ServerKind::Tinfoil => Some(format!("/.well-known/tinfoil-attestation?nonce={nonce}")),
            ServerKind::Near => Some(format!(
                "/v1/attestation/report?nonce={nonce}&include_tls_fingerprint=true&signing_algo=ed25519"
            )),
            ServerKind::Anchorite => None,
        }
    }

    /// Reads the format. It verifies nothing.
    pub fn parse(kind: ServerKind, json: &str) -> Result<Self, DocumentError> {
        let json = json.trim_start_matches('\u{feff}');
        match kind {
            ServerKind::Tinfoil => tinfoil::parse(json),
            ServerKind::Near => near::parse(json),
            ServerKind::Anchorite => Err(DocumentError::UnknownKind),
        }
    }

    /// Like [`Self::parse`], for a saved document that may be of either kind.
    pub fn parse_any(json: &str) -> Result<Self, DocumentError> {
        #[derive(Deserialize)]
        struct Outline {
            format: Option<IgnoredAny>,
            intel_quote: Option<IgnoredAny>,
            gateway_attestation: Option<IgnoredAny>,
        }

        let outline: Outline = serde_json::from_str(json.trim_start_matches('\u{feff}'))
            .map_err(|error| DocumentError::Json("a provider", error))?;
        match outline.intel_quote.or(outline.gateway_attestation) {
            Some(_) => Self::parse(ServerKind::Near, json),
            None if outline.format.is_some() => Self::parse(ServerKind::Tinfoil, json),
            None => Err(DocumentError::UnknownKind),
        }
    }

    /// How many GPUs it has evidence of.
    pub fn gpus(&self) -> usize {
        gpus::count(&self.gpus)
    }
}

/// The 64 bytes of a report's data, from their two halves.
pub(super) fn report_data(first: Digest, second: Digest) -> ReportData {
    let mut data = ReportData::default();
    let (left, right) = data.0.split_at_mut(first.0.len());
    left.copy_from_slice(&first.0);
    right.copy_from_slice(&second.0);
    data
}
