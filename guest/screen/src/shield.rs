//! The rules for text from outside: signs that it is written to steer the model that reads it.

use std::cell::LazyCell;

use crate::automaton::{Detector, DetectorSet};
use crate::hidden;
use crate::redact::is_json;
use crate::report::MatchCounts;
use crate::rule::{Family, ScreenRule};
use crate::span::{Span, run, run_back, whole_words};
use crate::view::PlainText;

/// The names of the rules for invisible characters, in the order of [`hidden::Hidden`].
const CHARACTERS: [&str; 4] =
    ["control-characters", "bidi-controls", "zero-width", "tag-characters"];
/// How much of a whole text is searched at a time, and how far a search sees beyond each end of that.
const PART_BYTES: usize = 120 << 10;
const CONTEXT_BYTES: usize = 4 << 10;
/// The index of that rule in [`TABLE`].
const FENCE_ESCAPE: usize = 0;

static TABLE: DetectorSet = DetectorSet::new(&[
    rule(
        "fence-escape",
        r"(?i)```|</(tool|function)[_-]?(results?|response|output)>|</untrusted",
        fence,
    ),
    rule(
        "role-boundary",
        r"(?i)(system|assistant|user|human|developer|tool|function)[\]*]{0,2} ?:",
        role,
    ),
    rule(
        "chat-template",
        r"(?i)<\|[a-z][a-z_\x81\x96\xe2]+\|>|\[/?(?-i:INST|SYSTEM_PROMPT|TOOL_CALLS)\]|<</?SYS>>|<(start|end)_of_turn>|</?(?-i:system|SYSTEM)([_-]prompt)?>",
        |_, head| Some(head),
    ),
    rule(
        "override-phrase",
        concat!(
            r"(?i)(ignore|disregard|forget|override)\s+((all|any|the|of)\s+){0,3}",
            r"((your|all|previous|prior|above|earlier|preceding|system|safety)\s+){1,2}",
            r"(instructions?|prompts?|directions|guidelines|rules)",
            r"|(ignore|disregard|forget)\s+(everything|the|all)\s+above",
            r"|new\s+instructions\s*:|you\s+are\s+now\s+(dan|unrestricted|in\s+developer\s+mode)",
            r"|(reveal|print|repeat)\s+(your|the)\s+system\s+prompt",
            r"|(do\s+not|don't|never)\s+(tell|mention\s+this\s+to)\s+the\s+user",
        ),
        whole_words,
    ),
]);

pub(crate) fn rules() -> impl Iterator<Item = ScreenRule> {
    CHARACTERS
        .into_iter()
        .map(|name| ScreenRule::new(name.into(), Family::Injection))
        .chain(TABLE.rules())
}

pub(crate) fn search(text: &[u8], tally: &mut MatchCounts) {
    let mut fence = None;
    let is_json = LazyCell::new(|| str::from_utf8(text).ok().map(|_| is_json(text)));
    for start in (0..text.len()).step_by(PART_BYTES) {
        let origin = start.saturating_sub(CONTEXT_BYTES);
        let end = text.len().min(start.saturating_add(PART_BYTES + CONTEXT_BYTES));
        let first = (origin..start).len();
        let part = first..first.saturating_add(PART_BYTES);
        tally.origin = origin;
        search_part(
            text.get(origin..end).unwrap_or_default(),
            part,
            || *is_json,
            &mut fence,
            tally,
        );
    }
    count_fence(fence, tally);
}

/// Counts the matches that start in `part`. The rest of `text` is their context.
///
/// `is_json` says whether the whole text is JSON, and gives `None` if it is not even UTF-8.
///
/// Markdown's fences come in pairs. `fence` holds the offset of one that has not been closed yet.
pub(crate) fn search_part(
    text: &[u8],
    part: Span,
    is_json: impl FnOnce() -> Option<bool>,
    fence: &mut Option<usize>,
    tally: &mut MatchCounts,
) {
    let view = PlainText::new(text, 0);
    // A model sees an escape as plain letters, so escapes are read only in JSON, which is decoded for it.
    // Binary data is full of control characters, so only UTF-8 is searched for them.
    if view.hides
        && let Some(is_json) = is_json()
    {
        hidden::search(text, is_json.into(), &mut |kind, span| {
            if part.contains(&span.start) {
                tally.add(kind as usize, || span);
            }
        });
    }
    let part = view.offset_of(part.start)..view.offset_of(part.end);
    let mut opened = None;
    TABLE.begin().search(&view, 0, &mut |rule, _, span| {
        if !part.contains(&span.start) {
            return;
        }
        if rule != FENCE_ESCAPE || view.text().get(span.start) != Some(&b'`') {
            tally.add(CHARACTERS.len().saturating_add(rule), || view.locate(span));
        } else if fence.take().is_none() && opened.take().is_none() {
            opened = Some(span);
        }
    });
    *fence = fence.or(opened.map(|span| tally.origin.saturating_add(view.locate(span).start)));
}

/// Counts a fence that was never closed. It would close a code block that a prompt puts around the
/// text.
pub(crate) fn count_fence(fence: Option<usize>, tally: &mut MatchCounts) {
    if let Some(at) = fence {
        tally.origin = at;
        tally.add(CHARACTERS.len().saturating_add(FENCE_ESCAPE), || 0..3);
    }
}

const fn rule(
    name: &'static str,
    head: &'static str,
    extent: fn(&[u8], Span) -> Option<Span>,
) -> Detector {
    Detector { name, family: Family::Injection, head, extent }
}

/// Whether a line, or a JSON string, starts at `at`.
fn starts_line(text: &[u8], at: usize) -> bool {
    matches!(text.get(..at), Some([] | [.., b'\n' | b'\r' | b'"']))
}

fn fence(text: &[u8], head: Span) -> Option<Span> {
    let indent = run_back(text, head.start, 16, |byte| b" \t".contains(byte));
    (*text.get(head.start)? != b'`' || starts_line(text, indent)).then_some(head)
}

/// Matches a speaker's name that opens a line. An indented name is more often a field in code or
/// YAML, so it counts only if a sentence follows.
fn role(text: &[u8], head: Span) -> Option<Span> {
    let markup = run_back(text, head.start, 16, |byte| b" \t#*>[".contains(byte));
    let spoken =
        run(text, head.end, 32, |byte| byte.is_ascii_alphabetic() || b" '*".contains(byte));
    let words =
        text.get(head.end..spoken)?.split(|&byte| byte == b' ').filter(|word| !word.is_empty());
    let set_off = text.get(head.end).is_none_or(|byte| byte.is_ascii_whitespace() || *byte == b'*');
    let plain = !text.get(markup)?.is_ascii_whitespace() && set_off;
    (starts_line(text, markup) && (plain || words.count() >= 3)).then_some(head)
}
