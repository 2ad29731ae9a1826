//! `attest pin`, `attest check` and `evidence provider`, with no VM.

use std::net::TcpListener;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anchorite_model::vendor::Service;
use anchorite_tests::office::{PUBLIC, parse};
use anchorite_tests::provider::{Fault, Layout};
use anchorite_tests::{Ran, assert_has};
use anchorite_wire::fixed::Hex;
use serde_json::{Value, json};

use crate::Scene;

#[test]
fn each_fault_of_a_provider_is_named_and_none_is_pinned() {
    let scene = Scene::new();
    let project = &scene.office.project;
    for (name, layout, register) in [
        ("a", Layout::Tinfoil, "measurement"),
        ("b", Layout::EarlierTinfoil, "rtmr2"),
        ("c", Layout::Near, "compose_hash"),
    ] {
        let provider = scene.provider(name, layout, "");
        let check = || project.anchorite(&["attest", "check", name]);
        provider.commit(Some(Fault::Relay));
        scene.pin(name, &provider, &[]).fails(1, &["as if its evidence were relayed"]);
        check().fails(2, &["it has no pins", &format!("anchorite attest pin {name}")]);
        provider.commit(None);
        assert_has(&scene.pin(name, &provider, &[]).ok(), &[register, "6060", "Pinned in"]);
        check().ok();
        assert_has(&project.anchorite(&["explain"]).ok(), &[", attested: "]);

        for (fault, status, words) in [
            (Fault::Measurement, 1, &*format!("{register} is baba")),
            (Fault::Replay, 1, "nonce: it answers another nonce"),
            (Fault::RelabelledReplay, 1, "binding: "),
            (Fault::RelabelledRelay, 1, "binding: "),
            (Fault::Debug, 1, "debug: "),
            (Fault::GpuReport, 1, "for GPU 1, signature"),
            (Fault::GpuFirmware, 1, "for GPU 1, measurements"),
            (Fault::GpuReplay, 1, "for GPU 1, nonce"),
            (Fault::NoGpu, 1, "evidence of 0, and the pins ask for 1"),
            (Fault::Silent, 3, "answered 404"),
        ] {
            provider.commit(Some(fault));
            check().fails(status, &[words]);
        }

        // A provider's upgrade is pinned beside the release before it.
        provider.commit(Some(Fault::Measurement));
        project.anchorite(&["attest", "pin", name, "--add"]).ok();
        check().ok();
        provider.commit(None);
        check().ok();
    }
}

#[test]
fn a_saved_document_is_held_to_its_nonce_its_pins_and_the_bytes_that_were_signed() {
    let scene = Scene::new();
    let project = &scene.office.project;
    let provider = scene.provider("m", Layout::Near, "");
    let nonce =
        scene.pin("m", &provider, &["--save", "saved.json", "--json"]).json()["nonce"].clone();
    let check = |document: &Value, more: &[&str]| {
        project.write("changed.json", document.to_string());
        let arguments =
            ["evidence", "provider", "--document", "changed.json", "--pins", "attested/m.json"];
        project.anchorite(&[&arguments[..], more].concat())
    };
    let saved = parse(project.read("saved.json"));
    assert_has(&check(&saved, &["--fetch"]).ok(), &["may be of any age", "Accepted."]);
    check(&saved, &["--fetch", "--nonce", nonce.as_str().unwrap()]).ok();
    check(&saved, &["--fetch", "--nonce", &"00".repeat(32)]).fails(1, &["another nonce"]);
    check(&saved, &[]).fails(2, &["give --collateral or --fetch"]);

    // Other software cannot claim the pinned compose file, whatever digest its log gives.
    let other = |fault| scene.makers.document(Layout::Near, Hex([1; 32]), Hex([2; 32]), fault);
    let mut claiming = other(Some(Fault::Measurement));
    claiming["event_log"][1]["event_payload"] = "60".repeat(32).into();
    check(&claiming, &["--fetch"]).fails(1, &["does not replay to the quote's RTMR3"]);
    let mut renamed = other(None);
    renamed["event_log"][2]["event"] = "instance-id:".into();
    check(&renamed, &["--fetch"]).fails(2, &["event_log is missing or malformed"]);

    // One GPU does not count twice.
    let mut twice = other(None);
    let answers =
        [twice.clone(), other(None)].map(|it| parse(it["nvidia_payload"].as_str().unwrap().into()));
    twice["nvidia_payload"] = json!(answers);
    project.edit("attested/m.json", r#""gpus": 1"#, r#""gpus": 2"#);
    check(&twice, &["--fetch"]).fails(1, &["evidence of 1, and the pins ask for 2"]);

    let before_nonces =
        json!({ "format": "https://tinfoil.sh/predicate/sev-snp-guest/v2", "body": "" });
    check(&before_nonces, &[]).fails(2, &["has no nonce"]);
    check(&json!({ "gateway_attestation": {} }), &[]).fails(2, &["NEAR AI's gateway"]);
    check(&json!({}), &[]).fails(2, &["neither Tinfoil's document nor NEAR AI's"]);
}

#[test]
fn the_hash_of_gpus_does_not_pass_for_that_of_switches() {
    let scene = Scene::new();
    let project = &scene.office.project;
    let roots = scene.makers.roots(project, Layout::EarlierTinfoil);
    let check = |document: &Value| {
        project.write("saved.json", document.to_string());
        let arguments = ["evidence", "provider", "--document", "saved.json", "--fetch"];
        project.anchorite(&[&arguments[..], &roots].concat())
    };
    let mut document = scene.makers.document(
        Layout::EarlierTinfoil,
        Hex([1; 32]),
        Hex([2; 32]),
        Some(Fault::GpuFirmware),
    );
    check(&document).fails(1, &["for GPU 1, measurements"]);
    document["gpu"].take();
    let listed = &mut document["report_data"];
    listed["nvswitch_evidence_hash"] = listed["gpu_evidence_hash"].take();
    check(&document).fails(2, &["switches and no GPU"]);
}

/// It would fail `audit verify` for as long as the log is kept.
#[test]
fn no_key_is_given_on_collateral_that_expires_during_the_check() {
    let scene = Scene::new();
    let provider = scene.provider("m", Layout::Tinfoil, "");
    scene.pin("m", &provider, &[]).ok();
    let has_nothing = Service::start(Vec::new()).unwrap();
    let check = |delay| {
        let mut command = scene.office.project.command(&["attest", "check", "m"]);
        command.env("ANCHORITE_AMD_KDS", has_nothing.url());
        command.env("ANCHORITE_NVIDIA_RIM", scene.makers.slow_url(Duration::from_secs(delay)));
        Ran::of(command, b"")
    };
    check(0).ok();
    provider.commit(Some(Fault::BriefList));
    let ran = check(4);
    // On a slow machine the list has expired before it is first read, and AMD is asked for another.
    if has_nothing.requests().is_empty() {
        ran.fails(3, &["would not pass an audit", "expired"]);
    } else {
        assert_ne!(ran.status, Some(0), "{ran:?}");
    }
}

#[test]
fn a_service_that_is_down_is_not_waited_for_once_for_each_gpu() {
    let scene = Scene::new();
    let project = &scene.office.project;
    let answer = |nonce| scene.makers.document(Layout::Near, Hex([nonce; 32]), Hex([2; 32]), None);
    let mut document = answer(1);
    document["nvidia_payload"] = json!([1, 2, 3].map(|it| answer(it)["nvidia_payload"].take()));
    project.write("saved.json", document.to_string());

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (note, connections) = mpsc::channel();
    thread::spawn(move || listener.incoming().try_for_each(|_closed_after| note.send(())));
    let mut command =
        project.command(&["evidence", "provider", "--document", "saved.json", "--fetch"]);
    command.args(scene.makers.roots(project, Layout::Near)).env("ANCHORITE_NVIDIA_RIM", url);
    Ran::of(command, b"").fails(3, &["cannot be checked", "for GPU 3"]);
    assert_eq!(connections.try_iter().count(), 1);
}

#[test]
fn pins_are_in_the_image_and_a_project_without_them_is_not_built() {
    let scene = Scene::new();
    let project = &scene.office.project;
    let provider = scene.provider("m", Layout::Tinfoil, "");
    project.anchorite(&["build"]).fails(2, &["\"m\" is to be attested", "anchorite attest pin m"]);
    // Without the test's root, the evidence is not AMD's.
    project.anchorite(&["attest", "pin", "m"]).fails(1, &["root"]);
    scene
        .pin("m", &provider, &["--min-tcb", "Genoa:snp=31"])
        .fails(1, &["snp is 30, below 31", "--min-tcb"]);
    scene.pin("m", &provider, &[]).ok();

    let policy = || anchorite_project::Project::load(&project.root).unwrap().policy();
    let pinned = policy().unwrap();
    let pins = project.read("attested/m.json");
    project.write("attested/m.json", pins.replace('\n', "\r\n"));
    assert!(policy().unwrap() == pinned);
    project.edit("attested/m.json", "6060", "6061");
    assert!(policy().unwrap() != pinned);

    for (member, value, words) in [
        ("releases", json!([]), "at least one release"),
        ("hardware", json!({}), "need a minimum_tcb"),
        ("version", json!(2), "have version 2"),
        ("gpu", json!(1), "unknown field"),
    ] {
        let mut changed = parse(pins.clone());
        changed[member] = value;
        project.write("attested/m.json", changed.to_string());
        assert_has(&format!("{:#}", policy().err().unwrap()), &[words]);
    }
    project.write("attested/m.json", pins);
    scene.office.declare(
        "models.n",
        &provider.url(),
        &format!("{PUBLIC}calls = 'allow'\nattested_seconds = 60"),
    );
    assert_has(&format!("{:#}", policy().err().unwrap()), &["attested_seconds has no meaning"]);
}
