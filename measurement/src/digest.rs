//! Hash values as they are written in pins, manifests and command lines.

use std::fmt;
use std::str::FromStr;

use anchorite_wire::fixed::{Hex, hash};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha384};

/// A SHA-256 content address, written `sha256:HEX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest(pub Hex<32>);

/// A SHA-384 value, as the hardware reports it.
pub type Measurement = Hex<48>;

#[derive(Debug, thiserror::Error)]
#[error("a digest is \"sha256:\" and 64 hexadecimal digits")]
pub struct DigestError;

/// SHA-384 of the concatenation of `parts`.
pub fn sha384(parts: &[&[u8]]) -> Measurement {
    let mut hasher = Sha384::new();
    parts.iter().for_each(|part| hasher.update(part));
    Hex(hasher.finalize().into())
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(hash(&[bytes]))
    }
}

impl FromStr for Digest {
    type Err = DigestError;

    fn from_str(text: &str) -> Result<Self, DigestError> {
        let text = text.trim().to_ascii_lowercase();
        text.strip_prefix("sha256:").and_then(|hex| hex.parse().ok()).map(Self).ok_or(DigestError)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}

impl TryFrom<String> for Digest {
    type Error = DigestError;

    fn try_from(text: String) -> Result<Self, DigestError> {
        text.parse()
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> String {
        digest.to_string()
    }
}
