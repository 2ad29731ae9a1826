//! Which revision of the protocol a request speaks, and the headers that must agree with it.

use std::borrow::Cow;

use anchorite_wire::text::quoted;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::json;

use crate::fault::Fault;
use crate::message::RpcRequest;

/// The revision that has no handshake.
pub const STATELESS_REVISION: &str = "2026-07-28";
/// The revisions that begin with `initialize`, newest first.
pub const HANDSHAKE_REVISIONS: [&str; 3] = ["2025-11-25", "2025-06-18", BATCH_REVISION];
/// Every revision that the gateway speaks, newest first.
pub const REVISIONS: [&str; 4] =
    [STATELESS_REVISION, HANDSHAKE_REVISIONS[0], HANDSHAKE_REVISIONS[1], HANDSHAKE_REVISIONS[2]];
/// The only revision that has batches.
const BATCH_REVISION: &str = "2025-03-26";

/// The header that names a request's revision.
pub const REVISION_HEADER: &str = "mcp-protocol-version";
/// The header that repeats a stateless request's method.
pub const METHOD_HEADER: &str = "mcp-method";
/// The header that repeats the name of a stateless request's tool.
pub const NAME_HEADER: &str = "mcp-name";
/// The headers that repeat parts of a request, in the order of [`MirrorHeaders`]' fields.
pub const MIRROR_HEADERS: [&str; 3] = [REVISION_HEADER, METHOD_HEADER, NAME_HEADER];
/// The header that names a session, in the revisions that have a handshake.
pub const SESSION_HEADER: &str = "mcp-session-id";

/// How a client and a server agree on a revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifecycle {
    /// Up to 2025-11-25, the client begins with `initialize`.
    Handshake,
    /// From 2026-07-28, each request names its revision.
    Stateless,
}

/// The values of the headers that repeat parts of a request.
#[derive(Clone, Copy, Default)]
pub struct MirrorHeaders<'a> {
    /// The value of [`REVISION_HEADER`].
    pub revision: Option<&'a str>,
    /// The value of [`METHOD_HEADER`].
    pub method: Option<&'a str>,
    /// The value of [`NAME_HEADER`].
    pub name: Option<&'a str>,
}

impl MirrorHeaders<'_> {
    /// Checks that the headers agree with `request`, and finds which lifecycle it follows.
    pub fn check(&self, request: &RpcRequest<'_>) -> Result<Lifecycle, Fault> {
        let in_body = request.params.meta.revision();
        if in_body.is_some() && in_body != self.revision {
            return Err(mismatch(REVISION_HEADER));
        }
        // `initialize` negotiates its revision, whatever the header says.
        let negotiates = request.method == "initialize" && in_body.is_none();
        match self.revision {
            Some(STATELESS_REVISION) => {
                self.check_stateless(request).map(|()| Lifecycle::Stateless)
            }
            Some(revision) if !REVISIONS.contains(&revision) && !negotiates => {
                Err(unsupported(revision))
            }
            _ => Ok(Lifecycle::Handshake),
        }
    }

    /// Checks that the revision has batches. Clients of the one that does need send no header.
    pub fn check_batch(&self) -> Result<(), Fault> {
        if self.revision.is_none_or(|revision| revision == BATCH_REVISION) {
            return Ok(());
        }
        let message = format!("only revision {BATCH_REVISION} has batches");
        Err(Fault::new(400, Fault::INVALID_REQUEST, message))
    }

    fn check_stateless(&self, request: &RpcRequest<'_>) -> Result<(), Fault> {
        let RpcRequest { id, method, params } = request;
        if id.is_none() {
            Ok(())
        } else if params.meta.revision().is_none() || params.meta.capabilities.is_none() {
            let message = "_meta needs io.modelcontextprotocol/protocolVersion and io.modelcontextprotocol/clientCapabilities";
            Err(Fault::new(400, Fault::INVALID_PARAMS, message))
        } else if self.method != Some(method) {
            Err(mismatch(METHOD_HEADER))
        } else if method == "tools/call"
            && self.name.and_then(decode_header).as_deref() != params.name()
        {
            Err(mismatch(NAME_HEADER))
        } else {
            Ok(())
        }
    }
}

/// The revision with which to answer `initialize`: the one that is wanted, or else the newest.
pub fn negotiate(wanted: Option<&str>) -> &'static str {
    let [newest, ..] = HANDSHAKE_REVISIONS;
    HANDSHAKE_REVISIONS.into_iter().find(|&revision| Some(revision) == wanted).unwrap_or(newest)
}

/// Spells any text as a header's value, in base64 if need be.
pub fn encode_header(text: &str) -> Cow<'_, str> {
    let is_printable = text.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ');
    // HTTP drops the spaces around a value, and Go's servers take an empty header for none.
    if is_printable && !text.is_empty() && text.trim() == text && !text.starts_with("=?") {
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

fn unsupported(revision: &str) -> Fault {
    let message = format!("this server does not speak MCP revision {}", quoted(revision));
    let data = Some(json!({ "supported": REVISIONS, "requested": revision }));
    Fault { data, ..Fault::new(400, Fault::UNSUPPORTED_VERSION, message) }
}
