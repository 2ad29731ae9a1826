//! Writes the response to a `tools/call`, with the receipt in its `_meta`.
//!
//! It is written by hand into a buffer of known size. A buffer that grew, or a long text that was escaped
//! all at once, would take more memory than the call's lease covers.

use anchorite_audit::receipt::META_KEY;
use anchorite_audit::record::End;
use anchorite_dispatch::engine::CallReply;
use anchorite_dispatch::gate::ResultForm;
use anchorite_dispatch::memory::bounds::{ESCAPING_BYTES, PIECE_BYTES};
use anchorite_mcp::{HANDLE_KEY, Lifecycle, ToolResult, UPSTREAM_KEY};
use serde_json::value::RawValue;

use crate::http::escape::{escaped_length, write_escaped};
use crate::http::outgoing::Chunk;

/// More than a receipt and the JSON around a result.
const WRAPPING_BYTES: usize = 2048;
/// What stands before the text of a result that is only text.
const TEXT_START: &str = r#""content":[{"type":"text","text":""#;

/// The response to the request `id`, whose call has ended with `reply`.
pub(crate) fn write_result(
    id: &RawValue,
    reply: CallReply,
    lifecycle: Lifecycle,
) -> serde_json::Result<Vec<Chunk>> {
    let CallReply { end, text, form, handle, receipt, mut lease, .. } = reply;
    let start_result = |content_bytes: usize| {
        let mut json = Vec::with_capacity(content_bytes.saturating_add(WRAPPING_BYTES));
        append(&mut json, &[r#"{"jsonrpc":"2.0","id":"#, id.get(), r#","result":{"#]);
        if lifecycle == Lifecycle::Stateless {
            append(&mut json, &[r#""resultType":"complete","#]);
        }
        json
    };
    let is_error = if end == End::Succeeded { "false" } else { "true" };
    let structured = match form {
        ResultForm::Structured => [r#","structuredContent":"#, &text],
        _ => ["", ""],
    };
    let text_end =
        [r#""}]"#, structured[0], structured[1], r#","isError":"#, is_error, r#","_meta":{"#];
    let upstream = if form == ResultForm::ToolResult { ToolResult::parse(&text) } else { None };

    // Each branch writes the result's members, and leaves `_meta` open for the receipt.
    let mut chunks = Vec::new();
    let mut json;
    let mut held_bytes = 0;
    if let Some(upstream) = upstream {
        json = start_result(text.len());
        append(&mut json, &upstream.members());
        append(&mut json, &[r#","_meta":{""#, UPSTREAM_KEY, r#"":true,"#]);
    } else if text.len() <= PIECE_BYTES {
        let length = escaped_length(&text);
        json = start_result(length.saturating_add(structured[1].len()));
        append(&mut json, &[TEXT_START]);
        if length == text.len() {
            append(&mut json, &[&text]);
        } else {
            write_escaped(&text, &mut json);
        }
        append(&mut json, &text_end);
    } else {
        // A long text is a chunk of its own, which is not copied and which takes the lease.
        let mut opening = start_result(0);
        append(&mut opening, &[TEXT_START]);
        chunks.push(Chunk::new(opening));
        json = Vec::with_capacity(WRAPPING_BYTES.saturating_add(structured[1].len()));
        append(&mut json, &text_end);
        // Structured content is a copy of the text, and goes out after it. So the last chunk keeps the lease.
        if form == ResultForm::Structured {
            held_bytes = text.capacity().saturating_add(ESCAPING_BYTES);
            chunks.push(Chunk::escaping(text, None));
        } else {
            if let Some(lease) = &mut lease {
                lease.shrink(text.capacity().saturating_add(ESCAPING_BYTES));
            }
            chunks.push(Chunk::escaping(text, lease.take()));
        }
    }

    if let Some(handle) = handle {
        append(&mut json, &["\"", HANDLE_KEY, "\":\"", &handle.to_string(), "\","]);
    }
    append(&mut json, &["\"", META_KEY, "\":"]);
    serde_json::to_writer(&mut json, &receipt)?;
    // These close `_meta`, the result and the response.
    append(&mut json, &["}}}"]);
    if let Some(lease) = &mut lease {
        lease.shrink(json.capacity().saturating_add(held_bytes));
    }
    chunks.push(Chunk::leased(json, lease));
    Ok(chunks)
}

fn append(json: &mut Vec<u8>, pieces: &[&str]) {
    pieces.iter().for_each(|piece| json.extend_from_slice(piece.as_bytes()));
}
