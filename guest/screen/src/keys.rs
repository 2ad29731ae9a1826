//! Finds where a key or a token ends, once its prefix has matched.

use crate::span::{Span, run, run_back};

/// A prefix, and at least `length` more bytes of base64url.
pub(crate) fn token(text: &[u8], head: Span, length: usize, unbroken: usize) -> Option<Span> {
    token_with(b"", text, head, length, unbroken)
}

/// Like [`token`], for a format that has these `symbols` too. An `unbroken` stretch of letters and
/// digits tells a key from a name such as `sk-learn-model-selection`, and from a row of x's in a manual.
/// The match goes on for as long as the key does.
pub(crate) fn token_with(
    symbols: &[u8],
    text: &[u8],
    head: Span,
    length: usize,
    unbroken: usize,
) -> Option<Span> {
    let in_key = |byte: &u8| is_base64url(byte) || symbols.contains(byte);
    let body = text.get(head.end..run(text, head.end, 128, in_key))?;
    let random = |part: &[u8]| part.len() >= unbroken && !is_placeholder(part);
    if body.len() < length || !body.split(|byte| !byte.is_ascii_alphanumeric()).any(random) {
        return None;
    }
    // A full stop after a key ends the sentence.
    let end = run_back(text, run(text, head.end, usize::MAX, in_key), 3, |byte| *byte == b'.');
    Some(head.start..end)
}

/// A prefix as short as a variable's, and then at least `length` letters and digits that are not a name,
/// which has no digit and few capitals.
pub(crate) fn plain_token(text: &[u8], head: Span, length: usize) -> Option<Span> {
    let body = text.get(head.end..run(text, head.end, length, u8::is_ascii_alphanumeric))?;
    let capitals = body.iter().filter(|byte| byte.is_ascii_uppercase()).count();
    let is_name = capitals < length / 5 && !body.iter().any(u8::is_ascii_digit);
    if body.len() < length || is_name { None } else { token(text, head, length, length) }
}

/// A value that only the name before it shows to be a secret.
pub(crate) fn value(text: &[u8], head: Span) -> Option<Span> {
    // A row of equals signs underlines a heading.
    text.get(head.end).filter(|&&first| first != b'=')?;
    let span = head.end..run(text, head.end, usize::MAX, is_base64);
    (span.len() >= 40).then_some(span)
}

/// An id of exactly the head's length, whose prefix has four letters.
pub(crate) fn aws_key_id(text: &[u8], head: Span) -> Option<Span> {
    let is_whole = !text.get(head.end).is_some_and(u8::is_ascii_alphanumeric);
    (is_whole && !is_placeholder(text.get(head.clone())?.get(4..)?)).then_some(head)
}

/// The three parts of a signed token, or the five of an encrypted one.
pub(crate) fn jwt(text: &[u8], head: Span) -> Option<Span> {
    // The header stops at the next head, so no byte is read for two headers.
    let ends_header = |at: &usize| match text.get(*at..) {
        Some([b'-' | b'_', b'e', b'y', b'J', ..]) => true,
        rest => !rest.and_then(<[u8]>::first).is_some_and(is_base64url),
    };
    let padded = |end: usize| run(text, end, 2, |byte| *byte == b'=');
    let header = padded((head.start..=text.len()).find(ends_header)?);
    let next = |dot: usize| {
        let start = text.get(dot).filter(|&&byte| byte == b'.').and(dot.checked_add(1))?;
        let end = run(text, start, usize::MAX, is_base64url);
        ((start..end).len() >= 10).then(|| padded(end))
    };
    // After `_` or `-` the head may be chance, so the claims must begin as JSON does too.
    let is_joined = run_back(text, head.start, 1, is_base64url) < head.start;
    if (head.start..header).len() < 10 || is_joined && !text.get(header..)?.starts_with(b".eyJ") {
        return None;
    }
    let signed = next(next(header)?)?;
    Some(head.start..next(signed).and_then(next).unwrap_or(signed))
}

/// The whole PEM block. A header with no key after it, as in a parser's source, is no secret.
pub(crate) fn private_key(text: &[u8], head: Span) -> Option<Span> {
    let dashes = |byte: &u8| *byte == b'-';
    let start = run_back(text, run_back(text, head.start, 8, |byte| *byte == b' '), 8, dashes);
    let start = if text.get(start) == Some(&b'-') { start } else { head.start };
    let body = run(text, head.end, 8, dashes);
    // The search stops at the next header, which ends in two dashes, so no byte is read for two headers.
    let stop = (body..text.len())
        .find(|&at| text.get(at..).is_some_and(|rest| rest.starts_with(b"--")))
        .unwrap_or(text.len());
    let key =
        body.checked_add(key_material(text.get(body..stop.min(body.saturating_add(512)))?)?)?;
    let word = run(text, stop, 16, |byte| *byte == b'-' || byte.is_ascii_whitespace());
    if text.get(word..word.saturating_add(3)).is_some_and(|word| word.eq_ignore_ascii_case(b"END"))
    {
        let label = run(text, word, 64, is_spaced_base64);
        return Some(start..run(text, label, 8, dashes));
    }
    Some(start..last_line(text, run(text, key, usize::MAX, is_spaced_base64)))
}

/// The private lines of PuTTY's format, which has no closing mark.
pub(crate) fn putty_key(text: &[u8], head: Span) -> Option<Span> {
    let first = value(text, head)?;
    Some(first.start..run(text, first.end, usize::MAX, is_spaced_base64))
}

/// The end of the lines of base64 that follow `end`, with whatever stands between them: quotes, commas,
/// line numbers or the marks of a comment.
fn last_line(text: &[u8], mut end: usize) -> usize {
    let starts_line = |at: &usize| (*at..run(text, *at, 16, is_base64)).len() == 16;
    while let Some(line) = (end..end.saturating_add(32)).find(starts_line) {
        end = run(text, line, usize::MAX, is_base64);
    }
    end
}

/// The offset at which the text first completes 48 characters of base64, however spaced, with the
/// mix of upper and lower case that a key has.
#[expect(clippy::arithmetic_side_effects, reason = "the counts start again at 48")]
fn key_material(text: &[u8]) -> Option<usize> {
    let [mut length, mut upper, mut lower] = [0u8; 3];
    text.iter().position(|byte| {
        if length == 48 || !is_spaced_base64(byte) {
            [length, upper, lower] = [0; 3];
        }
        length += u8::from(is_base64(byte));
        upper += u8::from(byte.is_ascii_uppercase());
        lower += u8::from(byte.is_ascii_lowercase());
        length == 48 && upper >= 12 && lower >= 2
    })
}

fn is_placeholder(part: &[u8]) -> bool {
    part.iter().all(|byte| byte.eq_ignore_ascii_case(&b'x'))
}

fn is_base64(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/=".contains(byte)
}

fn is_spaced_base64(byte: &u8) -> bool {
    is_base64(byte) || byte.is_ascii_whitespace()
}

fn is_base64url(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_')
}
