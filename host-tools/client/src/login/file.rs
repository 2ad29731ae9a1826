//! What a sign-in leaves on the device: a key, and the broker's certificate for it.

use anchorite_wire::keys::{Secret, SecretKey, Signed};
use anchorite_wire::person::Certificate;
use serde::{Deserialize, Serialize};

use crate::Error;

const VERSION: u32 = 1;

/// A finished sign-in. It is secret.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Login {
    version: u32,
    /// The broker's HTTPS port, for the next sign-in.
    pub broker_url: String,
    pub certificate: Signed<Certificate>,
    /// The seed of the device's key.
    key: Secret,
}

impl Login {
    pub(super) fn new(broker_url: String, key: Secret, certificate: Signed<Certificate>) -> Self {
        Self { version: VERSION, broker_url, certificate, key }
    }

    pub fn parse(text: &str) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Outline {
            version: u32,
        }

        let bad =
            |problem: &dyn std::fmt::Display| Error::BadInput(format!("not a sign-in: {problem}"));
        let Outline { version } = anchorite_files::from_json(text).map_err(|error| bad(&error))?;
        if version != VERSION {
            return Err(bad(&format!(
                "it has version {version}, and this release reads {VERSION}"
            )));
        }
        anchorite_files::from_json(text).map_err(|error| bad(&error))
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("it holds only text and numbers") + "\n"
    }

    pub fn key(&self) -> SecretKey {
        SecretKey::from_seed(*self.key.as_bytes())
    }
}
