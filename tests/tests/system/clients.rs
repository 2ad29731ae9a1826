//! MCP clients that know nothing of Anchorite, through `anchorite connect`.

use std::process::Command;

use anchorite_tests::{Project, Ran, anchorite, assert_has, python_tool, repository};
use serde_json::json;

use crate::protocol::Http;

#[test]
fn the_official_python_client_lists_and_calls_tools_in_both_eras_on_both_transports() {
    let project = Project::starter();
    let _booted = project.boot();
    for (mode, revision) in [("auto", "2026-07-28"), ("legacy", "2025-11-25")] {
        let mut proxy = project.start(&[
            "connect",
            "--json",
            "--listen",
            "127.0.0.1:0",
            "--cell",
            &format!("http-{mode}"),
        ]);
        let http = vec![proxy.next_json()["url"].as_str().unwrap().to_owned()];
        let stdio = vec![
            anchorite().display().to_string(),
            "connect".into(),
            "--cell".into(),
            format!("stdio-{mode}"),
        ];
        for server in [stdio, http] {
            let mut python = Command::new(python_tool("python"));
            python
                .arg(repository().join("tests/python/client.py"))
                .arg(mode)
                .args(&server)
                .current_dir(&project.root);
            python.env("NO_PROXY", "*");
            let seen: serde_json::Value = serde_json::from_str(&Ran::of(python, b"").ok()).unwrap();

            assert_eq!(seen["revision"], revision);
            assert_eq!(
                seen["tools"],
                json!(["echo", "post_note", "read_record", "anchorite_status"])
            );
            let results = seen["results"].as_array().unwrap();
            assert_eq!(
                Vec::from_iter(results.iter().map(|result| &result["failed"])),
                [false, true, false, false, true]
            );
            assert_eq!(results[0]["text"], "naïve \"quotes\"\n🦀");
            assert_has(
                results[4]["text"].as_str().unwrap(),
                &["PUBLIC", "CONFIDENTIAL", "records/1"],
            );
            assert!(
                results
                    .iter()
                    .all(|result| result["meta"]["anchorite/receipt"]["signature"].is_string())
            );
        }
    }
}

#[test]
fn the_proxies_guard_their_side_and_need_only_a_cell_file() {
    let project = Project::starter();
    let _booted = project.boot();
    let file = project.json(&["cell", "new", "remote"])["file"].as_str().unwrap().to_owned();
    let elsewhere = |arguments: &[&str]| {
        let mut command = project.command(&[arguments, &["--cell", &file]].concat());
        command.current_dir("/");
        command
    };

    let ping = |id: u8| json!({ "jsonrpc": "2.0", "id": id, "method": "ping" }).to_string();
    let huge = json!({ "jsonrpc": "2.0", "id": 3, "method": "tools/call", "params": { "name": "echo", "arguments": { "text": "x".repeat(3 << 20) } } });
    let ran = Ran::of(
        elsewhere(&["connect"]),
        format!("\u{feff}{}\r\n\r\n{{oops\n{huge}\n{}", ping(1), ping(2)).as_bytes(),
    );
    assert_has(&ran.err, &["nothing is confidential"]);
    let answer = |line| {
        serde_json::from_str::<serde_json::Value>(line)
            .map(|reply| format!("{} {}", reply["id"], reply["error"]["code"]))
    };
    let mut answers = ran.out.lines().map(answer).collect::<Result<Vec<_>, _>>().unwrap();
    answers.sort();
    assert_eq!(answers, ["1 null", "2 null", "3 -32600", "null -32700"]);

    Ran::of(elsewhere(&["connect", "--listen", "0.0.0.0:0"]), b"").fails(2, &["loopback"]);
    let mut proxy =
        anchorite_tests::Background::start(elsewhere(&["connect", "--json", "--listen", "0"]));
    let url = proxy.next_json()["url"].as_str().unwrap().to_owned();
    let status = |url: &str, headers: &[&str]| Http::post(url, headers, &ping(1)).status;
    assert_eq!(status(&url, &["Origin: http://localhost:3000"]), 200);
    assert_eq!(status(&url, &["Origin: http://localhost.example"]), 403);
    assert_eq!(status(&url, &["Host: rebound.example"]), 403);
    assert_eq!(status(&url.replace("/mcp", "0/mcp"), &[]), 404);
    assert_eq!(Http::get(&url).status, 405);
}

#[test]
fn a_client_sends_nothing_to_a_vm_that_its_pins_do_not_name() {
    let (project, other) = (Project::starter(), Project::starter());
    let booted = project.boot();
    let file = project.json(&["cell", "new", "agent"])["file"].as_str().unwrap().to_owned();
    let stranger = other
        .read("anchorite.toml")
        .split('"')
        .find(|word| word.starts_with("ed25519:"))
        .unwrap()
        .parse()
        .unwrap();
    project.write("other.json", anchorite_measurement::pins::Pins::test_boot(stranger).to_json());

    let records = project.log().len();
    project
        .anchorite(&["call", "echo", r#"{"text":"x"}"#, "--cell", &file, "--pins", "other.json"])
        .fails(1, &["pinned broker"]);
    assert_eq!(project.log().len(), records);
    booted.stop().ok();
    project.anchorite(&["call", "echo", r#"{"text":"x"}"#]).fails(3, &["anchorite run"]);
}
