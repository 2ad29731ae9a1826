//! A component in the booted guest, with its HTTP through the gate.

#[path = "../../../host-tools/component/tests/component/making.rs"]
mod making;

use anchorite_tests::https::{Reply, Request, Server};
use anchorite_tests::office::{Office, PUBLIC, SECRET, parse};
use anchorite_tests::{Project, assert_has};
use serde_json::json;

#[test]
fn a_component_is_never_replaced_by_its_own_tool() {
    let project = Project::starter();
    project.write("tools/web_visit.wasm", making::visitor());
    let before = std::fs::read(project.root.join("tools/web_visit.wasm")).unwrap();
    let add = ["tool", "add", "web", "tools/web_visit.wasm", "--replace"];
    project.anchorite(&add).fails(2, &["would be replaced by what is made of it"]);
    assert!(std::fs::read(project.root.join("tools/web_visit.wasm")).unwrap() == before);
}

#[test]
fn a_component_becomes_tools_whose_requests_go_through_the_gate() {
    let office = Office::default();
    let project = &office.project;
    let api = Server::start(&office.authority.issue(), |request: &Request, reply: &mut Reply| {
        reply.send(201, &[("etag", "1")], format!("got {}", request.text()));
    });
    let rules = format!("capability = 'net.egress'\nsecret = 'key'\nmethods = ['POST']\n{PUBLIC}");
    office.declare("destinations.api", &api.url("/v1"), &rules);
    project.write("visitor.wasm", making::visitor());

    project.anchorite(&["tool", "add", "web", "visitor.wasm", "--allow", "net.egress=api"]).ok();

    // Its imports must lie within its manifest.
    let manifest = project.read("tools/web_visit.toml");
    project.edit("tools/web_visit.toml", r#""net.egress" = ["api"]"#, "");
    project.anchorite(&["tool", "sign", "web_visit"]).fails(1, &["net.egress"]);
    project.write("tools/web_visit.toml", manifest);

    let case = r#"arguments = '{"authority": "nowhere.test", "path": "/"}'"#;
    project.append(
        "tools/web_visit.toml",
        &format!("[[cases]]\nname = 'lost'\n{case}\nerror = 'denied'"),
    );
    project.anchorite(&["tool", "sign", "web_visit", "--level", "tested"]).ok();
    let rule = "tool = 'web_visit'\ncapability = 'net.egress'\ntarget = 'api'";
    project.append("anchorite.toml", &format!("[[preapprove]]\n{rule}"));
    let _booted = office.boot();

    let authority = format!("localhost:{}", api.port);
    let visit = |authority: &str, path: &str| {
        project.call(
            "agent",
            "web_visit",
            json!({ "authority": authority, "path": path, "body": "é" }),
        )
    };
    let reply = parse(visit(&authority, "/v1/notes?a=b").ok());
    assert_eq!((&reply["status"], &reply["body"]), (&json!(201), &json!("got é")));
    let [seen] = &api.take()[..] else { panic!() };
    assert_eq!((&*seen.method, &*seen.target), ("POST", "/v1/notes?a=b"));
    assert_has(&seen.headers["authorization"], &[SECRET]);
    assert_eq!(office.events("effect").pop().unwrap()["key"], "POST /v1");

    visit(&authority, "/admin").fails(1, &["outside what the project allows"]);
    visit("elsewhere.test", "/v1")
        .fails(1, &["no net.egress destination at https://elsewhere.test"]);
    assert!(api.take().is_empty());

    let random = || {
        parse(project.call("agent", "web_look_around", json!({ "fail": false })).ok())["random"]
            .take()
    };
    assert_ne!(random(), random());
}
