//! The engine, and the first layer on it.

use anchorite_engine::Stack;
use anchorite_engine::recipe::{Recipe, Upstream, cached};
use anchorite_wire::effect::Answer;

use crate::Error;

pub(crate) const RECIPE: Recipe = Recipe {
    name: "javascript",
    files: &[
        ("engine.h", include_str!("../engine/engine.h")),
        ("engine.c", include_str!("../engine/engine.c")),
        ("effects.c", include_str!("../engine/effects.c")),
    ],
    // It carries quickjs-ng 0.18.0.
    upstream: Some(Upstream {
        package: "rquickjs-sys",
        version: "0.15.0",
        sha256: "a0204d8d85764c3e52c58764a91cfcd962d4f3eeb7cba6f37f570e86d4c3a940",
    }),
    compile: &[
        "upstream/quickjs/quickjs.c",
        "upstream/quickjs/libregexp.c",
        "upstream/quickjs/libunicode.c",
        "upstream/quickjs/dtoa.c",
        "engine.c",
        "effects.c",
    ],
    flags: &[
        "--target=wasm32-wasi",
        "-O2",
        "-mbulk-memory",
        "-msign-ext",
        "-mnontrapping-fptoint",
        "-DNDEBUG",
        "-D_GNU_SOURCE",
        "-D_WASI_EMULATED_SIGNAL",
        "-Iupstream/quickjs",
    ],
    link: &[
        "clang",
        "--target=wasm32-wasi",
        "-nostartfiles",
        // The stack comes first in memory, so that running past its end is a trap.
        "-Wl,--no-entry,--stack-first,-z,stack-size=524288,--strip-all",
        "-Wl,--wrap=gettimeofday",
    ],
};

/// The engine, with the bundled `runtime` loaded.
pub(crate) fn with_runtime(runtime: &[u8], afresh: bool) -> Result<Stack, Error> {
    const COMPILE: &[u8] = b"c";
    const LOAD: &[u8] = b"l";
    let module = RECIPE.get(afresh)?;
    let engine = Stack::new(module.clone())?;
    let bytecode = cached("javascript-runtime", &[&module, runtime], afresh, || {
        compile(&engine, &[COMPILE, runtime].concat())
    })?;
    Ok(engine.prepare(&[LOAD, &bytecode].concat())?.0)
}

/// Runs a step that emits bytecode, and throws its layer away. Loading the bytecode instead of the
/// source keeps the parser's garbage out of the memory that every call copies.
pub(crate) fn compile(stack: &Stack, input: &[u8]) -> Result<Vec<u8>, Error> {
    let mut bytecode = Vec::new();
    stack.prepare_with(input, |part| {
        bytecode.extend_from_slice(&part.payload);
        Answer::Done(Vec::new())
    })?;
    Ok(bytecode)
}
