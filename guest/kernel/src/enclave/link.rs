//! The link to the launcher on the parent, which carries the hints, the network and the console.
//!
//! [`anchorite_machine::enclave`] has its format. The parent is trusted with nothing.

use std::cell::RefCell;

use anchorite_machine::LARGEST_HINTS;
use anchorite_machine::enclave::{HEADER_BYTES, Kind, Message};

use super::unlinked::{LINGER_TICKS, Unlinked};
use crate::console::Mirror;
use crate::enclave_error::EnclaveError;
use crate::error::Fatal;
use crate::nic::{Driver, LARGEST_FRAME, LARGEST_MTU};
use crate::virtio::{LARGEST_PAYLOAD, Vsock};
use crate::{clock, console};

/// `nitro-cli` ends an enclave that does not send this byte to this port.
const HEARTBEAT: u8 = 0xB7;
const HEARTBEAT_PORT: u32 = 9000;

/// Nobody else is on the link, so any locally administered address will do.
const MAC: [u8; 6] = [0x02, 0, 0, 0, 0, 1];
/// The limit on the hints, which no frame comes near.
const LONGEST_MESSAGE: usize = HEADER_BYTES + LARGEST_HINTS;
/// Frames wait while this much is unsent. The console has as much again.
const FRAME_BACKLOG: usize = 64 * 1024;

/// The one link, which both the network and the console use.
pub(super) struct Link(RefCell<Stream>);

/// Neither buffer ever grows, so that the guest can still say that it is out of memory.
struct Stream {
    vsock: Vsock,
    incoming: Vec<u8>,
    /// How much of `incoming` has been handed on.
    taken: usize,
    outgoing: Vec<u8>,
}

impl Link {
    /// Sends the heartbeat, and connects. It waits as long as the parent takes.
    pub(super) fn open(mut vsock: Vsock) -> Result<&'static Self, EnclaveError> {
        let if_closed = |meaning| {
            move |error| if matches!(error, EnclaveError::LinkClosed) { meaning } else { error }
        };
        heartbeat(&mut vsock).map_err(if_closed(EnclaveError::NoHeartbeat))?;
        console::set_mirror(&Unlinked::AfterHeartbeat);
        let port = vsock.cid();
        vsock.connect(port).map_err(if_closed(EnclaveError::NoLauncher(port)))?;
        let incoming = Vec::with_capacity(LONGEST_MESSAGE + LARGEST_PAYLOAD);
        let outgoing = Vec::with_capacity(2 * FRAME_BACKLOG);
        Ok(Box::leak(Box::new(Self(RefCell::new(Stream { vsock, incoming, taken: 0, outgoing })))))
    }

    pub(super) fn wait_for_hints(&self) -> Result<Vec<u8>, EnclaveError> {
        let mut stream = self.0.borrow_mut();
        loop {
            if let Some(hints) = stream.next_message(Kind::Hints, <[u8]>::to_vec)? {
                return Ok(hints);
            }
            stream.flush()?;
        }
    }
}

impl Driver for &Link {
    fn mac(&self) -> [u8; 6] {
        MAC
    }

    fn mtu(&self) -> u16 {
        LARGEST_MTU
    }

    fn receive<'a>(
        &mut self,
        private: &'a mut [u8; LARGEST_FRAME],
    ) -> Result<Option<&'a [u8]>, Fatal> {
        let copy = |body: &[u8]| {
            private.get_mut(..body.len())?.copy_from_slice(body);
            Some(body.len())
        };
        let copied = self.0.borrow_mut().next_message(Kind::Frame, copy)?;
        let Some(length) = copied else { return Ok(None) };
        let frame = length.and_then(|length| private.get(..length));
        Ok(Some(frame.ok_or(EnclaveError::MessageTooLong)?))
    }

    fn has_room(&mut self) -> Result<bool, Fatal> {
        let mut stream = self.0.borrow_mut();
        if !stream.takes_frames() {
            stream.flush()?;
        }
        Ok(stream.takes_frames())
    }

    fn send(&mut self, frame: &[u8]) {
        self.0.borrow_mut().queue(Kind::Frame, frame);
    }

    fn notify(&mut self) {
        let flushed = self.0.borrow_mut().flush();
        flushed.unwrap_or_else(|error| console::stop(error.into()));
    }

    fn halt_if_idle(&mut self, wants_room: bool, halt: &mut dyn FnMut()) -> Result<(), Fatal> {
        let mut stream = self.0.borrow_mut();
        if wants_room && stream.takes_frames() {
            return Ok(());
        }
        let has_output = !stream.outgoing.is_empty();
        stream.vsock.halt_if_idle(has_output, halt);
        Ok(())
    }
}

/// The link is borrowed only if the guest crashes inside it, and then the serial port has the line.
impl Mirror for Link {
    fn write(&self, bytes: &[u8]) {
        if let Ok(mut stream) = self.0.try_borrow_mut() {
            stream.queue(Kind::Console, bytes);
            // The main loop meets the same error, and stops for it.
            _ = stream.flush();
        }
    }

    fn linger(&self) {
        let Ok(mut stream) = self.0.try_borrow_mut() else { return };
        let Stream { vsock, incoming, outgoing, .. } = &mut *stream;
        let start = clock::counter();
        while vsock.is_open() && clock::counter().wrapping_sub(start) < LINGER_TICKS {
            // Reading brings credit, and the launcher's close. The guest is stopping, whatever fails.
            incoming.clear();
            _ = vsock.read(incoming);
            outgoing.drain(..vsock.write(outgoing).unwrap_or(0));
        }
    }
}

impl Stream {
    /// Gives `take` the next message, if it has arrived. It must be of this `kind`.
    fn next_message<T>(
        &mut self,
        kind: Kind,
        take: impl FnOnce(&[u8]) -> T,
    ) -> Result<Option<T>, EnclaveError> {
        loop {
            let unread = self.incoming.get(self.taken..).unwrap_or_default();
            if let Some((message, rest)) = Message::split(unread) {
                if message.kind != Some(kind) {
                    return Err(EnclaveError::MessageKind);
                }
                self.taken = self.incoming.len().saturating_sub(rest.len());
                return Ok(Some(take(message.body)));
            }
            if unread.len() >= LONGEST_MESSAGE {
                return Err(EnclaveError::MessageTooLong);
            }
            self.incoming.drain(..std::mem::take(&mut self.taken));
            if !self.vsock.read(&mut self.incoming)? {
                return Ok(None);
            }
        }
    }

    fn takes_frames(&self) -> bool {
        self.outgoing.len() < FRAME_BACKLOG
    }

    /// Drops the message if the launcher has long read nothing.
    fn queue(&mut self, kind: Kind, body: &[u8]) {
        if self.outgoing.spare_capacity_mut().len() >= HEADER_BYTES.saturating_add(body.len()) {
            self.outgoing.extend(kind.header(body.len()));
            self.outgoing.extend_from_slice(body);
        }
    }

    fn flush(&mut self) -> Result<(), EnclaveError> {
        let written = self.vsock.write(&self.outgoing)?;
        self.outgoing.drain(..written);
        Ok(())
    }
}

fn heartbeat(vsock: &mut Vsock) -> Result<(), EnclaveError> {
    vsock.connect(HEARTBEAT_PORT)?;
    let mut unsent: &[u8] = &[HEARTBEAT];
    let mut echo = Vec::new();
    while echo.is_empty() {
        unsent = unsent.split_at(vsock.write(unsent)?).1;
        vsock.read(&mut echo)?;
    }
    if echo == [HEARTBEAT] { Ok(()) } else { Err(EnclaveError::NoHeartbeat) }
}
