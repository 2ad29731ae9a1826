//! `audit show` and `audit export --contents`, before and after an erasure.

use anchorite_auditor::content::Value as ContentValue;
use anchorite_auditor::export::{Form, Line};
use anchorite_broker::now;
use anchorite_client::{Credentials, Principal};
use anchorite_project::keys;
use anchorite_tests::{Booted, Project, Ran, assert_has, eventually};
use anchorite_wire::keys::SecretKey;
use anchorite_wire::person::{Certificate, Person};
use serde_json::Value;

use crate::events::{events as ocsf_events, validate};
use crate::{add_principal, block_on, edited, export, verify};

/// A project that keeps accounts for each customer, with the puppet.
pub fn bank() -> Project {
    let project = Project::starter();
    for (name, per) in [("accounts", "customer"), ("orders", "order")] {
        let table =
            format!("[collections.{name}]\nlabel = 'CONFIDENTIAL'\nper = '{per}'\nsize_mib = 1");
        project.append("anchorite.toml", &table);
    }
    project.add_puppet(&[
        "fs.read=accounts",
        "fs.read=orders",
        "fs.write.rev=accounts",
        "fs.write.irrev=accounts",
        "tool.invoke=puppet",
    ]);
    project
}

/// Makes the cell `ticket-ID`, for that customer.
pub fn bind(project: &Project, id: &str) {
    let (name, binding) = (format!("ticket-{id}"), format!("customer={id}"));
    project
        .anchorite(&["cell", "new", &name, "--clearance", "CONFIDENTIAL", "--bind", &binding])
        .ok();
}

/// Has the puppet follow a script, whose effects wait for these decisions in turn.
pub fn decide(project: &Project, cell: &str, script: &str, verbs: &[&str]) -> Ran {
    let acting = project.start_acting(cell, script);
    for verb in verbs {
        let id = eventually("it waits", || {
            project.json(&["approvals"])["approvals"][0]["id"].as_str().map(String::from)
        });
        project.anchorite(&[verb, id.as_str()]).ok();
    }
    acting.finish()
}

fn show(project: &Project, options: &[&str]) -> Ran {
    project.anchorite(&[&["audit", "show"], options].concat())
}

fn events(project: &Project, options: &[&str]) -> Vec<Value> {
    project.json(&[&["audit", "show"], options].concat())["events"].as_array().unwrap().clone()
}

#[test]
fn a_customers_story_is_told_whole_and_alone_until_they_are_erased() {
    let project = bank();
    add_principal(&project, "auditor", "SCI", &["audit"]);
    add_principal(&project, "intern", "INTERNAL", &["audit", "data"]);
    let _booted = project.boot();
    for (collection, id) in [("accounts", "4711"), ("accounts", "4712"), ("orders", "4711")] {
        project
            .anchorite(&["data", "put", collection, id, &format!("MARKED-{collection}-{id}")])
            .ok();
    }
    for id in ["4711", "4712"] {
        bind(&project, id);
        let script =
            format!("get accounts {id};put accounts {id}/a A{id};put accounts {id}/b B{id}");
        project.act(&format!("ticket-{id}"), &script).ok();
    }
    decide(
        &project,
        "ticket-4711",
        "invoke puppet say,x;overwrite accounts 4711/c NEW",
        &["approve"; 2],
    )
    .ok();
    project.act("ticket-4712", "get accounts 4711").fails(1, &[]);
    for cell in ["bystander", "clerk"] {
        project.anchorite(&["cell", "new", cell, "--clearance", "SCI//ALL SUBJECTS"]).ok();
    }
    project.act("bystander", "get orders 4711").ok();
    project.act("clerk", "get accounts 4712").ok();
    project.act("clerk", "get accounts 4711/a").ok();

    let subject = ["--subject", "customer=4711"];
    let story = show(&project, &subject).ok();
    assert_has(
        &story,
        &[
            "test-owner wrote accounts/4711\n",
            "test-owner made cell \"ticket-4711\"",
            "has customer bound to \"4711\"",
            "cell \"ticket-4711\", call 1: puppet read accounts/4711\n",
            "payload:   | A4711",
            "arguments: | {\"script\":\"get accounts 4711;",
            "result:    | MARKED-accounts-4711",
            "test-owner approved that puppet may write accounts/4711/c",
            "call 2: puppet was not allowed to read accounts/4711",
            "test-owner made cell \"clerk\"",
            "cell \"clerk\", call 2: puppet read accounts/4711/a",
            "cell \"clerk\", call 2: puppet succeeded",
        ],
    );
    for foreign in ["accounts/4712", "accounts-4712", "orders", "bystander", "\"clerk\", call 1"] {
        assert!(!story.contains(foreign), "{foreign} is in:\n{story}");
    }

    // Every source tells the same.
    let told = events(&project, &subject);
    let whole = export(&project, "whole.jsonl", &["--contents"]);
    let part = export(&project, "part.jsonl", &[&subject[..], &["--vm", "--contents"]].concat());
    assert!(!part.contains("MARKED-accounts-4712"));
    for source in ["--vm", "whole.jsonl", "part.jsonl"] {
        assert_eq!(events(&project, &[&subject[..], &[source]].concat()), told, "{source}");
    }
    assert_has(&show(&project, &["part.jsonl", "--cell", "clerk"]).ok(), &["has another filter"]);
    let call = events(&project, &["--cell", "ticket-4711", "--call", "2", "--vm"]);
    let kinds = Vec::from_iter(call.iter().map(|event| event["kind"].as_str().unwrap()));
    assert_eq!(
        kinds.join(" "),
        "cell scope effect decision effect call effect decision effect call"
    );
    assert_eq!([&call[7]["by"], &call[8]["contents"][0]["text"]], ["test-owner", "NEW"]);

    contents_leave_only_when_asked_for_and_allowed(&project);
    a_changed_export_tells_no_story(&project, &whole);

    // One key of a call's two goes, and then the whole customer.
    project.anchorite(&["data", "erase", "accounts", "4711/a"]).ok();
    let story = show(&project, &[&subject[..], &["--vm"]].concat()).ok();
    assert_has(&story, &["an erased key of accounts", "accounts/4711/b", "subject are erased"]);
    assert!(!story.contains("A4711") && !story.contains("4711/a"), "{story}");
    export(&project, "log.jsonl", &[]);
    assert_has(&verify(&project, &["log.jsonl"]).ok(), &["has been erased", "admissions match. "]);

    project.anchorite(&["data", "erase", "--subject", "customer=4711"]).ok();
    for source in [&["--vm"][..], &[]] {
        let story = show(&project, &[&subject, source].concat()).ok();
        assert_has(&story, &["customer:4711 was erased", "test-owner erased customer:4711"]);
        assert!(!story.contains("MARKED") && !story.contains("ticket-4711"), "{story}");
        let other = show(&project, &[&["--subject", "customer=4712"], source].concat()).ok();
        assert_has(&other, &["MARKED-accounts-4712"]);
        assert!(!other.contains("erased customer"), "{other}");
        let log = export(&project, "log.jsonl", &[&["--contents"], source].concat());
        assert!(!log.contains("MARKED-accounts-4711") && !log.contains("customer:4711"));
        let report = verify(&project, &["log.jsonl", "--earlier", "whole.jsonl"]).ok();
        assert_has(&report, &["has been erased", "admissions match. ", "approved: 2"]);
    }
    let cell = told.iter().find(|event| event["cell"] == "ticket-4711").unwrap();
    let story = show(&project, &["--cell", cell["cell_id"].as_str().unwrap()]).ok();
    assert_has(&story, &["test-owner approved that puppet may write an erased key of accounts"]);

    show(&project, &["--subject", "4711"]).fails(2, &["as in customer=4711"]);
    show(&project, &["--subject", "customer=4711", "--call", "1"]).fails(2, &["--call"]);
}

fn contents_leave_only_when_asked_for_and_allowed(project: &Project) {
    for options in
        [&[][..], &["--vm"], &["--format", "ocsf"], &["--key", "intern.key", "--contents"]]
    {
        assert!(!export(project, "log.jsonl", options).contains("MARKED"), "{options:?}");
    }
    assert_has(&project.read("whole.jsonl"), &["MARKED"]);
    assert_has(&export(project, "log.jsonl", &[]), &[r#"{"contents":{"by":"intern"}}"#]);
    project
        .anchorite(&["audit", "export", "--contents", "--key", "auditor.key"])
        .fails(1, &["does not have the right \"data\""]);
    let story = |options: &[&str]| {
        let story = show(project, &[&["--subject", "customer=4711"], options].concat()).ok();
        assert!(!story.contains("MARKED"), "{story}");
        story
    };
    assert_has(&story(&["--key", "auditor.key"]), &["read accounts/4711", "the right \"data\""]);
    assert_has(&story(&["--key", "intern.key"]), &["above the reader's clearance"]);
    story(&["whole.jsonl", "--no-contents"]);
}

fn a_changed_export_tells_no_story(project: &Project, whole: &str) {
    let fails = |change: fn(Line) -> Option<Line>, problem| {
        project.write("changed.jsonl", edited(whole, change));
        let ran = show(project, &["changed.jsonl", "--cell", "clerk"]).fails(1, &[problem]);
        assert_eq!(ran.out, "");
    };
    let other_content = |mut line| {
        if let Line::Content(content) = &mut line {
            content.value = ContentValue::Text("{}".into());
        }
        Some(line)
    };
    fails(other_content, "just above, has the hash");
    let mut lines = Vec::from_iter(whole.lines());
    let arguments = lines.iter().position(|line| line.contains(r#""kind":"arguments""#)).unwrap();
    lines[arguments] = lines[arguments + 1];
    project.write("changed.jsonl", lines.join("\n"));
    show(project, &["changed.jsonl", "--cell", "clerk"]).fails(1, &["hidden or shown"]);
    fails(|line| Some(line).filter(|line| !matches!(line, Line::Content(_))), "hidden or shown");
    let as_if_erased = |line| match line {
        Line::Entry { index, leaf, record, form: Some(Form::Original) } => Some(Line::Entry {
            index,
            leaf,
            record: record.redacted()?,
            form: Some(Form::Redacted),
        }),
        other => Some(other),
    };
    fails(as_if_erased, "hidden or shown");
    project.write("changed.jsonl", whole.replace("\"key\":\"4711/a\"", "\"key\":\"4713/a\""));
    show(project, &["changed.jsonl", "--cell", "clerk"]).fails(1, &["was changed"]);
}

#[test]
fn a_project_without_retention_has_stories_without_contents() {
    let project = bank();
    project.edit("anchorite.toml", "[retention]\ndays = 400", "");
    let _booted = project.boot();
    bind(&project, "4711");
    project.act("ticket-4711", "put accounts 4711/a MARKED").ok();
    let story = show(&project, &["--subject", "customer=4711", "--vm"]).ok();
    assert_has(&story, &["write accounts/4711/a", "its write took effect", "did not retain"]);
    assert!(!story.contains("MARKED") && !story.contains("subject are erased"), "{story}");
    assert_has(&show(&project, &["--cell", "nobody"]).ok(), &["no record about cell \"nobody\""]);
}

/// Has a person with the role "finance" approve what waits, or deny it for a reason.
fn decide_as(project: &Project, booted: &Booted, name: &str, denial: Option<&str>) {
    eventually("it waits", || project.json(&["approvals"])["approvals"].get(0).map(drop));
    let broker = keys::read(&project.root.join(".anchorite/test/broker.key")).unwrap();
    let key = SecretKey::from_seed([name.as_bytes()[0]; 32]);
    let person = Person { name: name.into(), roles: ["finance".into()].into(), signed_in: now() };
    let (instance, expires) = ("test".into(), now() + 600_000);
    let certificate =
        Some(broker.sign(Certificate { instance, key: key.public(), person, expires }));
    block_on(async {
        let credentials = Credentials { key, certificate };
        let mut person = Principal::connect(&project.endpoint(booted), credentials).await.unwrap();
        let intent = person.approvals().await.unwrap().remove(0).intent;
        match denial {
            None => person.decide(intent, true).await.unwrap(),
            reason => person.deny(intent, reason).await.unwrap(),
        }
    });
}

#[test]
fn people_their_reasons_and_a_wait_that_a_restart_ends_are_told_and_verify_after_an_erasure() {
    let project = bank();
    project.append("anchorite.toml", "[roles.finance]\nclearance = 'SCI'\nmay = ['approve']");
    project.append(
        "anchorite.toml",
        "[[approval]]\ntarget = 'accounts'\nroles = ['finance']\npeople = 2",
    );
    let booted = project.boot();
    bind(&project, "4711");
    let overwrite = || project.start_acting("ticket-4711", "overwrite accounts 4711 x");
    let acting = overwrite();
    decide_as(&project, &booted, "ann@example.com", None);
    decide_as(&project, &booted, "bob@example.com", None);
    acting.finish().ok();
    let acting = overwrite();
    decide_as(&project, &booted, "ann@example.com", Some("MARKED is wrong"));
    acting.finish().fails(1, &[]);
    let _acting =
        project.start_acting("ticket-4711", "overwrite accounts 4711/a x;erase accounts 4711");
    decide_as(&project, &booted, "ann@example.com", None);
    decide_as(&project, &booted, "bob@example.com", None);
    eventually("it waits again", || {
        show(&project, &["--cell", "ticket-4711"]).ok().contains("approval to delete").then_some(())
    });
    project.anchorite(&["principal", "revoke", "bob@example.com", "--test"]).ok();
    booted.stop().ok();
    let _booted = project.boot();

    assert_has(
        &show(&project, &["--subject", "customer=4711"]).ok(),
        &[
            "call 1: the project's rules ask for at least 2 approvers",
            "call 1: ann@example.com approved that puppet may write accounts/4711",
            "call 1: bob@example.com approved",
            "call 2: ann@example.com gave the reason \"MARKED is wrong\"",
            "call 3: what waited when the VM restarted waits no longer",
        ],
    );
    let events = ocsf_events(&project, &[]);
    assert_has(&validate(&events).ok(), &["3001 3002"]);
    assert!(events.iter().any(|event| event["message"] == "bob@example.com is revoked"));

    project.log();
    project.anchorite(&["data", "erase", "--subject", "customer=4711"]).ok();
    assert!(!export(&project, "log.jsonl", &["--contents"]).contains("MARKED"));
    assert_has(&verify(&project, &["log.jsonl"]).ok(), &["approved: 2"]);
}
