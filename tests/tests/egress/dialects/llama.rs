//! llama.cpp's own server with a small model, which is a real peer for every dialect.

use std::net::TcpListener;
use std::process::Command;

use anchorite_tests::office::{Office, PUBLIC};
use anchorite_tests::{Background, Ran, assert_has, conda_program, eventually, repository};
use serde_json::json;

use super::scene::{CHAT, Listening};

const KEY: &str = "a-key-for-the-server";

#[test]
#[ignore = "slow"]
fn slow_llama_cpp_answers_in_each_dialect() {
    let model = repository().join("target/llama/model.gguf");
    assert!(model.exists(), "{} is missing; `cargo xtask test --full` makes it", model.display());
    let office = Office::default();
    let identity = office.authority.issue();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let mut server = Command::new(conda_program("llama.cpp", "llama-server"));
    server.arg("--model").arg(model).args([
        "--host",
        "127.0.0.1",
        "--port",
        &port,
        "--api-key",
        KEY,
    ]);
    server.arg("--ssl-cert-file").arg(identity.certificate).arg("--ssl-key-file").arg(identity.key);
    let options =
        "--offline --log-disable --embeddings --pooling mean --ctx-size 512 --threads 1 --temp 0";
    server.args(options.split(' '));
    let mut server = Background::start(server);

    let url = format!("https://localhost:{port}");
    office.declare(
        "models.small",
        &format!("{url}/v1"),
        &format!("secret = 'key'\ncalls = 'allow'\n{PUBLIC}"),
    );
    Ran::of(office.project.command(&["secret", "set", "key", "--test"]), KEY.as_bytes()).ok();
    let _booted = office.project.boot();
    let agent = Listening::new(&office, "agent", 100_000);
    eventually("the server has loaded its model", || {
        assert!(server.is_running());
        (agent.ask("messages/count_tokens", json!({})).status == 200).then_some(())
    });

    let got = agent.sdks("answer");
    for client in ["chat", "responses", "messages", "agent"] {
        for answer in got["answers"][client].as_array().unwrap() {
            assert_has(answer.as_str().unwrap(), &["Paris"]);
        }
    }
    assert!(got["count"].as_u64().unwrap() > 7 && got["dimensions"] == 576, "{got}");
    // The last ten are the script's. Only the streamed chat reports no usage, and the count is free.
    let tokens = |kind| {
        let events = office.events(kind);
        Vec::from_iter(events[events.len() - 10..].iter().map(|it| it["tokens"].as_u64().unwrap()))
    };
    let (reserved, charged) = (tokens("reserved"), tokens("charged"));
    let is_as_reported = Vec::from_iter(charged.iter().zip(&reserved).map(|(it, most)| it < most));
    assert_eq!(
        is_as_reported,
        Vec::from_iter((0..10).map(|call| call != 1)),
        "{charged:?} of {reserved:?}"
    );

    let long = json!({ "messages": [{ "role": "user", "content": "word ".repeat(1000) }] });
    let refused = agent.ask(CHAT, long);
    assert_eq!(refused.status, 400);
    assert_has(&refused.error(), &["context size"]);
}
