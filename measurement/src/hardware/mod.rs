//! What pins can ask of the machine, beyond the release that it runs.

mod der;
mod processor;
mod tcb;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use anchorite_wire::policy::Tee;
use serde::{Deserialize, Serialize};

pub use self::der::{Der, root_caveat};
pub use self::processor::{ChipId, Cpuid, Platform};
pub use self::tcb::{Component, Tcb, TcbStatus};
pub use self::text::ParseError;
use self::text::without_repeats;
use crate::digest::Measurement;

/// The requirements on the machine. A field that is empty asks for nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Hardware {
    /// Versions do not compare across platforms, so one that is not listed is refused.
    #[serde(skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "without_repeats")]
    pub minimum_tcb: BTreeMap<Platform, Tcb>,
    /// Each stepping counts its microcode by itself. If one of a platform is listed, no other passes.
    #[serde(skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "without_repeats")]
    pub minimum_microcode: BTreeMap<Cpuid, u32>,
    /// Whether the host must be unable to read even the ciphertext of an SEV-SNP guest's memory.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ciphertext_hiding: bool,
    /// Intel's ratings that pass besides `UpToDate`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub tcb_statuses: BTreeSet<TcbStatus>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub chips: BTreeSet<ChipId>,
    /// RTMR0 must have one of these values.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub rtmr0: BTreeSet<Measurement>,
    /// A provider's firmware must have one of these values of MRTD. Google is then not asked.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub mrtd: BTreeSet<Measurement>,
    /// Google's firmware must have started with one of these variable stores, by its hash.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub variable_stores: BTreeSet<Measurement>,
    /// The least security version in Google's endorsement. Without it, the default holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub minimum_firmware_svn: Option<u32>,
    /// The earliest date in Google's endorsement, in seconds since 1970. Without it, the default holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endorsed_since: Option<u64>,
    /// The one certificate to trust in place of every vendor's root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root: Option<Der>,
}

impl Hardware {
    /// Whether any machine that its vendor vouches for will do.
    pub fn is_any(&self) -> bool {
        *self == Self::default()
    }

    /// A setting that evidence from `tee` could not be held to.
    pub(crate) fn misplaced(&self, tee: Tee) -> Option<String> {
        if tee == Tee::None && !self.is_any() {
            return Some("\"hardware\"".into());
        }
        if tee != Tee::Tdx && !self.rtmr0.is_empty() {
            return Some("RTMR0".into());
        }
        let is_for_firmware = !self.mrtd.is_empty()
            || !self.variable_stores.is_empty()
            || self.minimum_firmware_svn.is_some()
            || self.endorsed_since.is_some();
        if tee != Tee::Tdx && is_for_firmware {
            return Some("a pin on a provider's firmware".into());
        }
        if tee == Tee::Nitro && !self.chips.is_empty() {
            return Some("a chip id".into());
        }
        if tee != Tee::Tdx && !self.tcb_statuses.is_empty() {
            return Some("a TCB status".into());
        }
        if tee != Tee::Snp && self.ciphertext_hiding {
            return Some("ciphertext hiding".into());
        }
        if tee != Tee::Snp && !self.minimum_microcode.is_empty() {
            return Some("a minimum microcode".into());
        }
        self.minimum_tcb.iter().find_map(|(platform, tcb)| {
            let stray = tcb.0.keys().find(|it| !platform.components().contains(it));
            match stray {
                _ if platform.tee() != tee => Some(format!("a minimum TCB for {platform}")),
                stray => stray.map(|component| format!("a minimum {component} for {platform}")),
            }
        })
    }
}
