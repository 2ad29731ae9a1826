//! What the running broker keeps in memory for one instance.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use anchorite_measurement::pins::Pins;
use anchorite_wire::fixed::Digest;
use anchorite_wire::person::Revocations;
use tokio::sync::{Semaphore, watch};

use super::lock;
use super::reporter::Reporter;
use super::watched::Watched;
use crate::home::Registration;
use crate::log::{Log, LogStore};
use crate::{Error, Home, Result};

/// A guest uses about four connections. More pile up only while storage hangs.
const SESSIONS: usize = 32;

pub struct Instance {
    pub store: LogStore,
    pub registration: Watched<Registration>,
    pub revocations: Watched<Revocations>,
    /// A test boot has none.
    pub pins: Option<Watched<Pins>>,
    /// The last guest that was held to the pins and passed, by the hash of its identity, and those pins.
    pub passed: Mutex<Option<(Digest, Arc<Pins>)>>,
    pub sessions: Arc<Semaphore>,
    /// Changes when another connection takes over the log.
    pub takeover: watch::Sender<()>,
    /// The ids of snapshots that a boot found damaged.
    pub bad_snapshots: Mutex<BTreeSet<Digest>>,
    reporter: Reporter,
    log: Mutex<Option<Log>>,
}

impl Instance {
    pub fn new(
        store: LogStore,
        registration: Watched<Registration>,
        revocations: Watched<Revocations>,
        pins: Option<Watched<Pins>>,
        reporter: Reporter,
    ) -> Self {
        Self {
            store,
            registration,
            revocations,
            pins,
            passed: Mutex::default(),
            sessions: Arc::new(Semaphore::new(SESSIONS)),
            takeover: watch::Sender::new(()),
            bad_snapshots: Mutex::default(),
            reporter,
            log: Mutex::default(),
        }
    }

    pub fn name(&self) -> &str {
        &self.store.instance
    }

    pub fn say(&self, line: impl std::fmt::Display) {
        self.reporter.say(format_args!("\"{}\": {line}", self.name()));
    }

    /// Blocks while another session writes. After a failure, the next use finds the end of the log anew.
    pub fn with_log<T>(&self, home: &Home, work: impl FnOnce(&mut Log) -> Result<T>) -> Result<T> {
        let mut kept = lock(&self.log);
        let mut log = kept.take().map_or_else(|| home.log(self.name()), Ok)?;
        let result = work(&mut log);
        if matches!(result, Ok(_) | Err(Error::Refused(_))) {
            *kept = Some(log);
        }
        result
    }
}
