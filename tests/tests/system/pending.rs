//! Approvals that outlive their call, in the booted guest.

use anchorite_project::keys;
use anchorite_tests::https::Server;
use anchorite_tests::office::{Office, PUBLIC};
use anchorite_tests::{Background, Project, Ran, Signal, assert_has, eventually, signal};
use serde_json::{Value, json};

use crate::protocol::request;

const RULES: &str = r#"
[roles.finance]
clearance = "SCI"
may = ["approve"]

[[approval]]
target = "bank"
above = 5000
roles = ["finance"]
people = 2
not_maker = true
"#;

/// A project whose large payments need two of Ann, Bob and Cy, and its bank.
fn shop() -> (Office, Server) {
    let office = Office::default();
    let bank = Server::start(&office.authority.issue(), |_, reply| reply.send(200, &[], b"paid"));
    office.declare(
        "destinations.bank",
        &bank.url("/pay"),
        &format!("capability = 'pay'\n{PUBLIC}"),
    );
    office.add_courier(&["pay=bank"]);
    let project = &office.project;
    project.edit("anchorite.toml", "pending_seconds = 30", "pending_seconds = 2");
    project.append("anchorite.toml", RULES);
    for name in ["ann", "bob", "cy"] {
        let key = keys::create(&project.root.join(format!("{name}.key"))).unwrap().public();
        let terms = format!("key = '{key}'\nclearance = 'PUBLIC'\nmay = []\nroles = ['finance']");
        project.append("anchorite.toml", &format!("[principals.{name}]\n{terms}"));
    }
    (office, bank)
}

fn waiting(project: &Project) -> Value {
    eventually("an effect waits", || project.json(&["approvals"])["approvals"].get(0).cloned())
}

fn approve(project: &Project, effect: &Value, name: &str) -> Ran {
    project.anchorite(&["approve", effect["id"].as_str().unwrap(), "--key", &format!("{name}.key")])
}

/// Makes a call through `connect`, and returns the response.
fn call(client: &mut Background, tool: &str, arguments: Value) -> Value {
    client.send(&request("tools/call", json!({ "name": tool, "arguments": arguments })));
    client.next_json()
}

#[test]
fn two_of_three_approve_a_large_refund_across_a_restart_and_a_client_that_gave_up() {
    let (office, bank) = shop();
    let project = &office.project;
    assert_has(
        &project.anchorite(&["explain"]).ok(),
        &["above 5000, \"bank\" needs 2 people with the role finance", "ann, bob, cy"],
    );
    let booted = project.boot();
    project.anchorite(&["cell", "new", "agent", "--money", "20000"]).ok();
    let refund = || json!({ "do": "pay bank 7500", "with": "order 7" });

    let mut client = project.start(&["connect", "--cell", "agent"]);
    let pending = call(&mut client, "courier", refund())["result"].take();
    let handle = &pending["_meta"]["anchorite/handle"];
    assert_eq!(pending["isError"], true);
    assert_has(pending["content"][0]["text"].as_str().unwrap(), &["PENDING", &handle.to_string()]);
    drop(client);

    let effect = waiting(project);
    assert_eq!(
        effect["deadline"].as_u64().unwrap() - effect["since"].as_u64().unwrap(),
        43_200_000
    );
    project.anchorite(&["approve", effect["id"].as_str().unwrap()]).fails(1, &["made its cell"]);
    assert_has(&approve(project, &effect, "ann").ok(), &["waiting for 1 more"]);

    signal(booted.qemu_pid, Signal::KILL);
    booted.run.finish();
    let _booted = project.boot();
    let again = project.json(&["approvals"])["approvals"][0].take();
    assert_eq!([&again["id"], &again["deadline"]], [&effect["id"], &effect["deadline"]]);
    assert_has(&project.anchorite(&["approvals"]).ok(), &["1 of 2: ann"]);
    let mut client = project.start(&["connect", "--cell", "agent"]);
    assert_eq!(
        call(&mut client, "courier", refund())["result"]["_meta"]["anchorite/handle"],
        *handle
    );
    approve(project, &effect, "ann").fails(1, &["approved it already"]);
    assert!(bank.take().is_empty());
    assert_has(&approve(project, &effect, "cy").ok(), &["Sent and answered"]);

    let result =
        call(&mut client, "anchorite_result", json!({ "handle": handle }))["result"].take();
    assert_eq!(
        [&result["isError"], &result["content"][0]["text"]],
        [&json!(false), &json!("paid")]
    );
    let [paid] = &bank.take()[..] else { panic!("the bank must get exactly one request") };
    assert_eq!(paid.json()["amount"], 7500);
    assert_eq!(effect["id"], paid.headers["idempotency-key"]);

    let denied = office.start_sending("agent", "pay bank 6000", json!("order 8"));
    let id = waiting(project)["id"].as_str().unwrap().to_owned();
    let deny = |reason| project.anchorite(&["deny", &id, "--key", "bob.key", "--reason", reason]);
    deny("two\nlines").fails(2, &["one line"]);
    deny("it was refunded in May").ok();
    denied.finish().fails(1, &["bob denied it: it was refunded in May"]);

    let deciders =
        Vec::from_iter(office.events("decision").into_iter().map(|mut it| it["by"].take()));
    assert_eq!(deciders, ["ann", "cy", "bob"]);
    project.write("log.jsonl", project.anchorite(&["audit", "export"]).ok());
    let receipts = ".anchorite/test/cells/agent.receipts.jsonl";
    project.anchorite(&["audit", "verify", "log.jsonl", "--receipts", receipts]).ok();
}

#[test]
fn call_follows_its_call_across_a_restart_and_connect_says_where_to_find_it() {
    let (office, bank) = shop();
    let project = &office.project;
    project.edit("anchorite.toml", "pending_seconds = 2", "pending_seconds = 600");
    let booted = project.boot();
    project.anchorite(&["cell", "new", "agent", "--money", "20"]).ok();
    let mut client = project.start(&["connect", "--cell", "agent"]);
    let arguments = json!({ "do": "pay bank 1", "with": 1 });
    let meta = json!({ "progressToken": 1 });
    client.send(&request(
        "tools/call",
        json!({ "name": "courier", "arguments": arguments, "_meta": meta }),
    ));
    client.next_json();
    let handle = waiting(project)["id"].take();
    let arguments = json!({ "do": "pay bank 2", "with": 2 }).to_string();
    let command = project.start(&["call", "courier", &arguments, "--cell", "agent", "--json"]);
    let second =
        eventually("both wait", || project.json(&["approvals"])["approvals"].get(1).cloned());

    let port = booted.url.rsplit(':').next().unwrap().to_owned();
    signal(booted.qemu_pid, Signal::KILL);
    booted.run.finish();
    let lost =
        std::iter::repeat_with(|| client.next_json()).find(|it| it["error"].is_object()).unwrap();
    let message = lost["error"]["message"].as_str().unwrap();
    assert_has(message, &["do not send it again", "anchorite_result", &handle.to_string()]);
    assert!(!message.contains("may have taken effect"));

    let mut run = project.start(&["run", "--json", "--port", &port]);
    run.next_json();
    approve(project, &second, "ann").ok();
    let printed = command.finish().json();
    assert_eq!(printed["result"], "paid");
    assert_eq!(printed["receipt"]["record"]["event"]["call"]["tool"], "courier");
    let withdrawal = json!({ "handle": handle, "withdraw": true });
    project
        .call("agent", "anchorite_result", withdrawal)
        .fails(1, &["withdrawn", "nothing took effect"]);
    assert_eq!(bank.take().len(), 1);
    project.log();
}
