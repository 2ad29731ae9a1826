//! Tells each record in plain words, with the names that it gives only as ids.

use std::collections::HashMap;

use anchorite_audit::record::{Basis, End, Event, Outcome, Record, Rule, Verdict, leaves_the_vm};
use anchorite_labels::split_subject;
use anchorite_wire::Time;
use anchorite_wire::effect::Op;
use anchorite_wire::fixed::{Digest, Id};
use anchorite_wire::owner::{Decision, Grants, Scope, Status, UndoView, Undone};
use serde::Serialize;
use serde_json::json;

/// Remembers what later records refer to.
#[derive(Default)]
pub struct Narrator {
    cells: HashMap<Id, String>,
    /// The admitted requests that have no outcome yet.
    requests: HashMap<Id, Facts>,
}

/// One record, told.
#[derive(Clone, Debug, Serialize)]
pub struct Told {
    pub index: u64,
    pub leaf: Digest,
    pub time: Time,
    pub label: String,
    /// The event's name in an export, such as `call`.
    pub kind: String,
    /// One sentence on one line. It holds users' text, such as keys.
    pub text: String,
    pub standing: Standing,
    /// The subject that the label names, as `customer:4711`.
    pub subject: Option<String>,
    /// Whether the record's identifying text has been erased.
    pub erased: bool,
    #[serde(flatten)]
    pub facts: Facts,
}

/// Whom and what a record is about, as far as it says.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Facts {
    /// The principal who acted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// The cell's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cell: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cell_id: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<u64>,
    /// The call that started this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub op: Option<Op>,
    /// A collection, a destination, a tool, or a principal who is revoked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<u64>,
    /// The id that an effect shares with its decisions and its outcome.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub intent: Option<Id>,
    /// The rule behind a refusal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Rule>,
}

/// How the thing that a record tells of stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Done,
    /// A write that takes effect only with its call's commit.
    Staged,
    /// It waits for a person.
    Waiting,
    Approved,
    /// A person said no.
    Denied,
    /// The gate said no.
    Refused,
    Failed,
    /// A request may or may not have arrived.
    Unknown,
}

impl Narrator {
    /// Tells the next record. `erased` says that only its redacted form is left.
    pub fn tell(&mut self, index: u64, leaf: Digest, record: &Record, erased: bool) -> Told {
        let mut facts = self.facts(&record.event);
        self.learn(record);
        facts.cell = facts.cell_id.and_then(|id| self.cells.get(&id)).cloned();
        facts.cell.take_if(|name| name.is_empty());
        facts.key.take_if(|key| key.is_empty());
        facts.amount.take_if(|amount| *amount == 0);
        let (standing, text) = sentence(&record.event, &facts, erased);
        Told {
            index,
            leaf,
            time: record.time,
            label: record.label.clone(),
            kind: word(&record.event),
            text: text.replace('\n', "\\n"),
            standing,
            subject: split_subject(&record.label).map(|(_, subject)| subject.into()),
            erased,
            facts,
        }
    }

    /// Takes the names from a record that is not told.
    pub fn learn(&mut self, record: &Record) {
        match &record.event {
            Event::Cell { cell, terms, .. } => _ = self.cells.insert(*cell, terms.name.clone()),
            event @ Event::Effect { op, intent: Some(id), verdict: Verdict::Admitted, .. }
                if leaves_the_vm(*op) =>
            {
                self.requests.insert(*id, self.facts(event));
            }
            Event::Outcome { intent, .. } => _ = self.requests.remove(intent),
            _ => {}
        }
    }

    /// Whether it has learned of the cell and the request that `record` refers to.
    pub fn knows(&self, record: &Record) -> bool {
        match (&record.event, self.facts(&record.event).cell_id) {
            (Event::Cell { .. }, _) => true,
            (event, None) => !matches!(event, Event::Outcome { .. }),
            (_, Some(cell)) => self.cells.contains_key(&cell),
        }
    }

    fn facts(&self, event: &Event) -> Facts {
        let some = |text: &String| Some(text.clone());
        let of_cell = |cell: &Id| Facts { cell_id: Some(*cell), ..Facts::default() };
        let of_call = |cell: &Id, call: &u64| Facts { call: Some(*call), ..of_cell(cell) };
        let by_person = |by: &String| Facts { by: some(by), ..Facts::default() };
        match event {
            Event::Boot { .. } | Event::Snapshot { .. } => Facts::default(),
            Event::Tool { name, .. } => Facts { tool: some(name), ..Facts::default() },
            Event::Remote { name, destination, .. } => {
                Facts { tool: some(name), target: some(destination), ..Facts::default() }
            }
            Event::Collection { name, .. } => Facts { target: some(name), ..Facts::default() },
            Event::Cell { cell, by, .. } | Event::Budget { cell, by, .. } => {
                Facts { by: some(by), ..of_cell(cell) }
            }
            Event::Status { cell, by, .. } => Facts { by: by.clone(), ..of_cell(cell) },
            Event::Scope { cell, .. } | Event::Planned { cell, .. } => of_cell(cell),
            Event::Call { cell, call, parent, tool, end, .. } => Facts {
                parent: *parent,
                tool: some(tool),
                rule: if let End::Refused(rule) = end { Some(*rule) } else { None },
                ..of_call(cell, call)
            },
            Event::Effect {
                cell, call, tool, op, target, key, amount, intent, verdict, ..
            } => Facts {
                tool: some(tool),
                op: Some(*op),
                target: some(target),
                key: some(key),
                amount: Some(*amount),
                intent: *intent,
                rule: if let Verdict::Refused(rule) = verdict { Some(*rule) } else { None },
                ..of_call(cell, call)
            },
            Event::Decision { by, decision } => {
                let intent = &decision.statement.intent;
                Facts {
                    by: some(by),
                    tool: some(&intent.tool),
                    op: Some(intent.op),
                    target: some(&intent.target),
                    key: some(&intent.key),
                    amount: Some(intent.amount),
                    intent: Some(intent.id),
                    ..of_call(&intent.cell, &intent.call)
                }
            }
            Event::Outcome { intent, .. } => Facts {
                intent: Some(*intent),
                ..self.requests.get(intent).cloned().unwrap_or_default()
            },
            Event::Commit { cell, call, .. }
            | Event::Rerun { cell, call }
            | Event::Raised { cell, call, .. } => of_call(cell, call),
            Event::Reserved { cell, call, intent, .. }
            | Event::Quorum { cell, call, intent, .. }
            | Event::Dropped { cell, call, intent }
            | Event::Charged { cell, call, intent, .. } => {
                Facts { intent: Some(*intent), ..of_call(cell, call) }
            }
            Event::Granted { cell, call, tool, .. } | Event::Drifted { cell, call, tool, .. } => {
                Facts { tool: some(tool), ..of_call(cell, call) }
            }
            Event::Screened { cell, call, target, .. } => {
                Facts { target: some(target), ..of_call(cell, call) }
            }
            Event::NoUndo { cell, call, target, key } => {
                Facts { target: some(target), key: some(key), ..of_call(cell, call) }
            }
            Event::Rollback { cell, by, undo, .. } => Facts {
                by: some(by),
                target: some(&undo.collection),
                key: some(&undo.key),
                ..of_call(cell, &undo.call)
            },
            Event::Data { by, op, collection, key } => {
                Facts { op: Some(*op), target: some(collection), key: some(key), ..by_person(by) }
            }
            Event::Import { by, collection, .. }
            | Event::Renew { by, collection }
            | Event::Settle { by, collection } => {
                Facts { target: some(collection), ..by_person(by) }
            }
            Event::Erasure { by, collection, .. } => {
                Facts { target: collection.clone(), ..by_person(by) }
            }
            Event::Reason { cell, call, by, reason } => {
                Facts { by: some(by), intent: Some(reason.statement.intent), ..of_call(cell, call) }
            }
            Event::SignIn { certificate } => by_person(&certificate.statement.person.name),
            Event::Revocation { principal, .. } => {
                Facts { target: some(principal), ..Facts::default() }
            }
            Event::Denied { by, rule } => Facts { rule: Some(*rule), ..by_person(by) },
            Event::Migration { by, .. } | Event::Relocation { by, .. } | Event::Contents { by } => {
                by_person(by)
            }
        }
    }
}

/// A variant's name, as an export spells it.
pub fn word(variant: &impl Serialize) -> String {
    match json!(variant) {
        serde_json::Value::Object(fields) => fields.keys().next().cloned().unwrap_or_default(),
        other => other.as_str().unwrap_or_default().into(),
    }
}

fn sentence(event: &Event, facts: &Facts, erased: bool) -> (Standing, String) {
    let cell = match (&facts.cell, facts.cell_id) {
        (Some(name), _) => format!("cell {name:?}"),
        (None, id) => format!("cell {}", id.map(|id| id.to_string()).unwrap_or_default()),
    };
    let call = format!("{cell}, call {}", facts.call.unwrap_or_default());
    let by = facts.by.as_deref().unwrap_or_default();
    let target = facts.target.as_deref().unwrap_or_default();
    let tool = facts.tool.as_deref().unwrap_or_default();
    let (to_do, did) = facts.op.map(|op| deed(op, facts, erased)).unwrap_or_default();
    let why = facts.rule.map(reason).unwrap_or_default();
    let done = |text| (Standing::Done, text);
    match event {
        Event::Boot { attestation, .. } => {
            done(format!("the VM started, as boot {}", attestation.boot.statement.epoch))
        }
        Event::Tool { level, .. } => done(format!("the tool {tool} was admitted as {level}")),
        Event::Remote { .. } => done(format!("{tool}, which {target} serves, was admitted")),
        Event::Collection { per, .. } => {
            done(format!("{target} keeps the keys of each {per} apart"))
        }
        Event::Snapshot { .. } => done("the VM took a snapshot of its state".into()),
        Event::Cell { .. } => done(format!("{by} made {cell}")),
        Event::Status { by: Some(_), status, .. } => {
            let verb = if *status == Status::Active { "resumed".into() } else { word(status) };
            done(format!("{by} {verb} {cell}"))
        }
        Event::Status { status, .. } => done(match status {
            Status::Revoked => format!("{cell} was revoked, since its maker no longer covers it"),
            Status::Paused => format!("{cell} was paused, after too many calls that did not start"),
            _ => format!("{cell} is now {status}"),
        }),
        Event::Budget { tokens, .. } => done(format!("{by} gave {cell} {tokens} tokens")),
        Event::Scope { scope, .. } => done(format!("{cell} {}", terms(scope))),
        Event::Planned { plan, .. } => {
            done(format!("{cell} narrowed itself to a plan for {}", tools(plan)))
        }
        Event::Call { end, parent, .. } => {
            let started = parent.map(|parent| format!(", which call {parent} started,"));
            let call = format!("{call}: {tool}{}", started.unwrap_or_default());
            match end {
                End::Succeeded => done(format!("{call} succeeded")),
                End::Pending => (
                    Standing::Waiting,
                    format!("{cell}: a client that called {tool} was told that a call is pending"),
                ),
                End::Failed => (Standing::Failed, format!("{call} failed")),
                End::Cancelled => (Standing::Failed, format!("{call} was cancelled")),
                End::Refused(_) => (Standing::Refused, format!("{call} was refused: {why}")),
            }
        }
        Event::Effect { verdict, op, .. } => match verdict {
            // The request's outcome has a record of its own.
            Verdict::Admitted if leaves_the_vm(*op) => {
                done(format!("{call}: {tool} was allowed to {to_do}"))
            }
            Verdict::Admitted => done(format!("{call}: {tool} {did}")),
            Verdict::Staged => {
                (Standing::Staged, format!("{call}: {tool} is to {to_do}, if the call succeeds"))
            }
            Verdict::Waiting => {
                (Standing::Waiting, format!("{call}: {tool} asked for approval to {to_do}"))
            }
            Verdict::Refused(_) => {
                (Standing::Refused, format!("{call}: {tool} was not allowed to {to_do}: {why}"))
            }
        },
        Event::Decision { decision, .. } => match decision.statement {
            Decision { approve: true, .. } => {
                (Standing::Approved, format!("{call}: {by} approved that {tool} may {to_do}"))
            }
            _ => (Standing::Denied, format!("{call}: {by} denied that {tool} may {to_do}")),
        },
        Event::Reason { .. } if erased => {
            (Standing::Denied, format!("{call}: {by} gave a reason, which is erased"))
        }
        Event::Reason { reason, .. } => {
            (Standing::Denied, format!("{call}: {by} gave the reason {:?}", reason.statement.text))
        }
        Event::Quorum { people: 1, .. } => {
            (Standing::Waiting, format!("{call}: the project's rules ask for one approver"))
        }
        Event::Quorum { people, .. } => (
            Standing::Waiting,
            format!("{call}: the project's rules ask for at least {people} approvers"),
        ),
        Event::Dropped { .. } => (
            Standing::Refused,
            format!("{call}: what waited when the VM restarted waits no longer, and was not done"),
        ),
        Event::SignIn { certificate } => {
            let roles = Vec::from_iter(certificate.statement.person.roles.iter().cloned());
            done(format!("{by} signed in, as {}", roles.join(", ")))
        }
        Event::Revocation { in_force: true, .. } => done(format!("{target} is revoked")),
        Event::Revocation { .. } => done(format!("{target} is reinstated")),
        Event::Outcome { intent, outcome } => {
            let request = match facts.cell_id {
                Some(_) => format!("{call}: the request to {target}"),
                None => format!("the request {intent}"),
            };
            match outcome {
                Outcome::Answered => done(format!("{request} was answered, perhaps with an error")),
                Outcome::NotSent => (Standing::Failed, format!("{request} was not sent")),
                Outcome::Unknown => {
                    (Standing::Unknown, format!("{request} may or may not have arrived"))
                }
            }
        }
        Event::Commit { writes: 1, .. } => done(format!("{call}: its write took effect")),
        Event::Commit { writes, .. } => done(format!("{call}: its {writes} writes took effect")),
        Event::Rerun { .. } => done(format!("{call} started again, after a conflict or a restart")),
        Event::NoUndo { .. } => {
            done(format!("{call}: its write to {} cannot be undone", object(facts, erased)))
        }
        Event::Raised { cause, label_rose, lost_trust, .. } => {
            let what = match (label_rose, lost_trust) {
                (true, true) => "the cell's label rose and it became untrusted",
                (true, false) => "the cell's label rose",
                (false, _) => "the cell became untrusted",
            };
            let cause = if erased { String::new() } else { format!(", since it {cause}") };
            done(format!("{call}: {what}{cause}"))
        }
        Event::Granted { basis, .. } => done(match basis {
            Basis::Grant(_) => format!("{call}: the arguments of {tool} fit a grant"),
            Basis::Plan => format!("{call}: the arguments of {tool} fit the cell's plan"),
            Basis::FixedLists => format!("{call}: the arguments of {tool} are from fixed lists"),
        }),
        Event::Reserved { tokens, .. } => done(format!("{call}: {tokens} tokens were reserved")),
        Event::Charged { tokens, .. } => done(format!("{call}: {tokens} tokens were used")),
        Event::Drifted { .. } => done(format!("{call}: the server's {tool} differs from its pin")),
        Event::Screened { reply, findings, .. } => {
            let place = if *reply { "the reply of" } else { "a request to" };
            let found = Vec::from_iter(findings.iter().map(ToString::to_string)).join("; ");
            done(format!("{call}: in {place} {target}, screening found {found}"))
        }
        Event::Rollback { undo: UndoView { outcome, .. }, .. } => {
            let write = format!("the write to {} by {call}", object(facts, erased));
            match outcome {
                Undone::Undone => done(format!("{by} undid {write}")),
                _ => (Standing::Failed, format!("{by} could not undo {write} ({})", word(outcome))),
            }
        }
        Event::Data { .. } => done(format!("{by} {did}")),
        Event::Import { objects, replaced, .. } => {
            let place = if *replaced { "in place of all of" } else { "into" };
            done(format!("{by} imported {objects} objects {place} {target}"))
        }
        Event::Renew { .. } => done(format!("{by} let lower cells write to {target} again")),
        Event::Settle { .. } => done(format!("{by} let {target} forget what cells overwrote")),
        Event::Migration { .. } => done(format!("{by} let the next image lower stored labels")),
        Event::Relocation { .. } => {
            done(format!("{by} let the next image move collections and lower stored labels"))
        }
        Event::Erasure { collection: None, .. } => done(format!("{by} erased a subject")),
        Event::Erasure { .. } => done(format!("{by} erased a key of {target}")),
        Event::Contents { .. } => done(format!("{by} read the log with its retained contents")),
        Event::Denied { .. } => {
            (Standing::Refused, format!("a request of {by} was refused: {why}"))
        }
    }
}

/// What an operation does, as in "to ..." and as it is said once done.
fn deed(op: Op, facts: &Facts, erased: bool) -> (String, String) {
    let target = facts.target.as_deref().unwrap_or_default();
    let object = object(facts, erased);
    let route = facts.key.as_ref().filter(|_| !erased).map(|route| format!(" ({route})"));
    let (verb, past, rest) = match op {
        Op::Get => ("read", "read", object),
        Op::List => ("list", "listed", format!("the keys of {target}")),
        Op::Scan => ("read", "read", format!("a range of {target}")),
        Op::Put | Op::Overwrite => ("write", "wrote", object),
        Op::Delete => ("delete", "deleted", object),
        Op::Erase => ("delete", "deleted", format!("{object} with its history")),
        Op::Release => ("release", "released", format!("{object} to a lower label")),
        Op::Create => ("create", "created", target.into()),
        Op::Drop => ("delete", "deleted", format!("all of {target}")),
        Op::Fetch => {
            ("send", "sent", format!("a request to {target}{}", route.unwrap_or_default()))
        }
        Op::Publish => ("publish", "published", format!("to {target}")),
        Op::Pay => ("pay", "paid", format!("{} to {target}", facts.amount.unwrap_or_default())),
        Op::Invoke => ("call", "called", target.into()),
        Op::Spawn => ("start", "started", format!("{target} in the background")),
        Op::Start => ("run", "ran", "with arguments that fit no grant".into()),
    };
    (format!("{verb} {rest}"), format!("{past} {rest}"))
}

fn object(facts: &Facts, erased: bool) -> String {
    let collection = facts.target.as_deref().unwrap_or_default();
    match &facts.key {
        _ if erased => format!("an erased key of {collection}"),
        // A key can hold anything, such as words that would read as another record.
        Some(key) if key.contains(char::is_whitespace) => format!("{collection}/{key:?}"),
        Some(key) => format!("{collection}/{key}"),
        None => collection.into(),
    }
}

fn terms(Scope { template, bindings, grants, integrity, .. }: &Scope) -> String {
    let parts = (template.iter().map(|name| format!("is from the template {name}")))
        .chain(bindings.iter().map(|(name, value)| format!("has {name} bound to {value:?}")))
        .chain((!grants.is_empty()).then(|| format!("has grants for {}", tools(grants))))
        .chain([format!("starts {}", word(integrity))]);
    Vec::from_iter(parts).join("; ")
}

fn tools(grants: &Grants) -> String {
    Vec::from_iter(grants.keys().map(String::as_str)).join(", ")
}

fn reason(rule: Rule) -> &'static str {
    match rule {
        Rule::ReadUp => "it is above the reader's clearance",
        Rule::WriteDown => "data would flow to a lower label",
        Rule::Undeclared => "the tool's manifest does not declare it",
        Rule::Unknown => "it names something that does not exist",
        Rule::Arguments => "the arguments are not valid",
        Rule::Status => "the cell is not active",
        Rule::Budget => "a budget is used up",
        Rule::Limit => "it would pass a limit",
        Rule::Conflict => "it conflicts with another call, or with what is stored",
        Rule::Denied => "approvers did not allow it",
        Rule::Repeated => "it is a repeat",
        Rule::Right => "the principal lacks the right",
        Rule::Route => "the destination does not allow that request",
        Rule::Screened => "screening blocked it",
        Rule::Mismatch => "the server is not what was pinned",
        Rule::TimedOut => "it was not approved in time",
        Rule::LabelRose => "the cell's label rose after it was approved",
        Rule::Grant => "it fits no grant",
        Rule::Restarted => "the VM restarted, and the call could not be run again",
        Rule::Withdrawn => "the pending call was withdrawn",
    }
}
