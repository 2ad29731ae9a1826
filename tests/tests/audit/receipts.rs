//! `audit check` tests what a client kept against its receipt.

use anchorite_tests::{Project, assert_has};
use serde_json::json;

use crate::export;

#[test]
fn a_receipt_matches_only_what_was_sent_and_answered() {
    let project = Project::starter();
    let _booted = project.boot();
    export(&project, "before.jsonl", &[]);
    let sent = r#"{"text": "caf\u00e9"}"#;
    let other = project.json(&["call", "echo", r#"{"text":"other"}"#]);
    let called = project.json(&["call", "echo", sent]);
    project.write("receipt.json", called.to_string());
    project.write("result.txt", "café\n");
    project.write("other.txt", "other");
    export(&project, "log.jsonl", &[]);
    let check = |arguments: &[&str]| project.anchorite(&[&["audit", "check"], arguments].concat());

    let report = check(&["receipt.json", sent]).ok();
    assert_has(
        &report,
        &["call 2: echo succeeded", "the arguments exactly", "Unproved: that this key"],
    );
    let all =
        ["receipt.json", r#"{"text":"café"}"#, "--result", "result.txt", "--log", "log.jsonl"];
    assert_has(
        &check(&all).ok(),
        &["the arguments in all but spelling", "holds this call as record"],
    );
    let report = check(&[&all[..], &["--json"]].concat()).json();
    assert_eq!([&report["arguments"], &report["arguments_spelling"]], ["respelled", sent]);

    check(&["receipt.json", r#"{"text": "cafe"}"#])
        .fails(1, &["does not match the arguments", "keys in another order"]);
    let report = check(&["receipt.json", sent, "--result", "other.txt", "--json"]).fails(1, &[]);
    assert_eq!(report.json()["differs"], json!(["result"]));
    check(&["receipt.json", sent, "--log", "before.jsonl"])
        .fails(1, &["lacks 1 of the 1 receipts"]);
    check(&["receipt.json", "{"]).fails(2, &["not JSON"]);
    check(&["receipt.json"]).fails(2, &["required"]);

    project.write("both.jsonl", format!("{}\n{}\n", other["receipt"], called["receipt"]));
    assert_eq!(check(&["both.jsonl", sent, "--json"]).json()["call"], 2);
    check(&["both.jsonl", sent, "--result", "other.txt"]).fails(1, &["none of the 2", "both the"]);
    project.write("forged.json", called.to_string().replace("\"call\":2", "\"call\":3"));
    check(&["forged.json", sent]).fails(1, &["did not sign"]);
}
