//! Asks a provider in any dialect, and checks what comes back, whole or as a stream.
//!
//! All go through the same checks. `dialects` and `parts` take the JSON apart, `tally` counts tokens against
//! the reservation, `echo` looks for the credential spelt in pieces, and `holdback` delays a stream for it.

mod dialects;
mod echo;
mod headers;
mod holdback;
mod mending;
mod parts;
mod stream;
mod tally;
mod whole;

use anchorite_dispatch::compose::ComposedModelRequest;
use anchorite_dispatch::engine::Relay;
use anchorite_dispatch::gate::Delivery;
use anchorite_mcp::sse::is_event_stream;
use anchorite_wire::policy::Model;

use self::tally::TokenTally;
use super::error::{DeliveryError, Obstacle};
use super::outbound::OutboundRequest;

/// Sends the request. With a `relay`, the provider's events are passed to it as they come.
pub(crate) async fn complete(
    request: &OutboundRequest<'_>,
    model: &Model,
    relay: Option<&Relay>,
) -> Result<Delivery, DeliveryError> {
    let terms = request.cleared.terms();
    let ComposedModelRequest { mut headers, body } =
        ComposedModelRequest::parse(&request.cleared.effect().payload)
            .ok_or(Obstacle::Malformed)?;
    headers.push(("content-type", "application/json"));
    headers.extend(headers::key_header(request, model, terms));
    let response = request.send("POST", &model.target(terms.dialect), &headers, body).await?;
    let headers = headers::for_client(request, &response.headers, terms);
    let tally = TokenTally::new(terms, request.cleared.tokens());
    let is_stream = response.header("content-type").is_some_and(is_event_stream);
    match relay {
        Some(relay) if response.status == 200 && is_stream => {
            relay.headers.set(headers);
            Ok(stream::deliver(request, response, tally, relay).await)
        }
        _ => {
            let delivery = whole::deliver(request, response, tally, relay.is_some()).await?;
            Ok(Delivery { headers, ..delivery })
        }
    }
}
