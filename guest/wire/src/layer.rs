//! A layer: what a tool changes in the memory of a module that many tools share.
//!
//! A tool in Python, say, is the one interpreter with a few layers on it. Each layer names what is beneath
//! it by hash, so a signature on the top one covers them all.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::effect::Op;
use crate::fixed::Digest;

/// The most layers that a tool can have.
pub const DEPTH: usize = 4;

/// The modules and layers that other layers lie on, by their hashes.
pub type Bases = BTreeMap<Digest, ByteBuf>;

/// Bytes to copy into a fresh instance's memory before it starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    /// The hash of the module or layer beneath.
    pub base: Digest,
    /// The size of the memory, in pages of 64 KiB.
    pub pages: u32,
    /// The address and length of each run of bytes.
    pub runs: Vec<(u32, u32)>,
    /// The runs' bytes, one after another.
    pub bytes: ByteBuf,
    /// The effects that the tool's manifest must cover. It gets the module's others only if that covers them.
    pub needs: BTreeSet<Op>,
    /// What the tool was made from, in JSON. The guest does not read it.
    pub origin: String,
}

/// A layer's file is a wasm module with one custom section, whose length takes five bytes.
const HEADER: &[u8] = b"\0asm\x01\0\0\0\0";
/// The section's name, after its length. It holds the format's version.
const NAME: &[u8] = b"\x11anchorite.layer.1";

impl Layer {
    /// The layer's file.
    pub fn encode(&self) -> Vec<u8> {
        let section = crate::encode_onto(self, NAME.to_vec());
        [HEADER, &length_of(&section), &section].concat()
    }

    /// Reads a file that [`Self::encode`] wrote. Any other module gives `None`.
    pub fn decode(file: &[u8]) -> Result<Option<Self>, postcard::Error> {
        let parts = file.strip_prefix(HEADER).and_then(<[u8]>::split_first_chunk::<5>);
        let Some((length, section)) = parts else { return Ok(None) };
        let Some(body) = section.strip_prefix(NAME) else { return Ok(None) };
        // After a shorter section, a signer's wasm tools would find code that is not what runs.
        if *length != length_of(section) {
            return Err(postcard::Error::DeserializeBadEncoding);
        }
        crate::decode(body).map(Some)
    }
}

/// A section's length in LEB128, padded to five bytes.
fn length_of(section: &[u8]) -> [u8; 5] {
    [0, 7, 14, 21, 28].map(|shift| {
        let bits = (section.len() >> shift).to_le_bytes()[0] & 0x7f;
        if shift == 28 { bits } else { bits | 0x80 }
    })
}
