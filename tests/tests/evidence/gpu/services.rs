//! Fetching RIMs and OCSP replies, from a stand-in for NVIDIA's services.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::PathBuf;
use std::time::SystemTime;

use anchorite_measurement::evidence::{self, Sources, now};
use anchorite_measurement::gpu::{Collateral, Exhibit, saved};
use anchorite_model::vendor::{CertificateStatus, Dates, Document, Nvidia};
use anchorite_tests::Ran;
use anchorite_wire::fixed::Hex;

use super::{DAY, NONCE, Rig, honest};
use crate::live::runtime;
use crate::{accepted, failed, refused, unproven};

/// Two RIMs, and a reply for each of three certificates of the GPU and four of the RIMs.
const ANSWERS: usize = 9;

impl Rig {
    fn serving(documents: impl FnOnce(&Nvidia) -> Vec<Document>) -> Self {
        let mut rig = Self::new();
        rig.scratch.serve(documents(&rig.nvidia));
        rig
    }

    fn fetch(&self) -> Ran {
        self.judge(&honest(), &["--fetch"])
    }

    fn asked(&self) -> usize {
        self.scratch.service.requests().len()
    }

    fn age_cache(&self) {
        for path in self.cached() {
            File::open(path).unwrap().set_modified(SystemTime::now() - 2 * DAY).unwrap();
        }
    }

    fn cached(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.scratch.cache().join("nvidia")).into_iter().flatten();
        entries.map(|entry| entry.unwrap().path()).collect()
    }
}

#[test]
fn rims_and_replies_are_fetched_once_a_day_and_a_damaged_copy_is_replaced() {
    let rig = Rig::serving(Nvidia::documents);
    let found = accepted(rig.fetch());
    assert_eq!([&found["measurements_judged"], &found["revocation_checked"]], [true; 2]);
    let rims = ["NV_GPU_DRIVER_GH100_580.95.05", "NV_GPU_VBIOS_G520_0200_882_96009F0001"];
    assert_eq!(rig.scratch.service.requests()[..2], rims.map(|id| format!("/v1/rim/{id}")));
    assert_eq!([rig.asked(), rig.cached().len()], [ANSWERS; 2]);

    accepted(rig.fetch());
    assert_eq!(rig.asked(), ANSWERS);

    rig.age_cache();
    accepted(rig.fetch());
    assert_eq!(rig.asked(), 2 * ANSWERS);

    // Each entry is authentic, and answers another question.
    let mut paths = rig.cached();
    let contents = Vec::from_iter(paths.iter().map(|path| fs::read(path).unwrap()));
    paths.rotate_left(1);
    paths.iter().zip(contents).for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    accepted(rig.fetch());
    assert_eq!(rig.asked(), 3 * ANSWERS);
}

#[test]
fn an_older_copy_serves_while_the_service_fails_but_yields_to_a_revocation() {
    let rig = Rig::serving(Nvidia::documents);
    accepted(rig.fetch());
    rig.age_cache();
    rig.scratch.service.replace(Vec::new());
    accepted(rig.fetch());
    let expired = (now() / 1000 + 40 * DAY.as_secs()).to_string();
    failed(rig.judge(&honest(), &["--fetch", "--at", &expired]), "vendor", "404");

    let hold = Some(("BROM", CertificateStatus::OnHold));
    rig.scratch.service.replace(rig.nvidia.ocsp_documents(Dates::current(), hold));
    unproven(rig.fetch(), "revocation", "is revoked");
    rig.scratch.service.replace(Vec::new());
    unproven(rig.fetch(), "revocation", "is revoked");
}

#[test]
fn a_blackwells_driver_rim_is_asked_for_by_the_chip_that_the_report_names() {
    let mut rig = Rig::of(Nvidia::of_chip("GB202"));
    rig.scratch.serve(rig.nvidia.documents());
    let mut report = honest();
    failed(
        rig.judge(&report, &["--fetch"]),
        "vendor",
        "NV_GPU_CC_DRIVER_GB100_580.95.05 answered 404",
    );
    report.opaque.insert(35, b"GB202\0".into());
    accepted(rig.judge(&report, &["--fetch"]));
}

#[test]
fn a_service_can_refuse_a_gpu_but_cannot_have_one_accepted() {
    let rig = Rig::serving(|nvidia| {
        let replies = nvidia.ocsp_documents(Dates::current(), None);
        [nvidia.rim_documents(Nvidia::generate().rims()), replies].concat()
    });
    unproven(rig.fetch(), "driver RIM", "do not end at the given root");
    // Only the replies about the GPU are kept.
    assert_eq!(rig.cached().len(), 3);

    let rig = Rig::serving(|nvidia| {
        let hold = Some(("Driver RIM Signer", CertificateStatus::OnHold));
        [nvidia.rim_documents(nvidia.rims()), nvidia.ocsp_documents(Dates::current(), hold)]
            .concat()
    });
    unproven(rig.fetch(), "revocation", "for the driver RIM, the certificate");

    let rig = Rig::serving(|nvidia| nvidia.rim_documents(nvidia.rims()));
    failed(rig.fetch(), "vendor", "404");

    let rig = Rig::serving(Nvidia::documents);
    let mut report = honest();
    report.measurements[30][0] ^= 1;
    refused(rig.judge(&report, &["--fetch"]), "measurements", "index 30");
}

#[test]
fn a_service_that_is_down_gives_no_verdict_and_none_is_asked_about_a_forgery() {
    let rig = Rig::serving(|nvidia| {
        let page = |it| Document { body: b"<html>Sign in</html>".into(), ..it };
        nvidia.documents().into_iter().map(page).collect()
    });
    rig.fetch().fails(3, &["cannot be checked", "the service's answer for the RIM is unreadable"]);

    let hangs_up = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", hangs_up.local_addr().unwrap());
    let server = std::thread::spawn(move || drop(hangs_up.accept()));
    let command = rig.scratch.command(&Rig::arguments(&["--report", "report", "--fetch"]), &url);
    Ran::of(command, b"").fails(3, &["cannot reach"]);
    server.join().unwrap();

    let before = rig.asked();
    rig.scratch.write("report", Nvidia::generate().evidence(&honest()).to_string());
    unproven(rig.run(&["--json", "--report", "report", "--fetch"]), "root", "do not end at");
    assert_eq!(rig.asked(), before);
}

#[test]
fn live_evidence_needs_all_its_collateral_which_then_repeats_the_verdict_offline() {
    let rig = Rig::serving(Nvidia::documents);
    let root = evidence::saved::root(rig.nvidia.root().as_bytes()).unwrap();
    let gpus = saved::evidence(rig.nvidia.evidence(&honest()).to_string().as_bytes()).unwrap();
    let exhibit = Exhibit::live(&gpus[0], Hex(NONCE), Some(&root));
    let url = rig.scratch.service.url();
    let nvidia_rim = Some(format!("{url}/v1/rim/"));
    let sources = Sources { nvidia_rim, nvidia_ocsp: Some(url), ..Sources::default() };

    let nothing = Collateral::default();
    let fetched = runtime().block_on(sendable(sources.appraise_gpu(&exhibit, &nothing, None)));
    assert!(fetched.accepted(), "{}", fetched.checks.failures());
    let whole = fetched.collateral;
    assert!(exhibit.appraise(&whole, now()).accepted());
    for lacking in [
        Collateral { driver_rim: None, ..whole.clone() },
        Collateral { vbios_rim: None, ..whole.clone() },
        Collateral { ocsp: Vec::new(), ..whole.clone() },
    ] {
        assert!(!exhibit.appraise(&lacking, now()).accepted());
    }
}

/// The broker awaits it in a task.
fn sendable<T: Send>(future: T) -> T {
    future
}
