//! Which revision of the protocol a request speaks, and the headers that must agree with it.

use std::borrow::Cow;

use anchorite_wire::text::quoted;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::json;

use crate::{Fault, MIRROR_HEADERS, Message};

/// Newest first.
pub const REVISIONS: [&str; 4] = ["2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Era {
    /// Up to 2025-11-25: `initialize` and `ping`.
    Handshake,
    /// From 2026-07-28: each request names its revision.
    Stateless,
}

/// The values of [`MIRROR_HEADERS`].
#[derive(Clone, Copy, Default)]
pub struct Mirror<'a> {
    pub revision: Option<&'a str>,
    pub method: Option<&'a str>,
    pub name: Option<&'a str>,
}

impl Mirror<'_> {
    pub fn era_of(&self, message: &Message<'_>) -> Result<Era, Fault> {
        let Message { id, method, params } = message;
        let named = params.meta.revision();
        if named.is_some() && named != self.revision {
            return Err(mismatch(MIRROR_HEADERS[0]));
        }
        match self.revision {
            Some(revision) if revision == REVISIONS[0] => {}
            // `initialize` negotiates its revision, whatever the header says.
            Some(revision)
                if !REVISIONS.contains(&revision)
                    && (method != "initialize" || named.is_some()) =>
            {
                let message =
                    format!("this server does not speak MCP revision {}", quoted(revision));
                let data = Some(json!({ "supported": REVISIONS, "requested": revision }));
                return Err(Fault { data, ..Fault::new(400, Fault::UNSUPPORTED_VERSION, message) });
            }
            _ => return Ok(Era::Handshake),
        }
        if id.is_none() {
            Ok(Era::Stateless)
        } else if named.is_none() || params.meta.capabilities.is_none() {
            let message = "_meta needs io.modelcontextprotocol/protocolVersion and io.modelcontextprotocol/clientCapabilities";
            Err(Fault::new(400, Fault::INVALID_PARAMS, message))
        } else if self.method != Some(method) {
            Err(mismatch(MIRROR_HEADERS[1]))
        } else if method == "tools/call"
            && self.name.and_then(decode_header).as_deref() != params.name()
        {
            Err(mismatch(MIRROR_HEADERS[2]))
        } else {
            Ok(Era::Stateless)
        }
    }

    /// Only 2025-03-26 has batches, and it has no header.
    pub fn check_batch(&self) -> Result<(), Fault> {
        match self.revision {
            Some(revision) if revision != REVISIONS[3] => Err(Fault::new(
                400,
                Fault::INVALID_REQUEST,
                format!("only revision {} has batches", REVISIONS[3]),
            )),
            _ => Ok(()),
        }
    }
}

/// The revision with which to answer `initialize`.
pub fn negotiate(wanted: Option<&str>) -> &'static str {
    REVISIONS[1..]
        .iter()
        .copied()
        .find(|&revision| Some(revision) == wanted)
        .unwrap_or(REVISIONS[1])
}

/// Any text as a header's value.
pub fn encode_header(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| byte.is_ascii_graphic()) && !text.starts_with("=?") {
        return text.into();
    }
    format!("=?base64?{}?=", BASE64_STANDARD.encode(text)).into()
}

fn decode_header(value: &str) -> Option<Cow<'_, str>> {
    match value.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?=")) {
        Some(encoded) => {
            String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok().map(Cow::Owned)
        }
        None => Some(value.into()),
    }
}

fn mismatch(header: &str) -> Fault {
    Fault::new(
        400,
        Fault::HEADER_MISMATCH,
        format!("the header {header} is missing or differs from the body"),
    )
}
