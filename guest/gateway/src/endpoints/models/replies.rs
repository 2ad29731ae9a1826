//! Writes a call's end, its receipt and errors in the forms that each dialect's clients read.

use anchorite_audit::record::{End, Rule};
use anchorite_dispatch::engine::{CallReply, Relay};
use anchorite_dispatch::gate::{ReplyHeaders, ResultForm};
use anchorite_mcp::Fault;
use anchorite_mcp::models::{RECEIPT, error_json, write_error_event};
use anchorite_mcp::sse::write_comment;
use anchorite_wire::dialect::Dialect;
use hyper::header::{HeaderName, HeaderValue};

use crate::http::outgoing::Chunk;
use crate::http::response::{JSON, Response, json_response, response};

/// The response to a call that has streamed nothing.
pub(super) fn whole_response(dialect: Dialect, mut reply: CallReply) -> Response {
    reply.headers.push((RECEIPT.into(), receipt_json(&reply)));
    let mut response = match reply.form {
        ResultForm::Completion(status) => {
            let is_json = reply.text.trim_start().starts_with(['{', '[']);
            let content_type = if is_json { JSON } else { "text/plain; charset=utf-8" };
            response(status, content_type, vec![Chunk::leased(reply.text, reply.lease)])
        }
        _ => error_response(dialect, status_of(reply.end), &reply.text),
    };
    add_headers(&mut response, reply.headers);
    response
}

/// The end of a stream. It is the closing event only if the call has succeeded, and its record is durable.
pub(super) fn last_event(
    dialect: Dialect,
    relay: &Relay,
    ended: Result<CallReply, Fault>,
) -> Chunk {
    let mut bytes = Vec::new();
    let reply = match ended {
        Ok(reply) => reply,
        Err(fault) => {
            write_error_event(dialect, fault.status, &fault.message, &mut bytes);
            return Chunk::new(bytes);
        }
    };
    write_comment(format!("{RECEIPT} {}", receipt_json(&reply)).as_bytes(), &mut bytes);
    match reply.end {
        End::Succeeded => bytes.extend(relay.closing_event.take()),
        end => write_error_event(dialect, status_of(end), &reply.text, &mut bytes),
    }
    Chunk::leased(bytes, reply.lease)
}

/// The response to a request that never became a call.
pub(super) fn fault_response(dialect: Dialect, fault: &Fault) -> Response {
    error_response(dialect, fault.status, &fault.message)
}

pub(super) fn add_headers(response: &mut Response, headers: ReplyHeaders) {
    for (name, value) in headers {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            response.headers_mut().append(name, value);
        }
    }
}

fn receipt_json(reply: &CallReply) -> String {
    serde_json::to_string(&reply.receipt).unwrap_or_default()
}

fn error_response(dialect: Dialect, status: u16, message: &str) -> Response {
    let mut response = json_response(status, error_json(dialect, status, message));
    // The SDKs would otherwise send the request again, and perhaps have it paid for twice.
    response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
    response
}

fn status_of(end: End) -> u16 {
    match end {
        End::Refused(Rule::Arguments) => 400,
        End::Refused(Rule::Budget) => 402,
        End::Refused(Rule::Unknown) => 404,
        End::Refused(Rule::Repeated) => 409,
        End::Refused(Rule::Limit) => 429,
        End::Refused(_) => 403,
        _ => 502,
    }
}
