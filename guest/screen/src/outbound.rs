//! Searches what leaves through a window of fixed size, so that memory does not grow with the text.

use crate::automaton::Expression;
use crate::leaks;
use crate::opaque::{CONTEXT_BYTES, OpaqueData};
use crate::report::MatchCounts;
use crate::span::Span;
use crate::view::{OVERLAP_BYTES, PlainText};

/// What a window shows past the last place at which a built-in rule is tried.
const AHEAD_BYTES: usize = OVERLAP_BYTES - CONTEXT_BYTES;
/// A built-in rule's match that is longer may go on past its window, and so cannot be redacted.
const MATCH_BYTES: usize = AHEAD_BYTES - CONTEXT_BYTES;
/// A prefix of this length comes by chance less than once in 10^12 tries.
const DISTINCT_HEAD_BYTES: usize = 7;
/// A project's match of this length counts even in opaque data, since its pattern may be meant for that.
const DISTINCT_MATCH_BYTES: usize = 20;

/// Counts the matches in one reading of `source`, which takes `percents` layers as percent escapes.
/// Returns whether that left any such escape unread.
///
/// `own` has each of the project's expressions, with the index of its rule.
pub(crate) fn search<'a>(
    source: &[u8],
    percents: u8,
    own: impl Iterator<Item = (usize, &'a Expression)>,
    tally: &mut MatchCounts,
) -> bool {
    let mut view = PlainText::windowed(source, percents);
    let mut opaque = OpaqueData::default();
    let mut built_in = leaks::TABLE.begin();
    let mut has_percent_escapes = false;
    loop {
        has_percent_escapes |= view.has_percent_escapes();
        built_in.search(&view, AHEAD_BYTES, &mut |rule, head, span| {
            let whole = head.start.min(span.start)..span.end;
            if tally.wants(rule) && !opaque.holds(&view, whole, head.len() >= DISTINCT_HEAD_BYTES) {
                if span.len() > MATCH_BYTES {
                    tally.gave_up(rule);
                }
                tally.add(rule, || view.locate(span));
            }
        });
        if view.is_last() {
            break;
        }
        view.advance();
    }
    for (rule, expression) in own {
        if !tally.wants(rule) {
            continue;
        }
        let stopped_at = expression.search(&mut view, source.len(), &mut |view, span| {
            if !is_chance(view, span.clone(), &mut opaque) {
                tally.add(rule, || view.locate_global(span));
            }
        });
        if let Some(span) = stopped_at {
            tally.add(rule, || view.locate_global(span));
            tally.gave_up(rule);
        }
    }
    has_percent_escapes
}

/// Whether a project's match, at this global span, is a short one in opaque data.
fn is_chance(view: &mut PlainText, span: Span, opaque: &mut OpaqueData) -> bool {
    if span.len() >= DISTINCT_MATCH_BYTES {
        return false;
    }
    view.seek(span.end.saturating_add(CONTEXT_BYTES));
    view.seek(span.start.saturating_sub(CONTEXT_BYTES));
    opaque.holds(view, view.local(span.start)..view.local(span.end), false)
}
