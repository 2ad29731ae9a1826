//! One HTTP request to the MCP endpoint, and the answer to it.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use anchorite_mcp::sse::EVENT_STREAM;
use anchorite_mcp::{
    Fault, METHOD_HEADER, MirrorHeaders, NAME_HEADER, REVISION_HEADER, SESSION_HEADER,
};
use anchorite_wire::fixed::Id;
use anchorite_wire::text::clip;
use hyper::http::request::Parts;
use serde_json::value::RawValue;
use tokio::sync::Notify;

use crate::endpoints::auth::{AgentBody, HEADER_BYTES};
use crate::gateway::Gateway;
use crate::http::connection::ClientConnection;
use crate::http::outgoing::Chunk;

/// An authenticated request, whose body has been read.
pub(crate) struct McpExchange {
    pub gateway: Rc<Gateway>,
    pub connection: Rc<ClientConnection>,
    pub cell: Id,
    pub headers: McpHeaders,
    pub body: AgentBody,
    /// The approval that its call has waited for most recently.
    pub approval: RefCell<Option<AwaitedApproval>>,
    /// The first that it waited for. If calls are kept, that is its handle.
    pub first_intent: OnceCell<Id>,
    /// Notified when `approval` is set, at which the response becomes a stream.
    pub began_to_wait: Notify,
}

/// Copies of the headers that matter. The originals share hyper's read buffer, and would keep it alive.
#[derive(Default)]
pub(crate) struct McpHeaders {
    revision: Option<String>,
    method: Option<String>,
    name: Option<String>,
    session: String,
    pub accepts_events: bool,
}

/// What a client is told while its call waits for an approver.
pub(crate) struct AwaitedApproval {
    pub intent: Id,
    pub progress_token: Option<Box<RawValue>>,
}

/// Whether a JSON-RPC request is all of its body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Batching {
    Alone,
    InBatch,
}

/// The answer to a JSON-RPC request, or to a batch.
pub(crate) struct McpAnswer {
    pub status: u16,
    /// The JSON. A notification gets none.
    pub chunks: Vec<Chunk>,
    /// Whether the response should give the client a session id.
    pub starts_session: bool,
}

impl McpExchange {
    /// The name that tells the call with this id from the other calls of its cell, in parts.
    pub(crate) fn call_name<'a>(&'a self, id: &'a RawValue) -> [&'a [u8]; 3] {
        [self.headers.session.as_bytes(), b"\n", id.get().as_bytes()]
    }
}

impl McpHeaders {
    /// Takes the head of the request, so that it is freed.
    pub(crate) fn copy_from(head: Parts) -> Self {
        let mut copies = Self::default();
        for (name, value) in &head.headers {
            let text = || value.to_str().ok();
            let copy = || text().map(|text| clip(text, HEADER_BYTES).to_owned());
            match name.as_str() {
                "accept" => {
                    copies.accepts_events |= text().is_some_and(|it| it.contains(EVENT_STREAM))
                }
                SESSION_HEADER => copies.session = copy().unwrap_or_default(),
                REVISION_HEADER if copies.revision.is_none() => copies.revision = copy(),
                METHOD_HEADER if copies.method.is_none() => copies.method = copy(),
                NAME_HEADER if copies.name.is_none() => copies.name = copy(),
                _ => {}
            }
        }
        copies
    }

    pub(crate) fn mirror(&self) -> MirrorHeaders<'_> {
        MirrorHeaders {
            revision: self.revision.as_deref(),
            method: self.method.as_deref(),
            name: self.name.as_deref(),
        }
    }
}

impl McpAnswer {
    pub(crate) fn ok(chunks: Vec<Chunk>) -> Self {
        Self { status: 200, chunks, starts_session: false }
    }

    /// The answer to notifications.
    pub(crate) fn accepted() -> Self {
        Self { status: 202, ..Self::ok(Vec::new()) }
    }

    pub(crate) fn fault(id: Option<&RawValue>, fault: &Fault) -> Self {
        Self { status: fault.status, ..Self::ok(vec![Chunk::new(fault.to_json(id))]) }
    }
}
