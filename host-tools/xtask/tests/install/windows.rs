//! The client for Windows, under Wine.

use std::ffi::OsStr;
use std::fs;
use std::process::{Command, Stdio};

use anchorite_tests::{Project, Ran, assert_has};
use tempfile::TempDir;

use crate::client::{built, packages};
use crate::{laptop, patiently};

const WINDOWS: &str = "x86_64-pc-windows-gnu";

#[test]
#[ignore = "slow"]
fn slow_the_client_for_windows_does_a_laptops_work_from_its_wheel() {
    let wine = Wine::start();
    let downloads = tempfile::tempdir().unwrap();
    let [wheel, npm] = packages(WINDOWS, &built(WINDOWS, "debug/anchorite.exe"), downloads.path());
    assert_has(&patiently(Command::new("tar").arg("-tf").arg(npm)), &["bin/anchorite.exe"]);
    patiently(
        Command::new("python3").args(["-m", "zipfile", "-e"]).args([&wheel, downloads.path()]),
    );
    let program = concat!("anchorite-", env!("CARGO_PKG_VERSION"), ".data/scripts/anchorite.exe");
    let client = || {
        let mut client = wine.command("wine");
        client.arg(downloads.path().join(program));
        client
    };
    // Wine gives a file's group whatever an access list gives its user.
    laptop::works(client, 0o007);

    let project = Project::starter();
    let _booted = project.boot();
    project.json(&["cell", "new", "agent", "--out", "cells/agent"]);
    let run = |line: &str| {
        let mut client = client();
        client.args(line.split(' ')).current_dir(&project.root);
        Ran::of(client, b"")
    };
    let entry = run(r"connect --cell cells\agent --print-config vscode --json").json();
    let server = &entry["servers"]["anchorite"];
    let [command, cell] = [&server["command"], &server["args"][2]].map(|it| it.as_str().unwrap());
    assert!(command.starts_with(r"Z:\") && command.ends_with(r"\anchorite.exe"), "{command}");
    assert!(cell.starts_with(r"Z:\") && cell.ends_with(r"d'été, 2\cells\agent"), "{cell}");

    run(r#"call echo {"text":"a"} --cell job"#).ok();
    run("cell new JOB").fails(2, &["only in case"]);
}

/// An installation of Wine for one test, whose programs end with it.
struct Wine(TempDir);

impl Wine {
    fn start() -> Self {
        let wine = Self(tempfile::tempdir().unwrap());
        // Its services start now, or they would inherit the pipes of a command, and hold them open.
        assert!(wine.quietly("wineserver", "--persistent"));
        assert!(wine.quietly("wineboot", "--init"));
        let system = wine.0.path().join("drive_c/windows/system32/bcryptprimitives.dll");
        if !system.exists() {
            fs::copy(built(WINDOWS, "bcryptprimitives.dll"), system).unwrap();
        }
        wine
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env("WINEPREFIX", self.0.path()).env("WINEDEBUG", "-all").env("LC_ALL", "C.UTF-8");
        // Wine would fetch a .NET and a browser engine, and add to the user's menus.
        command
            .env("WINEDLLOVERRIDES", "mscoree,mshtml,winemenubuilder.exe=")
            .env_remove("DISPLAY");
        command
    }

    fn quietly(&self, program: &str, option: &str) -> bool {
        let mut command = self.command(program);
        command.arg(option).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command.status().is_ok_and(|status| status.success())
    }
}

impl Drop for Wine {
    fn drop(&mut self) {
        self.quietly("wineserver", "--kill");
    }
}
