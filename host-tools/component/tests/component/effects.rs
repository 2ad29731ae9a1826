//! The package `anchorite:tool`, wasi:keyvalue and wasi:config.

use std::collections::BTreeSet;

use anchorite_engine::{Built, Context};
use anchorite_wire::effect::{Answer, Effect, Op};
use anchorite_wire::limits::Limits;
use serde_json::{Value, json};

use crate::relay::relay;
use crate::{assert_has, build, call_with, function, parse, try_build};

const ANCHORITE: &str = include_str!("../../../sdk/wit/anchorite.wit");

fn relay_of(interfaces: &str) -> Vec<u8> {
    let both = |it| format!("import anchorite:tool/{it}@1.0.0; export anchorite:tool/{it}@1.0.0;");
    let world = format!(
        "package a:b; world w {{ {} }}",
        String::from_iter(interfaces.split(' ').map(both))
    );
    relay(&[ANCHORITE, &world], "")
}

fn reading(collections: &[&str]) -> Context {
    Context {
        collections: collections.iter().map(|it| it.to_string()).collect(),
        ..Context::default()
    }
}

/// Answers the effects in turn. Returns the outcome, and each effect as one line.
fn run(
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
fn expect(
    built: &Built,
    name: &str,
    arguments: Value,
    answers: &[Answer],
    asked: &str,
    output: &str,
) {
    assert_eq!(run(built, name, arguments, answers), (Ok(output.into()), asked.into()));
}

fn done(text: &str) -> Answer {
    Answer::Done(text.into())
}

fn page(fields: &[&str]) -> Answer {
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

fn keyvalue(version: &str, cursor: &str) -> Built {
    let store = format!(
        "get: func(key: string) -> result<option<list<u8>>, error>;
         set: func(key: string, value: list<u8>) -> result<_, error>;
         delete: func(key: string) -> result<_, error>;
         exists: func(key: string) -> result<bool, error>;
         list-keys: func(cursor: option<{cursor}>) -> result<key-response, error>;"
    );
    let types = format!(
        "variant error {{ no-such-store, access-denied, other(string) }}
         record key-response {{ keys: list<string>, cursor: option<{cursor}> }}"
    );
    let others = |used: &str, bucket: &str| {
        format!(
            "interface atomics {{ use store.{{{used}}};
                increment: func({bucket} key: string, delta: s64) -> result<s64, error>; }}
             interface batch {{ use store.{{{used}}};
                get-many: func({bucket} keys: list<string>) -> result<list<option<tuple<string, list<u8>>>>, error>;
                set-many: func({bucket} key-values: list<tuple<string, list<u8>>>) -> result<_, error>;
                delete-many: func({bucket} keys: list<string>) -> result<_, error>; }}"
        )
    };
    let wasi = format!(
        "package wasi:keyvalue@{version}; {}
         interface store {{ {types} resource bucket {{ {store} }} open: func(identifier: string) -> result<bucket, error>; }}",
        others("error, bucket", "bucket: borrow<bucket>,")
    );
    let world = format!(
        "package test:relay; interface store {{ {types} {store} }} {}
         world w {{ import wasi:keyvalue/atomics@{version}; import wasi:keyvalue/batch@{version};
            export store; export atomics; export batch; }}",
        others("error", "")
    );
    try_build(&relay(&[&wasi, &world], version), &reading(&["notes"])).unwrap()
}

#[test]
fn a_bucket_is_a_collection() {
    let built = keyvalue("0.2.0-draft2", "string");
    let key = || json!({ "key": "k" });
    let keys = || json!({ "keys": ["a", "b"] });
    let both = [done(""), Answer::Missing];
    expect(&built, "get", key(), &[done("!")], "store_get notes k", "[33]");
    expect(&built, "exists", key(), &[Answer::Missing], "store_get notes k", "false");
    expect(&built, "set", json!({ "key": "k", "value": [33] }), &both, "store_put notes k !", "");
    expect(&built, "delete", key(), &[Answer::Missing], "store_delete notes k", "");
    expect(
        &built,
        "get_many",
        keys(),
        &both,
        "store_get notes a; store_get notes b",
        r#"[["a",[]],null]"#,
    );
    expect(&built, "delete_many", keys(), &both, "store_delete notes a; store_delete notes b", "");
    let (outcome, asked) = run(
        &built,
        "set_many",
        json!({ "key-values": [["a", [33]], ["b", []], ["c", []]] }),
        &both,
    );
    assert_has(&outcome.unwrap_err(), "no-such-store");
    assert_eq!(asked, "store_put notes a !; store_put notes b");

    let add = || json!({ "key": "k", "delta": -5 });
    expect(
        &built,
        "increment",
        add(),
        &[done("3"), done("")],
        "store_get notes k; store_put notes k -2",
        "-2",
    );
    for stored in ["three", "-9223372036854775805"] {
        assert_has(
            &run(&built, "increment", add(), &[done(stored)]).0.unwrap_err(),
            "not a decimal integer",
        );
    }
}

#[test]
fn a_full_page_of_keys_has_a_cursor_in_either_draft() {
    let full = [done(&Value::from_iter((0..1000).map(|n| format!("k{n}"))).to_string())];
    let built = keyvalue("0.2.0-draft2", "string");
    assert_eq!(parse(run(&built, "list_keys", json!({}), &full).0)["cursor"], "k999");
    let last = r#"{"keys":["z"],"cursor":null}"#;
    expect(
        &built,
        "list_keys",
        json!({ "cursor": "k999" }),
        &[done(r#"["z"]"#)],
        "store_list notes k999",
        last,
    );
    assert!(
        parse(run(&keyvalue("0.2.0-draft", "u64"), "list_keys", json!({}), &full).0)["cursor"]
            .is_u64()
    );
}

#[test]
fn settings_are_read_from_the_collection_config_or_the_only_one() {
    let wasi = "package wasi:config@0.2.0-draft;
        interface store {
            variant error { upstream(string), io(string) }
            get: func(key: string) -> result<option<string>, error>;
            get-all: func() -> result<list<tuple<string, string>>, error>;
        }";
    let world = "package a:b; world w { import wasi:config/store@0.2.0-draft; export wasi:config/store@0.2.0-draft; }";
    let component = relay(&[wasi, world], "");
    let key = || json!({ "key": "K" });
    let built = try_build(&component, &reading(&["a", "config"])).unwrap();
    expect(&built, "get", key(), &[done("é")], "store_get config K", "\"é\"");
    assert_has(&run(&built, "get", key(), &[Answer::Done(vec![0xc3])]).0.unwrap_err(), "not UTF-8");
    let pages = [page(&["b", "a", "1"]), page(&["", "b", "2"])];
    expect(
        &built,
        "get_all",
        json!({}),
        &pages,
        "store_scan config; store_scan config b",
        r#"[["a","1"],["b","2"]]"#,
    );

    let built = try_build(&component, &reading(&["settings"])).unwrap();
    expect(&built, "get", key(), &[Answer::Missing], "store_get settings K", "null");
    let unclear = try_build(&component, &reading(&["a", "b"])).err().unwrap();
    assert_has(&unclear.to_string(), "which collection");
}
