//! The one file that an agent needs: where the VM is, what it must be, and the cell's key.

use anchorite_measurement::pins::Pins;
use anchorite_wire::keys::Secret;
use anchorite_wire::virtual_key::VirtualKey;
use serde::{Deserialize, Serialize};

use crate::{Endpoint, Error, random};

const VERSION: u32 = 1;

pub struct CellFile {
    pub name: String,
    pub endpoint: Endpoint,
    pub key: VirtualKey,
}

impl CellFile {
    /// With a new virtual key, which no cell has yet.
    pub fn new(name: &str, endpoint: Endpoint) -> Result<Self, Error> {
        Ok(Self {
            name: name.into(),
            endpoint,
            key: VirtualKey { id: random()?, secret: Secret(random()?) },
        })
    }

    pub fn parse(text: &str) -> Result<Self, Error> {
        let bad = |problem: &dyn std::fmt::Display| {
            Error::BadInput(format!("not a cell file: {problem}"))
        };
        let Stored { version, name, url, pins, key } =
            anchorite_files::from_json(text).map_err(|error| bad(&error))?;
        if version != VERSION {
            return Err(bad(&format!(
                "it has version {version}, and this release reads version {VERSION}"
            )));
        }
        Ok(Self {
            name,
            endpoint: Endpoint { url, pins },
            key: key.parse().map_err(|error| bad(&error))?,
        })
    }

    pub fn to_json(&self) -> String {
        let Endpoint { url, pins } = self.endpoint.clone();
        let stored =
            Stored { version: VERSION, name: self.name.clone(), url, pins, key: self.key.reveal() };
        serde_json::to_string_pretty(&stored).expect("its maps have strings for keys") + "\n"
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    version: u32,
    name: String,
    url: String,
    pins: Pins,
    key: String,
}
