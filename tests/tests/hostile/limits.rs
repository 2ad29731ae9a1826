//! The limits of `docs/reference/limits.md`: each can be reached, and one more is refused with its figure.

use anchorite_tests::raw::{Answer, Raw, block_on, calling};
use anchorite_tests::{Project, Ran, assert_has, eventually};
use anchorite_wire::owner::Request;
use serde_json::{Value, json};

use crate::{Owner, project, script};

const MIB: usize = 1 << 20;
const BODY: usize = 2 * MIB + (64 << 10);
const HEADERS: usize = 32 << 10;
const CELLS: usize = 4096;
const WAITING: usize = 16;
const PING: &str = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;

#[test]
fn requests_arguments_and_output_reach_their_limits_and_go_no_further() {
    let project = project(200_000_000);
    let (booted, cell) = (project.boot(), project.new_cell("agent"));
    block_on(async {
        let mut raw = Raw::for_cell(&cell).await;
        let padded = |length: usize| PING.to_owned() + &" ".repeat(length - PING.len());
        let chunked = |raw: &Raw, length| {
            let head = raw.head("POST /mcp", "Transfer-Encoding: chunked\r\n");
            format!("{head}{length:x}\r\n{}\r\n0\r\n\r\n", padded(length))
        };
        answered(&raw.post(&padded(BODY)).await);
        answered(&raw.ask(chunked(&raw, BODY)).await);
        refused(&raw.ask(chunked(&raw, BODY + 1)).await, 413, "2162688 bytes");
        // The refusal does not wait for the body.
        let mut raw = Raw::for_cell(&cell).await;
        let head = raw.head("POST /mcp", &format!("Content-Length: {}\r\n", BODY + 1));
        refused(&raw.ask(head).await, 413, "2162688 bytes");

        for (more, status) in [(0, 200), (1, 431)] {
            let raw = Raw::for_cell(&cell).await;
            let taken = raw.posting(PING).len() - PING.len() + "Pad: \r\n".len();
            let mut raw = raw.with_header("Pad", &"x".repeat(HEADERS + more - taken));
            assert_eq!(raw.post(PING).await.status, status);
            // Host, Authorization and Content-Length make 100.
            let add = |raw: Raw, number| raw.with_header(&format!("Pad-{number}"), "x");
            let mut raw = (0..97 + more).fold(Raw::for_cell(&cell).await, add);
            assert_eq!(raw.post(PING).await.status, status);
        }

        let mut raw = Raw::for_cell(&cell).await;
        let batch = |count| format!("[{}]", vec![PING; count].join(","));
        assert_eq!(raw.post(&batch(32)).await.json().as_array().unwrap().len(), 32);
        refused(&raw.post(&batch(33)).await, 400, "32 messages");
        let with_id = |length| PING.replace(":1,", &format!(":{},", "7".repeat(length)));
        assert_eq!(raw.post(&with_id(256)).await.status, 200);
        refused(&raw.post(&with_id(257)).await, 400, "256 bytes");

        let text = |length: usize| json!({ "text": "x".repeat(length - 11) }).to_string();
        assert_eq!(output(raw.call("echo", &text(2 * MIB)).await).len(), 2 * MIB - 11);
        failed(&raw.call("echo", &text(2 * MIB + 1)).await, "limit of 2097152 bytes");
        let beside = |value: String| format!(r#"{{"script":"say hi","more":{value}}}"#);
        let nested = |depth: usize| beside("[".repeat(depth - 1) + &"]".repeat(depth - 1));
        assert_eq!(output(raw.call("puppet", &nested(64)).await), "hi\n");
        failed(&raw.call("puppet", &nested(65)).await, "more than 64 deep");
        // The object, its two keys, the script and the array make five.
        let values = |count: usize| beside(json!(vec![0; count - 5]).to_string());
        assert_eq!(output(raw.call("puppet", &values(262_144)).await), "hi\n");
        failed(&raw.call("puppet", &values(262_145)).await, "262144 values");

        let say = |length: usize| script(&format!("say @{}", length - 1));
        assert_eq!(output(raw.call("puppet", &say(2 * MIB)).await).len(), 2 * MIB);
        failed(&raw.call("puppet", &say(2 * MIB + 1)).await, "limit of 2 MiB");
        output(raw.call("puppet", &script("put notes @256 v")).await);
        failed(&raw.call("puppet", &script("put notes @257 v")).await, "256");

        // The heap is for principals alone to see.
        assert_eq!(raw.get("/vitals").await.status, 401);
        assert_eq!(Raw::stranger(&booted.url).await.unwrap().get("/vitals").await.status, 401);
    });
    for (length, status) in [(2 * MIB, 0), (2 * MIB + 1, 2)] {
        let put = project.command(&["data", "put", "records", "large", "-"]);
        assert_eq!(Ran::of(put, &vec![0; length]).status, Some(status));
    }
    project.anchorite(&["cell", "new", &"n".repeat(64)]).ok();
    assert_has(&project.anchorite(&["cell", "new", &"n".repeat(65)]).err, &["64"]);
}

#[test]
fn a_full_collection_a_full_queue_of_approvals_and_a_full_table_of_cells_refuse_and_serve_on() {
    let project = project(200_000_000);
    project.edit("anchorite.toml", "scheme =", "memory_mib = 1536\nscheme =");
    // However slow the machine is, the clients that go must take their calls with them.
    project.edit("anchorite.toml", "pending_seconds = 30", "pending_seconds = 3000");
    let (_booted, cell) = (project.boot(), project.new_cell("agent"));
    block_on(async {
        let mut raw = Raw::for_cell(&cell).await;
        let mut act = async |text: &str| raw.call("puppet", &script(text)).await;
        // The collection takes 1 KiB, and each object 192 bytes besides its key and value.
        let room = MIB - 1024 - 2 * (192 + 1) - "kept".len();
        output(act("put notes a kept").await);
        failed(
            &act(&format!("put notes b @{}", room + 1)).await,
            "is full: it holds at most 1 MiB",
        );
        output(act(&format!("put notes b @{room}")).await);
        failed(&act("put notes a lost;put notes c x").await, "is full");
        project.anchorite(&["data", "put", "notes", "c", "x"]).fails(1, &["is full"]);
        assert_eq!(output(act("get notes a").await), "kept\n");
        project.anchorite(&["data", "put", "records", "c", "x"]).ok();
        output(act("delete notes b").await);
        output(act("put notes c x").await);

        let mut waiting = Vec::new();
        for _ in 0..WAITING {
            let mut raw = Raw::for_cell(&cell).await;
            raw.send(raw.posting(&calling("puppet", &script("erase notes c")))).await.unwrap();
            waiting.push(raw);
        }
        let listed = |count| {
            eventually("they wait", || {
                let mut listed = project.json(&["approvals"]);
                (listed["approvals"].as_array().unwrap().len() == count).then(|| listed.take())
            })
        };
        listed(WAITING);
        failed(&act("erase notes c").await, "16 effects waiting for approval");
        assert_eq!(output(act("get notes c").await), "x\n");
        let _other = project.start_acting("other", "erase notes c");
        listed(WAITING + 1);
        drop(waiting);
        listed(1);

        let mut owner = Owner::connect(&project, &cell.endpoint).await;
        let (made, refusal) = owner.fill_with_cells().await;
        assert_eq!(made + 2, CELLS);
        assert_has(&refusal, &[&format!("{CELLS} cells"), "revoke"]);
        assert_eq!(owner.principal.cells(&Request::Cells).await.unwrap().len(), CELLS);
        assert_eq!(output(act("say hi").await), "hi\n");
        owner.revoke(Some("filler-7")).await;
        owner.new_cell("late").await.unwrap();
    });
}

#[test]
fn a_module_of_the_largest_size_runs_and_a_larger_one_is_refused() {
    let project = Project::starter();
    let echo = std::fs::read(project.root.join("tools/echo.wasm")).unwrap();
    let grown = |length: usize| {
        // A custom section with no name, whose size takes four bytes.
        let size = length - echo.len() - 5;
        let digit = |at: usize| u8::try_from(size >> (7 * at) & 0x7F).unwrap();
        let opening = [0, digit(0) | 0x80, digit(1) | 0x80, digit(2) | 0x80, digit(3)];
        [&echo[..], &opening, &vec![0; size]].concat()
    };
    project.write("large.wasm", grown(64 * MIB + 1));
    project.anchorite(&["tool", "add", "large", "large.wasm"]).fails(2, &["large.wasm", "limit"]);
    project.write("large.wasm", grown(64 * MIB));
    project.anchorite(&["tool", "add", "large", "large.wasm"]).ok();
    let _booted = project.boot();
    assert_has(&project.call("agent", "large", json!({ "text": "hello" })).ok(), &["hello"]);
}

#[track_caller]
fn answered(answer: &Answer) {
    assert_eq!((answer.status, &answer.json()["result"]), (200, &json!({})));
}

#[track_caller]
fn refused(answer: &Answer, status: u16, words: &str) {
    assert_eq!(answer.status, status, "{answer:?}");
    assert_has(&answer.body, &[words]);
}

#[track_caller]
fn output(result: Value) -> String {
    assert_eq!(result["isError"], false, "{result}");
    result["content"][0]["text"].as_str().unwrap().into()
}

#[track_caller]
fn failed(result: &Value, words: &str) {
    assert_eq!(result["isError"], true);
    assert_has(result["content"][0]["text"].as_str().unwrap(), &[words]);
}
