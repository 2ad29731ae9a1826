//! Builds the client on Linux, for Linux and for other systems.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Result, ensure};

use super::platform::{APPLE_SILICON, MINGW};
use super::{Platform, SELECTION};
use crate::dist::remap;
use crate::shell::{PLATFORM, cargo, output, root, run, target, tool};
use crate::{programs, setup};

/// Rust's library takes random bytes from this DLL, which Wine 8 lacks.
const PROCESS_PRNG: &str = "__declspec(dllimport) char SystemFunction036(void *, unsigned);
__declspec(dllexport) int ProcessPrng(void *to, unsigned long long count) {
    return count == (unsigned)count && SystemFunction036(to, count);
}";

pub fn for_release(platform: &Platform) -> Result<PathBuf> {
    let triple = platform.target;
    ensure!(
        [PLATFORM, MINGW].contains(&triple),
        "linking for {triple} needs its maker's SDK\n  help: on that system, run \
         `cargo build --release --locked --no-default-features`, and name the program in ANCHORITE"
    );
    if triple == MINGW {
        setup::for_windows()?;
    }
    run(&mut cargo(&["fetch", "--locked", "--target", triple]))?;
    let flags = [library(triple)?, remap::flags(root(), &target())?].concat();
    let mut build = cargo(&["build", "--locked", "--release", "--target", triple, "--package"]);
    run(build.args(SELECTION).env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))?;
    Ok(target().join(triple).join("release").join(platform.program()))
}

/// Makes the debug builds that the slow tests run, and lints the code for Apple silicon, which
/// cannot be linked here.
pub fn for_slow_tests() -> Result<()> {
    setup::for_other_clients()?;
    for triple in [PLATFORM, MINGW] {
        let mut build = cargo(&["build", "--locked", "--target", triple, "--package"]);
        run(build.args(SELECTION).env("CARGO_ENCODED_RUSTFLAGS", library(triple)?.join("\x1f")))?;
    }
    let source = target().join(MINGW).join("bcryptprimitives.c");
    fs::write(&source, PROCESS_PRNG)?;
    let mut gcc = tool("x86_64-w64-mingw32-gcc");
    run(gcc.arg("-shared").arg(&source).arg("-o").arg(source.with_extension("dll")))?;

    // Zig compiles the dependencies' C, since it has Apple's headers.
    let zig = programs::installed("zig", "zig").display().to_string();
    for triple in [MINGW, APPLE_SILICON] {
        let mut clippy = cargo(&[]);
        if triple == APPLE_SILICON {
            clippy.env("CC_aarch64_apple_darwin", format!("{zig} cc -target aarch64-macos"));
            clippy.env("AR_aarch64_apple_darwin", format!("{zig} ar"));
            // The usual flags are for Xcode.
            clippy.env("CRATE_CC_NO_DEFAULTS", "1");
        }
        clippy.env("CARGO_ENCODED_RUSTFLAGS", library(triple)?.join("\x1f"));
        clippy.args(["clippy", "--locked", "--target", triple, "--package"]).args(SELECTION);
        run(clippy.args(["--", "-D", "warnings"]))?;
    }
    Ok(())
}

/// The flags that lead the compiler to a standard library for `triple`. If the toolchain has none,
/// one is built from source, once.
fn library(triple: &str) -> Result<Vec<String>> {
    let within = Path::new("lib/rustlib").join(triple).join("lib");
    if remap::sysroot()?.join(&within).exists() {
        return Ok(Vec::new());
    }
    let version = output(tool(env::var_os("RUSTC").unwrap_or("rustc".into())).arg("-V"))?;
    let version = version.split(' ').nth(1).unwrap_or_default();
    let sysroot = target().join(format!("sysroots/{version}-{triple}"));
    if !sysroot.exists() {
        let source = programs::rust_source(version)?;
        eprintln!("Building Rust's library for {triple}, into {}", sysroot.display());
        fs::create_dir_all(target().join("sysroots"))?;
        let draft = tempfile::tempdir_in(target().join("sysroots"))?;
        let manifest = draft.path().join("Cargo.toml");
        fs::write(
            &manifest,
            "[package]\nname = 'empty'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n[workspace]",
        )?;
        fs::write(draft.path().join("lib.rs"), "")?;
        let mut build = cargo(&["build", "--release", "-Zbuild-std", "--target", triple]);
        build.arg("--manifest-path").arg(manifest).arg("--target-dir").arg(draft.path());
        // Cargo has no stable way to build the library, nor to say where its source is.
        build.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", &source);
        let remap = format!("--remap-path-prefix={}=library", source.display());
        run(build
            .env("CARGO_ENCODED_RUSTFLAGS", format!("-Zforce-unstable-if-unmarked\x1f{remap}")))?;
        let made = draft.path().join("sysroot");
        fs::create_dir_all(made.join(&within))?;
        fs::rename(draft.path().join(triple).join("release/deps"), made.join(within))?;
        fs::rename(made, &sysroot)?;
    }
    Ok(vec![format!("--sysroot={}", sysroot.display())])
}
