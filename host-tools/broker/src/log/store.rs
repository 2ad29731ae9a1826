//! Reads one instance's segments from storage, and believes only what the broker's key vouches for.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use anchorite_audit::group::Head;
use anchorite_wire::keys::Secret;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::frames::Chain;
use super::summary::{Batch, Entry, Mark, StoredGroup, StoredSnapshot, Summary};
use super::watermark::Watermark;
use crate::storage::{self, Storage};
use crate::{Error, Result};

/// One instance's part of the storage, with the key for the MACs on its objects.
#[derive(Clone)]
pub struct LogStore {
    pub storage: Arc<dyn Storage>,
    pub instance: String,
    pub key: Secret,
}

/// The kinds of object that an instance has in storage.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Series {
    Log,
    Snapshots,
}

/// One object of the log, parsed and authenticated.
pub struct Segment {
    before: Mark,
    pub batches: Vec<(Batch, Mark)>,
    pub after: Summary,
    /// The object's bytes, up to the end of its last whole batch.
    pub bytes: Vec<u8>,
}

impl Series {
    pub fn of(self, instance: &str) -> String {
        match self {
            Self::Log => format!("{instance}/log"),
            Self::Snapshots => format!("{instance}/snapshots"),
        }
    }
}

impl LogStore {
    pub fn series(&self) -> String {
        Series::Log.of(&self.instance)
    }

    pub fn chain(&self, segment: u64) -> Chain {
        Chain::new(&self.key, &("segment", segment))
    }

    /// The last segment, if there is one. The log must pass through `watermark`.
    pub fn last(&self, watermark: &Watermark) -> Result<Option<Segment>> {
        // A reader that races the broker can see one write half done and the next whole.
        let last = match self.walk_from(&watermark.mark) {
            Err(Error::Damaged(_)) => self.walk_from(&watermark.mark),
            other => other,
        }?;
        let groups = last.as_ref().map_or(0, |last| last.after.mark.head.groups);
        if groups < watermark.groups {
            return Err(Error::Damaged(format!(
                "the log of \"{}\" ends after {groups} groups, and its VM knows of {}",
                self.instance, watermark.groups
            )));
        }
        Ok(last)
    }

    /// The groups from the start of segment `first` up to `end`. Only a reading that reaches its end without
    /// an error shows that they are the log's.
    pub fn groups(
        &self,
        first: u64,
        end: Mark,
    ) -> impl Iterator<Item = Result<StoredGroup>> + use<> {
        self.entries(first, end).filter_map(|entry| match entry {
            Ok(Entry::Group(group)) => Some(Ok(StoredGroup { group, annex: None })),
            Ok(Entry::GroupWithAnnex(group, annex)) => {
                Some(Ok(StoredGroup { group, annex: Some(*annex) }))
            }
            Ok(_) => None,
            Err(error) => Some(Err(error)),
        })
    }

    /// Like [`Self::groups`], with the boots and snapshots among them.
    pub fn entries(&self, first: u64, end: Mark) -> impl Iterator<Item = Result<Entry>> + use<> {
        let store = self.clone();
        let batches = move |segment: Result<Segment>| {
            let mut segment = segment?;
            if segment.after.mark.segment == end.segment {
                store.must_hold(&segment, &end)?;
            }
            segment.batches.retain(|(_, mark)| mark.batches <= end.batches);
            Ok(segment.batches)
        };
        self.segments(first..end.segments()).map(batches).flat_map(|batches: Result<Vec<_>>| {
            let (batches, error) = match batches {
                Ok(batches) => (batches, None),
                Err(error) => (Vec::new(), Some(Err(error))),
            };
            let entries = batches.into_iter().flat_map(|(batch, _): (Batch, _)| batch.entries);
            entries.map(Ok).chain(error)
        })
    }

    /// Hands over each object of the log as it is at one moment, though a broker may be writing. The log must
    /// be whole. A snapshot need not be if the `log_is_enough`, as it is until something is erased.
    pub fn copy(
        &self,
        watermark: &Watermark,
        log_is_enough: bool,
        mut each: impl FnMut(Series, u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let Some(last) = self.last(watermark)? else { return Ok(()) };
        // These go first, since the broker removes them as it takes new ones.
        for number in last.after.snapshots.iter().flat_map(StoredSnapshot::numbers) {
            let read = self.storage.fetch(&Series::Snapshots.of(&self.instance), number)();
            let is_of_newest = last.after.snapshots[0].numbers().contains(&number);
            match read.map_err(|error| self.failed("read", error))? {
                Some(bytes) => each(Series::Snapshots, number, &bytes)?,
                None if log_is_enough || !is_of_newest => {}
                None => {
                    let name = &self.instance;
                    return Err(Error::Later(format!(
                        "the newest snapshot of \"{name}\" is missing, or was just replaced\n  help: try again"
                    )));
                }
            }
        }
        for (number, segment) in (0..).zip(self.segments(0..last.after.mark.segments())) {
            let segment = segment?;
            // The last may have grown meanwhile, and name a newer snapshot.
            let is_last = number == last.after.mark.segment;
            each(Series::Log, number, if is_last { &last.bytes } else { &segment.bytes })?;
        }
        Ok(())
    }

    /// Finds, by binary search, the last of `segments` whose starting head satisfies `is_before`. The first
    /// of them is assumed to.
    pub fn find(&self, mut segments: Range<u64>, is_before: impl Fn(&Head) -> bool) -> Result<u64> {
        // Most readings are of the log's tail, so the search starts there, in steps that double.
        let mut step = 1_u64;
        while segments.end.saturating_sub(segments.start) > 1 {
            let middle =
                segments.start.midpoint(segments.end).max(segments.end.saturating_sub(step));
            step = step.saturating_mul(2);
            let fetched = self.storage.fetch(&self.series(), middle)();
            if is_before(&self.parse(middle, fetched)?.before.head) {
                segments.start = middle;
            } else {
                segments.end = middle;
            }
        }
        Ok(segments.start)
    }

    pub fn failed(&self, doing: &str, error: io::Error) -> Error {
        Error::Later(format!("cannot {doing} the storage of \"{}\": {error}", self.instance))
    }

    fn walk_from(&self, watermark: &Mark) -> Result<Option<Segment>> {
        let listed = self.storage.list(&self.series(), watermark.segment);
        let last = listed.map_err(|error| self.failed("list", error))?.into_iter().max();
        let end = last.map_or(watermark.segments(), |last| last.saturating_add(1));
        self.segments(watermark.segment..end).try_fold(None, |previous, segment| {
            let segment = segment?;
            if previous.is_none() && watermark.batches > 0 {
                self.must_hold(&segment, watermark)?;
            }
            Ok(Some(segment))
        })
    }

    /// Reads segments in order, and checks that each starts where the one before ends.
    fn segments(&self, numbers: Range<u64>) -> impl Iterator<Item = Result<Segment>> + use<> {
        let store = self.clone();
        let mut end = None::<Mark>;
        storage::read_all(self.storage.clone(), self.series(), numbers).map(move |(number, read)| {
            let segment = store.parse(number, read)?;
            match end.replace(segment.after.mark).filter(|end| *end != segment.before) {
                Some(end) => Err(store.damaged(
                    end.segment,
                    "does not end where the next starts: it was cut or changed, or one is an old copy",
                )),
                None => Ok(segment),
            }
        })
    }

    fn parse(&self, number: u64, read: io::Result<Option<Vec<u8>>>) -> Result<Segment> {
        let damaged = |problem: &str| self.damaged(number, problem);
        let read = read.map_err(|error| self.failed("read", error))?;
        let mut bytes = read.ok_or_else(|| damaged("is missing"))?;
        let frames = self.chain(number).open(&bytes).map_err(|problem| damaged(&problem))?;
        let [header, frames @ ..] = &frames[..] else {
            return Err(damaged("was cut or changed, or belongs in another place"));
        };
        let end = frames.last().ok_or_else(|| damaged("was cut or changed"))?.end;
        let mut after: Summary = decode(header.body).map_err(damaged)?;
        let before = after.mark;
        let mut batches = Vec::new();
        for frame in frames {
            let batch = decode(frame.body).map_err(damaged)?;
            after.add(&batch, number, frame.tag);
            batches.push((batch, after.mark));
        }
        bytes.truncate(end);
        Ok(Segment { before, batches, after, bytes })
    }

    fn must_hold(&self, segment: &Segment, mark: &Mark) -> Result<()> {
        let problem = "lacks what was acknowledged: it was cut or changed, or is an old copy";
        let holds = segment.batches.iter().any(|(_, held)| held == mark);
        holds.then_some(()).ok_or_else(|| self.damaged(mark.segment, problem))
    }

    fn damaged(&self, segment: u64, problem: &str) -> Error {
        Error::Damaged(format!("segment {segment} of \"{}\" {problem}", self.instance))
    }
}

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, &'static str> {
    anchorite_wire::decode(body).map_err(|_| "holds something that needs a later release")
}
