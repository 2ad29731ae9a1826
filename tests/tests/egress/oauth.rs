//! OAuth logins in a running VM: tokens end, and work goes on.

use std::process::Command;

use anchorite_tests::https::Server;
use anchorite_tests::oauth::{FORBIDDEN, OAuth};
use anchorite_tests::office::{Office, PUBLIC, parse, python};
use anchorite_tests::oidc::with_browser;
use anchorite_tests::{Background, assert_has, eventually};
use serde_json::{Value, json};

const CONFIDENTIAL: &str = "accepts = 'CONFIDENTIAL'\nreturns = 'CONFIDENTIAL'\n";

#[test]
fn a_token_expires_or_is_revoked_in_mid_run_and_work_goes_on() {
    let office = Office::default();
    let (project, identity) = (&office.project, office.authority.issue());
    let mut server = python("tests/python/oauth_server.py");
    server.args([&identity.certificate, &identity.key, &project.root.join("ca.pem")]);
    let mut server = Background::start(server);
    let url = format!("https://localhost:{}/mcp", server.next_json());
    let mut tell = |order: &str| {
        server.send(order);
        server.next_json()
    };
    let table = format!("tools = {{ add = 'allow' }}\nsecret = 'notes'\n{CONFIDENTIAL}");
    office.declare("upstreams.desk", &url, &table);
    let log_in = |tell: &mut dyn FnMut(&str) -> Value| {
        let login = project.command(&["upstream", "login", "desk", "--test"]);
        let mut page = Value::Null;
        let ran =
            with_browser(login, |address| page = tell(&format!("visit {address}"))["page"].take());
        assert_has(page.as_str().unwrap_or(&ran.err), &["is logged in to desk"]);
        assert_has(&ran.err, &["the scopes \"notes\""]);
        assert!(!format!("{ran:?}").contains("MARK-") && !ran.err.contains("warning"), "{ran:?}");
        ran.ok();
    };
    eventually("the server listens", || {
        let ran = project.anchorite(&["upstream", "pin", "desk"]);
        ran.err.contains("401").then(|| ran.fails(3, &["anchorite upstream login desk"]))
    });
    log_in(&mut tell);
    // With no broker running, the command renews the login itself.
    tell("revoke access");
    assert_has(&project.anchorite(&["upstream", "pin", "desk"]).ok(), &["Adds a note."]);
    let booted = project.boot();
    let mut sent = Vec::new();
    let mut add = || {
        sent.push(format!("note {}", sent.len()));
        project.call("agent", "desk_add", json!({ "text": sent.last() }))
    };

    // These tokens have no stated end, so only a 401 shows it.
    add().ok();
    for _ in 0..2 {
        let before = tell("revoke access")["issued"].as_u64().unwrap();
        add().ok();
        assert_eq!(tell("")["issued"], before + 1);
    }

    // These are renewed ahead of their end, with no call to prompt that.
    tell("lifetime 6");
    tell("revoke access");
    add().ok();
    let before = tell("");
    let renewals =
        |state: Value| state["issued"].as_u64().unwrap() - before["issued"].as_u64().unwrap();
    eventually("the broker has renewed it unasked", || (renewals(tell("")) >= 1).then_some(()));
    eventually("the first token has expired", || {
        add().ok();
        (renewals(tell("")) >= 2).then_some(())
    });
    tell("lifetime 0");

    tell("revoke refresh");
    tell("revoke access");
    add().fails(1, &["has ended", "log in again with `anchorite upstream login desk`"]);
    log_in(&mut tell);
    add().ok();
    sent.remove(sent.len() - 2);
    assert_eq!(tell("")["notes"], json!(sent));

    let log = json!(project.log()).to_string();
    let listed = project.anchorite(&["secret", "list", "--test"]).ok();
    assert_has(&listed, &["notes", "renewed by the broker"]);
    let run = booted.stop();
    assert_has(&run.err, &["cannot renew the login", "invalid_grant", "log in again"]);
    assert!(!format!("{log}{listed}{run:?}").contains("MARK-"));
}

#[test]
fn only_a_dead_token_is_renewed_and_only_its_own_server_gets_it() {
    let office = Office::default();
    let project = &office.project;
    let [oauth, unprobed] = [(); 2].map(|()| OAuth::start(&office.authority));
    let other = Server::start(&office.authority.issue(), |_, reply| reply.json(&json!("done")));
    let api = "capability = 'net.egress'\nmethods = ['GET', 'POST']\n";
    let shared = format!("secret = 'shared'\n{CONFIDENTIAL}");
    office.declare("destinations.api", &oauth.api.url("/v1"), &format!("{api}{shared}"));
    office.declare("destinations.other", &other.url("/v1"), &format!("{api}{shared}"));
    office.declare("models.model", &oauth.api.url("/v1"), &format!("calls = 'allow'\n{shared}"));
    for (name, labels) in [("low", PUBLIC), ("high", CONFIDENTIAL)] {
        let table = format!("{api}secret = 'unprobed'\ndeclassifies = true\n{labels}");
        office.declare(&format!("destinations.{name}"), &unprobed.api.url("/v1"), &table);
    }
    office.add_courier(&[
        "net.egress=api",
        "net.egress=other",
        "net.egress=low",
        "net.egress=high",
        "tool.invoke=model",
    ]);
    let login = |arguments: &[&str]| -> Command {
        project.command(&[&["upstream", "login", "--test"], arguments].concat())
    };
    oauth.log_in_as_client(login(&["model"])).ok();
    unprobed
        .log_in_as_client(login(&["low", "--probe", FORBIDDEN]))
        .fails(0, &["warning", "--probe"]);
    let _booted = project.boot();
    project.anchorite(&["cell", "new", "agent", "--tokens", "100000"]).ok();
    let post = |cell: &str, to: &str, path: &str| {
        office.send(
            cell,
            &format!("fetch {to}"),
            json!({ "method": "POST", "path": path, "body": "data" }),
        )
    };
    let status = |cell, to, path| parse(post(cell, to, path).ok())["status"].take();
    let seen = |server: &Server| {
        Vec::from_iter(server.take().into_iter().map(|it| format!("{} {}", it.method, it.target)))
    };
    assert!(!post("agent", "api", "/v1/a").ok().contains("MARK-"));
    post("agent", "other", "/v1/a").fails(1, &["nothing was sent", "is for another server"]);
    assert!(other.take().is_empty());

    // A 401 that a request has earned is not repeated, and the issuer hears nothing of it.
    oauth.api.take();
    oauth.issuer.take();
    assert_eq!(status("agent", "api", FORBIDDEN), 401);
    assert_eq!(seen(&oauth.api), ["POST /v1/forbidden", "GET /v1/models"]);
    assert_eq!(status("agent", "api", "/v1/b"), 200);
    assert!(oauth.issuer.take().is_empty());

    // A request that met a dead token goes again, as the same intent, though the issuer stumbles first.
    oauth.api.take();
    oauth.state().live.clear();
    oauth.state().refusals.push((503, Value::Null));
    assert_eq!(status("agent", "api", "/v1/c"), 200);
    let [first, probe, second] = oauth.api.take().try_into().unwrap();
    assert_eq!(first.headers["idempotency-key"], second.headers["idempotency-key"]);
    assert_eq!((&*probe.method, probe.body.len(), second.text()), ("GET", 0, "data"));
    assert_eq!(oauth.token_requests().len(), 2);
    oauth.state().live.clear();
    let chat = json!({ "model": "model", "messages": [{ "role": "user", "content": "hello" }] });
    assert_has(&office.send("agent", "invoke model", chat).ok(), &["done"]);
    assert_eq!(
        oauth.state().served,
        ["/v1/models", "/v1/a", "/v1/models", "/v1/b", "/v1/c", "/v1/chat/completions"]
    );

    // While the issuer is away, a request waits for the next token, and does not leave with the expired one.
    oauth.state().overrides.push(("expires_in", 1.into()));
    oauth.log_in_as_client(login(&["api"])).ok();
    {
        let mut state = oauth.state();
        state.overrides.clear();
        state.refusals = vec![(503, Value::Null); 2];
    }
    eventually("the token has expired", || oauth.state().refusals.is_empty().then_some(()));
    oauth.api.take();
    assert_eq!(status("agent", "api", "/v1/d"), 200);
    let [sent] = oauth.api.take().try_into().unwrap();
    assert_eq!(
        sent.headers["authorization"],
        format!("Bearer MARK-access-{}", oauth.state().issued)
    );

    // With no probe nothing goes again, and only a public request may prompt a renewal.
    unprobed.state().live.clear();
    unprobed.api.take();
    assert_eq!(status("agent", "high", "/v1/a"), 401);
    assert_eq!(status("agent", "high", "/v1/b"), 401);
    assert_eq!(unprobed.state().issued, 1);
    assert_eq!(status("public", "low", "/v1/c"), 401);
    assert_eq!(status("agent", "high", "/v1/d"), 200);
    assert_eq!(seen(&unprobed.api), ["POST /v1/a", "POST /v1/b", "POST /v1/c", "POST /v1/d"]);
    assert_eq!(office.events("outcome").iter().filter(|it| it["outcome"] != "answered").count(), 1);
}
