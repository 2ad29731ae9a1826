//! A text as its reader would take it: escapes read, invisible characters gone, look-alikes plain.

use std::ops::Range;

use crate::escape::{EscapeReader, LAYERS, Unit, plain_prefix};
use crate::hidden::is_invisible;

/// How many bytes of the source lie between two landmarks. It bounds the cost of tracing an offset
/// back.
const STRIDE: usize = 128;
/// How much plain text is in memory.
const WINDOW_BYTES: usize = 120 << 10;
/// How much of it stays when the window moves on.
pub(crate) const OVERLAP_BYTES: usize = 34 << 10;

/// A text in the plain form that the rules are matched against, which can be traced back to its source.
///
/// It holds a window of that text. Offsets are within the window, unless they are called global.
pub(crate) struct PlainText<'a> {
    reader: EscapeReader<'a>,
    text: Vec<u8>,
    /// How much of the plain text came before the window.
    dropped: usize,
    /// How much of the source has been read.
    read_to: usize,
    /// Offsets in the whole plain text, each with the offset in the source from which it goes on.
    landmarks: Vec<(usize, usize)>,
    /// A few of those from all that has been read, to which the window can go back.
    checkpoints: Vec<(usize, usize)>,
    /// How many bytes of the source have been read, some perhaps more than once.
    pub cost: usize,
    /// Whether an invisible character was left out.
    pub hides: bool,
}

impl<'a> PlainText<'a> {
    /// All of `source`, in one window.
    pub(crate) fn new(source: &'a [u8], percents: u8) -> Self {
        Self::with_window(source, percents, source.len())
    }

    /// The first window of `source`.
    pub(crate) fn windowed(source: &'a [u8], percents: u8) -> Self {
        Self::with_window(source, percents, WINDOW_BYTES)
    }

    fn with_window(source: &'a [u8], percents: u8, bytes: usize) -> Self {
        let mut view = Self {
            reader: EscapeReader::new(source, percents),
            text: Vec::with_capacity(bytes.min(source.len()).saturating_add(2 * STRIDE)),
            dropped: 0,
            read_to: 0,
            landmarks: Vec::new(),
            checkpoints: Vec::new(),
            cost: 0,
            hides: false,
        };
        view.read(bytes);
        view
    }

    /// Reads on until the window has about `bytes`.
    #[expect(
        clippy::arithmetic_side_effects,
        clippy::indexing_slicing,
        reason = "this loop is hot, and `at` stays below `stop`, which lies within the source"
    )]
    fn read(&mut self, bytes: usize) {
        let Self { reader, text, landmarks, checkpoints, hides, .. } = self;
        let source = reader.text;
        let mut at = self.read_to;
        while at < source.len() && text.len() <= bytes {
            // Invisible characters add no text, and so must add no landmarks.
            let shown = self.dropped + text.len();
            landmarks.pop_if(|(last, _)| *last == shown);
            landmarks.push((shown, at));
            if checkpoints.last().is_none_or(|(last, _)| shown >= last + OVERLAP_BYTES) {
                checkpoints.push((shown, at));
            }
            let stop = source.len().min(at + STRIDE);
            while at < stop {
                let plain = plain_prefix(&source[at..stop]);
                if !plain.is_empty() {
                    text.extend_from_slice(plain);
                    at += plain.len();
                } else if let Some((unit, end)) = reader.character(at, LAYERS) {
                    match fold(unit) {
                        Some(Unit::Byte(byte)) => text.push(byte),
                        Some(unit) => text.extend_from_slice(unit.bytes(&mut [0; 4])),
                        None => *hides = true,
                    }
                    at = end;
                }
            }
        }
        self.cost = self.cost.saturating_add(at - self.read_to);
        self.read_to = at;
    }

    /// Whether the text ends in this window.
    pub(crate) fn is_last(&self) -> bool {
        self.read_to == self.reader.text.len()
    }

    /// Moves to the next window.
    pub(crate) fn advance(&mut self) {
        let dropped = self.text.drain(..self.text.len().saturating_sub(OVERLAP_BYTES)).len();
        self.dropped = self.global(dropped);
        let before = self.landmarks.partition_point(|&(shown, _)| shown <= self.dropped);
        self.landmarks.drain(..before.saturating_sub(1));
        self.read(WINDOW_BYTES);
    }

    /// Moves the window, if need be, until it holds a global offset or the text's end. Returns that
    /// offset within the window.
    pub(crate) fn seek(&mut self, offset: usize) -> usize {
        if offset < self.dropped {
            let target = offset.saturating_sub(OVERLAP_BYTES);
            let earlier = self.checkpoints.iter().rfind(|&&(shown, _)| shown <= target);
            (self.dropped, self.read_to) = earlier.copied().unwrap_or_default();
            self.text.clear();
            self.landmarks.clear();
            self.read(WINDOW_BYTES);
        }
        while offset >= self.global(self.text.len()) && !self.is_last() {
            self.advance();
        }
        self.local(offset)
    }

    /// The byte at a global offset.
    pub(crate) fn byte(&mut self, offset: usize) -> Option<u8> {
        let at = self.seek(offset);
        self.text.get(at).copied()
    }

    pub(crate) fn global(&self, offset: usize) -> usize {
        offset.saturating_add(self.dropped)
    }

    pub(crate) fn local(&self, global: usize) -> usize {
        global.saturating_sub(self.dropped)
    }

    pub(crate) fn text(&self) -> &[u8] {
        &self.text
    }

    pub(crate) fn has_percent_escapes(&self) -> bool {
        memchr::memchr_iter(b'%', &self.text).any(|at| {
            matches!(self.text.get(at..), Some([_, high, low, ..]) if high.is_ascii_hexdigit() && low.is_ascii_hexdigit())
        })
    }

    /// The span of the source that a span of the text came from, in whole characters and escapes.
    /// The span must not be empty.
    pub(crate) fn locate(&self, span: Range<usize>) -> Range<usize> {
        self.origin(span.start).start..self.origin(span.end.saturating_sub(1)).end
    }

    /// Like [`Self::locate`], for a global span.
    pub(crate) fn locate_global(&mut self, span: Range<usize>) -> Range<usize> {
        let [first, last] = [span.start, span.end.saturating_sub(1)].map(|offset| {
            let at = self.seek(offset);
            self.origin(at)
        });
        first.start..last.end
    }

    /// How much of the text came from before this offset in the source.
    pub(crate) fn offset_of(&self, source: usize) -> usize {
        let before = self.landmarks.partition_point(|&(_, at)| at <= source);
        let (mut shown, mut at) = self.last_of_landmarks(before);
        while at < source
            && let Some((unit, end)) = self.reader.character(at, LAYERS)
        {
            shown = shown.saturating_add(folded_length(unit));
            at = end;
        }
        self.local(shown)
    }

    /// The character or escape of the source that the byte at this offset of the text came from.
    fn origin(&self, offset: usize) -> Range<usize> {
        let offset = self.global(offset);
        let before = self.landmarks.partition_point(|&(shown, _)| shown <= offset);
        let (mut shown, mut at) = self.last_of_landmarks(before);
        while let Some((unit, end)) = self.reader.character(at, LAYERS) {
            shown = shown.saturating_add(folded_length(unit));
            if shown > offset {
                return at..end;
            }
            at = end;
        }
        at..at
    }

    /// The last of the first `count` landmarks.
    fn last_of_landmarks(&self, count: usize) -> (usize, usize) {
        self.landmarks.get(..count).and_then(<[_]>::last).copied().unwrap_or_default()
    }
}

fn folded_length(unit: Unit) -> usize {
    fold(unit).map_or(0, |unit| unit.bytes(&mut [0; 4]).len())
}

/// The plain character that `unit` looks like, or `None` if it is invisible.
fn fold(unit: Unit) -> Option<Unit> {
    let c = match unit {
        Unit::Byte(0x80..) => return Some(unit),
        Unit::Byte(byte) => char::from(byte),
        Unit::Char(c) => c,
    };
    let shifted = |from: char, to: char| {
        char::from_u32((c as u32).checked_sub(from as u32)?.checked_add(to as u32)?)
    };
    Some(Unit::of(match c {
        '\t' | '\n' | '\r' | ' '..='~' => c,
        '\u{b}' | '\u{c}' | '\u{85}' | '\u{2028}' | '\u{2029}' => '\n',
        '\u{2010}'..='\u{2015}' | '\u{2212}' => '-',
        '\u{660}'..='\u{669}' => shifted('\u{660}', '0')?,
        '\u{6f0}'..='\u{6f9}' => shifted('\u{6f0}', '0')?,
        '\u{ff01}'..='\u{ff5e}' => shifted('\u{ff01}', '!')?,
        _ if is_invisible(c) => return None,
        _ if c.is_whitespace() => ' ',
        _ => c,
    }))
}
