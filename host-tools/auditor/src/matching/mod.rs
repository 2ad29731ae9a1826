//! Matches effects with their admissions, one to one. It keeps only what is still open.

mod mismatch;
mod waiting;

use std::collections::{BTreeMap, HashMap, HashSet};

use anchorite_audit::record::{End, Event, Outcome, Record, Verdict, leaves_the_vm};
use anchorite_wire::attestation::Boot;
use anchorite_wire::effect::Op;
use anchorite_wire::fixed::Id;
use anchorite_wire::owner::{Decision, Intent, Status};
use serde::Serialize;

pub use self::mismatch::Mismatch;
use self::waiting::Waiting;

/// A cell, and a call's number in it.
type CallName = (Id, u64);

/// What the records so far have left open.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    cells: HashMap<Id, Status>,
    /// The calls that have had an effect, and not ended.
    running: HashMap<CallName, Running>,
    /// Runs of calls that have ended: the last number of each, by its first.
    ended: BTreeMap<CallName, u64>,
    /// Admitted requests that have no outcome yet.
    sent: HashMap<Id, Sent>,
    /// How many calls each call has been allowed to start, by tool, that have not ended.
    started: HashMap<(CallName, String), u64>,
    /// The effects that waited when an earlier boot ended, until they wait again or are dropped.
    waited_before: HashMap<CallName, Waiting>,
    /// The calls that had acted when an earlier boot ended, and so may do nothing more.
    acted_before: HashSet<CallName>,
    /// Whether `sent` may still hold requests of the boot before.
    booting: bool,
    tally: Tally,
}

/// How many effects the log holds, by what became of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    /// Effects that were carried out at once, and staged writes that were committed.
    pub admitted: u64,
    pub refused: u64,
    pub approved: u64,
    /// Requests whose outcome the VM never learned.
    pub unknown: u64,
    /// Requests and started calls that were under way when the log ends, and effects that waited then.
    pub open: u64,
}

#[derive(Clone, Debug, Default)]
struct Running {
    /// The staged writes by collection and key, each with whether it is sure to be pending.
    /// In a family, the log does not
    /// say whether a `delete` found its collection, or whether a `create` made one anew.
    staged: BTreeMap<(String, String), bool>,
    committed: bool,
    /// How many of its effects cannot be undone. The log does not say whether an `erase`, a `create` or a
    /// `drop` found anything to do, so those do not count.
    irreversible: u64,
    /// Whether a call that it invoked has yet to end. That counts as irreversible, unless the call ends
    /// without having done anything that lasts.
    is_invoking: bool,
    waiting: Option<Waiting>,
    sending: Option<Id>,
}

#[derive(Clone, Debug)]
struct Sent {
    index: u64,
    /// The call that sent the request, until the boot that sent it is over.
    call: Option<CallName>,
    /// How many records have counted its tokens: first the reservation, then the charge.
    counts: u8,
}

impl Running {
    /// A redacted record has an empty key. Each after a collection's first may or may not be a further key.
    fn stage(&mut self, index: u64, collection: &str, key: &str, op: Op) {
        let place = (collection.to_owned(), key.to_owned());
        if key.is_empty() && self.staged.contains_key(&place) {
            self.staged.insert((collection.into(), format!("\0{index}")), false);
        }
        *self.staged.entry(place).or_default() |= op == Op::Put;
    }

    /// With an empty key, it may or may not be one of those that were staged.
    fn unstage(&mut self, collection: &str, key: &str) {
        let place = (collection.to_owned(), key.to_owned());
        if self.staged.remove(&place).is_some() && key.is_empty() {
            self.staged.insert(place, false);
        }
    }

    fn has_acted(&self) -> bool {
        self.committed || self.irreversible > 0
    }
}

impl Ledger {
    /// Takes the next record, which `boot` logged at `index`.
    pub fn enter(&mut self, index: u64, record: &Record, boot: &Boot) -> Result<(), Mismatch> {
        if matches!(record.event, Event::Boot { .. } | Event::Effect { .. } | Event::Call { .. })
            && std::mem::take(&mut self.booting)
            && let Some(oldest) = self.sent.values().map(|sent| sent.index).min()
        {
            return Err(Mismatch::NoOutcomeAtBoot(oldest));
        }
        match &record.event {
            Event::Boot { .. } => {
                self.restart();
                Ok(())
            }
            Event::Cell { cell, .. } => {
                require(self.cells.insert(*cell, Status::Active).is_none(), Mismatch::CellExists)
            }
            Event::Status { cell, status, .. } => require(
                self.cells.insert(*cell, *status).is_some_and(|old| !old.has_ended()),
                Mismatch::StatusOfNoCell,
            ),
            Event::Effect { .. } => self.effect(index, record, boot),
            Event::Decision { by, decision } => self.decision(by, &decision.statement),
            Event::Quorum { cell, call, intent, people } => {
                self.quorum((*cell, *call), *intent, *people)
            }
            Event::Dropped { cell, call, intent } => self.dropped((*cell, *call), *intent),
            Event::Outcome { intent, outcome } => self.outcome(*intent, *outcome),
            Event::Commit { cell, call, writes } => self.commit((*cell, *call), *writes),
            Event::Rerun { cell, call } => self.rerun((*cell, *call)),
            Event::Call { cell, call, parent, tool, end, .. } => {
                self.end((*cell, *call), *parent, tool, *end)
            }
            Event::Reserved { cell, call, intent, .. } => {
                self.count_tokens((*cell, *call), *intent, 0)
            }
            Event::Charged { cell, call, intent, .. } => {
                self.count_tokens((*cell, *call), *intent, 1)
            }
            _ => Ok(()),
        }
    }

    pub fn tally(&self) -> Tally {
        let waiting = self.running.values().filter(|running| running.waiting.is_some()).count();
        let resumed = self.waited_before.values().filter(|waiting| waiting.is_resumed).count();
        Tally {
            open: (self.sent.len() + waiting + resumed) as u64 + self.started.values().sum::<u64>(),
            ..self.tally
        }
    }

    fn effect(&mut self, index: u64, record: &Record, boot: &Boot) -> Result<(), Mismatch> {
        let Event::Effect {
            cell,
            call,
            ref tool,
            op,
            ref target,
            ref key,
            payload,
            amount,
            intent,
            verdict,
        } = record.event
        else {
            return Ok(());
        };
        let name = (cell, call);
        let refused = matches!(verdict, Verdict::Refused(_));
        require(!self.has_ended(name), Mismatch::EffectAfterEnd)?;
        require(!self.acted_before.contains(&name), Mismatch::RerunAfterActing)?;
        require(refused || self.is_active(cell), Mismatch::InactiveCell)?;
        let running = self.running.entry(name).or_default();
        require(running.sending.is_none(), Mismatch::EffectBeforeOutcome)?;
        let as_intent = |id, label: &str| Intent {
            id,
            instance: boot.instance.clone(),
            boot: boot.audit_key,
            cell,
            call,
            tool: tool.clone(),
            op,
            target: target.clone(),
            key: key.clone(),
            payload: payload.unwrap_or_default(),
            amount,
            label: label.into(),
        };
        match (running.waiting.take(), intent) {
            (Some(waiting), intent) => {
                let same =
                    intent.is_some_and(|id| as_intent(id, &waiting.intent.label) == waiting.intent);
                require(same && verdict != Verdict::Waiting, Mismatch::OtherEffectThanWaited)?;
                require(refused || waiting.is_approved(), Mismatch::NotApproved)?;
            }
            (None, Some(id)) if verdict == Verdict::Waiting => {
                let intent = as_intent(id, &record.label);
                running.waiting = Some(match self.waited_before.remove(&name) {
                    Some(earlier) => earlier.resume(intent)?,
                    None => Waiting::new(intent, payload),
                });
            }
            (None, intent) => require(
                refused
                    || (!matches!(op, Op::Release | Op::Start)
                        && (intent.is_none() || leaves_the_vm(op))),
                Mismatch::NotApproved,
            )?,
        }
        match (verdict, op) {
            (Verdict::Refused(_), _) => self.tally.refused += 1,
            (Verdict::Waiting, _) => require(intent.is_some(), Mismatch::WaitWithoutIntent)?,
            (Verdict::Staged, Op::Put | Op::Delete) => running.stage(index, target, key, op),
            (Verdict::Staged, _) | (_, Op::Put | Op::Delete) => {
                return Err(Mismatch::ImpossibleVerdict);
            }
            (Verdict::Admitted, _) => {
                self.tally.admitted += 1;
                let is_sure = !matches!(
                    op,
                    Op::Get | Op::List | Op::Scan | Op::Erase | Op::Create | Op::Drop | Op::Start
                );
                running.irreversible += u64::from(is_sure);
                match op {
                    _ if leaves_the_vm(op) => {
                        let intent = intent.ok_or(Mismatch::RequestWithoutIntent)?;
                        running.sending = Some(intent);
                        let before =
                            self.sent.insert(intent, Sent { index, call: Some(name), counts: 0 });
                        require(before.is_none(), Mismatch::IntentRepeated)?;
                    }
                    Op::Invoke | Op::Spawn => {
                        running.is_invoking = op == Op::Invoke;
                        *self.started.entry((name, target.clone())).or_default() += 1
                    }
                    // What is done at once replaces what was staged in the same place.
                    Op::Overwrite | Op::Release | Op::Erase => running.unstage(target, key),
                    Op::Drop => running.staged.retain(|(collection, _), _| collection != target),
                    Op::Create => {
                        let members = running
                            .staged
                            .iter_mut()
                            .filter(|((collection, _), _)| collection == target);
                        members.for_each(|(_, sure)| *sure = false);
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Sets aside what the next boot may take up again.
    fn restart(&mut self) {
        for (name, mut running) in self.running.drain() {
            // The log cannot say whether the call that it invoked had done anything. That one is cut off too.
            running.irreversible -= u64::from(running.is_invoking);
            if running.has_acted() {
                self.acted_before.insert(name);
            }
            self.waited_before.extend(running.waiting.map(|waiting| (name, waiting)));
        }
        self.waited_before.values_mut().for_each(|waiting| waiting.is_resumed = false);
        self.started.clear();
        self.sent.values_mut().for_each(|sent| sent.call = None);
        self.booting = true;
    }

    fn waiting(&mut self, name: CallName) -> Option<&mut Waiting> {
        self.running.get_mut(&name)?.waiting.as_mut()
    }

    fn decision(&mut self, by: &str, decision: &Decision) -> Result<(), Mismatch> {
        let name = (decision.intent.cell, decision.intent.call);
        let waiting = self.waiting(name).ok_or(Mismatch::DecisionWithoutWait)?;
        let was_approved = waiting.is_approved();
        waiting.decide(by, decision)?;
        let is_approved = waiting.is_approved();
        self.tally.approved =
            self.tally.approved + u64::from(is_approved) - u64::from(was_approved);
        Ok(())
    }

    fn quorum(&mut self, name: CallName, intent: Id, people: u32) -> Result<(), Mismatch> {
        let waiting = self.waiting(name).filter(|waiting| waiting.intent.id == intent);
        let quorum = &mut waiting.ok_or(Mismatch::QuorumWithoutWait)?.quorum;
        require(*quorum.get_or_insert(people) == people, Mismatch::QuorumChanged)
    }

    fn dropped(&mut self, name: CallName, intent: Id) -> Result<(), Mismatch> {
        self.tally.refused += 1;
        let waited = self.waited_before.remove(&name);
        require(waited.is_some_and(|it| it.intent.id == intent), Mismatch::DroppedWithoutWait)
    }

    fn outcome(&mut self, intent: Id, outcome: Outcome) -> Result<(), Mismatch> {
        let sent = self.sent.remove(&intent).ok_or(Mismatch::OutcomeWithoutRequest)?;
        self.tally.unknown += u64::from(outcome == Outcome::Unknown);
        match sent.call.and_then(|name| self.running.get_mut(&name)) {
            Some(running) => {
                running.sending = None;
                running.irreversible -= u64::from(outcome == Outcome::NotSent);
            }
            None => require(outcome == Outcome::Unknown, Mismatch::OutcomeAcrossBoots)?,
        }
        Ok(())
    }

    /// `before` is how many records must have counted the request's tokens already.
    fn count_tokens(&mut self, name: CallName, intent: Id, before: u8) -> Result<(), Mismatch> {
        let sent = self
            .sent
            .get_mut(&intent)
            .filter(|sent| sent.call == Some(name) && sent.counts == before);
        sent.ok_or(Mismatch::TokensOutOfTurn)?.counts += 1;
        Ok(())
    }

    fn commit(&mut self, name @ (cell, _): CallName, writes: u64) -> Result<(), Mismatch> {
        require(self.is_active(cell), Mismatch::InactiveCell)?;
        let running = self.running.entry(name).or_default();
        let staged = std::mem::take(&mut running.staged);
        let sure = staged.values().filter(|sure| **sure).count() as u64;
        let staged = staged.len() as u64;
        if !(sure.max(1)..=staged).contains(&writes) {
            return Err(Mismatch::WrongCommit { writes, staged });
        }
        running.committed = true;
        self.tally.admitted += writes;
        Ok(())
    }

    fn rerun(&mut self, name: CallName) -> Result<(), Mismatch> {
        require(!self.has_ended(name), Mismatch::RerunAfterEnd)?;
        let running = self.running.remove(&name).unwrap_or_default();
        let has_acted = running.has_acted() || self.acted_before.contains(&name);
        require(!has_acted, Mismatch::RerunAfterActing)?;
        self.waited_before.entry(name).and_modify(|waiting| waiting.is_resumed = true);
        require(running.waiting.is_none(), Mismatch::RerunWhileWaiting)
    }

    fn end(
        &mut self,
        name: CallName,
        parent: Option<u64>,
        tool: &str,
        end: End,
    ) -> Result<(), Mismatch> {
        let (cell, number) = name;
        require(self.cells.contains_key(&cell), Mismatch::CallOfNoCell)?;
        require(!self.waited_before.contains_key(&name), Mismatch::EndBeforeDrop)?;
        let was_cut_off = self.acted_before.remove(&name);
        require(!was_cut_off || end != End::Succeeded, Mismatch::RerunAfterActing)?;
        if let Some(parent) = parent {
            let key = ((cell, parent), tool.to_owned());
            let allowed = self.started.remove(&key).ok_or(Mismatch::CallNotStarted)?;
            self.started.extend((allowed > 1).then(|| (key, allowed - 1)));
            let has_acted = self.running.get(&name).is_some_and(Running::has_acted);
            if let Some(parent) = self.running.get_mut(&(cell, parent))
                && std::mem::take(&mut parent.is_invoking)
                && !has_acted
            {
                parent.irreversible -= 1;
            }
        }
        if let Some(Running { staged, committed, waiting, sending, .. }) =
            self.running.remove(&name)
        {
            require(sending.is_none(), Mismatch::EndBeforeOutcome)?;
            if end == End::Succeeded {
                require(!staged.into_values().any(|sure| sure), Mismatch::SuccessWithoutCommit)?;
                require(waiting.is_none(), Mismatch::SuccessWhileWaiting)?;
            } else {
                require(!committed, Mismatch::FailureAfterCommit)?;
            }
        }
        // Every call that did not start has the number 0.
        if number > 0 {
            require(!self.has_ended(name), Mismatch::EndRepeated)?;
            let last = self.ended.remove(&(cell, number.saturating_add(1))).unwrap_or(number);
            match self.ended.range_mut((cell, 0)..name).next_back() {
                Some((_, end)) if *end == number - 1 => *end = last,
                _ => _ = self.ended.insert(name, last),
            }
        }
        Ok(())
    }

    fn is_active(&self, cell: Id) -> bool {
        self.cells.get(&cell) == Some(&Status::Active)
    }

    fn has_ended(&self, name @ (cell, number): CallName) -> bool {
        self.ended.range((cell, 0)..=name).next_back().is_some_and(|(_, last)| number <= *last)
    }
}

fn require(holds: bool, mismatch: Mismatch) -> Result<(), Mismatch> {
    if holds { Ok(()) } else { Err(mismatch) }
}
