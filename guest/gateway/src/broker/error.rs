//! What can go wrong between the guest and its broker.

use std::io;

use anchorite_audit::damage::Damage;

use crate::stop::StopReason;

/// A failed exchange with the broker.
#[derive(Debug, thiserror::Error)]
pub(crate) enum BrokerError {
    /// The connection failed, and another may work.
    #[error("the broker is not answering: {0}")]
    Lost(#[from] io::Error),
    /// Trying again would not help.
    #[error(transparent)]
    Fatal(#[from] StopReason),
}

/// Why the log could not be read back.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LogReadError {
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error("the broker's log stops short of this VM's")]
    StopsShort,
    #[error("the broker sent other records than this VM's")]
    OtherRecords,
}
