//! The main job from end to end, in a scratch folder, through the commands that a user types.

use std::fs;
use std::io::{BufRead as _, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context as _, Result, ensure};

pub fn run(anchorite: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let demo = Demo { anchorite, folder: scratch.path() };

    heading(
        "Make the starter project, and boot it: one binary under QEMU and OVMF, with no operating system.",
    );
    demo.expect(&["init", "."], 0, "starter project")?;
    let vm = demo.boot()?;

    heading(
        "Each call is verified, runs in a wasm sandbox, and is in the durable log before it is answered.",
    );
    demo.expect(&["call", "echo", r#"{"text": "hello"}"#], 0, "hello")?;
    demo.expect(&["call", "read_record", r#"{"id": "1"}"#], 0, "record 1")?;

    heading("That cell has read a CONFIDENTIAL record, so it can no longer post a PUBLIC note.");
    demo.expect(
        &["call", "post_note", r#"{"text": "what the record says"}"#],
        1,
        "read records/1",
    )?;

    heading("A new cell, which has read nothing, can.");
    demo.expect(
        &["call", "post_note", r#"{"text": "good morning"}"#, "--cell", "fresh"],
        0,
        "Posted note",
    )?;
    demo.expect(&["cell", "list"], 0, "CONFIDENTIAL")?;

    heading("Kill the VM. The log verifies offline, and a changed one does not.");
    drop(vm);
    println!("$ anchorite audit export > log.jsonl");
    let log = String::from_utf8(demo.command(&["audit", "export"]).output()?.stdout)?;
    fs::write(demo.folder.join("log.jsonl"), &log)?;
    demo.expect(&["audit", "verify", "log.jsonl"], 0, "intact")?;
    println!("$ sed s/write_down/read_up/ log.jsonl > changed.jsonl");
    fs::write(demo.folder.join("changed.jsonl"), log.replace("write_down", "read_up"))?;
    demo.expect(&["audit", "verify", "changed.jsonl"], 1, "was changed")?;

    scratch.close()?;
    heading(&format!(
        "Done, and cleaned up. To go on by yourself: {} init DIR",
        anchorite.display()
    ));
    Ok(())
}

struct Demo<'a> {
    anchorite: &'a Path,
    folder: &'a Path,
}

/// QEMU and the broker end with `run`.
struct Run(Child);

impl Demo<'_> {
    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.anchorite);
        command.args(arguments).current_dir(self.folder).stdin(Stdio::null());
        command
    }

    fn boot(&self) -> Result<Run> {
        println!("$ anchorite run &");
        let mut run = Run(self.command(&["run"]).stdout(Stdio::piped()).spawn()?);
        let output = run.0.stdout.as_mut().context("its output is piped")?;
        println!("{}", BufReader::new(output).lines().next().context("`anchorite run` stopped")??);
        Ok(run)
    }

    /// Shows a command and what it prints, and checks both that and its exit status.
    fn expect(&self, arguments: &[&str], status: i32, part: &str) -> Result<()> {
        let quote =
            |word: &&str| if word.contains(' ') { format!("'{word}'") } else { (*word).into() };
        println!("$ anchorite {}", Vec::from_iter(arguments.iter().map(quote)).join(" "));
        let output = self.command(arguments).output()?;
        let printed = String::from_utf8([output.stderr, output.stdout].concat())?;
        // `run` has given the warning about test boots already.
        printed
            .lines()
            .filter(|line| !line.starts_with("warning: this is a test boot"))
            .for_each(|line| println!("{line}"));
        ensure!(
            output.status.code() == Some(status) && printed.contains(part),
            "expected exit status {status} and {part:?}"
        );
        Ok(())
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn heading(text: &str) {
    println!("\n# {text}");
}
