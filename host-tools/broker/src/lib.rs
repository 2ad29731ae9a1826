//! The owner's broker: gives a guest its state and keeps its log.

mod server;
mod store;

use std::io::Write;
use std::time::SystemTime;

use anchorite_audit::export::Exporter;
use anchorite_wire::Time;
use anchorite_wire::keys::SecretKey;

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

/// Writes an instance's whole log, and returns the number of records. The broker may be running.
pub fn export(
    store: &std::path::Path,
    instance: &str,
    key: &SecretKey,
    out: impl Write,
) -> Result<u64, Error> {
    // The time is taken first: everything acknowledged by then is in the view.
    let time = now();
    store::inspect(store, |view| {
        let mut exporter = Exporter::new(out, instance, view.instance(instance)?.state_key)?;
        view.groups(instance, 0)?.try_for_each(|group| Ok::<_, Error>(exporter.group(group?)?))?;
        Ok(exporter.finish(key, time)?)
    })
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
