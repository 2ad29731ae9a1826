//! A cell that has read a secret cannot signal it by which of its requests it takes back.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, RwLock, mpsc};
use std::time::Duration;

use anchorite_client::CellFile;
use anchorite_tests::https::{Reply, Request, Server};
use anchorite_tests::office::{Office, PUBLIC};
use anchorite_tests::raw::{Raw, block_on, calling};
use anchorite_tests::{PATIENCE, assert_has, eventually};
use serde_json::json;

/// Enough that no stream is cut at its reservation.
const TOKENS: &str = "100000000";

#[test]
fn cancelling_or_hanging_up_recalls_a_request_only_while_the_cell_may_write_there() {
    let (office, hold) = (Office::default(), Arc::new(RwLock::new(())));
    let held = hold.clone();
    // A call leaves only once the server has listed its tools.
    let server = Server::start(&office.authority.issue(), move |request, reply| {
        drop(held.read());
        serve_tools(request, reply);
    });
    office.declare(
        "upstreams.far",
        &server.url("/"),
        &format!("tools = {{ bit = 'allow' }}\n{PUBLIC}"),
    );
    office.project.anchorite(&["upstream", "pin", "far"]).ok();
    let _booted = office.boot();
    let (mut seen, mut sent) = (0, Vec::new());
    let mut watch = || {
        for request in server.take() {
            seen += 1;
            sent.extend(request.json()["params"]["arguments"]["name"].as_str().map(String::from));
        }
        (seen, sent.clone())
    };

    for (name, cancellations, arrivals) in [("low", 2, 1), ("high", 4, 4)] {
        let (cell, holding, before) =
            (office.project.new_cell(name), hold.write().unwrap(), watch().0);
        block_on(async {
            let mut calls = Vec::new();
            for fate in ["cancelled", "dropped", "kept"] {
                let (mut raw, arguments) =
                    (session(&cell, fate).await, json!({ "name": format!("{name} {fate}") }));
                raw.send(raw.posting(&calling("far_bit", &arguments.to_string()))).await.unwrap();
                calls.push(raw);
            }
            eventually("all three are cleared", || (watch().0 == before + 3).then_some(()));
            if name == "high" {
                office.project.call(name, "read_record", json!({ "id": "1" })).ok();
            }
            let cancel = json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 1 } });
            session(&cell, "cancelled").await.post(&cancel.to_string()).await;
            drop(calls.remove(1));
            await_cancellations(&office, cancellations);
            drop(holding);
            assert_eq!(calls[1].answer().await.unwrap().json()["result"]["isError"], false);
        });
        eventually("the requests arrive", || (watch().1.len() >= arrivals).then_some(()));
    }
    sent.sort();
    assert_eq!(sent, ["high cancelled", "high dropped", "high kept", "low kept"]);
}

#[test]
fn a_provider_cannot_tell_that_a_risen_cell_has_left_its_stream() {
    let (office, hold, (tell, told)) =
        (Office::default(), Arc::new(RwLock::new(())), mpsc::channel());
    let held = hold.clone();
    let provider = Server::start(&office.authority.issue(), move |_, reply| {
        let event = large_event();
        reply.begin("text/event-stream");
        reply.chunk("data: {}\n\n");
        drop(held.read());
        // This is more than the sockets on the way can hold.
        let taken = (0..200).all(|_| reply.chunk(&event));
        tell.send(taken && !reply.is_hung_up(Duration::from_secs(2))).unwrap();
    });
    let rest = format!("calls = 'allow'\nmax_tokens = {TOKENS}\n{PUBLIC}");
    office.declare("models.small", &provider.url("/v1"), &rest);
    let _booted = office.boot();

    for (name, cancellations) in [("low", 1), ("high", 2)] {
        let (cell, holding) = (office.project.new_cell(name), hold.write().unwrap());
        office.project.anchorite(&["cell", "tokens", name, TOKENS]).ok();
        block_on(async {
            let _raw = start_stream(&cell).await;
            eventually("the request arrives", || provider.take().pop());
            if name == "high" {
                office.project.call(name, "read_record", json!({ "id": "1" })).ok();
            }
        });
        await_cancellations(&office, cancellations);
        drop(holding);
        assert_eq!(told.recv_timeout(PATIENCE).unwrap(), name == "high", "{name}");
    }
}

#[test]
fn a_risen_cell_cannot_hold_a_provider_up_by_not_reading() {
    // The provider sends events until it has sent `last`.
    let (office, counts) = (Office::default(), Arc::new([0, usize::MAX].map(AtomicUsize::new)));
    let shared = counts.clone();
    let provider = Server::start(&office.authority.issue(), move |_, reply| {
        let ([sent, last], event) = (&*shared, large_event());
        reply.begin("text/event-stream");
        while sent.fetch_add(1, Relaxed) < last.load(Relaxed) && reply.chunk(&event) {}
        reply.chunk("data: [DONE]\n\n");
        reply.chunk("");
    });
    let rest = format!("calls = 'allow'\nmax_tokens = {TOKENS}\n{PUBLIC}");
    office.declare("models.small", &provider.url("/v1"), &rest);
    // In a small VM a client may fall less far behind.
    let project = office.project.read("anchorite.toml");
    office.project.write("anchorite.toml", format!("memory_mib = 256\n{project}"));
    let (_booted, [sent, last]) = (office.boot(), &*counts);
    let cell = office.project.new_cell("agent");
    office.project.anchorite(&["cell", "tokens", "agent", TOKENS]).ok();
    block_on(async {
        let mut raw = start_stream(&cell).await;
        let held_at = eventually("the provider is held up", || {
            let before = sent.load(Relaxed);
            std::thread::sleep(Duration::from_secs(2));
            (before > 0 && sent.load(Relaxed) == before).then_some(before)
        });
        last.store(held_at + 200, Relaxed);
        office.project.call("agent", "read_record", json!({ "id": "1" })).ok();
        eventually("the provider finishes", || (sent.load(Relaxed) > held_at + 200).then_some(()));

        let stream = raw.answer().await.unwrap().body;
        let ending = stream.trim_end().lines().last().unwrap();
        assert_has(&ending[..ending.len().min(200)], &["its client fell over 3 MiB behind"]);
    });
}

async fn start_stream(cell: &CellFile) -> Raw {
    let messages = json!([{ "role": "user", "content": "hi" }]);
    let body = json!({ "model": "small", "stream": true, "messages": messages }).to_string();
    let (mut raw, length) =
        (Raw::for_cell(cell).await, format!("Content-Length: {}\r\n", body.len()));
    raw.send(raw.head("POST /v1/chat/completions", &length) + &body).await.unwrap();
    raw
}

fn large_event() -> String {
    format!("data: {}\n\n", json!({ "choices": [{ "delta": { "content": "a".repeat(60_000) } }] }))
}

async fn session(cell: &CellFile, id: &str) -> Raw {
    Raw::for_cell(cell).await.with_header("Mcp-Session-Id", id)
}

fn await_cancellations(office: &Office, count: usize) {
    let logged = || office.events("call").iter().filter(|call| call["end"] == "cancelled").count();
    eventually("the calls have ended", || (logged() == count).then_some(()));
}

fn serve_tools(request: &Request, reply: &mut Reply) {
    let tools = json!([{ "name": "bit", "inputSchema": { "type": "object" } }]);
    let result = json!({ "tools": tools, "content": [], "isError": false });
    reply.json(&json!({ "jsonrpc": "2.0", "id": request.json()["id"], "result": result }));
}
