//! What the gateway and its proxy both write on the models' routes: errors, as each dialect's clients read them.

use anchorite_wire::dialect::Dialect;
use serde_json::{Value, json};

use crate::Fault;
use crate::sse::{write_event, write_name};

/// The name of the header, or in a stream of the comment, that holds the receipt.
pub const RECEIPT: &str = "anchorite-receipt";
/// The data of the event that closes a chat's stream.
pub const DONE: &str = "[DONE]";
/// The header in which Anthropic's clients name the revision of its API.
pub const VERSION_HEADER: &str = "anthropic-version";
/// The header in which they list the features that they opt in to.
pub const BETA_HEADER: &str = "anthropic-beta";
/// The header in which they send a key.
pub const KEY_HEADER: &str = "x-api-key";
/// The path that lists the models.
pub const LIST_PATH: &str = "/v1/models";

/// The body of an error. In every dialect the message is at `error.message`.
pub fn error_json(dialect: Dialect, status: u16, message: &str) -> String {
    error(dialect, status, message).to_string()
}

/// Appends the event that ends a stream with an error.
pub fn write_error_event(dialect: Dialect, status: u16, message: &str, stream: &mut Vec<u8>) {
    let mut event = error(dialect, status, message);
    if dialect == Dialect::Responses {
        // OpenAI documents these members, and its SDKs raise only for an `error`.
        event = json!({
            "type": "error", "code": openai_type(status), "message": message, "param": null,
            "sequence_number": 0, "error": event.get("error"),
        });
    }
    if dialect != Dialect::Chat {
        write_name(b"error", stream);
    }
    write_event(event.to_string().as_bytes(), stream);
}

/// The error for a path under `/v1` that is not served.
pub fn unknown_route() -> Fault {
    let served = Dialect::ALL.map(Dialect::path).join(", ");
    Fault::http(
        404,
        format!("this route is not served\n  help: models have {served} and {LIST_PATH}"),
    )
}

fn error(dialect: Dialect, status: u16, message: &str) -> Value {
    if dialect.is_anthropic() {
        json!({ "type": "error", "error": { "type": anthropic_type(status), "message": message } })
    } else {
        let kind = openai_type(status);
        json!({ "error": { "message": message, "type": kind, "param": null, "code": null } })
    }
}

fn openai_type(status: u16) -> &'static str {
    match status {
        402 => "insufficient_quota",
        500.. => "server_error",
        _ => "invalid_request_error",
    }
}

fn anthropic_type(status: u16) -> &'static str {
    match status {
        401 => "authentication_error",
        402 => "billing_error",
        403 => "permission_error",
        404 => "not_found_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    }
}
