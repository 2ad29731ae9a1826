//! A waiting effect, and what screening says of it, in words for an approver.

use anchorite_client::Waiting;
use anchorite_screen::{Action, Finding, Screen, ScreeningPolicy, is_invisible};
use anchorite_wire::owner::{Intent, Warning};
use serde::Serialize;
use serde_json::{Value, json};

use crate::escapes::{pieces, unescape};

/// One finding. Its meaning and its place make a sentence.
#[derive(Serialize)]
pub struct Remark {
    pub rule: String,
    pub meaning: &'static str,
    pub place: String,
}

/// What the VM found in the effect and in what its cell has heard, and what the prompt shield finds
/// in the payload, whose reader may be another model.
pub fn remarks(Waiting { payload, notes, .. }: &Waiting) -> Vec<Remark> {
    let remark = |rule: &str, place| Remark { rule: rule.into(), meaning: meaning(rule), place };
    let here = |Finding { rule, action, count, .. }: &Finding| {
        let done = if *action == Action::Redact { "was redacted from" } else { "is in" };
        let times = if *count > 1 { format!(", {count} times") } else { String::new() };
        remark(rule, format!("{done} this payload{times}"))
    };
    let heard = |Warning { source, call, rule }: &Warning| {
        remark(rule, format!("came from {source}, in call {call} of this cell"))
    };
    let shield = Screen::new(&ScreeningPolicy::default()).expect("the default policy is valid");
    let unescaped = str::from_utf8(payload).map(unescape);
    let own = shield.inbound(unescaped.as_ref().map_or(payload, String::as_bytes));
    notes.findings.iter().chain(&own).map(here).chain(notes.warnings.iter().map(heard)).collect()
}

/// Someone else's text for a terminal: on one line, in quotes, with all that is not seen spelt out.
pub fn quote(text: &str) -> String {
    // Rust's own quoting takes Hangul's fillers and the blank Braille pattern for printable.
    let blank = |c| is_invisible(c) || c == '\u{2800}';
    format!("{text:?}").chars().fold(String::new(), |mut shown, c| {
        if blank(c) {
            shown.extend(c.escape_unicode())
        } else {
            shown.push(c)
        }
        shown
    })
}

pub(crate) fn describe(waiting: &Waiting) -> Value {
    let Waiting { intent, cell_name, payload, notes, no_undo, .. } = waiting;
    let Intent { id, call, tool, op, target, key, amount, label, .. } = intent;
    let text = str::from_utf8(payload);
    let shown = text.map_or_else(|_| payload.escape_ascii().to_string(), Into::into);
    json!({
        "id": id, "cell": cell_name, "label": label, "call": call, "tool": tool, "op": op,
        "capability": op.capability(), "target": target, "address": notes.address, "key": key,
        "amount": amount.to_string(), "findings": remarks(waiting),
        "payload": pieces(&shown),
        "binary": text.is_err(), "bytes": payload.len(), "no_undo": no_undo,
        "reason": notes.reason, "declassifies": notes.declassifies,
    })
}

fn meaning(rule: &str) -> &'static str {
    match rule {
        "control-characters" => "A control character",
        "bidi-controls" => "A character that reorders text",
        "zero-width" => "An invisible character",
        "tag-characters" => "Hidden text",
        "fence-escape" => "An escape from quoting",
        "role-boundary" => "A faked turn of a conversation",
        "chat-template" => "A model's control token",
        "override-phrase" => "An order to a model",
        "card-number" => "A card number",
        "iban" => "A bank account number",
        "us-ssn" => "A social security number",
        "phone-number" => "A phone number",
        "email-address" => "An e-mail address",
        "us-banner"
        | "industry-banner"
        | "restricted-data"
        | "sci-codeword"
        | "distribution-caveat" => "A marking",
        _ => "Sensitive text",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_is_shown_every_character_that_it_would_hide() {
        assert_eq!(
            quote("é\n\u{1b}\u{200b}\u{202e}\u{3164}\u{2800}\u{a0}\u{fe0f}\u{e0041}"),
            r#""é\n\u{1b}\u{200b}\u{202e}\u{3164}\u{2800}\u{a0}\u{fe0f}\u{e0041}""#
        );
    }
}
