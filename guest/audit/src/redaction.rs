//! The form in which a project with retention logs a record that could identify someone.
//!
//! The redacted record keeps what proves that the gate did its job: who, when, which tool, which target, how
//! much, and the verdict. It loses object keys, bindings and the subject's id. Its `blind` is a hash of the
//! original, which is [retained](crate::retained) until it is erased.
//!
//! Exports hold the original, and their readers redact it to get the leaf. So what is taken out of a kind of
//! record never changes.

use anchorite_labels::split_subject;
use anchorite_wire::fixed::hash;
use anchorite_wire::keys::Signed;

use crate::record::{Event, Record};

impl Record {
    /// The record without what could identify someone, or none if it holds nothing of the kind.
    pub fn redacted(&self) -> Option<Self> {
        let mut redacted = self.clone();
        let has_subject = split_subject(&self.label).is_some();
        widen(&mut redacted.label);
        redact(&mut redacted.event, has_subject);
        (redacted != *self).then(|| {
            // The original's own blind keeps this hash from confirming a guess.
            let blind = hash(&[b"anchorite/original/1\0", &anchorite_wire::encode(self)]).prefix();
            Self { blind, ..redacted }
        })
    }
}

impl Event {
    /// The target and the key that the event names, if any. They need not be those of an object.
    pub fn target_and_key(&self) -> Option<(&str, &str)> {
        match self {
            Self::Effect { target, key, .. }
            | Self::NoUndo { target, key, .. }
            | Self::Data { collection: target, key, .. } => Some((target, key)),
            Self::Rollback { undo, .. } => Some((&undo.collection, &undo.key)),
            Self::Decision { decision, .. } => {
                let intent = &decision.statement.intent;
                Some((&intent.target, &intent.key))
            }
            _ => None,
        }
    }
}

/// Every event is named here, so a new one does not compile until someone has thought about it.
fn redact(event: &mut Event, has_subject: bool) {
    match event {
        Event::Effect { key, .. } | Event::Data { key, .. } | Event::NoUndo { key, .. } => {
            key.clear()
        }
        Event::Rollback { undo, .. } => undo.key.clear(),
        Event::Raised { cause, .. } => cause.clear(),
        Event::Cell { terms, .. } => {
            terms.clearance.iter_mut().chain(&mut terms.label).for_each(widen);
            // A cell for one subject is often named after it.
            if has_subject {
                terms.name.clear();
            }
        }
        Event::Scope { scope, .. } => {
            scope.bindings.values_mut().for_each(String::clear);
            scope.grants.values_mut().flatten().for_each(String::clear);
        }
        Event::Planned { plan, .. } => plan.values_mut().flatten().for_each(String::clear),
        Event::Decision { decision, .. } => {
            let Signed { statement, signature } = &mut **decision;
            let before = statement.intent.clone();
            statement.intent.key.clear();
            widen(&mut statement.intent.label);
            // The signature would confirm a guess at what was taken out.
            if statement.intent != before {
                *signature = Default::default();
            }
        }
        Event::Reason { reason, .. } => {
            reason.statement.text.clear();
            reason.signature = Default::default();
        }
        Event::Boot { .. }
        | Event::Quorum { .. }
        | Event::Dropped { .. }
        | Event::Tool { .. }
        | Event::Status { .. }
        | Event::Call { .. }
        | Event::Commit { .. }
        | Event::Outcome { .. }
        | Event::Renew { .. }
        | Event::Denied { .. }
        | Event::Snapshot { .. }
        | Event::Migration { .. }
        | Event::Remote { .. }
        | Event::Budget { .. }
        | Event::Reserved { .. }
        | Event::Charged { .. }
        | Event::Screened { .. }
        | Event::Drifted { .. }
        | Event::Rerun { .. }
        | Event::Settle { .. }
        | Event::Relocation { .. }
        | Event::Import { .. }
        | Event::Granted { .. }
        | Event::SignIn { .. }
        | Event::Revocation { .. }
        | Event::Collection { .. }
        | Event::Contents { .. }
        | Event::Erasure { .. } => {}
    }
}

/// Turns a banner that names one subject into that for all subjects, which covers it.
fn widen(banner: &mut String) {
    if let Some((for_all, _)) = split_subject(banner) {
        *banner = for_all;
    }
}
