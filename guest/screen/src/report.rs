//! Counts matches, and turns them into a report.

use std::ops::Range;

use anchorite_wire::screening::{Action, Finding};

use crate::redact::redact;
use crate::rule::ScreenRule;

/// The rule of a text that is too long, or has too much to redact.
pub(crate) const BEYOND_LIMITS: &str = "beyond-limits";
/// The most matches that are redacted in one text. A text with more is blocked.
const REDACTIONS: usize = 1 << 16;

/// What screening found in a text that is about to leave.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScreenReport {
    /// The strictest action of any finding; [`Action::Allow`] if there is none.
    pub action: Action,
    /// One for each rule that matched.
    pub findings: Vec<Finding>,
    /// What to send in the text's place, if a rule redacts and none blocks. JSON stays valid.
    pub redacted: Option<Vec<u8>>,
}

/// The matches found so far in one text.
pub(crate) struct MatchCounts<'a> {
    /// Where the text that is being searched starts, in a longer one.
    pub origin: usize,
    rules: &'a [ScreenRule],
    counts: Vec<Count>,
    redactions: Vec<Range<usize>>,
    /// Whether something that must be redacted may have been missed.
    incomplete: bool,
}

#[derive(Clone, Copy)]
struct Count {
    /// The offset of the earliest match.
    first: usize,
    /// The matches in the reading of the text that is being searched.
    now: u64,
    /// The most matches in any reading.
    most: u64,
}

impl ScreenReport {
    pub(crate) fn beyond_limits(action: Action) -> Self {
        let finding = Finding { rule: BEYOND_LIMITS.into(), action, at: 0, count: 1 };
        Self { action, findings: vec![finding], redacted: None }
    }
}

impl<'a> MatchCounts<'a> {
    pub(crate) fn new(rules: &'a [ScreenRule]) -> Self {
        let counts = vec![Count { first: usize::MAX, now: 0, most: 0 }; rules.len()];
        Self { origin: 0, rules, counts, redactions: Vec::new(), incomplete: false }
    }

    /// Begins another reading of the same text.
    pub(crate) fn start_again(&mut self) {
        self.counts.iter_mut().for_each(|count| count.now = 0);
    }

    /// Whether the rule's matches are counted at all.
    pub(crate) fn wants(&self, rule: usize) -> bool {
        self.rules.get(rule).is_some_and(|rule| rule.action != Action::Allow)
    }

    /// Counts a match, whose `place` is worked out only if it is needed.
    #[expect(
        clippy::indexing_slicing,
        reason = "a search reports only its own rules, and each has a count"
    )]
    pub(crate) fn add(&mut self, rule: usize, place: impl FnOnce() -> Range<usize>) {
        let action = self.rules[rule].action;
        let count = &mut self.counts[rule];
        if action == Action::Allow {
            return;
        }
        count.now = count.now.saturating_add(1);
        count.most = count.most.max(count.now);
        self.incomplete |= action == Action::Redact && self.redactions.len() == REDACTIONS;
        let redacts = action == Action::Redact && !self.incomplete;
        if redacts || count.now == 1 {
            let place = place();
            count.first = count.first.min(self.origin.saturating_add(place.start));
            self.redactions.extend(redacts.then_some(place));
        }
    }

    /// Notes that a rule, which has matched, may have more matches than were found, or longer ones.
    #[expect(clippy::indexing_slicing, reason = "a search reports only its own rules")]
    pub(crate) fn gave_up(&mut self, rule: usize) {
        self.incomplete |= self.rules[rule].action == Action::Redact;
    }

    pub(crate) fn report(self, text: &[u8]) -> ScreenReport {
        let mut report = if self.incomplete {
            ScreenReport::beyond_limits(Action::Block)
        } else {
            ScreenReport { action: Action::Allow, findings: Vec::new(), redacted: None }
        };
        for (rule, count) in self.rules.iter().zip(self.counts).filter(|(_, count)| count.most > 0)
        {
            let action = rule.action;
            let at = count.first as u64;
            report.findings.push(Finding {
                rule: rule.name.clone().into(),
                action,
                at,
                count: count.most,
            });
            report.action = report.action.max(action);
        }
        if report.action != Action::Block && !self.redactions.is_empty() {
            report.redacted = Some(redact(text, self.redactions));
        }
        report
    }
}
