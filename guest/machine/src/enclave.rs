//! What a Nitro enclave's image, its kernel and the launcher on its parent agree on.
//!
//! The kernel connects to [`PARENT_CID`], at the vsock port that equals its own CID. On that link each
//! message is a [`Kind`], a big-endian length of 24 bits, and that many bytes. So a frame looks as it
//! does on QEMU's socket. A launcher starts the images of other releases, and skips kinds that it does
//! not know: a new version of a message needs a new kind.

/// The image's whole command line. The guest takes it as proof that the section before it, which is the
/// stub kernel, was not cut short. It is one byte, since a parent can have it run as code.
pub const COMMAND_LINE: u8 = b'A';

/// How many bytes precede the boot file in the image's second ramdisk. They lead to its entry code,
/// which then uses them for its first page tables.
pub const LEAD_IN_BYTES: usize = 32 * 1024;

/// The parent instance's vsock address.
pub const PARENT_CID: u32 = 3;

/// The size of what [`Kind::header`] returns.
pub const HEADER_BYTES: usize = 4;

/// What a message on the link holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An Ethernet frame, in either direction.
    Frame = 0,
    /// The launcher's hints, which are its first message.
    Hints = 1,
    /// Bytes that the guest wrote to its console, which nobody else sees outside debug mode.
    Console = 2,
}

/// A message that has arrived whole.
#[derive(Debug, PartialEq, Eq)]
pub struct Message<'a> {
    /// `None` for a kind that this release does not know.
    pub kind: Option<Kind>,
    /// What follows the header.
    pub body: &'a [u8],
}

impl Kind {
    /// What goes before a body of `length` bytes, which must be less than 16 MiB.
    pub fn header(self, length: usize) -> [u8; HEADER_BYTES] {
        let [.., high, middle, low] = length.to_be_bytes();
        [self as u8, high, middle, low]
    }
}

impl<'a> Message<'a> {
    /// The first message in `bytes` and what follows it, if all of it is there.
    #[inline]
    pub fn split(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (&[kind, high, middle, low], rest) = bytes.split_first_chunk()?;
        let length = u32::from_be_bytes([0, high, middle, low]);
        let (body, rest) = rest.split_at_checked(length as usize)?;
        let known = [Kind::Frame, Kind::Hints, Kind::Console];
        Some((Self { kind: known.into_iter().find(|&it| it as u8 == kind), body }, rest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_keeps_its_encoding_and_is_read_only_when_whole() {
        assert_eq!(Kind::Frame.header(9014), 9014_u32.to_be_bytes());
        assert_eq!(Kind::Hints.header(0x01_0203), [1, 1, 2, 3]);
        let bytes = [2, 0, 0, 2, b'o', b'k', 9, 0, 0, 0];
        (0..6).for_each(|length| assert_eq!(Message::split(&bytes[..length]), None));
        let (first, rest) = Message::split(&bytes).unwrap();
        assert_eq!(first, Message { kind: Some(Kind::Console), body: b"ok" });
        assert_eq!(Message::split(rest), Some((Message { kind: None, body: b"" }, &[][..])));
    }
}
