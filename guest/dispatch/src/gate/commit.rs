//! Makes a successful call's staged writes take effect, all of them or none.

use anchorite_audit::record::{Event, Rule};

use super::objects::find_area;
use super::precedence::Access;
use super::room::sees_room;
use super::{CallId, Gate};
use crate::refusal::Refusal;
use crate::rules::Area;
use crate::state::Change;
use crate::store::{CommittedWrite, Keep, cost};
use crate::transaction::Staged;

/// One staged write, with the object that it is for.
struct StagedWrite<'a> {
    collection: &'a str,
    key: &'a str,
    staged: &'a Staged,
}

/// A call's staged writes to one area.
struct AreaWrites<'a> {
    area: &'a Area,
    writes: Vec<StagedWrite<'a>>,
}

impl Gate {
    /// Commits the call's staged writes and returns true, or queues the call and returns false. A refusal
    /// leaves the store as it was.
    pub(super) fn try_commit(&mut self, id: CallId) -> Result<bool, Refusal> {
        self.check_active(id)?;
        if self.calls[&id].transaction.writes.is_empty() {
            return Ok(true);
        }
        self.check_commit(id)?;
        let access = |gate: &Self| Access {
            writes: gate.calls[&id].transaction.parts(),
            ..Access::default()
        };
        if !self.try_take_turn(id, &access)? {
            return Ok(false);
        }
        let changes = self.plan_commit(id)?;

        let call = self.call_mut(id);
        let transaction = std::mem::take(&mut call.transaction);
        let cell = call.cell;
        let event =
            Event::Commit { cell, call: call.number, writes: transaction.writes.len() as u64 };
        // An invoked call commits before its caller ends, so the footprint that they share must show it.
        let written_for_caller = (call.root != id).then(|| transaction.parts());
        self.note_commit(id, transaction.writes.len(), &changes);
        // The changes hold copies of the values, and the store is about to take another.
        drop(transaction);
        self.change_store(Some(id), changes);
        if let Some(parts) = written_for_caller {
            self.footprint_mut(id).written.extend(&parts);
        }
        self.log_for(cell, event);
        Ok(true)
    }

    /// Checks again what may have changed since the writes were staged.
    fn check_commit(&self, id: CallId) -> Result<(), Refusal> {
        let objects = || self.calls[&id].transaction.writes.keys();
        for (collection, key) in objects() {
            let area = find_area(&self.rules, collection)?;
            // The label may have risen, and whether the call got this far may depend on what raised it.
            self.check_write(id, collection, area.label_of(key))?;
            // A call that this one invoked can have dropped the collection.
            if !self.contents(area).has(collection) {
                return Err(self.conflict(id, collection));
            }
        }
        for (collection, key) in objects() {
            self.check_not_outdated(id, collection, key)?;
        }
        self.check_fresh(id)
    }

    /// The changes that commit the call, if every area has room for its writes and their undo.
    fn plan_commit(&self, id: CallId) -> Result<Vec<Change>, Refusal> {
        let call = &self.calls[&id];
        let root = &self.calls[&call.root];
        let count = self.count_for_commit(id, call.transaction.writes.len());
        let commit = |area: &Area, writes| Change::Commit {
            area: area.pattern.clone(),
            cell: call.cell,
            call: root.number,
            call_writes: count,
            writes,
        };
        let mut changes = Vec::new();
        for AreaWrites { area, writes } in self.staged_by_area(id)? {
            let values =
                writes.iter().map(|it| (it.collection, it.key, it.staged.value.as_deref()));
            changes.extend(self.find_room(id, area, values)?);
            let keeps = self.plan_undo(id, area, &writes)?;
            let writes = writes.iter().zip(keeps).map(|(write, keep)| CommittedWrite {
                collection: write.collection.into(),
                key: write.key.into(),
                value: write.staged.value.as_ref().map(|value| value.to_vec().into()),
                keep,
            });
            changes.push(commit(area, writes.collect()));
        }
        Ok(changes)
    }

    fn staged_by_area(&self, id: CallId) -> Result<Vec<AreaWrites<'_>>, Refusal> {
        let mut areas = Vec::<AreaWrites<'_>>::new();
        for ((collection, key), staged) in &self.calls[&id].transaction.writes {
            let area = find_area(&self.rules, collection)?;
            let write = StagedWrite { collection, key, staged };
            // The writes are sorted, and an area's collections share a prefix, so they are neighbours.
            match areas.last_mut() {
                Some(last) if last.area.pattern == area.pattern => last.writes.push(write),
                _ => areas.push(AreaWrites { area, writes: vec![write] }),
            }
        }
        Ok(areas)
    }

    /// For each write, how long the undo history is to keep it, or none if it cannot be undone.
    ///
    /// A value that the cell overwrites for the first time must be kept, unless the write was ruled on as
    /// an irreversible one. The call's other writes are kept with such a value if there is room.
    fn plan_undo(
        &self,
        id: CallId,
        area: &Area,
        writes: &[StagedWrite<'_>],
    ) -> Result<Vec<Option<Keep>>, Refusal> {
        let (call, cell) = self.running(id);
        let contents = self.contents(area);
        let first_overwrite = |write: &StagedWrite<'_>| {
            contents.first_overwrite_bytes(call.cell, write.collection, write.key)
        };
        let first_overwrites = Vec::from_iter(writes.iter().map(first_overwrite));
        let planned = || writes.iter().zip(&first_overwrites);

        let first_bytes: usize = first_overwrites.iter().flatten().sum();
        // A cell that writes above its own label may not learn whether there is room, so it always finds some.
        let has_room = !sees_room(cell.label, area) || contents.can_keep(first_bytes);
        let must_keep =
            planned().filter(|(write, _)| !write.staged.waives_undo).flat_map(|(_, bytes)| bytes);
        if !has_room && !contents.can_keep(must_keep.sum()) {
            // As a conflict, this runs the call again, and that run asks an approver.
            let message = format!("the undo history of \"{}\" has filled meanwhile", area.pattern);
            return Err(Refusal::new(Rule::Conflict, message));
        }

        let undo_bytes = |write: &StagedWrite<'_>| {
            cost(write.key, contents.get(write.collection, write.key).map(|old| &**old))
        };
        let other_bytes = writes.iter().map(undo_bytes).sum::<usize>() - first_bytes;
        let keeps_whole_call =
            first_bytes > 0 && contents.can_keep_whole_call(first_bytes, other_bytes);
        let keeps = planned().map(|(write, first_overwrite)| match first_overwrite {
            Some(_) if write.staged.waives_undo && !has_room => None,
            Some(_) => Some(Keep::FirstOverwrite),
            None if keeps_whole_call => Some(Keep::RestOfCall),
            None => Some(Keep::Forgettable),
        });
        Ok(keeps.collect())
    }
}
