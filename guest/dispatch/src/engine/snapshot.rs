//! Takes a snapshot of the running dispatcher, part by part.

use anchorite_audit::snapshot::{Sealer, Snapshot, SnapshotPart};
use anchorite_machine::{random, yield_now};
use anchorite_wire::fixed::Hex;
use anchorite_wire::keys::Secret;

use super::{Dispatcher, Unavailable};
use crate::gate::Gate;
use crate::memory::bounds::aside_bytes;
use crate::snapshot::{Overtaken, Walk};

/// The most objects that are read before calls get a turn.
const STEPS: usize = 256;

/// A snapshot that is being read out while calls go on.
pub struct SnapshotInProgress<'a> {
    dispatcher: &'a Dispatcher,
    /// None once it has been read to its end.
    walk: Option<Walk>,
    sealer: Sealer,
    /// Its [era](anchorite_audit::retained::Annex::era), if the state is erasable.
    pub era: Option<u64>,
}

impl Dispatcher {
    /// Begins a snapshot of the state as it is now. There may be one at a time.
    pub fn snapshot(&self, state_key: &Secret) -> SnapshotInProgress<'_> {
        self.decide(Gate::abandon_lapsed_imports);
        let mut sealer = Sealer::new(state_key, &self.journal.cut(), Hex(random(&*self.runtime)));
        let gate = &mut *self.gate.borrow_mut();
        let aside = aside_bytes(gate.cells_bytes);
        let walk = Walk::begin(&mut gate.state, aside, &mut |change| sealer.change(&change));
        let era = gate.state.erasures.map(|erasures| erasures.made);
        SnapshotInProgress { dispatcher: self, walk: Some(walk), sealer, era }
    }

    /// Waits until there is an erasure that only a snapshot can finish.
    pub async fn erasure_needs_snapshot(&self) {
        while !self.gate().has_unfinished_erasure() {
            self.signals.principal_acted.notified().await;
        }
    }

    /// Takes the broker's word that it has destroyed the keys of all eras before this one.
    pub fn eras_destroyed_before(&self, era: u64) {
        self.decide(|gate| gate.finish_erasures(era));
    }
}

impl SnapshotInProgress<'_> {
    /// The next encrypted part for the broker, or none after the last.
    pub async fn next_part(&mut self) -> Result<Option<SnapshotPart>, Overtaken> {
        loop {
            yield_now().await;
            for _ in 0..STEPS {
                let part = self.sealer.take();
                let Some(walk) = self.walk.as_mut().filter(|_| part.is_none()) else {
                    return Ok(part);
                };
                let mut seal = |change| self.sealer.change(&change);
                if !walk.step(&self.dispatcher.gate().state, &mut seal)? {
                    self.walk = None;
                    self.sealer.seal();
                }
            }
        }
    }

    /// After the last part: puts the snapshot's hash in the log, and waits until that is durable.
    pub async fn finish(self) -> Result<Snapshot, Unavailable> {
        let snapshot = self.sealer.snapshot();
        let journal = &self.dispatcher.journal;
        journal.room().await?;
        self.dispatcher.decide(|gate| gate.log_snapshot(&snapshot));
        journal.flush().await.map(|()| snapshot)
    }
}
