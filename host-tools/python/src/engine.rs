//! Builds the engine: CPython, linked, with its standard library, and already started.

mod error;
mod link;
mod parts;
mod placed;
mod wheel;

use anchorite_engine::Stack;
use anchorite_engine::recipe::{self, Recipe};
use serde_json::json;

pub use self::error::LinkError;
use self::link::Linked;
use self::wheel::Wheel;
use crate::Error;
use crate::archive::{self, Files};
use crate::compiler::{Compiler, Request};

/// The engine that every Python tool shares. With `afresh`, nothing that was cached or shipped is used.
pub fn engine(afresh: bool) -> Result<Vec<u8>, Error> {
    let texts = [SYSTEM.files, RUNTIME, BUILDERS].concat().into_iter().chain(sdk());
    let key = Vec::from_iter(texts.flat_map(|(name, text)| [name.as_bytes(), text.as_bytes()]));
    recipe::cached("python", &key, afresh, || make(afresh))
}

/// The licence of the other people's code in the engine.
pub fn licences() -> Result<String, Error> {
    let text = Wheel::get(false)?.library.remove("/lib/LICENSE.txt");
    let text = text.ok_or(LinkError::Missing("LICENSE.txt".into()))?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

macro_rules! files {
    ($folder:literal: $($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../", $folder, "/", $path)))),*]
    };
}

/// The C library for WASI preview 1, and our own C.
const SYSTEM: Recipe = Recipe {
    name: "python-system",
    files: files!("system":
        "absent.c", "exports.txt", "files.c", "heap.c", "python.h", "sandbox.c", "start.c",
    ),
    upstream: None,
    compile: &["absent.c", "files.c", "heap.c", "sandbox.c", "start.c"],
    flags: &["--target=wasm32-wasi", "-O2", "-mbulk-memory", "-ftls-model=local-exec"],
    link: &[
        "clang",
        "--target=wasm32-wasi",
        "-nostartfiles",
        "-Wl,--no-entry,--stack-first,-z,stack-size=1048576,--strip-all,@exports.txt",
        "-lwasi-emulated-getpid",
        "-lwasi-emulated-process-clocks",
        "-lwasi-emulated-signal",
    ],
};

const RUNTIME: &[(&str, &str)] = files!("runtime":
    "_anchorite/__init__.py", "_anchorite/bounds.py", "_anchorite/bytecode.py",
    "_anchorite/docstrings.py", "_anchorite/function.py", "_anchorite/imports.py",
    "_anchorite/loop.py", "_anchorite/randomness.py", "_anchorite/report.py",
    "_anchorite/shapes.py", "_anchorite/steps.py", "_anchorite/values.py", "_anchorite/watch.py",
);

/// The code that shapes the engine, so that a change to it is never hidden by the cache.
const BUILDERS: &[(&str, &str)] = files!("src":
    "archive.rs", "compiler.rs", "engine.rs", "engine/link.rs", "engine/parts.rs",
    "engine/placed.rs", "engine/wheel.rs",
);

/// Modules that the standard library imports only when they are used. A call can import any module,
/// but one that is not compiled here costs it much more fuel.
const IMPORTED_LATE: &str = "\
    _pylong base64 hashlib heapq string/__init__ stringprep struct \
    encodings/ascii encodings/cp1252 encodings/cp437 encodings/idna encodings/latin_1 \
    encodings/punycode encodings/raw_unicode_escape encodings/unicode_escape encodings/utf_16 \
    encodings/utf_16_be encodings/utf_16_le encodings/utf_8_sig \
    importlib/readers importlib/resources/_adapters importlib/resources/_itertools \
    importlib/resources/readers zipfile/__init__ zipfile/_path/__init__ zipfile/_path/glob";

fn sdk() -> impl Iterator<Item = (&'static str, &'static str)> {
    anchorite_sdk::PYTHON.iter().copied().filter(|(path, _)| path.starts_with("anchorite/"))
}

fn make(afresh: bool) -> Result<Vec<u8>, Error> {
    let system = SYSTEM.get(afresh)?;
    let Wheel { python, mut library } = Wheel::get(afresh)?;
    let ours = RUNTIME.iter().copied().chain(sdk());
    library.extend(ours.map(|(path, text)| (format!("/lib/{path}"), text.into())));
    let linked = Linked::new(&system, &python)?;

    // An interpreter that has only just started is enough to compile.
    let bare = linked.module(&linked.memory, &archive::pack(&library));
    let compiler = Compiler::new(&Stack::new(bare.clone())?.prepare(&[])?.0, &bare, afresh)?;
    library.extend(compile_late_modules(&compiler, &library)?);

    let library = archive::pack(&library);
    let stack = Stack::new(linked.module(&linked.memory, &library))?;
    let request = Request { step: "engine", arguments: json!({}), archive: &[] };
    let (started, _) = compiler.take(&stack, request)?;
    Ok(linked.module(&started.memory()?, &library))
}

fn compile_late_modules(compiler: &Compiler, library: &Files) -> Result<Files, Error> {
    let compile = |module| {
        let path = format!("/lib/{module}.py");
        let source = library.get(&path).ok_or_else(|| LinkError::Missing(path.clone()))?;
        let bytecode = compiler.compile(&[path.as_bytes(), b"\0", source].concat())?;
        Ok((format!("/bytecode{path}"), bytecode))
    };
    IMPORTED_LATE.split(' ').map(compile).collect()
}
