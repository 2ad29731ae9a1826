//! Makes a successful call's staged writes take effect, all or none.

use std::collections::BTreeSet;

use anchorite_audit::record::{Event, Rule};
use anchorite_wire::policy::matches;

use super::effects::find_area;
use super::{CallId, Gate, broken};
use crate::refusal::Refusal;
use crate::state::{Change, Undo};

impl Gate {
    pub(super) fn commit(&mut self, id: CallId) -> Result<(), Refusal> {
        if self.calls[&id].number > 0 {
            self.check_active(id)?;
        }
        if self.calls[&id].transaction.writes.is_empty() {
            return Ok(());
        }
        let (rules, transaction) =
            (self.rules.clone(), std::mem::take(&mut self.call_mut(id).transaction));

        // The label may have risen since a write was staged, and whether it commits may depend on what
        // raised it.
        let written: BTreeSet<_> =
            transaction.writes.keys().map(|(collection, _)| collection.clone()).collect();
        let mut areas = BTreeSet::new();
        for collection in &written {
            let area = find_area(&rules, collection)?;
            if areas.insert(&area.pattern) && !broken!(self, ForgetsTheCheckAtCommit) {
                self.check_write(id, collection, area.label)?;
            }
        }
        // The cell's label already covers everything in `seen`, so a conflict tells it nothing new.
        for ((collection, part), version) in &transaction.seen {
            let contents = self.contents(find_area(&rules, collection)?);
            // A collection can have come and gone since it was found missing.
            let gone = !contents.has(collection) && written.contains(collection);
            if gone || contents.version(collection, part) != *version {
                let message =
                    format!("\"{collection}\" changed while {} was using it", self.calls[&id].tool);
                return Err(Refusal::new(Rule::Conflict, message)
                    .help("its staged writes were discarded; call it again"));
            }
        }
        let mut charges = Vec::new();
        for area in rules.areas.iter().filter(|area| areas.contains(&area.pattern)) {
            let writes = transaction
                .writes
                .iter()
                .map(|((collection, key), value)| (&**collection, &**key, value.as_deref()));
            charges.extend(self.find_room(
                id,
                area,
                writes.filter(|(collection, ..)| matches(&area.pattern, collection)),
            )?);
        }

        charges.into_iter().for_each(|charge| self.change(charge));
        let (cell, call, writes) =
            (self.calls[&id].cell, self.calls[&id].number, transaction.writes.len() as u64);
        for ((collection, key), value) in transaction.writes {
            self.change(Change::Write {
                area: find_area(&rules, &collection)?.pattern.clone(),
                collection: collection.to_string(),
                key: key.to_string(),
                value: value.map(|value| value.to_vec().into()),
                undo: Undo::By { cell, call },
            });
        }
        self.log_for(cell, Event::Commit { cell, call, writes });
        Ok(())
    }
}
