//! The formats that guest and host share.
//!
//! Most are stored or signed in postcard, which encodes fields and variants by position. So their
//! order is fixed, and a new variant goes at the end.
#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::unwrap_used, clippy::indexing_slicing, clippy::arithmetic_side_effects)]

pub mod attestation;
pub mod attested;
pub mod buffer;
pub mod dialect;
pub mod effect;
pub mod evidence;
pub mod fields;
pub mod fixed;
pub mod keys;
pub mod layer;
pub mod lease;
pub mod limits;
pub mod manifest;
pub mod name;
pub mod owner;
pub mod person;
pub mod policy;
pub mod screening;
pub mod secrets;
pub mod text;
pub mod virtual_key;

use serde::{Deserialize, Serialize};

/// The `User-Agent` of every request. GitHub and common firewalls refuse one that has none.
pub const USER_AGENT: &str = concat!("anchorite/", env!("CARGO_PKG_VERSION"));

/// Milliseconds since 1970, UTC.
pub type Time = u64;
/// The length of a day in [`Time`]. Days begin at midnight in UTC.
pub const DAY_MILLIS: Time = 24 * 60 * 60 * 1000;

/// The postcard encoding of `value`.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    encode_onto(value, Vec::new())
}

/// Appends the postcard encoding of `value` to `bytes`.
pub fn encode_onto<T: Serialize + ?Sized>(value: &T, bytes: Vec<u8>) -> Vec<u8> {
    postcard::serialize_with_flavor(value, AppendTo(bytes))
        .expect("every format here has sequences of known length")
}

/// Decodes `bytes`, all of which must belong to the value.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, postcard::Error> {
    match postcard::take_from_bytes(bytes)? {
        (value, []) => Ok(value),
        _ => Err(postcard::Error::DeserializeBadEncoding),
    }
}

/// Lets postcard append a slice in one copy. Its own adapter for a vector appends a byte at a time.
struct AppendTo(Vec<u8>);

impl postcard::ser_flavors::Flavor for AppendTo {
    type Output = Vec<u8>;

    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<Vec<u8>> {
        Ok(self.0)
    }
}
