//! Joins each record of a group with what is retained of it.

use std::iter::Peekable;

use super::Piece;
use crate::group::GroupEntry;
use crate::record::{Event, Record};
use crate::retained::{Kept, Part};

/// Takes a group's entries in order.
pub(super) struct Joiner<'a, I: Iterator<Item = Kept<'a>>> {
    /// The index of the next record.
    index: u64,
    kept: Peekable<I>,
    is_next_redacted: bool,
}

/// A record, and what the broker still has of it.
pub(super) struct Joined<'a> {
    pub index: u64,
    /// The record as the log has it, in postcard.
    pub logged: &'a [u8],
    pub is_redacted: bool,
    /// The record before its redaction, which has been checked against `logged`, and its encoding.
    pub original: Option<(Record, &'a [u8])>,
    /// These have yet to be checked.
    pub contents: Vec<Kept<'a>>,
}

impl<'a, I: Iterator<Item = Kept<'a>>> Joiner<'a, I> {
    /// `index` is that of the group's first record.
    pub(super) fn new(index: u64, kept: I) -> Self {
        Self { index, kept: kept.peekable(), is_next_redacted: false }
    }

    /// The record in `entry`, if it is one.
    pub(super) fn join<'b>(&mut self, entry: GroupEntry<'b>) -> Option<Joined<'b>>
    where
        'a: 'b,
    {
        let is_redacted =
            std::mem::replace(&mut self.is_next_redacted, matches!(entry, GroupEntry::Redacted));
        let GroupEntry::Record(logged) = entry else { return None };
        let index = self.index;
        self.index = index.saturating_add(1);
        let mut joined =
            Joined { index, logged, is_redacted, original: None, contents: Vec::new() };
        while let Some(kept) = self.kept.next_if(|kept| kept.index <= index) {
            if kept.part == Part::Original {
                joined.original = kept.original_of(logged).map(|record| (record, kept.bytes));
            } else if joined.contents.len() < MOST_CONTENTS {
                joined.contents.push(kept);
            }
        }
        Some(joined)
    }
}

/// A call has arguments and a result.
const MOST_CONTENTS: usize = 2;

impl<'a> Joined<'a> {
    /// The fullest form of the record that is left, in postcard.
    pub(super) fn bytes(&self) -> &'a [u8] {
        self.original.as_ref().map_or(self.logged, |(_, bytes)| bytes)
    }

    /// Whether only its redacted form is left.
    pub(super) fn is_erased(&self) -> bool {
        self.is_redacted && self.original.is_none()
    }

    /// The piece that shows it.
    pub(super) fn piece(&self) -> Piece<'a> {
        match &self.original {
            Some((_, bytes)) => Piece::Original(bytes),
            None if self.is_redacted => Piece::Redacted(self.logged),
            None => Piece::Record(self.logged),
        }
    }
}

/// Whether `bytes`, with the salt in `part`, have the hash that `event` holds for that part.
pub fn is_content_of(event: &Event, part: Part, bytes: &[u8]) -> bool {
    match (event, part) {
        (Event::Call { arguments: hash, .. }, Part::Arguments(salt))
        | (Event::Call { result: hash, .. }, Part::Result(salt))
        | (Event::Effect { payload: Some(hash), .. }, Part::Payload(salt)) => {
            salt.hide(bytes) == *hash
        }
        _ => false,
    }
}
