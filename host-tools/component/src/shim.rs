//! How the shim is compiled.

use anchorite_engine::recipe::Recipe;

macro_rules! recipe {
    ($($file:literal),*) => {
        Recipe {
            name: "component",
            files: &[
                ("shim.h", include_str!("../shim/shim.h")),
                $(($file, include_str!(concat!("../shim/", $file)))),*
            ],
            upstream: None,
            compile: &[$($file),*],
            flags: &["--target=wasm32-wasi", "-O2", "-mbulk-memory", "-msign-ext"],
            link: &[
                "clang",
                "--target=wasm32-wasi",
                "-nostartfiles",
                "-Wl,--no-entry,--stack-first,-z,stack-size=49152,--strip-all",
            ],
        }
    };
}

pub(crate) static RECIPE: Recipe = recipe!(
    "call.c",
    "canonical.c",
    "effects.c",
    "fetch.c",
    "http.c",
    "json.c",
    "memory.c",
    "number.c",
    "store.c",
    "streams.c",
    "system.c",
    "value.c"
);
