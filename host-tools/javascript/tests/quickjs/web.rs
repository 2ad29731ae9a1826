//! The web's globals, compared with those of Node.js.

use std::io::Write as _;
use std::process::{Command, Stdio};

use anchorite_wire::effect::Answer;
use proptest::prelude::*;
use proptest::strategy::ValueTree as _;
use proptest::test_runner::TestRunner;
use serde_json::Value;

use crate::evaluate;

#[test]
fn the_globals_behave_as_in_node() {
    agree_with_node(&[
        r#"new URL("../a b/%7e?q=é#x y", "HTTPS://u:p@EXAMPLE.com:443/x/y/z").href"#,
        r#"new URL("https://faß.ExAmple/").host + new URL("http://0x7f.1").host"#,
        r#"[URL.canParse("https://a b/"), URL.canParse("https://xn--é/"), URL.canParse("a:")]"#,
        r#"new URL("no scheme")"#,
        r#"[...new URLSearchParams("?a=1+2&b=%zz%C3%A9&a")] + new URLSearchParams({ "a&": "é ~" })"#,
        r#"[...new TextEncoder().encode("a\0é\ud800😀")]"#,
        r#"new TextEncoder().encodeInto("é😀", new Uint8Array(5))"#,
        r#"new TextDecoder("utf-8", { fatal: true }).decode(Uint8Array.of(0xc3))"#,
        r#"new TextDecoder("utf-16le").decode(Uint8Array.of(0xff, 0xfe, 0xe9, 0))"#,
        r#"new TextDecoder().decode(new DataView(Uint8Array.of(97, 98, 99).buffer, 1, 1))"#,
        r#"(it => it.decode(Uint8Array.of(0xc3), { stream: true }) + it.decode(Uint8Array.of(0xa9)))(new TextDecoder())"#,
        r#"[btoa("é\0"), atob(" YQ ")]"#,
        r#"btoa("😀")"#,
        r#"(it => [it.a.get(1), it.b === it.c, it.d instanceof Date])((b => structuredClone({ a: new Map([[1, [2]]]), b, c: b, d: new Date(0) }))({}))"#,
        r#"[...new Headers([["B", " 1 "], ["a", "2"], ["b", "3"]])]"#,
        r#"new Headers({ a: "1\r\nb: 2" })"#,
        r#"new Headers({ "a b": "1" })"#,
        r#"[...new Request("https://a.test", { method: "post", body: new URLSearchParams("a=1") }).headers]"#,
        r#"new Request("https://a.test", { body: "a" })"#,
        r#"new Request(new Request("https://a.test", { method: "PUT", body: "é" }), { headers: {} }).text()"#,
        r#"(async it => [await it.clone().json(), it.bodyUsed, await it.text(), it.bodyUsed, it.ok])(Response.json([1], { status: 404 }))"#,
        r#"(async it => [await it.text(), await it.text()])(new Response("a"))"#,
        r#"new Response(Uint8Array.of(0xef, 0xbb, 0xbf, 0x31)).json()"#,
        r#"new Promise(done => { const seen = []; setTimeout(() => done(seen), 400); setTimeout(it => seen.push(it), 200, "b"); clearTimeout(setTimeout(() => seen.push("never"))); setTimeout(() => seen.push("a")); queueMicrotask(() => seen.push("first")); })"#,
        r#"new Promise(done => { let runs = 0; const id = setInterval(() => ++runs === 3 && done(runs, clearInterval(id)), 1); })"#,
        r#"new Promise(done => { const it = new AbortController(); AbortSignal.any([it.signal]).addEventListener("abort", event => done(event.target.reason.name)); it.abort(); })"#,
        r#"crypto.getRandomValues(new Float32Array(1))"#,
        r#"crypto.getRandomValues(new Uint8Array(65537))"#,
        r#"(it => [it[0], it[3], it[1] !== 0])((it => (crypto.getRandomValues(it.subarray(1, 3)), it))(new Uint32Array(4)))"#,
        r#"/^[\da-f]{8}-[\da-f]{4}-4[\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12}$/.test(crypto.randomUUID())"#,
    ]);
}

#[test]
fn numbers_are_grouped_and_rounded_as_in_node() {
    agree_with_node(&[
        "[1234567.891234, -999.9995, 1.0005, 0.1 + 0.2, 100, 0, -0, -1e-7].map(it => it.toLocaleString())",
        "[1.5e21, 5e-324, NaN, -Infinity, -(10n ** 30n), Object(1000)].map(it => it.toLocaleString())",
        "[[1000, 2000].toLocaleString(), Float32Array.of(1000.1).toLocaleString()]",
    ]);
}

#[test]
fn values_are_cloned_or_refused_as_in_node() {
    agree_with_node(&[
        "(it => [it.byteOffset, it.byteLength, it.getUint8(0)])(structuredClone(new DataView(Uint8Array.of(1, 2, 3).buffer, 1, 1)))",
        "(([a, b]) => [a.buffer === b.buffer, b.byteOffset, [...b]])((it => structuredClone([it, it.subarray(1)]))(Int16Array.of(1, 2)))",
        "structuredClone({ a: Promise.resolve() })",
        "structuredClone(new WeakMap())",
        "structuredClone([1].values())",
        "structuredClone(() => {})",
        "structuredClone(Symbol())",
        "(it => [it.length, Object.keys(it)])(structuredClone(Object.assign([, 1, ,], { a: 2 })))",
        "(it => [it.name, it.message, it.cause, it.a])(structuredClone(Object.assign(new RangeError('a', { cause: [1] }), { a: 1 })))",
        "structuredClone([/a/gi, Object(1n), Object('a'), new Date(NaN), ...structuredClone(new Set([1]))]).map(it => typeof it + it)",
        "structuredClone(new (class { a = 1; get [Symbol.toStringTag]() { return 'A'; } })())",
        r#"Object.keys(structuredClone(JSON.parse('{"__proto__": 1}')))"#,
        "(it => it.get(1) === it)((it => structuredClone(it.set(1, it)))(new Map()))",
        "(it => [structuredClone(it, { transfer: [it] }).byteLength, it.byteLength])(new ArrayBuffer(2))",
    ]);
}

#[test]
fn messages_refuse_what_node_refuses() {
    agree_with_node(&[
        "new Response('', { status: 199 })",
        "new Response('', { status: 600 })",
        "new Response('', { status: null })",
        "new Response('', { status: '201.5' }).status",
        "new Response('', { status: 204 })",
        "new Response(null, { status: 304 }).clone().status",
        r"new Response('', { statusText: 'a\n' })",
        "new Response('', 404)",
        "Response.json(undefined)",
        "new Headers({ a: '€' })",
        "new Headers({ a: 'é' }).get('a')",
        "new Headers(['ab'])",
        "new Headers().set('a')",
        "new Headers().append('a')",
        "new Request('https://a.test', { method: 'a b' })",
        "new Request('https://a.test', { method: 'trace' })",
    ]);
}

/// The engine's own decoder serves valid text, and must never be trusted with any other.
#[test]
fn any_bytes_are_decoded_as_in_node() {
    let pieces: &[&[u8]] = &[
        b"a",
        b"\0",
        b"\xef\xbb\xbf",
        b"\xef\xbf\xbd",
        b"\xc3\xa9",
        b"\xed\x95\x9c",
        b"\xf0\x9f\x98\x80",
        b"\xed\xa0\xbd",
        b"\xed\xb8\x80",
        b"\xc0\x80",
        b"\xf4\x90\x80\x80",
        b"\xe2\x82",
        b"\xed",
        b"\x80",
    ];
    let bytes =
        prop::collection::vec(prop::sample::select(pieces), 0..4).prop_map(|it| it.concat());
    let mut runner = TestRunner::deterministic();
    let expressions = Vec::from_iter((0..200).map(|_| {
        let bytes = bytes.new_tree(&mut runner).unwrap().current();
        format!("new TextDecoder().decode(Uint8Array.from({bytes:?}))")
    }));
    agree_with_node(&expressions);
}

#[test]
fn the_console_prints_to_standard_error_alone() {
    let body = r#"const ring = { text: "a", map: new Map([[1, new Set([2n])]]) };
        ring.ring = ring;
        console.log("%s of %d", "one", 2.5, ring);
        console.error([undefined, new Date(0)], new TypeError("é"));
        return 1;"#;
    let call = evaluate(body, |_| Answer::Missing);
    assert_eq!(call.json(), 1);
    assert_eq!(
        call.prints,
        "one of 2 { text: \"a\", map: Map { 1 => Set [ 2n ] }, ring: [Circular] }\n\
         [ undefined, 1970-01-01T00:00:00.000Z ] TypeError: é\n  at run (lone.mjs:5:88)\n"
    );
}

/// Each expression has the same value in both, or throws an error of the same name.
fn agree_with_node(expressions: &[impl AsRef<str>]) {
    let functions = expressions.iter().map(|it| format!("async () => {},\n", it.as_ref()));
    let body = format!(
        "const outcomes = [];
         for (const run of [{}]) outcomes.push(await run().catch(({{ name }}) => ({{ name }})));
         return outcomes;",
        String::from_iter(functions)
    );
    let ours = evaluate(&body, |_| Answer::Missing).json();

    let mut node = Command::new("node");
    node.env("LC_ALL", "en_US.UTF-8").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut node = node.spawn().unwrap();
    let script =
        format!("(async () => {{ {body} }})().then(it => console.log(JSON.stringify(it)))");
    node.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    let theirs: Value = serde_json::from_slice(&node.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(theirs.as_array().unwrap().len(), expressions.len());
    for (index, expression) in expressions.iter().enumerate() {
        assert_eq!(ours[index], theirs[index], "{}", expression.as_ref());
    }
}
