//! The vsock device's queues of packets (virtio 1.2, section 5.10). Every length is checked.

use virtio_drivers::transport::Transport as _;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::boot_params::DevicePlace;
use crate::enclave_error::EnclaveError;
use crate::error::Fatal;
use crate::shared_pool::{SharedBuffer, SharedPool};
use crate::virtio::mmio::Mmio;
use crate::virtio::queue::{self, Direction, Loan, Queue};

/// The most bytes in a packet. It is the size of Linux's receive buffers, so every device takes it.
pub(crate) const LARGEST_PAYLOAD: usize = 4096;
/// The packets that each queue holds.
pub(super) const PACKETS: usize = 64;

const DEVICE_ID: u32 = 19;
const NAME: &str = "vsock device";
const HEADER: usize = size_of::<Header>();
const BUFFER: usize = HEADER + LARGEST_PAYLOAD;

/// What starts each packet.
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C, packed)]
pub(super) struct Header {
    pub source_cid: u64,
    pub destination_cid: u64,
    pub source_port: u32,
    pub destination_port: u32,
    pub length: u32,
    pub socket_type: u16,
    pub operation: u16,
    pub flags: u32,
    /// The size of the sender's receive buffer.
    pub window: u32,
    /// How many bytes the sender has taken out of that buffer so far.
    pub consumed: u32,
}

/// The device, with its buffers in the shared pool. A packet takes two descriptors, for its header
/// and its payload, since Firecracker long took nothing else.
pub(super) struct Device {
    pub(super) transport: Mmio,
    incoming: Queue<{ 2 * PACKETS }>,
    outgoing: Queue<{ 2 * PACKETS }>,
    /// Send buffers that the device does not hold.
    idle: heapless::Vec<SharedBuffer, PACKETS>,
}

impl Device {
    pub(super) fn start(places: &[DevicePlace], pool: &SharedPool) -> Result<Self, Fatal> {
        let refused = EnclaveError::SetUpRefused(NAME);
        let mut transport = Mmio::start(places, DEVICE_ID, NAME)?;
        let incoming = Queue::numbered(&mut transport, 0).ok_or(refused)?;
        let outgoing = Queue::numbered(&mut transport, 1).ok_or(refused)?;
        // The queue of events must exist. Its one event is a migration, which no enclave undergoes.
        Queue::<8>::numbered(&mut transport, 2).ok_or(refused)?;
        transport.finish_init();
        let idle = (0..PACKETS).map(|_| pool.buffer(BUFFER)).collect();
        let mut device = Self { transport, incoming, outgoing, idle };
        (0..PACKETS).for_each(|_| device.offer(pool.buffer(BUFFER)));
        device.notify();
        Ok(device)
    }

    /// Returns the next packet's header, and appends its payload to `payload`.
    pub(super) fn receive(
        &mut self,
        payload: &mut Vec<u8>,
    ) -> Result<Option<Header>, EnclaveError> {
        let taken = self.incoming.take_back().map_err(|_| EnclaveError::VsockUnknownBuffer)?;
        let Some((buffer, written)) = taken else { return Ok(None) };
        let header: Header = zerocopy::transmute!(buffer.get::<HEADER>(0));
        let length = header.length as usize;
        if written > BUFFER || written < HEADER.saturating_add(length) {
            return Err(EnclaveError::VsockPacketLength);
        }
        let start = payload.len();
        payload.resize(start.saturating_add(length), 0);
        buffer.read(HEADER, payload.split_at_mut(start).1);
        self.offer(buffer);
        Ok(Some(header))
    }

    /// Takes back what the device has sent, and tells whether [`Self::send`] may be called.
    pub(super) fn has_room(&mut self) -> Result<bool, EnclaveError> {
        while let Some((buffer, _)) =
            self.outgoing.take_back().map_err(|_| EnclaveError::VsockUnknownBuffer)?
        {
            assert!(self.idle.push(buffer).is_ok());
        }
        Ok(!self.idle.is_empty())
    }

    pub(super) fn send(&mut self, header: &Header, payload: &[u8]) {
        let buffer = self.idle.pop().expect("there is room");
        buffer.write(0, header.as_bytes());
        buffer.write(HEADER, payload);
        let length = HEADER.saturating_add(payload.len());
        self.outgoing.lend(Loan { buffer, length, first: HEADER, direction: Direction::Send });
    }

    /// Tells the device of all the buffers that it was given since the last call.
    pub(super) fn notify(&mut self) {
        self.outgoing.notify(&mut self.transport);
        self.incoming.notify(&mut self.transport);
    }

    /// Runs `halt` with the device's interrupts on. It does not if a packet has arrived, or if the
    /// caller `wants_room` to send and there is some.
    pub(super) fn halt_if_idle(&mut self, wants_room: bool, halt: &mut dyn FnMut()) {
        self.transport.ack_interrupt();
        queue::halt_if_idle(&mut self.incoming, &mut self.outgoing, &self.idle, wants_room, halt);
    }

    fn offer(&mut self, buffer: SharedBuffer) {
        let direction = Direction::Receive;
        self.incoming.lend(Loan { buffer, length: BUFFER, first: HEADER, direction });
    }
}
