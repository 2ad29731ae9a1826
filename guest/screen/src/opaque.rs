//! Tells a match that chance has put inside encoded data, such as a picture or a signature, from one
//! that stands in text.
//!
//! Random base64url spells `-sk-` about once in 8 MB. Only the bytes around a match are judged, so no
//! field or dialect is named here. To skip such data costs nothing, since a secret that is itself put
//! in base64 is not found either.

use crate::span::{Span, run, run_back};
use crate::view::PlainText;

/// How far to each side of a match the data is judged.
pub(crate) const CONTEXT_BYTES: usize = 1024;

/// Besides letters and digits: the symbols of standard base64, and of the URL-safe kind. Data has one
/// kind, so a key that has `_` is never part of data that has `/`.
const ALPHABETS: [[u8; 2]; 2] = [*b"+/", *b"-_"];
/// A shorter run is a name, a path or a key.
const LEAST_RUN: usize = 128;
/// How much data must come before a match for it to be inside. An id in a path is shorter.
const LEAST_BEFORE: usize = 48;
/// How much of what comes before is judged.
const MOST_BEFORE: usize = 256;
/// No key with a short prefix is this long, so what goes on this far is data that only begins like one.
const LEAST_AFTER: usize = 512;
/// The same, for a prefix that is not at the start of its run.
const LEAST_AFTER_JOINED: usize = 256;
/// The widths at which PEM and MIME wrap base64.
const LINE_WIDTHS: [usize; 2] = [64, 76];
/// How many long runs in one text may turn out not to be data. After that every match counts, so that
/// hostile text cannot have the same bytes judged over and over.
const DOUBTS: usize = 1 << 14;

/// Judges the matches in one text.
#[derive(Default)]
pub(crate) struct OpaqueData {
    /// The latest stretch of the whole plain text that was found to be data.
    known: Span,
    doubts: usize,
}

impl OpaqueData {
    /// Whether `span` of the window is part of encoded data. One that `is_distinct` is too unlikely to be
    /// how such data begins or ends, and so needs some on both sides.
    pub(crate) fn holds(&mut self, view: &PlainText, span: Span, is_distinct: bool) -> bool {
        let text = view.text();
        if self.known.start <= view.global(span.start) && view.global(span.end) <= self.known.end {
            return true;
        }
        for symbols in ALPHABETS {
            if self.doubts >= DOUBTS {
                break;
            }
            let encodes = |byte: &u8| byte.is_ascii_alphanumeric() || symbols.contains(byte);
            let start = run_back(text, span.start, MOST_BEFORE, encodes);
            let end = run(text, span.start, span.len().max(LEAST_AFTER), encodes);
            let is_data = |part: Span, least: usize| {
                text.get(part).is_some_and(|part| part.len() >= least && looks_encoded(part))
            };
            let is_long = (start..end).len() >= LEAST_RUN;
            let goes_on = !is_distinct || (span.start..end).len() >= LEAST_RUN;
            let least_after = if start < span.start { LEAST_AFTER_JOINED } else { LEAST_AFTER };
            let is_inside = || {
                (is_long && goes_on && is_data(start..span.start, LEAST_BEFORE))
                    || (!is_distinct && is_data(span.start..end, least_after))
                    || is_wrapped_line(text, start..end, encodes)
            };
            // The match of a key that can have padding takes the data's with it.
            if run(text, end, 2, |byte| *byte == b'=') >= span.end && is_inside() {
                self.known = view.global(span.start)..view.global(end);
                return true;
            }
            self.doubts = self.doubts.saturating_add(is_long.into());
        }
        false
    }
}

/// Whether `line` is one of several that have the width of wrapped base64.
fn is_wrapped_line(text: &[u8], line: Span, encodes: impl Fn(&u8) -> bool + Copy) -> bool {
    if !LINE_WIDTHS.contains(&line.len()) {
        return false;
    }
    let above = run_back(text, line.start, 32, u8::is_ascii_whitespace);
    let below = run(text, line.end, 32, u8::is_ascii_whitespace);
    let neighbours =
        [run_back(text, above, 80, encodes)..above, below..run(text, below, 80, encodes)];
    let own = text.get(line).unwrap_or_default();
    // The lines of a list of keys all begin alike.
    neighbours.into_iter().filter_map(|other| text.get(other)).any(|other| {
        other.len() == own.len()
            && other.get(..3) != own.get(..3)
            && looks_encoded(&[other, own].concat())
    })
}

/// Whether a run is hex, or has base64's mix. About 40% of that is capitals and 3% symbols, while a path
/// or a sentence in a form has few capitals and a symbol after each word. Digits alone are a record.
fn looks_encoded(run: &[u8]) -> bool {
    let count = |wanted: fn(&u8) -> bool| run.iter().filter(|byte| wanted(byte)).count();
    let words = run.split(|byte| !byte.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    (run.iter().all(u8::is_ascii_hexdigit) && run.iter().any(u8::is_ascii_alphabetic))
        || (count(u8::is_ascii_uppercase) >= run.len() / 4
            && run.iter().any(u8::is_ascii_lowercase)
            && words.count() <= run.len() / 8)
}
