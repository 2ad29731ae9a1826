//! Follows one effect that waits for approvers, also from one boot to the next.

use std::collections::BTreeSet;

use anchorite_wire::fixed::Digest;
use anchorite_wire::owner::{Decision, Intent};

use super::{Mismatch, require};

#[derive(Clone, Debug)]
pub(super) struct Waiting {
    /// What an approver must sign.
    pub intent: Intent,
    /// The payload's hash. The log has none for an empty payload.
    payload: Option<Digest>,
    /// How many people must approve, if the project has rules for it. Otherwise it takes one decision.
    pub quorum: Option<u32>,
    approved_by: BTreeSet<String>,
    is_denied: bool,
    /// Whether a later boot is running its call again, and so may come back to it.
    pub is_resumed: bool,
}

impl Waiting {
    pub(super) fn new(intent: Intent, payload: Option<Digest>) -> Self {
        let approved_by = BTreeSet::new();
        Self { intent, payload, quorum: None, approved_by, is_denied: false, is_resumed: false }
    }

    /// The same wait in a later boot, where its effect is `intent`. The decisions so far stand.
    pub(super) fn resume(self, intent: Intent) -> Result<Self, Mismatch> {
        let is_same = Intent { boot: intent.boot, ..self.intent.clone() } == intent;
        require(is_same && self.is_resumed, Mismatch::OtherEffectThanWaited)?;
        Ok(Self { intent, is_resumed: false, ..self })
    }

    pub(super) fn is_approved(&self) -> bool {
        !self.is_denied && self.approved_by.len() >= self.quorum.unwrap_or(1).max(1) as usize
    }

    pub(super) fn decide(&mut self, by: &str, decision: &Decision) -> Result<(), Mismatch> {
        let Decision { intent, approve } = decision;
        let payload = self.payload.unwrap_or(intent.payload);
        let is_same = *intent == Intent { payload, ..self.intent.clone() };
        require(is_same, Mismatch::DecisionOnOtherEffect)?;
        // Several rules can together need more people than any one of them.
        let is_open = !self.is_denied && (self.quorum.is_some() || self.approved_by.is_empty());
        self.is_denied = !approve;
        let is_new = !approve || self.approved_by.insert(by.into());
        require(is_open && is_new, Mismatch::DecisionRepeated)
    }
}
