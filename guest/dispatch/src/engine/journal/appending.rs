//! Puts what the gate hands out into the open group, or in a project with retention into its annex.

use anchorite_audit::group::OpenAnnex;
use anchorite_audit::link::FRAME_BYTES;
use anchorite_audit::record::Record;
use anchorite_audit::retained::{Kept, Part};
use anchorite_wire::fixed::Salt;

use super::Appended;
use super::outbox::Outbox;
use crate::gate::{Entry, RecordRetention, RetentionStep};

/// No content is kept that would take what is not yet durable past this. Only calls that are dropped together
/// can get so far, since they end without waiting for room in the log.
const MOST_BYTES: usize = FRAME_BYTES - (768 << 10);

impl Outbox {
    /// Returns the last record, as the log has it. `salt` gives random bytes.
    pub(super) fn append(
        &mut self,
        entries: impl Iterator<Item = Entry>,
        salt: &dyn Fn() -> Salt,
    ) -> Option<Appended> {
        let mut last = None;
        let mut retention = None;
        for entry in entries {
            match (entry, &mut self.annex) {
                (Entry::Record(record), _) => {
                    last = Some(self.record(Record { blind: salt(), ..record }, retention.take()))
                }
                (Entry::Change(change), None) => self.writer.change(&change),
                (Entry::Change(change), Some(annex)) => {
                    annex.change(&anchorite_wire::encode(&change), salt)
                }
                (Entry::Retention(RetentionStep::Begin { era, days }), annex) => {
                    *annex = Some(OpenAnnex::new(era, days))
                }
                (Entry::Retention(RetentionStep::OfNextRecord(next)), _) => retention = Some(next),
                (Entry::Retention(RetentionStep::Erase(topics)), annex) => {
                    annex.as_mut().expect("the gate erases only with retention").erase(topics)
                }
            }
        }
        last
    }

    /// With an annex, a record is redacted whether or not its original is to be retained.
    fn record(&mut self, mut record: Record, retention: Option<RecordRetention>) -> Appended {
        let mut room = MOST_BYTES.saturating_sub(self.bytes());
        if let Some(annex) = &mut self.annex {
            let original = record.redacted().map(|logged| std::mem::replace(&mut record, logged));
            let RecordRetention { original_topics, content_topics, contents } =
                retention.unwrap_or_default();
            if original.is_some() {
                self.writer.mark_redacted();
            }
            let index = self.writer.records();
            if let Some((original, topics)) = original.zip(original_topics) {
                let bytes = &anchorite_wire::encode(&original);
                annex.keep(&topics, &Kept { index, part: Part::Original, bytes });
            }
            for (part, bytes) in &contents {
                let Some(left) = room.checked_sub(bytes.len()) else { continue };
                room = left;
                annex.keep(&content_topics, &Kept { index, part: *part, bytes });
            }
        }
        Appended { leaf: self.writer.record(&record), record }
    }
}
