//! What a client knows of a call that waits for a person, for when it loses the VM.

use anchorite_mcp::HANDLE_HEADER;
use anchorite_wire::fixed::Id;
use anchorite_wire::name::RESULT_TOOL;
use hyper::header::HeaderMap;

use crate::Error;

/// The handle under which the VM keeps the call that a response with these headers is for.
pub(crate) fn handle(headers: &HeaderMap) -> Option<Id> {
    headers.get(HANDLE_HEADER)?.to_str().ok()?.parse().ok()
}

/// The error for a response that broke off after its call had begun to wait for an approver.
pub(crate) fn lost_while_waiting(handle: Option<Id>) -> Error {
    let lost = "the connection to the VM was lost after the call had begun to wait for approval";
    Error::Unreachable(match handle {
        Some(handle) => format!(
            "{lost}. The VM keeps the call across a restart, so do not send it again\n  \
             help: to learn how it stands, call {RESULT_TOOL} with {{\"handle\":\"{handle}\"}}"
        ),
        None => format!(
            "{lost}. What waited was not carried out, unless it had been approved by then; \
             the log says which, and what else the call had done"
        ),
    })
}
