//! How far an approval has come, and the reason for a denial.

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::fixed::Id;
use crate::keys::Statement;

/// The longest reason for a denial.
pub const REASON_BYTES: usize = 500;

/// How far an effect's approval has come, as one approver sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// When the effect began to wait.
    pub since: Time,
    /// When it is refused, unless it has been decided.
    pub deadline: Time,
    /// How many people must approve it.
    pub needed: u32,
    /// The names of those who have, in order.
    pub approved_by: Vec<String>,
    /// The project's rules that it must meet, in words.
    pub rules: Vec<String>,
    /// Why this approver may not approve it, if they may not.
    pub cannot_approve: Option<String>,
    /// Why this approver may not deny it, if they may not.
    pub cannot_deny: Option<String>,
}

/// What an approver signs beside a denial. The agent is given the text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reason {
    /// The id of the effect that is denied.
    pub intent: Id,
    /// Why it is denied.
    pub text: String,
}

/// Why a text cannot be a denial's reason.
#[derive(Debug, thiserror::Error)]
#[error("a reason must be one line of 1 to {REASON_BYTES} bytes, with no control characters")]
pub struct BadReason;

impl Reason {
    /// Refuses a text that is empty or too long, or that could pass for further lines of a refusal.
    pub fn check(&self) -> Result<(), BadReason> {
        let breaks_line = |it: char| it.is_control() || matches!(it, '\u{2028}' | '\u{2029}');
        let fits = (1..=REASON_BYTES).contains(&self.text.len());
        if fits && !self.text.contains(breaks_line) { Ok(()) } else { Err(BadReason) }
    }
}

impl Statement for Reason {
    const DOMAIN: &'static str = "anchorite/reason/1";
}
