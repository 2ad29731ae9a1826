//! Remembers what became of the latest approved effects, for approvers who may not read the log.

use std::collections::VecDeque;

use anchorite_audit::record::{Event, Outcome, Verdict};
use anchorite_labels::Label;
use anchorite_wire::effect::Op;
use anchorite_wire::fixed::Id;
use anchorite_wire::owner::{Fate, Reply};
use anchorite_wire::policy::Right;
use anchorite_wire::text::clip;

use super::Gate;
use crate::rules::AdmittedPrincipal;

/// How many effects are remembered.
const KEPT: usize = 128;
/// How much is remembered of the reason for a refusal.
const REASON_BYTES: usize = 512;

/// The latest approved effects, oldest first.
#[derive(Clone, Default)]
pub(super) struct Fates {
    effects: VecDeque<ApprovedEffect>,
}

#[derive(Clone)]
struct ApprovedEffect {
    intent: Id,
    /// The clearance of its cell, which an approver's must cover.
    clearance: Label,
    fate: Fate,
}

impl Fates {
    /// Begins to follow an effect of a cell with this `clearance`.
    pub(super) fn approved(&mut self, intent: Id, clearance: Label) {
        self.effects.retain(|effect| effect.intent != intent);
        if self.effects.len() == KEPT {
            self.effects.pop_front();
        }
        self.effects.push_back(ApprovedEffect { intent, clearance, fate: Fate::Approved });
    }

    /// Notes that the gate has refused the effect after all.
    pub(super) fn refused(&mut self, intent: Id, reason: &str) {
        self.set(intent, Fate::Refused(clip(reason, REASON_BYTES).into()));
    }

    /// Notes what a record that is being logged says of an approved effect, if anything.
    pub(super) fn follow(&mut self, event: &Event) {
        match *event {
            Event::Effect { intent: Some(intent), op, verdict, .. } => match (verdict, op) {
                (Verdict::Admitted, Op::Fetch | Op::Publish | Op::Pay) => {
                    self.set(intent, Fate::Sending);
                }
                (Verdict::Admitted, _) => self.set(intent, Fate::Done),
                (Verdict::Staged, _) => self.set(intent, Fate::Staged),
                (Verdict::Waiting | Verdict::Refused(_), _) => {}
            },
            Event::Outcome { intent, outcome } => match outcome {
                Outcome::Answered => self.set(intent, Fate::Answered),
                Outcome::NotSent => self.set(intent, Fate::NotSent),
                Outcome::Unknown => self.set(intent, Fate::Unknown),
            },
            _ => {}
        }
    }

    /// Does nothing unless the effect is one that it follows.
    pub(super) fn set(&mut self, intent: Id, fate: Fate) {
        if let Some(effect) = self.effects.iter_mut().find(|effect| effect.intent == intent) {
            effect.fate = fate;
        }
    }
}

impl Gate {
    /// What became of an effect. To an approver whose clearance does not cover its cell, it does not exist.
    pub(super) fn fate(&self, approver: &AdmittedPrincipal, intent: Id) -> Reply {
        if let Ok(pending) = self.waiting(approver, intent)
            && !pending.ballot.consents.is_empty()
        {
            return Reply::Fate(Some(Fate::MoreNeeded(self.approvals_missing(pending))));
        }
        let mut effects = self.fates.effects.iter();
        let found =
            effects.find(|it| it.intent == intent && approver.has(Right::Approve, it.clearance));
        Reply::Fate(found.map(|effect| match &effect.fate {
            Fate::Approved if !self.intents.contains_key(&intent) => Fate::Withdrawn,
            fate => fate.clone(),
        }))
    }
}
