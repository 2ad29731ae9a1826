//! The story of a subject, a cell or a call: its records in plain words, from an export that verifies.

use std::collections::BTreeSet;
use std::fmt;
use std::io::BufRead;

use anchorite_audit::query::{Query, Selection};
use anchorite_audit::record::{Event, Record};
use anchorite_wire::Time;
use anchorite_wire::effect::Op;
use serde::Serialize;

use crate::content::Content;
use crate::export::{Form, Line};
use crate::narrator::{Facts, Narrator, Told};
use crate::verify::{Checks, Error, Verified};

/// What a story is about.
#[derive(Clone, Debug)]
pub enum Topic {
    /// A subject, as `customer:4711`.
    Subject(String),
    /// The cell with this id, or every cell that has had this name. With a number, only that call and the
    /// calls that it started.
    Cell { cell: String, call: Option<u64> },
}

#[derive(Debug, Serialize)]
pub struct Story {
    pub instance: String,
    /// The size of the log.
    pub records: u64,
    /// The log had no further records at this time.
    pub complete_until: Time,
    /// What the story may lack, each in a sentence.
    pub caveats: Vec<String>,
    /// In the log's order.
    pub events: Vec<StoryEvent>,
}

#[derive(Debug, Serialize)]
pub struct StoryEvent {
    #[serde(flatten)]
    pub told: Told,
    /// Its arguments and result, or its payload. Each matches its salted hash in the record.
    pub contents: Vec<Content>,
}

/// Verifies `export`, and tells what it holds about `topic`, with or without the `contents` that it has. The
/// export may be whole, or the answer to [`Topic::query`].
pub fn tell(
    checks: Checks<'_>,
    topic: &Topic,
    contents: bool,
    export: impl BufRead,
) -> Result<Story, Error> {
    let query = topic.query(contents);
    let mut teller = Teller {
        selection: Selection::new(&query),
        query,
        narrator: Narrator::default(),
        events: Vec::new(),
        hashes: Vec::new(),
    };
    let verified = checks.verify_each(export, |line| teller.line(line))?;
    let Teller { mut events, hashes, query, .. } = teller;
    match topic {
        Topic::Subject(_) => drop_bystanders(&mut events),
        Topic::Cell { call: Some(call), .. } => keep_call(&mut events, *call),
        Topic::Cell { .. } => {}
    }
    let mut caveats = export_caveats(&verified, &query);
    let count =
        |is_counted: &dyn Fn(&&StoryEvent) -> bool| events.iter().filter(is_counted).count();
    let erased = count(&|event| event.told.erased);
    let lacking = count(&|event| {
        let at = hashes.binary_search_by_key(&event.told.index, |(index, _)| *index);
        at.is_ok_and(|at| event.contents.len() < hashes[at].1)
    });
    if count(&|event| event.told.kind == "erasure") > 0 {
        caveats.push(format!(
            "{topic} was erased. The records from before that are in the log, but no longer say whom they \
             are about."
        ));
    }
    // Nothing says whom such a record was about, so not even the log's signer can count those that belong here.
    if matches!(topic, Topic::Subject(_)) || events.is_empty() {
        caveats.push("A record whose names and keys have expired or been erased can be found only by its cell's id.".into());
    }
    if erased > 0 {
        caveats.push(format!("Records below whose keys, names and subject are erased: {erased}."));
    }
    if lacking > 0 && query.contents {
        caveats.push(if verified.extract.as_ref().is_some_and(|extract| extract.query.contents) {
            format!(
                "Records below with arguments, a result or a payload that the project did not retain, or \
                 that has been erased or has expired: {lacking}."
            )
        } else {
            "This export holds no arguments, results or payloads. They take --contents, and from the VM the \
             right \"data\"."
                .into()
        });
    }
    let Verified { instance, records, complete_until, .. } = verified;
    Ok(Story { instance, records, complete_until, caveats, events })
}

impl Topic {
    /// The smallest export that holds the story.
    pub fn query(&self, contents: bool) -> Query {
        let query = Query { contents, ..Query::default() };
        match self {
            Self::Subject(subject) => Query { subject: Some(subject.clone()), ..query },
            Self::Cell { cell, .. } => Query { cell: Some(cell.clone()), ..query },
        }
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Subject(subject) => f.write_str(subject),
            Self::Cell { cell, call: None } => write!(f, "cell {cell:?}"),
            Self::Cell { cell, call: Some(call) } => write!(f, "call {call} of cell {cell:?}"),
        }
    }
}

/// Collects the events, which count only once the export has verified.
struct Teller {
    query: Query,
    selection: Selection,
    narrator: Narrator,
    events: Vec<StoryEvent>,
    /// The index of each of those that has hashes of contents, and how many.
    hashes: Vec<(u64, usize)>,
}

impl Teller {
    fn line(&mut self, line: &Line) {
        match line {
            Line::Entry { index, leaf, record, form } => {
                let erased = *form == Some(Form::Redacted);
                let is_selected = self.selection.selects(&self.query, record, erased);
                if !is_selected
                    || matches!(record.event, Event::Boot { .. } | Event::Collection { .. })
                    || matches!(record.event, Event::Attested { .. })
                {
                    return;
                }
                let mut told = self.narrator.tell(*index, *leaf, record, erased);
                if let (Event::Erasure { by, .. }, Some(subject)) =
                    (&record.event, &self.query.subject)
                {
                    told.text = format!("{by} erased {subject}");
                }
                self.hashes.push((*index, hashes_in(record)));
                self.events.push(StoryEvent { told, contents: Vec::new() });
            }
            Line::Content(content) if self.query.contents => {
                let event =
                    self.events.last_mut().filter(|event| event.told.index == content.index);
                event.into_iter().for_each(|event| event.contents.push(content.clone()));
            }
            _ => {}
        }
    }
}

fn hashes_in(record: &Record) -> usize {
    match record.event {
        Event::Call { .. } => 2,
        // The payload of these is the arguments of another call.
        Event::Effect { op, payload, .. } => {
            usize::from(payload.is_some() && !matches!(op, Op::Invoke | Op::Spawn))
        }
        _ => 0,
    }
}

/// A subject's export shows the making of each cell that is bound to nobody, in case it comes to matter.
fn drop_bystanders(events: &mut Vec<StoryEvent>) {
    let is_only_made = |told: &Told| told.kind == "cell" && told.subject.is_none();
    let involved = events.iter().map(|event| &event.told).filter(|told| !is_only_made(told));
    let involved = BTreeSet::from_iter(involved.map(|told| told.facts.cell_id));
    events
        .retain(|event| !is_only_made(&event.told) || involved.contains(&event.told.facts.cell_id));
}

/// Keeps the making of each cell that made this call, the call, and the calls that it started.
fn keep_call(events: &mut Vec<StoryEvent>, call: u64) {
    let all_facts = || events.iter().map(|event| &event.told.facts);
    let own = all_facts().filter(|facts| facts.call == Some(call));
    let mut calls = BTreeSet::from_iter(own.map(|facts| (facts.cell_id, facts.call)));
    let ends = events.iter().map(|event| &event.told).filter(|told| told.kind == "call");
    let ended = BTreeSet::from_iter(ends.map(|told| (told.facts.cell_id, told.facts.call)));
    // A call has a higher number than the one that started it, so in this order parents come first.
    let children = all_facts().map(|facts| (facts.call, facts.cell_id, facts.parent));
    for (child, cell, parent) in BTreeSet::from_iter(children) {
        let of_child = || {
            events
                .iter()
                .map(|it| &it.told)
                .filter(|it| (it.facts.cell_id, it.facts.call) == (cell, child))
        };
        // Only a call's end names its parent. One that has none is kept if these calls started its tool.
        let may_be_started_here = || {
            let tool = of_child().find_map(|it| it.facts.tool.as_ref());
            let starts_it = |it: &Facts| {
                calls.contains(&(it.cell_id, it.call))
                    && it.cell_id == cell
                    && it.target.as_ref() == tool
            };
            child > Some(call) && tool.is_some() && all_facts().any(starts_it)
        };
        if (parent.is_some() && calls.contains(&(cell, parent)))
            || (!ended.contains(&(cell, child)) && may_be_started_here())
        {
            calls.insert((cell, child));
        }
    }
    events.retain(|StoryEvent { told: Told { kind, facts, .. }, .. }| {
        let is_making = matches!(kind.as_str(), "cell" | "scope");
        calls.contains(&(facts.cell_id, if is_making { Some(call) } else { facts.call }))
    });
}

/// What the export leaves out that `query` would show.
fn export_caveats(verified: &Verified, query: &Query) -> Vec<String> {
    let Some(extract) = verified.extract.as_ref().filter(|_| verified.is_partial()) else {
        return Vec::new();
    };
    let signed = &extract.query;
    let is_narrower = signed.from > 0
        || signed.tool.is_some()
        || signed.since.or(signed.until).is_some()
        || signed.cell.as_ref().is_some_and(|_| signed.cell != query.cell)
        || signed.subject.as_ref().is_some_and(|_| signed.subject != query.subject);
    let narrower = "This export has another filter, which may leave out part of the story.";
    let withheld = (extract.withheld > 0).then(|| {
        format!(
            "Records of the log that are above the reader's clearance, and may belong here: {}.",
            extract.withheld
        )
    });
    is_narrower.then(|| narrower.into()).into_iter().chain(withheld).collect()
}
