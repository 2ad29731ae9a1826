//! Follows a completion: whether it has finished, and whether it has passed its reservation of tokens.
//!
//! The gateway has no tokenizer. It has the provider's word, and a count of its own that is a lower
//! bound. So a completion that passes the reservation by either has ignored its limit.

use std::collections::{BTreeMap, BTreeSet};

use anchorite_dispatch::compose::ModelTerms;
use anchorite_wire::dialect::Dialect;

use super::dialects;
use super::parts::{CompletionForm, CompletionPart, PieceKind, PiecePath, ReportedUsage};
use crate::outside::error::CompletionError;

/// The most texts in a completion, and the most choices. Each takes memory.
const TEXTS: usize = 1024;
/// The heap for each: its ends for screening, its start for finding echoes, and its entries in their maps.
const TEXT_BYTES: usize = 2 << 10;
/// About four bytes of a prompt make a token.
const PROMPT_BYTES_PER_TOKEN: u64 = 4;
/// Hardly any output has longer tokens, white space aside.
const OUTPUT_BYTES_PER_TOKEN: usize = 16;

/// What is known of one completion so far.
pub(crate) struct TokenTally {
    /// What the gate took from the cell's budget before the request left.
    pub reserved: u64,
    /// Whether an error has shown that the model ran, whatever its status.
    pub has_rejected_output: bool,
    terms: ModelTerms,
    reported: ReportedUsage,
    /// The gateway's own count of the prompt and the output.
    counted: u64,
    /// Whether each choice that has begun has finished.
    finished: BTreeMap<u64, bool>,
    texts: BTreeSet<u64>,
}

/// What one event, or a whole completion, held.
#[derive(Default)]
pub(crate) struct EventSummary {
    pub has_choice: bool,
    pub has_output: bool,
    pub has_usage: bool,
    /// Whether the provider says that it failed.
    pub has_error: bool,
    pub is_ping: bool,
    /// Whether it is the event that closes a stream.
    pub is_closing: bool,
    /// Whether it has output that must not be passed on, since the reservation is used up.
    pub is_over_reservation: bool,
}

impl TokenTally {
    pub(crate) fn new(terms: ModelTerms, reserved: u64) -> Self {
        Self {
            reserved,
            has_rejected_output: false,
            terms,
            reported: ReportedUsage::default(),
            counted: terms.prompt_tokens / PROMPT_BYTES_PER_TOKEN,
            finished: BTreeMap::new(),
            texts: BTreeSet::new(),
        }
    }

    /// Takes in an event or a whole completion, and shows `each_piece` every string in it.
    pub(crate) fn add(
        &mut self,
        json: &str,
        form: CompletionForm,
        each_piece: &mut dyn FnMut(PiecePath, &str) -> Result<(), CompletionError>,
    ) -> Result<EventSummary, CompletionError> {
        let mut summary = EventSummary::default();
        // Only the longest piece of each choice counts, since some providers say a thing in two members.
        let mut tokens = BTreeMap::<u64, u64>::new();
        let mut note = |part: CompletionPart<'_>| {
            match part {
                CompletionPart::Choice(index) => {
                    summary.has_choice = true;
                    self.finished.entry(index).or_default();
                }
                CompletionPart::Piece(path, piece) => {
                    self.texts.insert(path.text);
                    each_piece(path, piece)?;
                    // A choice that goes on after its `finish_reason` has to finish again.
                    if path.kind == PieceKind::Text {
                        self.finished.insert(path.choice, false);
                    }
                    if path.is_output() {
                        let longest = tokens.entry(path.choice).or_default();
                        *longest = least_tokens(path.kind, piece).max(*longest);
                    }
                }
                CompletionPart::Finish(choice) => _ = self.finished.insert(choice, true),
                CompletionPart::ChoiceUsage(_) if self.terms.choices > 1 => {}
                // Counts only grow, and an event may give just some of them.
                CompletionPart::Usage(usage) | CompletionPart::ChoiceUsage(usage) => {
                    let ReportedUsage { total, prompt, completion } = usage;
                    summary.has_usage = true;
                    self.reported = ReportedUsage {
                        total: total.max(self.reported.total),
                        prompt: prompt.max(self.reported.prompt),
                        completion: completion.max(self.reported.completion),
                    };
                }
                CompletionPart::Error => summary.has_error = true,
                CompletionPart::RejectedOutput => self.has_rejected_output = true,
                CompletionPart::Ping => summary.is_ping = true,
                CompletionPart::Close => summary.is_closing = true,
            }
            if self.texts.len().max(self.finished.len()) > TEXTS {
                return Err(CompletionError::TooManyTexts { limit: TEXTS });
            }
            Ok(())
        };
        let mut outcome = Ok(());
        dialects::read(json, self.terms.dialect, form, &mut |part| {
            if outcome.is_ok() {
                outcome = note(part);
            }
        });
        outcome?;
        self.counted = tokens.values().copied().fold(self.counted, u64::saturating_add);
        // Cutting a stream at its last event would save nothing, so there only the gateway's count decides.
        let is_last = form != CompletionForm::Whole && self.begun_choices_have_finished();
        let used = if is_last { self.counted } else { self.least_reported().max(self.counted) };
        summary.has_output = !tokens.is_empty();
        summary.is_over_reservation = summary.has_output && used > self.reserved;
        Ok(summary)
    }

    /// Whether some choice has begun, and all that have begun have finished. Many providers ignore
    /// `n`, so there may be fewer than were asked for.
    pub(crate) fn begun_choices_have_finished(&self) -> bool {
        !self.finished.is_empty() && self.finished.values().all(|&finished| finished)
    }

    /// Whether as many choices as were asked for have finished.
    pub(crate) fn asked_choices_have_finished(&self) -> bool {
        self.finished.len() as u64 >= self.terms.choices && self.begun_choices_have_finished()
    }

    /// A bound on what all the checks of a stream remember of its texts and choices.
    pub(crate) fn bytes(&self) -> usize {
        self.texts.len().max(self.finished.len()).saturating_mul(TEXT_BYTES)
    }

    /// The tokens that the provider says were used. If it counts only the output, the prompt costs what was
    /// reserved for it.
    pub(crate) fn reported(&self) -> Option<u64> {
        let ReportedUsage { total, prompt, completion } = self.reported;
        match self.terms.dialect {
            Dialect::CountTokens => Some(0),
            Dialect::Embeddings => total.or(prompt),
            // Anthropic has no total. A server that adds one may leave out what was cached.
            Dialect::Messages if total.is_some() => {
                total.max(prompt.map(|prompt| prompt.saturating_add(completion.unwrap_or(0))))
            }
            _ => total.or_else(|| {
                let output = completion.filter(|&tokens| tokens > 0 || self.texts.is_empty())?;
                Some(prompt.unwrap_or(self.terms.prompt_tokens).saturating_add(output))
            }),
        }
    }

    /// The charge for a completion that failed. What was reported by then may not be all that it cost.
    pub(crate) fn charge_for_failure(&self) -> u64 {
        self.reported().unwrap_or(0).max(self.reserved)
    }

    /// A prompt can cost more than was reserved for it, through an image or a provider's template, and some
    /// providers bill reasoning beyond the limit. The cell is charged for those, but they are no reason to
    /// cut an answer that keeps to its limit.
    fn least_reported(&self) -> u64 {
        let ReportedUsage { total, prompt, completion } = self.reported;
        let prompt = prompt.unwrap_or(0);
        let output = completion.unwrap_or(total.unwrap_or(0).saturating_sub(prompt));
        prompt.min(self.terms.prompt_tokens).saturating_add(output)
    }
}

/// A piece is at least one token, and a token is at most one word.
fn least_tokens(kind: PieceKind, piece: &str) -> u64 {
    if kind == PieceKind::Encoded {
        return 1;
    }
    let words = piece.split_whitespace().map(|word| (word.len() / OUTPUT_BYTES_PER_TOKEN).max(1));
    words.sum::<usize>().max(1) as u64
}
