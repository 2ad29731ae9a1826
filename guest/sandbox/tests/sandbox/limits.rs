//! Tools that loop, trap, recurse, grow or print without end.

use anchorite_sandbox::{Failure, Program, Step};
use anchorite_wire::limits::PAYLOAD_BYTES;

use crate::{ENVIRONMENT, import, run, tool, with_fuel};

/// The most fuel that any one step takes, up to a million in all.
fn dearest_step(program: &Program) -> u64 {
    let mut run = program.start(Vec::new(), ENVIRONMENT, 1_000_000);
    let mut dearest = 0;
    loop {
        let before = run.fuel_used();
        if run.step() != Step::Yield {
            return dearest.max(run.fuel_used() - before);
        }
        dearest = dearest.max(run.fuel_used() - before);
    }
}

#[test]
fn a_loop_yields_and_then_runs_out_of_fuel() {
    let outcome = with_fuel(&tool("", "(loop (br 0))"), 1_000_000);
    assert_eq!(outcome.result, Err(Failure::OutOfFuel { limit: 1_000_000 }));
    assert!(outcome.failure().contains("limit is 1000000"));
    assert_eq!((outcome.fuel, outcome.yields), (1_000_000, 9));
}

#[test]
fn the_fuel_that_a_call_used_is_exactly_enough() {
    let program = tool(
        &import("wasi_snapshot_preview1", "random_get", "i32 i32"),
        "(loop (drop (call $random_get (i32.const 0) (i32.const 60000)))
           (memory.fill (i32.const 0) (i32.const 1) (i32.const 60000))
           (br_if 0 (i32.lt_u (local.tee $i (i32.add (local.get $i) (i32.const 1))) (i32.const 9))))
         (call $print (i32.const 1) (i32.const 0) (i32.const 9))",
    );
    let first = run(&program);
    assert_eq!(run(&program), first);
    assert_eq!(with_fuel(&program, first.fuel).result, first.result);
    for fuel in [0, 1, 100_000, first.fuel - 1] {
        assert_eq!(with_fuel(&program, fuel).result, Err(Failure::OutOfFuel { limit: fuel }));
    }
}

#[test]
fn an_instruction_dearer_than_a_slice_is_paid_for_and_completes() {
    let program = tool(
        "",
        "(drop (memory.grow (i32.const 255)))
         (memory.fill (i32.const 0) (i32.const 65) (i32.const 0x1000000))
         (call $print (i32.const 1) (i32.const 0xffffff) (i32.const 1))",
    );
    let outcome = run(&program);
    assert_eq!(outcome.text(), "A");
    assert!(outcome.fuel > 2_000_000 && outcome.yields >= 2, "{outcome:?}");
}

#[test]
fn imports_cannot_stretch_a_slice() {
    let fields = import("wasi_snapshot_preview1", "random_get", "i32 i32")
        + r#"(memory (export "memory") 20)"#;
    let one_large = "(drop (call $random_get (i32.const 0) (i32.const 900000)))".to_owned();
    let many_in_a_row =
        "(drop (call $write (i32.const 2) (i32.const 0) (i32.const 200) (i32.const 0)))";
    for body in [one_large, many_in_a_row.repeat(200)] {
        assert!((100_000..105_000).contains(&dearest_step(&tool(&fields, &body))));
    }
}

#[test]
fn growth_stops_at_the_limit_and_is_named_as_the_cause() {
    let grow = "(loop (br_if 0 (i32.ge_s (memory.grow (i32.const 1)) (i32.const 0))))";
    for end in ["unreachable", "(call $exit (i32.const 1))"] {
        let outcome = run(&tool("", &format!("{grow} {end}")));
        assert!(outcome.failure().contains("memory limit of 16 MiB\n  help: raise memory_mib"));
    }
    for (pages, words) in [
        (3, "192 KiB, which is the module's own maximum\n  help: link it"),
        (256, "16 MiB, which is the module's own maximum\n  help: link it"),
        (257, "16 MiB\n  help: raise memory_mib"),
    ] {
        let memory = format!(r#"(memory (export "memory") 1 {pages})"#);
        let failure = run(&tool(&memory, &format!("{grow} unreachable"))).failure();
        assert!(failure.contains(words), "{failure}");
    }
    let copes = format!(
        "{grow} (i32.store (i32.const 0) (memory.size)) (call $print (i32.const 1) (i32.const 0) (i32.const 4))"
    );
    assert_eq!(run(&tool("", &copes)).result.unwrap(), 256u32.to_le_bytes());
}

#[test]
fn recursion_overflows_only_the_tool_s_own_stack() {
    for locals in [0, 5000] {
        let function = format!("(func $f (local {}) (call $f))", "i64 ".repeat(locals));
        assert_eq!(run(&tool(&function, "(call $f)")).result, Err(Failure::StackOverflow));
    }
}

#[test]
fn a_trap_is_named_with_what_the_tool_said() {
    let cases = [
        ("unreachable", "`unreachable`"),
        ("(drop (i32.load (i32.const 65535)))", "out of bounds memory"),
        ("(drop (i32.div_u (i32.const 1) (local.get $i)))", "divide by zero"),
        ("(call_indirect (i32.const 0))", "null function pointer"),
    ];
    for (trap, words) in cases {
        let body = format!("(call $print (i32.const 2) (i32.const 0) (i32.const 5)) {trap}");
        let failure =
            run(&tool(r#"(table 1 funcref) (data (i32.const 0) "oops\n")"#, &body)).failure();
        assert!(failure.contains(words) && failure.ends_with("): oops"), "{failure}");
    }
}

#[test]
fn an_exit_status_comes_with_the_end_of_standard_error_or_else_of_output() {
    let exit = |body: &str| {
        let body = format!("(call $print (i32.const 1) (i32.const 0) (i32.const 3)) {body}");
        run(&tool(r#"(data (i32.const 0) "outlast")"#, &body))
    };
    assert_eq!(exit("(call $exit (i32.const 0)) unreachable").text(), "out");
    assert_eq!(exit("(return_call $exit (i32.const 0))").text(), "out");
    assert_eq!(
        exit("(call $exit (i32.const -3))").failure(),
        "the tool exited with status -3: out"
    );
    let noisy = "(call $print (i32.const 2) (i32.const 9) (i32.const 3000))".repeat(9)
        + "(call $print (i32.const 2) (i32.const 3) (i32.const 4)) (call $exit (i32.const 2))";
    assert_eq!(
        exit(&noisy).result,
        Err(Failure::Exit { status: 2, said: "\0".repeat(4092) + "last" })
    );
}

#[test]
fn output_may_reach_the_limit_but_not_pass_it() {
    let full = "(call $print (i32.const 1) (i32.const 0) (i32.const 65536))".repeat(32);
    assert_eq!(run(&tool("", &full)).result.unwrap().len(), PAYLOAD_BYTES);
    let over = full + "(call $print (i32.const 1) (i32.const 0) (i32.const 1))";
    assert_eq!(run(&tool("", &over)).failure(), "the tool's output is over the limit of 2 MiB");
}

#[test]
fn a_call_sees_nothing_of_the_one_before() {
    let program = tool(
        "(global $g (mut i32) (i32.const 0))",
        "(drop (memory.grow (i32.const 1)))
         (i32.store (i32.const 65536) (i32.add (i32.load (i32.const 65536)) (global.get $g)))
         (call $print (i32.const 1) (i32.const 65536) (i32.const 4))
         (call $print (i32.const 1) (i32.const 0) (i32.const 4))
         (memory.fill (i32.const 0) (i32.const 1) (i32.const 131072)) (global.set $g (i32.const 1))",
    );
    for _ in 0..3 {
        assert_eq!(run(&program).result.unwrap(), [0; 8]);
    }
}

/// wasmi's handlers jump to each other. If the compiler made a call of one jump, every use of that
/// instruction would take native stack until the slice ends.
#[test]
fn no_instruction_takes_native_stack() {
    let mut bodies: Vec<String> = [
        "(drop (memory.grow (local.get $i)))",
        "(memory.copy (local.get $i) (local.get $i) (local.get $i))",
        "(memory.fill (local.get $i) (local.get $i) (local.get $i))",
        "(memory.init $d (local.get $i) (local.get $i) (local.get $i)) (data.drop $d)",
        "(drop (table.grow (ref.null func) (local.get $i)))",
        "(table.copy (local.get $i) (local.get $i) (local.get $i))",
        "(table.fill (local.get $i) (ref.func $f) (local.get $i))",
        "(table.init $e (local.get $i) (local.get $i) (local.get $i)) (elem.drop $e)",
        "(table.set (local.get $i) (table.get (local.get $i)))",
        "(call $f) (call $tail) (call_indirect (local.get $i))",
        "(drop (call $sched_yield))",
        "(block (block (br_table 0 1 (local.get $i))))",
    ]
    .map(String::from)
    .into();
    let integer =
        "add sub mul div_s div_u rem_s rem_u and or xor shl shr_s shr_u rotl rotr eq lt_s";
    let float = "add sub mul div min max copysign eq lt";
    let rounding = "abs neg sqrt ceil floor trunc nearest";
    for (ty, binary, unary) in [
        ("i32", integer, "clz ctz popcnt eqz extend8_s"),
        ("i64", integer, "clz ctz popcnt eqz extend8_s"),
        ("f32", float, rounding),
        ("f64", float, rounding),
    ] {
        let x = format!("(global.get ${ty})");
        bodies.extend(binary.split(' ').map(|op| format!("(drop ({ty}.{op} {x} {x}))")));
        bodies.extend(unary.split(' ').map(|op| format!("(drop ({ty}.{op} {x}))")));
        bodies.push(format!("({ty}.store (local.get $i) ({ty}.load (local.get $i)))"));
    }
    for op in ["i32.trunc_f64_s", "i64.trunc_f64_u", "i64.trunc_sat_f64_u", "f32.demote_f64"] {
        bodies.push(format!("(drop ({op} (global.get $f64)))"));
    }
    let fields = import("wasi_snapshot_preview1", "sched_yield", "")
        + r#"(table 1 funcref) (elem (i32.const 0) $f) (elem $e func $f) (data $d "")
             (func $f) (func $tail (return_call_indirect (i32.const 0)))"#
        + &["i32", "i64", "f32", "f64"]
            .map(|t| format!("(global ${t} (mut {t}) ({t}.const 3))"))
            .concat();
    let programs = bodies.iter().map(|body| tool(&fields, &format!("(loop {body} (br 0))")));
    let programs: Vec<_> = programs.collect();
    let small = std::thread::Builder::new().stack_size(48 << 10).spawn(move || {
        programs.iter().all(|program| with_fuel(program, 100_000).failure().contains("out of fuel"))
    });
    assert!(small.unwrap().join().unwrap());
}
