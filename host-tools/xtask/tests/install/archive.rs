//! `cargo xtask dist`, packing the command under test.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anchorite_tests::{anchorite, assert_has};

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

    let read = |path| fs::read_to_string(prefix.join("share").join(path)).unwrap();
    let notices = ["\nwasmi v", "\nvirtio-drivers v", "\nclap v", "TianoCore", "Apache License"];
    assert_has(&read("doc/anchorite/THIRD-PARTY.txt"), &notices);
    assert_has(&read("doc/anchorite/LICENSE-MIT"), &["Permission"]);
    assert_has(&read("anchorite/deploy/systemd/anchorite-broker.service"), &["ExecStart"]);
    assert_has(&read("zsh/site-functions/_anchorite"), &["#compdef anchorite", "rollback"]);
    assert_has(&read("fish/vendor_completions.d/anchorite.fish"), &["complete -c", "rollback"]);

    let complete = ". share/bash-completion/completions/anchorite; COMP_WORDS=(anchorite cell ro) \
        COMP_CWORD=2; _anchorite anchorite ro cell; echo \"${COMPREPLY[@]}\"";
    let completed = patiently(Command::new("bash").args(["-c", complete]).current_dir(&prefix));
    assert_eq!(completed, "rollback\n");
}
