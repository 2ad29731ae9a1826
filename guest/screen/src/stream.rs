//! The prompt shield for texts that arrive in pieces, in bounded memory.

use std::collections::BTreeMap;

use anchorite_wire::screening::Finding;

use crate::report::MatchCounts;
use crate::rule::ScreenRule;
use crate::shield;

/// How much arrives between two searches.
const BATCH_BYTES: usize = 64 << 10;
/// How far a search sees beyond each end of its part of a text.
const CONTEXT_BYTES: usize = 256;

/// The screening of one reply as it streams. It keeps at most 128 KiB, and about 512 bytes
/// of each text.
pub struct Screening {
    rules: Vec<ScreenRule>,
    texts: BTreeMap<u64, StreamedText>,
    arrived: usize,
    findings: Vec<Finding>,
}

/// One text of the reply, such as one choice of a completion.
#[derive(Default)]
struct StreamedText {
    /// The end of the text. It starts at offset `origin`, and has been searched up to `searched`.
    kept: String,
    origin: usize,
    searched: usize,
    /// Whether the text is JSON, judged by its first character since its last may never come.
    is_json: Option<bool>,
    /// The offset of a Markdown fence that has not been closed.
    fence: Option<usize>,
}

impl Screening {
    pub(crate) fn new(rules: Vec<ScreenRule>) -> Self {
        Self { rules, texts: BTreeMap::new(), arrived: 0, findings: Vec::new() }
    }

    /// Adds to the text that the caller knows by this number.
    pub fn push(&mut self, text: u64, mut piece: &str) {
        while !piece.is_empty() {
            let (batch, rest) = piece.split_at(piece.floor_char_boundary(BATCH_BYTES));
            self.push_batch(text, batch);
            piece = rest;
        }
    }

    fn push_batch(&mut self, text: u64, piece: &str) {
        let text = self.texts.entry(text).or_default();
        let first = || piece.trim_start().chars().next();
        text.is_json = text.is_json.or_else(|| first().map(|first| first == '{'));
        text.kept.push_str(piece);
        self.arrived = self.arrived.saturating_add(piece.len());
        if self.arrived >= BATCH_BYTES {
            self.search(false);
        }
    }

    /// Searches what is left, and returns one finding for each rule that matched. A finding's
    /// offset is within one of the texts.
    pub fn finish(mut self) -> Vec<Finding> {
        self.search(true);
        self.findings
    }

    fn search(&mut self, last: bool) {
        let mut tally = MatchCounts::new(&self.rules);
        self.texts.values_mut().for_each(|text| text.search(last, &mut tally));
        for found in tally.report(&[]).findings {
            match self.findings.iter_mut().find(|known| known.rule == found.rule) {
                Some(known) => {
                    known.at = known.at.min(found.at);
                    known.count = known.count.saturating_add(found.count);
                }
                None => self.findings.push(found),
            }
        }
        self.arrived = 0;
    }
}

impl StreamedText {
    fn search(&mut self, last: bool, tally: &mut MatchCounts) {
        let back = |from: usize| self.kept.floor_char_boundary(from.saturating_sub(CONTEXT_BYTES));
        let end = if last { self.kept.len() } else { back(self.kept.len()) };
        if end > self.searched {
            let text = self.kept.as_bytes();
            let is_json = || Some(self.is_json == Some(true));
            tally.origin = self.origin;
            shield::search_part(text, self.searched..end, is_json, &mut self.fence, tally);
            let dropped = back(end);
            self.kept = self.kept[dropped..].into();
            self.origin = self.origin.saturating_add(dropped);
            self.searched = end.saturating_sub(dropped);
        }
        if last {
            shield::count_fence(self.fence, tally);
        }
    }
}
