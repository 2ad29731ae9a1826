//! `cargo xtask dist`, packing the command under test.

use std::fs;
use std::os::unix::fs::{MetadataExt as _, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anchorite_tests::{Ran, anchorite, assert_has};
use serde_json::Value;

use crate::{Newcomer, patiently, unpack};

/// Two archives, made at different times by people with different habits.
pub static ARCHIVES: LazyLock<[PathBuf; 2]> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("archives");
    fs::create_dir_all(&folder).unwrap();
    // Most of the time would go into compressing its debugging information.
    patiently(Command::new("strip").arg(anchorite()).arg("-o").arg(folder.join("anchorite")));
    [("022", "UTC", "a"), ("077", "Pacific/Kiritimati", "dépôt b")].map(|(umask, zone, out)| {
        let mut dist = Command::new("sh");
        dist.args(["-c", "umask $1 && exec \"$0\" dist \"$2\"", env!("CARGO_BIN_EXE_xtask")]);
        dist.args([umask, out])
            .current_dir(&folder)
            .envs([("TZ", zone), ("ANCHORITE", "anchorite")]);
        patiently(&mut dist).lines().next_back().unwrap().into()
    })
});

#[test]
fn the_archive_does_not_depend_on_who_packed_it_or_when() {
    assert!(fs::read(&ARCHIVES[0]).unwrap() == fs::read(&ARCHIVES[1]).unwrap());
}

#[test]
fn unpacked_anywhere_it_runs_and_builds_on_its_own_firmware() {
    let scratch = tempfile::Builder::new().prefix("téléchargements ").tempdir().unwrap();
    let (prefix, link) = (unpack(&ARCHIVES[0], scratch.path()), scratch.path().join("anchorite"));
    symlink(prefix.join("bin/anchorite"), &link).unwrap();
    let (newcomer, firmware) =
        (Newcomer::with(link), prefix.join("share/anchorite/firmware/tdx.fd"));
    assert_has(&newcomer.runs_the_starter_project(), &[firmware.to_str().unwrap()]);
    newcomer.builds_our_image("snp");
    assert!(!newcomer.home.path().join(".cache/anchorite/firmware").exists());

    fs::write(&firmware, "something else").unwrap();
    let doctor = newcomer.anchorite(&["doctor"]);
    assert_has(&doctor.err, &["tdx.fd is not what was built"]);
    assert!(!doctor.out.contains("tdx.fd"), "{doctor:#?}");

    uses_its_engines_and_no_others(&newcomer, &prefix.join("share/anchorite/engines"));

    let read = |path| fs::read_to_string(prefix.join("share").join(path)).unwrap();
    let notices = ["\nwasmi v", "\nvirtio-drivers v", "\nclap v", "TianoCore", "Apache License"];
    assert_has(&read("doc/anchorite/THIRD-PARTY.txt"), &notices);
    let engines = ["Fabrice Bellard", "PYTHON SOFTWARE FOUNDATION", "SQLite", "wasi-libc"];
    assert_has(&read("doc/anchorite/THIRD-PARTY.txt"), &engines);
    assert_has(&read("doc/anchorite/LICENSE-MIT"), &["Permission"]);
    assert_has(&read("anchorite/deploy/systemd/anchorite-broker.service"), &["ExecStart"]);
    assert_has(&read("zsh/site-functions/_anchorite"), &["#compdef anchorite", "rollback"]);
    assert_has(&read("fish/vendor_completions.d/anchorite.fish"), &["complete -c", "rollback"]);

    let complete = ". share/bash-completion/completions/anchorite; COMP_WORDS=(anchorite cell ro) \
        COMP_CWORD=2; _anchorite anchorite ro cell; echo \"${COMPREPLY[@]}\"";
    let completed = patiently(Command::new("bash").args(["-c", complete]).current_dir(&prefix));
    assert_eq!(completed, "rollback\n");
}

/// The newcomer has no compiler and no Cargo here, so an engine can only come from the archive.
fn uses_its_engines_and_no_others(newcomer: &Newcomer, folder: &Path) {
    let build = || {
        let mut command = newcomer.command(&["engine", "build", "--json"]);
        command.env("PATH", newcomer.home.path());
        Ran::of(command, b"")
    };
    let built = build().fails(0, &[]).json();
    let files = Vec::from_iter(built["files"].as_array().unwrap().iter().flat_map(Value::as_str));
    assert_eq!(files.len(), fs::read_dir(folder).unwrap().count());
    assert!(files.iter().all(|file| Path::new(file).starts_with(folder)), "{files:?}");

    let [engine, record, ..] = files[..] else { panic!("{files:?}") };
    // Only root can give a file away.
    if chown(record, Some(fs::metadata(record).unwrap().uid() + 1), None).is_ok() {
        build().fails(3, &["is ignored: another user put it there", "apt-get install"]);
        chown(record, Some(fs::metadata(engine).unwrap().uid()), None).unwrap();
    }
    fs::write(engine, "something else").unwrap();
    build().fails(3, &["is ignored: it is not what was built", "apt-get install"]);
}
