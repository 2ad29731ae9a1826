//! What the broker says of people: who holds which roles, and who has been revoked.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::keys::{PublicKey, Signed, Statement};

/// The header in which a person who has signed in shows their certificate.
pub const HEADER: &str = "anchorite-certificate";
/// The longest name of a person, in bytes.
pub const NAME_BYTES: usize = 128;
/// The most roles in one certificate.
pub const MOST_ROLES: usize = 16;
/// The most revocations that a guest is sent.
pub const MOST_REVOCATIONS: usize = 1000;

/// Someone who has signed in, and the roles that the broker gave them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Person {
    /// Their name, which is the same at every sign-in. It has an `@`, which no fixed principal's has.
    pub name: String,
    /// The names of their roles.
    pub roles: BTreeSet<String>,
    /// The broker's time when they signed in.
    pub signed_in: Time,
}

/// The broker's statement that whoever holds a key is a person, on one instance and for a time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Certificate {
    /// The instance's name.
    pub instance: String,
    /// The key on the person's device.
    pub key: PublicKey,
    /// Who they are.
    pub person: Person,
    /// When it ends, by the broker's time.
    pub expires: Time,
}

/// The owner's latest word on each principal who has ever been revoked, by name.
pub type Revocations = BTreeMap<String, Revocation>;

/// That a principal was revoked, and perhaps reinstated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revocation {
    /// False once they have been reinstated.
    pub in_force: bool,
    /// When they were revoked or reinstated.
    pub since: Time,
}

impl Revocation {
    /// Whether it refuses someone who signed in at this time, or with none a fixed key. Reinstating a
    /// person does not revive their old certificates, which a thief may hold.
    pub fn bars(&self, signed_in: Option<Time>) -> bool {
        self.in_force || signed_in.is_some_and(|time| time <= self.since)
    }
}

/// Whether `name` can be a person's. It is plain ASCII in lower case, so none can pass for another.
pub fn is_person_name(name: &str) -> bool {
    let plain =
        |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9') || b"@_-.+'#=|".contains(&byte);
    name.len() <= NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.contains('@')
        && name.bytes().all(plain)
}

impl Statement for Certificate {
    const DOMAIN: &'static str = "anchorite/certificate/1";
}

impl Signed<Certificate> {
    /// The value of [`HEADER`]: the postcard encoding, in hex.
    pub fn header(&self) -> String {
        hex::encode(crate::encode(self))
    }

    /// Reads what [`Self::header`] wrote.
    pub fn from_header(header: &str) -> Option<Self> {
        crate::decode(&hex::decode(header).ok()?).ok()
    }
}
