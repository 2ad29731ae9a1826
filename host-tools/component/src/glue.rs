//! Generates the small functions that join the shim to the component.

use wasm_encoder::{BlockType, Function, InstructionSink, MemArg};
use wasmparser::{FuncType, ValType};

/// A function with no locals, whose instructions `write` gives.
pub(crate) fn function(write: impl FnOnce(&mut InstructionSink)) -> Function {
    let mut function = Function::new([]);
    write(&mut function.instructions());
    function.instructions().end();
    function
}

/// The body of one of the shim's imports from `linker`, other than `invoke`.
pub(crate) fn linker_function(name: &str, base: u32) -> Option<Function> {
    let mut function = Function::new([]);
    let mut code = function.instructions();
    match name {
        "base" => code.global_get(base),
        "load" => code.local_get(0).i64_load(at_offset(0)),
        "store" => code.local_get(0).local_get(1).i64_store(at_offset(0)),
        "copy" => code.local_get(0).local_get(1).local_get(2).memory_copy(0, 0),
        "clear" => code.local_get(0).i32_const(0).local_get(1).memory_fill(0),
        "move" => {
            code.local_get(0).global_get(base).local_get(1).memory_copy(0, 0);
            code.local_get(0).global_set(base)
        }
        _ => return None,
    }
    .end();
    Some(function)
}

/// The body of `invoke(callee, slots)`, which calls one of `callees` by its position.
pub(crate) fn invoke(callees: &[(u32, FuncType)]) -> Function {
    function(|code| {
        for (position, (callee, ty)) in (0..).zip(callees) {
            code.local_get(0).i32_const(position).i32_eq().if_(BlockType::Empty);
            for (slot, parameter) in (0..).zip(ty.params()) {
                code.local_get(1).i64_load(at_offset(8 * slot));
                from_slot(code, *parameter);
            }
            code.call(*callee);
            match ty.results().first() {
                Some(result) => to_slot(code, *result),
                None => _ = code.i64_const(0),
            }
            code.return_().end();
        }
        code.unreachable();
    })
}

/// The shim's functions that a stub calls, in that order.
pub(crate) struct StubCalls {
    pub pass: u32,
    pub begin: u32,
    pub handler: u32,
    pub finish: u32,
}

/// The core function for the component's import number `import`.
pub(crate) fn stub(ty: &FuncType, import: u32, calls: &StubCalls) -> Function {
    function(|code| {
        for (local, parameter) in (0..).zip(ty.params()) {
            code.local_get(local);
            to_slot(code, *parameter);
            code.call(calls.pass);
        }
        code.i32_const(import.cast_signed()).call(calls.begin).call(calls.handler);
        code.i32_const(import.cast_signed()).call(calls.finish);
        match ty.results().first() {
            Some(result) => from_slot(code, *result),
            None => _ = code.drop(),
        }
    })
}

fn to_slot(code: &mut InstructionSink, ty: ValType) {
    match ty {
        ValType::I32 => code.i64_extend_i32_u(),
        ValType::F32 => code.i32_reinterpret_f32().i64_extend_i32_u(),
        ValType::F64 => code.i64_reinterpret_f64(),
        _ => code,
    };
}

fn from_slot(code: &mut InstructionSink, ty: ValType) {
    match ty {
        ValType::I32 => code.i32_wrap_i64(),
        ValType::F32 => code.i32_wrap_i64().f32_reinterpret_i32(),
        ValType::F64 => code.f64_reinterpret_i64(),
        _ => code,
    };
}

fn at_offset(offset: u64) -> MemArg {
    MemArg { offset, align: 0, target: Default::default(), ordering: None }
}
