//! A starter project in a scratch folder, and its test boots.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anchorite_client::{CellFile, Endpoint};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Background, Ran, Signal, anchorite, puppet, signal};

pub struct Project {
    pub root: PathBuf,
    variables: Vec<(&'static str, OsString)>,
    _scratch: TempDir,
}

/// A `run` that is serving.
pub struct Booted {
    pub run: Background,
    pub url: String,
    pub qemu_pid: u32,
    pub broker_pid: u32,
}

impl Project {
    /// Its path has a space, a comma and an accent, as people's do.
    pub fn starter() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().join("projet d'été, 2");
        let project = Self { root, variables: Vec::new(), _scratch: scratch };
        fs::create_dir(&project.root).unwrap();
        project.anchorite(&["init", "."]).ok();
        project
    }

    /// Every command gets this in its environment.
    pub fn with_variable(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(anchorite());
        command.args(arguments).current_dir(&self.root).env("ANCHORITE_ACCEL", "tcg");
        // Tests reach only their own servers, whatever proxy this machine has.
        command.env_remove("HTTPS_PROXY").env_remove("https_proxy");
        command.envs(self.variables.clone());
        command
    }

    pub fn anchorite(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.command(arguments), b"")
    }

    /// The `--json` output of a command that must succeed.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        let ran = self.anchorite(&[arguments, &["--json"]].concat());
        assert_eq!(ran.status, Some(0), "{ran:#?}");
        ran.json()
    }

    pub fn start(&self, arguments: &[&str]) -> Background {
        Background::start(self.command(arguments))
    }

    /// Each boot takes a port that is free, so that tests cannot reach each other's.
    #[track_caller]
    pub fn boot(&self) -> Booted {
        let mut run = self.start(&["run", "--json", "--port", "0"]);
        let serving = run.next_json();
        let url = serving["url"].as_str().unwrap_or_else(|| panic!("{serving}")).into();
        let [qemu_pid, broker_pid] = ["qemu_pid", "broker_pid"]
            .map(|name| serving[name].as_u64().unwrap().try_into().unwrap());
        Booted { run, url, qemu_pid, broker_pid }
    }

    pub fn call(&self, cell: &str, tool: &str, arguments: Value) -> Ran {
        Ran::of(
            self.command(&["call", tool, "-", "--cell", cell]),
            arguments.to_string().as_bytes(),
        )
    }

    /// Has the puppet follow a script.
    pub fn act(&self, cell: &str, script: &str) -> Ran {
        self.call(cell, "puppet", json!({ "script": script }))
    }

    pub fn start_acting(&self, cell: &str, script: &str) -> Background {
        self.start(&["call", "puppet", &json!({ "script": script }).to_string(), "--cell", cell])
    }

    /// Adds the puppet, with `grants` such as `fs.read=records`.
    pub fn add_puppet(&self, grants: &[&str]) {
        self.write("puppet.wasm", puppet());
        let mut add = vec!["tool", "add", "puppet", "puppet.wasm"];
        // Tests reach these limits, and boot it in small VMs.
        add.extend(["--fuel", "200000000", "--memory", "16"]);
        add.extend(grants.iter().flat_map(|grant| ["--allow", grant]));
        self.anchorite(&add).ok();
    }

    /// Makes a cell, and reads its file.
    pub fn new_cell(&self, name: &str) -> CellFile {
        CellFile::parse(
            &fs::read_to_string(self.json(&["cell", "new", name])["file"].as_str().unwrap())
                .unwrap(),
        )
        .unwrap()
    }

    pub fn endpoint(&self, booted: &Booted) -> Endpoint {
        let pins =
            anchorite_measurement::pins::Pins::parse(&self.read(".anchorite/test/pins.json"))
                .unwrap();
        Endpoint { url: booted.url.clone(), pins }
    }

    /// The records of an export that `audit verify` accepts.
    pub fn log(&self) -> Vec<Value> {
        let export = self.anchorite(&["audit", "export"]).ok();
        Ran::of(self.command(&["audit", "verify", "-"]), export.as_bytes()).ok();
        let lines = export.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        lines.filter_map(|line| line.get("entry").map(|entry| entry["record"].clone())).collect()
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.root.join(path), contents).unwrap();
    }

    #[track_caller]
    pub fn edit(&self, path: &str, old: &str, new: &str) {
        let text = self.read(path);
        assert!(text.contains(old), "{path} does not have {old:?}");
        self.write(path, text.replacen(old, new, 1));
    }

    pub fn append(&self, path: &str, text: &str) {
        self.write(path, self.read(path) + "\n" + text + "\n");
    }
}

impl Booted {
    /// Stops it as Ctrl-C does.
    pub fn stop(self) -> Ran {
        signal(self.run.pid(), Signal::INT);
        self.run.finish()
    }
}
