//! `Program::reservation` against a counting allocator, which holds both buffers during a move.

use anchorite_sandbox::{Program, Step};
use anchorite_wire::effect::Answer;
use anchorite_wire::limits::PAYLOAD_BYTES;

use crate::starter::starter;
use crate::{ENVIRONMENT, import, tool};

/// Runs a tool, keeping each effect until it has been answered in full. Returns the share of the
/// reservation that was taken, in percent.
#[track_caller]
fn share_taken(program: &Program) -> u64 {
    // The most that a cell can have.
    let bindings = (0..16).map(|name| (format!("b{name:030}"), "v".repeat(256))).collect();
    let heap = allocation_counter::measure(|| {
        let mut run = program.start(Vec::new(), ENVIRONMENT, 1 << 30);
        run.bind(&bindings);
        loop {
            match run.step() {
                Step::Yield => {}
                Step::Effect(_held) => run.answer(Answer::Done(vec![0; PAYLOAD_BYTES])),
                Step::Done(result) => break drop(result.map_err(|failure| failure.to_string())),
            }
        }
    });
    let reservation = (program.reservation().held + program.reservation().passing) as u64;
    assert!(heap.bytes_max <= reservation, "{} > {reservation}", heap.bytes_max);
    assert_eq!(heap.bytes_current, 0, "a call must leave nothing behind");
    heap.bytes_max * 100 / reservation
}

/// Fills the output, standard error and the call stack, the last of them at the peak of the first.
const FILL: &str = "(func $fill (param $depth i32)
  (if (local.get $depth) (then (call $fill (i32.sub (local.get $depth) (i32.const 1))) (return)))
  (loop
    (call $print (i32.const 2) (i32.const 0) (i32.const 4000))
    (call $print (i32.const 1) (i32.const 0) (i32.const 65536))
    (br_if 0 (i32.lt_u (local.tee $depth (i32.add (local.get $depth) (i32.const 1))) (i32.const 32)))))";
const CALL_FILL: &str = "(call $fill (i32.const 8000))";

#[test]
fn the_bound_is_tight_for_a_tool_with_fixed_memory() {
    assert!(share_taken(&tool(FILL, CALL_FILL)) >= 95);
}

#[test]
fn the_bound_holds_for_the_worst_growth_with_effects() {
    let fields = import("anchorite", "store_put", "i32 i32 i32 i32 i32 i32") + FILL;
    let put = "(drop (call $store_put (i32.const 0) (i32.const 64) (i32.const 0) (i32.const 256)
                                      (i32.const 0) (i32.const 2097152)))";
    let grow = |pages| format!("(drop (memory.grow (i32.const {pages})))");
    let body = [&grow(254), CALL_FILL, put, &grow(1), put, put, "unreachable"].concat();
    assert!(share_taken(&tool(&fields, &body)) >= 90);
    let from_over_half = fields + r#"(memory (export "memory") 40 41)"#;
    assert!(share_taken(&tool(&from_over_half, &[CALL_FILL, put, &grow(1), put].concat())) >= 75);
}

#[test]
fn the_bound_holds_for_growing_tables() {
    let fields = "(table 1 funcref)".repeat(4) + FILL;
    let grow = |table| {
        [131_070, 1, 1]
            .map(|by| format!("(drop (table.grow {table} (ref.null func) (i32.const {by})))"))
    };
    let body = [0, 1, 2, 3].map(grow).as_flattened().concat() + CALL_FILL;
    assert!(share_taken(&tool(&fields, &body)) >= 75);
}

#[test]
fn the_bound_holds_for_a_module_with_many_of_any_one_thing() {
    let kinds: [fn(usize) -> String; 8] = [
        |_| "(func)".into(),
        |_| "(global (mut i64) (i64.const 1))".into(),
        |n| format!(r#"(export "{n:0200}" (func $exit))"#),
        |n| format!(r#"(export "{n}" (func $exit))"#),
        |_| r#"(data "passive")"#.into(),
        |_| format!("(elem func {})", "0 ".repeat(50)),
        |_| "(elem func)".into(),
        |_| {
            r#"(import "wasi_snapshot_preview1" "path_link" (func (param i32 i32 i32 i32 i32 i32 i32) (result i32)))"#.into()
        },
    ];
    for kind in kinds {
        // Just past a power of two, where growing lists waste most.
        let fields: String = (0..4100).map(kind).collect();
        assert!(share_taken(&tool(&(fields + FILL), CALL_FILL)) >= 50);
    }
}

#[test]
fn a_declared_maximum_lowers_the_bound() {
    assert!(starter("echo").reservation().held < 8 << 20);
    assert!(starter("read_record").reservation().held < 12 << 20);
}

#[test]
fn between_steps_a_call_holds_no_more_than_it_says() {
    let fields = import("anchorite", "store_put", "i32 i32 i32 i32 i32 i32") + FILL;
    let put = "(drop (call $store_put (i32.const 0) (i32.const 8) (i32.const 0) (i32.const 8)
                                      (i32.const 0) (i32.const 0)))";
    let grow = |pages| format!("(drop (memory.grow (i32.const {pages}))) {put}");
    let body = [put, &grow(1), &grow(1), &grow(60), &grow(1), CALL_FILL, put, &grow(190), &grow(1)];
    let program = tool(&fields, &body.concat());
    let (mut run, mut said) = (None, Vec::new());
    let start = || run = Some(program.start(vec![0; 300_000], ENVIRONMENT, 1 << 30));
    let mut held = allocation_counter::measure(start).bytes_current;
    let (mut run, mut done) = (run.unwrap(), false);
    while !done {
        let says = run.held(&program);
        assert!(held <= says.try_into().unwrap(), "{held} > {says}");
        said.push(says);
        let step = || match run.step() {
            Step::Yield => {}
            Step::Effect(_) => run.answer(Answer::Done(vec![0; said.len() * 1000])),
            Step::Done(result) => done = result.map(|_| true).unwrap(),
        };
        held += allocation_counter::measure(step).bytes_current;
    }
    assert!(said[1] < 2 << 20 && held > 30 << 20, "{said:?} {held}");
    assert!(said.iter().all(|says| says - 300_000 <= program.reservation().held));
}
