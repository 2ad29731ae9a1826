//! Whether an attacker may have had a say in some text.

use serde::{Deserialize, Serialize};

/// The part of a label that says where text came from.
///
/// It is kept beside the [`Label`](crate::Label), and is in no banner, since it never forbids a read. It
/// decides only what a cell may do with no person.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Integrity {
    /// Only the project's own people have written it.
    #[default]
    Trusted,
    /// Anyone may have written some of it.
    Untrusted,
}

impl Integrity {
    /// `Untrusted` if `is_untrusted`.
    pub fn untrusted_if(is_untrusted: bool) -> Self {
        if is_untrusted { Self::Untrusted } else { Self::Trusted }
    }

    /// The integrity of text that was made from both.
    #[must_use]
    pub fn join(self, other: Self) -> Self {
        self.max(other)
    }
}
