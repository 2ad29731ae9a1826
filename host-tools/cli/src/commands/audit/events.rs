//! `audit export --format ocsf` and `--follow`: reads the log page by page, and gives each record as an event.

use std::time::Duration;

use anchorite_audit::query::{Query, Selection};
use anchorite_auditor::export::Error as ExportError;
use anchorite_auditor::narrator::Narrator;
use anchorite_auditor::ocsf;
use anchorite_client::{Principal, Seen, Trail};
use anchorite_wire::fixed::Digest;
use anyhow::{Result, bail};
use serde_json::Value;

use super::source::{Source, Storage};
use crate::output::{Failure, Status, note};

/// How long a follower waits before it asks again.
const PAUSE: Duration = Duration::from_millis(500);
/// How far back a name is looked for at first. Each further look goes as far again as all before it.
const LOOK_BACK: u64 = 1000;

/// Calls `each` with the events that `query` selects, and returns the number of records in the log. With
/// `follow` it returns only on a failure that waiting cannot mend.
pub async fn each(
    source: &Source,
    query: Query,
    follow: bool,
    mut each: impl FnMut(Value) -> Result<()>,
) -> Result<u64> {
    let mut pages = Pages::open(source, follow).await?;
    // The record before the first is read too, which shows that the log reaches that far.
    let first = query.unneeded().saturating_sub(1);
    let mut names = Names { narrator: Narrator::default(), learned_from: first };
    let mut selection = Selection::new(&query);
    let mut next = first;
    loop {
        let page = pages.next(first).await?;
        if page.is_empty() {
            if next < query.from {
                bail!(Failure::new(
                    Status::BadInput,
                    format!(
                        "the log ends before record {}, so no export can start there",
                        query.from
                    )
                ));
            }
            if !follow {
                return Ok(next);
            }
            tokio::time::sleep(PAUSE).await;
        }
        for Seen { index, leaf, record, erased } in page {
            next = index + 1;
            let Some(record) = record else { continue };
            if !selection.selects(&query, &record, erased) || index < query.from {
                names.narrator.learn(&record);
                continue;
            }
            while names.learned_from > 0 && !names.narrator.knows(&record) {
                names.look_back(&mut pages).await?;
            }
            let told = names.narrator.tell(index, leaf, &record, erased);
            each(ocsf::event(&pages.instance, &record.event, &told))?;
        }
    }
}

/// The names in the log from one record on.
struct Names {
    narrator: Narrator,
    learned_from: u64,
}

impl Names {
    async fn look_back(&mut self, pages: &mut Pages<'_>) -> Result<()> {
        let end = self.learned_from;
        let read = pages.last.map_or(0, |(index, _)| index.saturating_sub(end));
        self.learned_from = end.saturating_sub(read.max(LOOK_BACK));
        let mut next = self.learned_from;
        while next < end {
            let page = pages.read(Wanted::From(next)).await?.unwrap_or_default();
            next = page.last().ok_or(ExportError::Cut)?.index + 1;
            let earlier = page.into_iter().filter(|seen| seen.index < end);
            earlier.filter_map(|seen| seen.record).for_each(|record| self.narrator.learn(&record));
        }
        Ok(())
    }
}

/// Reads the log in pages.
struct Pages<'a> {
    source: &'a Source,
    instance: String,
    reader: Reader,
    /// Whether to wait for a source that cannot be reached.
    is_patient: bool,
    /// The index and leaf of the newest record that has been read.
    last: Option<(u64, Digest)>,
}

enum Reader {
    Storage(Box<Storage>),
    /// There is no principal while the VM is away. The trail is where the newest page ended.
    Vm(Option<Box<Principal>>, Trail),
}

/// A page to read.
#[derive(Clone, Copy)]
enum Wanted {
    From(u64),
    /// From the newest record that has been read, unless the log has not changed since.
    News(u64),
}

impl<'a> Pages<'a> {
    async fn open(source: &'a Source, is_patient: bool) -> Result<Self> {
        let (instance, reader) = match source.storage()? {
            Some(storage) => (storage.instance.clone(), Reader::Storage(storage.into())),
            None => {
                let principal = source.principal.connect().await?;
                let instance = principal.channel().binding().instance.clone();
                (instance, Reader::Vm(Some(principal.into()), Trail::from_index(0)))
            }
        };
        Ok(Self { source, instance, reader, is_patient, last: None })
    }

    /// The page after the last, or else the one from `first`. It is empty if the log ends there.
    async fn next(&mut self, first: u64) -> Result<Vec<Seen>> {
        let wanted = self.last.map_or(Wanted::From(first), |(index, _)| Wanted::News(index));
        let Some(mut page) = self.read(wanted).await? else { return Ok(Vec::new()) };
        let place = |seen: &Seen| (seen.index, seen.leaf);
        let Some(last) = std::mem::replace(&mut self.last, page.last().map(place)) else {
            return Ok(page);
        };
        // Pages overlap by a record, so that a log which was replaced is not taken to go on.
        if page.first().map(place) != Some(last) {
            let message = format!(
                "the log no longer has record {} as it was read: it was replaced or rewound\n  \
                 help: if it was started afresh, follow it from record 0",
                last.0
            );
            bail!(Failure::new(Status::Refused, message));
        }
        Ok(page.split_off(1))
    }

    /// None if there is no news.
    async fn read(&mut self, wanted: Wanted) -> Result<Option<Vec<Seen>>> {
        let mut has_failed = false;
        loop {
            match self.try_to_read(wanted).await {
                Err(error) if self.is_patient && Status::of(&error) == Status::Unreachable => {
                    if !std::mem::replace(&mut has_failed, true) {
                        note(format_args!("warning: waiting to go on, since {error:#}"));
                    }
                    tokio::time::sleep(PAUSE).await;
                }
                read => return read,
            }
        }
    }

    async fn try_to_read(&mut self, wanted: Wanted) -> Result<Option<Vec<Seen>>> {
        let (Wanted::From(from) | Wanted::News(from)) = wanted;
        let is_news = matches!(wanted, Wanted::News(_));
        match &mut self.reader {
            Reader::Storage(storage) if is_news && storage.records()? == from + 1 => Ok(None),
            Reader::Storage(storage) => storage.page(from).map(Some),
            Reader::Vm(kept, newest) => {
                let mut principal = match kept.take() {
                    Some(principal) => principal,
                    None => self.source.principal.reconnect().await?.into(),
                };
                let start = if is_news { newest.back_to(from) } else { Trail::from_index(from) };
                let mut trail = start.clone();
                let page = principal.follow(&mut trail).await?;
                *kept = Some(principal);
                let has_news = trail != start;
                if is_news {
                    *newest = trail;
                }
                Ok(has_news.then_some(page))
            }
        }
    }
}
