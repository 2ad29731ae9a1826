//! WASI's variables, clocks, randomness and pointers.

use anchorite_sandbox::{Environment, Failure, Step};
use anchorite_wire::effect::Answer;

use crate::{ENVIRONMENT, call_in, import, run, tool};

const WASI: &str = "wasi_snapshot_preview1";

#[test]
fn the_variables_are_the_bindings_of_this_call() {
    let imports = ["environ_sizes_get", "environ_get"].map(|name| import(WASI, name, "i32 i32"));
    let step = |text_at: u32, bindings: &[(&str, &str)]| {
        let body = format!(
            "(drop (call $environ_sizes_get (i32.const 0) (i32.const 4)))
             (drop (call $environ_get (i32.const 8) (i32.const {text_at})))
             (call $print (i32.const 1) (i32.const 0) (i32.add (i32.const 16) (i32.load (i32.const 4))))"
        );
        let mut run = tool(&imports.concat(), &body).start(Vec::new(), ENVIRONMENT, 1 << 20);
        run.bind(&bindings.iter().map(|&(name, value)| (name.into(), value.into())).collect());
        run.step()
    };
    let bindings = [("customer", "007"), ("note_2", "é=a")];
    let numbers = [2_u32, 61, 16, 47].map(u32::to_le_bytes);
    let text = "ANCHORITE_BINDING_CUSTOMER=007\0ANCHORITE_BINDING_NOTE_2=é=a\0";
    assert_eq!(
        step(16, &bindings),
        Step::Done(Ok([numbers.as_flattened(), text.as_bytes()].concat()))
    );
    assert_eq!(step(16, &[]), Step::Done(Ok(vec![0; 16])));
    let outside = Failure::BadPointer { import: "environ_get" };
    assert_eq!(step(65500, &bindings), Step::Done(Err(outside)));
}

#[test]
fn the_clock_is_the_start_time_plus_the_fuel_used() {
    let program = tool(
        &import(WASI, "clock_time_get", "i32 i64 i32"),
        "(loop (br_if 0 (i32.lt_u (local.tee $i (i32.add (local.get $i) (i32.const 1))) (i32.const 50000))))
         (drop (call $clock_time_get (i32.const 0) (i64.const 1) (i32.const 0)))
         (call $print (i32.const 1) (i32.const 0) (i32.const 8))",
    );
    let outcome = run(&program);
    assert_eq!(run(&program), outcome);
    let nanos = u64::from_le_bytes(outcome.result.unwrap().try_into().unwrap());
    let elapsed = nanos - ENVIRONMENT.unix_millis * 1_000_000;
    assert!((outcome.fuel - 200..outcome.fuel).contains(&elapsed), "{elapsed}");
}

#[test]
fn random_bytes_are_the_chacha20_stream_of_the_seed_across_slices() {
    let stream = |calls: &[(u32, u32)], seed| {
        let fields = import(WASI, "random_get", "i32 i32") + r#"(memory (export "memory") 9)"#;
        let get = |(at, n): &(u32, u32)| {
            format!("(drop (call $random_get (i32.const {}) (i32.const {n})))", 65536 + at)
        };
        let body = calls.iter().map(get).collect::<String>()
            + "(call $print (i32.const 1) (i32.const 65536) (i32.const 400000))";
        let environment = Environment { seed, ..ENVIRONMENT };
        call_in(&tool(&fields, &body), b"", environment, 1 << 20, |_| Answer::Missing)
            .result
            .unwrap()
    };
    let whole = stream(&[(0, 400_000)], [0; 32]);
    // RFC 8439, A.1, test vector 1.
    assert_eq!(whole[..8], [0x76, 0xb8, 0xe0, 0xad, 0xa0, 0xf1, 0x3d, 0x90]);
    let pieces: Vec<_> = (0..100).map(|piece| (piece * 4000, 4000)).collect();
    assert!(whole == stream(&pieces, [0; 32]));
    assert!(whole != stream(&[(0, 400_000)], [1; 32]));
}

#[test]
fn a_pointer_outside_memory_ends_the_call() {
    let cases = [
        ("random_get", "1 65536"),
        ("random_get", "-1 -1"),
        ("args_get", "0 65535"),
        ("fd_fdstat_get", "1 65520"),
        ("fd_read", "0 -4 1 0"),
        ("fd_read", "0 0 0 -1"),
        ("poll_oneoff", "65500 0 1 0"),
        ("poll_oneoff", "0 65520 1 0"),
    ];
    for (name, arguments) in cases {
        let values: Vec<_> = arguments.split(' ').map(|a| format!("(i32.const {a})")).collect();
        let fields = import(WASI, name, &"i32 ".repeat(values.len()));
        let outcome = run(&tool(&fields, &format!("(drop (call ${name} {}))", values.concat())));
        assert_eq!(outcome.result, Err(Failure::BadPointer { import: name }));
    }
    let printing = tool("", "(call $print (i32.const 1) (i32.const 2) (i32.const -1))");
    assert_eq!(run(&printing).result, Err(Failure::BadPointer { import: "fd_write" }));
}
