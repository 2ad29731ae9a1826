//! The client: its wheel and npm package, and its build for Linux.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anchorite_tests::{
    Project, Ran, anchorite, assert_has, conda_program, python_tool, repository,
};
use serde_json::{Value, json};

use crate::{laptop, patiently};

const LINUX: &str = "x86_64-unknown-linux-gnu";

#[test]
fn uvx_and_npx_serve_mcp_from_the_packages() {
    let scratch = tempfile::Builder::new().prefix("téléchargements ").tempdir().unwrap();
    let (home, program) = (scratch.path(), scratch.path().join("anchorite"));
    patiently(Command::new("strip").arg(anchorite()).arg("-o").arg(&program));
    serves_mcp_from_packages(&program, home);

    Ran::of(packing("aarch64-apple-darwin", &program, home), b"")
        .fails(1, &["is not a program for aarch64-apple-darwin"]);
    Ran::of(packing("aarch64-apple-ios", &program, home), b"").fails(1, &["help:", LINUX]);
}

#[test]
#[ignore = "slow"]
fn slow_the_client_for_linux_does_a_laptops_work_and_is_packed() {
    let program = built(LINUX, "debug/anchorite");
    laptop::works(|| Command::new(&program), 0o077);
    serves_mcp_from_packages(&program, tempfile::tempdir().unwrap().path());
}

#[test]
#[ignore = "slow"]
fn slow_an_old_processor_is_told_what_it_lacks_and_can_still_verify_an_export() {
    let project = Project::starter();
    let _booted = project.boot();
    project.write("log.jsonl", project.anchorite(&["audit", "export"]).ok());
    let on = |processor: &str, arguments: &[&str]| {
        let mut qemu = Command::new("qemu-x86_64");
        qemu.args(["-cpu", processor]).arg(built(LINUX, "debug/anchorite"));
        qemu.args(arguments).current_dir(&project.root);
        Ran::of(qemu, b"")
    };
    on("Nehalem", &["verify"]).fails(3, &["needs: aes, pclmulqdq, avx, avx2, bmi1, adx", "help:"]);
    on("Haswell", &["call", "echo"]).fails(3, &["needs: adx\n"]);
    on("Haswell", &["login"]).fails(3, &["needs: adx\n"]);
    on("Broadwell", &["verify"]).ok();
    on("Nehalem", &["audit", "verify", "log.jsonl"]).ok();
}

/// A file that `cargo xtask client --for-tests` makes.
pub fn built(target: &str, path: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name(target).join(path);
    assert!(path.exists(), "{} is missing; `cargo xtask test --full` builds it", path.display());
    path
}

/// The wheel and the npm package.
pub fn packages(target: &str, program: &Path, folder: &Path) -> [PathBuf; 2] {
    let paths = patiently(&mut packing(target, program, folder));
    Vec::from_iter(paths.lines().map(PathBuf::from)).try_into().unwrap()
}

fn packing(target: &str, program: &Path, folder: &Path) -> Command {
    let mut xtask = Command::new(env!("CARGO_BIN_EXE_xtask"));
    xtask.args(["client", target]).arg(folder).env("ANCHORITE", program);
    xtask
}

/// No installer is allowed a network, and each keeps its files in `home`.
fn serves_mcp_from_packages(program: &Path, home: &Path) {
    let [wheel, npm] = packages(LINUX, program, home);
    let project = Project::starter();
    let _booted = project.boot();
    let npx = conda_program("nodejs", "npx");
    let path = env::var_os("PATH").unwrap();
    let path = [npx.with_file_name("")].into_iter().chain(env::split_paths(&path));
    let path = env::join_paths(path).unwrap();
    let command = |words: &[&OsStr]| {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(&project.root);
        command.env_clear().env("HOME", home).env("PATH", &path);
        command
    };

    let (uvx, word) = (conda_program("uv", "uvx"), OsStr::new::<str>);
    let uvx = [uvx.as_ref(), word("--offline"), word("--from"), wheel.as_ref(), word("anchorite")];
    let npx = [
        npx.as_ref(),
        word("--offline"),
        word("--yes"),
        word("--package"),
        npm.as_ref(),
        word("anchorite"),
    ];
    for start in [&uvx[..], &npx] {
        let mut editor = command(&[python_tool("python").as_ref()]);
        editor
            .arg(repository().join("tests/python/client.py"))
            .arg("auto")
            .args(start)
            .arg("connect");
        let calls = json!([{ "name": "echo", "arguments": { "text": "héllo" } }]).to_string();
        let seen: Value = serde_json::from_str(&Ran::of(editor, calls.as_bytes()).ok()).unwrap();
        assert_has(seen["results"][0]["content"][0]["text"].as_str().unwrap(), &["héllo"]);

        let print = command(&[start, &[word("connect"), word("--print-config")]].concat());
        Ran::of(print, b"").fails(0, &["in the cache of npx or uvx"]);
    }

    let (pip, installed) = (python_tool("pip"), home.join("pip"));
    let mut pip = command(&[pip.as_ref(), word("install"), word("--no-index"), wheel.as_ref()]);
    patiently(pip.arg("--target").arg(&installed));
    let print = command(&[
        installed.join("bin/anchorite").as_ref(),
        word("connect"),
        word("--print-config"),
    ]);
    assert_eq!(Ran::of(print, b"").fails(0, &["mcpServers"]).err, "");

    let info = installed.join(concat!("anchorite-", env!("CARGO_PKG_VERSION"), ".dist-info"));
    patiently(Command::new("tar").arg("-xf").arg(npm).current_dir(home));
    for folder in [info.join("licenses"), home.join("package")] {
        let read = |name| fs::read_to_string(folder.join(name)).unwrap();
        assert_has(&read("THIRD-PARTY.txt"), &["graviola v", "aws-lc-sys v", "Mozilla Public"]);
        assert_has(&read("THIRD-PARTY-rust.html"), &["Rust"]);
        assert_has(&read("LICENSE-MIT"), &["Permission is hereby granted"]);
    }
}
