//! Sends the broker a snapshot whenever the log has outgrown the last one, and after an erasure.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use anchorite_audit::link::{Purpose, Upload};
use anchorite_dispatch::engine::Dispatcher;
use anchorite_dispatch::memory::MemoryPool;
use anchorite_machine::cancel_on;

use super::error::BrokerError;
use super::session::Broker;

/// A snapshot is taken after this much log, or after as much as the last snapshot if that is larger. That
/// bounds what a boot must read, and snapshots never cost more than the log does.
const LOG_BYTES: u64 = 4 << 20;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// Sends snapshots for ever. `last_bytes` is the size of the one that this boot began with.
pub(crate) async fn send_snapshots(
    broker: &Broker,
    dispatcher: &Dispatcher,
    memory: &Rc<MemoryPool>,
    mut last_bytes: usize,
) {
    let journal = &dispatcher.journal;
    let mut log_covered = 0_u64;
    let mut pause = FIRST_PAUSE;
    loop {
        let grown = journal.grown_to(log_covered.saturating_add(LOG_BYTES.max(last_bytes as u64)));
        cancel_on(dispatcher.erasure_needs_snapshot(), grown).await;
        let log_bytes = journal.bytes();
        match send_snapshot(broker, dispatcher, memory).await {
            Ok(bytes) => {
                log_covered = log_bytes;
                last_bytes = bytes;
                pause = FIRST_PAUSE;
            }
            // The log holds everything, so a failure only delays an erasure, or lengthens a boot.
            Err(_) => {
                broker.dialer.machine.sleep(pause).await;
                pause = pause.saturating_mul(2).min(LONGEST_PAUSE);
            }
        }
    }
}

/// Returns the snapshot's size, once the broker has stored it.
async fn send_snapshot(
    broker: &Broker,
    dispatcher: &Dispatcher,
    memory: &Rc<MemoryPool>,
) -> Result<usize, BrokerError> {
    let mut connection = broker.connect_for(Purpose::Snapshot { epoch: broker.epoch }).await?;
    // In a small VM, readers of the log share this memory. It is taken only after connecting, so that a
    // waiting reader gets it between two snapshots.
    let _lease = memory.take_all().await;
    let mut in_progress = dispatcher.snapshot(&broker.state_key);
    let era = in_progress.era;
    if let Some(era) = era {
        broker.dialer.send(&mut connection, &Upload::Era(era)).await?;
    }
    let mut bytes = 0_usize;
    while let Some(part) = in_progress.next_part().await.map_err(io::Error::other)? {
        bytes = bytes.saturating_add(part.bytes());
        broker.dialer.send(&mut connection, &Upload::Part(part)).await?;
    }
    let snapshot = in_progress.finish().await.map_err(io::Error::other)?;
    broker.dialer.send(&mut connection, &Upload::Done(snapshot)).await?;
    broker.dialer.receive::<()>(&mut connection).await?;
    if let Some(era) = era {
        dispatcher.eras_destroyed_before(era);
    }
    Ok(bytes)
}
