//! Certificates and revocation lists, as pins and evidence carry them.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::digest::Digest;

/// A certificate or a revocation list: hex in JSON, bytes in postcard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Der(pub Vec<u8>);

/// The warning that goes with any use of a root that is not built in.
pub fn root_caveat(root: &Der) -> String {
    let fingerprint = Digest::of(&root.0);
    format!(
        "the root {fingerprint} is trusted in place of the vendors', so whoever holds its key \
         can forge evidence"
    )
}

impl Serialize for Der {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.serialize_str(&hex::encode(&self.0)),
            false => serializer.serialize_bytes(&self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Der {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.is_human_readable() {
            true => hex::decode(String::deserialize(deserializer)?).map_err(de::Error::custom),
            false => serde_bytes::deserialize(deserializer),
        }
        .map(Self)
    }
}
