//! What the command does with no VM, which is all that can be tested on macOS and Windows themselves.

use std::fs;
use std::path::Path;
use std::process::Command;

/// The exit status, and all that was printed.
fn anchorite(folder: &Path, line: &str) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_anchorite"));
    let ran = command.args(line.split(' ')).current_dir(folder).output().unwrap();
    (ran.status.code(), String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap())
}

#[test]
fn a_stored_export_verifies_with_either_line_ending_and_not_once_changed() {
    let folder = tempfile::tempdir().unwrap();
    let log = include_str!("../../../tests/stored/1/log.jsonl");
    let pins = include_str!("../../../tests/stored/1/pins.json");
    fs::write(folder.path().join("pins.json"), pins).unwrap();
    for (log, expected) in
        [(log.into(), 0), (log.replace('\n', "\r\n"), 0), (log.replace("echo", "ohce"), 1)]
    {
        fs::write(folder.path().join("log.jsonl"), log).unwrap();
        let (status, said) = anchorite(folder.path(), "audit verify log.jsonl --pins pins.json");
        assert_eq!(status, Some(expected), "{said}");
    }
}

#[test]
fn a_new_key_is_private_and_is_refused_once_everyone_may_read_it() {
    let folder = tempfile::tempdir().unwrap();
    for line in ["key new clés/a.key", "key show clés/a.key"] {
        let (status, said) = anchorite(folder.path(), line);
        assert_eq!(status, Some(0), "{said}");
    }
    let (program, arguments): (_, &[_]) = match cfg!(windows) {
        true => ("icacls", &["a.key", "/grant", "*S-1-1-0:R"]),
        false => ("chmod", &["o+r", "a.key"]),
    };
    let shared =
        Command::new(program).args(arguments).current_dir(folder.path().join("clés")).status();
    assert!(shared.unwrap().success());
    let (status, said) = anchorite(folder.path(), "key show clés/a.key");
    assert!(status == Some(2) && said.contains("other users have access"), "{said}");
}
