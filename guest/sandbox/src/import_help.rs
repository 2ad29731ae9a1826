//! Advice for the author of a module that imports something unknown.

/// What to do about an import, going by the toolchain that its name points to.
pub(crate) fn advice(module: &str, name: &str) -> &'static str {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    match module {
        _ if module.starts_with("wasi:") => {
            "it belongs to WASI 0.2; add the whole component, or build for wasm32-wasip1"
        }
        "gojs" | "go" => "it is meant for JavaScript; build with GOOS=wasip1, not GOOS=js",
        _ if module.contains("wbindgen") || starts(&["__wbindgen", "__wbg_"]) => {
            "it is meant for JavaScript; remove wasm-bindgen, and the features such as \"js\" that \
             bring it in (`cargo tree -i wasm-bindgen`), or build for wasm32-wasip1"
        }
        "env" if matches!(name, "abort" | "trace" | "seed" | "console.log" | "Date.now") => {
            "AssemblyScript expects it from JavaScript; build with @assemblyscript/wasi-shim"
        }
        // At -O3, Emscripten shortens the module's name to this.
        "a" if name.len() <= 2 => EMSCRIPTEN,
        "env" if name.contains("emscripten") || starts(&["__syscall_", "invoke_"]) => EMSCRIPTEN,
        "env" if name.ends_with("_js") || name.ends_with("TempRet0") => EMSCRIPTEN,
        _ => {
            "a tool can import only from \"wasi_snapshot_preview1\" and \"anchorite\", so link in the rest"
        }
    }
}

const EMSCRIPTEN: &str =
    "it comes from Emscripten's JavaScript; build with clang --target=wasm32-wasi in place of emcc";
