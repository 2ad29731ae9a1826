//! Finds the credential where a completion spells it in several pieces.
//!
//! The scrubber has already replaced each echo that is in one piece. One that spans pieces could only
//! be removed by rewriting the provider's JSON, so it fails the completion.

use std::collections::BTreeMap;

use anchorite_screen::{Scrubber, Scrubbing};

use super::parts::{PieceKind, PiecePath};
use crate::outside::error::CompletionError;

/// The most text, and the most events, that are held while they could begin an echo.
pub(super) const HELD_BYTES: usize = 128 << 10;
/// A search copies its text several times, so a long piece is searched this much at a time.
pub(super) const PART_BYTES: usize = 256 << 10;
/// How much of the start of each text is kept, to be joined to the ends of others.
const START_BYTES: usize = 256;

/// Joins pieces as a reader could, and looks for the credential in the results.
pub(crate) struct EchoDetector {
    scrubber: Scrubber,
    /// The joined texts whose ends could begin an echo. Others need not be remembered.
    suspect: BTreeMap<Join, Scrubbing>,
    /// The start of each text. A stream can interleave its choices, which a reader then takes in order.
    starts: BTreeMap<TextPlace, Vec<u8>>,
}

/// Sorts the texts of one field as a reader would.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TextPlace {
    field: u64,
    choice: u64,
    element: u64,
    text: u64,
}

impl EchoDetector {
    pub(crate) fn new(scrubber: Scrubber) -> Self {
        Self { scrubber, suspect: BTreeMap::new(), starts: BTreeMap::new() }
    }

    /// Appends `piece` to each text that a reader could take it to continue.
    pub(crate) fn add(&mut self, path: PiecePath, piece: &str) -> Result<(), CompletionError> {
        let PiecePath { field, choice, element, text, .. } = path;
        let start = self.starts.entry(TextPlace { field, choice, element, text }).or_default();
        start.extend(piece.bytes().take(START_BYTES.saturating_sub(start.len())));
        let append = |mut text: Scrubbing| {
            push_checked(&mut text, piece.as_bytes())?;
            Ok((!text.held().is_empty()).then_some(text))
        };
        // Most texts have no suspect end, and for all of those the piece is read once.
        let alone = append(self.scrubber.stream())?;
        for join in Join::all_of(path) {
            let text = match self.suspect.remove(&join) {
                Some(text) => append(text)?,
                None => alone.clone(),
            };
            self.suspect.extend(text.map(|text| (join, text)));
        }
        if self.held_bytes() > HELD_BYTES {
            return Err(CompletionError::EchoedCredential);
        }
        Ok(())
    }

    /// How much text it holds that could begin an echo.
    pub(super) fn held_bytes(&self) -> usize {
        self.suspect.values().map(|text| text.held().len()).sum()
    }

    /// Checks the ends of the texts, now that no more pieces will come.
    pub(crate) fn finish(&mut self) -> Result<(), CompletionError> {
        for place in self.starts.keys() {
            if let Some(end) = self.suspect.get(&Join::Text(place.text)) {
                self.check_continued(*place, end.clone())?;
            }
        }
        std::mem::take(&mut self.suspect).into_values().try_for_each(finish_checked)
    }

    /// Continues the `end` of the text at `place` with the starts of those that follow it.
    fn check_continued(&self, place: TextPlace, mut end: Scrubbing) -> Result<(), CompletionError> {
        let later = self.starts.range(place..).skip(1);
        for (_, start) in later.take_while(|(next, _)| next.field == place.field) {
            push_checked(&mut end, start)?;
            // An echo that begins in this later text is found when that text's own end is continued.
            if end.held().len() <= start.len() {
                return Ok(());
            }
        }
        finish_checked(end)
    }
}

/// A way in which a reader could join pieces.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Join {
    /// Those with one [`PiecePath::text`].
    Text(u64),
    /// Those with one [`PiecePath::field`].
    Field(u64),
    /// All the output, or all of one kind that repeats it.
    All(PieceKind),
}

impl Join {
    pub(super) fn all_of(path: PiecePath) -> [Self; 3] {
        [
            Self::Text(path.text),
            Self::Field(path.field),
            Self::All(if path.is_output() { PieceKind::Text } else { path.kind }),
        ]
    }
}

/// Fails if `piece` completes an echo in `text`.
fn push_checked(text: &mut Scrubbing, piece: &[u8]) -> Result<(), CompletionError> {
    piece.chunks(PART_BYTES).try_for_each(|part| {
        let unscrubbed = [text.held(), part].concat();
        check_unchanged(&unscrubbed, &text.push(part))
    })
}

/// Fails if `text` ends in an echo.
fn finish_checked(text: Scrubbing) -> Result<(), CompletionError> {
    let unscrubbed = text.held().to_vec();
    check_unchanged(&unscrubbed, &text.finish())
}

/// The scrubber changes a text only where it finds an echo.
fn check_unchanged(unscrubbed: &[u8], scrubbed: &[u8]) -> Result<(), CompletionError> {
    if unscrubbed.starts_with(scrubbed) { Ok(()) } else { Err(CompletionError::EchoedCredential) }
}
