//! Rebuilds the state from the newest snapshot and the log after it.
//!
//! A larger VM may have stored more than this one can hold, and a failed allocation would crash the guest
//! with no useful message. So once the heap is nearly full, further changes are checked and measured but
//! not applied. The boot then stops, and says how much more memory the instance needs.

use std::hint::black_box;

use anchorite_audit::damage::Damage;
use anchorite_audit::group::{GroupEntry, LogReader, LogWriter};
use anchorite_audit::link::Welcome;
use anchorite_audit::retained::Changes;
use anchorite_audit::snapshot::Loader;
use anchorite_dispatch::state::{Restoring, State};
use anchorite_machine::Machine;

use super::dialer::{BrokerConnection, BrokerDialer};
use super::error::BrokerError;
use crate::memory::RESTORE_BYTES;
use crate::stop::StopReason;

/// The state as the last boot left it.
pub(crate) struct RestoredState {
    pub state: State,
    /// Continues the log from its stored head.
    pub writer: LogWriter,
    /// The size of the snapshot that was read.
    pub snapshot_bytes: usize,
    /// About the heap that the changes which were not applied would take. Unless it is zero, `state` is
    /// not whole and must not be served.
    pub unread_bytes: usize,
}

/// Reads what the broker sends after `welcome`, and checks that it leads to the head named there.
pub(crate) async fn restore(
    dialer: &BrokerDialer,
    connection: &mut BrokerConnection,
    welcome: &Welcome,
) -> Result<RestoredState, BrokerError> {
    let mut restoring = Restoring::default();
    let mut replay = |change: &[u8]| {
        restoring.replay(change, |growth| has_room_to_go_on(&*dialer.machine, growth))
    };

    let mut snapshot_bytes = 0_usize;
    let mut reader = match welcome.snapshot.clone() {
        None => LogReader::new(welcome.state_key.clone()),
        Some((key, snapshot)) => {
            let mut loader = Loader::new(&key, snapshot).map_err(damaged)?;
            for _ in 0..snapshot.parts {
                let part = dialer.receive(connection).await?;
                let replay = |entry: GroupEntry<'_>| match entry {
                    GroupEntry::Change(change) => replay(change),
                    _ => Ok(()),
                };
                let bytes = loader.read(part, replay).map_err(damaged)?;
                snapshot_bytes = snapshot_bytes.saturating_add(bytes);
            }
            loader.finish(key).map_err(damaged)?
        }
    };
    while reader.head().groups < welcome.head.groups {
        let (key, group, Changes(annexed)) = dialer.receive(connection).await?;
        reader.use_key(key);
        reader.read_changes(group, &annexed, &mut replay).map_err(damaged)?;
    }
    reader.use_key(welcome.state_key.clone());
    let writer = reader
        .into_writer(&welcome.head, &dialer.hints.instance, dialer.audit_key.public())
        .map_err(damaged)?;
    let Restoring { state, unread_bytes } = restoring;
    Ok(RestoredState { state, writer, snapshot_bytes, unread_bytes })
}

/// Whether one more change can be applied, and the frame after it still be read. `growth` is what that
/// change takes besides, in small pieces.
///
/// The count of free bytes is not enough, since they may lie in gaps between stored values that are too
/// small for a frame. Only an allocation shows that they are in one piece.
fn has_room_to_go_on(machine: &dyn Machine, growth: usize) -> bool {
    if machine.free_memory() < RESTORE_BYTES.saturating_add(growth) {
        return false;
    }
    let mut trial = Vec::<u8>::new();
    let fits = trial.try_reserve_exact(RESTORE_BYTES).is_ok();
    // Otherwise the compiler may remove the unused allocation, and assume that it succeeded.
    drop(black_box(trial));
    fits
}

fn damaged(damage: Damage) -> StopReason {
    StopReason::StoredState(damage.into())
}
