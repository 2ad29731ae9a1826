//! The owner's broker: gives a guest its state and keeps its log.

pub mod export;
mod server;
mod store;

use std::time::SystemTime;

use anchorite_wire::Time;

pub use crate::server::{Broker, TestBoot};
pub use crate::store::Store;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the broker's store failed: {0}")]
    Store(redb::Error),
    #[error("the broker's store is damaged: {0}")]
    Damaged(String),
    #[error("the broker's store has format {0}, which needs a later release")]
    Version(u64),
    /// The guest is told this, and stops.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Export(#[from] anchorite_audit::export::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    /// Whether another process has the store open.
    pub fn is_busy(&self) -> bool {
        matches!(self, Self::Store(redb::Error::DatabaseAlreadyOpen))
    }
}

/// This machine's calendar time.
pub fn now() -> Time {
    let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Time::try_from(since.as_millis()).unwrap_or(Time::MAX)
}

/// `N` bytes from the operating system.
pub fn random<const N: usize>() -> std::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(std::io::Error::other)?;
    Ok(bytes)
}
