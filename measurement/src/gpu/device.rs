//! Checks that a GPU of NVIDIA's signed a report: its chain, dates, signature and firmware id.

use std::collections::BTreeMap;

use anchorite_wire::fixed::Hex;
use aws_lc_rs::signature::ECDSA_P384_SHA384_FIXED;
use serde::Serialize;
use x509_cert::der::asn1::{AnyRef, OctetStringRef};
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::{Decode as _, Reader as _, SliceReader, Tag, TagNumber, Tagged as _};

use super::chain::{self, Broken};
use super::ocsp::Link;
use super::report::{Mode, Report};
use super::{Exhibit, Nonce};
use crate::digest::Measurement;
use crate::evidence::Checks;
use crate::evidence::x509::{Certificate, current};

/// TCG DICE's extension with a version, a key and one FWID, which Hopper has.
const COMPOSITE_ID: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.23.133.5.4.1");
/// TCG DICE's extension with a list of FWIDs, which Blackwell has.
const TCB_INFO: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.23.133.5.4.1.1");
const FWID_LIST: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber::N6 };

/// What a GPU and its certificates say.
#[derive(Clone, Debug, Serialize)]
pub struct Claims {
    /// The name in its certificate, such as "GH100 A01 GSP FMC LF".
    pub device: String,
    pub architecture: Architecture,
    /// The serial number, in hex, of the certificate that the chip was given when it was made.
    pub serial: String,
    pub nonce: Nonce,
    pub driver_version: String,
    pub vbios_version: String,
    /// The hash of the firmware that holds the GPU's key, as its certificate gives it.
    pub fwid: Measurement,
    /// Older drivers do not say.
    pub mode: Option<Mode>,
    /// The name under which NVIDIA's service has the driver's RIM.
    pub driver_rim_id: String,
    pub vbios_rim_id: String,
    /// In hex, by the number of their block. Block 1 is a RIM's index 0.
    pub measurements: BTreeMap<u8, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Architecture {
    Hopper,
    Blackwell,
}

/// A GPU whose report is authentic, unless a certificate has been revoked.
pub struct Device {
    pub claims: Claims,
    /// The certificates that NVIDIA can revoke. The GPU makes the last one itself, at each start.
    pub links: Vec<Link>,
    pub lacks_decoder: bool,
}

impl Device {
    /// Records each check, and stops at the first that fails. `at` is in seconds.
    pub fn authenticate(exhibit: &Exhibit<'_>, at: u64, checks: &mut Checks) -> Option<Self> {
        let report = Report::parse(&exhibit.evidence.report);
        let report = report.map_err(|why| checks.fail("format", why)).ok()?;
        let count = report.measurements.len();
        checks.pass("format", format!("a GPU's report of {count} measurements, in SPDM 1.1"));

        let chain = chain::follow(&chain::DEVICES, exhibit.root, &exhibit.evidence.chain);
        let name = if matches!(chain, Err(Broken::Root(_))) { "root" } else { "chain" };
        let chain = chain.map_err(|why| checks.fail(name, why)).ok()?;
        let leaf = &chain.leaf;
        checks.pass("chain", format!("{} certifies {}", chain.root, leaf.name()));
        checks.record("dates", current(chain.periods, at)).then_some(())?;

        let good = "that key's signature on the report holds";
        let bad = "that key's signature on the report does not hold";
        let holds = leaf.made_signature(&ECDSA_P384_SHA384_FIXED, report.signed, report.signature);
        checks.require("signature", holds, good, bad).then_some(())?;

        let Some((architecture, fwid)) = identify(leaf) else {
            let why = format!("{} is not the key of a Hopper or Blackwell GPU", leaf.name());
            checks.fail("FWID", why);
            return None;
        };
        let good = "the report and the certificate name the same firmware";
        let bad = "the report names other firmware than the certificate does";
        match report.fwid {
            Some(said) => checks.require("FWID", said == fwid.0, good, bad).then_some(())?,
            None => checks.skip("FWID", "this driver's reports name no firmware id"),
        }

        let driver_family = match (architecture, report.chip.as_deref()) {
            (Architecture::Hopper, _) => "NV_GPU_DRIVER_GH100".into(),
            (Architecture::Blackwell, chip) => {
                format!("NV_GPU_CC_DRIVER_{}", chip.unwrap_or("GB100"))
            }
        };
        let vbios_digits = report.vbios_version.replace('.', "");
        let measurements = report.measurements.iter();
        let claims = Claims {
            device: leaf.common_name(),
            architecture,
            serial: hex::encode(chain.authorities.last()?.serial()),
            nonce: report.nonce,
            fwid,
            mode: report.mode,
            driver_rim_id: format!("{driver_family}_{}", report.driver_version),
            vbios_rim_id: format!("NV_GPU_VBIOS_{}_{vbios_digits}", report.board),
            measurements: measurements.map(|(block, it)| (*block, hex::encode(it))).collect(),
            driver_version: report.driver_version,
            vbios_version: report.vbios_version,
        };
        let links = Link::along(&chain.authorities);
        Some(Self { claims, links, lacks_decoder: report.lacks_decoder })
    }
}

impl Architecture {
    /// Of a name that begins with a chip's, such as "GH100" or "GB202".
    pub(super) fn of(name: &str) -> Option<Self> {
        match name.as_bytes() {
            [b'G', b'H', b'0'..=b'9', ..] => Some(Self::Hopper),
            [b'G', b'B', b'0'..=b'9', ..] => Some(Self::Blackwell),
            _ => None,
        }
    }
}

/// The same root certifies switches and OCSP responders, whose keys must not pass for a GPU's.
fn identify(leaf: &Certificate) -> Option<(Architecture, Measurement)> {
    let architecture = Architecture::of(&leaf.common_name())?;
    let fields = |oid| members(AnyRef::from_der(leaf.extension(oid)?).ok()?);
    let fwid = match architecture {
        Architecture::Hopper => *fields(COMPOSITE_ID)?.last()?,
        Architecture::Blackwell => {
            let list = fields(TCB_INFO)?.into_iter().find(|field| field.tag() == FWID_LIST)?;
            *members(list)?.first()?
        }
    };
    // A FWID is a hash's algorithm, and then its value.
    let value: OctetStringRef<'_> = members(fwid)?.last()?.decode_as().ok()?;
    Some((architecture, Hex(value.as_bytes().try_into().ok()?)))
}

fn members(sequence: AnyRef<'_>) -> Option<Vec<AnyRef<'_>>> {
    let mut reader = SliceReader::new(sequence.value()).ok()?;
    std::iter::from_fn(|| (!reader.is_finished()).then(|| reader.decode().ok())).collect()
}
