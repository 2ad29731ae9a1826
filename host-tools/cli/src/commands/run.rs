//! `run`: the test boot, with its local broker.

mod following;
mod image;
mod stamps;
mod watcher;

use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anchorite_client::{Endpoint, Principal};
use anchorite_image::{BOOT_FILE_NAME, Disk};
use anchorite_launcher::{
    Accelerator, BROKER_IN_GUEST, Ending, PROXY_IN_GUEST, Supervisor, TestBoot,
};
use anchorite_machine::{StopCause, system};
use anchorite_measurement::launch::Cloud;
use anchorite_measurement::pins::Pins;
use anchorite_project::test_state::{INSTANCE, TestState};
use anchorite_project::{Project, files};
use anchorite_wire::attestation::Hints;
use anchorite_wire::fixed::Hex;
use anchorite_wire::keys::Secret;
use anyhow::Result;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use self::image::TestImage;
use self::watcher::Watcher;
use super::data::seed;
use super::launch::serving::{failure, supervise, until_signal};
use super::{firmware, test_broker};
use crate::output::{Failure, Output, Status, note};
use crate::target::{SERVING, warn};

/// How long a boot may take. Most of a long one is spent reading the log again.
const BOOT_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Run {
    /// The port to serve on; 0 takes any [default: the one used last if it is free, else any]
    #[arg(long)]
    port: Option<u16>,
    /// The address to serve on
    #[arg(long, default_value_t = Ipv4Addr::LOCALHOST.into(), value_name = "IP")]
    bind: IpAddr,
    /// Start with no cells, data or log. What there was is moved aside, not deleted
    #[arg(long)]
    fresh: bool,
    /// Boot from a disk as this provider, gcp or other, would: on stock OVMF, with four vCPUs
    #[arg(long, value_name = "NAME")]
    cloud: Option<Cloud>,
    /// When the project or a tool's files change, build and sign the tool, and boot again
    #[arg(long)]
    watch: bool,
    /// The key with which --watch signs [default: .anchorite/keys/signer.key]
    #[arg(long, value_name = "FILE", requires = "watch")]
    key: Option<PathBuf>,
}

/// The processes of a test boot. Dropping it ends them.
struct Running {
    supervisor: Supervisor,
    broker: test_broker::Process,
}

impl Run {
    pub async fn run(self, output: Output) -> Result<()> {
        let project = Project::here()?;
        let state = TestState::of(&project.root);
        let _lock = state.lock()?;
        _ = fs::remove_file(state.path(SERVING));
        let result = until_signal(self.serve(project, &state, output)).await;
        _ = fs::remove_file(state.path(SERVING));
        result
    }

    async fn serve(&self, project: Project, state: &TestState, output: Output) -> Result<()> {
        let started = Instant::now();
        let mut watcher = self.watch.then(|| Watcher::new(self.key.clone()));
        let project = match &mut watcher {
            Some(watcher) => watcher.update().await?,
            None => project,
        };
        let policy = project.policy()?;
        if let Some(old) = self.fresh.then(|| state.set_aside()).transpose()?.flatten() {
            note(format_args!("moved the earlier state to {}", old.display()));
        }
        state.prepare()?;
        let image = TestImage::write(project, policy, state, started)?;
        let mut running = self.boot(&image, self.port, state, output).await?;
        match watcher {
            Some(watcher) => self.follow(watcher, running, image, state, output).await,
            None => Err(running.until_ended(state).await),
        }
    }

    /// Starts the broker and the VM, and says where they serve.
    async fn boot(
        &self,
        TestImage { project, policy, memory_mib, started }: &TestImage,
        port: Option<u16>,
        state: &TestState,
        output: Output,
    ) -> Result<Running> {
        let (mut running, accelerator) =
            self.start(state, port, *memory_mib, anchorite_image::hosts(policy))?;
        let late = || Failure::new(Status::Unreachable, "the VM did not start serving in time");
        tokio::time::timeout(BOOT_TIMEOUT, running.until_serving(state))
            .await
            .map_err(|_| late())??;

        let vm = running.supervisor.vm();
        let endpoint = Endpoint { url: vm.url(), pins: Pins::test_boot(policy.broker) };
        let mut owner = Principal::connect(&endpoint, state.owner_key()?).await?;
        seed::plant(project, state, &mut owner).await?;
        files::write_private(&state.path("pins.json"), endpoint.pins.to_json())?;
        files::write_private(&state.path("port"), vm.address().port().to_string())?;
        files::write_private(&state.path(SERVING), &endpoint.url)?;

        warn(&endpoint.pins);
        let how = match accelerator {
            Accelerator::Kvm => "under KVM".into(),
            Accelerator::Tcg { reason } => format!("under emulation ({reason})"),
        };
        let text = format!(
            "Serving at {} after {:.1?}, {how}. Ctrl-C stops it.",
            endpoint.url,
            started.elapsed()
        );
        let fields = json!({
            "url": endpoint.url,
            "qemu_pid": vm.pid(),
            "broker_pid": running.broker.child.id(),
            "pins": std::path::absolute(state.path("pins.json"))?.to_string_lossy(),
        });
        output.report(fields, text)?;
        Ok(running)
    }

    fn start(
        &self,
        state: &TestState,
        port: Option<u16>,
        memory_mib: u32,
        hosts: Vec<String>,
    ) -> Result<(Running, Accelerator)> {
        let token = Secret(Hex(system::random()?));
        let broker = test_broker::Process::start(&token)?;
        let hints = serde_json::to_vec(&Hints {
            broker: BROKER_IN_GUEST.into(),
            instance: INSTANCE.into(),
            token: Some(token),
            proxy: Some(PROXY_IN_GUEST.into()),
        })?;
        // Cell files hold the URL, so they go on working if the port stays.
        let last_port = || files::read_text(&state.path("port")).ok()?.parse().ok();
        let listen = SocketAddr::new(self.bind, port.or_else(last_port).unwrap_or(0));
        let firmware = match self.cloud {
            Some(_) => anchorite_launcher::find_ovmf()?,
            None => firmware::for_test_boot()?,
        };
        let mut boot = TestBoot {
            boot_file: state.path(BOOT_FILE_NAME),
            firmware: Some(firmware.clone()),
            hints,
            memory_mib,
            listen,
            broker: broker.address,
        };
        let accelerator =
            anchorite_launcher::accelerator(&anchorite_launcher::find_qemu()?, &firmware)?;
        let disk = self.cloud.map(|_| write_disk(state, &boot)).transpose()?;
        let start = |boot: &TestBoot| match &disk {
            Some((disk, boot_bytes)) => {
                let disk = disk.try_clone().map_err(anchorite_launcher::Error::Start)?;
                boot.start_from_disk(&accelerator, hosts.clone(), disk, *boot_bytes)
            }
            None => boot.start_reaching(&accelerator, hosts.clone()),
        };
        let vm = match start(&boot) {
            Err(anchorite_launcher::Error::Listen { .. }) if port.is_none() => {
                boot.listen.set_port(0);
                start(&boot)?
            }
            other => other?,
        };
        Ok((Running { supervisor: supervise(vm), broker }, accelerator))
    }
}

impl Running {
    async fn until_serving(&mut self, state: &TestState) -> Result<()> {
        tokio::select! {
            serving = self.supervisor.until_serving() => serving.map_err(|ending| explain(&ending, state)),
            error = ended(&mut self.broker) => Err(error?),
        }
    }

    async fn until_ended(&mut self, state: &TestState) -> anyhow::Error {
        tokio::select! {
            ending = self.supervisor.until_ended() => explain(&ending, state),
            error = ended(&mut self.broker) => error.unwrap_or_else(|error| error),
        }
    }
}

/// A disk with the boot file and the hints, and that file's size. The disk keeps no name, since the
/// hints hold the launch's token.
fn write_disk(state: &TestState, boot: &TestBoot) -> Result<(File, u64)> {
    let boot_file = fs::read(&boot.boot_file)?;
    let path = state.path("disk.raw");
    Disk::new(&boot_file, Some(&boot.hints))?.save_raw(&path)?;
    let disk = File::open(&path)?;
    fs::remove_file(&path)?;
    Ok((disk, boot_file.len() as u64))
}

/// Waits for the broker to end, and says how it did.
async fn ended(broker: &mut test_broker::Process) -> Result<anyhow::Error> {
    let mut child_ended = signal(SignalKind::child())?;
    loop {
        if let Some(status) = broker.child.try_wait()? {
            let message = format!("the broker has stopped ({status})");
            return Ok(Failure::new(Status::Unreachable, message).into());
        }
        child_ended.recv().await;
    }
}

/// Adds what to do about it. A test boot's own broker refuses it only after `instance stop`, or for
/// what that broker has stored.
fn explain(ending: &Ending, state: &TestState) -> anyhow::Error {
    let cause = if let Ending::Stopped(stop) = ending { Some(stop.cause) } else { None };
    let stopped_by_owner = || Some(state.home().ok()?.status(INSTANCE).ok()?.stopped);
    let help = match cause {
        Some(StopCause::BrokerRefused) if stopped_by_owner() == Some(true) => {
            "\n  help: for a test boot, `anchorite run` is enough"
        }
        Some(StopCause::BrokerRefused | StopCause::StoredState) => {
            "\n  help: undo the change, or set the test state aside with `anchorite run --fresh`"
        }
        _ => "",
    };
    failure(ending, help).into()
}
