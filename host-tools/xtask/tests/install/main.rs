//! The ways to get the command: the release archive, the release's files, `cargo install`, and the client's packages.

mod archive;
mod client;
mod laptop;
mod release;
mod source;
mod windows;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anchorite_tests::{Background, Ran, Signal, anchorite, assert_has, signal};
use serde_json::Value;
use tempfile::TempDir;

/// Someone with an installed command, an empty home folder and no checkout.
struct Newcomer {
    program: PathBuf,
    home: TempDir,
}

impl Newcomer {
    fn with(program: PathBuf) -> Self {
        let newcomer = Self { program, home: tempfile::tempdir().unwrap() };
        fs::create_dir(newcomer.project()).unwrap();
        newcomer.anchorite(&["init", "."]).ok();
        newcomer
    }

    fn project(&self) -> PathBuf {
        self.home.path().join("my project")
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments).current_dir(self.project()).env_clear();
        command.env("HOME", self.home.path()).env("PATH", env::var_os("PATH").unwrap());
        command.env("ANCHORITE_ACCEL", "tcg");
        command
    }

    fn anchorite(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.command(arguments), b"")
    }

    /// Gives the command line of the QEMU that it ran in.
    fn runs_the_starter_project(&self) -> String {
        let mut run = Background::start(self.command(&["run", "--json"]));
        let serving = run.next_json();
        let qemu = serving["qemu_pid"].as_u64().unwrap_or_else(|| panic!("{serving}"));
        let qemu = fs::read_to_string(format!("/proc/{qemu}/cmdline")).unwrap();
        assert_has(&self.anchorite(&["call", "read_record", r#"{"id":"1"}"#]).ok(), &["record 1"]);
        self.anchorite(&["call", "post_note", r#"{"text":"x"}"#]).fails(1, &["CONFIDENTIAL"]);
        signal(run.pid(), Signal::INT);
        run.finish().ok();
        qemu
    }

    /// Checks that it builds the image that the command under test builds.
    fn builds_our_image(&self, tee: &str) {
        let build = ["build", "--json", "--tee", tee];
        let ours = patiently(Command::new(anchorite()).args(build).current_dir(self.project()));
        let ours: Value = serde_json::from_str(&ours).unwrap();
        assert_eq!(self.anchorite(&build).fails(0, &[]).json()["digest"], ours["digest"]);
    }
}

/// The output of a command that compiles, and so may take longer than the harness waits.
#[track_caller]
fn patiently(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Gives the folder that the archive holds.
fn unpack(archive: &Path, folder: &Path) -> PathBuf {
    let listed = patiently(Command::new("tar").arg("-xvf").arg(archive).current_dir(folder));
    folder.join(listed.lines().next().unwrap())
}
