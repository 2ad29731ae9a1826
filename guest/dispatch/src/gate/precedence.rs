//! Which of two calls goes first when they use the same data.
//!
//! - A call that has done something irreversible cannot be run again, so it must not go stale. It *holds*
//!   what it has read and written until it ends, as if with locks, and others wait for it.
//! - A call that was run again, or has had to wait, *wants* the data that it used. Younger calls wait for
//!   it, so that it does not starve.
//! - A call waits only for one whose label its own dominates, since a wait for a higher call would be a
//!   signal down. It goes ahead instead, and the higher call goes stale.
//! - Nor does it wait for one that *steps aside*, as a call does that has only fetched and then waits long for a person.

use anchorite_wire::effect::Capability;
use anchorite_wire::owner::Status;

use super::isolation::Footprint;
use super::{CallId, Gate};
use crate::parts::StoreParts;

/// What a call is about to do with the store.
#[derive(Default)]
pub(super) struct Access {
    pub(super) reads: StoreParts,
    pub(super) writes: StoreParts,
    /// Whether it cannot be undone and the call goes on after it, so that the call will then hold.
    pub(super) is_irreversible: bool,
    /// For the call's first irreversible access: what it has staged, and so will write when it commits.
    pub(super) staged: StoreParts,
    /// Whether it is the start of another run.
    pub(super) restarts: bool,
}

/// A root call, with what it has used.
#[derive(Clone, Copy)]
pub(super) struct Party<'a> {
    pub(super) root: CallId,
    pub(super) footprint: &'a Footprint,
}

impl Gate {
    /// An irreversible access that itself touches nothing in the store.
    pub(super) fn irreversible_access(&self, id: CallId) -> Access {
        let transaction = &self.calls[&id].transaction;
        let staged = if self.is_holding(id) { StoreParts::default() } else { transaction.parts() };
        Access { is_irreversible: true, staged, ..Access::default() }
    }

    /// The calls that `root` could have to wait for, oldest first.
    pub(super) fn rivals(&self, root: CallId) -> impl DoubleEndedIterator<Item = Party<'_>> {
        self.parties().filter(move |them| {
            let is_older_and_wants = them.root < root
                && !them.footprint.wanted.is_empty()
                && !(self.steps_aside(them.root) && self.waits_for_a_person(them.root));
            them.root != root
                && (them.footprint.is_holding || is_older_and_wants)
                && self.label_of(root).dominates(self.label_of(them.root))
        })
    }

    /// Whether other calls go ahead of this one whenever it waits for a person.
    pub(crate) fn steps_aside(&self, id: CallId) -> bool {
        self.calls[&self.calls[&id].root].steps_aside
    }

    /// Lets them, and gives up what it holds. Before it acts again it must get that back, as any call must
    /// before it first acts. Otherwise two calls could both act on what only one of them may change.
    ///
    /// A call that has done more than fetch keeps its hold, or another could pay again on the same read.
    pub(crate) fn step_aside(&mut self, id: CallId) {
        let root = self.calls[&id].root;
        self.call_mut(root).steps_aside = true;
        let mut members = self.calls.values().filter(|call| call.root == root);
        if !members.any(|call| call.lasting.has_changed_something) {
            self.isolation.footprints.entry(root).and_modify(|it| it.is_holding = false);
        }
        self.queue.wake_those_behind(root);
    }

    /// Whether `us` must wait for the rival `them` before it makes the access.
    pub(super) fn goes_first(&self, them: Party<'_>, us: Party<'_>, access: &Access) -> bool {
        let theirs = them.footprint;
        let clashes_with = |parts| self.clashes(them, us, access, parts);
        if theirs.is_holding {
            // If we began to hold what they are about to commit, we might soon wait for each other.
            let begins_to_hold = access.is_irreversible && !us.footprint.is_holding;
            return access.reads.overlaps(&theirs.written, &|_| true)
                || clashes_with(&theirs.written)
                || clashes_with(&theirs.read)
                || (begins_to_hold && clashes_with(&theirs.wanted));
        }
        // An approver can take long. Meanwhile their call holds up only the next run of a call that would
        // ask an approver too, since only one of the two could use its approval.
        let both_ask = access.restarts
            && self.calls[&us.root].has_asked_approver
            && self.calls[&them.root].intent.is_some();
        let keeps_its_place = both_ask || !self.waits_for_a_person(them.root);
        !us.footprint.is_holding && keeps_its_place && clashes_with(&theirs.wanted)
    }

    /// Whether the access, by `us` who hold, would give an older writer one more call to wait for. A stream
    /// of such calls could keep it waiting for ever, so `us` yield to it.
    pub(super) fn would_starve(&self, them: Party<'_>, us: Party<'_>, access: &Access) -> bool {
        let they_may_write = |collection: &str| self.may_write(them.root, collection);
        let they_want =
            |parts: &StoreParts| parts.overlaps(&them.footprint.wanted, &they_may_write);
        // Yielding to a call that has to wait for us anyway would be a deadlock.
        let they_wait_for_us = || {
            they_want(&us.footprint.read)
                || they_want(&us.footprint.written)
                || self.queue.would_deadlock(us.root, &[them.root])
        };
        them.root < us.root
            && they_want(&access.reads)
            && (!them.footprint.is_holding || self.queue.has(them.root))
            && !self.waits_for_a_person(them.root)
            && !they_wait_for_us()
    }

    /// Whether the call can go on only once an approver has decided, or its cell has been resumed.
    pub(super) fn waits_for_a_person(&self, root: CallId) -> bool {
        let (call, cell) = self.running(root);
        cell.status != Status::Active || call.intent.is_some_and(|intent| !self.is_decided(intent))
    }

    /// Whether the access writes one of `parts`, or makes `us` rely on one of them until we end.
    fn clashes(&self, them: Party<'_>, us: Party<'_>, access: &Access, parts: &StoreParts) -> bool {
        let ours = us.footprint;
        let writes = |written: &StoreParts| written.overlaps(parts, &|_| true);
        // Two calls may both rely on a collection that neither could write.
        let is_contested =
            |name: &str| self.may_write(us.root, name) || self.may_write(them.root, name);
        let relies_on = |read: &StoreParts| read.overlaps(parts, &is_contested);
        writes(&access.writes)
            || writes(&access.staged)
            || ((ours.is_holding || access.is_irreversible) && relies_on(&access.reads))
            || (access.is_irreversible && !ours.is_holding && relies_on(&ours.read))
            || (access.restarts && relies_on(&ours.wanted))
    }

    /// The root's manifest is enough to tell: a call that it invokes can do nothing that it does not declare.
    fn may_write(&self, root: CallId, collection: &str) -> bool {
        let Some(tool) = self.calls[&root].own_tool() else { return false };
        let manifest = &self.rules.tools[tool].manifest;
        [Capability::WriteReversible, Capability::WriteIrreversible, Capability::MutateSchema]
            .into_iter()
            .any(|capability| manifest.declares(capability, collection))
    }

    /// Every root that has used the store or acted, oldest first.
    pub(super) fn parties(&self) -> impl DoubleEndedIterator<Item = Party<'_>> {
        self.isolation.footprints.iter().map(|(&root, footprint)| Party { root, footprint })
    }
}
