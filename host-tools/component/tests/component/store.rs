//! wasi:keyvalue and wasi:config.

use anchorite_engine::{Built, Context};
use anchorite_wire::effect::Answer;
use serde_json::{Value, json};

use crate::effects::{done, expect, page, run};
use crate::relay::{from_wat, relay};
use crate::{assert_has, build, parse, try_build};

fn reading(collections: &[&str]) -> Context {
    Context {
        collections: collections.iter().map(|it| it.to_string()).collect(),
        ..Context::default()
    }
}

fn full_page() -> Answer {
    done(&Value::from_iter((0..1000).map(|n| format!("k{n}"))).to_string())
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
    let found = match version {
        "0.2.0-draft" => "option<tuple<string, list<u8>>>",
        _ => "tuple<string, option<list<u8>>>",
    };
    let others = |used: &str, bucket: &str| {
        format!(
            "interface atomics {{ use store.{{{used}}};
                increment: func({bucket} key: string, delta: s64) -> result<s64, error>; }}
             interface batch {{ use store.{{{used}}};
                get-many: func({bucket} keys: list<string>) -> result<list<{found}>, error>;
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
    let reads = "store_get notes a; store_get notes b";
    expect(&built, "get_many", keys(), &both, reads, r#"[["a",[]],["b",null]]"#);
    expect(&keyvalue("0.2.0-draft", "u64"), "get_many", keys(), &both, reads, r#"[["a",[]],null]"#);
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
    let full = [full_page()];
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

    let numbered = keyvalue("0.2.0-draft", "u64");
    let cursor = parse(run(&numbered, "list_keys", json!({}), &full).0)["cursor"].take();
    assert!(cursor.is_u64());
    let (outcome, asked) = run(&numbered, "list_keys", json!({ "cursor": cursor }), &full);
    assert_has(&outcome.unwrap_err(), "only in the call that got it");
    assert_eq!(asked, "");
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

#[test]
fn a_numbered_cursor_leads_on_and_a_swap_fails_if_the_value_has_changed() {
    let wit = "package a:b;
        world w { import wasi:keyvalue/atomics@0.2.0-draft; export page-twice: func(); export swap: func() -> bool; }
        package wasi:keyvalue@0.2.0-draft {
            interface store {
                record page { cursor: option<u64> }
                resource bucket { list-keys: func(cursor: option<u64>) -> result<page>; }
                open: func(identifier: string) -> result<bucket>;
            }
            interface atomics {
                use store.{bucket};
                resource cas { new: static func(bucket: borrow<bucket>, key: string) -> result<cas>; }
                swap: func(cas: cas, value: list<u8>) -> result;
            }
        }";
    let module = r#"
        (import "wasi:keyvalue/store@0.2.0-draft" "open" (func $open (param i32 i32 i32)))
        (import "wasi:keyvalue/store@0.2.0-draft" "[method]bucket.list-keys" (func $list (param i32 i32 i64 i32)))
        (import "wasi:keyvalue/atomics@0.2.0-draft" "[static]cas.new" (func $cas (param i32 i32 i32 i32)))
        (import "wasi:keyvalue/atomics@0.2.0-draft" "swap" (func $swap (param i32 i32 i32) (result i32)))
        (memory (export "memory") 1) (data (i32.const 0) "ckv")
        (func $bucket (result i32) (call $open (i32.const 0) (i32.const 1) (i32.const 8)) (i32.load (i32.const 12)))
        (func (export "page-twice")
            (call $list (call $bucket) (i32.const 0) (i64.const 0) (i32.const 16))
            (call $list (call $bucket) (i32.const 1) (i64.load (i32.const 32)) (i32.const 16)))
        (func (export "swap") (result i32)
            (call $cas (call $bucket) (i32.const 1) (i32.const 1) (i32.const 8))
            (i32.eqz (call $swap (i32.load (i32.const 12)) (i32.const 2) (i32.const 1))))"#;
    let built = build(&from_wat(wit, module));
    expect(
        &built,
        "page_twice",
        json!({}),
        &[full_page(), done("[]")],
        "store_list c; store_list c k999",
        "",
    );
    let reads = "store_get c k; store_get c k";
    expect(
        &built,
        "swap",
        json!({}),
        &[done("a"), done("a"), done("")],
        &format!("{reads}; store_put c k v"),
        "true",
    );
    expect(&built, "swap", json!({}), &[done("a"), done("b")], reads, "false");
    expect(&built, "swap", json!({}), &[Answer::Missing, done("")], reads, "false");
}
