//! A project deployed on the platform model: measured, with its broker, and launched as on a real
//! SEV-SNP or TDX host.

use std::path::PathBuf;
use std::process::Command;

use anchorite_client::Endpoint;
use anchorite_measurement::pins::Pins;
use anchorite_model::vendor::{Amd, Aws, Intel, Service};
use anchorite_model::{Ram, TRICKS_VARIABLE, Trick, VENDOR_VARIABLE, Vendor};
use anchorite_wire::policy::Tee;
use serde_json::Value;

use crate::{Background, Project, Ran, Signal, anchorite, signal};

/// Files in the project's folder.
pub const PINS: &str = "pins.json";
pub const ROOT: &str = "root.pem";
const VENDOR: &str = "vendor.keys";

pub const INSTANCE: &str = "shop";

/// A project that is built for a TEE, and a host to launch it on.
pub struct Host {
    pub project: Project,
    pub tee: Tee,
    pub vendor: Vendor,
    /// Stands in for both vendors' services.
    pub service: Service,
}

/// A [`Host`], with pins for the project and a broker that knows [`INSTANCE`].
pub struct Deployment {
    pub host: Host,
    pub layout: String,
    pub broker: Background,
    /// As `tls://IP:PORT`.
    pub broker_url: String,
}

/// A `launch` that is serving.
pub struct Launched {
    pub launch: Background,
    pub url: String,
    /// The model's process id.
    pub pid: u32,
    /// Counts exits, changes the host's tricks, and shows what the host can read.
    pub ram: Ram,
}

/// The program that stands in for QEMU.
pub fn model() -> PathBuf {
    let programs = std::env::current_exe().unwrap();
    let folders = [programs, anchorite()];
    let folders = folders.iter().flat_map(|program| program.ancestors());
    let found = folders.map(|folder| folder.join("anchorite-model")).find(|path| path.is_file());
    found.expect("run the tests with `cargo xtask test`")
}

impl Host {
    pub fn new(project: Project, tee: Tee) -> Self {
        let vendor = match tee {
            Tee::Tdx => Vendor::Intel(Intel::generate()),
            Tee::Nitro => Vendor::Aws(Aws::generate()),
            _ => Vendor::Amd(Amd::generate()),
        };
        Self::of_vendor(project, tee, vendor)
    }

    pub fn of_vendor(project: Project, tee: Tee, vendor: Vendor) -> Self {
        vendor.save(&project.root.join(VENDOR)).unwrap();
        project.write(ROOT, vendor.root());
        let service = Service::start(vendor.documents()).unwrap();
        Self { project, tee, vendor, service }
    }

    /// Builds the project as it is now, and returns what `build --json` prints.
    pub fn build(&self) -> Value {
        self.project.json(&["build", "--tee", &self.tee.to_string()])
    }

    /// Builds the project as it is now, adds it to [`PINS`] with the vendor's root, and returns
    /// what `measure --json` prints.
    pub fn measure(&self) -> Value {
        let tee = self.tee.to_string();
        let pinning = ["--root", ROOT, "--instance", INSTANCE, "--add-to", PINS];
        self.project.json(&[&["measure", "--tee", &tee][..], &pinning].concat())
    }

    /// Gives a command the model as its QEMU, the stand-in as both vendors' services, and a cache of
    /// its own. That cache has no firmware, so `build` and `measure` are run through the project.
    pub fn prepare(&self, mut command: Command, tricks: &[Trick]) -> Command {
        let tricks: Vec<_> = tricks.iter().map(|trick| format!("{trick:?}")).collect();
        command
            .env("ANCHORITE_QEMU", model())
            .env(VENDOR_VARIABLE, self.project.root.join(VENDOR))
            .env(TRICKS_VARIABLE, tricks.join(","))
            .env("ANCHORITE_AMD_KDS", self.service.url())
            .env("ANCHORITE_INTEL_PCS", self.service.url())
            .env("ANCHORITE_GOOGLE_FIRMWARE", self.service.url())
            .env("ANCHORITE_NVIDIA_RIM", self.service.url())
            .env("ANCHORITE_NVIDIA_OCSP", self.service.url())
            .env("XDG_CACHE_HOME", self.project.root.join("cache"));
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.prepare(self.project.command(arguments), &[])
    }

    pub fn anchorite(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.command(arguments), b"")
    }
}

impl Deployment {
    pub fn starter(tee: Tee) -> Self {
        Self::of(Project::starter(), tee)
    }

    pub fn of(project: Project, tee: Tee) -> Self {
        Self::on(Host::new(project, tee))
    }

    pub fn on(host: Host) -> Self {
        let layout = host.measure()["layout"].as_str().unwrap().into();
        host.anchorite(&["broker", "init"]).ok();
        host.anchorite(&["instance", "add", INSTANCE]).ok();
        let arguments = ["broker", "--pins", PINS, "--listen", "127.0.0.1:0", "--json"];
        let mut broker = Background::start(host.command(&arguments));
        let listening = broker.next_json();
        let broker_url = listening["url"].as_str().unwrap_or_else(|| panic!("{listening}")).into();
        Self { host, layout, broker, broker_url }
    }

    /// `launch --json` on a free port, to which more arguments can be added.
    pub fn launch_command(&self, tricks: &[Trick]) -> Command {
        let mut command = self.host.project.command(&["launch", &self.layout, "--json"]);
        command.args(["--broker", &self.broker_url, "--instance", INSTANCE]);
        command.args(["--listen", "127.0.0.1:0"]);
        self.host.prepare(command, tricks)
    }

    #[track_caller]
    pub fn launch(&self, tricks: &[Trick]) -> Launched {
        Launched::of(self.launch_command(tricks))
    }

    /// A command that connects to `vm`, with [`PINS`].
    pub fn command(&self, vm: &Launched, arguments: &[&str]) -> Command {
        self.host.command(&[arguments, &["--url", &vm.url, "--pins", PINS]].concat())
    }

    pub fn anchorite(&self, vm: &Launched, arguments: &[&str]) -> Ran {
        Ran::of(self.command(vm, arguments), b"")
    }

    /// Makes a cell, and returns its file.
    #[track_caller]
    pub fn new_cell(&self, vm: &Launched, name: &str) -> String {
        let file = format!("{name}.cell.json");
        self.anchorite(vm, &["cell", "new", name, "--out", &file]).ok();
        file
    }

    /// The evidence carries its collateral, so a client in the test's process needs no service.
    pub fn endpoint(&self, vm: &Launched) -> Endpoint {
        Endpoint { url: vm.url.clone(), pins: Pins::parse(&self.host.project.read(PINS)).unwrap() }
    }
}

impl Launched {
    #[track_caller]
    pub fn of(command: Command) -> Self {
        let mut launch = Background::start(command);
        let serving = launch.next_json();
        let Some(url) = serving["url"].as_str() else { panic!("{serving} {:#?}", launch.finish()) };
        let pid = serving["qemu_pid"].as_u64().unwrap().try_into().unwrap();
        Self { launch, url: url.into(), pid, ram: Ram::of(pid).unwrap() }
    }

    /// Stops it as Ctrl-C does.
    pub fn stop(self) -> Ran {
        signal(self.launch.pid(), Signal::INT);
        self.launch.finish()
    }
}
