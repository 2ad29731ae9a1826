//! Finds in the log who made the cells that were stored without their maker.
//!
//! This happens at most once for an instance, since the answer becomes part of its state.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anchorite_audit::group::{GroupEntry, Opener};
use anchorite_audit::link::Reading;
use anchorite_audit::record::{Event, Record};
use anchorite_machine::yield_now;
use anchorite_wire::fixed::Id;

use crate::broker::{Broker, LogReadError, StoredGroup};
use crate::gateway::Gateway;

/// The pause between tries. It is long, since each try reads the log from its start.
const RETRY_PAUSE: Duration = Duration::from_secs(5);

/// Tells the gate the maker of each such cell. The gate ends a cell that has none.
///
/// Ending a cell cannot be undone, and storage is not trusted. So this waits until the log can be read,
/// and a cell ends only if the whole log has no record of its making.
pub(crate) async fn restore(Gateway { dispatcher, broker, machine, .. }: &Gateway) {
    let cells = dispatcher.gate().cells_without_maker();
    if cells.is_empty() {
        return;
    }
    machine.say("reading the log for the makers of stored cells");
    let mut makers = BTreeMap::new();
    let mut last_line = String::new();
    while let Err(error) = search(broker, &cells, &mut makers).await {
        let line = format!("waiting until the log can be read: {error}");
        if line != last_line {
            machine.say(&line);
            last_line = line;
        }
        machine.sleep(RETRY_PAUSE).await;
    }
    for cell in cells {
        dispatcher.restore_maker(cell, makers.get(&cell).map(String::as_str));
    }
}

/// A snapshot holds no records, so the search starts at the log's first record.
async fn search(
    broker: &Broker,
    cells: &BTreeSet<Id>,
    makers: &mut BTreeMap<Id, String>,
) -> Result<(), LogReadError> {
    let mut groups = broker.read_log(Reading { from: 0, bookmark: false, contents: false }).await?;
    let mut opener = Opener::new(broker.state_key.clone());
    while makers.len() < cells.len()
        && let Some(StoredGroup { key, group, .. }) = groups.next().await?
    {
        let note = |entry: GroupEntry<'_>| {
            if let GroupEntry::Record(bytes) = entry
                && let Ok(Record { event: Event::Cell { cell, by, .. }, .. }) =
                    anchorite_wire::decode(bytes)
                && cells.contains(&cell)
            {
                makers.insert(cell, by);
            }
            Ok(())
        };
        opener.use_key(key);
        opener.open(group, note)?;
        yield_now().await;
    }
    Ok(())
}
