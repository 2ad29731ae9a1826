//! The network card's two queues. Every length that the device returns is checked.

use virtio_drivers::transport::{DeviceStatus, Transport};

use super::queue::{self, Direction, Queue};
use super::transport::Pci;
use crate::error::Fatal;
use crate::nic::{Driver, LARGEST_FRAME, LARGEST_MTU, LEAST_MTU};
use crate::pci_device::{PciDevice, PciId};
use crate::shared_pool::{SharedBuffer, SharedPool};

const USUAL_MTU: u16 = 1500;
/// The header before each frame. With no offloads it is all zeros, as the pool starts out.
const HEADER: usize = 12;
const BUFFER: usize = HEADER + LARGEST_FRAME;
const RECEIVE_BUFFERS: usize = 256;
const SEND_BUFFERS: usize = 128;

const HAS_MTU: u64 = 1 << 3;
const HAS_MAC: u64 = 1 << 5;
const VERSION_1: u64 = 1 << 32;
/// QEMU insists on this for a confidential guest.
const ACCESS_PLATFORM: u64 = 1 << 33;

/// The network card, with its buffers in the shared pool.
pub(crate) struct Net {
    transport: Pci,
    incoming: Queue<RECEIVE_BUFFERS>,
    outgoing: Queue<SEND_BUFFERS>,
    /// Send buffers that the device does not hold.
    idle: heapless::Vec<SharedBuffer, SEND_BUFFERS>,
    mac: [u8; 6],
    mtu: u16,
}

impl Net {
    /// What a transitional card and a modern one call themselves.
    pub(crate) const IDS: [PciId; 2] = [(0x1AF4, 0x1000), (0x1AF4, 0x1041)];

    /// Agrees on features with the card, and gives it buffers to receive into.
    pub(crate) fn start(card: &PciDevice, pool: &SharedPool) -> Result<Self, Fatal> {
        let mut transport = Pci::new(card)?;
        transport.set_status(DeviceStatus::empty());
        if !(0..10_000).any(|_| transport.get_status().is_empty()) {
            return Err(Fatal::NicRefusedSetUp);
        }
        let found = DeviceStatus::ACKNOWLEDGE | DeviceStatus::DRIVER;
        transport.set_status(found);
        let mut features =
            transport.read_device_features() & (HAS_MTU | HAS_MAC | VERSION_1 | ACCESS_PLATFORM);
        let offered = transport.read_config_space(10).ok().map(u16::from_le_bytes);
        let mtu = offered
            .filter(|mtu| features & HAS_MTU != 0 && (LEAST_MTU..=LARGEST_MTU).contains(mtu));
        if mtu.is_none() {
            features &= !HAS_MTU;
        }
        transport.write_driver_features(features);
        transport.set_status(found | DeviceStatus::FEATURES_OK);
        let accepted = transport.get_status().contains(DeviceStatus::FEATURES_OK);
        if !accepted || !features & (HAS_MAC | VERSION_1) != 0 {
            return Err(Fatal::NicRefusedSetUp);
        }
        let mac: [u8; 6] = transport.read_config_space(0).map_err(|_| Fatal::NicRefusedSetUp)?;

        let mut nic = Self {
            incoming: Queue::new(&mut transport, Direction::Receive)?,
            outgoing: Queue::new(&mut transport, Direction::Send)?,
            idle: (0..SEND_BUFFERS).map(|_| pool.buffer(BUFFER)).collect(),
            transport,
            mac,
            mtu: mtu.unwrap_or(USUAL_MTU),
        };
        (0..RECEIVE_BUFFERS).for_each(|_| nic.incoming.give(pool.buffer(BUFFER), BUFFER));
        nic.transport.finish_init();
        nic.notify();
        Ok(nic)
    }
}

impl Driver for Net {
    fn mac(&self) -> [u8; 6] {
        self.mac
    }

    fn mtu(&self) -> u16 {
        self.mtu
    }

    fn receive<'a>(
        &mut self,
        private: &'a mut [u8; LARGEST_FRAME],
    ) -> Result<Option<&'a [u8]>, Fatal> {
        let Some((buffer, length)) = self.incoming.take_back()? else { return Ok(None) };
        let frame = length.checked_sub(HEADER).and_then(|length| private.get_mut(..length));
        let frame = frame.ok_or(Fatal::NicFrameLength)?;
        buffer.read(HEADER, frame);
        self.incoming.give(buffer, BUFFER);
        Ok(Some(frame))
    }

    /// Takes sent buffers back at once, so that the few that are in the cache are used again.
    fn has_room(&mut self) -> Result<bool, Fatal> {
        while let Some((buffer, _)) = self.outgoing.take_back()? {
            assert!(self.idle.push(buffer).is_ok());
        }
        Ok(!self.idle.is_empty())
    }

    fn send(&mut self, frame: &[u8]) {
        let buffer = self.idle.pop().expect("there is room");
        buffer.write(HEADER, frame);
        self.outgoing.give(buffer, HEADER.saturating_add(frame.len()));
    }

    fn notify(&mut self) {
        self.outgoing.notify(&mut self.transport);
        self.incoming.notify(&mut self.transport);
    }

    fn halt_if_idle(&mut self, wants_room: bool, halt: &mut dyn FnMut()) -> Result<(), Fatal> {
        queue::halt_if_idle(&mut self.incoming, &mut self.outgoing, &self.idle, wants_room, halt);
        Ok(())
    }
}
