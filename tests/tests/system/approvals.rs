//! A person decides, in the booted guest.

use anchorite_client::{Error, Principal};
use anchorite_project::keys;
use anchorite_tests::{Background, Project, assert_has, eventually};
use anchorite_wire::owner::{Decision, Intent, Request};
use serde_json::{Value, json};

use crate::block_on;
use crate::protocol::{Http, bearer, request};

fn project() -> Project {
    let project = Project::starter();
    project.add_puppet(&["fs.read=records", "fs.write.irrev=notes"]);
    project
}

#[track_caller]
fn waiting(project: &Project, count: usize) -> Vec<Value> {
    let list = || {
        project.json(&["approvals"])["approvals"]
            .as_array()
            .cloned()
            .filter(|all| all.len() == count)
    };
    eventually("the right number of effects wait", list)
}

fn only_id(project: &Project) -> String {
    waiting(project, 1)[0]["id"].as_str().unwrap().into()
}

#[test]
fn an_approver_sees_the_exact_effect_and_approves_denies_or_declassifies() {
    let project = project();
    let _booted = project.boot();
    project.anchorite(&["data", "put", "records", "2", "safe \u{1b}[2J\u{202e}to share"]).ok();

    let denied = project.start_acting("agent", "overwrite notes k one");
    project.anchorite(&["deny", &only_id(&project)]).ok();
    denied.finish().fails(1, &["waiting for approval", "test-owner denied it"]);
    project.anchorite(&["data", "get", "notes", "k"]).fails(1, &["no key"]);

    let released = project.start_acting("agent", "get records 2;release notes k $");
    let id = only_id(&project);
    let shown = project.anchorite(&["approvals"]).ok();
    assert_has(
        &shown,
        &[
            &id,
            "store_release",
            "\"notes\"",
            "declassifies",
            "CONFIDENTIAL",
            r#""safe \u{1b}[2J\u{202e}to share""#,
        ],
    );
    project
        .anchorite(&["approve", &id, "--key", ".anchorite/keys/signer.key"])
        .fails(1, &["not one of the image's principals"]);
    project.anchorite(&["approve", &id, "--key", ".anchorite/keys/owner.key"]).ok();
    released.finish().ok();
    assert_eq!(
        project.anchorite(&["data", "get", "notes", "k"]).ok(),
        "safe \u{1b}[2J\u{202e}to share"
    );
    project.anchorite(&["approve", &id]).fails(1, &["nothing with the id"]);

    let deciders = Vec::from_iter(
        project
            .log()
            .into_iter()
            .filter_map(|record| record["event"]["decision"].get("by").cloned()),
    );
    assert_eq!(deciders, ["test-owner", "owner"]);
}

#[test]
fn an_approval_cannot_be_replayed_or_moved_to_another_effect() {
    let project = project();
    let key = || keys::read(&project.root.join(".anchorite/keys/owner.key")).unwrap();
    let booted = project.boot();
    let send = |booted, decision| {
        block_on(async {
            Principal::connect(&project.endpoint(booted), key())
                .await?
                .ask(&Request::Decide(decision))
                .await
        })
    };
    let intent = |booted| {
        waiting(&project, 1);
        block_on(async {
            Principal::connect(&project.endpoint(booted), key())
                .await
                .unwrap()
                .approvals()
                .await
                .unwrap()
                .remove(0)
                .intent
        })
    };
    let refused = |result, part| {
        assert!(
            matches!(&result, Err(Error::Refused(message)) if message.contains(part)),
            "{result:?}"
        )
    };

    let _twice = project.start_acting("agent", "overwrite notes k same;overwrite notes k same");
    let first = key().sign(Decision { intent: intent(&booted), approve: true });
    send(&booted, first.clone()).unwrap();
    let second = intent(&booted);
    refused(send(&booted, first.clone()), "nothing with the id");
    let mut moved = first.clone();
    moved.statement.intent = second.clone();
    refused(send(&booted, moved), "not signed");
    refused(
        send(
            &booted,
            key().sign(Decision {
                intent: Intent { key: "other".into(), ..second.clone() },
                approve: true,
            }),
        ),
        "another effect",
    );
    assert_eq!(intent(&booted), second);

    // An approval that was signed and never delivered is of no use to a later boot.
    let undelivered = key().sign(Decision { intent: second, approve: true });
    anchorite_tests::signal(booted.qemu_pid, anchorite_tests::Signal::KILL);
    let rebooted = project.boot();
    let _again = project.start_acting("agent", "overwrite notes k same");
    let third = intent(&rebooted);
    refused(send(&rebooted, undelivered.clone()), "nothing with the id");
    let old_boot = Intent { boot: undelivered.statement.intent.boot, ..third.clone() };
    refused(
        send(&rebooted, key().sign(Decision { intent: old_boot, approve: true })),
        "another effect",
    );
    assert_eq!(intent(&rebooted), third);
}

#[test]
fn a_waiting_client_gets_progress_and_can_withdraw() {
    let project = project();
    let booted = project.boot();
    let call = request(
        "tools/call",
        json!({ "name": "puppet", "arguments": { "script": "erase notes k" }, "_meta": { "progressToken": "p" } }),
    );
    let cancel = json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 1 } }).to_string();

    let mut client = project.start(&["connect"]);
    client.send(&call);
    let progress = client.next_json();
    assert_eq!(progress["params"]["progressToken"], "p");
    assert_has(progress["params"]["message"].as_str().unwrap(), &[&only_id(&project)]);
    client.send(&cancel);
    waiting(&project, 0);

    let (url, key) = (format!("{}/mcp", booted.url), bearer(&project, "direct"));
    let direct = Background::start(Http::command(
        &url,
        &["--header", &key, "--header", "Mcp-Session-Id: mine", "--data", &call],
    ));
    waiting(&project, 1);
    Http::post(&url, &[&key, "Mcp-Session-Id: theirs"], &cancel);
    Http::post(&url, &[&bearer(&project, "stranger"), "Mcp-Session-Id: mine"], &cancel);
    waiting(&project, 1);
    Http::post(&url, &[&key, "Mcp-Session-Id: mine"], &cancel);
    assert_has(&direct.finish().out, &["-32800"]);

    let abandoned = project.start_acting("agent", "erase notes k");
    waiting(&project, 1);
    drop(abandoned);
    waiting(&project, 0);
}

#[test]
fn silence_denies_and_a_formal_tool_can_be_pre_approved() {
    let project = Project::starter();
    project.edit("anchorite.toml", "scheme =", "approval_seconds = 1\nscheme =");
    project.append("anchorite.toml", "[collections.\"tmp-*\"]\nlabel = \"public\"\n[destinations.bank]\ncapability = \"pay\"\naccepts = \"PUBLIC\"\nreturns = \"PUBLIC\"");
    project.add_puppet(&[
        "fs.read=tmp-*",
        "fs.write.rev=tmp-*",
        "fs.write.irrev=notes",
        "mutate.schema=tmp-*",
        "spawn.proc=puppet",
        "pay=bank",
    ]);
    for (capability, target, cap) in
        [("mutate.schema", "tmp-*", ""), ("spawn.proc", "puppet", ""), ("pay", "bank", "cap = 5")]
    {
        project.append("anchorite.toml", &format!("[[preapprove]]\ntool = \"puppet\"\ncapability = \"{capability}\"\ntarget = \"{target}\"\n{cap}"));
    }
    project.anchorite(&["build"]).fails(1, &["from level formal up"]);
    project.anchorite(&["tool", "sign", "puppet", "--level", "formal"]).fails(1, &["[[cases]]"]);
    project.append(
        "tools/puppet.toml",
        "[[cases]]\nname = \"speaks\"\narguments = '{\"script\":\"say hi\"}'\nresult = \"hi\\n\"",
    );
    project.anchorite(&["tool", "sign", "puppet", "--level", "formal"]).ok();

    let _booted = project.boot();
    project.anchorite(&["cell", "new", "agent", "--money", "7"]).ok();
    project.act("agent", "erase notes k").fails(1, &["no approver answered within 1 seconds"]);
    project.act("agent", "create tmp-1;spawn puppet put,tmp-1,k,from-the-job").ok();
    eventually("the job has written", || {
        (project.act("agent", "get tmp-1 k").ok() == "from-the-job\n").then_some(())
    });
    assert_has(&project.act("agent", "pay bank 5").ok(), &["nothing was sent"]);
    project.act("agent", "pay bank 6").fails(1, &["no approver answered"]);
    project.act("agent", "pay bank 8").fails(1, &["7 left of its money budget"]);
}
