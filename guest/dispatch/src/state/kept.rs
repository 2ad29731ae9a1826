//! What a cell keeps of its calls that have waited for a person, so that they outlast a client and a boot.
//!
//! All but [`KeptCall`] is stored in postcard, so fields never change and variants are added at the end.

use std::rc::Rc;

use anchorite_audit::receipt::Salts;
use anchorite_audit::record::End;
use anchorite_wire::Time;
use anchorite_wire::fixed::{Digest, Hex, Id};
use serde::{Deserialize, Serialize};

use super::Cell;
use crate::gate::ResultForm;

/// One of a cell's kept calls.
#[derive(Clone)]
pub(crate) struct KeptCall {
    pub(crate) facts: Rc<CallFacts>,
    /// Its arguments, for as long as it is [`Stage::Repeatable`].
    pub(crate) arguments: Option<Rc<str>>,
    pub(crate) stage: Rc<Stage>,
    /// Whether a client has been given its end.
    pub(crate) is_collected: bool,
}

/// What never changes about a kept call.
#[derive(Clone, Serialize, Deserialize)]
pub struct CallFacts {
    /// The name by which its agent asks for it: the id of the first effect with which it waited, unless it
    /// was kept while it waited for another call.
    pub handle: Id,
    /// Its number in its cell.
    pub number: u64,
    /// The name of its tool.
    pub tool: String,
    /// The salted hash of its arguments, as its record will have it.
    pub arguments: Digest,
    /// The salts of its hashes.
    pub salts: Salts,
    /// The hash by which a repeat of it is known.
    pub likeness: Digest,
    /// The first half of the hash of its idempotency key.
    pub key: Option<Hex<16>>,
}

/// What a boot is to make of a kept call.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// It has done nothing that lasts, so it is run again.
    Repeatable {
        /// The time and the random seed that its tool was given.
        environment: Option<(Time, Hex<32>)>,
        /// If a person has approved the call as a whole: the hash of its tool and of who may approve.
        start_approved: Option<Digest>,
        /// The effect with which it waits.
        ballot: Option<Ballot>,
    },
    /// It cannot be run again, so it is ended.
    Unrepeatable {
        /// What it has done and what it has not, in words for its agent.
        account: String,
    },
    /// It has ended.
    Ended {
        /// How.
        end: End,
        /// When.
        time: Time,
        /// Its result, or the reason why there is none, if there is room for it.
        text: Option<String>,
        /// What kind of text that is.
        form: ResultForm,
    },
}

/// The decisions so far on one effect.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Ballot {
    /// The effect's id.
    pub id: Id,
    /// When it began to wait.
    pub since: Time,
    /// When silence denies it.
    pub deadline: Time,
    /// The hash of the effect, and of all that led to it. The decisions count for nothing else.
    pub fingerprint: Digest,
    /// The approvals, each from another person.
    pub consents: Vec<Consent>,
    /// Who denied it and why, in words for its agent.
    pub denial: Option<String>,
}

/// One person's approval.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Consent {
    /// Their name.
    pub by: String,
    /// When they had signed in, unless the image names their key.
    pub signed_in: Option<Time>,
    /// The places, among the project's rules on approvals, of those towards which it counts.
    pub rules: Vec<u32>,
}

impl KeptCall {
    pub(crate) fn has_ended(&self) -> bool {
        matches!(*self.stage, Stage::Ended { .. })
    }

    pub(super) fn set_stage(&mut self, stage: &Stage) {
        if !matches!(stage, Stage::Repeatable { .. }) {
            self.arguments = None;
        }
        self.stage = Rc::new(stage.clone());
    }
}

impl Cell {
    /// The kept call with this handle.
    pub(crate) fn kept(&self, handle: Id) -> Option<&KeptCall> {
        self.kept.iter().find(|kept| kept.facts.handle == handle)
    }

    pub(super) fn keep(&mut self, facts: &CallFacts, arguments: Option<&str>, stage: &Stage) {
        let is_repeatable = matches!(stage, Stage::Repeatable { .. });
        self.kept.reserve_exact(1);
        self.kept.push(KeptCall {
            facts: Rc::new(facts.clone()),
            arguments: arguments.filter(|_| is_repeatable).map(Into::into),
            stage: Rc::new(stage.clone()),
            is_collected: false,
        });
    }

    pub(super) fn kept_mut(&mut self, handle: Id) -> Option<&mut KeptCall> {
        self.kept.iter_mut().find(|kept| kept.facts.handle == handle)
    }

    pub(super) fn forget_kept(&mut self, handle: Id) {
        self.kept.retain(|kept| kept.facts.handle != handle);
        self.kept.shrink_to_fit();
    }

    /// Notes that an effect waits, and for which call, or else that it no longer does.
    pub(super) fn set_waiting(&mut self, intent: Id, call: Option<u64>) {
        self.waiting.retain(|&(other, _)| other != intent);
        self.waiting.extend(call.map(|call| (intent, call)));
        self.waiting.shrink_to_fit();
    }
}
