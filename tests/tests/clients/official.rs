//! The official clients for Python, TypeScript and Rust, in both eras and on both transports.

use std::process::Command;

use anchorite_tests::office::{parse, python};
use anchorite_tests::{Project, Ran, anchorite, assert_has, repository};
use serde_json::{Value, json};

use crate::{listen, node};

const LEGACY: (&str, &str) = ("legacy", "2025-11-25");
const AUTO: (&str, &str) = ("auto", "2026-07-28");

#[test]
fn the_official_python_client_works() {
    works(|| python("tests/python/client.py"), &[LEGACY, AUTO]);
}

#[test]
fn both_official_typescript_clients_work() {
    works(|| node("client.ts"), &[("sdk", LEGACY.1), LEGACY, AUTO]);
}

#[test]
fn the_official_rust_client_works() {
    let (mut cargo, target) = (Command::new(env!("CARGO")), repository().join("target"));
    cargo.args(["build", "--locked", "--target-dir"]).arg(&target);
    // A cold build can outlast the harness's patience.
    let built = cargo.current_dir(repository().join("tests/rmcp")).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    works(|| Command::new(target.join("debug/rmcp-client")), &[LEGACY, AUTO]);
}

/// `client` takes a mode, then a URL or a command. Each mode comes with the revision that it must reach.
fn works(client: impl Fn() -> Command, modes: &[(&str, &str)]) {
    let project = Project::starter();
    let _booted = project.boot();
    // Longer than any pipe or buffer on its way.
    let text = "naïve \"quotes\"\n🦀".repeat(16 << 10);
    let calls = json!([
        { "name": "echo", "arguments": { "text": text } },
        { "name": "echo", "arguments": { "text": 7 } },
        { "name": "post_note", "arguments": { "text": "before" } },
        { "name": "read_record", "arguments": { "id": "1" } },
        { "name": "post_note", "arguments": { "text": "after" } },
    ]);
    let program = anchorite().display().to_string();
    for &(mode, revision) in modes {
        let (_proxy, url) = listen(&project, &format!("http-{mode}"));
        let cell = format!("stdio-{mode}");
        for server in [&[&program, "connect", "--cell", &cell][..], &[&url]] {
            let mut client = client();
            client.arg(mode).args(server).current_dir(&project.root).env("NO_PROXY", "*");
            let seen = parse(Ran::of(client, calls.to_string().as_bytes()).ok());
            let case = format!("{mode} {server:?}");

            assert_eq!(seen["revision"], revision, "{case}");
            let tools =
                json!(["echo", "post_note", "read_record", "anchorite_status", "anchorite_result"]);
            assert_eq!(seen["tools"], tools, "{case}");
            assert_eq!(seen["errors"][0], Value::Null, "{case}");
            let results = seen["results"].as_array().unwrap();
            let failed = Vec::from_iter(results.iter().map(|result| &result["isError"]));
            assert_eq!(failed, [false, true, false, false, true], "{case}");
            let said = |call: usize| results[call]["content"][0]["text"].as_str().unwrap();
            assert!(said(0) == text, "{case}");
            assert_has(said(4), &["PUBLIC", "CONFIDENTIAL", "records/1"]);
            for result in results {
                assert!(result["_meta"]["anchorite/receipt"]["signature"].is_string(), "{case}");
            }
        }
    }
}
