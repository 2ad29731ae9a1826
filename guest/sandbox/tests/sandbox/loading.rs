//! What is refused before a tool ever runs.

use anchorite_sandbox::{LoadError, Program, operations};
use anchorite_wire::effect::Op;
use anchorite_wire::limits::{Limits, MODULE_BYTES};
use proptest::prelude::*;

use crate::{import, seeded, with_fuel};

const COMMAND: &str = r#"(memory (export "memory") 1) (func $main (export "_start"))"#;

fn module(fields: &str) -> Vec<u8> {
    wat::parse_str(format!("(module {fields})")).unwrap()
}

#[track_caller]
fn assert_refused(file: &[u8], words: &[&str]) {
    let error = operations(file).unwrap_err();
    assert_eq!(Program::load(file, Limits::default()).unwrap_err(), error);
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
}

#[test]
fn operations_are_the_imports_whether_called_or_not() {
    let imports = [
        import("anchorite", "sink_pay", "i32 i32 i64 i32 i32"),
        import("anchorite", "store_get", "i32 i32 i32 i32"),
        import("anchorite", "answer_read", "i32 i32"),
        import("wasi_snapshot_preview1", "sock_accept", "i32 i32 i32"),
    ];
    let found = operations(&module(&(imports.concat() + COMMAND))).unwrap();
    assert_eq!(Vec::from_iter(found), [Op::Get, Op::Pay]);
}

#[test]
fn a_bad_import_is_refused_by_name() {
    let cases = [
        (import("env", "system", "i32"), ["\"system\" from \"env\"", "link in the rest"]),
        (import("env", "store_get", "i32"), ["store_get", "import it from \"anchorite\""]),
        (import("anchorite", "store_gte", "i32"), ["store_gte", "store_get, store_list"]),
        (import("wasi_unstable", "fd_write", "i32"), ["fd_write", "wasi_snapshot_preview1"]),
        (import("__wbindgen_placeholder__", "f", ""), ["JavaScript", "wasm32-wasip1"]),
        (import("./t_bg.js", "__wbg_now_1a2b", ""), ["JavaScript", "remove wasm-bindgen"]),
        (import("env", "emscripten_memcpy_big", ""), ["Emscripten", "--target=wasm32-wasi"]),
        (import("env", "_abort_js", ""), ["Emscripten", "--target=wasm32-wasi"]),
        (import("a", "b", ""), ["Emscripten", "--target=wasm32-wasi"]),
        (import("wasi:cli/exit@0.2.0", "exit", "i32"), ["WASI 0.2", "wasm32-wasip1"]),
        (import("anchorite", "answer_read", "i64"), ["as (i64) -> (i32)", "(i32, i32) -> (i32)"]),
        (r#"(import "env" "t" (table 1 funcref))"#.into(), ["the table \"t\"", "define it"]),
        (r#"(import "env" "g" (global i32))"#.into(), ["the global \"g\"", "define it"]),
        (r#"(import "a" "\1b[2J" (func))"#.into(), [r#""\u{1b}[2J""#, "does not exist"]),
    ];
    for (import, words) in cases {
        assert_refused(&module(&(import + COMMAND)), &words);
    }
    assert_refused(&module(r#"(import "env" "m" (memory 1))"#), &["the memory \"m\""]);
}

#[test]
fn a_file_that_is_no_module_is_named_for_what_it_is() {
    assert_refused(b"", &["an empty file"]);
    assert_refused(b"(module)", &["text", "wat2wasm"]);
    assert_refused(b"\x7fELF\x02\x01", &["ELF", "wasm32-wasip1"]);
    assert_refused(b"MZ\x90\0", &["a native program", "tool new"]);
    assert_refused(b"PK\x03\x04\0\xff", &["compressed", "unpack"]);
    assert_refused(b"version https://git-lfs.github.com/spec/v1\n", &["git lfs pull"]);
    assert_refused(b"\x89PNG\0", &["other kind of file"]);
    assert_refused(b"\0asm\x0d\0\x01\0", &["component", "tool add"]);
    assert_refused(module(COMMAND).split_last().unwrap().1, &["damaged"]);
    let mut large = module(COMMAND);
    large.resize(MODULE_BYTES + 1, 0);
    assert_refused(&large, &["limit of 64 MiB"]);
}

#[test]
fn a_module_that_is_no_command_is_refused() {
    let with = |fields: &str| module(&format!("{COMMAND} {fields}"));
    assert_refused(&module(r#"(memory (export "memory") 1)"#), &["`_start`"]);
    assert_refused(&module(r#"(func (export "_start") (param i32))"#), &["`_start`"]);
    assert_refused(&module(r#"(memory 1) (func (export "_start"))"#), &["`memory`"]);
    assert_refused(&with("(start $main)"), &["start section"]);
    assert_refused(&with("(func (drop (v128.const i64x2 0 0)))"), &["without SIMD"]);
    assert_refused(&with("(memory 1)"), &["multiple memories"]);
    assert_refused(&with("(table 200000 funcref)"), &["131072 elements"]);
    assert_refused(&with(&"(table 1 funcref)".repeat(5)), &["4 tables"]);
    assert_refused(&with(r#"(data (i32.const 65536) "x")"#), &["segments"]);
}

#[test]
fn initial_memory_over_the_limit_is_refused() {
    let wasm = module(r#"(memory (export "memory") 17) (func (export "_start"))"#);
    let load = |memory_mib| Program::load(&wasm, Limits { memory_mib, ..Limits::default() });
    assert_eq!(load(1).unwrap_err(), LoadError::MemoryOverLimit { needed_mib: 2, limit_mib: 1 });
    assert!(load(2).is_ok());
}

#[test]
fn a_damaged_module_is_refused_or_runs_within_its_fuel() {
    let wasm = module(&format!(
        "{COMMAND} (table 2 funcref) (elem (i32.const 0) $main) (data (i32.const 0) \"ab\")
         (func (param i32) (result i32) (block (br_if 0 (local.get 0)) (loop (br_table 0 1 (i32.const 1))))
           (if (result i32) (local.get 0) (then (i32.const 1)) (else (memory.grow (i32.const 1)))))"
    ));
    proptest!(seeded(2000), |(at in 8..wasm.len(), byte: u8)| {
        let mut wasm = wasm.clone();
        wasm[at] = byte;
        match Program::load(&wasm, Limits::default()) {
            Ok(program) => prop_assert!(with_fuel(&program, 1000).fuel <= 1000),
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
        }
    });
}
