//! Sums up the verdicts on a provider's GPUs, and keeps their collateral without repeats.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::document::DocumentError;
use crate::evidence::tdx::collateral::leaf;
use crate::evidence::x509::Certificate;
use crate::evidence::{Checks, FormatError, Outcome};
use crate::gpu::{Appraisal, Collateral, Evidence, saved};
use crate::hardware::Der;

pub(super) const CHECK: &str = "GPUs";

/// What NVIDIA said of a document's GPUs, which mostly run the same firmware. It is stored.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct GpuCollateral {
    rims: Vec<String>,
    /// For each GPU, the places in `rims` of its driver's and its VBIOS's.
    places: Vec<[Option<usize>; 2]>,
    ocsp: Vec<Der>,
}

impl GpuCollateral {
    /// Adds the next GPU's.
    pub(super) fn push(&mut self, Collateral { driver_rim, vbios_rim, ocsp }: Collateral) {
        let places = [driver_rim, vbios_rim].map(|rim| Some(place_of(rim?, &mut self.rims)));
        self.places.push(places);
        ocsp.into_iter().for_each(|reply| _ = place_of(reply, &mut self.ocsp));
    }

    pub(super) fn of(&self, gpu: usize) -> Collateral {
        let places = self.places.get(gpu).copied().unwrap_or_default();
        let [driver_rim, vbios_rim] = places.map(|place| self.rims.get(place?).cloned());
        Collateral { driver_rim, vbios_rim, ocsp: self.ocsp.clone() }
    }
}

/// The GPUs in NVIDIA's JSON, which may list none.
pub(super) fn read(json: &[u8]) -> Result<Vec<Evidence>, DocumentError> {
    match saved::evidence(json) {
        Err(FormatError::NoGpu) => Ok(Vec::new()),
        other => other.map_err(DocumentError::Gpu),
    }
}

/// How many different GPUs there are, since one can answer a nonce many times.
pub(super) fn count(gpus: &[Evidence]) -> usize {
    let key = |gpu: &Evidence| {
        let chain = Certificate::parse_all(&gpu.chain).ok()?;
        Some(leaf(&chain)?.key().to_vec())
    };
    BTreeSet::from_iter(gpus.iter().map(key)).len()
}

/// Records whether every GPU has passed, and at `least` so many different ones.
pub(super) fn sum_up(gpus: &[Evidence], found: &[Appraisal], least: usize, checks: &mut Checks) {
    let mut all_pass = true;
    for (number, gpu) in (1..).zip(found).filter(|(_, gpu)| !gpu.accepted()) {
        all_pass = false;
        checks.fail(CHECK, format!("for GPU {number}, {}", gpu.checks.failures()));
    }
    let count = count(gpus);
    if count < least {
        checks.fail(CHECK, format!("it has evidence of {count}, and the pins ask for {least}"));
    } else if count == 0 {
        checks
            .skip(CHECK, "it shows no GPU, so its own code is trusted for wherever the model runs");
    } else if all_pass {
        checks.pass(CHECK, format!("{count} of NVIDIA's answer the same nonce"));
    }
    let all = found.iter().flat_map(|gpu| gpu.checks.iter());
    let skipped = all.filter(|check| check.result == Outcome::Skipped);
    for (name, detail) in BTreeSet::from_iter(skipped.map(|check| (check.name, &check.detail))) {
        checks.skip(CHECK, format!("{name}: {detail}"));
    }
}

fn place_of<T: PartialEq>(item: T, all: &mut Vec<T>) -> usize {
    all.iter().position(|other| *other == item).unwrap_or_else(|| {
        all.push(item);
        all.len() - 1
    })
}
