//! The client reads no broker's folder, so it can have no [`Storage`], and always asks the VM.

use std::convert::Infallible;
use std::io::Write;

use anchorite_audit::query::Query;
use anchorite_client::Seen;
use anyhow::Result;

pub struct Storage {
    pub instance: String,
    never: Infallible,
}

impl Storage {
    pub fn export(&self, _: Query, _: impl Write) -> Result<u64> {
        match self.never {}
    }

    pub fn records(&self) -> Result<u64> {
        match self.never {}
    }

    pub fn page(&self, _: u64) -> Result<Vec<Seen>> {
        match self.never {}
    }
}
