//! The evidence of NVIDIA's GPUs: from real hardware, and under a test root.

mod damage;
mod forms;
mod real;
mod services;

use std::time::{Duration, SystemTime};

use anchorite_model::vendor::{CertificateStatus, Dates, Document, GpuReport, Manifest, Nvidia};
use anchorite_tests::{Ran, assert_has};
use serde_json::json;

use crate::{Scratch, accepted, refused, unproven};

const NONCE: [u8; 32] = [7; 32];
const DAY: Duration = Duration::from_secs(24 * 3600);

/// A modelled GPU, and a folder in which to judge it under its own root.
struct Rig {
    scratch: Scratch,
    nvidia: Nvidia,
}

impl Rig {
    fn new() -> Self {
        Self::of(Nvidia::generate())
    }

    fn of(nvidia: Nvidia) -> Self {
        let scratch = Scratch::new();
        scratch.write("root", nvidia.root());
        Self { scratch, nvidia }
    }

    fn arguments<'a>(options: &[&'a str]) -> Vec<&'a str> {
        [&["evidence", "gpu", "--root", "root", "--rim-root", "root"], options].concat()
    }

    fn run(&self, options: &[&str]) -> Ran {
        self.scratch.run(&Self::arguments(options))
    }

    /// Judges `report` as an answer to [`NONCE`].
    fn judge(&self, report: &GpuReport, options: &[&str]) -> Ran {
        self.scratch.write("report", self.nvidia.evidence(report).to_string());
        let nonce = hex::encode(NONCE);
        self.run(&[&["--json", "--report", "report", "--nonce", &nonce], options].concat())
    }

    fn with_rims(&self, report: &GpuReport, [driver, vbios]: [String; 2], more: &[&str]) -> Ran {
        self.scratch.write("driver", driver);
        self.scratch.write("vbios", vbios);
        self.judge(report, &[&["--driver-rim", "driver", "--vbios-rim", "vbios"], more].concat())
    }

    /// Judges a report that is changed before it is signed, against the usual RIMs.
    fn changed(&self, change: impl FnOnce(&mut GpuReport)) -> Ran {
        let mut report = honest();
        change(&mut report);
        self.with_rims(&report, self.nvidia.rims(), &[])
    }

    fn with_replies(&self, replies: &[Document]) -> Ran {
        let paths = replies.iter().enumerate();
        let paths =
            Vec::from_iter(paths.map(|(n, it)| self.scratch.write(&n.to_string(), &it.body)));
        let options = Vec::from_iter(["--ocsp"].into_iter().chain(paths.iter().map(|it| &**it)));
        self.with_rims(&honest(), self.nvidia.rims(), &options)
    }
}

fn honest() -> GpuReport {
    GpuReport::answering(NONCE)
}

#[test]
fn a_hopper_and_a_blackwell_pass_every_check_with_their_rims_and_replies() {
    for (chip, architecture) in [("GH100", "Hopper"), ("GB100", "Blackwell")] {
        let rig = Rig::of(Nvidia::of_chip(chip));
        let ran = rig.with_replies(&rig.nvidia.ocsp_documents(Dates::current(), None));
        assert_has(&ran.err, &["warning:", "can forge evidence"]);
        let found = accepted(ran);
        assert_eq!([&found["architecture"], &found["mode"]], [architecture, "SPT"]);
        assert_eq!([&found["measurements_judged"], &found["revocation_checked"]], [true; 2]);
        assert!(found["checks"].as_array().unwrap().iter().all(|it| it["result"] == "passed"));
        assert_eq!(rig.scratch.service.requests(), [""; 0]);
    }
}

#[test]
fn without_both_rims_the_verdict_says_that_measurements_were_not_judged() {
    let rig = Rig::new();
    let [driver, _] = rig.nvidia.rims();
    rig.scratch.write("driver", driver);
    for options in [&[][..], &["--driver-rim", "driver"]] {
        let found = accepted(rig.judge(&honest(), options));
        assert_eq!([&found["measurements_judged"], &found["revocation_checked"]], [false; 2]);
        let text = rig.run(&[&["--report", "report"], options].concat()).ok();
        let verdict = "Accepted, in part.\nThe measurements were not judged";
        assert_has(&text, &[verdict, "may be of any age", "Revocation was not"]);
    }
    let mut report = honest();
    report.measurements[21][0] ^= 1;
    refused(rig.judge(&report, &["--driver-rim", "driver"]), "measurements", "index 21");
}

#[test]
fn a_changed_or_missing_measurement_is_named_with_its_rim() {
    let rig = Rig::new();
    let ran = rig.changed(|it| [0, 22, 40].into_iter().for_each(|n| it.measurements[n][47] ^= 1));
    assert_eq!(ran.json()["rims"]["driver"]["mismatched_indexes"], json!([22, 40]));
    let words = "the driver RIM at index 22 (block 23), index 40 (block 41), \
                 and the GPU differs from the VBIOS RIM at index 0 (block 1)";
    refused(ran, "measurements", words);
    refused(rig.changed(|it| it.measurements.truncate(40)), "measurements", "index 40 (block 41)");
    // No RIM gives a value for this one.
    accepted(rig.changed(|it| it.measurements[50][0] ^= 1));
}

#[test]
fn the_decoder_goes_unmeasured_only_if_the_report_says_that_it_is_off() {
    let rig = Rig::new();
    let with = |index: usize, status: Option<u8>| {
        rig.changed(|report| {
            report.measurements[index] = [0; 48];
            report.opaque.remove(&11);
            report.opaque.extend(status.map(|status| (11, vec![status])));
        })
    };
    accepted(with(35, Some(0x55)));
    refused(with(34, Some(0x55)), "measurements", "index 34");
    for status in [Some(0xAA), Some(0), None] {
        refused(with(35, status), "measurements", "index 35");
    }
}

#[test]
fn a_rim_must_be_for_the_gpus_product_and_version_and_may_allow_several_values() {
    let rig = Rig::new();
    let with = |change: fn(&mut [Manifest; 2])| {
        let mut manifests = rig.nvidia.manifests();
        change(&mut manifests);
        rig.with_rims(&honest(), rig.nvidia.sign_rims(&manifests), &[])
    };
    accepted(with(|[driver, _]| driver.active.get_mut(&21).unwrap().insert(0, [1; 48])));
    accepted(with(|[_, vbios]| vbios.version.make_ascii_lowercase()));
    let older = with(|[driver, _]| driver.version = "580.95".into());
    assert_eq!(older.json()["measurements_judged"], false);
    refused(older, "driver RIM", "whose RIM is NV_GPU_DRIVER_GH100_580.95.05");
    refused(with(|both| both.reverse()), "VBIOS RIM", "the GPU has 96.00.9F.00.01");
    refused(with(|[driver, _]| driver.product = "GB100".into()), "driver RIM", "is a Hopper");
    let overlapping = with(|[driver, vbios]| _ = driver.active.insert(3, vbios.active[&3].clone()));
    refused(overlapping, "measurements", "both RIMs give values for index 3");
    unproven(with(|[_, vbios]| vbios.active.clear()), "VBIOS RIM", "no active measurement");
}

#[test]
fn a_rim_needs_a_signer_that_is_in_date_under_the_root_for_rims() {
    let rig = Rig::new();
    let signed_by = |nvidia: Nvidia| rig.with_rims(&honest(), nvidia.rims(), &[]);
    unproven(signed_by(Nvidia::generate()), "driver RIM", "do not end at the given root");
    let own = || rig.nvidia.clone();
    unproven(signed_by(own().with_responder_as_signer()), "driver RIM", "may not sign a RIM");
    let dates = Dates { until: SystemTime::now() - DAY / 2, ..Dates::current() };
    unproven(signed_by(own().with_signer_dated(dates)), "driver RIM", "expired at");

    accepted(signed_by(own()));
    let files = ["evidence", "gpu", "--json", "--report", "report", "--driver-rim", "driver"];
    let with = |option| rig.scratch.run(&[&files[..], &[option, "root"]].concat());
    unproven(with("--root"), "driver RIM", "do not end at NVIDIA's root for RIMs");
    unproven(with("--rim-root"), "root", "do not end at NVIDIA's root for devices");
}

#[test]
fn a_report_must_answer_the_nonce_with_the_certified_key_and_firmware() {
    let rig = Rig::new();
    refused(rig.changed(|it| it.nonce[31] ^= 1), "nonce", &format!("not {}", hex::encode(NONCE)));
    unproven(rig.changed(|it| _ = it.opaque.insert(20, vec![1; 48])), "FWID", "other firmware");
    let first_driver = accepted(rig.changed(|it| _ = it.opaque.remove(&20)));
    assert_has(&first_driver["checks"].to_string(), &["name no firmware id"]);
    accepted(rig.changed(|it| _ = it.opaque.insert(200, vec![1, 2, 3])));
    rig.changed(|it| _ = it.opaque.insert(34, vec![2, 0])).fails(2, &["version later than 1"]);
    // It would become part of a URL.
    rig.changed(|it| _ = it.opaque.insert(3, b"1/../x".into())).fails(2, &["driver version"]);

    rig.scratch.write("report", Nvidia::generate().report(&honest()));
    rig.scratch.write("chain", rig.nvidia.chain());
    let foreign = rig.run(&["--json", "--report", "report", "--chain", "chain"]);
    unproven(foreign, "signature", "does not hold");
    let switch = Rig::of(Nvidia::of_chip("LS10")).judge(&honest(), &[]);
    unproven(switch, "FWID", "not the key of a Hopper or Blackwell GPU");
}

#[test]
fn every_certificate_needs_a_good_reply_that_is_in_date_and_from_its_issuers_responder() {
    let rig = Rig::new();
    let nvidia = &rig.nvidia;
    let saying = |name, status| nvidia.ocsp_documents(Dates::current(), Some((name, status)));
    let refuses = |replies: &[Document], words: &str| {
        unproven(rig.with_replies(replies), "revocation", words);
    };
    for name in
        ["BROM", "ICA", "Identity", "Value CA", "L3", "Driver RIM Signer", "VBIOS RIM Signer"]
    {
        let words = format!("{name}\" is revoked (CertificateHold)");
        refuses(&saying(name, CertificateStatus::OnHold), &words);
    }
    refuses(&saying("BROM", CertificateStatus::Unknown), "does not know");

    let good = nvidia.ocsp_documents(Dates::current(), None);
    refuses(&good[1..], "there is no OCSP reply about \"GH100 A01 GSP BROM\"");
    refuses(&[good, saying("BROM", CertificateStatus::OnHold)].concat(), "is revoked");
    let dated = |from: SystemTime| nvidia.ocsp_documents(Dates { from, until: from + DAY }, None);
    refuses(&dated(SystemTime::now() - 2 * DAY), "expired at");
    refuses(&dated(SystemTime::now() + DAY), "is not valid before");
    accepted(rig.with_replies(&dated(SystemTime::now() + Duration::from_secs(120))));
    refuses(&nvidia.self_signed_ocsp_documents(), "is not signed by its issuer");
    refuses(&nvidia.foreign_ocsp_documents(&Nvidia::generate()), "is not signed by its issuer");
}
