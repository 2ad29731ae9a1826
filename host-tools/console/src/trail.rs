//! The newest records of the log, each as a line that can be searched.

use std::collections::VecDeque;
use std::time::{Duration, UNIX_EPOCH};

use anchorite_audit::record::{Event, Record};
use anchorite_auditor::narrator::{Narrator, Standing, Told};
use anchorite_client::{Error, Seen};
use anchorite_wire::Time;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::waits::Waits;

const KEPT: usize = 50_000;
/// The most rows in one answer.
const ROWS: usize = 2000;

pub(crate) struct Trail {
    pub place: anchorite_client::Trail,
    /// Why the newest records may be missing.
    pub trouble: Option<String>,
    waits: Waits,
    rows: VecDeque<Row>,
    narrator: Narrator,
    dropped: u64,
    withheld: u64,
}

/// Which rows the page wants.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct View {
    search: String,
    rows: usize,
    /// Later records are only counted.
    until: Option<u64>,
}

struct Row {
    index: u64,
    /// As it is shown.
    time: String,
    record: Record,
    kind: String,
    tone: &'static str,
    text: String,
    /// The id of its effect and the name of its rule, which a search finds though they are not shown.
    unshown: String,
    /// All of those words and its label, in lower case.
    haystack: String,
}

impl Default for Trail {
    fn default() -> Self {
        let place = anchorite_client::Trail::from_index(0);
        Self {
            place,
            trouble: None,
            waits: Waits::default(),
            rows: VecDeque::new(),
            narrator: Narrator::default(),
            dropped: 0,
            withheld: 0,
        }
    }
}

impl Trail {
    /// Adds the page that leads to `place`. Rows that were read before an erasure hold what it erased, so then
    /// all are dropped, to be read again. Returns whether they were.
    pub fn extend(&mut self, page: Vec<Seen>, place: anchorite_client::Trail) -> bool {
        if self.place.is_outdated_by(&place) {
            *self = Self::default();
            return true;
        }
        self.place = place;
        for Seen { index, leaf, record, erased } in page {
            let Some(record) = record else {
                self.withheld += 1;
                continue;
            };
            if self.rows.len() == KEPT {
                self.rows.pop_front();
                self.dropped += 1;
            }
            let (ended, how) = self.waits.follow(index, &record.event);
            ended.into_iter().for_each(|waited| self.end_wait(waited, how));
            let told = self.narrator.tell(index, leaf, &record, erased);
            self.rows.push_back(Row::new(told, record));
        }
        false
    }

    /// The newest rows that have every word of the search, and the row whose number it is.
    pub fn search(&self, View { search, rows: most, until }: &View) -> Value {
        let (search, number) = (search.to_lowercase(), search.trim().parse().ok());
        let matching = |row: &&Row| {
            Some(row.index) == number || search.split_whitespace().all(|word| row.has(word))
        };
        let mut matches = self.rows.iter().rev().filter(matching).peekable();
        let is_newer = |row: &&Row| until.is_some_and(|until| row.index > until);
        let newer = std::iter::from_fn(|| matches.next_if(is_newer)).count();
        let shown = |Row { index, time, record, kind, tone, text, .. }: &Row| {
            json!({
                "index": index, "time": time, "label": record.label,
                "kind": kind, "tone": tone, "text": text,
            })
        };
        let rows = Vec::from_iter(matches.by_ref().take(ROWS.min(*most)).map(shown));
        json!({
            "matches": newer + rows.len() + matches.count(), "newer": newer, "rows": rows,
            "kept": self.rows.len(), "dropped": self.dropped, "withheld": self.withheld,
            "trouble": self.trouble,
        })
    }

    /// As text, since JavaScript would round its large numbers.
    pub fn record(&self, index: u64) -> Result<String, Error> {
        let at = self.rows.binary_search_by_key(&index, |row| row.index);
        let at =
            at.map_err(|_| Error::Refused(format!("record {index} is only in an export now")))?;
        Ok(serde_json::to_string_pretty(&self.rows[at].record).expect("a record is JSON"))
    }

    fn end_wait(&mut self, index: u64, how: &str) {
        let at = self.rows.binary_search_by_key(&index, |row| row.index);
        if let Some(row) = at.ok().and_then(|at| self.rows.get_mut(at)) {
            (row.kind, row.tone) = ("waited".into(), "");
            row.text += &format!(", and waited until {how}");
            row.gather_words();
        }
    }
}

impl Row {
    fn new(Told { index, time, kind, text, standing, facts, .. }: Told, record: Record) -> Self {
        let word = |value: Value| value.as_str().unwrap_or_default().to_owned();
        let is_ruling = matches!(
            record.event,
            Event::Effect { .. } | Event::Decision { .. } | Event::Denied { .. }
        );
        let mut row = Self {
            index,
            time: date(time),
            record,
            kind: if is_ruling && !matches!(standing, Standing::Done | Standing::Staged) {
                word(json!(standing))
            } else {
                kind
            },
            tone: tone(standing),
            text,
            unshown: format!("{} {}", word(json!(facts.intent)), word(json!(facts.rule))),
            haystack: String::new(),
        };
        row.gather_words();
        row
    }

    fn gather_words(&mut self) {
        let Self { kind, text, unshown, record, .. } = self;
        self.haystack = format!("{kind} {text} {unshown} {}", record.label).to_lowercase();
    }

    /// Only a word with `-` or `:` is taken for the start of a date or time, or any number would be.
    fn has(&self, word: &str) -> bool {
        let is_when = || {
            let word = word.replacen('t', " ", 1).to_uppercase();
            let clock = self.time.split_once(' ').map_or("", |(_, clock)| clock);
            self.time.starts_with(&word) || clock.starts_with(&word)
        };
        self.haystack.contains(word) || (word.contains(['-', ':']) && is_when())
    }
}

pub(crate) fn tone(standing: Standing) -> &'static str {
    match standing {
        Standing::Done | Standing::Staged => "",
        Standing::Approved => "good",
        Standing::Waiting | Standing::Failed => "warn",
        Standing::Denied | Standing::Refused | Standing::Unknown => "bad",
    }
}

pub(crate) fn date(time: Time) -> String {
    // The formatter stops at the year 9999.
    let time = UNIX_EPOCH + Duration::from_millis(time.min(253_402_300_799_000));
    humantime::format_rfc3339_seconds(time).to_string().replace('T', " ")
}
