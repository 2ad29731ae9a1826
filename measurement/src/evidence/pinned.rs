//! Holds what an authentic report says against the event log, the binding and the pins.

use super::recent::Recent;
use super::{Appraisal, Checks, EventLog, Exhibit, Occasion};
use crate::digest::Measurement;
use crate::pins::Expected;
use crate::predict::td_hob;

pub fn appraise(exhibit: &Exhibit<'_>, found: &mut Appraisal) {
    let Appraisal { claims: Some(claims), checks, .. } = found else { return };
    if let Some(log) = &exhibit.log {
        // Live evidence always has pins, which hold RTMR1 and RTMR2 to their exact values.
        let registers = if exhibit.live.is_some() { 1 } else { 4 };
        log.check_replay(&claims.rtmrs, registers, checks);
    }
    if let Some(expected) = exhibit.live {
        checks.require(
            "binding",
            claims.report_data == expected,
            "the hardware signed the VM's statement of its keys and of this exchange",
            "the hardware signed another statement, as if its report were replayed",
        );
    }
    let Some(pins) = exhibit.pins.filter(|_| exhibit.occasion != Occasion::Provider) else {
        return;
    };
    match pins.release_for(&claims.reported) {
        Ok(release) => {
            checks.pass("measurement", format!("it started the pinned release {}", release.digest));
            if let Expected::Tdx(pin) = &release.expect {
                memory_map(exhibit.log.as_ref(), checks);
                variable_store(pin.variables, exhibit.log.as_ref(), checks);
            }
            found.release = Some(release.clone());
        }
        Err(mismatch) => checks.fail("measurement", mismatch),
    }
    let rtmr0 = &pins.hardware.rtmr0;
    if !rtmr0.is_empty() {
        let [reported, ..] = claims.rtmrs;
        let bad = format!("the machine's layout and settings are not pinned (RTMR0 is {reported})");
        let good = "the machine's layout and settings are pinned ones";
        checks.require("RTMR0", rtmr0.contains(&reported), good, &bad);
    }
}

/// The firmware acts on the host's memory map before it measures the boot file, so RTMR1 means
/// something only if this passes.
fn memory_map(log: Option<&EventLog>, checks: &mut Checks) {
    const NAME: &str = "memory map";
    static SIZES: Recent<Option<u64>> = Recent::new();

    let Some(first) = log.and_then(|log| log.digests(0).next()) else {
        return checks.fail(NAME, "there is no event log to show it");
    };
    match *SIZES.get(&first, || td_hob::ram_mib(first)) {
        Some(mib) => checks.pass(NAME, format!("it is QEMU's for {mib} MiB of RAM")),
        None => checks.fail(
            NAME,
            "the host gave the firmware one that QEMU does not make (the first event of RTMR0)",
        ),
    }
}

/// Only an event's digest and its place in its register are authenticated, so they identify it.
fn variable_store(pinned: Option<Measurement>, log: Option<&EventLog>, checks: &mut Checks) {
    const NAME: &str = "variable store";
    match (pinned, log) {
        (None, _) => checks.skip(NAME, "these pins do not cover it; measure the release again"),
        (Some(_), None) => checks.fail(NAME, "there is no event log to show it"),
        (Some(_), Some(log)) => {
            _ = checks.require(
                NAME,
                log.digests(0).nth(1) == pinned,
                "the firmware started with the variables that it was built with",
                "the host changed the firmware's variables (the second event of RTMR0)",
            );
        }
    }
}
