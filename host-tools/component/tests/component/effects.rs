//! The package `anchorite:tool`.

use std::collections::BTreeSet;

use anchorite_engine::Built;
use anchorite_wire::effect::{Answer, Effect, Op};
use anchorite_wire::limits::Limits;
use serde_json::{Value, json};

use crate::relay::relay;
use crate::{assert_has, build, call_with, function};

const ANCHORITE: &str = include_str!("../../../sdk/wit/anchorite.wit");

fn relay_of(interfaces: &str) -> Vec<u8> {
    let both = |it| format!("import anchorite:tool/{it}@1.0.0; export anchorite:tool/{it}@1.0.0;");
    let world = format!(
        "package a:b; world w {{ {} }}",
        String::from_iter(interfaces.split(' ').map(both))
    );
    relay(&[ANCHORITE, &world], "")
}

/// Answers the effects in turn. Returns the outcome, and each effect as one line.
pub fn run(
    built: &Built,
    name: &str,
    arguments: Value,
    answers: &[Answer],
) -> (Result<String, String>, String) {
    let mut asked = Vec::new();
    let outcome = call_with(function(built, name), &arguments.to_string(), |effect| {
        let Effect { op, target, key, payload, amount } = effect;
        let amount = if amount > 0 { amount.to_string() } else { String::new() };
        let words = [op.import(), &target, &key, &amount, str::from_utf8(&payload).unwrap()];
        asked.push(Vec::from_iter(words.into_iter().filter(|it| !it.is_empty())).join(" "));
        answers[asked.len() - 1].clone()
    });
    (outcome, asked.join("; "))
}

#[track_caller]
pub fn expect(
    built: &Built,
    name: &str,
    arguments: Value,
    answers: &[Answer],
    asked: &str,
    output: &str,
) {
    assert_eq!(run(built, name, arguments, answers), (Ok(output.into()), asked.into()));
}

pub fn done(text: &str) -> Answer {
    Answer::Done(text.into())
}

pub fn page(fields: &[&str]) -> Answer {
    let field =
        |it: &&str| [&u32::try_from(it.len()).unwrap().to_le_bytes(), it.as_bytes()].concat();
    Answer::Done(fields.iter().flat_map(field).collect())
}

#[test]
fn the_package_gives_every_effect() {
    let built =
        build(&relay_of("read write irreversible net invoke spawn publish pay collections"));
    assert_eq!(built.functions[0].needs, BTreeSet::from(Op::ALL));
    let object = json!({ "collection": "c", "key": "k" });
    let value = json!({ "collection": "c", "key": "k", "value": [104, 105] });
    let tool = json!({ "tool": "t", "arguments": "{}" });
    for (name, arguments, asked, output) in [
        ("get", object.clone(), "store_get c k", "[33]"),
        ("put", value.clone(), "store_put c k hi", ""),
        ("delete", object.clone(), "store_delete c k", ""),
        ("overwrite", value.clone(), "store_overwrite c k hi", ""),
        ("erase", object.clone(), "store_erase c k", ""),
        ("release", value.clone(), "store_release c k hi", ""),
        ("invoke", tool.clone(), "tool_invoke t {}", "[33]"),
        ("spawn", tool, "tool_spawn t {}", ""),
        ("publish", json!({ "destination": "d", "body": [104] }), "sink_publish d h", "[33]"),
        (
            "pay",
            json!({ "destination": "d", "amount": 5_000_000_000_u64, "memo": "m" }),
            "sink_pay d 5000000000 m",
            "[33]",
        ),
        ("create", json!({ "collection": "c" }), "collection_create c", ""),
        ("drop", json!({ "collection": "c" }), "collection_drop c", ""),
    ] {
        expect(&built, name, arguments.clone(), &[done("!")], asked, output);
        assert_has(
            &run(&built, name, arguments, &[Answer::Failed("full".into())]).0.unwrap_err(),
            ": full",
        );
    }
    expect(&built, "get", object, &[Answer::Missing], "store_get c k", "null");
    assert_has(
        &run(&built, "put", value, &[Answer::Missing]).0.unwrap_err(),
        "no such object or collection",
    );
    expect(
        &built,
        "keys",
        json!({ "collection": "c", "after": "a" }),
        &[done(r#"["b"]"#)],
        "store_list c a",
        r#"["b"]"#,
    );
    let range = json!({ "collection": "c", "start": "a", "before": "z" });
    let output = r#"{"objects":[["a",[49]],["b",[]]],"next":"c"}"#;
    expect(&built, "scan", range, &[page(&["c", "a", "1", "b", ""])], "store_scan c a z", output);
    let request = json!({ "method": "PUT", "path": "/a", "headers": [["X-A", "1"]], "body": "b" });
    let asked = r#"net_fetch d {"method":"PUT","path":"/a","headers":{"x-a":"1"},"body":"b"}"#;
    let answer = done(r#"{"status":404,"headers":{"a":"b"},"body":"!"}"#);
    let output = r#"{"status":404,"headers":[["a","b"]],"body":[33]}"#;
    expect(
        &built,
        "fetch",
        json!({ "destination": "d", "request": request }),
        &[answer],
        asked,
        output,
    );
}

#[test]
fn the_module_imports_only_the_effects_that_the_component_calls_for() {
    let built = build(&relay_of("write"));
    let expected = BTreeSet::from([Op::Put, Op::Delete]);
    assert_eq!(built.functions[0].needs, expected);
    assert_eq!(
        *built.functions[0].stack.program(Limits::default()).unwrap().operations(),
        expected
    );
}
