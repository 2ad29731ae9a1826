//! Brings stored state under the rules of the image that has just booted.

use std::rc::Rc;

use anchorite_audit::record::{Event, Outcome};
use anchorite_audit::snapshot::Snapshot;
use anchorite_labels::{About, Label};

use super::keys::BYTES_PER_KEY;
use super::moves::HiddenData;
use super::{BootId, Clock, Gate};
use crate::rules::{Rules, Tool};
use crate::state::{Change, State, StateError};
use crate::store::AreaContents;

const MIGRATE: &str = "; to allow that, run `anchorite data migrate` against the image before it";

/// Why an image may not boot on the stored state.
#[derive(Debug, thiserror::Error)]
pub enum BootError {
    /// The image's scheme gives stored labels a lower meaning, for the reason given.
    #[error("this image's scheme would lower stored labels: {0}{MIGRATE}")]
    SchemeLowers(String),
    /// The image gives an area a label that does not cover its stored one.
    #[error(
        "this image would lower the label of \"{pattern}\" from {stored} to {declared}{MIGRATE}"
    )]
    AreaLowered {
        /// The pattern of the area.
        pattern: String,
        /// The banner of its stored label.
        stored: String,
        /// The banner of its label in the image.
        declared: String,
    },
    /// The image gives an area that is about subjects another `per`.
    #[error("this image would hand what \"{pattern}\" holds to other subjects{MIGRATE}")]
    SubjectsChanged {
        /// The pattern of the area.
        pattern: String,
    },
    /// The image no longer marks an area untrusted.
    #[error("this image would trust the untrusted text in \"{pattern}\"{MIGRATE}")]
    WouldTrust {
        /// The pattern of the area.
        pattern: String,
    },
    /// The image does not declare an area that holds data.
    #[error(transparent)]
    Hidden(#[from] HiddenData),
    /// The stored labels cannot be read under the image's scheme.
    #[error(transparent)]
    State(#[from] StateError),
}

impl Gate {
    /// Makes the gate of a new boot. `first` is the boot's own record, if any.
    ///
    /// It refuses rules that would lower a stored label or hide stored data, unless a principal has signed
    /// a migration to them.
    pub fn boot(
        rules: Rc<Rules>,
        state: State,
        boot: BootId,
        clock: Clock,
        first: Option<Event>,
    ) -> Result<Self, BootError> {
        let mut gate = Self::new(rules.clone(), state, boot, clock);
        gate.begin_retention();
        gate.count_sharers();
        let tools = rules.tools.iter().map(Tool::event);
        let collections = rules.areas.iter().filter_map(|area| {
            Some(Event::Collection { name: area.pattern.clone(), per: area.per.clone()? })
        });
        for event in first.into_iter().chain(tools).chain(collections) {
            gate.log(rules.scheme.banner(Label::BOTTOM), event);
        }
        for (cell, call) in Vec::from_iter(gate.state.invoked.keys().copied()) {
            gate.close_invoked_commits(cell, call);
        }
        for collection in Vec::from_iter(gate.state.imports.keys().cloned()) {
            gate.change(Change::AbandonImport { collection });
        }
        let is_migration = gate.state.migration == Some(rules.labelling);
        gate.adopt_scheme(is_migration)?;
        gate.adopt_patterns(is_migration)?;
        gate.adopt_areas(is_migration)?;
        if is_migration {
            // A signed migration serves for one boot.
            gate.change(Change::Migration(None));
        }
        gate.revoke_cells_without_authority();
        // Nobody can tell now whether the requests that the last boot was sending arrived.
        for intent in gate.state.unsettled.clone() {
            gate.change(Change::Settled { intent });
            gate.log(
                rules.scheme.banner(rules.scheme.top()),
                Event::Outcome { intent, outcome: Outcome::Unknown },
            );
        }
        Ok(gate)
    }

    /// Puts the hash of a finished snapshot in the log.
    pub(crate) fn log_snapshot(&mut self, snapshot: &Snapshot) {
        let event = Event::Snapshot { records: snapshot.head.checkpoint.size, hash: snapshot.hash };
        // When snapshots are taken shows how much has been written.
        let label = self.rules.areas.iter().fold(Label::BOTTOM, |all, area| all.join(area.label));
        self.log(self.rules.scheme.banner(label), event);
    }

    /// The most heap that the store can come to take, including areas that this image does not declare.
    pub fn store_bytes(&self) -> usize {
        let most = |(pattern, contents): (&Rc<str>, &Rc<AreaContents>)| {
            let area = self.rules.areas.iter().find(|area| *area.pattern == **pattern);
            let most = |area| contents.most_bytes(self.rules.is_written_blind(area));
            area.map_or(contents.bytes(), most)
        };
        self.state.areas.iter().map(most).sum()
    }

    /// Lets new cells in while all of them weigh at most `bytes`. Those that are stored stay.
    pub fn limit_cells(&mut self, bytes: usize) {
        self.cells_bytes = bytes;
    }

    /// The least limit under which the stored cells and their idempotency keys could have been made.
    pub fn stored_cells(&self) -> usize {
        let cells =
            self.state.cells.values().map(|cell| self.cell_weight(cell.terms(), &cell.scope));
        (self.state.key_counts.total * BYTES_PER_KEY).max(cells.sum())
    }

    fn adopt_scheme(&mut self, may_lower: bool) -> Result<(), BootError> {
        if let Some(stored) = self.state.scheme.as_deref() {
            if stored.spec() == self.rules.scheme.spec() {
                return Ok(());
            }
            if let Some(reason) = self.rules.scheme.lowers(stored).filter(|_| !may_lower) {
                return Err(BootError::SchemeLowers(reason));
            }
        }
        // Only applying this change shows whether it can be made, so it does not go through `Self::change`.
        let change = Change::Scheme(self.rules.scheme.spec().clone());
        self.state.apply(&change)?;
        self.out.push(super::Entry::Change(change));
        Ok(())
    }

    /// Gives each declared area its label and quota, and makes the collections that are not in a family.
    fn adopt_areas(&mut self, may_lower: bool) -> Result<(), BootError> {
        let rules = self.rules.clone();
        for area in &rules.areas {
            let pattern = area.pattern.clone();
            let label = rules.scheme.banner(area.label);
            match self.state.areas.get(pattern.as_str()) {
                Some(stored) if !may_lower && !area.label.dominates(stored.label) => {
                    let stored = rules.scheme.banner(stored.label);
                    return Err(BootError::AreaLowered { pattern, stored, declared: label });
                }
                // Its objects would come to be about other subjects than they were.
                Some(stored)
                    if !may_lower
                        && stored.label.about() == About::All
                        && area.per.is_some()
                        && stored.per != area.per =>
                {
                    return Err(BootError::SubjectsChanged { pattern });
                }
                Some(stored)
                    if !may_lower && stored.integrity > area.integrity && !stored.is_empty() =>
                {
                    return Err(BootError::WouldTrust { pattern });
                }
                Some(stored) if stored.label == area.label && stored.quota == area.quota => {}
                _ => {
                    self.change(Change::Area { pattern: pattern.clone(), label, quota: area.quota })
                }
            }
            let stored = self.contents(area);
            if (&stored.per, stored.integrity) != (&area.per, area.integrity) {
                let (per, integrity) = (area.per.clone(), area.integrity);
                self.change(Change::Marks { area: pattern.clone(), per, integrity });
            }
            if !area.is_family() && !self.contents(area).has(&pattern) {
                self.change(Change::Create { area: pattern.clone(), collection: pattern });
            }
        }
        Ok(())
    }
}
