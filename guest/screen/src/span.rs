//! Finds where a match begins and ends, once a detector's head has matched.

use std::ops::Range;

/// A range of bytes in a text.
pub(crate) type Span = Range<usize>;

/// The end of the run of `wanted` bytes that starts at `at`. It reads at most `most` bytes.
pub(crate) fn run(text: &[u8], at: usize, most: usize, wanted: impl Fn(&u8) -> bool) -> usize {
    at.saturating_add(text.iter().skip(at).take(most).take_while(|byte| wanted(byte)).count())
}

/// The start of the run of `wanted` bytes that ends at `at`. It reads at most `most` bytes.
pub(crate) fn run_back(text: &[u8], at: usize, most: usize, wanted: impl Fn(&u8) -> bool) -> usize {
    let before = text.get(..at).unwrap_or_default();
    at.saturating_sub(before.iter().rev().take(most).take_while(|byte| wanted(byte)).count())
}

/// The head as the whole match, unless it stops in the middle of a word.
pub(crate) fn whole_words(text: &[u8], head: Span) -> Option<Span> {
    let is_word = |at: usize| text.get(at).is_some_and(u8::is_ascii_alphanumeric);
    (!is_word(head.end.checked_sub(1)?) || !is_word(head.end)).then_some(head)
}
