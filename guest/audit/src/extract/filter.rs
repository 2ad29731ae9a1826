//! Decides for each record whether an export skips, shows or hides it.

use std::borrow::Cow;

use super::joined::{Joined, is_content_of};
use super::{Extra, Gaps, Piece};
use crate::bookmark::audit_key_in;
use crate::query::{Query, Selection};
use crate::record::Record;
use crate::tree::{self, MerkleTree, Run};

pub(super) struct RecordFilter {
    pub query: Query,
    selection: Selection,
    /// The records before [`Query::from`], until [`Piece::Start`] has been given out.
    pub skipped: Option<Skipped>,
    /// The hidden records that have no piece yet.
    gap: Option<Run>,
    pub gaps: Gaps,
    /// See [`Extract::withheld`](super::Extract::withheld).
    pub withheld: u64,
    /// How many records have had a piece of their own since the last checkpoint.
    pub uncovered: u64,
}

#[derive(Default)]
pub(super) struct Skipped {
    pub tree: MerkleTree,
    /// The last boot record, in postcard.
    pub boot: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
#[error("holds a record that needs a later release")]
pub(super) struct UnknownRecord;

impl RecordFilter {
    pub(super) fn new(query: Query) -> Self {
        Self {
            selection: Selection::new(&query),
            skipped: (query.from > 0).then(Skipped::default),
            gap: None,
            gaps: Gaps::default(),
            withheld: 0,
            uncovered: 0,
            query,
        }
    }

    pub(super) fn record(
        &mut self,
        record: &Joined<'_>,
        has_new_key: bool,
        cleared: &mut dyn FnMut(&[u8]) -> bool,
        out: &mut dyn FnMut(Piece<'_>),
    ) -> Result<(), UnknownRecord> {
        // The broker says which key a group has, so that alone must not get a record shown.
        let is_boot = has_new_key && audit_key_in(record.logged).is_some();
        // Boot records are always shown: no export verifies without them, and they hold no user's data.
        let is_cleared = is_boot || cleared(record.bytes());
        // The selection never sees a record above the clearance, so such a record cannot affect what it
        // selects. It does see skipped records, since later ones refer to them.
        let is_selected = is_cleared
            && (!self.query.filters()
                || self.selection.selects(&self.query, &*decode(record)?, record.is_erased()));

        if let Some(skipped) = &mut self.skipped
            && record.index < self.query.from
        {
            skipped.tree.push(tree::leaf(record.logged));
            if is_boot {
                skipped.boot = record.logged.into();
            }
            return Ok(());
        }
        self.start(out);
        let is_shown = is_boot || is_selected;
        self.gaps.note(record.index, !is_shown);
        self.withheld = self.withheld.saturating_add(u64::from(!is_cleared));
        if is_shown {
            return self.show(record, out);
        }
        let leaf = tree::leaf(record.logged);
        // With no filter the leaves stay, for a principal has no other way to test a receipt for a call above
        // their clearance.
        if self.query.filters() && !self.query.leaves {
            self.gap.get_or_insert(Run::at(record.index)).push(leaf);
        } else {
            self.uncovered = self.uncovered.saturating_add(1);
            out(Piece::Hidden(leaf));
        }
        Ok(())
    }

    /// Gives `out` the piece that stands for the skipped records, if that is still to do.
    pub(super) fn start(&mut self, out: &mut dyn FnMut(Piece<'_>)) {
        if let Some(Skipped { tree, boot }) = self.skipped.take() {
            self.gaps.digest = tree::leaf(&boot);
            out(Piece::Start { size: tree.size(), edge: tree.edge().into(), boot: &boot });
        }
    }

    /// Gives `out` the piece for the latest hidden records, if that is still to do.
    pub(super) fn end_gap(&mut self, out: &mut dyn FnMut(Piece<'_>)) {
        if let Some(run) = self.gap.take() {
            out(Piece::Gap(run));
        }
    }

    fn show(
        &mut self,
        record: &Joined<'_>,
        out: &mut dyn FnMut(Piece<'_>),
    ) -> Result<(), UnknownRecord> {
        self.end_gap(out);
        self.uncovered = self.uncovered.saturating_add(1);
        let piece = record.piece();
        match piece {
            Piece::Original(_) => self.gaps.note_extra(record.index, Extra::Original),
            Piece::Redacted(_) => self.gaps.note_extra(record.index, Extra::Redacted),
            _ => {}
        }
        out(piece);
        for content in record.contents.iter().filter(|_| self.query.contents) {
            if is_content_of(&decode(record)?.event, content.part, content.bytes) {
                self.gaps.note_extra(record.index, Extra::Content(content.part));
                out(Piece::Content(content.part, content.bytes));
            }
        }
        Ok(())
    }
}

/// The fullest form of the record that is left.
fn decode<'a>(record: &'a Joined<'_>) -> Result<Cow<'a, Record>, UnknownRecord> {
    match &record.original {
        Some((original, _)) => Ok(Cow::Borrowed(original)),
        None => anchorite_wire::decode(record.logged).map(Cow::Owned).map_err(|_| UnknownRecord),
    }
}
