//! The owner's broker: gives a guest its state and secrets, and keeps its log.
//!
//! A [`Home`] is the broker's own folder, which is trusted. It names the storage that holds the logs,
//! which is not. A [`Broker`] serves guests from both.

pub mod attest;
mod home;
mod log;
pub mod oauth;
mod oidc;
mod provider;
mod retention;
mod server;
mod storage;
pub mod tokens;

pub use anchorite_machine::system::{now, random};
use anchorite_wire::name::NameError;

pub use crate::home::{Home, MOST_MINUTES, People, Scope, Secrets, StateKeys, Status, Stored};
pub use crate::log::{Admitted, Pinned};
pub use crate::oidc::Provider;
pub use crate::server::{Admits, Broker, self_signed};

/// The name of a test boot's instance.
pub const TEST_INSTANCE: &str = "test";

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, sorted by what a guest is told of it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The guest is told this, and stops.
    #[error("{0}")]
    Refused(String),
    /// A fault that may pass. The guest is told nothing, and tries again.
    #[error("{0}")]
    Later(String),
    /// Storage has lost or changed something.
    #[error("the stored state is damaged: {0}")]
    Damaged(String),
    /// A fault in one of the broker's own files, or in what its owner asked for.
    #[error("{0:#}")]
    Local(anyhow::Error),
    /// A connection was lost.
    #[error(transparent)]
    Link(#[from] std::io::Error),
}

impl From<NameError> for Error {
    fn from(error: NameError) -> Self {
        Self::Local(error.into())
    }
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(Self::Local)
    }
}
