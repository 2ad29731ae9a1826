//! Holds one GPU's report against a nonce, the RIMs of its firmware, and NVIDIA's revocations.

use anchorite_wire::Time;
use serde::Serialize;

use super::device::{Claims, Device};
use super::ocsp::{Link, NotGood, Reply};
use super::rim::{Firmware, Rim};
use super::{Collateral, Exhibit, Nonce};
use crate::evidence::Checks;

/// NVIDIA's verifiers leave out this measurement if the GPU's first video decoder is off.
const DECODER_INDEX: u8 = 35;

/// The result of appraising a GPU.
#[derive(Clone, Debug, Default)]
pub struct Appraisal {
    pub checks: Checks,
    /// What the GPU says, if its chain and signature hold.
    pub claims: Option<Claims>,
    /// How the report compares with the driver's RIM, if that is authentic and for its version.
    pub driver: Option<Comparison>,
    pub vbios: Option<Comparison>,
    /// A service of NVIDIA's did not answer, so another try may pass.
    pub unreachable: bool,
    /// What it was appraised with. With this, [`Exhibit::appraise`] repeats the verdict offline.
    pub collateral: Collateral,
    authentic: bool,
    revocation_checked: bool,
}

/// A report's measurements beside one RIM. Index 0 is the report's block 1.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub version: String,
    /// The measurements for which the RIM gives values.
    pub active_indexes: Vec<u8>,
    /// Those of them for which the report has another value, or none.
    pub mismatched_indexes: Vec<u8>,
}

impl Exhibit<'_> {
    /// Appraises the GPU offline, as things stood at the time `at`.
    pub fn appraise(&self, collateral: &Collateral, at: Time) -> Appraisal {
        let at = at / 1000;
        let mut found = Appraisal { collateral: collateral.clone(), ..Appraisal::default() };
        let Some(device) = Device::authenticate(self, at, &mut found.checks) else { return found };
        found.authentic = true;
        found.check_nonce(self.nonce, device.claims.nonce);

        let [driver, vbios] = Firmware::ALL.map(|it| self.rim(it, &device.claims, at, &mut found));
        found.driver = driver.as_ref().map(|rim| compare(rim, &device));
        found.vbios = vbios.as_ref().map(|rim| compare(rim, &device));
        found.check_measurements(&device);

        let mut chains = vec![("the GPU", &device.links[..])];
        chains.extend(driver.iter().map(|rim| ("the driver RIM", &rim.links[..])));
        chains.extend(vbios.iter().map(|rim| ("the VBIOS RIM", &rim.links[..])));
        found.check_revocation(&chains, self.needs_ocsp, at);
        Appraisal { claims: Some(device.claims), ..found }
    }

    /// The RIM of `firmware`, if there is one that is authentic and for the GPU's version.
    fn rim(
        &self,
        firmware: Firmware,
        claims: &Claims,
        at: u64,
        found: &mut Appraisal,
    ) -> Option<Rim> {
        let name = firmware.check();
        let Some(text) = firmware.rim(&found.collateral) else {
            let why = format!("there is no copy of {}", firmware.rim_id(claims));
            match self.needs_rims {
                true => found.checks.fail(name, why),
                false => found.checks.skip(name, why),
            }
            return None;
        };
        let rim = Rim::authenticate(text, self.rim_root, at);
        found.authentic &= rim.is_ok();
        let rim = rim.map_err(|why| found.checks.fail(name, why)).ok()?;
        let good = |()| format!("{} signed it for version {}", rim.signer, rim.version);
        found.checks.record(name, rim.fits(firmware, claims).map(good)).then_some(rim)
    }
}

impl Appraisal {
    /// Whether the report, and all collateral that was given, are NVIDIA's, in date and not revoked.
    pub fn authentic(&self) -> bool {
        self.authentic
    }

    /// Whether no check failed. Some may have been skipped, unless the exhibit is [`Exhibit::live`].
    pub fn accepted(&self) -> bool {
        self.authentic && self.checks.none_failed()
    }

    /// Whether the measurements were compared with both RIMs, whatever came of it.
    pub fn measurements_judged(&self) -> bool {
        self.driver.is_some() && self.vbios.is_some()
    }

    /// Whether OCSP was consulted for every chain that the verdict rests on.
    pub fn revocation_checked(&self) -> bool {
        self.revocation_checked
    }

    fn check_nonce(&mut self, expected: Option<Nonce>, signed: Nonce) {
        match expected {
            None => self.checks.skip("nonce", "none was given, so the report may be of any age"),
            Some(it) if it == signed => self.checks.pass("nonce", "the report answers the nonce"),
            Some(it) => self.checks.fail("nonce", format!("the report answers {signed}, not {it}")),
        }
    }

    fn check_measurements(&mut self, device: &Device) {
        const NAME: &str = "measurements";

        let mut faults = Vec::new();
        for (firmware, compared) in Firmware::ALL.into_iter().zip([&self.driver, &self.vbios]) {
            let indexes = compared.iter().flat_map(|it| &it.mismatched_indexes);
            let named = Vec::from_iter(indexes.map(|index| name(*index)));
            if !named.is_empty() {
                let rim = firmware.check();
                faults.push(format!("the GPU differs from the {rim} at {}", named.join(", ")));
            }
        }
        let both = self.driver.as_ref().zip(self.vbios.as_ref());
        let both = both.map(|(driver, vbios)| (&driver.active_indexes, &vbios.active_indexes));
        if let Some(shared) = both.and_then(|(a, b)| a.iter().find(|index| b.contains(index))) {
            faults.push(format!("both RIMs give values for {}", name(*shared)));
        }

        match both {
            _ if !faults.is_empty() => self.checks.fail(NAME, faults.join(", and ")),
            Some((driver, vbios)) => {
                let count = driver.iter().chain(vbios).filter(|it| applies(**it, device)).count();
                self.checks.pass(NAME, format!("all {count} that apply are as the RIMs give them"));
            }
            None => self.checks.skip(
                NAME,
                "they were not judged, which takes both RIMs, so the GPU may run any firmware",
            ),
        }
    }

    /// Unless replies `are_needed`, a chain about which there is none at all is skipped.
    fn check_revocation(&mut self, chains: &[(&str, &[Link])], are_needed: bool, at: u64) {
        const NAME: &str = "revocation";

        let replies = Reply::readable(&self.collateral.ocsp);
        let mut good = Vec::new();
        let mut unchecked = Vec::new();
        for (whose, links) in chains {
            let findings = Vec::from_iter(links.iter().map(|link| link.judge(&replies, at)));
            if !are_needed && findings.iter().all(|it| matches!(it, Err(NotGood::NoReply(_)))) {
                unchecked.push(*whose);
                continue;
            }
            let faults = findings.into_iter().filter_map(Result::err);
            match faults.min_by_key(|fault| !matches!(fault, NotGood::Revoked { .. })) {
                None => good.push(*whose),
                Some(fault) => {
                    self.authentic = false;
                    self.checks.fail(NAME, format!("for {whose}, {fault}"));
                }
            }
        }
        if !good.is_empty() {
            self.checks.pass(NAME, format!("no certificate of {} is revoked", good.join(" or ")));
        }
        self.revocation_checked = unchecked.is_empty();
        if !self.revocation_checked {
            self.checks
                .skip(NAME, format!("there is no OCSP reply for {}", unchecked.join(" or ")));
        }
    }
}

fn compare(rim: &Rim, device: &Device) -> Comparison {
    let differs = |(index, allowed): &(&u8, &Vec<String>)| {
        let value = index.checked_add(1).and_then(|block| device.claims.measurements.get(&block));
        applies(**index, device) && !value.is_some_and(|value| allowed.contains(value))
    };
    Comparison {
        version: rim.version.clone(),
        active_indexes: rim.allowed.keys().copied().collect(),
        mismatched_indexes: rim.allowed.iter().filter(differs).map(|(index, _)| *index).collect(),
    }
}

fn applies(index: u8, device: &Device) -> bool {
    index != DECODER_INDEX || !device.lacks_decoder
}

fn name(index: u8) -> String {
    format!("index {index} (block {})", u16::from(index) + 1)
}
