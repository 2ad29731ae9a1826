//! Says where each dialect keeps a reply's texts, its end and its usage. All else is the same for them all.

use anchorite_wire::dialect::Dialect;
use serde_json::value::RawValue;

use super::parts::{
    CompletionForm, CompletionPart, PartVisitor, PieceKind, PiecePath, ReportedUsage, children,
    member, number, read_logprobs, read_pieces, string,
};

/// The reasons with which OpenRouter, vLLM and DeepSeek say that they gave a choice up, and the statuses of a
/// response that was given up.
const FAILED_REASONS: [&str; 6] =
    ["error", "abort", "aborted", "insufficient_system_resource", "failed", "cancelled"];
/// The members in which events of the Responses API say again what earlier ones said in pieces.
const REPEATING: [&str; 7] = ["item", "part", "text", "refusal", "arguments", "input", "command"];

/// Gives `found` each part of `json`, in the order in which they are written.
pub(crate) fn read(json: &str, dialect: Dialect, form: CompletionForm, found: PartVisitor<'_>) {
    let Ok(json) = serde_json::from_str::<&RawValue>(json) else {
        return found(CompletionPart::Piece(PiecePath::default(), json));
    };
    match (dialect, form) {
        (Dialect::Chat, _) => read_chat(json, form, found),
        (Dialect::Responses, CompletionForm::Whole) => read_response(json, PieceKind::Text, found),
        (Dialect::Responses, CompletionForm::Streamed { name }) => {
            read_response_event(json, &announce(json, dialect, name, found), found);
        }
        (Dialect::Messages, CompletionForm::Whole) => read_message(json, found),
        (Dialect::Messages, CompletionForm::Streamed { name }) => {
            read_message_event(json, &announce(json, dialect, name, found), found);
        }
        (Dialect::Embeddings | Dialect::CountTokens, _) => {
            children(json, &mut |name, value| read_shared(name, value, found));
        }
    }
}

fn read_chat(json: &RawValue, form: CompletionForm, found: PartVisitor<'_>) {
    children(json, &mut |name, value| match name {
        "choices" => children(value, &mut |_, choice| read_choice(choice, form, found)),
        // Groq has a stream's usage and errors here.
        "x_groq" => children(value, &mut |name, value| read_shared(name, value, found)),
        _ => read_shared(name, value, found),
    });
}

fn read_choice(json: &RawValue, form: CompletionForm, found: PartVisitor<'_>) {
    let choice = number(json, "index").unwrap_or(0);
    let path = PiecePath::of_choice(choice, PieceKind::Text);
    found(CompletionPart::Choice(choice));
    let mut reason = None;
    children(json, &mut |name, value| match (name, form) {
        ("delta", CompletionForm::Streamed { .. }) | ("message", CompletionForm::Whole) => {
            read_pieces(value, path, found)
        }
        ("logprobs", _) => read_logprobs(value, path.member(name), found),
        ("finish_reason", _) => reason = Some(value),
        ("usage", _) => found(CompletionPart::ChoiceUsage(usage(value))),
        _ => read_error(name, value, found),
    });
    read_finish(choice, reason, found);
}

/// Reads a whole response, whose output has this `kind`.
fn read_response(json: &RawValue, kind: PieceKind, found: PartVisitor<'_>) {
    children(json, &mut |name, value| match name {
        "output" => read_pieces(value, PiecePath::of_choice(0, kind).member(name), found),
        "status" if has_failed(value) => found(CompletionPart::Error),
        _ => read_shared(name, value, found),
    });
}

fn read_response_event(json: &RawValue, event_type: &str, found: PartVisitor<'_>) {
    let [text, repeat] = [PieceKind::Text, PieceKind::Repeated]
        .map(|kind| PiecePath::of_choice(0, kind).member(event_type));
    children(json, &mut |name, value| match name {
        "delta" => read_pieces(value, text.element(number(json, "output_index")), found),
        "logprobs" => read_logprobs(value, text.member(name), found),
        "response" => read_response(value, PieceKind::Repeated, found),
        _ if REPEATING.contains(&name) => read_pieces(value, repeat.member(name), found),
        _ => read_error(name, value, found),
    });
    if Dialect::Responses.is_closed_by(event_type) {
        found(CompletionPart::Finish(0));
    }
}

fn read_message(json: &RawValue, found: PartVisitor<'_>) {
    children(json, &mut |name, value| match name {
        "content" => {
            read_pieces(value, PiecePath::of_choice(0, PieceKind::Text).member(name), found)
        }
        "stop_reason" => read_finish(0, Some(value), found),
        _ => read_shared(name, value, found),
    });
}

fn read_message_event(json: &RawValue, event_type: &str, found: PartVisitor<'_>) {
    let block = PiecePath::of_choice(0, PieceKind::Text).element(number(json, "index"));
    children(json, &mut |name, value| match name {
        // The count of output with which a stream opens says nothing of what will follow.
        "message" => read_message(value, &mut |part| match part {
            CompletionPart::Usage(usage) => {
                found(CompletionPart::Usage(ReportedUsage {
                    prompt: usage.prompt,
                    ..Default::default()
                }));
            }
            part => found(part),
        }),
        "delta" if event_type == "message_delta" => {
            read_finish(0, member(value, "stop_reason"), found);
        }
        "content_block" | "delta" => read_pieces(value, block, found),
        _ => read_shared(name, value, found),
    });
}

/// Returns the type of an event, having said what follows from that alone. `name` stands in for a missing one.
fn announce(json: &RawValue, dialect: Dialect, name: &str, found: PartVisitor<'_>) -> String {
    let event_type = member(json, "type").and_then(string).unwrap_or_else(|| name.into());
    match &*event_type {
        "ping" | "keepalive" => found(CompletionPart::Ping),
        "error" | "response.error" | "response.failed" => found(CompletionPart::Error),
        other if dialect.is_closed_by(other) => found(CompletionPart::Close),
        _ => {}
    }
    event_type
}

/// Reads a member that means the same in every dialect.
fn read_shared(name: &str, value: &RawValue, found: PartVisitor<'_>) {
    if name == "usage" && value.get() != "null" {
        found(CompletionPart::Usage(usage(value)));
    }
    read_error(name, value, found);
}

fn read_error(name: &str, value: &RawValue, found: PartVisitor<'_>) {
    if name == "error" && !matches!(value.get(), "null" | "false" | "\"\"" | "{}") {
        found(CompletionPart::Error);
        // Groq answers 400 if what the model wrote is not the JSON or the tool call that was asked for.
        if member(value, "failed_generation").is_some() {
            found(CompletionPart::RejectedOutput);
        }
        read_pieces(value, PiecePath::default().member(name), found);
    }
}

fn read_finish(choice: u64, reason: Option<&RawValue>, found: PartVisitor<'_>) {
    if reason.is_some_and(has_failed) {
        found(CompletionPart::Error);
    } else if reason.and_then(string).is_some_and(|reason| !reason.is_empty()) {
        found(CompletionPart::Finish(choice));
    }
}

fn has_failed(reason: &RawValue) -> bool {
    string(reason).is_some_and(|reason| FAILED_REASONS.contains(&&*reason))
}

/// No prompt costs nothing, so a zero there comes from a provider that does not count.
fn usage(json: &RawValue) -> ReportedUsage {
    // Anthropic counts what it has cached apart from the rest of the prompt.
    const ANTHROPIC_PROMPT: [&str; 3] =
        ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];
    let input = |json: &RawValue| {
        ANTHROPIC_PROMPT.iter().filter_map(|name| number(json, name)).fold(0, u64::saturating_add)
    };
    // It also leaves out of its totals what a compaction used.
    let mut iterations = 0_u64;
    if let Some(list) = member(json, "iterations") {
        children(list, &mut |_, it| {
            let output = number(it, "output_tokens").unwrap_or(0);
            iterations = iterations.saturating_add(input(it)).saturating_add(output);
        });
    }
    let counted = |tokens: u64| (tokens > 0).then_some(tokens);
    ReportedUsage {
        total: counted(number(json, "total_tokens").unwrap_or(iterations)),
        prompt: counted(number(json, "prompt_tokens").unwrap_or_else(|| input(json))),
        completion: number(json, "completion_tokens").or_else(|| number(json, "output_tokens")),
    }
}
