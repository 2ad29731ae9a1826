//! Looks for secrets in what leaves, and for planted instructions in what arrives.
//!
//! It is a second line behind labels: it catches mistakes and plain attacks, and not data that was
//! encoded to get past it. Time is linear in the text, and a finding never holds the match.
//!
//! ```
//! use anchorite_screen::{Action, ScreeningPolicy, Screen};
//!
//! let screen = Screen::new(&ScreeningPolicy::default())?.with(&[("personal".into(), Action::Redact)].into())?;
//! let report = screen.outbound(br#"{"card": 4111111111111111}"#);
//! assert_eq!(report.findings[0].to_string(), "card-number at byte 9");
//! assert_eq!(report.redacted.unwrap(), br#"{"card": "[REDACTED]"}"#);
//! # Ok::<(), anchorite_screen::PolicyError>(())
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::unwrap_used, clippy::indexing_slicing, clippy::arithmetic_side_effects)]

mod automaton;
mod error;
mod escape;
mod hidden;
mod leaks;
mod numbers;
mod policy;
mod redact;
mod report;
mod rule;
mod scrub;
mod shield;
mod span;
mod stream;
mod view;

use std::sync::Arc;

pub use anchorite_wire::screening::{Action, Actions, Finding, ScreeningPolicy};
use automaton::Expression;
pub use error::{PolicyError, PolicyProblem};
pub use escape::escaped_characters;
pub use hidden::{hidden_runs, is_invisible};
pub use redact::REDACTED;
use report::MatchCounts;
pub use report::ScreenReport;
use rule::{Family, ScreenRule};
pub use scrub::{OpeningWatch, Scrubber, Scrubbing};
pub use stream::Screening;
use view::PlainText;

/// The longest text that is screened. A longer one is blocked whole.
pub const MAX_BYTES: usize = 33 << 20;
/// The most that screening allocates beyond two and a quarter times the text's length, the redacted copy included.
pub const SCRATCH_BYTES: usize = 3 << 20;

/// A screening policy, compiled and ready for use. Clones share their automata.
#[derive(Clone, Debug)]
pub struct Screen {
    /// The built-in rules for what leaves, then the project's.
    outbound: Vec<ScreenRule>,
    inbound: Vec<ScreenRule>,
    expressions: Arc<[Expression]>,
}

impl Screen {
    /// Compiles the project's patterns. The built-in ones are compiled on first use.
    pub fn new(policy: &ScreeningPolicy) -> Result<Self, PolicyError> {
        let (own, expressions) = policy::compile(policy)?;
        let screen = Self {
            outbound: leaks::rules().chain(own).collect(),
            inbound: shield::rules().collect(),
            expressions: expressions.into(),
        };
        screen.with(&policy.actions)
    }

    /// This screen with other actions, such as one destination's. A rule's own action outranks its
    /// family's.
    pub fn with(&self, actions: &Actions) -> Result<Self, PolicyError> {
        let mut screen = self.clone();
        policy::apply(actions, screen.outbound.iter_mut().chain(&mut screen.inbound).collect())?;
        Ok(screen)
    }

    /// Screens what is about to leave.
    pub fn outbound(&self, text: &[u8]) -> ScreenReport {
        if text.len() > MAX_BYTES {
            return ScreenReport::beyond_limits(Action::Block);
        }
        let mut tally = MatchCounts::new(&self.outbound);
        // `%41` may be a letter, or a percent sign before a number, so each reading is searched.
        for percents in 0..=escape::LAYERS {
            let view = PlainText::new(text, percents);
            self.search(&view, &mut tally);
            if !view.has_percent_escapes() {
                break;
            }
        }
        tally.report(text)
    }

    /// Screens text from outside. The text is to be passed on unchanged, whatever is found.
    pub fn inbound(&self, text: &[u8]) -> Vec<Finding> {
        if text.len() > MAX_BYTES {
            return ScreenReport::beyond_limits(Action::Log).findings;
        }
        let mut tally = MatchCounts::new(&self.inbound);
        shield::search(text, &mut tally);
        tally.report(text).findings
    }

    /// Like [`Self::inbound`], for texts of any length that arrive in pieces.
    pub fn inbound_stream(&self) -> Screening {
        Screening::new(self.inbound.clone())
    }

    fn search(&self, view: &PlainText, tally: &mut MatchCounts) {
        tally.start_again();
        leaks::TABLE.search(view.text(), &mut |rule, span| tally.add(rule, || view.locate(span)));
        let own = self.outbound.iter().enumerate().filter(|(_, rule)| rule.family == Family::Own);
        for ((index, rule), expression) in own.zip(self.expressions.iter()) {
            let mut add = |span| tally.add(index, || view.locate(span));
            if rule.action != Action::Allow && !expression.search(view.text(), &mut add) {
                tally.gave_up(index);
            }
        }
    }
}
