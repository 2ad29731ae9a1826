//! The newest records of the log, each as a line that can be searched.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, UNIX_EPOCH};

use anchorite_audit::record::{Basis, End, Event, Outcome, Record, Verdict};
use anchorite_client::{Error, Seen};
use anchorite_labels::Integrity;
use anchorite_wire::Time;
use anchorite_wire::effect::Op;
use anchorite_wire::fixed::Id;
use anchorite_wire::owner::{Decision, Grants, Intent, Reason, Scope, Status};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::waits::Waits;

const KEPT: usize = 50_000;
/// The most rows in one answer.
const ROWS: usize = 2000;

pub(crate) struct Trail {
    pub place: anchorite_client::Trail,
    /// Why the newest records may be missing.
    pub trouble: Option<String>,
    pub waits: Waits,
    rows: VecDeque<Row>,
    /// Of cells, and of requests that have no outcome yet.
    names: HashMap<Id, String>,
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
    line: Line,
    /// The words that are shown, and the ids, in lower case.
    haystack: String,
}

struct Line {
    kind: String,
    tone: &'static str,
    text: String,
    /// The effect that it is about, so that a search for its id finds its whole story.
    intent: Option<Id>,
}

impl Default for Trail {
    fn default() -> Self {
        let place = anchorite_client::Trail::from_index(0);
        Self {
            place,
            trouble: None,
            waits: Waits::default(),
            rows: VecDeque::new(),
            names: HashMap::new(),
            dropped: 0,
            withheld: 0,
        }
    }
}

impl Trail {
    pub fn extend(&mut self, page: Vec<Seen>, place: anchorite_client::Trail) {
        self.place = place;
        for Seen { index, record, .. } in page {
            let Some(record) = record else {
                self.withheld += 1;
                continue;
            };
            if self.rows.len() == KEPT {
                self.rows.pop_front();
                self.dropped += 1;
            }
            let line = self.line(&record.event);
            self.learn_names(&record.event);
            let (ended, how) = self.waits.follow(index, &record.event);
            ended.into_iter().for_each(|waited| self.end_wait(waited, how));
            let haystack = line.haystack(&record.label);
            self.rows.push_back(Row { index, time: date(record.time), record, line, haystack });
        }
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
        let shown = |Row { index, time, record, line: Line { kind, tone, text, .. }, .. }: &Row| {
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
            (row.line.kind, row.line.tone) = ("waited".into(), "");
            row.line.text += &format!(", until {how}");
            row.haystack = row.line.haystack(&row.record.label);
        }
    }

    fn learn_names(&mut self, event: &Event) {
        match event {
            Event::Cell { cell, terms, .. } => self.names.insert(*cell, terms.name.clone()),
            Event::Effect {
                cell,
                call,
                op: Op::Fetch | Op::Publish | Op::Pay,
                target,
                intent: Some(intent),
                verdict: Verdict::Admitted,
                ..
            } => {
                let request = format!("{}, call {call}: the request to {target}", self.name(cell));
                self.names.insert(*intent, request)
            }
            Event::Outcome { intent, .. } => self.names.remove(intent),
            _ => None,
        };
    }

    fn name(&self, id: &Id) -> String {
        self.names.get(id).cloned().unwrap_or_else(|| id.to_string())
    }

    fn line(&self, event: &Event) -> Line {
        let name = |id: &Id| self.name(id);
        let plain = |kind: &str, text| Line { kind: kind.into(), tone: "", text, intent: None };
        match event {
            Event::Boot { attestation, .. } => {
                let (epoch, kind) = (attestation.boot.statement.epoch, attestation.kind);
                plain(
                    "boot",
                    format!("the VM started in epoch {epoch}, with evidence of kind {kind}"),
                )
            }
            Event::Tool { name, level, .. } => {
                plain("tool", format!("{name} was admitted as {level}"))
            }
            Event::Cell { by, terms, .. } => plain("cell", format!("{by} made {}", terms.name)),
            Event::Status { cell, by, status } => {
                let cause = match (by, status) {
                    (Some(by), _) => format!(", by {by}"),
                    (None, Status::Revoked) => ", since its maker no longer covers it".into(),
                    (None, Status::Paused) => ", after too many calls that did not start".into(),
                    (None, _) => String::new(),
                };
                plain("cell", format!("{} is now {status}{cause}", name(cell)))
            }
            Event::Call { cell, call, tool, end, .. } => {
                let (tone, end) = match end {
                    End::Refused(rule) => ("bad", format!("was refused ({})", word(rule))),
                    End::Succeeded => ("", word(end)),
                    _ => ("warn", word(end)),
                };
                Line { tone, ..plain("call", format!("{}, call {call}: {tool} {end}", name(cell))) }
            }
            Event::Effect {
                cell, call, tool, op, target, key, amount, intent, verdict, ..
            } => {
                let (cell, import, object) = (name(cell), op.import(), object(*op, target, key));
                let mut text = format!("{cell}, call {call}: {tool} uses {import} on {object}");
                if *amount > 0 {
                    text += &format!(", amount {amount}");
                }
                let (kind, tone) = match verdict {
                    Verdict::Refused(rule) => {
                        text += &format!(" ({})", word(rule));
                        ("refused".into(), "bad")
                    }
                    Verdict::Waiting => (word(verdict), "warn"),
                    Verdict::Admitted | Verdict::Staged => (word(verdict), ""),
                };
                Line { kind, tone, text, intent: *intent }
            }
            Event::Commit { cell, call, writes } => {
                plain("commit", format!("{}, call {call}: writes committed: {writes}", name(cell)))
            }
            Event::Decision { by, decision } => {
                let Decision {
                    intent: Intent { id, cell, call, tool, op, target, key, .. },
                    approve,
                } = &decision.statement;
                let (kind, tone) = if *approve { ("approved", "good") } else { ("denied", "bad") };
                let (cell, object) = (name(cell), object(*op, target, key));
                let text = format!("{cell}, call {call}: {by} {kind} {tool} on {object}");
                Line { tone, intent: Some(*id), ..plain(kind, text) }
            }
            Event::Outcome { intent, outcome } => {
                let (tone, fate) = match outcome {
                    Outcome::Answered => ("", "was answered"),
                    Outcome::NotSent => ("warn", "was not sent"),
                    Outcome::Unknown => ("bad", "may have been sent: its outcome is unknown"),
                };
                let text = format!("{} {fate}", name(intent));
                Line { tone, intent: Some(*intent), ..plain("outcome", text) }
            }
            Event::Data { by, op, collection, key } => {
                plain("data", format!("{by} used {} on {}", word(op), object(*op, collection, key)))
            }
            Event::Import { by, collection, objects, replaced } => {
                let place = if *replaced { "in place of all of" } else { "into" };
                plain("data", format!("{by} imported {objects} objects {place} {collection}"))
            }
            Event::Denied { by, rule } => Line {
                tone: "bad",
                ..plain("refused", format!("a request of {by} ({})", word(rule)))
            },
            Event::Screened { cell, call, target, reply, findings } => {
                let way = if *reply { "the reply of" } else { "a request to" };
                let found = Vec::from_iter(findings.iter().map(ToString::to_string)).join("; ");
                let text = format!("{}, call {call}: {way} {target} has {found}", name(cell));
                Line { tone: "warn", ..plain("finding", text) }
            }
            Event::Reserved { cell, call, intent, tokens }
            | Event::Charged { cell, call, intent, tokens } => {
                let done =
                    if matches!(event, Event::Charged { .. }) { "charged" } else { "reserved" };
                let text = format!("{}, call {call}: {tokens} were {done}", name(cell));
                Line { intent: Some(*intent), ..plain("tokens", text) }
            }
            Event::Budget { cell, by, tokens } => {
                plain("tokens", format!("{by} gave {} a budget of {tokens}", name(cell)))
            }
            Event::Scope { cell, scope } => {
                let Scope { template, bindings, grants, integrity, .. } = &**scope;
                let parts = (template.iter().map(|it| format!("is from the template {it}")))
                    .chain(bindings.iter().map(|(name, value)| format!("binds {name} to {value}")))
                    .chain((*integrity == Integrity::Untrusted).then(|| "starts untrusted".into()))
                    .chain(each_grant(grants).map(|grant| format!("has {grant}")));
                plain("cell", format!("{} {}", name(cell), Vec::from_iter(parts).join("; ")))
            }
            Event::Raised { cell, call, cause, label_rose, lost_trust } => {
                let what = match (label_rose, lost_trust) {
                    (true, true) => "its label rose and it is now untrusted",
                    (true, false) => "its label rose",
                    (false, _) => "it is now untrusted",
                };
                plain("label", format!("{}, call {call}: {what}, since it {cause}", name(cell)))
            }
            Event::Granted { cell, call, tool, basis } => {
                let basis = match basis {
                    Basis::Grant(place) => format!("fits its grant {}", u64::from(*place) + 1),
                    Basis::Plan => "fits the cell's plan".into(),
                    Basis::FixedLists => "writes down, with arguments from fixed lists".into(),
                };
                Line {
                    tone: "good",
                    ..plain("grant", format!("{}, call {call}: {tool} {basis}", name(cell)))
                }
            }
            Event::Planned { cell, plan } => {
                let plan = Vec::from_iter(each_grant(plan)).join("; ");
                plain("plan", format!("{} narrowed itself to a plan: {plan}", name(cell)))
            }
            Event::Reason { cell, call, by, reason } => {
                let (cell, Reason { intent, text }) = (name(cell), &reason.statement);
                let text = format!("{cell}, call {call}: {by} gave the reason: {text}");
                Line { intent: Some(*intent), ..plain("reason", text) }
            }
            // The rare ones are shown by their fields.
            event => {
                let event = json!(event);
                let (kind, fields) = event.as_object().and_then(|it| it.iter().next()).unzip();
                let fields = fields.and_then(Value::as_object).into_iter().flatten();
                let fields = fields.map(|(name, value)| format!("{name} {value}"));
                plain(kind.map_or("", String::as_str), Vec::from_iter(fields).join(", "))
            }
        }
    }
}

impl Row {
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

impl Line {
    fn haystack(&self, label: &str) -> String {
        let intent = self.intent.map(|id| id.to_string()).unwrap_or_default();
        format!("{} {} {label} {intent}", self.kind, self.text).to_lowercase()
    }
}

pub(crate) fn date(time: Time) -> String {
    // The formatter stops at the year 9999.
    let time = UNIX_EPOCH + Duration::from_millis(time.min(253_402_300_799_000));
    humantime::format_rfc3339_seconds(time).to_string().replace('T', " ")
}

fn each_grant(grants: &Grants) -> impl Iterator<Item = String> {
    grants.iter().flat_map(|(tool, texts)| {
        (1..).zip(texts).map(move |(number, text)| format!("grant {number} for {tool}, {text}"))
    })
}

fn object(op: Op, target: &str, key: &str) -> String {
    match (op, key) {
        (_, "") => target.into(),
        (Op::Scan, from) => format!("{target}, from {from}"),
        (Op::Fetch, route) => format!("{target}, {route}"),
        _ => format!("{target}/{key}"),
    }
}

/// A variant's name, as an export spells it.
fn word(variant: &impl Serialize) -> String {
    json!(variant).as_str().unwrap_or_default().into()
}
