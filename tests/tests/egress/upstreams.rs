//! Upstream MCP servers.

use std::sync::{Arc, Mutex};

use anchorite_client::Agent;
use anchorite_tests::https::{Reply, Request, Server};
use anchorite_tests::office::{Office, PUBLIC, SECRET, parse, python};
use anchorite_tests::{Background, Booted, Ran, assert_has, python_tool, repository};
use anchorite_wire::keys::SecretKey;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use http_body_util::BodyExt as _;
use serde_json::{Value, json};

const TITLE: &str = "naïve 👩\u{200d}💻\nمی\u{200c}خواهم";

#[test]
fn a_server_made_with_the_python_sdk_works_and_is_refused_after_a_description_changes() {
    let office = Office::default();
    let (project, identity) = (&office.project, office.authority.issue());
    let (mut direct, mut front) =
        (python("tests/python/upstream.py"), python("examples/front_stdio.py"));
    direct.args([&identity.certificate, &identity.key]);
    front
        .env("TOKEN", SECRET)
        .args(["127.0.0.1", "0"])
        .args([&identity.certificate, &identity.key]);
    front.arg(python_tool("python")).arg(repository().join("tests/python/upstream.py"));
    let mut servers = [direct, front].map(Background::start);
    let [url, fronted] =
        servers.each_mut().map(|it| format!("https://localhost:{}", it.next_json()));
    let tools = "tools = { find = 'allow', chart = 'allow', turn = 'ask' }\n";
    let low = format!("{tools}{PUBLIC}declassifies = true\n");
    let strict = "on_change = 'refuse'\n";
    office.declare("upstreams.new", &format!("{url}/mcp"), &format!("{low}{strict}"));
    office.declare(
        "upstreams.old",
        &format!("{url}/old"),
        &format!("{tools}{strict}accepts = 'PUBLIC'\nreturns = 'INTERNAL'"),
    );
    office.declare("upstreams.stdio", &format!("{fronted}/mcp"), &format!("{low}secret = 'key'"));
    office.add_courier(&["tool.invoke=new_find"]);

    assert_has(
        &project.anchorite(&["upstream", "pin", "new"]).ok(),
        &["Finds a ticket.", "Not allowed: \"wipe\""],
    );
    project.anchorite(&["upstream", "pin", "old"]).ok();
    project.anchorite(&["upstream", "pin", "stdio"]).fails(3, &["status 401", "--secret-file"]);
    Ran::of(
        project.command(&["upstream", "pin", "stdio", "--secret-file", "-"]),
        SECRET.as_bytes(),
    )
    .ok();
    project.anchorite(&["upstream", "check", "new"]).ok();
    let booted = office.boot();
    let mcp = client(&office, &booted, "agent");

    let list = mcp("tools/list", json!({}))["result"]["tools"].as_array().unwrap().clone();
    let names = Vec::from_iter(list.iter().map(|tool| tool["name"].as_str().unwrap()));
    assert_eq!(names[..5], ["courier", "echo", "new_chart", "new_find", "new_turn"]);
    assert_eq!(list[3]["outputSchema"]["required"], json!(["number", "title"]));
    let call = |name: &str, arguments| {
        mcp("tools/call", json!({ "name": name, "arguments": arguments }))["result"].take()
    };
    let ticket = json!({ "number": 7, "title": TITLE });
    for server in ["new", "stdio"] {
        let found = call(&format!("{server}_find"), json!({ "number": 7 }));
        assert_eq!(
            (&found["structuredContent"], &found["isError"]),
            (&ticket, &json!(false)),
            "{found}"
        );
        let missing = call(&format!("{server}_find"), json!({ "number": 8 }));
        assert_eq!(missing["isError"], true);
        assert_has(missing["content"][0]["text"].as_str().unwrap(), &["no ticket 8"]);
    }
    assert_eq!(call("new_chart", json!({}))["content"][1]["mimeType"], "image/png");
    project
        .call("agent", "new_find", json!({ "number": "7" }))
        .fails(1, &["do not fit the schema"]);
    assert_eq!(
        parse(office.send("agent", "invoke new_find", json!({ "number": 7 })).ok())["structuredContent"],
        ticket
    );
    office.send("agent", "invoke new_chart", json!({})).fails(1, &["does not declare"]);

    // Its reply is a read, after which the cell may no longer write to it.
    assert_has(&project.call("reader", "old_find", json!({ "number": 7 })).ok(), &["naïve"]);
    project
        .call("reader", "old_find", json!({ "number": 7 }))
        .fails(1, &["may not write", "heard from old"]);

    let turning = project.start(&["call", "new_turn", "{}", "--cell", "agent"]);
    assert_eq!(office.decide("approve")["key"], "turn");
    turning.finish().ok();
    for tool in ["new_find", "old_find"] {
        project.call(tool, tool, json!({ "number": 7 })).fails(1, &["has changed the description"]);
    }
    assert_eq!(office.events("call").pop().unwrap()["end"]["refused"], "mismatch");
    assert_eq!(office.events("outcome").pop().unwrap()["outcome"], "not_sent");
    assert_eq!(mcp("tools/list", json!({}))["result"]["tools"], json!(list));
    project
        .anchorite(&["upstream", "check", "new"])
        .fails(1, &["new_find: changed", "screening found"]);

    project.edit("upstreams/new.json", "Finds a ticket", "Finds anything");
    project.anchorite(&["build"]).fails(2, &["does not match its hash"]);
}

#[test]
fn a_server_gets_calls_only_for_allowed_tools_and_while_its_clearance_holds() {
    let (office, document) = (Office::default(), Arc::new(Mutex::new(String::new())));
    let shown = document.clone();
    let server = Server::start(&office.authority.issue(), move |request, reply| {
        match shown.lock().unwrap().clone() {
            _ if request.method == "POST" => serve(request, reply),
            document if document.is_empty() || request.target.starts_with("/mcp") => {
                reply.send(404, &[], "")
            }
            document => reply.send(200, &[], document),
        }
    });
    for (name, seed, rest) in
        [("vendor", 1, ""), ("lapsed", 2, "expires = 2020-01-01"), ("other", 3, "")]
    {
        let key = SecretKey::from_seed([seed; 32]).public();
        let signer = format!("[signers.{name}]\nkey = '{key}'\nclearance = 'CONFIDENTIAL'\n{rest}");
        office.project.append("anchorite.toml", &signer);
    }
    let rest = "tools = { search = 'allow' }\nsecret = 'key'\nvouched_by = ['vendor', 'lapsed']\naccepts = 'INTERNAL'\nreturns = 'PUBLIC'\ndeclassifies = true";
    office.declare("upstreams.mail", &server.url("/mcp"), rest);
    office.project.anchorite(&["upstream", "pin", "mail"]).ok();
    let booted = office.boot();
    server.take();

    hostile_tool_names_cause_no_traffic(&office, &booted);
    assert!(server.take().is_empty());

    let search = |cell: &str, shown: String| {
        *document.lock().unwrap() = shown;
        office.project.call(cell, "mail_search", json!({}))
    };
    let good = clearance(1, json!({}));
    for (document, problem) in [
        (String::new(), "is missing"),
        ("{".into(), "is malformed"),
        (clearance(1, json!({ "v": 2 })), "version 1"),
        (clearance(1, json!({ "capabilities": ["tool"] })), "does not declare mcp-server"),
        (good.replace("\"signature\"", "\"comment\""), "is not signed"),
        (clearance(3, json!({ "signerKeyId": "other" })), "may not vouch"),
        (clearance(2, json!({ "signerKeyId": "lapsed" })), "has expired"),
        (clearance(1, json!({ "clearance": "restricted" })), "claims more"),
        (clearance(3, json!({})), "bad signature"),
        (good.replace("internal", "confidential"), "bad signature"),
        (clearance(1, json!({ "clearance": "public" })), "is below"),
        (clearance(1, json!({ "netAllowedHosts": ["other.test"] })), "another host"),
    ] {
        search("agent", document).fails(1, &["clearance document", problem]);
    }
    assert!(server.take().iter().all(|request| request.method == "GET"));

    let bound = clearance(1, json!({ "netAllowedHosts": ["localhost"], "verification": "tested" }));
    assert_has(&search("agent", bound).ok(), &["Bearer [REDACTED]"]);
    search("agent", good.clone()).ok();
    search("second", good).ok();
    let calls = server.take().into_iter().filter(|request| request.text().contains("tools/call"));
    let sessions = Vec::from_iter(calls.map(|call| call.headers["mcp-session-id"].clone()));
    assert!(
        matches!(&sessions[..], [one, same, other] if one == same && one != other),
        "{sessions:?}"
    );
}

fn hostile_tool_names_cause_no_traffic(office: &Office, booted: &Booted) {
    let mcp = client(office, booted, "hostile");
    let long = format!("mail_search{}", "x".repeat(200));
    for name in [
        "mail_delete",
        "search",
        "mail",
        "mail_",
        "",
        "*",
        "mail_*",
        "mail_search;mail_delete",
        "mail_search && mail_delete",
        "mail_search|mail_delete",
        "mail_search,mail_delete",
        "mail_search\nmail_delete",
        "MAIL_SEARCH",
        "mail_Search",
        " mail_search",
        "mail_search ",
        "mail_search\t",
        "mail_search\0",
        "mail_s\u{435}arch",
        "mail_sea\u{200b}rch",
        "\u{202e}mail_search",
        "../mail_search",
        "mail_search/../mail_delete",
        "mail_searc",
        "mail_search2",
        "mail-search",
        "mail_%73earch",
        "__proto__",
        "constructor",
        r#"mail_search","name":"delete"#,
        &long,
    ] {
        assert_eq!(mcp("tools/call", json!({ "name": name }))["error"]["code"], -32602, "{name:?}");
    }
    let refused =
        office.events("call").into_iter().filter(|call| call["end"]["refused"] == "unknown");
    assert_eq!(refused.count(), 31);
}

/// Sends one MCP request at a time for a new cell.
pub(crate) fn client(
    office: &Office,
    booted: &Booted,
    cell: &str,
) -> impl Fn(&str, Value) -> Value + use<> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (endpoint, key) = (office.project.endpoint(booted), office.project.new_cell(cell).key);
    let agent = runtime.block_on(Agent::connect(endpoint, key)).unwrap();
    move |method, params| {
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        runtime.block_on(async {
            let (response, _) =
                agent.post(Default::default(), body.to_string().into()).await.unwrap();
            serde_json::from_slice(&response.collect().await.unwrap().to_bytes()).unwrap()
        })
    }
}

/// A document with `changes`, signed as enclawed signs: over sorted JSON, with a bare word for what is absent.
fn clearance(seed: u8, changes: Value) -> String {
    let mut document = json!({
        "v": 1, "id": "mail", "publisher": "Société", "version": "1.0.0", "clearance": "internal",
        "capabilities": ["mcp-server"], "signerKeyId": "vendor", "netAllowedHosts": [], "verification": null,
    });
    document.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let signed =
        serde_json_canonicalizer::to_string(&document).unwrap().replace("null", "undefined");
    let signature = SecretKey::from_seed([seed; 32]).sign_bytes(signed.as_bytes());
    document["signature"] = BASE64_STANDARD.encode(signature.0).into();
    format!("{document:#}")
}

/// A server of 2025 with sessions and two pages of tools, which echoes its credential.
fn serve(request: &Request, reply: &mut Reply) {
    let (message, session) = (request.json(), request.headers.get("mcp-session-id"));
    let tools = |name| json!([{ "name": name, "inputSchema": { "type": "object" } }]);
    let result = match (message["method"].as_str().unwrap(), session) {
        ("initialize", _) => json!({ "protocolVersion": "2025-06-18" }),
        (_, None) => return reply.send(400, &[], "no session"),
        ("tools/list", _) if message["params"]["cursor"] == "2" => {
            json!({ "tools": tools("search") })
        }
        ("tools/list", _) => json!({ "tools": tools("delete"), "nextCursor": "2" }),
        ("tools/call", _) => {
            json!({ "content": [{ "type": "text", "text": request.headers["authorization"] }] })
        }
        _ => return reply.send(202, &[], ""),
    };
    let body = json!({ "jsonrpc": "2.0", "id": message["id"], "result": result });
    reply.send(200, &[("mcp-session-id", &message["id"].to_string())], format!("{body:#}"));
}
