//! The imports of the module `anchorite`.

use anchorite_sandbox::{Failure, Program, Step};
use anchorite_wire::effect::{Answer, Effect, Op};

use crate::{ENVIRONMENT, call, import, run, tool};

/// A tool that calls one import with these i32s (and i64s, marked `L`), and prints the result as
/// one byte, the held answer's length as another, and four bytes of the answer.
fn asking(name: &str, arguments: &str) -> Program {
    let typed =
        arguments.split(' ').map(|a| a.strip_suffix('L').map_or(("i32", a), |a| ("i64", a)));
    let types: Vec<_> = typed.clone().map(|(ty, _)| ty).collect();
    let values: String = typed.map(|(ty, value)| format!("({ty}.const {value})")).collect();
    let fields = import("anchorite", name, &types.join(" "))
        + &import("anchorite", "answer_read", "i32 i32")
        + r#"(memory (export "memory") 40) (data (i32.const 0) "namekeyvalue\ff")"#;
    let body = format!(
        "(i32.store8 (i32.const 100) (call ${name} {values}))
         (i32.store8 (i32.const 101) (call $answer_read (i32.const 102) (i32.const 3)))
         (call $print (i32.const 1) (i32.const 100) (i32.const 6))"
    );
    tool(&fields, &body)
}

#[test]
fn every_operation_reaches_the_gate_with_its_arguments() {
    for op in Op::ALL {
        let (arguments, key, payload, amount) = match op.import() {
            "store_get" | "store_list" | "store_delete" | "store_erase" => {
                ("0 4 4 3", "key", "", 0)
            }
            "store_put" | "store_overwrite" | "store_release" | "store_scan" => {
                ("0 4 4 3 7 5", "key", "value", 0)
            }
            "sink_pay" => ("0 4 5000000000L 7 5", "", "value", 5_000_000_000),
            "collection_create" | "collection_drop" => ("0 4", "", "", 0),
            _ => ("0 4 7 5", "", "value", 0),
        };
        let program = asking(op.import(), arguments);
        let effect =
            Effect { op, target: "name".into(), key: key.into(), payload: payload.into(), amount };
        assert_eq!(run(&program).effects, [effect]);
        assert_eq!(Vec::from_iter(program.operations()), [&op]);
    }
}

#[test]
fn an_answer_is_a_length_or_a_code_and_is_read_only_as_far_as_asked() {
    let program = asking("store_get", "0 4 4 3");
    let seen = |answer: Answer| call(&program, b"", |_| answer.clone()).result.unwrap();
    assert_eq!(seen(Answer::Done(b"hello".into())), b"\x05\x05hel\0");
    assert_eq!(seen(Answer::Done(b"h".into())), b"\x01\x01h\0\0\0");
    assert_eq!(seen(Answer::Missing), b"\xff\0\0\0\0\0");
    assert_eq!(seen(Answer::Failed("no".into())), b"\xfe\x02no\0\0");
    assert_eq!(seen(Answer::Done(vec![0; anchorite_wire::fields::PAGE_BYTES + 1]))[0], 0xfe);
}

#[test]
fn a_malformed_request_ends_the_call_before_the_gate_sees_it() {
    let cases = [
        ("store_get", "-1 4 4 3", "store_get a pointer outside its memory"),
        ("store_get", "0 4 2621438 3", "store_get a pointer outside its memory"),
        ("store_get", "0 65 4 3", "a name that is over the limit of 64 bytes"),
        ("store_get", "0 4 20 257", "a key that is over the limit of 256 bytes"),
        ("store_get", "0 4 4 -1", "a key that is over the limit of 256 bytes"),
        ("store_get", "0 13 4 3", "a name that is not UTF-8"),
        ("store_get", "0 4 4 9", "a key that is not UTF-8"),
        ("tool_invoke", "0 4 0 2097153", "a payload that is over the limit of 2097152 bytes"),
        ("sink_pay", "0 4 0L 7 5", "not above zero"),
        ("sink_pay", "0 4 -1L 7 5", "not above zero"),
    ];
    for (name, arguments, words) in cases {
        let outcome = run(&asking(name, arguments));
        assert!(outcome.failure().ends_with(words) && outcome.effects.is_empty(), "{outcome:?}");
    }
    assert_eq!(run(&asking("store_put", "20 64 20 256 0 2097152")).effects.len(), 1);
}

#[test]
fn a_tool_that_only_asks_still_yields() {
    let fields = import("anchorite", "collection_drop", "i32 i32");
    let body = "(drop (call $collection_drop (i32.const 0) (i32.const 0)))".repeat(500);
    let outcome = run(&tool(&fields, &body));
    assert_eq!((outcome.effects.len(), outcome.yields), (500, 10));
}

#[test]
fn a_run_outlives_its_program_and_fails_closed_when_misused() {
    let start = || asking("store_get", "0 4 4 3").start(Vec::new(), ENVIRONMENT, 1 << 20);
    let failed = |step| matches!(step, Step::Done(Err(Failure::Sandbox(_))));
    let mut unanswered = start();
    assert!(matches!(unanswered.step(), Step::Effect(_)));
    assert!(failed(unanswered.step()) && failed(unanswered.step()));
    let mut unasked = start();
    unasked.answer(Answer::Missing);
    assert!(failed(unasked.step()));
}
