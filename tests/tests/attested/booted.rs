//! A test boot sends prompts only to the key that a provider's evidence names.

use anchorite_audit::record::Event;
use anchorite_auditor::export::Line;
use anchorite_client::coverage::Coverage;
use anchorite_tests::office::{Office, SECRET};
use anchorite_tests::provider::{Fault, Layout, Provider};
use anchorite_tests::{Ran, assert_has, eventually};
use serde_json::Value;

use crate::{Scene, prompt};

const CELL: &str = "agent";

#[test]
fn a_changed_key_measurement_nonce_or_gpu_report_sends_no_prompt() {
    let scene = Scene::new();
    let office = &scene.office;
    let tinfoil = scene.provider("tinfoil", Layout::Tinfoil, "secret = 'key'");
    let near = scene.provider("near", Layout::Near, "");
    let brief = scene.provider("brief", Layout::EarlierTinfoil, "attested_seconds = 10");
    for (name, provider) in [("tinfoil", &tinfoil), ("near", &near), ("brief", &brief)] {
        scene.pin(name, provider, &[]).ok();
    }
    office.add_courier(&["tool.invoke=tinfoil", "tool.invoke=near", "tool.invoke=brief"]);
    let booted = office.boot();
    office.project.anchorite(&["cell", "new", CELL, "--tokens", "1000000"]).ok();

    nothing_goes_to_a_provider_at_fault(office, "tinfoil", &tinfoil);
    nothing_goes_to_a_provider_at_fault(office, "near", &near);
    assert_eq!(office.cell(CELL)["tokens"]["used"], 0);
    assert!(office.events("outcome").iter().all(|it| it["outcome"] == "not_sent"));

    let sent = [
        a_restarted_provider_is_attested_again(office, "tinfoil", &tinfoil),
        a_restarted_provider_is_attested_again(office, "near", &near),
        a_key_ends_with_its_term_on_open_connections_too(office, &brief),
    ];
    let export = office.project.anchorite(&["audit", "export"]).ok();
    the_log_says_which_evidence_covered_each_prompt(office, &export, sent);
    a_log_that_misstates_its_evidence_is_refused(&export);
    let said = booted.stop().err;
    assert_has(&said, &["is not attested: measurement: unlike in the nearest pin"]);
    assert_has(&said, &["warning: of localhost:", "can forge evidence"]);
}

fn nothing_goes_to_a_provider_at_fault(office: &Office, model: &str, provider: &Provider) {
    for (fault, cause) in [
        (Fault::Measurement, "is not a pinned one"),
        (Fault::Replay, "answers another nonce"),
        (Fault::RelabelledReplay, "did not sign for the keys, nonce"),
        (Fault::Relay, "is for another TLS key"),
        (Fault::RelabelledRelay, "did not sign for the keys, nonce"),
        (Fault::GpuReport, "its GPUs"),
        (Fault::Silent, "cannot get its evidence"),
        // This comes last, since the broker is content and gives the guest a key.
        (Fault::Swap, "its TLS key is not the one that its evidence names"),
    ] {
        provider.commit(Some(fault));
        prompt(office, CELL, model).fails(1, &["nothing was sent", cause]);
        assert!(provider.prompts().is_empty(), "{model}, {fault:?}");
    }
    provider.commit(None);
}

/// The swap has left it with a new key. Returns how many prompts were sent.
fn a_restarted_provider_is_attested_again(
    office: &Office,
    model: &str,
    provider: &Provider,
) -> usize {
    let answer = || Some(prompt(office, CELL, model)).filter(|ran| ran.status == Some(0));
    assert_has(&eventually("its new key is attested", answer).out, &["Hello."]);
    let requests = Vec::from_iter(provider.servers.iter().flat_map(|server| server.take()));
    let (prompts, others): (Vec<_>, Vec<_>) = requests.iter().partition(|it| it.method == "POST");
    assert!(others.iter().all(|request| !request.headers.contains_key("authorization")));
    let credential = (model == "tinfoil").then(|| format!("Bearer {SECRET}"));
    assert_eq!(prompts.len(), 1);
    assert_eq!(prompts[0].headers.get("authorization"), credential.as_ref());

    // The key serves again with no new evidence.
    prompt(office, CELL, model).ok();
    assert_eq!(provider.servers.iter().flat_map(|server| server.take()).count(), 1);
    2
}

/// Returns how many prompts were sent.
fn a_key_ends_with_its_term_on_open_connections_too(office: &Office, provider: &Provider) -> usize {
    let [old, new] = &provider.servers;
    prompt(office, CELL, "brief").ok();
    let mut sent = provider.prompts().len();

    // Calls keep the connection to the old server open, until new evidence names the new one's key.
    provider.lead_to(1);
    let at_new = eventually("the key is renewed", || {
        old.take();
        sent += usize::from(prompt(office, CELL, "brief").status == Some(0));
        Some(new.take()).filter(|requests| !requests.is_empty())
    });
    assert_eq!(Vec::from_iter(at_new.iter().map(|it| &*it.method)), ["GET", "POST"]);
    assert!(old.take().is_empty());

    provider.commit(Some(Fault::Measurement));
    let refused = eventually("the key ends", || {
        provider.prompts();
        let ran = prompt(office, CELL, "brief");
        sent += usize::from(ran.status == Some(0));
        (ran.status != Some(0)).then_some(ran)
    });
    refused.fails(1, &["nothing was sent", "is not a pinned one", "anchorite attest check brief"]);
    assert!(provider.prompts().is_empty());
    sent
}

fn the_log_says_which_evidence_covered_each_prompt(
    office: &Office,
    export: &str,
    sent: [usize; 3],
) {
    // An auditor has neither the cache nor the makers' services.
    let verify = |more: &[&str]| {
        let mut command = office.project.command(&[&["audit", "verify", "-"], more].concat());
        command.env("XDG_CACHE_HOME", office.project.root.join("empty"));
        Ran::of(command, export.as_bytes())
    };
    let report = verify(&["--json"]).json();
    let evidence = report["attested"].as_array().unwrap_or_else(|| panic!("{report}"));
    let covered = ["tinfoil", "near", "brief"].map(|name| {
        let its = evidence.iter().filter(|it| it["server"] == name);
        its.map(|it| it["requests"].as_array().unwrap().len()).sum::<usize>()
    });
    assert_eq!(covered, sent);
    assert!(evidence.iter().all(|it| it["gpus"] == 1));
    assert_has(
        &verify(&[]).ok(),
        &["\"near\" is attested (near)", "requests covered: 2", "can forge evidence"],
    );

    let last = evidence.iter().rfind(|it| it["server"] == "near").unwrap();
    let (nonce, call) = (&last["nonce"].as_str().unwrap()[..16], &last["requests"][0]["call"]);
    let story = office.project.anchorite(&["audit", "show", "--cell", CELL]).ok();
    assert_has(&story, &[&format!("call {call}: evidence {nonce} covers the request to near")]);
}

/// Only a VM could sign such a log, so the check is given its lines with no signatures.
fn a_log_that_misstates_its_evidence_is_refused(export: &str) {
    let problem = |change: &dyn Fn(&mut Event)| {
        let mut coverage = Coverage::default();
        for line in export.lines().filter(|line| line.starts_with(r#"{"entry""#)) {
            let mut line: Line = serde_json::from_str(line).unwrap();
            if let Line::Entry { record, .. } = &mut line {
                change(&mut record.event);
            }
            coverage.line(&line);
        }
        coverage.finish().err().map(|problem| problem.to_string()).unwrap_or_default()
    };
    let with_key = |change: fn(&mut anchorite_wire::attested::AttestedKey)| {
        problem(&|event| {
            if let Event::Attested { key, .. } = event {
                change(key);
            }
        })
    };
    assert_eq!(problem(&|_| ()), "");
    assert_has(&with_key(|key| key.tls_key.0[0] ^= 1), &["does not pass: connection"]);
    assert_has(&with_key(|key| key.nonce.0[0] ^= 1), &["does not pass: nonce"]);
    assert_has(&with_key(|key| key.collateral.clear()), &["does not pass"]);
    let other_pins = with_key(|key| {
        let mut pins: Value = serde_json::from_str(&key.pins).unwrap();
        pins["releases"][0]["measurement"] = "00".into();
        key.pins = pins.to_string();
    });
    assert_has(&other_pins, &["does not pass: measurement"]);
    let other_evidence = problem(&|event| {
        if let Event::Covered { nonce, .. } = event {
            nonce.0[0] ^= 1;
        }
    });
    assert_has(&other_evidence, &["names evidence that this boot has not logged"]);
    let other_request = problem(&|event| {
        if let Event::Covered { intent, .. } = event {
            intent.0[0] ^= 1;
        }
    });
    assert_has(&other_request, &["a request that no evidence covered"]);
}
