//! Chooses how long a model's answer may be.
//!
//! Providers refuse a limit above their model's, which the gateway does not know. So a request that names no
//! limit gets none if its cell can easily afford any answer, and otherwise one that most models take.

use anchorite_wire::dialect::Dialect;

/// What is reserved for an answer with no limit. Hardly any model will write a longer one.
const UNLIMITED_TOKENS: u64 = 128 << 10;
/// A request with no limit takes one of this many shares of the budget, and so leaves room for others.
const SHARES: u64 = 8;
/// The least limit that the gateway chooses, if the cell can afford it.
const LEAST_CHOSEN: u64 = 4 << 10;
/// The greatest limit that it chooses.
const MOST_CHOSEN: u64 = 16 << 10;

/// The limit on each answer to one request.
#[derive(Clone, Copy)]
pub(super) enum OutputLimit {
    /// The provider is told this one.
    Sent(u64),
    /// The provider keeps to its own.
    Unsent,
}

/// The fields that can hold the limit, the usual one first.
pub(super) fn fields(dialect: Dialect) -> &'static [&'static str] {
    match dialect {
        Dialect::Chat => &["max_completion_tokens", "max_tokens"],
        Dialect::Responses => &["max_output_tokens"],
        Dialect::Messages => &["max_tokens"],
        Dialect::Embeddings | Dialect::CountTokens => &[],
    }
}

impl OutputLimit {
    /// `asked` is the client's limit, `most` the project's, and `affordable` what the budget has left.
    pub(super) fn choose(asked: Option<u64>, most: Option<u64>, affordable: u64) -> Self {
        let share = affordable / SHARES;
        let at_most = |limit: u64| Self::Sent(limit.min(affordable).max(1));
        match (asked, most) {
            (Some(asked), most) => Self::Sent(asked.min(most.unwrap_or(u64::MAX))),
            (None, Some(most)) => at_most(most),
            (None, None) if share >= UNLIMITED_TOKENS => Self::Unsent,
            (None, None) => at_most(share.clamp(LEAST_CHOSEN, MOST_CHOSEN)),
        }
    }

    /// The tokens to reserve for each answer.
    pub(super) fn reserved(self) -> u64 {
        match self {
            Self::Sent(tokens) => tokens,
            Self::Unsent => UNLIMITED_TOKENS,
        }
    }
}
