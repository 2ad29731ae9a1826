//! The labels that depend on a subject: those of a `per` collection's objects, and those of a destination
//! for a bound cell.

use anchorite_audit::record::Rule;
use anchorite_labels::{About, Label, Subject};
use anchorite_wire::effect::{Effect, Op};

use super::{CallId, Gate};
use crate::parts::{KeyRange, key_after};
use crate::refusal::Refusal;
use crate::rules::Area;

/// A range of keys that owns its ends.
pub(super) struct Span {
    from: String,
    before: Option<String>,
}

impl Span {
    /// The one key.
    pub(super) fn of_key(key: &str) -> Self {
        Self { from: key.into(), before: Some(key_after(key)) }
    }

    /// A subject's keys. Another's, such as `ID-2`, can sort between the two parts.
    pub(super) fn all_of(subject: Subject) -> [Self; 2] {
        let id = subject.id();
        // '0' follows '/'.
        [Self::of_key(id), Self { from: [id, "/"].concat(), before: Some([id, "0"].concat()) }]
    }

    pub(super) fn range(&self) -> KeyRange<'_> {
        KeyRange { from: &self.from, before: self.before.as_deref() }
    }

    /// The part of it that lies within `range`, if there is one.
    pub(super) fn within(&self, range: KeyRange<'_>) -> Option<Self> {
        let from = range.from.max(&self.from).to_owned();
        let before = range.before.into_iter().chain(self.before.as_deref()).min().map(String::from);
        before.as_ref().is_none_or(|before| from < *before).then_some(Self { from, before })
    }
}

impl Gate {
    /// The label of what the effect reads or writes in its area.
    pub(super) fn label_in(&self, id: CallId, area: &Area, effect: &Effect) -> Label {
        match effect.op {
            Op::List | Op::Scan => match self.subject_in(id, area) {
                Some(subject) => area.label.with(About::One(subject)),
                None => area.label,
            },
            _ => area.label_of(&effect.key),
        }
    }

    /// The parts of `range` that the call's listings and scans show, in order. A cell that is bound to one
    /// of the area's subjects is shown that subject's keys alone.
    pub(super) fn spans(&self, id: CallId, area: &Area, range: KeyRange<'_>) -> Vec<Span> {
        let shown = match self.subject_in(id, area) {
            None => vec![Span { from: String::new(), before: None }],
            Some(subject) => Span::all_of(subject).into(),
        };
        shown.iter().filter_map(|span| span.within(range)).collect()
    }

    /// The highest label that this call may send to the destination, and the label of the reply.
    pub(super) fn labels_of_destination(
        &self,
        id: CallId,
        name: &str,
    ) -> Result<(Label, Label), Refusal> {
        let destination = &self.rules.destinations[name];
        let (call, cell) = self.running(id);
        let subject = cell.clearance.subject();
        let about_subject = |label: Label| {
            subject.map_or(label, |subject| label.join(Label::BOTTOM.with(About::One(subject))))
        };
        match destination.per() {
            None if call.standing.is_pinned => {
                Ok((about_subject(destination.accepts), destination.returns))
            }
            None => Ok((destination.accepts, destination.returns)),
            Some(kind) if subject.is_some_and(|subject| subject.kind() == kind) => {
                Ok((about_subject(destination.accepts), about_subject(destination.returns)))
            }
            Some(kind) => {
                let message = format!("\"{name}\" serves only cells that are bound to one {kind}");
                Err(Refusal::new(Rule::ReadUp, message)
                    .help(format!("a person can make a cell with --bind {kind}=ID")))
            }
        }
    }

    fn subject_in(&self, id: CallId, area: &Area) -> Option<Subject> {
        let (_, cell) = self.running(id);
        cell.clearance.subject().filter(|subject| area.per.as_deref() == Some(subject.kind()))
    }
}
