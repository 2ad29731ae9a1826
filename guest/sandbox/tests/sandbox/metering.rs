//! The rewriting that makes fuel follow the path taken.

use proptest::prelude::*;
use wasmi::{Engine, Instance, Module, Store};

use crate::{run, seeded, tool};

#[test]
fn a_switch_pays_only_for_the_case_that_it_takes() {
    let fuel = |cases: usize| {
        let targets: String = (0..cases).map(|case| format!("{case} ")).collect();
        let case = format!("end {} br $out ", "i32.const 0 i32.const 1 i32.store ".repeat(5));
        let body = format!(
            "block $out {} local.get $i br_table {targets} {} end",
            "block ".repeat(cases),
            case.repeat(cases),
        );
        run(&tool("", &body)).fuel
    };
    assert_eq!(fuel(500), fuel(2));
}

#[test]
fn an_early_exit_does_not_pay_for_the_rest() {
    let fuel = |skip: i32| {
        let rest = "(i32.store (i32.const 0) (i32.const 1))".repeat(1000);
        run(&tool(
            "",
            &format!("(local.set $i (i32.const {skip})) (br_if 0 (local.get $i)) {rest}"),
        ))
        .fuel
    };
    assert!(fuel(1) < 10);
    assert_eq!(fuel(0) - fuel(1), 3001);
}

/// Code that leaves the stack as it found it. Every path mixes different numbers into `$h`. `$v` is
/// the nearest label that takes an i32, and `$a` and `$b` are the nearest two that take nothing.
fn statements() -> impl Strategy<Value = String> {
    let condition = || {
        (0..24u32)
            .prop_map(|bit| format!("(i32.and (global.get $h) (i32.const {}))", 256 << bit.min(22)))
    };
    let mix = |value: &str| {
        format!("(global.set $h (i32.mul (i32.xor (global.get $h) {value}) (i32.const 16777619)))")
    };
    let leaf = prop_oneof![
        6 => any::<u16>().prop_map(move |n| mix(&format!("(i32.const {n})"))),
        2 => condition().prop_map(|c| format!("(br_if $a {c})")),
        1 => condition().prop_map(|c| format!("(br_if $b {c})")),
        1 => condition().prop_map(|c| format!("(drop (br_if $v (i32.const 5) {c}))")),
        1 => Just("(br $a)".to_owned()),
        1 => Just("(br_table $a $b $a (i32.rem_u (global.get $h) (i32.const 3)))".to_owned()),
    ];
    leaf.prop_recursive(6, 80, 4, move |inner| {
        let list = prop::collection::vec(inner, 0..5).prop_map(|list| list.concat());
        (list.clone(), list, condition(), 0..8).prop_map(move |(x, y, c, form)| match form {
            0 => format!("(block $a {x}) {y}"),
            1 => format!("(block $b (block $a {x}) {y})"),
            2 => format!("(if $a {c} (then {x}) (else {y}))"),
            3 => format!("(loop {x}) (if {c} (then {y}))"),
            4 => mix(&format!("(block $v (result i32) {x} {y} (i32.const 9))")),
            5 => mix(&format!(
                "(if $v (result i32) {c} (then {x} (i32.const 1)) (else {y} (i32.const 2)))"
            )),
            6 => format!("(i32.const 1) (if (param i32) {c} (then {x} drop) (else drop {y}))"),
            _ => format!("(block (result i32 i64) {x} (i32.const 1) (i64.const 2) {y}) drop drop"),
        })
    })
}

#[test]
fn rewritten_code_computes_what_the_original_does() {
    proptest!(seeded(400), |(code in prop::collection::vec(statements(), 1..6), start: i32)| {
        let code: String = code.iter().map(|code| format!("(block $b (block $a {code}))")).collect();
        let fields = format!(
            r#"(global $h (mut i32) (i32.const {start}))
               (func $g (result i32) (block $v (result i32) {code} (i32.const 0)))
               (func $f (export "f") (result i32) (i32.add (call $g) (global.get $h)))"#
        );
        let mut store = Store::new(&Engine::default(), ());
        let plain = Module::new(store.engine(), wat::parse_str(&fields).unwrap()).unwrap();
        let plain = Instance::new(&mut store, &plain, &[]).unwrap();
        let plain = plain.get_typed_func::<(), i32>(&store, "f").unwrap().call(&mut store, ());
        let body = "(i32.store (i32.const 0) (call $f)) (call $print (i32.const 1) (i32.const 0) (i32.const 4))";
        prop_assert_eq!(run(&tool(&fields, body)).result.unwrap(), plain.unwrap().to_le_bytes());
    });
}
