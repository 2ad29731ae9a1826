//! What an auditor asks of the log, and which records that selects.

use anchorite_labels::{is_about_all_subjects, split_subject};
use anchorite_wire::Time;
use anchorite_wire::effect::Op;
use anchorite_wire::fixed::{Digest, Id};
use serde::{Deserialize, Serialize};

use crate::record::{Event, Record, Verdict, leaves_the_vm};

/// How many cells, or calls, a filter follows at once. It is more than the cells that a VM remembers.
const REMEMBERED: usize = 8192;

/// Which records an export shows. The default asks for the whole log.
///
/// Whoever answers signs the query with the export, so nobody else can narrow it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    /// The index of the first record.
    pub from: u64,
    /// A cell's id, or a name, which stands for every cell that has had it.
    pub cell: Option<String>,
    /// A tool's name.
    pub tool: Option<String>,
    /// The first time that is shown.
    pub since: Option<Time>,
    /// The first time that is left out.
    pub until: Option<Time>,
    /// The auditor's challenge.
    pub nonce: Option<Digest>,
    /// A subject, as `kind:id`.
    pub subject: Option<String>,
    /// Whether the retained contents of the records that are shown come with them.
    pub contents: bool,
    /// Whether each record that a filter hides keeps its leaf, and is not folded into a gap.
    pub leaves: bool,
}

impl Query {
    /// Whether the query can leave out a record after [`Self::from`].
    pub fn filters(&self) -> bool {
        self.cell.is_some() || self.splits_cells()
    }

    /// Whether the query can show some of a cell's records and leave out others.
    pub fn splits_cells(&self) -> bool {
        self.tool.is_some() || self.subject.is_some() || self.since.or(self.until).is_some()
    }

    /// How many of the log's first records need not be read. A filter by cell, tool or subject needs them all,
    /// since they say what later records refer to.
    pub fn unneeded(&self) -> u64 {
        if self.cell.is_some() || self.tool.is_some() || self.subject.is_some() {
            0
        } else {
            self.from
        }
    }
}

/// Applies a query's filters. Some records name neither their cell nor their tool, so this remembers the
/// selected records that later ones refer to.
#[derive(Default)]
pub struct Selection {
    /// The cells that the query names.
    cells: Vec<Id>,
    /// The cells that are bound to the query's subject.
    bound: Vec<Id>,
    /// This boot's collections that have keys for that kind of subject.
    collections: Vec<String>,
    /// The selected requests that have no outcome yet.
    intents: Vec<Id>,
    /// The selected calls that have had an effect and have not ended, each as its cell and its number.
    calls: Vec<(Id, u64)>,
}

impl Selection {
    /// A selection for `query`.
    pub fn new(query: &Query) -> Self {
        let cell_id = query.cell.as_ref().and_then(|id| id.parse().ok());
        Self { cells: Vec::from_iter(cell_id), ..Self::default() }
    }

    /// Whether `query` selects `record`. The caller passes the records in order, from the first, and says of
    /// each whether it is redacted and its original `is_erased`.
    pub fn selects(&mut self, query: &Query, record: &Record, is_erased: bool) -> bool {
        self.note_named_cell(query, &record.event);
        let subject = query.subject.as_deref();
        let concerns_subject = subject.is_none_or(|it| self.concerns(it, record, is_erased));
        self.selects_event(query, &record.event, concerns_subject)
            && query.since.is_none_or(|since| since <= record.time)
            && query.until.is_none_or(|until| record.time < until)
    }

    /// Remembers a new cell that has the name which the query asks for.
    fn note_named_cell(&mut self, query: &Query, event: &Event) {
        if let Event::Cell { cell, terms, .. } = event
            && query.cell.as_ref() == Some(&terms.name)
        {
            remember(&mut self.cells, *cell);
        }
    }

    /// Whether the record itself shows that it concerns `subject`, or may be needed to tell of those that do.
    fn concerns(&mut self, subject: &str, record: &Record, is_erased: bool) -> bool {
        let (kind, id) = subject.split_once(':').unwrap_or_default();
        let labelled = split_subject(&record.label).map(|(_, labelled)| labelled);
        let is_labelled = labelled == Some(subject);
        let is_of_its_kind = |name| self.collections.contains(name);
        match &record.event {
            Event::Boot { .. } => {
                self.collections.clear();
                true
            }
            Event::Collection { name, per } if per == kind => {
                self.collections.push(name.clone());
                true
            }
            Event::Cell { cell, .. } if is_labelled => {
                remember(&mut self.bound, *cell);
                true
            }
            _ if is_labelled => true,
            // A cell that is bound to nobody may come to touch the subject's keys, and only this names it.
            Event::Cell { .. } => labelled.is_none() && !is_erased,
            Event::Effect { target, op: Op::Scan, .. }
            | Event::Data { collection: target, op: Op::Scan | Op::Drop, .. }
            | Event::Import { collection: target, .. } => {
                is_of_its_kind(target) && is_about_all_subjects(&record.label) && !is_erased
            }
            Event::Erasure { collection: None, salt, name, .. } => {
                salt.hide(subject.as_bytes()) == *name
            }
            event => event.target_and_key().is_some_and(|(target, key)| {
                key.split('/').next() == Some(id) && self.collections.iter().any(|it| it == target)
            }),
        }
    }

    /// Applies the filters by subject, by cell and by tool.
    fn selects_event(&mut self, query: &Query, event: &Event, concerns_subject: bool) -> bool {
        // Whether an event that names this cell and this tool, or none, passes them all.
        let passes = |cell: Option<&Id>, tool: Option<&String>| {
            (concerns_subject || cell.is_some_and(|cell| self.bound.contains(cell)))
                && (query.cell.is_none() || cell.is_some_and(|cell| self.cells.contains(cell)))
                && (query.tool.is_none() || query.tool.as_ref() == tool)
        };
        match event {
            // A call that waited can go on in the next boot, so the selected ones stay.
            Event::Boot { .. } => true,
            Event::Tool { name, .. } | Event::Remote { name, .. } => passes(None, Some(name)),
            Event::Cell { cell, .. }
            | Event::Status { cell, .. }
            | Event::Rollback { cell, .. }
            | Event::Scope { cell, .. }
            | Event::Planned { cell, .. }
            | Event::Budget { cell, .. } => passes(Some(cell), None),
            Event::Granted { cell, tool, .. } => passes(Some(cell), Some(tool)),
            Event::Call { cell, call, tool, .. } => {
                remove(&mut self.calls, &(*cell, *call)) || passes(Some(cell), Some(tool))
            }
            Event::Effect { cell, call, tool, op, intent, verdict, .. } => {
                let is_known = self.calls.contains(&(*cell, *call));
                let selected = is_known || passes(Some(cell), Some(tool));
                if selected && !is_known {
                    remember(&mut self.calls, (*cell, *call));
                }
                if selected && *verdict == Verdict::Admitted && leaves_the_vm(*op) {
                    self.intents.extend(*intent);
                }
                selected
            }
            // These name no tool. So a filter by tool shows them only after the call's first effect.
            Event::Commit { cell, call, .. }
            | Event::Rerun { cell, call }
            | Event::Raised { cell, call, .. }
            | Event::Drifted { cell, call, .. }
            | Event::NoUndo { cell, call, .. }
            | Event::Reason { cell, call, .. }
            | Event::Quorum { cell, call, .. }
            | Event::Dropped { cell, call, .. }
            | Event::Screened { cell, call, .. } => {
                passes(Some(cell), None) || self.calls.contains(&(*cell, *call))
            }
            Event::Decision { decision, .. } => {
                let intent = &decision.statement.intent;
                passes(Some(&intent.cell), Some(&intent.tool))
                    || self.calls.contains(&(intent.cell, intent.call))
            }
            Event::Outcome { intent, .. } => {
                remove(&mut self.intents, intent) || passes(None, None)
            }
            Event::Reserved { intent, .. } | Event::Charged { intent, .. } => {
                self.intents.contains(intent) || passes(None, None)
            }
            Event::Data { .. }
            | Event::Import { .. }
            | Event::Collection { .. }
            | Event::Contents { .. }
            | Event::Erasure { .. }
            | Event::Renew { .. }
            | Event::Denied { .. }
            | Event::Snapshot { .. }
            | Event::Settle { .. }
            | Event::SignIn { .. }
            | Event::Revocation { .. }
            | Event::Relocation { .. }
            | Event::Migration { .. } => passes(None, None),
        }
    }
}

/// Adds `item`, in place of the oldest if there are too many.
fn remember<T>(items: &mut Vec<T>, item: T) {
    if items.len() == REMEMBERED {
        items.remove(0);
    }
    items.push(item);
}

/// Removes `item` from `items`, and returns whether it was there.
fn remove<T: PartialEq>(items: &mut Vec<T>, item: &T) -> bool {
    let index = items.iter().position(|other| other == item);
    index.map(|index| items.swap_remove(index)).is_some()
}
