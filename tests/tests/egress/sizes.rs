//! Long requests and replies, and many that wait at once, through `connect --listen`.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, RwLock};
use std::time::{Duration, Instant};

use anchorite_tests::https::{Reply, Request, Server};
use anchorite_tests::office::{Office, PUBLIC, SECRET};
use anchorite_tests::raw::{block_on, calling, vitals};
use anchorite_tests::{Background, Booted, PATIENCE, assert_has};
use anchorite_tls::HttpIo;
use bytes::Bytes;
use futures_util::future::join_all;
use http_body_util::{BodyExt as _, Full};
use hyper::Uri;
use hyper::client::conn::http1;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};

const MIB: usize = 1 << 20;
/// The limit with the default RAM, and in a small VM.
const HIGHEST: &str = "33619968 bytes";
const LOWEST: &str = "2162688 bytes";
const CHAT: &str = "/v1/chat/completions";

struct Scene {
    office: Office,
    provider: Server,
    /// While it is locked, the provider answers nothing.
    hold: Arc<RwLock<()>>,
    arrived: Arc<AtomicUsize>,
    booted: Booted,
}

/// A cell's `connect --listen`.
struct Proxy {
    url: String,
    _running: Background,
}

#[test]
fn with_the_default_ram_long_texts_pass_and_waiting_calls_starve_nobody() {
    let scene = Scene::new(None);
    let proxy = scene.proxy("agent");
    block_on(async {
        scene.exchange_pictures(&proxy, 3 * MIB).await;
        let (status, refusal) = proxy.post(CHAT, asking("draws", "0", 33 * MIB, false)).await;
        assert_eq!(status, 413);
        assert_has(&refusal, &[HIGHEST]);
        scene.linger(&[proxy], 80).await;
    });
}

#[test]
#[ignore = "slow"]
fn slow_a_request_a_reply_and_an_event_may_each_have_32_mib() {
    let scene = Scene::new(None);
    let (proxy, project) = (scene.proxy("agent"), &scene.office.project);
    block_on(async {
        scene.exchange_pictures(&proxy, 32 * MIB).await;

        // A response's closing event repeats its output, and waits for the call's record.
        let input = json!([{ "role": "user", "content": "word\n".repeat(5 * MIB) }]);
        let asked = json!({ "model": "draws", "stream": true, "input": input });
        let (status, reply) = proxy.post("/v1/responses", asked.to_string()).await;
        assert!(status == 200 && reply.contains(&picture(32 * MIB)), "{status} {reply:.300}");

        // Screening reads to the end, and an approver is shown all.
        let key = format!("\"ghp_{}\"}}]}}", "a1B2".repeat(9));
        let leaky = asking("draws", "0", 32 * MIB, false).replace("\"last\"}]}", &key);
        assert_has(&proxy.post(CHAT, leaky).await.1, &["github-token"]);
        let asked = tokio::task::spawn_local(post(
            proxy.url.clone() + CHAT,
            asking("asks", "9", 32 * MIB, false),
        ));
        let shown = loop {
            let approvals = project.command(&["approvals", "--json"]);
            let ran = tokio::task::spawn_blocking(|| anchorite_tests::Ran::of(approvals, b""));
            match ran.await.unwrap().json()["approvals"].get(0) {
                Some(shown) => break shown.clone(),
                None => assert!(!asked.is_finished(), "{:?}", asked.await),
            }
            tokio::time::sleep(Duration::from_secs(5)).await;
        };
        assert!(shown.to_string().len() > 32 * MIB);
        project.anchorite(&["approve", shown["id"].as_str().unwrap()]).ok();
        assert_eq!(asked.await.unwrap().0, 200);
    });
    assert_eq!(scene.office.events("call").len(), 5);
}

#[test]
#[ignore = "slow"]
fn slow_hostile_texts_of_32_mib_are_refused_and_leave_the_heap_as_it_was() {
    let scene = Scene::new(None);
    let proxy = scene.proxy("agent");
    block_on(async {
        let free = async || vitals(&scene.office.project, &scene.booted).await.free_bytes;
        assert_eq!(proxy.post(CHAT, asking("draws", "9", 9, true)).await.0, 200);
        let before = free().await;
        for (messages, problem) in [
            (format!("[{}0]", "0,".repeat(16 * MIB)), "262144 values"),
            ("[".repeat(16 * MIB) + &"]".repeat(16 * MIB), "64"),
        ] {
            let request = format!(r#"{{"model":"draws","messages":{messages}}}"#);
            let (status, refusal) = proxy.post(CHAT, request).await;
            assert_eq!(status, 400, "{refusal}");
            assert_has(&refusal, &[problem]);
        }
        for (order, problem) in [("lines", HIGHEST), ("bytes", "not UTF-8"), ("34000000", HIGHEST)]
        {
            assert_has(&proxy.post(CHAT, asking("draws", order, 9, true)).await.1, &[problem]);
        }
        assert!(free().await + MIB > before);
    });
}

#[test]
fn a_small_vm_says_what_it_lacks_and_takes_long_replies_in_turn() {
    let scene = Scene::new(Some(160));
    let proxy = scene.proxy("agent");
    block_on(async {
        let (status, refusal) = proxy.post(CHAT, asking("draws", "0", 32 * MIB, false)).await;
        assert_eq!(status, 413, "{refusal}");
        assert_has(&refusal, &[LOWEST, "MiB more memory"]);
        for streams in [false, true] {
            let asked = asking("draws", "2200000", 9, streams);
            assert_has(&proxy.post(CHAT, asked).await.1, &[LOWEST]);
        }
        // The room that each needs for the largest reply comes to far more than the VM has.
        let asked = (0..16).map(|n| asking("draws", "300000", 9, n % 2 == 0));
        for (status, reply) in join_all(asked.map(|it| proxy.post(CHAT, it))).await {
            assert!(status == 200 && reply.contains(&picture(300_000)), "{reply:.300}");
        }
    });
}

#[test]
#[ignore = "slow"]
fn slow_a_thousand_calls_wait_for_a_server_at_once_and_all_finish() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let scene = Scene::new(None);
    block_on(scene.linger(&[scene.proxy("one"), scene.proxy("other")], 1000));
}

impl Scene {
    fn new(memory_mib: Option<u32>) -> Self {
        let office = Office::default();
        let (hold, arrived) = (Arc::new(RwLock::new(())), Arc::new(AtomicUsize::new(0)));
        let (held, count) = (hold.clone(), arrived.clone());
        let provider = Server::start(&office.authority.issue(), move |request, reply| {
            count.fetch_add(1, Relaxed);
            drop(held.read());
            serve(request, reply);
        });
        for (name, calls) in [("draws", "allow"), ("asks", "ask")] {
            let rest = format!("calls = '{calls}'\nsecret = 'key'\nseconds = 900\n{PUBLIC}");
            office.declare(&format!("models.{name}"), &provider.url("/v1"), &rest);
        }
        if let Some(mib) = memory_mib {
            let rest = office.project.read("anchorite.toml");
            office.project.write("anchorite.toml", format!("memory_mib = {mib}\n{rest}"));
        }
        Self { booted: office.boot(), office, provider, hold, arrived }
    }

    fn proxy(&self, cell: &str) -> Proxy {
        let project = &self.office.project;
        project.anchorite(&["cell", "new", cell, "--tokens", "1000000000"]).ok();
        let mut running = project.start(&["connect", "--json", "--listen", "0", "--cell", cell]);
        let url = running.next_json()["url"].as_str().unwrap().trim_end_matches("/mcp").into();
        Proxy { url, _running: running }
    }

    /// Sends a picture of this size and gets one back, whole and then in one event.
    async fn exchange_pictures(&self, proxy: &Proxy, bytes: usize) {
        for streams in [false, true] {
            let asked = asking("draws", &bytes.to_string(), bytes, streams);
            let (status, reply) = proxy.post(CHAT, asked.clone()).await;
            assert!(status == 200 && reply.contains(&picture(bytes)), "{status} {reply:.300}");
            assert_eq!(reply.ends_with("data: [DONE]\n\n"), streams);
            let sent = self.provider.take().pop().unwrap().json();
            assert!(sent["messages"] == serde_json::from_str::<Value>(&asked).unwrap()["messages"]);
        }
    }

    /// Has this many calls wait at the provider together, while another cell is served.
    #[expect(clippy::await_holding_lock, reason = "only the provider's threads wait for it")]
    async fn linger(&self, proxies: &[Proxy], calls: usize) {
        let (bystander, held) = (self.proxy("bystander"), self.hold.write().unwrap());
        self.arrived.store(0, Relaxed);
        let start = |n: usize| {
            let url = proxies[n % proxies.len()].url.clone() + CHAT;
            tokio::task::spawn_local(post(url, asking("draws", "99", 10_000, n % 4 < 2)))
        };
        let (mut waiting, began) = (Vec::from_iter((0..calls).map(start)), Instant::now());
        while self.arrived.load(Relaxed) < calls {
            if let Some(early) = waiting.iter_mut().find(|call| call.is_finished()) {
                panic!("{:?}", early.await);
            }
            assert!(began.elapsed() < 4 * PATIENCE, "only {:?} arrived", self.arrived);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let (_, echoed) = bystander.post("/mcp", calling("echo", r#"{"text":"still here"}"#)).await;
        assert_has(&echoed, &[r#""text":"still here""#]);
        drop(held);
        for call in waiting {
            let (status, reply) = call.await.unwrap();
            assert!(status == 200 && reply.contains(&picture(99)), "{reply}");
            assert!(!reply.contains("error"), "{reply}");
        }
    }
}

impl Proxy {
    async fn post(&self, path: &str, body: String) -> (u16, String) {
        post(self.url.clone() + path, body).await
    }
}

async fn post(url: String, body: String) -> (u16, String) {
    let url: Uri = url.parse().unwrap();
    let host = url.authority().unwrap().as_str();
    let stream = tokio::io::BufReader::new(tokio::net::TcpStream::connect(host).await.unwrap());
    let (mut sender, connection) = http1::handshake(HttpIo(stream)).await.unwrap();
    tokio::task::spawn_local(connection);
    let request = hyper::Request::post(url.path()).header("host", host);
    let request = request.body(Full::new(Bytes::from(body))).unwrap();
    let (head, body) = sender.send_request(request).await.unwrap().into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    (head.status.as_u16(), String::from_utf8(body.into()).unwrap())
}

fn picture(bytes: usize) -> String {
    format!("data:image/png;base64,{}", "QUJD".repeat(bytes / 4))
}

/// A request with a picture of this many bytes. `order` tells the provider what to send back.
fn asking(model: &str, order: &str, bytes: usize, streams: bool) -> String {
    let part = format!(r#"{{"type":"image_url","image_url":{{"url":"{}"}}}}"#, picture(bytes));
    let messages = [format!("\"{order}\""), format!("[{part}]"), "\"last\"".into()];
    let messages = messages.map(|it| format!(r#"{{"role":"user","content":{it}}}"#)).join(",");
    format!(r#"{{"model":"{model}","stream":{streams},"max_tokens":99,"messages":[{messages}]}}"#)
}

/// Answers with a picture of as many bytes as the first message says, or with the hostile event that it names.
fn serve(request: &Request, reply: &mut Reply) {
    let asked = request.json();
    if request.target.ends_with("/responses") {
        let output = json!([{ "type": "reasoning", "encrypted_content": picture(32 * MIB) }]);
        let response = json!({ "status": "completed", "output": output });
        let event = json!({ "type": "response.completed", "response": response });
        reply.begin("text/event-stream");
        reply.chunk(format!("event: response.completed\ndata: {event}\n\n"));
        reply.chunk("");
        return;
    }
    let order = asked["messages"][0]["content"].as_str().unwrap();
    // An echo of the credential has the gateway make one more copy.
    let output =
        json!({ "content": SECRET, "images": [{ "url": picture(order.parse().unwrap_or(0)) }] });
    let completion = |member: &str| json!({ "choices": [{ "index": 0, member: output, "finish_reason": "stop" }] });
    if asked["stream"] != true {
        return reply.json(&completion("message"));
    }
    let event = match order {
        "lines" => b"data\n".repeat(6 * MIB),
        "bytes" => [b"data: ", &*vec![0xff; 32 * MIB], b"\n"].concat(),
        _ => format!("data: {}\n", completion("delta")).into(),
    };
    reply.begin("text/event-stream");
    reply.chunk([&*event, b"\ndata: [DONE]\n\n"].concat());
    reply.chunk("");
}
