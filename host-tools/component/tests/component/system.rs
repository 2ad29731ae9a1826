//! wasi:http, streams, variables, clocks, randomness and sockets.

use anchorite_engine::{Built, Context, Destination};
use anchorite_wire::effect::{Answer, Op};
use serde_json::{Value, json};

use crate::making::visitor;
use crate::relay::{MEMORY, from_wat};
use crate::{assert_has, build, call, call_with, function, parse, try_build};

fn visitor_with_destinations(allowed: &[&str]) -> Built {
    let destination = |name: &str, host: &str, path: &str, method: &str| Destination {
        name: name.into(),
        url: format!("https://{host}"),
        paths: vec![path.into()],
        methods: vec![method.into()],
        secret_header: (name == "other").then(|| "accept".into()),
    };
    let destinations = vec![
        destination("all", "api.test", "/", "GET"),
        destination("post", "api.test", "/v1", "POST"),
        destination("v1", "api.test", "/v1", "GET"),
        destination("other", "api.test:8443", "/v2", "GET"),
    ];
    let allowed = allowed.iter().map(|it| it.to_string()).collect();
    try_build(&visitor(), &Context { destinations, allowed, ..Context::default() }).unwrap()
}

/// Returns the call's outcome, and each request with its destination.
fn visit(
    built: &Built,
    arguments: Value,
    answer: Answer,
) -> (Result<String, String>, Vec<(String, Value)>) {
    let mut sent = Vec::new();
    let outcome = call_with(function(built, "visit"), &arguments.to_string(), |effect| {
        assert_eq!(effect.op, Op::Fetch);
        sent.push((effect.target, serde_json::from_slice(&effect.payload).unwrap()));
        answer.clone()
    });
    (outcome, sent)
}

fn reply(field: &str, body: &str) -> Answer {
    Answer::Done(
        json!({ "status": 201, "headers": { "etag": "\"1\"" }, field: body }).to_string().into(),
    )
}

#[test]
fn a_request_is_one_effect_once_its_body_is_whole() {
    let built = visitor_with_destinations(&[]);
    assert_eq!(function(&built, "visit").needs, [Op::Fetch].into());
    let long = "line \"é\"\n".repeat(5000);
    let arguments = json!({ "authority": "api.test", "path": "/v1/a?b=c", "body": "é\"é" });
    let (outcome, sent) = visit(&built, arguments.clone(), reply("body", &long));
    assert_eq!(
        parse(outcome),
        json!({ "status": 201, "headers": [["etag", "\"1\""]], "body": long })
    );
    let headers = json!({ "accept": "text/plain, */*" });
    let request =
        json!({ "method": "post", "path": "/v1/a?b=c", "headers": headers, "body": "é\"é" });
    assert_eq!(sent, [("post".into(), request)]);

    let (outcome, _) = visit(&built, arguments.clone(), reply("body_base64", "AAE+Pz8/fg=="));
    assert_eq!(parse(outcome)["body"], "\0\u{1}>???~");
    let (outcome, _) = visit(&built, arguments, Answer::Failed("the server hung up".into()));
    assert_has(&outcome.unwrap_err(), "the server hung up\nlost");

    let search = json!({ "authority": "api.test", "path": "/search", "body": "filter" });
    assert_has(&visit(&built, search, reply("body", "")).0.unwrap_err(), "a body for a GET");
}

#[test]
fn a_url_goes_to_the_destination_that_allows_it() {
    let built = visitor_with_destinations(&[]);
    let go = |authority, path| {
        visit(&built, json!({ "authority": authority, "path": path }), reply("body", ""))
    };
    for (authority, path, expected) in [
        ("api.test", "/v1", "v1"),
        ("API.test:443", "/v1?a", "v1"),
        ("api.test", "/v10", "all"),
        ("api.test", "", "all"),
        ("api.test:8443", "/v1", "other"),
    ] {
        assert_eq!(go(authority, path).1[0].0, expected, "{authority}{path}");
    }
    // The header that carries a destination's secret is left to the gateway.
    assert_eq!(go("api.test:8443", "/v2").1[0].1["headers"], json!({}));
    let (outcome, sent) = go("api.test.example", "/v1");
    assert_has(
        &outcome.unwrap_err(),
        "no net.egress destination at https://api.test.example\ndenied",
    );
    assert_eq!(sent, []);

    let arguments = json!({ "authority": "api.test", "path": "/v1" });
    let (_, sent) = visit(&visitor_with_destinations(&["all"]), arguments, reply("body", ""));
    assert_eq!(sent[0].0, "all");
}

#[test]
fn clocks_and_randomness_work_a_socket_is_denied_and_prints_stay_out_of_the_result() {
    let built = build(&visitor());
    let mut survey = parse(call(&built, "look_around", json!({ "fail": false })));
    assert!(survey["random"].take().as_str().is_some_and(|digits| digits.len() > 15));
    let expected = json!({ "seconds": 1_700_000_000, "slept": 5, "first-awake": 1, "random": null, "socket-error": 1 });
    assert_eq!(survey, expected);
    assert_has(
        &call(&built, "look_around", json!({ "fail": true })).unwrap_err(),
        "printed\nas asked",
    );
}

#[test]
fn a_command_reads_its_arguments_and_writes_its_result() {
    let wit = "package a:b;
        world w { import wasi:cli/stdin@0.2.0; import wasi:cli/stdout@0.2.0; export wasi:cli/run@0.2.0; }
        package wasi:cli@0.2.0 {
            interface run { run: func() -> result; }
            interface stdin { use wasi:io/streams@0.2.0.{input-stream}; get-stdin: func() -> input-stream; }
            interface stdout { use wasi:io/streams@0.2.0.{output-stream}; get-stdout: func() -> output-stream; }
        }
        package wasi:io@0.2.0 {
            interface streams {
                resource input-stream;
                resource output-stream { splice: func(src: borrow<input-stream>, len: u64) -> result<u64>; }
            }
        }";
    let module = format!(
        r#"(import "wasi:cli/stdin@0.2.0" "get-stdin" (func $in (result i32)))
        (import "wasi:cli/stdout@0.2.0" "get-stdout" (func $out (result i32)))
        (import "wasi:io/streams@0.2.0" "[method]output-stream.splice" (func $splice (param i32 i32 i64 i32)))
        {MEMORY}
        (func (export "wasi:cli/run@0.2.0#run") (result i32)
            (call $splice (call $out) (call $in) (i64.const 3) (i32.const 0))
            (call $splice (call $out) (call $in) (i64.const 99) (i32.const 0))
            (i32.load8_u (i32.const 0)))"#
    );
    let built = build(&from_wat(wit, &module));
    assert_eq!(call(&built, "run", r#"{"any": 1}"#).unwrap(), r#"{"any": 1}"#);
    assert_has(&call(&built, "run", "{}").unwrap_err(), "reported a failure");
}

/// The adapter for preview 1 opens the streams before the arguments have been read.
#[test]
fn a_function_gets_its_arguments_though_its_runtime_opened_standard_input() {
    let wit = "package a:b;
        world w { import wasi:cli/stdin@0.2.0; export same: func(number: u32) -> u32; }
        package wasi:cli@0.2.0 { interface stdin { get-stdin: func() -> u32; } }";
    let module = r#"(import "wasi:cli/stdin@0.2.0" "get-stdin" (func $open (result i32)))
        (func (export "_initialize") (drop (call $open)))
        (func (export "same") (param i32) (result i32) (local.get 0))"#;
    assert_eq!(call(&build(&from_wat(wit, module)), "same", json!({ "number": 4 })).unwrap(), "4");
}

#[test]
fn the_environment_holds_the_bindings() {
    let wit = "package a:b;
        world w { import wasi:cli/environment@0.2.0; export show: func() -> list<tuple<string, string>>; }
        package wasi:cli@0.2.0 {
            interface environment { get-environment: func() -> list<tuple<string, string>>; }
        }";
    let module = format!(
        r#"(import "wasi:cli/environment@0.2.0" "get-environment" (func $get (param i32)))
        {MEMORY}
        (func (export "show") (result i32) (call $get (i32.const 8)) (i32.const 8))"#
    );
    assert_eq!(
        parse(call(&build(&from_wat(wit, &module)), "show", "{}")),
        json!([["ANCHORITE_BINDING_CUSTOMER", "007"], ["ANCHORITE_BINDING_NOTE", "é=a"]])
    );
}
