//! The credentials that the broker gives a guest.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use zeroize::Zeroize as _;

use crate::fixed::{Digest, hash};

/// The longest credential, in bytes.
pub const CREDENTIAL_BYTES: usize = 16 << 10;
/// The shortest secret that is sent. A shorter one would be found in honest replies, and its removal would
/// damage them.
pub const SECRET_BYTES: usize = 8;
/// The most that one instance's credentials may come to, names included.
pub const GRANT_BYTES: usize = 1 << 20;

/// A secret's value, which is zeroized when it is dropped.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential(#[serde(with = "serde_bytes")] pub Vec<u8>);

/// The credentials that the broker gives an attested guest. Each grant replaces the one before.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Grant {
    /// The values, by the secret's name.
    pub secrets: BTreeMap<String, Credential>,
    /// The secrets that are OAuth logins, by their names. None of them is in `secrets`.
    pub logins: BTreeMap<String, AccessToken>,
    /// A short-lived JWT for Vault. A test boot has none.
    pub jwt: Option<Credential>,
}

/// What a guest is given of an OAuth login.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccessToken {
    /// The host of the one server to which it may be sent.
    pub host: String,
    /// That server's port.
    pub port: u16,
    /// There is none once it has expired.
    pub value: Option<Credential>,
    /// Whether the broker can still get another.
    pub is_renewable: bool,
    /// How to learn whether the server still takes it, if a way is known.
    pub probe: Option<Probe>,
}

/// A fixed request that changes nothing, and to which a server answers 401 only if its token is dead.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    /// The path and query.
    pub target: String,
    /// Whether it is MCP's `ping`. Otherwise it is a GET.
    pub is_mcp: bool,
}

/// Names an access token without showing it.
pub fn token_hash(token: &[u8]) -> Digest {
    hash(&[b"anchorite/access-token/1\0", token])
}

impl Probe {
    /// Its method, headers and body.
    pub fn parts(&self) -> (&'static str, &'static [(&'static str, &'static str)], &'static str) {
        const MCP_HEADERS: &[(&str, &str)] = &[
            ("content-type", "application/json"),
            ("accept", "application/json, text/event-stream"),
        ];
        if self.is_mcp {
            return ("POST", MCP_HEADERS, r#"{"jsonrpc":"2.0","id":"probe","method":"ping"}"#);
        }
        ("GET", &[], "")
    }
}

impl Drop for Credential {
    fn drop(&mut self) {
        self.0.zeroize();
    }
}
