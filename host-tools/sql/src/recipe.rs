//! How the engine is compiled from SQLite's source and the C in `engine/`.

use anchorite_engine::recipe::{Recipe, Upstream};

pub(crate) const RECIPE: Recipe = Recipe {
    name: "sqlite",
    files: &[
        ("blocks.c", include_str!("../engine/blocks.c")),
        ("blocks.h", include_str!("../engine/blocks.h")),
        ("engine.h", include_str!("../engine/engine.h")),
        ("guard.c", include_str!("../engine/guard.c")),
        ("main.c", include_str!("../engine/main.c")),
        ("plan.c", include_str!("../engine/plan.c")),
        ("result.c", include_str!("../engine/result.c")),
        ("vfs.c", include_str!("../engine/vfs.c")),
    ],
    // The host's SQLite comes from the same crate, so the two agree on what a query means.
    upstream: Some(Upstream {
        package: "libsqlite3-sys",
        version: "0.41.0",
        sha256: "7afda52a0fe64b054cb7027592478e1121f85e3a81cb767e9920eeb4578572aa",
    }),
    compile: &[
        "upstream/sqlite3/sqlite3.c",
        "blocks.c",
        "guard.c",
        "main.c",
        "plan.c",
        "result.c",
        "vfs.c",
    ],
    flags: &[
        "--target=wasm32-wasi",
        "-O2",
        "-mbulk-memory",
        "-msign-ext",
        "-mnontrapping-fptoint",
        "-DNDEBUG",
        "-Iupstream/sqlite3",
        "-DSQLITE_OS_OTHER=1",
        "-DSQLITE_THREADSAFE=0",
        // There is no file for what is sorted.
        "-DSQLITE_TEMP_STORE=3",
        "-DSQLITE_OMIT_WAL",
        "-DSQLITE_OMIT_LOAD_EXTENSION",
        "-DSQLITE_OMIT_SHARED_CACHE",
        "-DSQLITE_OMIT_DEPRECATED",
        "-DSQLITE_OMIT_PROGRESS_CALLBACK",
        "-DSQLITE_DEFAULT_MEMSTATUS=0",
        "-DSQLITE_MAX_ATTACHED=0",
        "-DSQLITE_BYTEORDER=1234",
        "-DSQLITE_ENABLE_MATH_FUNCTIONS",
        "-DSQLITE_ENABLE_PERCENTILE",
        "-DSQLITE_ENABLE_FTS5",
        "-DSQLITE_ENABLE_RTREE",
    ],
    link: &[
        "clang",
        "--target=wasm32-wasi",
        "-nostartfiles",
        // The stack comes first, so that an overflow traps.
        "-Wl,--no-entry,--stack-first,-z,stack-size=524288,--strip-all",
    ],
};
