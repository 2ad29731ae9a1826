//! What `anchorite connect` demands of its client, and of the VM.

use anchorite_tests::{Project, Ran, assert_has};
use serde_json::{Value, json};

use crate::protocol::Http;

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
    let answer = |line: &str| {
        serde_json::from_str::<Value>(line)
            .map(|reply| format!("{} {}", reply["id"], reply["error"]["code"]))
    };
    let mut answers = ran.out.lines().map(answer).collect::<Result<Vec<_>, _>>().unwrap();
    answers.sort();
    assert_eq!(answers, ["1 null", "2 null", "3 -32600", "null -32700"]);

    // Each request of a batch is answered: though one is cancelled, and if the whole is refused.
    let cancel = json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 1 } });
    let input = format!("[{},{}]\n{cancel}\n[{huge},{}]\n", ping(1), ping(2), ping(4));
    let ran = Ran::of(elsewhere(&["connect"]), input.as_bytes());
    let batches = ran.out.lines().map(|line| serde_json::from_str::<Vec<Value>>(line).unwrap());
    let mut ids = Vec::from_iter(batches.flatten().map(|reply| reply["id"].to_string()));
    ids.sort();
    assert_eq!(ids, ["1", "2", "3", "4"]);

    // A file for input, with a line that is too long to keep, and a notification that the VM refuses.
    let meta = json!({ "io.modelcontextprotocol/protocolVersion": "1999-01-01" });
    let refused =
        json!({ "jsonrpc": "2.0", "method": "notifications/x", "params": { "_meta": meta } });
    project.write("input", format!("{}\n{refused}\n{}\n", "x".repeat(70 << 20), ping(1)));
    let input = std::fs::File::open(project.root.join("input")).unwrap();
    let out = String::from_utf8(elsewhere(&["connect"]).stdin(input).output().unwrap().stdout);
    let out = out.unwrap();
    assert_eq!(Vec::from_iter(out.lines().flat_map(answer)), ["null -32600", "1 null"]);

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

    project.anchorite(&["call", "ecko"]).fails(1, &["help: it has echo, post_note, read_record"]);
    let records = project.log().len();
    project
        .anchorite(&["call", "echo", r#"{"text":"x"}"#, "--cell", &file, "--pins", "other.json"])
        .fails(1, &["pinned broker"]);
    assert_eq!(project.log().len(), records);
    booted.stop().ok();
    project.anchorite(&["call", "echo", r#"{"text":"x"}"#]).fails(3, &["anchorite run"]);
}
