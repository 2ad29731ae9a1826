//! Starts the devices of a Nitro enclave, which has no firmware, PCI or ACPI.

mod link;
mod tsc_rate;
mod unlinked;

use self::link::Link;
pub(crate) use self::unlinked::Unlinked;
use crate::apic::Apic;
use crate::boot_params::DevicePlace;
use crate::error::Fatal;
use crate::nic::Nic;
use crate::platform::Attester;
use crate::shared_pool::SharedPool;
use crate::virtio::{Nsm, Vsock};
use crate::{clock, console, ioapic};

/// What the main loop needs.
pub(crate) struct Enclave {
    pub apic: Apic,
    pub hints: Vec<u8>,
    pub nic: Nic,
    pub attester: Box<dyn Attester>,
}

impl Enclave {
    /// The link comes first, so that the launcher learns why any later step fails.
    pub(crate) fn start(places: &[DevicePlace], pool: &SharedPool) -> Result<Self, Fatal> {
        let vsock = Vsock::start(places, pool)?;
        let interrupt = vsock.interrupt();
        let link = Link::open(vsock)?;
        console::set_mirror(link);
        let hints = link.wait_for_hints()?;

        clock::start_at(tsc_rate::find(pool)?);
        let apic = Apic::start()?;
        ioapic::route(interrupt)?;
        let attester = Box::new(Nsm::start(places, pool)?);
        Ok(Self { apic, hints, nic: Nic::new(link)?, attester })
    }
}
