//! Calls a tool of an upstream MCP server, if the server is still what was reviewed.

use std::cell::RefCell;

use anchorite_dispatch::gate::{Delivery, ResultForm};
use anchorite_egress::clearance::{self, ClearanceError, Demand};
use anchorite_egress::upstream::{McpClient, McpSession};
use anchorite_egress::{BadReply, SendError};
use anchorite_machine::timeout;
use anchorite_mcp::{ToolResult, definition};
use anchorite_wire::effect::Answer;
use anchorite_wire::fixed::Id;
use anchorite_wire::policy::Upstream;

use super::error::{DeliveryError, Obstacle};
use super::outbound::{OutboundRequest, time_limit};

/// The most sessions that are remembered.
const SESSIONS: usize = 256;

/// The sessions with upstream servers, oldest first. A server may keep state in one, so cells share none.
#[derive(Default)]
pub(crate) struct UpstreamSessions {
    entries: RefCell<Vec<CellSession>>,
}

/// Checks the server against `pinned`, and then calls the request's tool.
pub(crate) async fn call(
    request: &OutboundRequest<'_>,
    pinned: &Upstream,
    sessions: &UpstreamSessions,
) -> Result<Delivery, DeliveryError> {
    let cell = request.cleared.cell();
    let server = request.server_name();
    let mut client = McpClient {
        client: request.client,
        endpoint: &request.server.route.endpoint,
        path: &request.target_with_secret(&pinned.path),
        headers: &request.headers,
        now: request.cleared.time(),
        time_limit: time_limit(request.server),
        id: request.cleared.intent(),
        session: sessions.get(cell, server),
    };
    let checked = timeout(request.runtime, client.time_limit, check(request, pinned, &mut client));
    match checked.await.unwrap_or(Err(BadReply::Late.into())) {
        Ok(Ok(())) => sessions.put(cell, server, client.session.clone()),
        Ok(Err(mismatch)) => {
            return Ok(Delivery::mismatch(format!("\"{server}\" is refused: {mismatch}")));
        }
        // The checks carry nothing of the cell's, so however they fail, the call has not been sent.
        Err(SendError::Unknown(cause)) => {
            return Err(Obstacle::CheckFailed { server: server.into(), cause }.into());
        }
        Err(not_sent) => return Err(not_sent.into()),
    }

    let effect = request.cleared.effect();
    let arguments = String::from_utf8_lossy(&effect.payload);
    let mut reply = client.call(&effect.key, &arguments, request.cleared.bindings()).await?;
    reply.body = request.scrub(reply.body);
    let Some(result) = reply.result().and_then(ToolResult::parse) else {
        return Ok(request.answered_with_error(reply.status, &reply.body));
    };
    let json = result.to_json();
    let answer = if result.is_error() { Answer::Failed(json) } else { Answer::Done(json.into()) };
    Ok(Delivery { form: ResultForm::ToolResult, ..request.answered(&reply.body, answer) })
}

/// How a server differs from what the policy says of it.
#[derive(Debug, thiserror::Error)]
enum UpstreamMismatch<'a> {
    #[error("its clearance document {0}")]
    Clearance(ClearanceError),
    #[error(
        "it has changed the description or schemas of its tool \"{tool}\"\n  \
         help: the owner can review that with `anchorite upstream pin {server}`, and start a new image"
    )]
    ToolChanged { server: &'a str, tool: &'a str },
    #[error(
        "it no longer has its tool \"{tool}\"\n  \
         help: the owner can review that with `anchorite upstream pin {server}`, and start a new image"
    )]
    ToolGone { server: &'a str, tool: &'a str },
}

struct CellSession {
    cell: Id,
    server: String,
    session: McpSession,
}

/// The outer error means that the server could not be asked, and the inner one that it was found wanting.
async fn check<'a>(
    request: &'a OutboundRequest<'_>,
    pinned: &Upstream,
    client: &mut McpClient<'_>,
) -> Result<Result<(), UpstreamMismatch<'a>>, SendError> {
    if !pinned.vouchers.is_empty()
        && let Err(problem) = check_clearance(request, pinned).await?
    {
        return Ok(Err(UpstreamMismatch::Clearance(problem)));
    }
    let server = request.server_name();
    let tool = request.cleared.effect().key.as_str();
    let expected = pinned.tools.iter().find(|it| it.name == tool).map(|it| &it.definition);
    let mut is_listed = false;
    let mut has_changed = false;
    // A server may list the tool several times, and then every copy must match.
    let mut compare = |name: &str, json: &str| {
        if name == tool {
            is_listed = true;
            has_changed = has_changed || definition(json).ok().as_ref() != expected;
        }
    };
    client.list(&mut compare).await?;
    Ok(if !is_listed {
        Err(UpstreamMismatch::ToolGone { server, tool })
    } else if has_changed {
        Err(UpstreamMismatch::ToolChanged { server, tool })
    } else {
        Ok(())
    })
}

async fn check_clearance(
    request: &OutboundRequest<'_>,
    pinned: &Upstream,
) -> Result<Result<(), ClearanceError>, SendError> {
    #[expect(clippy::indexing_slicing, reason = "the gate clears only declared destinations")]
    let destination = &request.rules.destinations[request.server_name()];
    let demand = Demand {
        scheme: &request.rules.scheme,
        signers: &pinned.vouchers,
        label: destination.accepts,
        endpoint: &request.server.route.endpoint,
        now: request.cleared.time(),
    };
    // enclawed looks below the server's URL, and RFC 8615 at the root.
    let below = pinned.path.split('?').next().unwrap_or_default().trim_end_matches('/');
    for base in [below, ""] {
        let mut response = request.send("GET", &[base, clearance::PATH].concat(), &[], &[]).await?;
        if response.status == 200 {
            return Ok(demand.check(&response.read(clearance::BYTES).await?));
        }
        response.finish().await;
    }
    Ok(Err(ClearanceError::Missing))
}

impl UpstreamSessions {
    fn get(&self, cell: Id, server: &str) -> McpSession {
        let entries = self.entries.borrow();
        let found = entries.iter().find(|entry| entry.is_for(cell, server));
        found.map(|entry| entry.session.clone()).unwrap_or_default()
    }

    fn put(&self, cell: Id, server: &str, session: McpSession) {
        let mut entries = self.entries.borrow_mut();
        entries.retain(|entry| !entry.is_for(cell, server));
        if entries.len() == SESSIONS {
            entries.remove(0);
        }
        entries.push(CellSession { cell, server: server.into(), session });
    }
}

impl CellSession {
    fn is_for(&self, cell: Id, server: &str) -> bool {
        self.cell == cell && self.server == server
    }
}
