//! The verified channel to a running VM.
//!
//! A [`Channel`] exists only once the VM has proved itself against the pins, so nothing built on it,
//! whether for an [`Agent`] or a [`Principal`], can send anything before that.

pub mod accept;
mod agent;
mod audit;
mod cell_file;
mod channel;
pub mod coverage;
mod events;
pub mod login;
mod objects;
mod pending;
mod principal;
pub mod processor;
pub mod proxy;
pub mod receipts;
mod reply;

pub use anchorite_wire::owner::{ImportMode, Version};

pub use crate::agent::Agent;
pub use crate::audit::{ExportError, Seen, StoryError, Trail, accept};
pub use crate::cell_file::CellFile;
pub use crate::channel::{Channel, Endpoint};
pub use crate::objects::Exported;
pub use crate::principal::{Credentials, Principal, Waiting};
pub use crate::reply::Called;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    BadInput(String),
    #[error("{0}")]
    Unreachable(String),
    #[error("the VM is not to be trusted: {0}")]
    Unverified(String),
    #[error("{0}")]
    Refused(String),
}

/// `N` bytes from the operating system.
fn random<const N: usize>() -> Result<anchorite_wire::fixed::Hex<N>, Error> {
    let bytes = anchorite_machine::system::random()
        .map_err(|error| Error::Unreachable(format!("cannot get random bytes: {error}")))?;
    Ok(anchorite_wire::fixed::Hex(bytes))
}
