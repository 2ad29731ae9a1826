//! A parent instance of the model, on which a test plays the launcher itself.

use std::fs;
use std::io::{ErrorKind, Read as _, Write as _};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::Command;

use anchorite_image::{boot_file, enclave_image};
use anchorite_launcher::VSOCK_FOLDER_VARIABLE;
use anchorite_model::enclave::{CONSOLE_FILE, LOG_FILE, SETTINGS_VARIABLE, Settings};
use anchorite_model::vendor::Aws;
use anchorite_model::{VENDOR_VARIABLE, Vendor};
use anchorite_tests::cloud::qemu_named;
use anchorite_tests::tee::model;
use anchorite_tests::{PATIENCE, Ran, eventually, is_alive};
use serde_json::Value;
use tempfile::TempDir;

use crate::selftest::SELFTEST;

pub const CID: &str = "21";

// The kinds of message on the link.
pub const FRAME: u8 = 0;
pub const HINTS: u8 = 1;
const CONSOLE: u8 = 2;

/// The folder that stands in for the parent's vsock. Its enclaves end when it is removed.
pub struct Parent {
    pub settings: Settings,
    pub memory_mib: u32,
    folder: TempDir,
}

/// An enclave, and the launcher's end of its link.
pub struct Linked {
    pub pid: u32,
    pub link: UnixStream,
    console: String,
}

pub fn honest() -> Settings {
    Settings::new(qemu_named("qemu"))
}

/// The image of the kernel's self-test.
pub fn image(policy: &[u8]) -> Vec<u8> {
    enclave_image(&boot_file(&SELFTEST, policy).unwrap())
}

impl Parent {
    pub fn new(settings: Settings) -> Self {
        Self { settings, memory_mib: 128, folder: TempDir::new().unwrap() }
    }

    /// Gives `command` the model as its `nitro-cli`, and this parent's sockets as its vsock.
    pub fn prepare(&self, mut command: Command) -> Command {
        command.env("ANCHORITE_NITRO_CLI", model()).env(VSOCK_FOLDER_VARIABLE, self.folder.path());
        command.env(SETTINGS_VARIABLE, serde_json::to_string(&self.settings).unwrap());
        command
    }

    pub fn write(&self, name: &str, bytes: &[u8]) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::write(&path, bytes).unwrap();
        path
    }

    /// `nitro-cli run-enclave`, with nobody listening for the link.
    pub fn run_enclave(&self, image: &[u8]) -> Ran {
        let vendor = self.folder.path().join("vendor");
        Vendor::Aws(Aws::generate()).save(&vendor).unwrap();
        let mut command = self.prepare(Command::new(model()));
        command.args(["run-enclave", "--eif-path"]).arg(self.write("enclave.eif", image));
        command.args(["--enclave-cid", CID, "--cpu-count", "2"]);
        command.args(["--memory", &self.memory_mib.to_string()]).env(VENDOR_VARIABLE, vendor);
        Ran::of(command, b"")
    }

    /// Starts `image`, which must send its heartbeat, and returns the enclave's process.
    #[track_caller]
    pub fn start(&self, image: &[u8]) -> u32 {
        let ran = self.run_enclave(image);
        assert_eq!(ran.status, Some(0), "{ran:?}\n{}", self.output());
        let started: Value = serde_json::from_str(&ran.out).unwrap();
        started["ProcessID"].as_u64().unwrap().try_into().unwrap()
    }

    /// Starts `image`, and takes its connection.
    #[track_caller]
    pub fn link(&self, image: &[u8]) -> Linked {
        let listener = UnixListener::bind(self.folder.path().join(CID)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let pid = self.start(image);
        let link = eventually("the guest connects", || {
            let was_alive = is_alive(pid);
            let accepted = listener.accept();
            let is_early = accepted.as_ref().is_err_and(|it| it.kind() == ErrorKind::WouldBlock);
            assert!(was_alive || !is_early, "{}", self.output());
            Some(accepted.ok()?.0)
        });
        link.set_read_timeout(Some(PATIENCE)).unwrap();
        Linked { pid, link, console: String::new() }
    }

    /// Runs one of the self-test's tests, and returns its lines.
    #[track_caller]
    pub fn lines_of(&self, image: &[u8], test: &str) -> Vec<String> {
        let mut enclave = self.link(image);
        enclave.send(HINTS, test.as_bytes());
        enclave.lines_until_stopped()
    }

    /// The line with which an enclave stops before it has a link.
    #[track_caller]
    pub fn stop_on_serial_port(&self, image: &[u8]) -> String {
        self.run_enclave(image);
        self.last_words()
    }

    /// Waits for the guest to say on its serial port why it has stopped.
    #[track_caller]
    pub fn last_words(&self) -> String {
        eventually("the guest stops", || {
            let output = self.output();
            let (_, rest) = output.split_once("anchorite: stopped: ")?;
            Some(rest.split_once('\r')?.0.into())
        })
    }

    /// What the serial port, QEMU and the model have said.
    pub fn output(&self) -> String {
        let read = |name| fs::read_to_string(self.folder.path().join(name)).unwrap_or_default();
        read(CONSOLE_FILE) + &read(LOG_FILE)
    }
}

impl Linked {
    pub fn send(&mut self, kind: u8, body: &[u8]) {
        let header = (u32::from(kind) << 24 | u32::try_from(body.len()).unwrap()).to_be_bytes();
        self.link.write_all(&[&header, body].concat()).unwrap();
    }

    /// The next line of the console, without its prefix. Frames are skipped.
    #[track_caller]
    pub fn line(&mut self) -> String {
        while !self.console.contains('\n') {
            let mut header = [0; 4];
            self.link.read_exact(&mut header).expect("the link closes with no reason");
            let mut body = vec![0; u32::from_be_bytes(header) as usize & 0xFF_FFFF];
            self.link.read_exact(&mut body).unwrap();
            if header[0] == CONSOLE {
                self.console += str::from_utf8(&body).unwrap();
            }
        }
        let line = String::from_iter(self.console.drain(..=self.console.find('\n').unwrap()));
        line.trim_end().strip_prefix("anchorite: ").unwrap().into()
    }

    /// Reads up to the guest's last line, closes the link, and sees the enclave end by itself.
    #[track_caller]
    pub fn lines_until_stopped(mut self) -> Vec<String> {
        let mut lines = vec![self.line()];
        while !lines.last().unwrap().starts_with("stopped: ") {
            lines.push(self.line());
        }
        drop(self.link);
        eventually("the enclave ends", || (!is_alive(self.pid)).then_some(()));
        lines
    }
}
