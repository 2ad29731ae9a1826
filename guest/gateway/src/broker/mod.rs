//! The guest's connections to its broker.
//!
//! `dialer` opens one and checks the broker's key. `epoch` uses the first to start this boot's epoch,
//! and `restore` reads the stored state from it. After that it carries the `log`. Further connections
//! are opened through the `session`, to read the log back and to send `snapshots`.

mod dialer;
mod epoch;
mod error;
mod log;
mod restore;
mod session;
mod snapshots;

pub(crate) use self::dialer::{BrokerDialer, RETRY_PAUSE};
pub(crate) use self::epoch::{NewEpoch, start_epoch};
pub(crate) use self::error::LogReadError;
pub(crate) use self::log::carry_log;
pub(crate) use self::session::{Broker, StoredGroup, StoredGroups};
pub(crate) use self::snapshots::send_snapshots;
