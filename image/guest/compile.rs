//! Compiles a guest binary with a nested Cargo, so that its bytes depend on the source and the
//! Rust version alone. The kernel's tests use this too.

use std::error::Error;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

const TARGET: &str = "x86_64-unknown-linux-gnu";

/// Builds the kernel's binary `name` under the outer build's `target` folder, and returns it.
pub fn compile(workspace: &Path, target: &Path, name: &str) -> Result<Vec<u8>, Box<dyn Error>> {
    let folder = target.join("nested");
    let cargo = |arguments: &[&str]| {
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        for (variable, _) in env::vars_os() {
            if variable.to_str().is_some_and(changes_the_build) {
                cargo.env_remove(variable);
            }
        }
        cargo
            .current_dir(workspace)
            .args(arguments)
            .args(["--locked", "--target", TARGET, "--package", "anchorite-kernel"])
            .args(["--features", name])
            // The empty values override Cargo's configuration files too.
            .envs([("RUSTC_WRAPPER", ""), ("RUSTC_WORKSPACE_WRAPPER", "")])
            .envs([("CARGO_TARGET_DIR", &folder), ("CARGO_BUILD_BUILD_DIR", &folder)])
            .env("CARGO_INCREMENTAL", "0")
            .stdout(Stdio::null());
        cargo
    };
    // Listing the dependencies downloads them, and `flags` must see the folder that they go to.
    run(&mut cargo(&["tree"]))?;
    let flags = flags(workspace, &folder)?.join("\x1f");
    run(cargo(&["build", "--profile", "guest", "--bin", name])
        .env("CARGO_ENCODED_RUSTFLAGS", flags))?;
    Ok(fs::read(folder.join(TARGET).join("guest").join(name))?)
}

fn run(cargo: &mut Command) -> Result<(), Box<dyn Error>> {
    match cargo.status()? {
        status if status.success() => Ok(()),
        status => Err(format!("the guest did not compile: cargo ended with {status}").into()),
    }
}

/// Settings for reaching a registry, and for sharing the CPUs, are the ones that pass.
fn changes_the_build(variable: &str) -> bool {
    let prefixes = [
        "CARGO_BUILD_",
        "CARGO_CFG_",
        "CARGO_FEATURE_",
        "CARGO_PROFILE_",
        "CARGO_TARGET_",
        "CARGO_UNSTABLE_",
        "CLIPPY_",
        "RUSTC_",
        "RUSTFLAGS",
        "SMOLTCP_",
        "VALGRIND_",
    ];
    variable != "CARGO_BUILD_JOBS" && prefixes.iter().any(|prefix| variable.starts_with(prefix))
}

fn flags(workspace: &Path, folder: &Path) -> Result<Vec<String>, Box<dyn Error>> {
    let mut flags = Vec::from(
        [
            "-Clinker=rust-lld",
            "-Clinker-flavor=ld.lld",
            "-Crelocation-model=pie",
            // LLVM takes any block of assembly for one instruction, and would copy graviola's
            // field arithmetic into every caller.
            "-Cllvm-args=-inline-asm-instr-cost=1000",
            // The default would look the function up with dlsym, and fall back to a file.
            "--cfg=getrandom_backend=\"linux_getrandom\"",
        ]
        .map(String::from),
    );

    // Panic locations hold paths. Where several prefixes match, the last one wins.
    let mut places = vec![(workspace.to_owned(), ".".into()), (folder.to_owned(), "target".into())];
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(env::home_dir()?.join(".cargo"))).ok_or("no Cargo home")?;
    // A registry's folder is named for its address, which differs for a mirror.
    for registry in fs::read_dir(home.join("registry/src")).into_iter().flatten() {
        places.push((registry?.path(), "crates".into()));
    }
    // With rust-src installed, rustc names its files in place of those that `std` was built from.
    let sources = Path::new(rustc("--print=sysroot")?.trim()).join("lib/rustlib/src/rust");
    let version = rustc("-vV")?;
    let commit = version.lines().find_map(|line| line.strip_prefix("commit-hash: "));
    places.push((sources, format!("/rustc/{}", commit.unwrap_or("unknown"))));

    places.sort_by_key(|(from, _)| (from.as_os_str().len(), from.clone()));
    for (from, to) in places {
        flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    }
    Ok(flags)
}

fn rustc(argument: &str) -> Result<String, Box<dyn Error>> {
    let program = env::var_os("RUSTC").unwrap_or_else(|| OsString::from("rustc"));
    Ok(String::from_utf8(Command::new(program).arg(argument).output()?.stdout)?)
}
