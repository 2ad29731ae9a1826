//! An honest host: the guest boots, attests and serves, to those who pin it and its root.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anchorite_model::{Count, HYPERVISOR, Trick};
use anchorite_tests::tee::{Deployment, Host, INSTANCE, PINS, model};
use anchorite_tests::{
    Background, Project, Ran, anchorite, assert_has, eventually, is_alive, python_tool, repository,
};
use anchorite_wire::policy::Tee;
use serde_json::{Value, json};

use crate::impostors::Asker;
use crate::{echo, failed_checks, on_both};

on_both!(
    the_guest_boots_attests_and_serves_mcp_calls,
    a_changed_tool_gives_a_refused_connection,
    a_flood_of_evidence_requests_starves_neither_calls_nor_verifiers,
);

fn the_guest_boots_attests_and_serves_mcp_calls(tee: Tee) {
    let deployment = Deployment::starter(tee);
    let host = &deployment.host;
    let vm = deployment.launch(&[]);
    let pins: Value = serde_json::from_str(&host.project.read(PINS)).unwrap();
    let verify = deployment.anchorite(&vm, &["verify", "--json"]);
    assert_has(&verify.err, &["warning", "root"]);
    let verdict = verify.json();
    assert_eq!(
        json!([verdict["attested"], verdict["tee"], verdict["instance"], verdict["release"]]),
        json!([true, tee, INSTANCE, pins["releases"][0]["digest"]]),
        "{verify:#?}"
    );

    let cell = deployment.new_cell(&vm, "agent");
    let mut proxy = Background::start(host.command(&[
        "connect",
        "--json",
        "--listen",
        "127.0.0.1:0",
        "--cell",
        &cell,
    ]));
    let mut python = Command::new(python_tool("python"));
    python.arg(repository().join("tests/python/client.py")).env("NO_PROXY", "*");
    python.args(["auto", proxy.next_json()["url"].as_str().unwrap()]);
    let text = "naïve \"quotes\"\n🦀";
    let calls = serde_json::json!([{ "name": "echo", "arguments": { "text": text } }]).to_string();
    let seen: Value = serde_json::from_str(&Ran::of(python, calls.as_bytes()).ok()).unwrap();
    assert_eq!(seen["results"][0]["content"][0]["text"], text);
    assert!(seen["results"][0]["_meta"]["anchorite/receipt"]["signature"].is_string());

    // The host sees frames, and nothing that is in them.
    let secret = "for the guest's eyes only";
    let mac = [0x52, 0x54, 0, 0x12, 0x34, 0x56];
    assert_has(&echo(&deployment, &cell, secret, &[]).ok(), &[secret]);
    let shared = vm.ram.shared();
    let shows = |bytes: &[u8]| shared.windows(bytes.len()).any(|window| window == bytes);
    assert!(shows(&mac) && !shows(secret.as_bytes()) && shared.len() < 6 << 20);

    // A text goes in once and out once, and to the broker as the retained arguments and result.
    let before = vm.ram.copied_bytes();
    echo(&deployment, &cell, &"x".repeat(100_000), &[]).ok();
    let copied = vm.ram.copied_bytes() - before;
    assert!((400_000..600_000).contains(&copied), "{copied}");

    let export = deployment.anchorite(&vm, &["audit", "export"]).ok();
    let audit =
        |pins| Ran::of(host.command(&["audit", "verify", "-", "--pins", pins]), export.as_bytes());
    audit(PINS).ok();

    // The model's root is trusted only by those who are handed it.
    let mut rootless = pins;
    rootless.as_object_mut().unwrap().remove("hardware").unwrap();
    host.project.write("rootless.json", rootless.to_string());
    let verify = host.anchorite(&["verify", &vm.url, "--pins", "rootless.json", "--json"]);
    assert_eq!(failed_checks(verify), ["root"]);
    echo(&deployment, &cell, "x", &["--pins", "rootless.json"]).fails(1, &["root"]);
    audit("rootless.json").fails(1, &["root"]);

    let threads = std::fs::read_dir(format!("/proc/{}/task", vm.pid)).unwrap().flatten();
    let children = threads.map(|thread| std::fs::read_to_string(thread.path().join("children")));
    let emulator = children.flatten().collect::<String>().trim().parse().unwrap();
    vm.stop().ok();
    eventually("the emulator ends with the model", || (!is_alive(emulator)).then_some(()));
}

fn a_changed_tool_gives_a_refused_connection(tee: Tee) {
    let mut deployment = Deployment::starter(tee);
    let project = &deployment.host.project;
    project.write("reviewed.json", project.read(PINS));
    let mut tool = std::fs::read(project.root.join("tools/echo.wasm")).unwrap();
    // A custom section, which changes nothing that the tool does.
    tool.extend([0, 2, 1, b'x']);
    project.write("tools/echo.wasm", tool);
    project.anchorite(&["tool", "sign", "echo"]).ok();
    deployment.layout = deployment.host.build()["layout"].as_str().unwrap().into();
    let differs = if tee == Tee::Snp { "measurement" } else { "RTMR1" };
    Ran::of(deployment.launch_command(&[]), b"").fails(1, &["the broker refuses this VM", differs]);

    // An owner who accepts the change does not accept it for the clients.
    deployment.host.measure();
    let vm = deployment.launch(&[]);
    let cell = deployment.new_cell(&vm, "agent");
    echo(&deployment, &cell, "x", &["--pins", "reviewed.json"]).fails(1, &[differs]);
    let verify =
        deployment.host.anchorite(&["verify", &vm.url, "--pins", "reviewed.json", "--json"]);
    assert_eq!(failed_checks(verify), ["measurement"]);
    echo(&deployment, &cell, "x", &[]).ok();
}

fn a_flood_of_evidence_requests_starves_neither_calls_nor_verifiers(tee: Tee) {
    const ASKERS: u64 = 32;
    let deployment = Deployment::starter(tee);
    let vm = deployment.launch(&[Trick::Throttle]);
    let cell = deployment.new_cell(&vm, "agent");
    let answers = Arc::new(AtomicU64::new(0));
    let before = vm.ram.count(Count::EvidenceRequests);

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let askers = Vec::from_iter((0..ASKERS).map(|_| {
        let url = vm.url.clone();
        let answers = answers.clone();
        runtime.spawn(async move {
            let mut asker = Asker::connect(&url).await;
            loop {
                asker.get(&format!("/attestation?nonce={}", "00".repeat(32))).await;
                answers.fetch_add(1, Ordering::Relaxed);
            }
        })
    }));
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let flood = std::thread::spawn(move || {
        _ = runtime.block_on(stopped);
        askers.iter().all(|asker| !asker.is_finished())
    });
    let answered = || answers.load(Ordering::Relaxed);
    eventually("the flood is under way", || (answered() > ASKERS).then_some(()));
    for _ in 0..2 {
        echo(&deployment, &cell, "still here", &[]).ok();
        deployment.anchorite(&vm, &["verify"]).ok();
    }
    drop(stop);
    assert!(flood.join().unwrap(), "the flood let up");
    // Those who wait share a report. A throttled SEV-SNP report takes three requests.
    let requests = vm.ram.count(Count::EvidenceRequests) - before;
    let reports = if tee == Tee::Snp { requests / 3 } else { requests };
    assert!(reports < answered(), "{reports} reports gave {} answers", answered());
}

#[test]
fn a_release_contains_none_of_the_model() {
    let host = Host::new(Project::starter(), Tee::Snp);
    let built = host.build();
    host.project.write("hypervisor", HYPERVISOR);
    // From the hypervisor, the host part, the test root and the crate's name.
    let marks =
        ["validated twice", "ANCHORITE_MODEL", "Anchorite platform model", "anchorite-model"];
    let has = |path: &dyn AsRef<std::ffi::OsStr>, marks: &[&str]| {
        let mut grep = Command::new("grep");
        grep.args(["-rqF", &marks.join("\n")]).arg(path).current_dir(&host.project.root);
        Ran::of(grep, b"").status.unwrap()
    };
    assert_eq!(has(&"hypervisor", &marks), 0);
    marks.iter().for_each(|mark| assert_eq!(has(&model(), &[mark]), 0, "{mark}"));
    // The layout has the boot file, the firmware and the bill of materials.
    assert_eq!(has(&built["layout"].as_str().unwrap(), &["anchorite-gateway"]), 0);
    assert_eq!(has(&built["layout"].as_str().unwrap(), &marks), 1);
    assert_eq!(has(&anchorite(), &marks), 1);
}
