//! The workflows: actionlint reads them, and the release script runs with a key in place of Sigstore's services.

use std::process::Command;
use std::{env, fs};

use anchorite_tests::{Ran, anchorite, assert_has, conda_program, repository};
use serde_json::Value;

use crate::archive::ARCHIVES;
use crate::{patiently, unpack};

#[test]
fn actionlint_accepts_the_workflows() {
    let actionlint = conda_program("actionlint", "actionlint");
    let lint = |workflow: &str| {
        let mut command = Command::new(&actionlint);
        command.arg("-");
        Ran::of(command, workflow.as_bytes())
    };
    let toolchain = fs::read_to_string(repository().join("rust-toolchain.toml")).unwrap();
    let image = format!(": rust:{}-", toolchain.split('"').nth(1).unwrap());
    let workflows = fs::read_dir(repository().join(".github/workflows")).unwrap();
    let workflows = Vec::from_iter(workflows.map(|file| file.unwrap().path()));
    assert!(!workflows.is_empty());
    for path in workflows {
        let workflow = fs::read_to_string(&path).unwrap();
        lint(&workflow).ok();
        lint(&workflow.replace("runs-on:", "rnus-on:")).fails(1, &["rnus-on"]);
        // Without a version, rustup installs that of the toolchain file.
        let has_toolchain =
            workflow.contains(&image) || workflow.contains("rustup toolchain install\n");
        assert!(has_toolchain, "{path:?} does not use the project's Rust");
        for line in workflow.lines().filter(|line| line.contains("uses: ")) {
            let commit = line.split(['@', '#']).nth(1).unwrap_or_default().trim();
            let is_pinned = commit.len() == 40 && commit.bytes().all(|it| it.is_ascii_hexdigit());
            assert!(is_pinned, "{path:?} does not pin an action to a commit: {line}");
        }
    }
}

#[test]
fn only_equal_archives_are_signed_and_the_pins_follow_from_what_is_published() {
    let cosign = conda_program("cosign", "cosign");
    let scratch = tempfile::tempdir().unwrap();
    let here = scratch.path();
    let command = |program: &std::path::Path| {
        let (mut command, folder) = (Command::new(program), here.display());
        let path = format!("{}:{}", cosign.parent().unwrap().display(), env::var("PATH").unwrap());
        command.current_dir(here).env_clear().env("HOME", here).env("PATH", path);
        let offline = "--use-signing-config=false --tlog-upload=false";
        command.env("SIGN", format!("--key {folder}/cosign.key {offline}"));
        command.env("SIGNER", format!("--key {folder}/cosign.pub")).env("COSIGN_PASSWORD", "");
        command
    };
    patiently(command(&cosign).arg("generate-key-pair"));
    let script = repository().join(".github/release.sh");

    let mut unequal = command(&script);
    unequal.arg("out").arg(&ARCHIVES[0]).arg("cosign.pub");
    Ran::of(unequal, b"").fails(1, &["differ"]);
    assert!(!here.join("out").exists());

    patiently(command(&script).arg("out").args(&*ARCHIVES));
    let sums = patiently(
        Command::new("sha256sum").args(["-c", "SHA256SUMS"]).current_dir(here.join("out")),
    );
    assert_has(&sums, &["x86_64-linux.tar.gz: OK", "pins-snp.json: OK", "reference.tar.gz: OK"]);
    assert!(here.join("out/SHA256SUMS.sigstore.json").exists());

    let reference = unpack(&here.join("out/reference.tar.gz"), here);
    assert!(!reference.join(".anchorite").exists());
    for (tee, releases) in [("snp", 3), ("tdx", 1)] {
        let published = fs::read(here.join(format!("out/pins-{tee}.json"))).unwrap();
        let published: Value = serde_json::from_slice(&published).unwrap();
        let published = published["releases"].as_array().unwrap();
        let mut measure = Command::new(anchorite());
        measure.args(["measure", "--json", "--tee", tee]).current_dir(&reference);
        let ours = Ran::of(measure, b"").json();
        assert!(published.len() == releases && published.contains(&ours["pins"]["releases"][0]));
    }
}
