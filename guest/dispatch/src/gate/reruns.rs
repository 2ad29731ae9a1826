//! Runs a call again after a conflict with another, unless it has done something that cannot be undone.

use anchorite_audit::record::{Event, Rule};
use anchorite_wire::effect::Effect;

use super::isolation::Footprint;
use super::precedence::Access;
use super::{CallId, Gate, NoResult, Started};
use crate::refusal::Refusal;
use crate::transaction::WANTED_BYTES;

/// The most times that a call is run again.
const RERUNS: u32 = 32;

impl Gate {
    /// Whether the call's next run may begin. If not, the call is queued.
    pub fn may_restart(&mut self, call: &Started) -> Result<bool, Refusal> {
        self.try_take_turn(call.id, &|_| Access { restarts: true, ..Access::default() })
    }

    /// The result that a run is to be judged by. If a call that it invoked had a conflict, and it has not
    /// acted, that is the conflict: whatever its tool made of the child's failure does not count.
    pub(super) fn with_child_conflict(
        &mut self,
        id: CallId,
        result: Result<String, NoResult>,
    ) -> Result<String, NoResult> {
        let call = self.call_mut(id);
        match (call.child_conflict.take(), &result) {
            (None, _) | (_, Err(NoResult::Cancelled)) => result,
            (Some(_), _) if !call.lasting.is_empty() => result,
            (Some(conflict), _) => Err(conflict.into()),
        }
    }

    /// Takes the call back to its start, or gives `refusal` back if the call must end with it.
    pub(super) fn prepare_rerun(&mut self, id: CallId, refusal: Refusal) -> Result<(), Refusal> {
        let call = &self.calls[&id];
        if refusal.rule != Rule::Conflict || self.is_remote(id) || !call.lasting.is_empty() {
            return Err(refusal);
        }
        // An invoked call shares its root's reads, so only the root can start afresh.
        if call.root != id {
            self.call_mut(call.root).child_conflict = Some(refusal.clone());
            return Err(refusal);
        }
        if call.reruns == RERUNS {
            return Err(refusal
                .because(format!("that happened in each of {} runs", RERUNS + 1))
                .help("nothing took effect; call it again when there are fewer writes"));
        }

        // The next run will probably use the same data, so younger calls are to leave that to it.
        let Footprint { read, mut wanted, .. } = self.take_footprint(id).unwrap_or_default();
        let call = self.call_mut(id);
        wanted.extend(&read);
        wanted.extend(&std::mem::take(&mut call.transaction).parts());
        wanted.coarsen(WANTED_BYTES);

        call.reruns += 1;
        call.effects = 0;
        call.children = 0;
        call.earlier_fuel = call.fuel;
        if let Some(keeping) = &mut call.keeping {
            // Only with the same time and seed can it come back to the effect that it waited with.
            keeping.environment = keeping.environment.filter(|_| keeping.earlier.is_some());
            keeping.told = keeping.told.map(|_| Default::default());
        }
        let cell = call.cell;
        let event = Event::Rerun { cell, call: call.number };
        self.footprint_mut(id).wanted = wanted;
        self.log_for(cell, event);
        Ok(())
    }

    /// Notes an effect that cannot be undone. From now on the call is not run again, its idempotency key
    /// is spent, and other calls wait for what it has used.
    pub(super) fn note_lasting_effect(&mut self, id: CallId, effect: &Effect) {
        self.start_holding(id);
        self.spend_key(id);
        self.call_mut(id).lasting.add(effect);
        self.update_stage(id);
    }
}
