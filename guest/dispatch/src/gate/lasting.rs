//! The effects of a call that cannot be undone. A call that has any is never run again, and names them
//! if it fails.

use anchorite_wire::effect::{Effect, Op};

/// The most effects that a failure names.
const NAMED: usize = 8;

#[derive(Clone, Default)]
pub(super) struct LastingEffects {
    count: usize,
    /// The first few, in words.
    named: Vec<String>,
    /// Whether any was more than a fetch.
    pub(super) has_changed_something: bool,
}

impl LastingEffects {
    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(super) fn add(&mut self, effect: &Effect) {
        self.count += 1;
        self.has_changed_something |= effect.op != Op::Fetch;
        if self.count > NAMED {
            return;
        }
        let Effect { op, target, key, amount, .. } = effect;
        self.named.push(match op {
            Op::Pay => format!("{} of {amount} to \"{target}\"", op.import()),
            Op::Overwrite | Op::Release | Op::Erase => {
                format!("{} on {target}/{}", op.import(), key.escape_debug())
            }
            _ => format!("{} on \"{target}\"", op.import()),
        });
    }

    /// Removes the latest effect, a request that turned out not to have been sent.
    pub(super) fn remove_latest(&mut self) {
        self.count -= 1;
        self.named.truncate(self.count);
    }

    /// Notes that the latest effect, a request, may or may not have arrived.
    pub(super) fn mark_latest_unknown(&mut self) {
        if let Some(latest) = self.named.get_mut(self.count - 1) {
            latest.push_str(" (its outcome is unknown)");
        }
    }

    /// Adds the effects to a refusal. They replace its help, which could advise calling again.
    pub(super) fn explain_refusal(&self, mut refusal: String) -> String {
        if !self.is_empty()
            && let Some(help) = refusal.find(crate::refusal::HELP)
        {
            refusal.truncate(help);
        }
        self.explain_failure(refusal)
    }

    /// Adds the effects to the reason why their call failed.
    pub(super) fn explain_failure(&self, reason: String) -> String {
        if self.is_empty() {
            return reason;
        }
        let mut named = self.named.join(", ");
        if self.count > NAMED {
            named += &format!(", and {} more", self.count - NAMED);
        }
        format!("{reason}\n  this had taken effect already, and stands: {named}")
    }
}
