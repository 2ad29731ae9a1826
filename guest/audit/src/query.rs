//! What an auditor asks of the log, and which records that selects.

use anchorite_wire::Time;
use anchorite_wire::fixed::{Digest, Id};
use serde::{Deserialize, Serialize};

use crate::record::{Event, Record, Verdict, leaves_the_vm};

/// How many cells of one name a filter follows at once. It is more than the cells that a VM remembers.
const CELLS_OF_ONE_NAME: usize = 8192;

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
}

impl Query {
    /// Whether the query can leave out a record after [`Self::from`].
    pub fn filters(&self) -> bool {
        self.cell.is_some() || self.splits_cells()
    }

    /// Whether the query can show some of a cell's records and leave out others.
    pub fn splits_cells(&self) -> bool {
        self.tool.is_some() || self.since.is_some() || self.until.is_some()
    }
}

/// Applies a query's filters. Some records name neither their cell nor their tool, so this remembers the
/// selected records that later ones refer to.
pub(crate) struct Selection {
    /// The cells that the query names.
    cells: Vec<Id>,
    /// The selected requests that have no outcome yet.
    intents: Vec<Id>,
    /// The selected calls that have had an effect and have not ended, each as its cell and its number.
    calls: Vec<(Id, u64)>,
}

impl Selection {
    pub(crate) fn new(query: &Query) -> Self {
        let cell_id = query.cell.as_ref().and_then(|id| id.parse().ok());
        Self { cells: Vec::from_iter(cell_id), intents: Vec::new(), calls: Vec::new() }
    }

    /// Whether `query` selects `record`. The caller passes the records in order, from the first.
    pub(crate) fn selects(&mut self, query: &Query, record: &Record) -> bool {
        self.note_named_cell(query, &record.event);
        self.selects_event(query, &record.event)
            && query.since.is_none_or(|since| since <= record.time)
            && query.until.is_none_or(|until| record.time < until)
    }

    /// Remembers a new cell that has the name which the query asks for.
    fn note_named_cell(&mut self, query: &Query, event: &Event) {
        if let Event::Cell { cell, terms, .. } = event
            && query.cell.as_ref() == Some(&terms.name)
        {
            if self.cells.len() == CELLS_OF_ONE_NAME {
                self.cells.remove(0);
            }
            self.cells.push(*cell);
        }
    }

    /// Applies the filters by cell and by tool.
    fn selects_event(&mut self, query: &Query, event: &Event) -> bool {
        // Whether an event that names this cell and this tool, or none, passes both filters.
        let passes = |cell: Option<&Id>, tool: Option<&String>| {
            (query.cell.is_none() || cell.is_some_and(|cell| self.cells.contains(cell)))
                && (query.tool.is_none() || query.tool.as_ref() == tool)
        };
        match event {
            Event::Boot { .. } => {
                self.calls.clear();
                true
            }
            Event::Tool { name, .. } | Event::Remote { name, .. } => passes(None, Some(name)),
            Event::Cell { cell, .. }
            | Event::Status { cell, .. }
            | Event::Rollback { cell, .. }
            | Event::Scope { cell, .. }
            | Event::Planned { cell, .. }
            | Event::Budget { cell, .. } => passes(Some(cell), None),
            Event::Granted { cell, tool, .. } => passes(Some(cell), Some(tool)),
            Event::Call { cell, call, tool, .. } => {
                remove(&mut self.calls, &(*cell, *call));
                passes(Some(cell), Some(tool))
            }
            Event::Effect { cell, call, tool, op, intent, verdict, .. } => {
                let selected = passes(Some(cell), Some(tool));
                if selected && !self.calls.contains(&(*cell, *call)) {
                    self.calls.push((*cell, *call));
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
            | Event::NoUndo { cell, call, .. }
            | Event::Reason { cell, call, .. }
            | Event::Screened { cell, call, .. } => {
                passes(Some(cell), None) || self.calls.contains(&(*cell, *call))
            }
            Event::Decision { decision, .. } => {
                let intent = &decision.statement.intent;
                passes(Some(&intent.cell), Some(&intent.tool))
            }
            Event::Outcome { intent, .. } => {
                remove(&mut self.intents, intent) || passes(None, None)
            }
            Event::Reserved { intent, .. } | Event::Charged { intent, .. } => {
                self.intents.contains(intent) || passes(None, None)
            }
            Event::Data { .. }
            | Event::Import { .. }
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

/// Removes `item` from `items`, and returns whether it was there.
fn remove<T: PartialEq>(items: &mut Vec<T>, item: &T) -> bool {
    let index = items.iter().position(|other| other == item);
    index.map(|index| items.swap_remove(index)).is_some()
}
