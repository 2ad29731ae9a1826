//! A stream to the enclave's parent, with vsock's flow control. There is one connection at a time.
//!
//! The driver of `virtio-drivers` blocks while it sends. Both ends can then wait for each other.

mod device;

use anchorite_machine::enclave::PARENT_CID;

pub(crate) use self::device::LARGEST_PAYLOAD;
use self::device::{Device, Header, PACKETS};
use crate::boot_params::DevicePlace;
use crate::enclave_error::EnclaveError;
use crate::error::Fatal;
use crate::shared_pool::SharedPool;
use crate::words::low_half;

const STREAM: u16 = 1;

// The operations.
const REQUEST: u16 = 1;
const RESPONSE: u16 = 2;
const RESET: u16 = 3;
const SHUTDOWN: u16 = 4;
const DATA: u16 = 5;
const CREDIT_UPDATE: u16 = 6;
const CREDIT_REQUEST: u16 = 7;

/// How much the parent may send ahead. It waits in the device until it is read.
const WINDOW: usize = PACKETS * LARGEST_PAYLOAD;
/// The ports below this are reserved.
const FIRST_LOCAL_PORT: u32 = 1024;

/// The vsock device, and its connection.
pub(crate) struct Vsock {
    device: Device,
    cid: u32,
    connection: Connection,
}

/// The counts are of bytes, and wrap.
#[derive(Default)]
struct Connection {
    state: State,
    local_port: u32,
    peer_port: u32,
    sent: u32,
    peer_window: u32,
    peer_consumed: u32,
    consumed: u32,
    /// What the parent was last told of `consumed`.
    reported: u32,
    credit_requested: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Closed,
    Connecting,
    Open,
}

impl Vsock {
    pub(crate) fn start(places: &[DevicePlace], pool: &SharedPool) -> Result<Self, Fatal> {
        let device = Device::start(places, pool)?;
        let connection = Connection { local_port: FIRST_LOCAL_PORT, ..Connection::default() };
        Ok(Self { cid: device.transport.configuration(), device, connection })
    }

    /// The enclave's own address.
    pub(crate) fn cid(&self) -> u32 {
        self.cid
    }

    /// The device's pin on the I/O APIC.
    pub(crate) fn interrupt(&self) -> u8 {
        self.device.transport.interrupt
    }

    pub(crate) fn is_open(&self) -> bool {
        self.connection.state == State::Open
    }

    /// Drops the connection that there is, and waits for the parent to accept or refuse a new one.
    pub(crate) fn connect(&mut self, peer_port: u32) -> Result<(), EnclaveError> {
        if self.is_open() {
            self.send_when_possible(RESET)?;
        }
        let local_port = self.connection.local_port.wrapping_add(1);
        let state = State::Connecting;
        self.connection = Connection { state, local_port, peer_port, ..Connection::default() };
        self.send_when_possible(REQUEST)?;
        while !self.is_open() {
            self.read(&mut Vec::new())?;
            self.device.notify();
        }
        Ok(())
    }

    /// Takes in one packet, and appends its part of the stream to `bytes`. Tells whether there was one.
    pub(crate) fn read(&mut self, bytes: &mut Vec<u8>) -> Result<bool, EnclaveError> {
        let before = bytes.len();
        let Some(header) = self.device.receive(bytes)? else { return Ok(false) };
        let connection = &mut self.connection;
        let route = (header.source_cid, header.source_port, header.destination_port);
        let is_ours = route == (PARENT_CID.into(), connection.peer_port, connection.local_port);
        match (header.operation, connection.state) {
            (DATA, State::Open) if is_ours => {
                connection.consumed = connection.consumed.wrapping_add(header.length);
            }
            _ => bytes.truncate(before),
        }
        if is_ours {
            connection.follow(&header)?;
        }
        Ok(true)
    }

    /// Sends as much of `bytes` as the parent and the device have room for, and returns how much.
    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<usize, EnclaveError> {
        let allowed = bytes.get(..self.connection.credit()).unwrap_or(bytes);
        let mut written = 0_usize;
        for payload in allowed.chunks(LARGEST_PAYLOAD) {
            if !self.device.has_room()? {
                break;
            }
            self.send(DATA, payload);
            written = written.saturating_add(payload.len());
        }
        if self.connection.owes_credit() && self.device.has_room()? {
            self.send(CREDIT_UPDATE, &[]);
        }
        self.device.notify();
        Ok(written)
    }

    /// Runs `halt`, unless a packet has arrived or one could be sent.
    pub(crate) fn halt_if_idle(&mut self, has_output: bool, halt: &mut dyn FnMut()) {
        let wants_room =
            has_output && self.connection.credit() > 0 || self.connection.owes_credit();
        self.device.halt_if_idle(wants_room, halt);
    }

    fn send_when_possible(&mut self, operation: u16) -> Result<(), EnclaveError> {
        while !self.device.has_room()? {}
        self.send(operation, &[]);
        self.device.notify();
        Ok(())
    }

    fn send(&mut self, operation: u16, payload: &[u8]) {
        let connection = &mut self.connection;
        let header = Header {
            source_cid: self.cid.into(),
            destination_cid: PARENT_CID.into(),
            source_port: connection.local_port,
            destination_port: connection.peer_port,
            length: low_half(payload.len() as u64),
            socket_type: STREAM,
            operation,
            flags: 0,
            window: low_half(WINDOW as u64),
            consumed: connection.consumed,
        };
        connection.sent = connection.sent.wrapping_add(header.length);
        connection.reported = connection.consumed;
        connection.credit_requested = false;
        self.device.send(&header, payload);
    }
}

impl Connection {
    /// Takes note of what a packet from the parent says.
    fn follow(&mut self, header: &Header) -> Result<(), EnclaveError> {
        match header.operation {
            RESET | SHUTDOWN => {
                self.state = State::Closed;
                return Err(EnclaveError::LinkClosed);
            }
            RESPONSE if self.state == State::Connecting => self.state = State::Open,
            CREDIT_REQUEST => self.credit_requested = true,
            _ => {}
        }
        if self.sent.wrapping_sub(header.consumed).cast_signed() < 0 {
            return Err(EnclaveError::VsockCredit);
        }
        self.peer_window = header.window;
        self.peer_consumed = header.consumed;
        Ok(())
    }

    /// How many more bytes the parent has room for.
    fn credit(&self) -> usize {
        self.peer_window.saturating_sub(self.sent.wrapping_sub(self.peer_consumed)) as usize
    }

    fn owes_credit(&self) -> bool {
        self.credit_requested || self.consumed.wrapping_sub(self.reported) as usize >= WINDOW / 4
    }
}
