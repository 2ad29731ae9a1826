//! Holds one report against one set of collateral, the default policy and any pins.

use std::fmt::Display;

use anchorite_wire::evidence::ReportData;
use anchorite_wire::policy::Tee;
use anchorite_wire::{Time, decode, encode_onto};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::revocation::Revocable;
use super::{Checks, EventLog, disk, machine, nitro, pinned, snp, tdx};
use crate::digest::Measurement;
use crate::hardware::{ChipId, Cpuid, Der, Platform, Tcb};
use crate::pins::{Pins, Release};
use crate::predict::Reported;
use crate::provider::Provider;

/// The version of encoded collateral, which audit logs and the cache hold.
const VERSION: u8 = 1;
/// The version in which Google's endorsement follows it.
const VERSION_WITH_ENDORSEMENT: u8 = 2;

/// A report, and what it is to be held to.
#[derive(Clone)]
pub struct Exhibit<'a> {
    pub tee: Tee,
    /// The SEV-SNP report, the TDX quote, or the enclave's attestation document.
    pub report: Vec<u8>,
    pub log: Option<EventLog>,
    /// The root to trust in place of the vendor's.
    pub root: Option<&'a Der>,
    pub pins: Option<&'a Pins>,
    /// What the report must carry, if it comes from a VM and not from a file.
    pub live: Option<ReportData>,
    /// Whether an SEV-SNP report is refused without a revocation list. A TDX quote always is.
    pub needs_crl: bool,
    pub occasion: Occasion,
    pub google: GoogleFiles,
}

/// Who judges the evidence, and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// Anyone, from files.
    Saved,
    /// A broker, before it signs a boot.
    Admission,
    /// A client, which also needs the broker's signature on the boot.
    Connection,
    /// Whoever holds that signature, as at the time in it.
    Log,
    /// Anyone, of a model's provider. The pins name no release, and the caller judges the measurement.
    Provider,
}

/// What Google publishes about its firmware. Each proves itself, so it may come from anywhere.
#[derive(Clone, Debug, Default)]
pub struct GoogleFiles {
    pub endorsement: Option<Vec<u8>>,
    /// The firmware that the endorsement names.
    pub firmware: Option<Vec<u8>>,
}

/// What the vendor says about a platform. Each part is signed, so it may come from anywhere.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Collateral {
    Snp(snp::Collateral),
    Tdx(tdx::Collateral),
}

/// The result of appraising a report.
#[derive(Clone, Debug, Default)]
pub struct Appraisal {
    pub checks: Checks,
    /// What the report says, if it could be read. It means nothing unless it is authentic.
    pub claims: Option<Claims>,
    /// The pinned release that the report shows.
    pub release: Option<Release>,
    /// The vendor's service did not answer.
    pub unreachable: bool,
    /// What it was appraised with.
    pub collateral: Option<Collateral>,
    /// Whom the result trusts besides a chip's maker.
    pub provider: Option<Provider>,
    /// Google's endorsement of the firmware, if that has passed.
    pub(super) endorsement: Option<Vec<u8>>,
    /// The MRTD for which Google's files are all that is missing.
    pub(super) wanted_from_google: Option<Measurement>,
    pub(super) standing: Standing,
    /// What the result rests on that the vendor can revoke.
    pub(super) revocables: Vec<Revocable>,
}

/// What a report says, in one form for every TEE.
#[derive(Clone, Debug)]
pub struct Claims {
    pub report_data: ReportData,
    pub reported: Reported,
    /// Zeros, but for TDX.
    pub rtmrs: [Measurement; 4],
    pub chip: Option<ChipId>,
    /// The platform, and the lowest version of each component that has run this guest.
    pub tcb: Option<(Platform, Tcb)>,
    /// The kind of AMD chip, which a report of version 2 does not name.
    pub cpuid: Option<Cpuid>,
    pub hides_ciphertext: bool,
    /// These and the report's other fields, as a JSON object.
    pub fields: Value,
}

/// What the vendor's signatures establish about a report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Standing {
    /// No collateral could make it authentic.
    #[default]
    Invalid,
    /// The collateral is missing, out of date, or for another platform.
    Unproven,
    Revoked,
    /// Authentic, but by an older edition of the vendor's ratings than the pins accept.
    Superseded,
    Authentic,
}

impl Exhibit<'_> {
    /// A saved report by itself, under its vendor's root.
    pub fn saved(tee: Tee, report: Vec<u8>) -> Self {
        Self {
            tee,
            report,
            log: None,
            root: None,
            pins: None,
            live: None,
            needs_crl: true,
            occasion: Occasion::Saved,
            google: GoogleFiles::default(),
        }
    }

    /// Appraises the report offline, as things stood at the time `at`.
    pub fn appraise(&self, collateral: Option<&Collateral>, at: Time) -> Appraisal {
        let mut found = Appraisal::default();
        let seconds = at / 1000;
        found.standing = match (self.tee, collateral) {
            (Tee::Snp, Some(Collateral::Snp(it))) => snp::appraise(self, it, seconds, &mut found),
            (Tee::Snp, _) => snp::appraise(self, &Default::default(), seconds, &mut found),
            (Tee::Tdx, Some(Collateral::Tdx(it))) => {
                tdx::appraise(self, Some(it), seconds, &mut found)
            }
            (Tee::Tdx, _) => tdx::appraise(self, None, seconds, &mut found),
            (Tee::Nitro, _) => nitro::appraise(self, seconds, &mut found),
            (Tee::None, _) => found.stop("kind", "a test boot has no report", Standing::Invalid),
        };
        if found.authentic() {
            pinned::appraise(self, &mut found);
            // An enclave's document says nothing of its machine.
            if let Some(pins) = self.pins.filter(|_| self.tee != Tee::Nitro) {
                machine::appraise(pins, &mut found);
                disk::appraise(self, pins, seconds, &mut found);
            }
        }
        Appraisal { collateral: collateral.cloned(), ..found }
    }

    /// Appraises the report with the first of `offered` that settles the matter, or else with the first of all.
    pub(super) fn appraise_best(&self, offered: &[Collateral], at: Time) -> Appraisal {
        let first = self.appraise(offered.first(), at);
        if first.is_settled() {
            return first;
        }
        let mut others = offered.iter().skip(1).map(|other| self.appraise(Some(other), at));
        others.find(Appraisal::is_settled).unwrap_or(first)
    }
}

impl Appraisal {
    /// Whether signatures and chains hold, with nothing in them expired or revoked.
    pub fn authentic(&self) -> bool {
        matches!(self.standing, Standing::Authentic | Standing::Superseded)
    }

    /// Whether policy and pins hold too.
    pub fn accepted(&self) -> bool {
        self.standing == Standing::Authentic && self.checks.none_failed()
    }

    /// Whether there is no use in asking the vendor.
    pub(super) fn is_settled(&self) -> bool {
        !matches!(self.standing, Standing::Unproven | Standing::Superseded)
    }

    /// Records a finding, and stops with `otherwise` if it failed.
    pub(super) fn step(
        &mut self,
        name: &'static str,
        finding: Result<String, impl Display>,
        otherwise: Standing,
    ) -> Result<(), Standing> {
        self.checks.record(name, finding).then_some(()).ok_or(otherwise)
    }

    /// Records a failure that ends the appraisal.
    pub(super) fn stop(
        &mut self,
        name: &'static str,
        why: impl Display,
        standing: Standing,
    ) -> Standing {
        self.checks.fail(name, why);
        standing
    }
}

impl Collateral {
    pub fn encode(&self) -> Vec<u8> {
        encode_onto(self, vec![VERSION])
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        decode(bytes.strip_prefix(&[VERSION])?).ok()
    }

    /// As evidence carries it, with any `endorsement` of Google's.
    pub(super) fn encode_with(&self, endorsement: Option<&[u8]>) -> Vec<u8> {
        match endorsement.map(serde_bytes::Bytes::new) {
            Some(it) => encode_onto(&(self, it), vec![VERSION_WITH_ENDORSEMENT]),
            None => self.encode(),
        }
    }

    pub(super) fn decode_with_endorsement(bytes: &[u8]) -> Option<(Self, Option<Vec<u8>>)> {
        let Some(rest) = bytes.strip_prefix(&[VERSION_WITH_ENDORSEMENT]) else {
            return Some((Self::decode(bytes)?, None));
        };
        let (collateral, endorsement): (Self, serde_bytes::ByteBuf) = decode(rest).ok()?;
        Some((collateral, Some(endorsement.into_vec())))
    }
}
