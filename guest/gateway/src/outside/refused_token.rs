//! Decides what follows when a server may have refused an OAuth access token.
//!
//! A request can earn a 401 by what it asks for, and the token's issuer sees each renewal. So a cell's
//! request never decides that a token is dead. The login's probe does, which holds nothing of any cell's.

use std::time::Duration;

use anchorite_audit::record::Outcome;
use anchorite_dispatch::gate::Delivery;
use anchorite_egress::HttpRequest;
use anchorite_wire::secrets::{AccessToken, Probe};

use super::outbound::{OutboundRequest, time_limit};

const PROBE_TIME_LIMIT: Duration = Duration::from_secs(10);

/// What is to be done about the token that a request went with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Remedy {
    /// The token is not known to be dead, so the delivery stands.
    None,
    /// The delivery stands, since the server may have acted. Later requests get a new token.
    Renew,
    /// The server has turned the token away, and so has not acted on the request.
    RenewAndRepeat,
}

/// Judges the token of `login` with which `request` came to this `delivery`.
pub(super) async fn remedy(
    request: &OutboundRequest<'_>,
    login: &AccessToken,
    delivery: &Delivery,
) -> Remedy {
    let was_refused = delivery.outcome == Outcome::Answered && request.was_unauthorized.get();
    // What goes ahead of a call, such as a handshake, can be refused as well.
    let may_be_dead = was_refused || delivery.outcome == Outcome::NotSent;
    match &login.probe {
        Some(probe) if may_be_dead && is_refused(request, probe).await => Remedy::RenewAndRepeat,
        // Anyone may know what a public request held.
        None if was_refused && request.cleared.is_public() => Remedy::Renew,
        _ => Remedy::None,
    }
}

/// Whether the server answers 401 to `probe`, when that has the headers and the token of `request`.
async fn is_refused(request: &OutboundRequest<'_>, probe: &Probe) -> bool {
    let (method, headers, body) = probe.parts();
    let headers = [headers, &request.headers].concat();
    let probe = HttpRequest { method, target: &probe.target, headers: &headers, body: body.into() };
    let endpoint = &request.server.route.endpoint;
    let time_limit = time_limit(request.server).min(PROBE_TIME_LIMIT);
    let sent = request.client.send(endpoint, probe, request.cleared.time(), time_limit).await;
    let Ok(response) = sent else { return false };
    let status = response.status;
    response.finish().await;
    status == 401
}
