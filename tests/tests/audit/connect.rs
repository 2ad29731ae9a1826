//! `connect` checks and keeps receipts, outlives a restart of the VM, and prints its own configuration.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::process::Command;

use anchorite_audit::receipt::{ReceiptBatch, Salts};
use anchorite_audit::record::{End, Event, Record};
use anchorite_client::receipts::ReceiptFile;
use anchorite_client::{CellFile, Channel, Endpoint};
use anchorite_measurement::pins::Pins;
use anchorite_tests::{
    Background, Project, Ran, Signal, anchorite, assert_has, eventually, signal, stand_in,
};
use anchorite_tls::{Acceptor, HttpIo, Session};
use anchorite_wire::attestation::{Binding, Role};
use anchorite_wire::fixed::{Digest, Id, hash};
use anchorite_wire::keys::SecretKey;
use anchorite_wire::policy::Tee;
use http_body_util::{BodyExt as _, Full};
use hyper::body::Incoming;
use hyper::{Request, Response};
use serde_json::{Value, json};

use crate::{block_on, export, forge, records, verify};

fn call(id: u8, tool: &str, arguments: Value) -> String {
    json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": { "name": tool, "arguments": arguments } }).to_string()
}

fn curl(url: &str, body: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args([
        "--disable",
        "--silent",
        "--noproxy",
        "*",
        "--header",
        "Accept: text/event-stream",
        "--data-binary",
        body,
        url,
    ]);
    curl
}

fn post(url: &str, body: &str) -> String {
    Ran::of(curl(url, body), b"").ok()
}

fn waiting(project: &Project) -> String {
    eventually("an effect waits", || {
        project.json(&["approvals"])["approvals"][0]["id"].as_str().map(Into::into)
    })
}

#[test]
fn receipts_are_kept_across_a_restart_and_no_call_is_repeated() {
    let project = Project::starter();
    // Without this, a restart ends a call that waits.
    project.edit("anchorite.toml", "pending_seconds = 30", "");
    project.add_puppet(&["fs.write.irrev=notes"]);
    let booted = project.boot();
    let mut stdio = project.start(&["connect"]);
    let mut http = project.start(&["connect", "--listen", "0", "--json"]);
    let listening = http.next_json();
    let [url, file] = ["url", "receipts"].map(|name| listening[name].as_str().unwrap());
    assert_eq!(listening["openai_url"], url.replace("/mcp", "/v1"));
    let echo = call(1, "echo", json!({ "text": "MARKED" }));
    let write = call(2, "puppet", json!({ "script": "overwrite notes k v" }));

    for request in [&echo, &call(1, "missing", json!({})), &call(1, "echo", json!(null))] {
        stdio.send(request);
        assert_has(&stdio.next_json().to_string(), &["anchorite/receipt"]);
    }
    let batch = format!(
        r#"[{{"jsonrpc":"2.0","id":1,"method":"ping"}},{echo},{}]"#,
        call(1, "echo", json!({ "text": "2" }))
    );
    assert_eq!(post(url, &batch).matches("\"isError\":false").count(), 2);
    let streamed = Background::start(curl(url, &write));
    project.anchorite(&["approve", &waiting(&project)]).ok();
    assert_has(&streamed.finish().ok(), &["data: ", "\"isError\":false"]);

    // The VM dies under a call, and the next is made before it is back.
    stdio.send(&write);
    waiting(&project);
    let port = booted.url.rsplit(':').next().unwrap().to_owned();
    signal(booted.qemu_pid, Signal::KILL);
    booted.run.finish();
    let lost = stdio.next_json();
    assert_eq!(lost["id"], 2);
    assert_has(&lost.to_string(), &["What waited was not carried out"]);
    stdio.send(&echo);
    let mut run = project.start(&["run", "--json", "--port", &port]);
    run.next_json();
    assert_eq!(stdio.next_json()["result"]["content"][0]["text"], "MARKED");
    assert_has(&post(url, &echo), &["MARKED"]);

    let log = export(&project, "log.jsonl", &[]);
    assert_eq!(log.matches("\"waiting\"").count(), 2);
    let calls = records(&log)
        .into_iter()
        .flatten()
        .filter(|record| matches!(record.event, Event::Call { .. }));
    let verified = verify(&project, &["log.jsonl", "--receipts", file, "--json"]).json();
    assert_eq!(
        (calls.count(), &verified["receipts"], &verified["boots"]),
        (8, &json!(8), &json!(2))
    );
    assert_eq!(fs::metadata(project.root.join(file)).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!project.read(file).contains("MARKED"));

    // Each client's entry works from any folder.
    let entries = project.json(&["connect", "--print-config", "--receipts", "kept"]);
    let cursor =
        project.anchorite(&["connect", "--print-config", "cursor", "--receipts", "kept"]).ok();
    assert_eq!(serde_json::from_str::<Value>(&cursor).unwrap(), entries["cursor"]);
    for (client, key) in [
        ("claude-desktop", "mcpServers"),
        ("claude-code", "mcpServers"),
        ("cursor", "mcpServers"),
        ("vscode", "servers"),
    ] {
        let server = &entries[client][key]["anchorite"];
        let mut command = Command::new(server["command"].as_str().unwrap());
        command
            .args(server["args"].as_array().unwrap().iter().filter_map(Value::as_str))
            .current_dir("/")
            .env_clear();
        assert_has(&Ran::of(command, echo.as_bytes()).ok(), &["MARKED"]);
        // As a full disk would leave it.
        project.write("kept", project.read("kept") + r#"{"version":1,"rec"#);
    }
    export(&project, "log.jsonl", &[]);
    assert_eq!(
        verify(&project, &["log.jsonl", "--receipts", "kept", "--json"]).json()["receipts"],
        4
    );
    project
        .anchorite(&["connect", "--receipts", "anchorite.toml"])
        .fails(2, &["other than receipts"]);
}

#[test]
fn a_receipt_that_cannot_be_kept_fails_its_call_and_stops_the_next_until_it_is() {
    let project = Project::starter();
    let _booted = project.boot();
    project.anchorite(&["cell", "new", "agent", "--out", "agent.json"]).ok();
    fs::create_dir(project.root.join("agent.receipts.jsonl")).unwrap();
    project.anchorite(&["connect", "--cell", "agent.json"]).fails(2, &["cannot keep receipts"]);

    // The file is as large as this process may make one, as on a full disk.
    project.write("kept", format!("{{\"version\":1,\"record\":{}\n", " ".repeat(1 << 20)));
    let mut limited = Command::new("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 64; exec \"$@\"", "sh"]).arg(anchorite());
    limited.args(["connect", "--cell", "agent.json", "--receipts", "kept"]);
    limited.current_dir(&project.root);
    let mut stdio = Background::start(limited);
    let mut echo = || {
        stdio.send(&call(1, "echo", json!({ "text": "MARKED" })));
        stdio.next_json().to_string()
    };
    let first = echo();
    let second = echo();
    assert_has(&first, &["cannot keep a receipt in kept", "the call has run"]);
    assert_has(&second, &["cannot keep a receipt in kept", "was not sent"]);
    assert!(!first.contains("MARKED"));

    project.write("kept", "");
    assert_has(&echo(), &["MARKED"]);
    export(&project, "log.jsonl", &[]);
    let verified = verify(&project, &["log.jsonl", "--receipts", "kept", "--json"]).json();
    assert_eq!([&verified["calls"], &verified["receipts"]], [2, 2]);
}

#[test]
fn a_file_whose_first_receipt_is_torn_can_be_added_to() {
    let folder = tempfile::tempdir().unwrap();
    let opens = |text: &str| {
        let path = folder.path().join("kept");
        fs::write(&path, text).unwrap();
        ReceiptFile::open(&path).is_ok()
    };
    assert!(opens("{\"vers") && opens("{\"vers\n{\"version\":1,\"record\":{"));
    assert!(opens("\n{\"version\":1,\"record\":{") && !opens("\n\n[tools]"));
    assert!(!opens("{\n  \"version\": 1\n}") && !opens("{\"version\":1,\"key\":0}"));
}

#[test]
fn no_result_passes_with_a_receipt_that_is_missing_or_for_something_else() {
    let project = Project::starter();
    project.write("cell.json", CellFile::new("agent", lying_vm(|_| ())).unwrap().to_json());
    let mut stdio = project.start(&["connect", "--cell", "cell.json"]);
    let mut http = project.start(&["connect", "--cell", "cell.json", "--listen", "0", "--json"]);
    let listening = http.next_json();
    let [url, base] = ["url", "openai_url"].map(|name| listening[name].as_str().unwrap());

    for stream in [false, true] {
        for (lie, expected) in [
            ("truth", "RESULT"),
            ("result", "for another result"),
            ("arguments", "other arguments"),
            ("key", "did not sign"),
            ("nothing", "there is none"),
        ] {
            let asked = json!({ "model": lie, "stream": stream });
            stdio.send(&call(7, lie, asked.clone()));
            for answer in [stdio.next_json().to_string(), post(url, &call(7, lie, asked.clone()))] {
                assert_has(&answer, &[expected]);
                assert_eq!(answer.contains("RESULT"), lie == "truth");
            }
            let completion = post(&format!("{base}/chat/completions"), &asked.to_string());
            assert_has(&completion, &[expected]);
            assert_eq!(
                completion.contains(if stream { "[DONE]" } else { "RESULT" }),
                lie == "truth"
            );
        }
    }
    // A response's closing event holds all of its output, so the receipt must cover that too.
    for (lie, expected) in
        [("truth", "RESULT"), ("closing", "for another result"), ("nothing", "there is none")]
    {
        let asked = json!({ "model": lie, "stream": true });
        let response = post(&format!("{base}/responses"), &asked.to_string());
        assert_has(&response, &[expected]);
        assert_eq!(response.contains("RESULT"), lie == "truth");
    }
    stdio.send(&call(7, "failure", json!({})));
    assert_has(&stdio.next_json().to_string(), &["ended this way"]);
    stdio.send(&call(7, "structure", json!({})));
    assert_has(&stdio.next_json().to_string(), &["structured content is not its text"]);
    assert_eq!(project.read("cell.receipts.jsonl").lines().count(), 7);
}

#[test]
fn evidence_must_be_for_this_connection_this_question_and_these_pins() {
    let open = |change_binding, change_pins: fn(&mut Pins)| {
        let mut endpoint = lying_vm(change_binding);
        change_pins(&mut endpoint.pins);
        block_on(Channel::open(&endpoint, Some(Id::default()))).map(drop)
    };
    open(|_| (), |_| ()).unwrap();
    let refused = |binding, pins, reason| {
        assert_has(&open(binding, pins).unwrap_err().to_string(), &["not to be trusted", reason]);
    };
    refused(|binding| binding.exporter.0[0] ^= 1, |_| (), "relayed");
    refused(|binding| binding.tls_key.0[0] ^= 1, |_| (), "relayed");
    refused(|binding| binding.nonce.0[0] ^= 1, |_| (), "replayed");
    refused(|binding| binding.role = Role::BrokerClient, |_| (), "replayed");
    refused(|binding| binding.virtual_key = None, |_| (), "replayed");
    refused(|binding| binding.instance = "other".into(), |_| (), "instance");
    refused(|_| (), |pins| pins.broker = SecretKey::from_seed([66; 32]).public(), "pinned broker");
    refused(|_| (), |pins| pins.tee = Tee::Snp, "the pins ask for snp");
}

/// Has the keys of a test boot. It lies in its binding as `change` does, and in a call as the name of
/// the tool or model says.
fn lying_vm(change: fn(&mut Binding)) -> Endpoint {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || block_on(serve(listener, change)));
    Endpoint { url, pins: Pins::test_boot(forge::broker().public()) }
}

async fn serve(listener: std::net::TcpListener, change: fn(&mut Binding)) {
    listener.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    let acceptor = Acceptor::new([1; 32]).unwrap();
    while let Ok((stream, _)) = listener.accept().await {
        let (stream, session) = acceptor.accept(stream).await.unwrap();
        let service = hyper::service::service_fn(move |request| lie(request, session, change));
        let mut http = hyper::server::conn::http1::Builder::new();
        tokio::spawn(http.header_read_timeout(None).serve_connection(HttpIo(stream), service));
    }
}

async fn lie(
    request: Request<Incoming>,
    Session { exporter, tls_key }: Session,
    change: fn(&mut Binding),
) -> hyper::http::Result<Response<Full<bytes::Bytes>>> {
    let key = SecretKey::from_seed([1; 32]);
    let zero = Digest::default();
    if let Some((nonce, id)) =
        request.uri().query().and_then(|query| query.strip_prefix("nonce=")?.split_once("&key="))
    {
        let nonce = nonce.parse().unwrap();
        let id = id.parse().ok();
        let blank = stand_in::binding(Role::Server, &key, "liar");
        let boot = stand_in::boot(&blank);
        let lease = stand_in::lease(&forge::broker(), &blank);
        let mut binding = Binding { nonce, exporter, tls_key, cell: id, virtual_key: id, ..blank };
        change(&mut binding);
        let attestation = stand_in::attestation(&forge::broker(), boot, &key, binding);
        return Response::builder()
            .header("anchorite-lease", lease)
            .body(json!(attestation).to_string().into());
    }
    let is_call = request.uri().path() == "/mcp";
    let is_response = request.uri().path() == "/v1/responses";
    let body: Value =
        serde_json::from_slice(&request.into_body().collect().await.unwrap().to_bytes()).unwrap();
    let (tool, asked) = if is_call {
        (&body["params"]["name"], &body["params"]["arguments"])
    } else {
        (&body["model"], &body)
    };
    let receipt = |result: &str| {
        let (salts, lied) = (Salts::default(), |lie: &str, text: &str| {
            format!("{text}{}", if tool == lie { "!" } else { "" })
        });
        let event = Event::Call {
            cell: Id::default(),
            call: 1,
            parent: None,
            tool: tool.as_str().unwrap().into(),
            arguments: salts.arguments.hide(lied("arguments", &asked.to_string()).as_bytes()),
            result: salts.result.hide(lied("result", result).as_bytes()),
            fuel: 1,
            end: if tool == "failure" { End::Failed } else { End::Succeeded },
        };
        let record = Record { time: 0, label: "PUBLIC".into(), blind: salts.result, event };
        let stranger = forge::broker();
        let batch = ReceiptBatch::sign(
            vec![record.leaf()],
            if tool == "key" { &stranger } else { &key },
            || zero,
        );
        (tool != "nothing").then(|| json!(batch.receipt(0, record, salts)))
    };
    let mut result = json!({ "content": [{ "type": "text", "text": "RESULT" }], "isError": false, "_meta": { "anchorite/receipt": receipt("RESULT") } });
    if tool == "structure" {
        result["structuredContent"] = json!({ "other": 1 });
    }
    let reply = json!({ "jsonrpc": "2.0", "id": body["id"], "result": result });
    let mut response = Response::builder();
    if asked["stream"] == true {
        let closing = "data: {\"type\":\"response.completed\",\"response\":\"RESULT\"}\n\n";
        let events = if is_response { closing } else { "data: RESULT\n\n" };
        let comment = receipt(&format!("sha256:{}", hash(&[events.as_bytes()])))
            .map(|receipt| format!(": anchorite-receipt {receipt}\n\n"));
        let text = if is_call {
            format!("data: {reply}\n\n")
        } else if is_response {
            let told = if tool == "closing" { "RESULT!" } else { "RESULT" };
            comment.unwrap_or_default() + &closing.replace("RESULT", told)
        } else {
            format!("{events}{}data: [DONE]\n\n", comment.unwrap_or_default())
        };
        return response.header("content-type", "text/event-stream").body(text.into());
    }
    if let Some(receipt) = receipt("RESULT") {
        response = response.header("anchorite-receipt", receipt.to_string());
    }
    response.body(if is_call { reply.to_string().into() } else { "RESULT".into() })
}
