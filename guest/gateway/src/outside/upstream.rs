//! Calls a tool of an upstream MCP server, if the server still fits what was reviewed.

use std::any::Any;
use std::rc::Rc;
use std::time::Duration;

use anchorite_dispatch::gate::{Delivery, ResultForm};
use anchorite_dispatch::memory::MemoryPool;
use anchorite_egress::clearance::{self, ClearanceError, Demand};
use anchorite_egress::upstream::{McpClient, McpReply, McpSession};
use anchorite_egress::{BadReply, SendError};
use anchorite_machine::{Task, timeout};
use anchorite_mcp::{Drift, ParamHeaders, Sighting, ToolResult};
use anchorite_wire::effect::Answer;
use anchorite_wire::fixed::Digest;
use anchorite_wire::policy::{OnChange, Upstream, UpstreamTool};

use super::error::{DeliveryError, Obstacle};
use super::outbound::{OutboundRequest, time_limit};
use super::sessions::{CellSession, Checked, UpstreamSessions};

/// Checks the server against `pinned`, unless the cell has lately, and then calls the request's tool.
/// `in_flight` shares out the connections.
pub(crate) async fn call(
    request: &OutboundRequest<'_>,
    pinned: &Upstream,
    sessions: &UpstreamSessions,
    in_flight: &Rc<MemoryPool>,
) -> Result<Delivery, DeliveryError> {
    let cell = request.cleared.cell();
    let is_called = |(_, tool): &(_, &UpstreamTool)| tool.name == request.cleared.effect().key;
    let (index, tool) =
        pinned.tools.iter().enumerate().find(is_called).ok_or(Obstacle::Malformed)?;
    let second_connection = move || -> Task<'_, Box<dyn Any>> {
        Box::pin(async move { Box::new(in_flight.take_nested(cell, 1).await) as Box<dyn Any> })
    };
    let client = McpClient {
        runtime: request.runtime,
        client: request.client,
        endpoint: &request.server.route.endpoint,
        path: &request.target_with_secret(&pinned.path),
        headers: &request.headers,
        now: request.cleared.time(),
        time_limit: time_limit(request.server),
        id: request.cleared.intent(),
        session: Default::default(),
        second_connection: &second_connection,
    };
    let mut call = UpstreamCall { request, pinned, sessions, index, tool, client, drift: None };
    let delivery = match call.deliver().await {
        Ok(delivery) => delivery,
        Err(Stop::Failed(error)) => error.into_delivery(),
        Err(Stop::Refused(mismatch)) => {
            let server = request.server_name();
            Delivery::mismatch(match mismatch {
                UpstreamMismatch::Clearance(_) => format!("\"{server}\" is refused: {mismatch}"),
                _ => format!(
                    "\"{server}\" is refused: {mismatch} {:?}\n  \
                     help: the owner can review that with `anchorite upstream pin {server}`, and start a new image",
                    tool.name
                ),
            })
        }
    };
    Ok(Delivery { drift: call.drift, ..delivery })
}

/// How a server differs from what the policy says of it. A tool's name ends the message.
#[derive(Debug, thiserror::Error)]
enum UpstreamMismatch {
    #[error("its clearance document {0}")]
    Clearance(ClearanceError),
    #[error("it has changed the description or schemas of its tool")]
    ToolChanged,
    #[error("what was pinned no longer fits, since it has changed its tool")]
    ToolBroken,
    #[error("it no longer has its tool")]
    ToolGone,
}

/// Why a call has no reply.
enum Stop {
    Refused(UpstreamMismatch),
    Failed(DeliveryError),
}

struct UpstreamCall<'a> {
    request: &'a OutboundRequest<'a>,
    pinned: &'a Upstream,
    sessions: &'a UpstreamSessions,
    /// The place of `tool` among the pinned ones.
    index: usize,
    tool: &'a UpstreamTool,
    client: McpClient<'a>,
    /// The hash of the tool's definition, if a listing has shown another than the pinned one.
    drift: Option<Digest>,
}

impl UpstreamCall<'_> {
    async fn deliver(&mut self) -> Result<Delivery, Stop> {
        let request = self.request;
        if !self.pinned.vouchers.is_empty() {
            let checking = check_clearance(request, self.pinned);
            let checked = timeout(request.runtime, self.client.time_limit, checking).await;
            self.before_the_call(checked)?.map_err(UpstreamMismatch::Clearance)?;
        }
        let pinned_headers = ParamHeaders::of(&self.tool.definition).unwrap_or_default();
        let mut headers = if self.recall() { pinned_headers.clone() } else { self.check().await? };
        let mut reply = self.send(&headers).await?;

        if reply.is_rejection() {
            let (status, lacks_handshake) =
                (reply.status, self.client.session.lacks_handshake(&reply));
            // Only this much of the reply is kept, since a listing needs its room.
            let rejection = request.answered_with_error(status, &request.scrub(reply.body));
            // The arguments have left, so whatever fails now, the log must not say that nothing was sent.
            let Some(wanted) = self.mend_rejection(status, lacks_handshake, &headers).await else {
                return Ok(rejection);
            };
            headers = wanted;
            reply = match self.send(&headers).await {
                Err(Stop::Failed(DeliveryError::NotSent(_))) => return Ok(rejection),
                sent => sent?,
            };
            // Only the last answer says whether the token was refused.
            request.was_unauthorized.set(false);
        }

        reply.body = request.scrub(reply.body);
        let Some(result) = reply.result().and_then(ToolResult::from_server) else {
            return Ok(request.answered_with_error(reply.status, &reply.body));
        };
        // Its drift will now be logged, so later calls need not find it again.
        if let Some(digest) = self.drift
            && headers == pinned_headers
            && !reply.tools_changed
        {
            self.remember(|it| {
                if let Some(checked) = it.checked.get_mut(self.index) {
                    *checked = Checked::Logged(digest.id());
                }
            });
        }
        let json = result.to_json();
        let answer =
            if result.is_error() { Answer::Failed(json) } else { Answer::Done(json.into()) };
        Ok(Delivery { form: ResultForm::ToolResult, ..request.answered(&reply.body, answer) })
    }

    /// Looks for a cause that kept a rejected call from its tool, and removes it. Only then does it return
    /// the headers with which to send the call again, since a tool that has acted may give the same status.
    async fn mend_rejection(
        &mut self,
        status: u16,
        lacks_handshake: bool,
        sent: &ParamHeaders,
    ) -> Option<ParamHeaders> {
        let before = self.client.session.clone();
        // MCP gives 400 to a call that lacks a session, or a header.
        let may_lack_something = status == 400 && before.is_stateless();
        let needs_session = (may_lack_something && lacks_handshake)
            || self.client.rejects_a_listing_with(status).await;
        if !needs_session && !may_lack_something {
            return None;
        }
        self.recall();
        let wanted = self.check().await.ok()?;
        let is_same_session = self.client.session.is_same_as(&before);
        let is_mended = if needs_session {
            !is_same_session
        } else {
            let arguments = String::from_utf8_lossy(&self.request.cleared.effect().payload);
            is_same_session && wanted.for_call(&arguments) != sent.for_call(&arguments)
        };
        is_mended.then_some(wanted)
    }

    /// Takes up the cell's session, and returns whether the tool may be called with no listing.
    fn recall(&mut self) -> bool {
        let CellSession { session, checked, until } = self.remember(|it| it.clone());
        self.client.session = session;
        self.request.runtime.uptime() < until
            && checked.get(self.index).is_some_and(|it| *it != Checked::No)
    }

    /// Lists the server's tools, and compares each with its pin. Returns the headers that the called one wants.
    async fn check(&mut self) -> Result<ParamHeaders, Stop> {
        let (tools, index) = (&self.pinned.tools, self.index);
        let mut sightings = vec![Sighting::Absent; tools.len()];
        // These are known if the called tool has changed, and its pin still fits.
        let mut headers = None;
        let mut compare = |name: &str, json: &str| {
            let mut places = tools.iter().zip(&mut sightings).enumerate();
            if let Some((place, (tool, sighting))) = places.find(|(_, (it, _))| it.name == name)
                && let Some(listed) = sighting.note(&tool.definition, json)
                && place == index
                && Drift::between(&tool.definition, &listed) == Drift::Compatible
            {
                headers = ParamHeaders::of(&listed).ok();
            }
        };
        let runtime = self.request.runtime;
        let began = (runtime.uptime(), self.client.session.clone());
        let listed = timeout(runtime, self.client.time_limit, self.client.list(&mut compare)).await;
        self.keep_listing(began, if matches!(listed, Some(Ok(()))) { &sightings } else { &[] });
        self.before_the_call(listed)?;

        let (digest, headers) = match sightings.get(index) {
            None | Some(Sighting::Absent) => return Err(UpstreamMismatch::ToolGone.into()),
            Some(Sighting::AsPinned) => {
                return Ok(ParamHeaders::of(&self.tool.definition).unwrap_or_default());
            }
            Some(&Sighting::Changed(digest)) => (digest, headers),
            Some(&Sighting::Unusable(digest)) => (digest, None),
        };
        self.drift = Some(digest);
        match self.pinned.on_change {
            OnChange::Log => Ok(headers.ok_or(UpstreamMismatch::ToolBroken)?),
            OnChange::Refuse => Err(UpstreamMismatch::ToolChanged.into()),
        }
    }

    /// Remembers what came of a listing, which began at that uptime and in that session.
    fn keep_listing(&self, (uptime, session): (Duration, McpSession), sightings: &[Sighting]) {
        let check_seconds = self.pinned.check_seconds;
        self.remember(|it| {
            // Another call of the cell has opened a session meanwhile, and that one stays.
            if !it.session.is_same_as(&session) {
                return;
            }
            it.session = self.client.session.clone();
            let mut before = std::mem::take(&mut it.checked);
            if uptime >= it.until || before.is_empty() {
                it.until = uptime.saturating_add(Duration::from_secs(check_seconds.into()));
                before.clear();
            }
            // A tool that has changed counts as checked only once a call has logged that very change.
            let checked =
                |(place, sighting): (usize, &Sighting)| match (sighting, before.get(place)) {
                    (Sighting::AsPinned, _) => Checked::AsPinned,
                    (Sighting::Changed(now), Some(&Checked::Logged(id))) if now.id() == id => {
                        Checked::Logged(id)
                    }
                    _ => Checked::No,
                };
            it.checked = sightings.iter().enumerate().map(checked).collect();
        });
    }

    /// Sends the call. If it gets no result, the cell's next call begins with a listing.
    async fn send(&mut self, headers: &ParamHeaders) -> Result<McpReply, Stop> {
        let cleared = self.request.cleared;
        let arguments = String::from_utf8_lossy(&cleared.effect().payload);
        let headers = match headers.for_call(&arguments) {
            Err(problem) if self.client.session.is_stateless() => {
                return Err(Stop::Failed(Obstacle::ParamHeaders(problem).into()));
            }
            headers => headers.unwrap_or_default(),
        };
        let sent =
            self.client.call(&self.tool.name, &arguments, &headers, cleared.bindings()).await;
        let has_failed = !sent.as_ref().is_ok_and(|it| it.status == 429 || it.result().is_some());
        self.remember(|it| {
            if has_failed || sent.as_ref().is_ok_and(|reply| reply.tools_changed) {
                it.checked.clear();
            }
            if let Ok(reply) = &sent {
                it.session.note_reply_to_call(reply);
            }
        });
        sent.map_err(|error| Stop::Failed(error.into()))
    }

    /// The outcome of a check that had a time limit. The checks carry nothing of the cell's, so however
    /// they fail, the call has not been sent.
    fn before_the_call<T>(&self, outcome: Option<Result<T, SendError>>) -> Result<T, Stop> {
        outcome.unwrap_or(Err(BadReply::Late.into())).map_err(|error| match error {
            SendError::Unknown(cause) => {
                let server = self.request.server_name().into();
                Stop::Failed(Obstacle::CheckFailed { server, cause }.into())
            }
            not_sent => Stop::Failed(not_sent.into()),
        })
    }

    fn remember<T>(&self, work: impl FnOnce(&mut CellSession) -> T) -> T {
        self.sessions.with(self.request.cleared.cell(), self.request.server_name(), work)
    }
}

impl From<UpstreamMismatch> for Stop {
    fn from(mismatch: UpstreamMismatch) -> Self {
        Self::Refused(mismatch)
    }
}

/// The outer error means that the server could not be asked, and the inner one that it was found wanting.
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
