//! A secret that a server wants in its URL, and keys that must not be built into an image.

use anchorite_project::Project;
use anchorite_tests::https::{Reply, Request, Server};
use anchorite_tests::office::{Office, PUBLIC, SECRET};
use anchorite_tests::{Ran, assert_has};
use serde_json::json;

/// [`SECRET`], percent-encoded.
const ENCODED: &str = "k3y%2Fwith%2B%22odd%22%26chars-0123456789";

#[test]
fn a_secret_in_a_url_reaches_its_server_and_nobody_else() {
    let office = Office::default();
    let (project, server) = (&office.project, Server::start(&office.authority.issue(), serve));
    for (table, target, rest) in [
        ("destinations.api", "/v1?apiKey={secret}", "capability = 'net.egress'"),
        ("destinations.bank", "/pay/{secret}", "capability = 'pay'"),
        ("upstreams.far", "/mcp?v=1&token={secret}", "tools = { find = 'allow' }"),
        ("models.small", "/v1?key={secret}", "calls = 'allow'"),
    ] {
        office.declare(table, &server.url(target), &format!("{rest}\nsecret = 'key'\n{PUBLIC}"));
    }
    project.anchorite(&["upstream", "pin", "far"]).fails(2, &["--secret-file"]);
    Ran::of(project.command(&["upstream", "pin", "far", "--secret-file", "-"]), SECRET.as_bytes())
        .ok();
    office.add_courier(&["net.egress=api", "pay=bank", "tool.invoke=small"]);
    let _booted = office.boot();
    project.anchorite(&["cell", "new", "agent", "--money", "1", "--tokens", "9999"]).ok();

    let own_key = json!({ "path": "/v1?q=1&%61pikey=mine" });
    office.send("agent", "fetch api", own_key).fails(1, &["\"apiKey\" is the project's"]);
    let paying = office.start_sending("agent", "pay bank 1", json!(1));
    let approval = office.decide("approve").to_string();
    assert_has(&approval, &["POST /pay/{secret}"]);
    let replies = [
        paying.finish().ok(),
        office.send("agent", "fetch api", json!({ "path": "/v1/a?q={secret}" })).ok(),
        project.call("agent", "far_find", json!({})).ok(),
        office
            .send(
                "agent",
                "invoke small",
                json!({ "messages": [{ "role": "user", "content": "hi" }] }),
            )
            .ok(),
    ];
    replies.iter().for_each(|reply| assert_has(reply, &["[REDACTED]"]));
    for text in replies.iter().chain([&approval, &json!(project.log()).to_string()]) {
        assert!(!text.contains("chars-0123456789"), "{text}");
    }

    let requests = server.take();
    assert!(requests.iter().all(|request| !request.headers.contains_key("authorization")));
    let mut targets = Vec::from_iter(requests.iter().map(|it| it.target.replace(ENCODED, "KEY")));
    targets.dedup();
    let upstream = "/mcp?v=1&token=KEY";
    let (api, model) = ("/v1/a?apiKey=KEY&q=%7Bsecret%7D", "/v1/chat/completions?key=KEY");
    assert_eq!(targets, [upstream, "/pay/KEY", api, upstream, model]);
}

#[test]
fn a_random_value_is_refused_under_any_name_but_that_of_an_account() {
    const UUID: &str = "3f2b8c1e-7a4d-4e9b-b6c5-0d1e2f3a4b5c";
    const RANDOM: &str = "Xk3PqLm9Zt7RvB2nWc5YdH8s";
    let office = Office::default();
    let before = office.project.read("anchorite.toml");
    let policy = |target: &str, header: &str, rest: &str| {
        office.project.write("anchorite.toml", &before);
        let rest = format!("capability = 'publish'\n{PUBLIC}headers = {{ {header} }}\n{rest}");
        office.declare("destinations.x", &format!("https://localhost{target}"), &rest);
        let policy = Project::load(&office.project.root).and_then(|project| project.policy());
        policy.map_err(|error| format!("{error:#}"))
    };
    for key in [UUID, &UUID.to_uppercase(), RANDOM] {
        for (target, header, name) in [
            ("/?v=1&k=KEY", "", "k"),
            ("/?id=live_KEY", "", "id"),
            ("/?session_id=KEY", "", "session_id"),
            ("/?KEY", "", ""),
            ("/", "X-Access = 'KEY'", "x-access"),
            ("/", "X-Who = 'Basic KEY'", "x-who"),
            ("/", "X-Account-Key = 'KEY'", "x-account-key"),
            ("/", "X-Honeycomb-Team = 'KEY'", "x-honeycomb-team"),
        ] {
            let [target, header] = [target, header].map(|text| text.replace("KEY", key));
            let refusal = policy(&target, &header, "").map(drop).unwrap_err();
            assert_has(&refusal, &["seems to hold a key", &format!("not_secret = [{name:?}]")]);
            assert!(!refusal.contains(key), "{refusal}");
            policy(&target, &header, &format!("not_secret = ['{name}']")).unwrap();
        }
    }
    for (target, header) in [
        (format!("/{UUID}/v2?tenant={UUID}&subscriptionId={UUID}&client_id={RANDOM}"), ""),
        ("/?model=Meta-Llama-3.1-70B-Instruct&since=2024-10-21T00:00:00Z".into(), ""),
        ("/".into(), &format!("OpenAI-Organization = 'org-{RANDOM}', X-Tenant-ID = '{UUID}'")),
        ("/".into(), "anthropic-beta = 'prompt-caching-2024-07-31,output-128k-2025-02-19'"),
        ("/".into(), "User-Agent = 'Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36'"),
    ] {
        policy(&target, header, "").unwrap();
    }
}

/// Every reply repeats the URL.
fn serve(request: &Request, reply: &mut Reply) {
    let target = &request.target;
    if !target.starts_with("/mcp") {
        let headers = [("location", &**target), (ENCODED, "1")];
        return reply.send(200, &headers, json!({ "asked": target }).to_string());
    }
    let tools = json!([{ "name": "find", "inputSchema": { "type": "object" } }]);
    let result = json!({ "tools": tools, "content": [{ "type": "text", "text": target }] });
    reply.json(&json!({ "jsonrpc": "2.0", "id": request.json()["id"], "result": result }));
}
