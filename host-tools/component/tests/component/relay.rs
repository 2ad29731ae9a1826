//! Writes the core modules of small components in WAT.

use wit_parser::abi::{AbiVariant, WasmType};
use wit_parser::{Function, Resolve, WorldId, WorldItem};

use crate::making::{component, world};

/// A memory whose first page is the test's, and an allocator that grows it at every call.
pub const MEMORY: &str = r#"
    (memory (export "memory") 1)
    (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32)
        (i32.shl
            (memory.grow (i32.add (i32.shr_u (local.get 3) (i32.const 16)) (i32.const 1)))
            (i32.const 16)))"#;

/// The same, with an allocator that wastes nothing, for values with many parts.
pub const THRIFTY_MEMORY: &str = r#"
    (memory (export "memory") 1)
    (global $top (mut i32) (i32.const 65536))
    (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32)
        (local.set 0 (i32.and (i32.add (global.get $top) (i32.const 7)) (i32.const -8)))
        (global.set $top (i32.add (local.get 0) (local.get 3)))
        (drop (memory.grow
            (i32.sub (i32.add (i32.shr_u (global.get $top) (i32.const 16)) (i32.const 1)) (memory.size))))
        (local.get 0))"#;

pub fn from_wat(wit: &str, module: &str) -> Vec<u8> {
    component(&[wit], wat::parse_str(format!("(module {module})")).unwrap())
}

/// The types of an exported function's core parameters, and of its result.
pub fn core_types(
    resolve: &Resolve,
    world: WorldId,
    function: &Function,
) -> [Vec<&'static str>; 2] {
    let signature = resolve.wasm_signature(world, AbiVariant::GuestExport, function);
    let name = |ty: &WasmType| match ty {
        WasmType::I64 | WasmType::PointerOrI64 => "i64",
        WasmType::F32 => "f32",
        WasmType::F64 => "f64",
        _ => "i32",
    };
    [signature.params, signature.results].map(|types| types.iter().map(name).collect())
}

/// A component that passes each call of an exported interface to its import of the same name.
///
/// An interface `test:relay/NAME` goes to `wasi:keyvalue/NAME`, with the default bucket first.
pub fn relay(packages: &[&str], keyvalue_version: &str) -> Vec<u8> {
    let (resolve, id) = world(packages);
    let mut imports = String::new();
    let mut functions = String::new();
    for (key, item) in &resolve.worlds[id].exports {
        let WorldItem::Interface { id: interface, .. } = item else { continue };
        let exported = resolve.name_world_key(key);
        for (name, function) in &resolve.interfaces[*interface].functions {
            let [parameters, _] = core_types(&resolve, id, function);
            let arguments =
                String::from_iter((0..parameters.len()).map(|it| format!("(local.get {it})")));
            let parameters = parameters.join(" ");
            let (import, bucket_type, bucket) = match exported.strip_prefix("test:relay/") {
                None => (format!(r#""{exported}" "{name}""#), "", ""),
                Some(interface) => {
                    let method = if interface == "store" { "[method]bucket." } else { "" };
                    let import = format!(
                        r#""wasi:keyvalue/{interface}@{keyvalue_version}" "{method}{name}""#
                    );
                    (
                        import,
                        "i32",
                        "(call $open (i32.const 0) (i32.const 0) (i32.const 8)) (i32.load (i32.const 12))",
                    )
                }
            };
            imports += &format!(
                "(import {import} (func ${exported}#{name} (param {bucket_type} {parameters} i32)))"
            );
            functions += &format!(
                r#"(func (export "{exported}#{name}") (param {parameters}) (result i32)
                    {bucket} {arguments} (i32.const 16) (call ${exported}#{name}) (i32.const 16))"#
            );
        }
    }
    if functions.contains("$open") {
        imports += &format!(
            r#"(import "wasi:keyvalue/store@{keyvalue_version}" "open" (func $open (param i32 i32 i32)))"#
        );
    }
    component(
        packages,
        wat::parse_str(format!("(module {imports} {THRIFTY_MEMORY} {functions})")).unwrap(),
    )
}
