//! Watches QEMU's virtio network card: it must be given only shared memory, and it can lie.

use crate::host::{self, Result};
use crate::machine::{peek, poke, read_port, write_port};
use crate::mailbox::Trick;
use crate::pages::Pages;

pub const CONFIGURATION_ADDRESS: u16 = 0xCF8;
pub const CONFIGURATION_DATA: u16 = 0xCFC;

#[derive(Clone, Copy)]
pub struct Place {
    /// As written to the address port.
    function: u64,
    /// The BAR in which QEMU puts all virtio structures.
    registers: u64,
}

impl Place {
    pub fn find() -> Option<Self> {
        const VIRTIO_NETWORK: u64 = 0x1041_1AF4;
        let read = |address| {
            write_port(CONFIGURATION_ADDRESS, 4, address);
            read_port(CONFIGURATION_DATA, 4)
        };
        let mut functions = (0..16 * 256).map(|index| 1 << 31 | index << 8);
        let function = functions.find(|&function| read(function) == VIRTIO_NETWORK)?;
        Some(Self {
            function,
            registers: read(function + 0x24) << 32 | read(function + 0x20) & !15,
        })
    }
}

pub struct Card {
    place: Place,
    /// For receiving, and for sending.
    queues: [Option<Queue>; 2],
    stalled: bool,
    /// How many frames had been received when the guest last halted.
    received: u16,
}

impl Card {
    pub fn new(place: Place) -> Self {
        const MEMORY_SPACE: u64 = 2;
        // An earlier start of the guest may have set the card up.
        write_port(CONFIGURATION_ADDRESS, 4, place.function + 4);
        if read_port(CONFIGURATION_DATA, 2) & MEMORY_SPACE != 0 {
            poke(place.registers + STATUS, 0_u8);
        }
        Self { place, queues: [None; 2], stalled: false, received: 0 }
    }

    /// What the guest gets for a word of PCI configuration space.
    pub fn configuration(&self, value: u64) -> u64 {
        const LAST_CAPABILITY: u64 = 0x40;
        const ITS_BAR: u64 = 0x44;
        const ITS_LENGTH: u64 = 0x4C;
        match read_port(CONFIGURATION_ADDRESS, 4) ^ self.place.function {
            LAST_CAPABILITY if host::plays(Trick::CapabilityLoop) => value | LAST_CAPABILITY << 8,
            ITS_BAR if host::plays(Trick::WrongBar) => 7,
            ITS_LENGTH if host::plays(Trick::ShortRegisters) => 24,
            _ => value,
        }
    }

    /// What the guest gets for a register.
    pub fn read(&self, address: u64, value: u64) -> u64 {
        const FEATURES_OK: u64 = 8;
        const HAS_MTU: u64 = 1 << 3;
        match address.wrapping_sub(self.place.registers) {
            STATUS if host::plays(Trick::RefusedFeatures) => value & !FEATURES_OK,
            STATUS if host::plays(Trick::EndlessReset) => value | 1,
            QUEUE_SIZE if host::plays(Trick::SmallQueue) => 3,
            QUEUE_DOORBELL if host::plays(Trick::WrongDoorbell) => 0xFFFF,
            MAC if host::plays(Trick::MulticastAddress) => value | 1,
            DEVICE_FEATURES if host::plays(Trick::HugeMtu) => value | HAS_MTU,
            MTU..0x200C if host::plays(Trick::HugeMtu) => 0xFF,
            _ => value,
        }
    }

    /// Checks a write to a register, and says whether to pass it on.
    pub fn write(&mut self, pages: &Pages, address: u64, value: u64) -> Result<bool> {
        let registers = self.place.registers;
        match address.wrapping_sub(registers) {
            STATUS if value == 0 => self.queues = [None; 2],
            QUEUE_ENABLE => {
                let index = peek::<u16>(registers + QUEUE_SELECT);
                if let Some(queue) = self.queues.get_mut(usize::from(index)) {
                    *queue = Some(Queue::selected(pages, registers)?);
                }
            }
            DOORBELLS..0x4000 => {
                self.check_buffers(pages)?;
                let stalled = host::plays(Trick::StalledCard);
                self.stalled |= stalled;
                return Ok(!stalled);
            }
            _ => {}
        }
        Ok(true)
    }

    /// Runs when the guest halts, and says whether to wake it.
    pub fn at_halt(&mut self, pages: &Pages) -> Result<bool> {
        // The card also takes buffers for which it asked not to be notified.
        self.check_buffers(pages)?;
        if self.stalled && !host::wants(Trick::StalledCard) {
            self.stalled = false;
            (0..2).for_each(|at| poke(self.place.registers + DOORBELLS + 4 * at, at as u16));
        }
        let [Some(incoming), Some(outgoing)] = self.queues else { return Ok(false) };
        self.received = peek(incoming.used + 2);
        let slot = u64::from(self.received % incoming.size);
        let next = u32::from(peek::<u16>(incoming.available + 4 + 2 * slot));
        if host::plays(Trick::WrongBufferId) {
            incoming.give_back([incoming.size.into(), 64]);
        } else if host::plays(Trick::WrongFrameLength) {
            incoming.give_back([next, 1 << 30]);
        } else if host::plays(Trick::ShortFrameLength) {
            incoming.give_back([next, 5]);
        } else if host::plays(Trick::UnsentBufferId) {
            // The guest uses this one last of all. It looks at this queue when it next sends.
            outgoing.give_back([u32::from(outgoing.size) - 1, 0]);
            return Ok(false);
        } else if host::plays(Trick::RunawayIndex) {
            poke(outgoing.used + 2, peek::<u16>(outgoing.used + 2).wrapping_add(0x4000));
            return Ok(false);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Meddles with the frames that came during a halt, in ways that leave their checksums right.
    pub fn after_halt(&self) {
        const TCP_PORT: u64 = 12 + 14 + 20 + 2;
        const WITH_DATA: u32 = 100;
        let Some(queue) = self.queues[0] else { return };
        for count in 0..peek::<u16>(queue.used + 2).wrapping_sub(self.received) {
            let element = queue.element(self.received.wrapping_add(count));
            let [id, length]: [u32; 2] = peek(element);
            let descriptor = queue.descriptors + 16 * u64::from(id);
            let buffer: u64 = peek(descriptor);
            let for_server = peek::<u16>(buffer + TCP_PORT) == 443_u16.to_be();
            if for_server && length > WITH_DATA && host::plays(Trick::AlteredFrames) {
                let end = buffer + u64::from(length) - 4;
                let [a, b, c, d]: [u8; 4] = peek(end);
                poke(end, [c, d, a, b]);
            }
            if host::plays(Trick::PaddedFrames) {
                poke(element + 4, peek::<u32>(descriptor + 8));
            }
        }
    }

    fn check_buffers(&mut self, pages: &Pages) -> Result {
        self.queues.iter_mut().flatten().try_for_each(|queue| queue.check_new_buffers(pages))
    }
}

// Virtio 1.2, section 4.1.4.3, at the offsets that QEMU gives the structures.
const DEVICE_FEATURES: u64 = 4;
const STATUS: u64 = 20;
const QUEUE_SELECT: u64 = 22;
const QUEUE_SIZE: u64 = 24;
const QUEUE_ENABLE: u64 = 28;
const QUEUE_DOORBELL: u64 = 30;
const QUEUE_ADDRESSES: u64 = 32;
const MAC: u64 = 0x2000;
const MTU: u64 = 0x200A;
const DOORBELLS: u64 = 0x3000;

#[derive(Clone, Copy)]
struct Queue {
    size: u16,
    descriptors: u64,
    available: u64,
    used: u64,
    /// The index in `available` up to which buffers were checked.
    checked: u16,
}

impl Queue {
    fn selected(pages: &Pages, registers: u64) -> Result<Self> {
        let size: u16 = peek(registers + QUEUE_SIZE);
        let half = |offset| u64::from(peek::<u32>(registers + QUEUE_ADDRESSES + offset));
        let [descriptors, available, used] = [0, 8, 16].map(|at| half(at + 4) << 32 | half(at));
        for (address, header, each) in [(descriptors, 0, 16), (available, 6, 2), (used, 6, 8)] {
            pages.require_shared("the virtqueue", address, header + each * u64::from(size))?;
        }
        Ok(Self { size, descriptors, available, used, checked: 0 })
    }

    /// The address of an element of the used ring: a buffer's id, and the length written.
    fn element(&self, index: u16) -> u64 {
        self.used + 4 + 8 * u64::from(index % self.size)
    }

    fn give_back(&self, element: [u32; 2]) {
        let index = peek::<u16>(self.used + 2);
        poke(self.element(index), element);
        poke(self.used + 2, index.wrapping_add(1));
    }

    fn check_new_buffers(&mut self, pages: &Pages) -> Result {
        const HAS_NEXT: u16 = 1;
        const INDIRECT: u16 = 4;
        while self.checked != peek(self.available + 2) {
            let mut index: u16 = peek(self.available + 4 + 2 * u64::from(self.checked % self.size));
            for _ in 0..self.size {
                let descriptor = self.descriptors + 16 * u64::from(index % self.size);
                let length = peek::<u32>(descriptor + 8).into();
                pages.require_shared("the buffer for DMA", peek(descriptor), length)?;
                let [flags, next]: [u16; 2] = peek(descriptor + 12);
                require!(flags & INDIRECT == 0, "the model does not follow indirect descriptors");
                if flags & HAS_NEXT == 0 {
                    break;
                }
                index = next;
            }
            self.checked = self.checked.wrapping_add(1);
        }
        Ok(())
    }
}
