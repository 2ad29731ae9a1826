//! Why the gate said no.

use anchorite_audit::record::Rule;

/// The rule goes to the log. The message goes to the cell or principal that asked, and holds nothing
/// above their label.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub rule: Rule,
    pub message: String,
}

impl Refusal {
    pub fn new(rule: Rule, message: impl Into<String>) -> Self {
        Self { rule, message: message.into() }
    }

    #[must_use]
    pub fn because(mut self, reason: impl AsRef<str>) -> Self {
        self.message.extend(["\n  ", reason.as_ref()]);
        self
    }

    #[must_use]
    pub fn help(self, help: impl AsRef<str>) -> Self {
        self.because(format!("help: {}", help.as_ref()))
    }
}
