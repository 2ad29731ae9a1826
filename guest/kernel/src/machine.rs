//! The [`Machine`] that the application sees, and the loop that drives it.

use std::cell::RefCell;
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use anchorite_machine::{Hardware, Machine, Report, Runtime, Stop, Stream, Task};

use crate::apic::Apic;
use crate::error::Fatal;
use crate::firmware::boot_disk;
use crate::gvnic::Gvnic;
use crate::network::NetworkInterface;
use crate::nic::Nic;
use crate::pci_device::PciDevice;
use crate::platform::{Attester, platform};
use crate::shared_pool::SharedPool;
use crate::{chipset, clock, console, entropy, evidence, executor, fw_cfg, heap, image, virtio};

/// What a binary exports as `APPLICATION`. The VM stops with the reason that it returns.
pub type Application = fn(Rc<dyn Machine>) -> Task<'static, Stop>;

/// How long to poll for a frame before halting. Waking from a halt costs exits to the host, and
/// a broker nearby answers within this.
const POLL_BEFORE_HALT: Duration = Duration::from_millis(1);

/// Room for what the kernel allocates as it goes: tasks, timers and tables.
const KERNEL_RESERVE: usize = 1 << 20;

unsafe extern "Rust" {
    safe static APPLICATION: Application;
}

/// Starts the devices of a PC, and then the application.
pub(crate) fn run(pool: &SharedPool) -> Result<Infallible, Fatal> {
    if boot_disk::is_present() {
        chipset::switch_off_on_stop();
    }
    clock::start()?;
    let apic = Apic::start()?;
    let hints = boot_disk::hints().unwrap_or_else(fw_cfg::hints)?;
    let nic = pci_nic(pool)?;
    let attester = platform().attester(pool);
    let network = NetworkInterface::start(nic);
    if boot_disk::is_present() {
        executor::spawn(Box::pin(network.announce()));
    }
    serve(apic, hints, network, attester)
}

/// Starts the application, and then runs the main loop: frames in, tasks, frames out.
pub(crate) fn serve(
    mut apic: Apic,
    hints: Vec<u8>,
    network: &'static NetworkInterface,
    attester: Option<Box<dyn Attester>>,
) -> Result<Infallible, Fatal> {
    let attester = attester.map(RefCell::new);
    let application = APPLICATION(Rc::new(Kernel { hints, network, attester }));
    executor::spawn(Box::pin(async {
        let stop = application.await;
        console::stop_with(stop.cause, &stop)
    }));

    let mut busy_at = Duration::ZERO;
    loop {
        let now = clock::uptime();
        let received = network.receive(now)?;
        let next_sleeper = executor::wake_sleepers(now);
        let ran = executor::any_ready();
        executor::run_round();
        let now = if ran { clock::uptime() } else { now };
        let next_packet = network.transmit(now);
        if ran || received {
            busy_at = now;
        } else if now >= busy_at.saturating_add(POLL_BEFORE_HALT) && !executor::any_ready() {
            network.halt_if_idle(|| apic.halt(now, next_sleeper.min(next_packet)))?;
        }
    }
}

/// Starts the first network card on the PCI bus that has a driver.
fn pci_nic(pool: &SharedPool) -> Result<Nic, Fatal> {
    // Only a cloud has a gVNIC, so a TEE's host that starts our own firmware gets no access to that driver.
    let takes_gvnic = boot_disk::is_present() || platform().hardware().is_none();
    match PciDevice::find(|id| (takes_gvnic && id == Gvnic::ID) || virtio::Net::IDS.contains(&id)) {
        Some(card) if card.id == Gvnic::ID => Nic::new(Gvnic::start(&card, pool)?),
        Some(card) => Nic::new(virtio::Net::start(&card, pool)?),
        None => Err(Fatal::NoNic),
    }
}

struct Kernel {
    hints: Vec<u8>,
    network: &'static NetworkInterface,
    attester: Option<RefCell<Box<dyn Attester>>>,
}

impl Runtime for Kernel {
    fn spawn(&self, task: Task<'static>) {
        executor::spawn(task);
    }

    fn uptime(&self) -> Duration {
        clock::uptime()
    }

    fn sleep(&self, duration: Duration) -> Task<'static> {
        Box::pin(executor::Sleep::new(duration))
    }

    fn random(&self, bytes: &mut [u8]) {
        entropy::fill(bytes);
    }
}

impl Machine for Kernel {
    fn policy(&self) -> &'static [u8] {
        image::policy()
    }

    fn hardware(&self) -> Option<Hardware> {
        platform().hardware()
    }

    fn report(&self, data: [u8; 64]) -> Task<'_, io::Result<Report>> {
        Box::pin(async move {
            evidence::report(self.attester.as_ref().ok_or(io::ErrorKind::Unsupported)?, data).await
        })
    }

    fn hints(&self) -> &[u8] {
        &self.hints
    }

    fn accept(&self) -> Task<'_, Box<dyn Stream>> {
        Box::pin(self.network.accept())
    }

    fn resolve<'a>(&'a self, name: &'a str) -> Task<'a, io::Result<Vec<Ipv4Addr>>> {
        Box::pin(self.network.resolve(name))
    }

    fn connect(&self, address: SocketAddr) -> Task<'_, io::Result<Box<dyn Stream>>> {
        Box::pin(self.network.connect(address))
    }

    fn connection_limit(&self) -> usize {
        self.network.connection_limit()
    }

    fn free_memory(&self) -> usize {
        heap::free_bytes().saturating_sub(self.network.reserve().saturating_add(KERNEL_RESERVE))
    }

    fn say(&self, line: &str) {
        console::say(line);
    }
}
