//! Replaces spans of a text, so that JSON stays JSON.

use std::ops::Range;

use serde_json::value::RawValue;

use crate::span::run;

/// What stands in the place of a redacted match, or of a credential's echo.
pub const REDACTED: &str = "[REDACTED]";

/// JSON that is nested deeper is taken for plain text, since the parser keeps a byte for each level.
const JSON_DEPTH: usize = 1 << 16;

/// Replaces each span with [`REDACTED`]. The spans may overlap, and none starts or ends inside an
/// escape.
pub(crate) fn redact(text: &[u8], mut spans: Vec<Range<usize>>) -> Vec<u8> {
    spans.sort_unstable_by_key(|span| span.start);
    spans.dedup_by(|next, span| {
        let joins = next.start <= span.end;
        if joins {
            span.end = span.end.max(next.end);
        }
        joins
    });
    let is_json = is_json(text);
    // The copy is measured first, since a buffer that grew would be held twice.
    let mut length = 0usize;
    write(text, is_json, &spans, &mut |piece| length = length.saturating_add(piece.len()));
    let mut out = Vec::with_capacity(length);
    write(text, is_json, &spans, &mut |piece| out.extend_from_slice(piece));
    out
}

pub(crate) fn is_json(text: &[u8]) -> bool {
    let mut depth = 0usize;
    let is_shallow = tokens(text).all(|token| {
        depth = match text.get(token.start) {
            Some(b'[' | b'{') => depth.saturating_add(1),
            Some(b']' | b'}') => depth.saturating_sub(1),
            _ => depth,
        };
        depth <= JSON_DEPTH
    });
    is_shallow
        && str::from_utf8(text).is_ok_and(|text| {
            serde_json::from_str::<&RawValue>(text.trim_start_matches('\u{feff}')).is_ok()
        })
}

/// Gives `out` the redacted text in pieces. The spans are in order and apart.
#[expect(
    clippy::arithmetic_side_effects,
    clippy::indexing_slicing,
    reason = "the text is valid JSON, so each token ends within it, and a string has two quotes"
)]
fn write(text: &[u8], is_json: bool, spans: &[Range<usize>], out: &mut dyn FnMut(&[u8])) {
    let mut copied = 0;
    let mut replace = |span: Range<usize>, quote: &[u8]| {
        [&text[copied..span.start], quote, REDACTED.as_bytes(), quote]
            .into_iter()
            .for_each(&mut *out);
        copied = span.end;
    };
    if is_json {
        for token in tokens(text) {
            if text[token.start] == b'"' {
                overlaps(spans, token.start + 1..token.end - 1).for_each(|span| replace(span, b""));
            } else if is_scalar(&text[token.start])
                && overlaps(spans, token.clone()).next().is_some()
            {
                replace(token, b"\"");
            }
        }
    } else {
        spans.iter().for_each(|span| replace(span.clone(), b""));
    }
    out(&text[copied..]);
}

/// What each span has of `part`.
fn overlaps(spans: &[Range<usize>], part: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let later = spans.iter().skip(spans.partition_point(|span| span.end <= part.start));
    later
        .map(move |span| span.start.max(part.start)..span.end.min(part.end))
        .take_while(|overlap| !overlap.is_empty())
}

/// The strings, numbers and words of a JSON text, and each byte between them.
fn tokens(json: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at;
        at = match json.get(start)? {
            b'"' => string_end(json, start),
            _ => run(json, start, usize::MAX, is_scalar).max(start.saturating_add(1)),
        };
        Some(start..at)
    })
}

fn is_scalar(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+-.".contains(byte)
}

/// Just past the quote that closes the one at `open`.
fn string_end(json: &[u8], open: usize) -> usize {
    let mut at = open.saturating_add(1);
    while let Some(plain) = json.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        at = at.saturating_add(plain);
        if json.get(at) == Some(&b'"') {
            return at.saturating_add(1);
        }
        at = at.saturating_add(2);
    }
    json.len()
}
