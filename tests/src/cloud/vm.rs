//! VMs that boot from a disk, as a cloud starts them: with four vCPUs, a serial port and no launcher.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anchorite_image::Disk;
use anchorite_machine::console::{PREFIX, SERVING, STOPPED};
use anchorite_project::test_state::{INSTANCE, TestState};
use serde_json::json;
use tempfile::TempDir;

use super::network::CloudNetwork;
use crate::{Background, Project, Ran, eventually, repository};

/// The name by which the guest finds its broker.
pub const BROKER_NAME: &str = "broker.internal.test";

/// A network with a project's test broker on it, for VMs that have no TEE.
pub struct TestCloud<'a> {
    pub network: CloudNetwork,
    project: &'a Project,
    folder: TempDir,
    _broker: Background,
}

/// A VM, and its serial port. Dropping it ends the VM.
pub struct DiskVm(Background);

/// One of the QEMUs that `cargo xtask test` puts under `target`. That named `qemu` has vfio-user.
pub fn qemu_named(name: &str) -> PathBuf {
    let path = repository().join("target").join(name).join("bin/qemu-system-x86_64");
    assert!(path.exists(), "{} is missing; `cargo xtask test --full` makes it", path.display());
    path
}

/// `qemu` with the distribution's OVMF and `disk` on NVMe, and as yet no network card. A reset
/// starts the VM again, as in a cloud.
pub fn disk_qemu(qemu: &Path, machine: &str, disk: &Path) -> Command {
    let disk = disk.display().to_string().replace(',', ",,");
    let mut command = Command::new(qemu);
    command
        .args(["-machine", machine, "-accel", "tcg", "-cpu", "max,la57=off"])
        .args(["-smp", "4", "-m", "512"])
        .args(["-nodefaults", "-no-user-config", "-display", "none", "-serial", "stdio"])
        .args(["-drive", &format!("if=none,id=boot,format=raw,readonly=on,file={disk}")])
        .args(["-device", "nvme,drive=boot,serial=boot,bootindex=0"])
        .arg("-bios")
        .arg(anchorite_launcher::find_ovmf().unwrap());
    command
}

impl<'a> TestCloud<'a> {
    pub fn start(project: &'a Project) -> Self {
        TestState::of(&project.root).prepare().unwrap();
        let mut broker = project.start(&["test-broker"]);
        broker.send(&token());
        let address: std::net::SocketAddr = broker.next_line().trim().parse().unwrap();
        let network = CloudNetwork::start();
        network.add_server(BROKER_NAME, 7443, address.port());
        Self { network, project, folder: tempfile::tempdir().unwrap(), _broker: broker }
    }

    /// Hints that name the broker, and no proxy.
    pub fn hints(&self) -> String {
        let broker = format!("{BROKER_NAME}:7443");
        json!({ "broker": broker, "instance": INSTANCE, "token": token() }).to_string()
    }

    /// Writes a disk with a test boot of the project as it is now.
    pub fn disk(&self, hints: Option<&str>) -> PathBuf {
        let root = &self.project.root;
        let policy = anchorite_project::Project::load(root).unwrap().policy().unwrap();
        let policy = TestState::of(root).policy(policy).unwrap();
        let boot_file = anchorite_image::boot_file(anchorite_guest::ELF, &policy.encode()).unwrap();
        let path = self.folder.path().join("disk.raw");
        Disk::new(&boot_file, hints.map(str::as_bytes)).unwrap().save_raw(&path).unwrap();
        path
    }

    /// Starts a VM and waits until it serves. The project's commands then talk to it.
    #[track_caller]
    pub fn boot(&self, qemu: Command) -> DiskVm {
        let mut vm = DiskVm::start(qemu);
        vm.until_serving();
        fs::write(TestState::of(&self.project.root).path("serving"), self.network.url()).unwrap();
        vm
    }
}

impl DiskVm {
    pub fn start(qemu: Command) -> Self {
        Self(Background::start(qemu))
    }

    pub fn pid(&self) -> u32 {
        self.0.pid()
    }

    /// The guest's next line, without its prefix.
    #[track_caller]
    pub fn next_line(&mut self) -> String {
        loop {
            if let Some(line) = self.0.next_line().strip_prefix(PREFIX) {
                return line.trim_end().into();
            }
        }
    }

    /// Returns the lines before the one that says that it serves.
    #[track_caller]
    pub fn until_serving(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        loop {
            match self.next_line() {
                line if line == SERVING => return lines,
                line => lines.push(line),
            }
            assert!(!lines.iter().any(|line| line.starts_with(STOPPED)), "{lines:#?}");
        }
    }

    /// Waits for the guest to stop without having begun to serve meanwhile, and returns its reason.
    #[track_caller]
    pub fn until_stopped(&mut self) -> String {
        loop {
            let line = self.next_line();
            assert_ne!(line, SERVING);
            if let Some(reason) = line.strip_prefix(STOPPED) {
                return reason.into();
            }
        }
    }

    /// Waits for the VM to end by itself.
    #[track_caller]
    pub fn finish(mut self) -> Ran {
        eventually("the VM ends", || (!self.0.is_running()).then_some(()));
        self.0.finish()
    }
}

fn token() -> String {
    "07".repeat(32)
}
