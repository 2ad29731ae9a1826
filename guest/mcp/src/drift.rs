//! Compares an upstream tool with its pin, by what the two definitions mean.

mod accepts;
mod normal;
mod sighting;

use serde_json::Value;

use self::accepts::accepts_all;
use self::normal::normalise;
pub use self::sighting::Sighting;

/// How a tool's definition differs from the pinned one, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Drift {
    /// It differs at most in spelling.
    None,
    /// It differs, but the server still takes every call that the pinned schema allows.
    Compatible,
    /// The server may refuse or misread such a call, or it no longer calls the tool read-only.
    Breaking,
}

impl Drift {
    /// Compares two results of [`definition`](crate::definition()). What it cannot tell counts as breaking.
    pub fn between(pinned: &str, listed: &str) -> Self {
        if pinned == listed {
            return Self::None;
        }
        let (pinned, listed) = (normalise(pinned), normalise(listed));
        // An editor may run a tool without asking because the pin calls it read-only.
        let only_reads =
            |tool: &Value| tool.pointer("/annotations/readOnlyHint").is_some_and(|it| *it == true);
        let schemas = pinned.get("inputSchema").zip(listed.get("inputSchema"));
        if pinned == listed {
            Self::None
        } else if only_reads(&pinned) && !only_reads(&listed) {
            Self::Breaking
        } else if schemas.is_some_and(|(old, new)| accepts_all(old, new)) {
            Self::Compatible
        } else {
            Self::Breaking
        }
    }
}
