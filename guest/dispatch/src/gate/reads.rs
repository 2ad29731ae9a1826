//! Answers a tool's reads of the store, and notes in its footprint what each answer depends on.
//!
//! [`objects`](super::objects) has checked the labels by now, and has found that the collection exists.

use anchorite_audit::record::Rule;
use anchorite_wire::effect::{Answer, Effect};
use anchorite_wire::fields;
use anchorite_wire::limits::KEY_BYTES;
use anchorite_wire::text::clip;

use super::subjects::Span;
use super::{CallId, Gate};
use crate::parts::{KeyRange, StorePart, key_after};
use crate::refusal::Refusal;
use crate::rules::Area;
use crate::store::PAGE;

impl Gate {
    pub(super) fn read_object(
        &mut self,
        id: CallId,
        area: &Area,
        collection: &str,
        key: &str,
    ) -> Result<Answer, Refusal> {
        let value = if let Some(staged) = self.calls[&id].transaction.staged(collection, key) {
            staged.value.clone()
        } else {
            self.note_read(id, collection, StorePart::Key(key));
            self.view(id, area)?.get(collection, key).cloned()
        };
        Ok(value.map_or(Answer::Missing, |value| Answer::Done(value.to_vec())))
    }

    pub(super) fn read_keys(
        &mut self,
        id: CallId,
        area: &Area,
        collection: &str,
        after: &str,
    ) -> Result<Answer, Refusal> {
        let from = list_start(after);
        let spans = self.spans(id, area, KeyRange { from: &from, before: None });
        let objects = self.objects(id, area, collection, &spans)?;
        let keys = Vec::from_iter(objects.map(|(key, _)| key).take(PAGE));
        let json = serde_json::to_vec(&keys).unwrap_or_default();
        let before = keys.get(PAGE - 1).map(|last| key_after(last));
        let listed = KeyRange { from: &from, before: before.as_deref() };
        for span in spans.iter().filter_map(|span| span.within(listed)) {
            self.note_read(id, collection, StorePart::Keys(span.range()));
        }
        Ok(Answer::Done(json))
    }

    pub(super) fn read_range(
        &mut self,
        id: CallId,
        area: &Area,
        collection: &str,
        range: KeyRange<'_>,
    ) -> Result<Answer, Refusal> {
        let spans = self.spans(id, area, range);
        let (page, next) = fields::page(self.objects(id, area, collection, &spans)?);
        // The answer shows that the next object exists, and that it was too large for the page.
        let before = next.map(key_after);
        let scanned = KeyRange { from: range.from, before: before.as_deref() };
        for span in spans.iter().filter_map(|span| span.within(scanned)) {
            self.note_read(id, collection, StorePart::Objects(span.range()));
        }
        Ok(Answer::Done(page))
    }

    /// The objects in these spans, as the call is to see them.
    fn objects<'a>(
        &'a self,
        id: CallId,
        area: &Area,
        collection: &'a str,
        spans: &'a [Span],
    ) -> Result<impl Iterator<Item = (&'a str, &'a [u8])> + use<'a>, Refusal> {
        let view = self.view(id, area)?;
        Ok(spans.iter().map(Span::range).flat_map(move |range| {
            let objects = self.calls[&id].transaction.objects(view, collection, range.from);
            objects.take_while(move |(key, _)| range.reaches(key))
        }))
    }
}

/// The least key that a listing after this one can show.
pub(super) fn list_start(after: &str) -> String {
    key_after(clip(after, KEY_BYTES))
}

/// The keys that a scan asks for.
pub(super) fn scan_range(effect: &Effect) -> Result<KeyRange<'_>, Refusal> {
    let from = effect.key.as_str();
    match str::from_utf8(&effect.payload) {
        Ok(before) if from.len().max(before.len()) <= KEY_BYTES => {
            Ok(KeyRange { from, before: (!before.is_empty()).then_some(before) })
        }
        _ => {
            let message = format!("each end of a range is UTF-8, of at most {KEY_BYTES} bytes");
            Err(Refusal::new(Rule::Limit, message))
        }
    }
}
