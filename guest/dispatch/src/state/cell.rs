//! A cell: one agent's clearance, label and budgets.

use std::collections::BTreeMap;
use std::rc::Rc;

use anchorite_labels::{Integrity, Label};
use anchorite_wire::fixed::Id;
use anchorite_wire::keys::{PublicKey, Secret};
use anchorite_wire::owner::{CellView, Grants, Scope, Status, Terms, Tokens, Usage, Warning};
use anchorite_wire::person::Person;

use super::KeptCall;
use crate::idempotency::Keys;

/// How many of the reads that raised its label a cell remembers.
const CAUSES: usize = 4;
/// How many findings in text from outside a cell remembers.
const WARNINGS: usize = 6;

/// One agent's context.
#[derive(Clone)]
pub struct Cell {
    /// What it was made with.
    pub grant: Rc<CellGrant>,
    /// The key of the principal who made it, unless it was stored without one.
    pub maker: Option<PublicKey>,
    /// Its maker, if that was a person who had signed in.
    pub person: Option<Rc<Person>>,
    /// Its bindings and grants.
    pub scope: Rc<Scope>,
    /// What made it untrusted, if it did not start so.
    pub distrust: Option<Rc<str>>,
    /// The plan that it has narrowed itself to, if it has.
    pub plan: Option<Rc<Grants>>,
    /// By tool and destination, what it has sent with no person, where a total limits that.
    pub totals: BTreeMap<(String, String), u64>,
    /// The highest label that it may read.
    pub clearance: Label,
    /// Covers all that it has read. It only rises.
    pub label: Label,
    /// The banner of `label`.
    pub banner: Rc<str>,
    /// The first few reads that raised its label, and the latest, for refusals to name. Each is the label
    /// that was read, and words that say where.
    pub causes: Vec<(Label, Rc<str>)>,
    /// The calls, fuel and money that it has used.
    pub used: Usage,
    /// Its budget of a model's tokens, and how many it has used.
    pub tokens: Tokens,
    /// What screening has lately found in text from outside, oldest first, for approvers to see.
    pub warnings: Vec<Warning>,
    /// Whether it is active, is paused or has ended.
    pub status: Status,
    pub(crate) idempotency: Keys,
    /// The id of each of its effects that wait for an approver, with the number of its call.
    pub(crate) waiting: Vec<(Id, u64)>,
    /// Its calls that outlast a client and a boot, oldest first.
    pub(crate) kept: Vec<KeptCall>,
}

/// What a cell was made with.
pub struct CellGrant {
    /// Its name, labels, tools, budgets and expiry.
    pub terms: Terms,
    /// The public part of its virtual key.
    pub key: Id,
    /// The secret part of its virtual key.
    pub secret: Secret,
    /// How many cells were made before it.
    pub order: u64,
}

impl Cell {
    /// Its name, labels, tools, budgets and expiry, as they were granted.
    pub fn terms(&self) -> &Terms {
        &self.grant.terms
    }

    /// Whether its terms let it call this tool.
    pub fn allows(&self, tool: &str) -> bool {
        self.terms().allows(tool)
    }

    /// Whether it has been given or has read anything untrusted. That is for good.
    pub fn integrity(&self) -> Integrity {
        self.scope.integrity.join(Integrity::untrusted_if(self.distrust.is_some()))
    }

    /// Says how it came to be untrusted, if it is.
    pub(crate) fn why_untrusted(&self) -> Option<String> {
        let cause = self.distrust.as_deref().unwrap_or("was made so");
        (self.integrity() == Integrity::Untrusted)
            .then(|| format!("cell \"{}\" is untrusted, since it {cause}", self.terms().name))
    }

    /// Says how it came to hold something that `limit` does not cover.
    pub(crate) fn why_above(&self, limit: Label) -> String {
        let name = &self.terms().name;
        let banner = &self.banner;
        match self.causes.iter().find(|(label, _)| !limit.dominates(*label)) {
            Some((_, cause)) => format!("cell \"{name}\" is {banner}, since it {cause}"),
            None => format!("cell \"{name}\" is {banner}"),
        }
    }

    /// What it has had this tool send to this destination with no person.
    pub(crate) fn total(&self, tool: &str, target: &str) -> u64 {
        self.totals.get(&(tool.into(), target.into())).copied().unwrap_or(0)
    }

    /// What a principal is shown of it. `id` is its own.
    pub fn view(&self, id: Id) -> CellView {
        let raises = self.causes.iter().map(|(_, cause)| cause);
        let distrust = self.distrust.iter().filter(|it| !raises.clone().any(|other| other == *it));
        CellView {
            causes: raises.clone().chain(distrust).map(ToString::to_string).collect(),
            scope: (*self.scope).clone(),
            integrity: self.integrity(),
            id,
            status: self.status,
            label: self.banner.to_string(),
            terms: self.terms().clone(),
            used: self.used,
            tokens: self.tokens,
        }
    }

    pub(super) fn remember_cause(&mut self, label: Label, cause: &str) {
        self.causes.truncate(CAUSES - 1);
        self.causes.push((label, cause.into()));
    }

    /// A new warning takes the place of one with the same source and rule, or else of the oldest.
    pub(super) fn remember_warning(&mut self, warning: &Warning) {
        self.warnings.retain(|old| old.source != warning.source || old.rule != warning.rule);
        self.warnings.drain(..self.warnings.len().saturating_sub(WARNINGS - 1));
        self.warnings.push(warning.clone());
    }
}
