//! Compiles the guest for `lib.rs` to embed.

mod compile;

use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = |variable, levels_up| {
        let path = PathBuf::from(env::var_os(variable)?);
        path.ancestors().nth(levels_up).map(PathBuf::from)
    };
    let workspace = folder("CARGO_MANIFEST_DIR", 2).ok_or("no workspace above this crate")?;
    let out = folder("OUT_DIR", 0).ok_or("no OUT_DIR")?;
    // OUT_DIR is TARGET/PROFILE/build/CRATE/out, and every profile shares one guest.
    let target = folder("OUT_DIR", 4).ok_or("no target folder above OUT_DIR")?;
    for input in ["guest", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    Ok(fs::write(out.join("guest.elf"), compile::compile(&workspace, &target, "gateway")?)?)
}
