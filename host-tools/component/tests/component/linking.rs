//! Merging a component's modules, and refusing what cannot be merged.

use anchorite_engine::{Context, Function, Language, Origin};
use anchorite_wire::fixed::hash;

use crate::making::visitor;
use crate::relay::{MEMORY, from_wat};
use crate::{assert_has, build, call, refusal, try_build};

fn text(component: &str) -> Vec<u8> {
    wat::parse_str(format!("(component {component})")).unwrap()
}

#[test]
fn libraries_that_share_a_memory_and_a_table_start_in_order() {
    let built = build(&text(
        r#"(core module $main
            (memory (export "memory") 1) (table (export "table") 4 funcref)
            (global (export "base") i32 (i32.const 100))
            (global (export "count") (mut i32) (i32.const 1))
            (data $unused "unused")
            (func $start (global.set 1 (i32.const 5))) (start $start))
        (core module $library
            (import "env" "memory" (memory 1)) (import "env" "table" (table 1 funcref))
            (import "env" "base" (global $base i32)) (import "env" "count" (global $count (mut i32)))
            (global $after i32 (i32.add (global.get $base) (i32.const 1)))
            (data (global.get $base) "\07") (data $late "\02")
            (elem (i32.const 2) $read)
            (func $read (result i32) (i32.load16_u (global.get $base)))
            (func $start
                (memory.init $late (global.get $after) (i32.const 0) (i32.const 1))
                (table.set (i32.const 3) (ref.func $sum))
                (global.set $count (i32.mul (global.get $count) (i32.const 1000))))
            (start $start)
            (func $sum (export "sum") (result i32)
                (i32.add (global.get $count) (call_indirect (result i32) (i32.const 2)))))
        (core instance $main (instantiate $main))
        (core instance $library (instantiate $library (with "env" (instance $main))))
        (func (export "sum") (result u32) (canon lift (core func $library "sum")))"#,
    ));
    assert_eq!(call(&built, "sum", "{}").unwrap(), (5000 + 0x207).to_string());
}

/// TinyGo's collector does this.
#[test]
fn a_component_can_take_all_the_memory_that_it_sees_and_new_pages_are_blank() {
    let wit = "package a:b; world w { export fill: func(text: string) -> tuple<u32, u32>; }";
    let fill = r#"(func (export "fill") (param i32 i32) (result i32) (local $at i32) (local $seen i64)
        (local.set $at (i32.shl (memory.grow (i32.const 40)) (i32.const 16)))
        (loop
            (local.set $seen (i64.or (local.get $seen) (i64.load (local.get $at))))
            (br_if 0 (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 8)))
                (i32.shl (memory.size) (i32.const 16)))))
        (memory.fill (i32.const 0) (i32.const 255) (local.get $at))
        (i32.store (i32.const 0) (memory.size))
        (i32.store (i32.const 4) (i32.wrap_i64 (i64.popcnt (local.get $seen))))
        (i32.const 0))"#;
    let built = build(&from_wat(wit, &format!("{MEMORY} {fill}")));
    let arguments = format!(r#"{{"text":"{}"}}"#, "x".repeat(1 << 20));
    assert_eq!(call(&built, "fill", arguments).unwrap(), "[58,0]");
}

#[test]
fn the_same_component_gives_the_same_bytes() {
    let component = visitor();
    let [first, second] = [(); 2].map(|()| {
        let Function { name, account, stack, needs, .. } = build(&component).functions.remove(0);
        let origin = Origin {
            anchorite: String::new(),
            language: Language::Component,
            name: String::new(),
            source: None,
            digest: hash(&[&component]),
            inputs: Default::default(),
            context: Context::default(),
            function: name,
            account,
        };
        // The top layer holds the hash of the engine.
        stack.finish(needs, &origin, &mut Default::default()).unwrap()
    });
    assert!(first == second);
}

#[test]
fn a_function_that_passes_no_value_is_named() {
    for (ty, what) in
        [("stream<u8>", "a stream"), ("list<future<u8>>", "a future"), ("thing", "a resource")]
    {
        let wit =
            format!("package a:b; world w {{ resource thing; export take: func(it: {ty}); }}");
        let parameters = if ty.starts_with("list") { "i32 i32" } else { "i32" };
        let said = refusal(&from_wat(
            &wit,
            &format!(r#"{MEMORY} (func (export "take") (param {parameters}))"#),
        ));
        assert_has(&said, &format!("the function take has {what} in its signature"));
    }
}

#[test]
fn every_import_that_nothing_serves_is_named() {
    let wit = "package a:b;
        world w { import mail; import log: func(); import wasi:random/random@0.3.0; export run: func(); }
        interface mail { send: func(); }
        package wasi:random@0.3.0 { interface random { get-random-u64: func() -> u64; } }";
    let module = r#"(import "a:b/mail" "send" (func)) (import "$root" "log" (func))
        (import "wasi:random/random@0.3.0" "get-random-u64" (func (result i64))) (func (export "run"))"#;
    let said = refusal(&from_wat(wit, module));
    for import in ["a:b/mail#send", " log", "wasi:random/random@0.3.0#get-random-u64"] {
        assert_has(said.split(';').next().unwrap(), import);
    }
}

#[test]
fn what_cannot_be_one_module_is_refused_by_its_cause() {
    let one = r#"(core module $m (memory (export "m") 1) (func (export "f")))
        (core instance $a (instantiate $m))"#;
    let export =
        |options| format!(r#"(func $f (export "f") (canon lift (core func $a "f") {options}))"#);
    let plain = export("");
    for (rest, cause) in [
        (String::new(), "exports no function"),
        (format!("{plain} (core instance (instantiate $m))"), "composed of several"),
        (format!("{plain} (core func (canon lower (func $f)))"), "composed of several"),
        (export("string-encoding=utf16"), "UTF-16"),
        (format!("{plain} (core func (canon waitable-set.new))"), "WASI 0.3"),
    ] {
        assert_has(&refusal(&text(&format!("{one} {rest}"))), cause);
    }
    assert_has(&refusal(&wat::parse_str("(module)").unwrap()), "core module");
}

#[test]
fn a_damaged_component_never_panics() {
    let whole = visitor();
    let mut random = fastrand::Rng::with_seed(2);
    let refused = (0..40).filter(|_| {
        let mut damaged = whole.clone();
        damaged[random.usize(8..whole.len())] = random.u8(..);
        try_build(&damaged, &Context::default()).is_err()
    });
    assert!(refused.count() > 0);
    assert_has(&refusal(&whole[..whole.len() / 2]), "damaged");
}
