//! Links the binaries as static, position-independent programs with no C library.

use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // `std` asks for these by name. Empty ones leave each symbol to `libc.rs`, or to a link error.
    let out = env::var("OUT_DIR")?;
    for name in ["c", "dl", "gcc_s", "m", "pthread", "rt", "util"] {
        fs::write(Path::new(&out).join(format!("lib{name}.a")), "!<arch>\n")?;
    }
    let script = format!("--script={}/link.ld", env::var("CARGO_MANIFEST_DIR")?);
    let search = format!("-L{out}");
    for argument in [&search, &script, "--no-dynamic-linker", "-znorelro", "--error-limit=0"] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    println!("cargo::rerun-if-changed=link.ld");
    Ok(())
}
