//! Layers, from their making to a call through the guest's own loader.

use std::collections::BTreeSet;

use anchorite_engine::{Context, Error, Language, Origin, Stack};
use anchorite_sandbox::{Environment, Failure, LoadError, Loader, Program, Step};
use anchorite_wire::effect::{Capability, Op};
use anchorite_wire::fixed::hash;
use anchorite_wire::layer::{Bases, DEPTH, Layer};
use anchorite_wire::limits::MODULE_BYTES;
use anchorite_wire::manifest::Manifest;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// `_prepare` reads an address and copies the rest of its input there, after growing by a page. `_start`
/// prints all but the first 64 bytes of memory, or reads the store if byte 64 is 1. Address 0 fails, and 1
/// changes a global.
const ENGINE: &str = r#"(module
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (import "anchorite" "store_get" (func $get (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  (global $changed (mut i32) (i32.const 0))
  (data (i32.const 100) "the engine's own")
  (func $buffer (param i32 i32) (i32.store (i32.const 0) (local.get 0)) (i32.store (i32.const 4) (local.get 1)))
  (func (export "_prepare")
    (drop (memory.grow (i32.const 1)))
    (call $buffer (i32.const 16) (i32.const 4))
    (drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 8)))
    (if (i32.eqz (i32.load (i32.const 16))) (then
      (call $buffer (i32.const 100) (i32.const 10))
      (drop (call $write (i32.const 2) (i32.const 0) (i32.const 1) (i32.const 8)))
      (call $exit (i32.const 1))))
    (global.set $changed (i32.eq (i32.load (i32.const 16)) (i32.const 1)))
    (call $buffer (i32.load (i32.const 16)) (i32.const 4096))
    (drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 8))))
  (func (export "_start")
    (if (i32.eq (i32.load8_u (i32.const 64)) (i32.const 1))
      (then (drop (call $get (i32.const 100) (i32.const 3) (i32.const 100) (i32.const 3)))))
    (call $buffer (i32.const 64) (i32.sub (i32.shl (memory.size) (i32.const 16)) (i32.const 64)))
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))))"#;

#[test]
fn a_call_begins_with_the_memory_that_preparing_left() {
    let write =
        (65..120_000u32, prop::collection::vec(prop_oneof![Just(0u8), any::<u8>()], 0..300));
    let config = Config {
        cases: 40,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    proptest!(config, |(writes in prop::collection::vec(write, 1..=DEPTH))| {
        let mut expected = vec![0; (1 + writes.len()) << 16];
        expected[100..116].copy_from_slice(b"the engine's own");
        let mut stack = engine();
        for (address, bytes) in &writes {
            stack = written(&stack, *address, bytes).unwrap();
            expected[*address as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        let (file, bases) = finished(&stack, &[]);
        let program = load(&file, &bases, &[]).unwrap();
        for _ in 0..2 {
            prop_assert!(first_step(&program) == Step::Done(Ok(expected[64..].to_vec())));
        }
    });
}

#[test]
fn tools_on_one_file_share_all_but_a_small_top_layer() {
    let shared = written(&engine(), 200, &[7; 4000]).unwrap();
    let mut bases = Bases::new();
    for name in ["a", "b"] {
        let stack = written(&shared, 9000, name.as_bytes()).unwrap();
        let file = stack.finish(BTreeSet::new(), &origin(), &mut bases).unwrap();
        assert!(file.len() < 1000, "{}", file.len());
        wasmparser::validate(&file).unwrap();
        assert_eq!(Origin::of(&file).unwrap().unwrap().function, "greet");
    }
    assert_eq!(bases.len(), 2);
    assert!(bases.iter().all(|(digest, file)| *digest == hash(&[file])));
}

#[test]
fn a_tool_is_linked_only_to_the_effects_that_it_needs_or_that_its_manifest_declares() {
    let reads = written(&engine(), 64, &[1]).unwrap();
    let (file, bases) = finished(&reads, &[]);
    let without = load(&file, &bases, &[Capability::Egress]).unwrap();
    assert!(without.operations().is_empty());
    assert_eq!(first_step(&without), Step::Done(Err(Failure::Withheld(Op::Get))));
    let with = load(&file, &bases, &[Capability::Read]).unwrap();
    assert!(matches!(first_step(&with), Step::Effect(effect) if effect.op == Op::Get));

    // Admission then refuses it, as it does a module that imports too much.
    let (file, bases) = finished(&reads, &[Op::Get]);
    assert_eq!(Vec::from_iter(load(&file, &bases, &[]).unwrap().operations()), [&Op::Get]);
}

#[test]
fn a_base_that_is_missing_or_has_changed_is_refused() {
    let (file, bases) =
        finished(&written(&written(&engine(), 200, b"a").unwrap(), 300, b"b").unwrap(), &[]);
    for digest in bases.keys() {
        let mut other = bases.clone();
        *other.get_mut(digest).unwrap().last_mut().unwrap() ^= 1;
        assert_eq!(load(&file, &other, &[]).unwrap_err(), LoadError::NoBase(*digest));
        other.remove(digest);
        assert_eq!(load(&file, &other, &[]).unwrap_err(), LoadError::NoBase(*digest));
    }
}

#[test]
fn a_layer_cannot_reach_outside_its_memory_or_pass_its_limits() {
    let (file, mut bases) = finished(&written(&engine(), 200, b"a").unwrap(), &[]);
    let good = Layer::decode(&file).unwrap().unwrap();
    let refusal = |layer: Layer| load(&layer.encode(), &bases, &[]).unwrap_err().to_string();
    let bytes = || vec![1; 8].into();
    for runs in [vec![((2 << 16) - 4, 8)], vec![(u32::MAX, 8)], vec![(0, 9)]] {
        assert!(refusal(Layer { runs, bytes: bytes(), ..good.clone() }).contains("does not fit"));
    }
    assert!(refusal(Layer { pages: 0, ..good.clone() }).contains("damaged"));
    assert!(refusal(Layer { pages: u32::MAX, ..good.clone() }).contains("over its limit"));
    let large = Layer { bytes: vec![0; MODULE_BYTES].into(), ..good.clone() };
    assert!(refusal(large).contains("over the limit of 64 MiB"));
    assert_eq!(load(&file[..file.len() - 1], &bases, &[]).unwrap_err(), LoadError::DamagedLayer);
    // Its section must reach the end of the file, or the rest could pass for a module's code.
    let mut misframed = file.clone();
    misframed[9] ^= 1;
    assert_eq!(load(&misframed, &bases, &[]).unwrap_err(), LoadError::DamagedLayer);

    let mut top = file;
    for _ in 0..DEPTH {
        load(&top, &bases, &[]).unwrap();
        let base = hash(&[&top]);
        bases.insert(base, top.into());
        top = Layer { base, ..good.clone() }.encode();
    }
    assert_eq!(load(&top, &bases, &[]).unwrap_err(), LoadError::TooManyLayers);
}

#[test]
fn preparing_reports_a_failure_and_what_a_layer_cannot_hold() {
    assert!(matches!(written(&engine(), 0, b""), Err(Error::Failed(said)) if said == "the engine"));
    assert!(matches!(written(&engine(), 1, b""), Err(Error::GlobalChanged(0))));
    let plain = wat::parse_str(ENGINE.replace("_prepare", "other")).unwrap();
    assert!(matches!(Stack::new(plain), Err(Error::NoExport("_prepare"))));
}

fn engine() -> Stack {
    Stack::new(wat::parse_str(ENGINE).unwrap()).unwrap()
}

fn written(stack: &Stack, address: u32, bytes: &[u8]) -> Result<Stack, Error> {
    Ok(stack.prepare(&[&address.to_le_bytes(), bytes].concat())?.0)
}

fn origin() -> Origin {
    Origin {
        anchorite: "0".into(),
        language: Language::Python,
        name: "greet".into(),
        source: None,
        digest: hash(&[]),
        inputs: Default::default(),
        context: Context::default(),
        function: "greet".into(),
        account: serde_json::from_str(r#"{"description":"Greets.","schema":{}}"#).unwrap(),
    }
}

fn finished(stack: &Stack, needs: &[Op]) -> (Vec<u8>, Bases) {
    let mut bases = Bases::new();
    (stack.finish(needs.iter().copied().collect(), &origin(), &mut bases).unwrap(), bases)
}

fn load(file: &[u8], bases: &Bases, declared: &[Capability]) -> Result<Program, LoadError> {
    let capabilities = declared.iter().map(|it| (*it, BTreeSet::new())).collect();
    Ok(Loader::default().load(file, bases, &Manifest { capabilities, ..Manifest::default() })?.0)
}

fn first_step(program: &Program) -> Step {
    program.start(Vec::new(), Environment { unix_millis: 0, seed: [0; 32] }, 1 << 20).step()
}
