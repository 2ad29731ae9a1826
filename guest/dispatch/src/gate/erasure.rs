//! Erases a subject or an object for good.
//!
//! The gate takes it out of the state, logs that, and names the [topics](super::retention) whose keys the
//! broker is to destroy. That also begins a new era. Earlier changes and snapshots still hold what was erased,
//! so the erasure is finished only once a new snapshot has let the broker destroy the keys of earlier eras.

use std::collections::BTreeSet;

use anchorite_audit::record::{Event, Rule};
use anchorite_audit::retained::Topic;
use anchorite_labels::{About, Label, Subject};
use anchorite_wire::fixed::{Id, Salt, hash};
use anchorite_wire::owner::{Erasable, Erased, Reply, Status};
use anchorite_wire::policy::Right;
use anchorite_wire::text::quoted;

use super::Gate;
use super::objects::{check_key, find_area};
use super::rights::require;
use super::subjects::Span;
use crate::refusal::Refusal;
use crate::rules::{AdmittedPrincipal, Area};
use crate::state::{Cell, Change, Erasures, StoredCause, Undo};

/// One request deletes no more keys once it has made this many entries, so that they fit in a frame.
const ENTRIES: usize = 4000;
/// Takes the place of words in a cell's history that may quote an erased key.
const ERASED_CAUSE: &str = "read something that may since have been erased";

impl Gate {
    /// Does the next part of an erasure. `fresh` is random.
    pub(super) fn erase_for_good(
        &mut self,
        by: &AdmittedPrincipal,
        what: &Erasable,
        fresh: Id,
    ) -> Result<Reply, Refusal> {
        let erasures = self.check_may_erase(by)?;
        let mut erased =
            Erased { has_lasting_past: erasures.has_lasting_past, ..Erased::default() };
        let rules = self.rules.clone();
        let (areas, collection, name, topics) = match what {
            Erasable::Object { collection, key } => {
                let area = find_area(&rules, collection)?;
                check_key(key)?;
                self.delete_keys(area, collection, &[Span::of_key(key)], &mut erased);
                let topics = [Topic::object(collection, key), Topic::any_object(&area.pattern)];
                (vec![area], Some(collection.clone()), key.clone(), topics)
            }
            Erasable::Subject { kind, id } => {
                let subject = self.subject_to_erase(kind, id)?;
                let areas =
                    Vec::from_iter(rules.areas.iter().filter(|it| it.per.as_ref() == Some(kind)));
                let spans = Span::all_of(subject);
                let is_gone = self.remove_cells_of(subject, by, &mut erased)
                    && areas
                        .iter()
                        .all(|it| self.delete_keys(it, &it.pattern, &spans, &mut erased));
                if !is_gone {
                    return Ok(Reply::ErasedForGood(erased));
                }
                self.widen_labels_about(subject);
                erased.mixed = self.mixed_collections(kind);
                let name = subject.to_string();
                let topics = [Topic::subject(&name), Topic::any_subject()];
                (areas, None, name, topics)
            }
        };
        let cells = self.cells_that_could_hold(what);
        self.forget_causes_in(&areas, &cells);

        let label = areas.iter().fold(Label::BOTTOM, |all, area| all.join(area.label));
        let salt: Salt = hash(&[&fresh.0]).prefix();
        let name = salt.hide(name.as_bytes());
        self.log(
            rules.scheme.banner(label),
            Event::Erasure { by: by.name.clone(), collection, salt, name },
        );
        self.change(Change::Erasures(Erasures { made: erasures.made + 1, ..erasures }));
        self.erase_topics(topics.into(), &cells);
        cells.iter().for_each(|&cell| self.erase_kept(cell));
        Ok(Reply::ErasedForGood(Erased { is_logged: true, ..erased }))
    }

    /// The cells that could have seen it, in order: all but those that are bound to another subject.
    pub(crate) fn cells_that_could_hold(&self, what: &Erasable) -> Vec<Id> {
        let subject = match what {
            Erasable::Subject { kind, id } => Subject::new(kind, id).ok(),
            Erasable::Object { collection, key } => {
                self.rules.area(collection).and_then(|area| area.subject_of(key)?.ok())
            }
        };
        let could_hold =
            |cell: &Cell| subject.zip(cell.clearance.subject()).is_none_or(|(it, own)| it == own);
        self.state.cells.iter().filter(|(_, cell)| could_hold(cell)).map(|(&id, _)| id).collect()
    }

    /// Whether earlier changes and snapshots may still be readable, though something in them was erased.
    pub(crate) fn has_unfinished_erasure(&self) -> bool {
        self.state.erasures.is_some_and(|erasures| erasures.finished < erasures.made)
    }

    /// How many erasures have had all their keys destroyed.
    pub fn finished_erasures(&self) -> u64 {
        self.state.erasures.map_or(0, |erasures| erasures.finished)
    }

    /// Notes that the keys of all eras before this one are destroyed.
    pub(crate) fn finish_erasures(&mut self, era: u64) {
        if let Some(erasures) = self.state.erasures.filter(|erasures| erasures.finished < era) {
            self.change(Change::Erasures(Erasures { finished: era, ..erasures }));
        }
    }

    /// An erasure destroys evidence at every label, so it takes the right to that, and a high clearance.
    fn check_may_erase(&self, by: &AdmittedPrincipal) -> Result<Erasures, Refusal> {
        require(by, Right::Audit)?;
        if let Some(area) = self.rules.areas.iter().find(|it| !by.clearance.dominates(it.label)) {
            let message =
                format!("principal \"{}\" is not cleared for \"{}\"", by.name, area.pattern);
            return Err(Refusal::new(Rule::ReadUp, message)
                .because("erasing takes a clearance over every collection"));
        }
        self.rules.retention.and(self.state.erasures).ok_or_else(|| {
            Refusal::new(Rule::Unknown, "this image stores everything under keys that last for ever")
                .help("add [retention] to anchorite.toml, so that what is stored from then on can be erased; `anchorite data delete` removes an object from the VM alone")
        })
    }

    /// A mistyped kind would otherwise erase nothing, and seem to have worked.
    fn subject_to_erase(&self, kind: &str, id: &str) -> Result<Subject, Refusal> {
        if !self.rules.subject_kinds.contains(kind) {
            let kinds = &self.rules.subject_kinds;
            let message = format!("nothing in this project has per = {}", quoted(kind));
            return Err(Refusal::new(Rule::Unknown, message)
                .because(format!("its kinds of subject are {kinds:?}")));
        }
        Subject::new(kind, id).map_err(|problem| Refusal::new(Rule::Arguments, problem.to_string()))
    }

    /// Revokes the cells that were made for the subject, and forgets them. Says whether all are gone: one
    /// with a call in progress stays until that has ended.
    fn remove_cells_of(
        &mut self,
        subject: Subject,
        by: &AdmittedPrincipal,
        erased: &mut Erased,
    ) -> bool {
        let is_made_for_it = |cell: &Cell| {
            let start = cell.terms().label.as_ref().and_then(|it| self.rules.scheme.parse(it).ok());
            start.into_iter().chain([cell.clearance]).any(|it| it.subject() == Some(subject))
        };
        let cells = self.state.cells.iter().filter(|(_, cell)| is_made_for_it(cell));
        let mut are_gone = true;
        for (id, clearance) in Vec::from_iter(cells.map(|(&id, cell)| (id, cell.clearance))) {
            if !self.status(id).has_ended() {
                self.set_status(id, Status::Revoked, Some(by));
            }
            if self.calls.values().any(|call| call.cell == id) {
                are_gone = false;
                continue;
            }
            self.forget(id);
            erased.cells += u64::from(by.clearance.dominates(clearance));
        }
        self.count_sharers();
        are_gone
    }

    /// Deletes the objects under these keys, and all history of the keys. Says whether none is left.
    fn delete_keys(
        &mut self,
        area: &Area,
        collection: &str,
        spans: &[Span],
        erased: &mut Erased,
    ) -> bool {
        let before = self.contents(area).version(collection).objects;
        // The entries that wait for the log are those of this request.
        let keys = self
            .keys_in(area, collection, spans)
            .into_iter()
            .take(ENTRIES.saturating_sub(self.out.len()));
        let changes = Vec::from_iter(keys.map(|key| Change::Write {
            area: area.pattern.clone(),
            collection: collection.into(),
            key: key.into(),
            value: None,
            undo: Undo::Purge,
        }));
        self.change_store(None, changes);
        erased.objects += before - self.contents(area).version(collection).objects;
        self.keys_in(area, collection, spans).is_empty()
    }

    /// Some of the keys within `spans` that have an object or a history, or none if there are none.
    fn keys_in<'a>(
        &'a self,
        area: &Area,
        collection: &'a str,
        spans: &[Span],
    ) -> BTreeSet<&'a str> {
        let contents = self.contents(area);
        let mut keys = BTreeSet::new();
        for range in spans.iter().map(Span::range) {
            let is_within = |key: &&str| range.before.is_none_or(|before| *key < before);
            let stored = contents.objects(collection, range.from, 0).map(|(key, _)| key);
            let past = contents.history.keys_from(collection, range.from);
            keys.extend(stored.take_while(is_within).take(ENTRIES));
            keys.extend(past.take_while(is_within).take(ENTRIES));
        }
        keys
    }

    /// A cell for all subjects that has read only this one has its id as part of its label. It rises to all
    /// subjects, which also keeps it from writing back what it has read.
    fn widen_labels_about(&mut self, subject: Subject) {
        let cells =
            self.state.cells.iter().filter(|(_, cell)| cell.label.subject() == Some(subject));
        for (cell, label) in Vec::from_iter(cells.map(|(&id, cell)| (id, cell.label))) {
            let label = self.rules.scheme.banner(label.with(About::All));
            self.change(Change::Raise { cell, label, cause: ERASED_CAUSE.into() });
            let cause = "had read a subject that was then erased".into();
            self.log_for(
                cell,
                Event::Raised { cell, call: 0, cause, label_rose: true, lost_trust: false },
            );
        }
    }

    /// Cells remember in words what they have read, keys included.
    fn forget_causes_in(&mut self, areas: &[&Area], cells: &[Id]) {
        let reads = |area: &&Area| format!("read {}", area.pattern.trim_end_matches('*'));
        let prefixes = Vec::from_iter(areas.iter().map(reads));
        let may_quote = |cause: &str| prefixes.iter().any(|prefix| cause.starts_with(prefix));
        let mut changes = Vec::new();
        for (id, cell) in cells.iter().map(|&id| (id, &self.state.cells[&id])) {
            if cell.distrust.as_deref().is_some_and(may_quote) {
                changes.push(Change::Distrust { cell: id, cause: ERASED_CAUSE.into() });
            }
            let is_stale =
                |label: Label| label.subject().is_some() && label.about() != cell.label.about();
            if !cell.causes.iter().any(|(label, cause)| may_quote(cause) || is_stale(*label)) {
                continue;
            }
            let causes = cell.causes.iter().map(|(label, cause)| StoredCause {
                label: self.rules.scheme.banner(if is_stale(*label) {
                    label.with(About::All)
                } else {
                    *label
                }),
                cause: if may_quote(cause) { ERASED_CAUSE } else { cause }.into(),
            });
            changes.push(Change::CellLabel {
                cell: id,
                label: cell.banner.to_string(),
                causes: causes.collect(),
            });
        }
        changes.into_iter().for_each(|change| self.change(change));
    }

    /// The collections to which a cell for a subject of this kind can write, under keys that do not say so.
    fn mixed_collections(&self, kind: &str) -> Vec<String> {
        let is_mixed = |area: &&Area| {
            area.label.about() == About::All
                && area.per.as_deref() != Some(kind)
                && !self.contents(area).is_empty()
        };
        self.rules.areas.iter().filter(is_mixed).map(|area| area.pattern.clone()).collect()
    }
}
