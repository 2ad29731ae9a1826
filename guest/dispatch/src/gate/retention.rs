//! What is kept beside a record, and which erasures must reach it.
//!
//! Each thing that is kept gets *topics*: the subject in its label, and the objects that it names or that its
//! call has used. Where those are too many to list, or not known, a wider topic stands for them, so that an
//! erasure takes too much and never too little.

use anchorite_audit::receipt::Salts;
use anchorite_audit::record::{Event, Rule};
use anchorite_audit::retained::{CONTENT_BYTES, Part, Topic};
use anchorite_labels::{About, is_about_all_subjects, split_subject};
use anchorite_wire::effect::{Effect, Op};
use anchorite_wire::fixed::Id;

use super::{CallId, Entry, Gate};
use crate::refusal::Refusal;
use crate::state::{Change, Erasures};

/// How many topics a call collects before wider ones stand for any more.
const NARROW_TOPICS: usize = 8;
/// How many erased topics a call in progress remembers. Past that, nothing more of it is retained.
const ERASED_TOPICS: usize = 256;

/// What the gate tells the journal about retention.
#[derive(Clone)]
pub enum RetentionStep {
    /// From here on, each group has an annex.
    Begin {
        /// The number of erasures so far.
        era: u64,
        /// The retention period.
        days: Option<u32>,
    },
    /// What to keep of the next record.
    OfNextRecord(RecordRetention),
    /// The broker is to destroy all that has been kept about these.
    Erase(Vec<Topic>),
}

/// What is kept beside one record.
#[derive(Clone, Default)]
pub struct RecordRetention {
    /// The topics of the record before its redaction. With none given, that is not kept.
    pub original_topics: Option<Vec<Topic>>,
    /// The topics of the contents.
    pub content_topics: Vec<Topic>,
    /// What the record holds hashes of.
    pub contents: Vec<(Part, Vec<u8>)>,
}

/// What retention must remember of a call in progress. An invoked call uses the topics of its root.
#[derive(Clone, Default)]
pub(super) struct Retaining {
    arguments: Option<Vec<u8>>,
    /// The topics of the objects that it has named.
    topics: Vec<Topic>,
    /// What was erased while it ran. It may still hold that, or read it as it was.
    erased: Vec<Topic>,
    /// Whether one of those was already among its topics.
    is_about_erased: bool,
    /// Whether `topics` only stands in for those of a run before this boot.
    are_topics_assumed: bool,
}

impl Retaining {
    /// The heap that it takes.
    pub(super) fn bytes(&self) -> usize {
        let topics = self.topics.capacity() + self.erased.capacity();
        self.arguments.as_ref().map_or(0, Vec::len) + topics * size_of::<Topic>()
    }

    fn may_keep(&self, topics: &[Topic]) -> bool {
        !self.is_about_erased
            && self.erased.len() < ERASED_TOPICS
            && !topics.iter().any(|it| self.erased.contains(it))
    }
}

impl Gate {
    /// Comes before all else in a boot.
    pub(super) fn begin_retention(&mut self) {
        let stored = self.state.erasures;
        let erasures = match self.rules.retention {
            None => stored.map(|erasures| Erasures { has_lasting_past: true, ..erasures }),
            Some(retention) => {
                let has_lasting_past = self.state.scheme.is_some();
                let erasures =
                    stored.unwrap_or(Erasures { has_lasting_past, ..Erasures::default() });
                let begin = RetentionStep::Begin { era: erasures.made, days: retention.days };
                self.out.push(Entry::Retention(begin));
                Some(erasures)
            }
        };
        if let Some(erasures) = erasures.filter(|_| erasures != stored) {
            self.change(Change::Erasures(erasures));
        }
    }

    /// Keeps a call's arguments until its end, when their topics are known.
    pub(super) fn hold_arguments(&mut self, id: CallId, arguments: &[u8]) {
        let arguments = self.content(arguments);
        let retaining = &mut self.call_mut(id).retaining;
        retaining.arguments = arguments;
        if std::mem::take(&mut retaining.are_topics_assumed) {
            retaining.topics.clear();
        }
    }

    /// Adds what the effect names to the topics of its call.
    pub(super) fn note_topics(&mut self, id: CallId, Effect { op, target, key, .. }: &Effect) {
        if self.rules.retention.is_none() || !op.uses_the_store() {
            return;
        }
        let root = self.topic_holder(id);
        let known = &self.calls[&root].retaining.topics;
        let mut topics = self.topics_of_object(target, key);
        let is_wide = matches!(op, Op::List | Op::Scan)
            || (known.len() >= NARROW_TOPICS && !topics.iter().all(|it| known.contains(it)));
        // A collection that is not declared holds nothing, and a tool could name any number of those.
        if let Some(area) = self.rules.area(target).filter(|_| is_wide) {
            topics = vec![Topic::any_object(&area.pattern)];
            // A bound cell's label names its subject, and it can read no other's keys.
            let is_bound = self.running(id).1.clearance.subject().is_some();
            topics.extend((area.per.is_some() && !is_bound).then(Topic::any_subject));
        }
        // A stale call reads the store as it was, perhaps before an erasure.
        let erased = &self.calls[&id].retaining.erased;
        if self.stale(id).is_some() && topics.iter().any(|topic| erased.contains(topic)) {
            let members = self.calls.values_mut().filter(|call| call.root == root);
            members.for_each(|call| call.retaining.is_about_erased = true);
        }
        let known = &mut self.call_mut(root).retaining.topics;
        topics.retain(|topic| !known.contains(topic));
        known.extend(topics);
    }

    /// A spawned job's arguments may hold all that the call `root` has read.
    pub(super) fn inherit_topics(&mut self, child: CallId, root: CallId) {
        let Retaining { topics, erased, is_about_erased, .. } = &self.calls[&root].retaining;
        let (topics, erased, is_about_erased) = (topics.clone(), erased.clone(), *is_about_erased);
        self.call_mut(child).retaining =
            Retaining { topics, erased, is_about_erased, ..Retaining::default() };
    }

    /// For a call from before this boot. Until it runs again, it may be about anything that its cell could name.
    pub(super) fn retaining_after_restart(&self, cell: Id, arguments: Option<&str>) -> Retaining {
        let mut topics =
            Vec::from_iter(self.rules.areas.iter().map(|it| Topic::any_object(&it.pattern)));
        topics
            .extend(self.state.cells[&cell].clearance.subject().is_none().then(Topic::any_subject));
        let arguments = arguments.and_then(|it| self.content(it.as_bytes()));
        Retaining { arguments, topics, are_topics_assumed: true, ..Retaining::default() }
    }

    /// Has the broker erase these topics, and tells the calls in progress of the cells that `could_hold` them.
    pub(super) fn erase_topics(&mut self, topics: Vec<Topic>, could_hold: &[Id]) {
        let calls = self.calls.iter().filter(|(_, call)| could_hold.contains(&call.cell));
        for id in Vec::from_iter(calls.map(|(&id, _)| id)) {
            let is_about_them = self.topics_of_call(id).iter().any(|it| topics.contains(it));
            let Retaining { erased, is_about_erased, .. } = &mut self.call_mut(id).retaining;
            *is_about_erased |= is_about_them;
            if erased.len() < ERASED_TOPICS {
                erased.extend(Vec::from_iter(topics.iter().filter(|it| !erased.contains(it))));
            }
        }
        self.out.push(Entry::Retention(RetentionStep::Erase(topics)));
    }

    /// Refuses a call that was about something when that was erased. What it holds must not be sent, stored or
    /// shown.
    pub(super) fn check_not_erased(&self, id: CallId) -> Result<(), Refusal> {
        let call = &self.calls[&id];
        if !call.retaining.is_about_erased {
            return Ok(());
        }
        let message =
            format!("{} may not go on, since data that it could hold has been erased", call.tool);
        Err(Refusal::new(Rule::Status, message))
    }

    /// Keeps the original of the next record, which is of no call in progress.
    pub(super) fn retain_original(&mut self, banner: &str, event: &Event) {
        if self.rules.retention.is_some() {
            let original_topics = Some(self.topics_of_record(banner, event));
            let retention = RecordRetention { original_topics, ..RecordRetention::default() };
            self.out.push(Entry::Retention(RetentionStep::OfNextRecord(retention)));
        }
    }

    /// Logs an event that may tell of whatever the call has read.
    pub(super) fn log_of_call(&mut self, id: CallId, event: Event) {
        let retention = self.retention_of_call(id, Vec::new());
        self.log_retaining(self.calls[&id].cell, event, retention);
    }

    /// Logs the gate's ruling on an effect.
    pub(super) fn log_with_payload(&mut self, id: CallId, event: Event, effect: &Effect) {
        let call = &self.calls[&id];
        // The payload of these is the arguments of a call, which keeps them at its end.
        let is_kept =
            !matches!(effect.op, Op::Invoke | Op::Spawn | Op::Start) && !effect.payload.is_empty();
        let payload = is_kept.then(|| self.content(&effect.payload)).flatten();
        let contents = Vec::from_iter(payload.map(|it| (Part::Payload(call.salts.effects), it)));
        let mut retention = self.retention_of_call(id, contents);
        if let Some(retention) = retention.as_mut().filter(|_| effect.op.uses_the_store()) {
            // Such a record tells of one key, so it outlasts the erasure of others.
            let topics = self.topics_of_record(&self.running(id).1.banner, &event);
            retention.original_topics = call.retaining.may_keep(&topics).then_some(topics);
        }
        self.log_retaining(call.cell, event, retention);
    }

    /// What to keep with the record of the call's end. `text` is its result.
    pub(super) fn retention_of_end(&mut self, id: CallId, text: &str) -> Option<RecordRetention> {
        let call = self.call_mut(id);
        let Salts { arguments, result, .. } = call.salts;
        let arguments = call.retaining.arguments.take().map(|it| (Part::Arguments(arguments), it));
        // Nothing says what a call that did not start is about, and its answer can repeat another's.
        let text = (call.number > 0).then(|| self.content(text.as_bytes())).flatten();
        let contents = arguments.into_iter().chain(text.map(|it| (Part::Result(result), it)));
        self.retention_of_call(id, contents.collect())
    }

    /// Logs an event under the cell's present label, with what is to be kept of it.
    pub(super) fn log_retaining(
        &mut self,
        cell: Id,
        event: Event,
        retention: Option<RecordRetention>,
    ) {
        self.out.extend(retention.map(|it| Entry::Retention(RetentionStep::OfNextRecord(it))));
        self.append_record(self.state.cells[&cell].banner.to_string(), event);
    }

    fn retention_of_call(
        &self,
        id: CallId,
        mut contents: Vec<(Part, Vec<u8>)>,
    ) -> Option<RecordRetention> {
        self.rules.retention?;
        let topics = self.topics_of_call(id);
        let may_keep = self.calls[&id].retaining.may_keep(&topics);
        contents.retain(|_| may_keep);
        let original_topics = may_keep.then(|| topics.clone());
        Some(RecordRetention { original_topics, content_topics: topics, contents })
    }

    fn topics_of_call(&self, id: CallId) -> Vec<Topic> {
        let (_, cell) = self.running(id);
        let mut topics = self.calls[&self.topic_holder(id)].retaining.topics.clone();
        topics.extend(topic_of_label(&cell.banner).filter(|it| !topics.contains(it)));
        // The agent of such a cell can name any subject in its arguments, before it has read any.
        let is_for_all = cell.clearance.about() == About::All;
        topics.extend(is_for_all.then(Topic::any_subject).filter(|it| !topics.contains(it)));
        topics
    }

    fn topics_of_record(&self, banner: &str, event: &Event) -> Vec<Topic> {
        let object = event.target_and_key().filter(|(_, key)| !key.is_empty());
        let mut topics = object.map_or(Vec::new(), |(name, key)| self.topics_of_object(name, key));
        // A key that names its subject is about that one, though its reader has read others.
        let names_subject = topics.len() > 1;
        let of_label = topic_of_label(banner)
            .filter(|it| !(topics.contains(it) || (names_subject && *it == Topic::any_subject())));
        topics.extend(of_label);
        topics
    }

    /// The object's own topic, and then that of the subject whose id its key starts with.
    fn topics_of_object(&self, collection: &str, key: &str) -> Vec<Topic> {
        let Some(area) = self.rules.area(collection) else { return Vec::new() };
        let subject = area.subject_of(key).map(|subject| match subject {
            Ok(subject) => Topic::subject(&subject.to_string()),
            Err(_) => Topic::any_subject(),
        });
        [Topic::object(collection, key)].into_iter().chain(subject).collect()
    }

    /// The call that collects this one's topics: its root, unless that has just been cancelled.
    fn topic_holder(&self, id: CallId) -> CallId {
        Some(self.calls[&id].root).filter(|root| self.calls.contains_key(root)).unwrap_or(id)
    }

    /// A copy of the bytes, if such contents are retained.
    fn content(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        (self.rules.retains_contents() && bytes.len() <= CONTENT_BYTES).then(|| bytes.into())
    }
}

fn topic_of_label(banner: &str) -> Option<Topic> {
    match split_subject(banner) {
        Some((_, subject)) => Some(Topic::subject(subject)),
        None => is_about_all_subjects(banner).then(Topic::any_subject),
    }
}
