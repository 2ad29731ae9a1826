//! Decides whether a report comes from an NVIDIA GPU that runs NVIDIA's firmware.
//!
//! [`Exhibit::appraise`] judges one GPU offline, and [`Sources::appraise_gpu`] first fetches what is
//! missing. Nothing here ties the GPU to a CPU: only measured code that checks its own GPU does.
//!
//! [`Sources::appraise_gpu`]: crate::evidence::Sources::appraise_gpu

mod appraisal;
mod chain;
pub(crate) mod device;
pub(crate) mod ocsp;
mod report;
pub(crate) mod rim;
pub mod saved;
mod signed_xml;
mod xml;

use anchorite_wire::fixed::Hex;
use serde::{Deserialize, Serialize};

pub use self::appraisal::{Appraisal, Comparison};
pub use self::device::{Architecture, Claims};
pub use self::report::Mode;
use crate::hardware::Der;

/// The challenge that a GPU signs with its measurements.
pub type Nonce = Hex<32>;

/// What one GPU gives. [`saved::evidence`] reads it from a provider's JSON.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Evidence {
    /// SPDM's request for measurements, followed by the signed response.
    pub report: Vec<u8>,
    /// From the GPU's certificate to the root.
    pub chain: Vec<Der>,
}

/// What NVIDIA says about a GPU and its firmware. Each part is signed, so it may come from anywhere.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collateral {
    /// The reference integrity manifest (RIM) of the driver's firmware, in XML.
    pub driver_rim: Option<String>,
    pub vbios_rim: Option<String>,
    /// OCSP replies about the certificates of the GPU and of both RIMs, in any order.
    pub ocsp: Vec<Der>,
}

/// One GPU's evidence, and what it is to be held to.
#[derive(Clone, Copy, Debug)]
pub struct Exhibit<'a> {
    pub evidence: &'a Evidence,
    /// Without it, the report may be of any age.
    pub nonce: Option<Nonce>,
    /// The root to trust in place of NVIDIA's for devices.
    pub root: Option<&'a Der>,
    /// The root to trust in place of NVIDIA's for RIMs.
    pub rim_root: Option<&'a Der>,
    /// Whether the evidence is refused without both RIMs.
    pub needs_rims: bool,
    /// Whether it is refused without an OCSP reply for each certificate that NVIDIA can revoke.
    pub needs_ocsp: bool,
}

impl<'a> Exhibit<'a> {
    /// A GPU's answer to `nonce`, held to every check. Any `root` takes the place of both of NVIDIA's.
    pub fn live(evidence: &'a Evidence, nonce: Nonce, root: Option<&'a Der>) -> Self {
        let nonce = Some(nonce);
        Self { evidence, nonce, root, rim_root: root, needs_rims: true, needs_ocsp: true }
    }

    /// Saved evidence under NVIDIA's roots. A check for which there is no collateral is skipped.
    pub fn saved(evidence: &'a Evidence) -> Self {
        Self {
            evidence,
            nonce: None,
            root: None,
            rim_root: None,
            needs_rims: false,
            needs_ocsp: false,
        }
    }
}
