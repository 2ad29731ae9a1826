//! `net.egress`, `publish` and `pay`: sends the composed request, and writes the tool's answer.

use anchorite_dispatch::compose::ComposedRequest;
use anchorite_dispatch::gate::Delivery;
use anchorite_wire::effect::{Answer, Op};
use anchorite_wire::limits::PAYLOAD_BYTES;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use hyper::HeaderMap;
use serde_json::Value;

use super::error::{DeliveryError, Obstacle};
use super::outbound::OutboundRequest;

/// Headers that a tool never sees. A cookie can stand in for the credential, and the others concern
/// only the connection.
const WITHHELD: [&str; 4] = ["set-cookie", "connection", "keep-alive", "transfer-encoding"];

/// Sends the request that the gate composed and cleared.
pub(crate) async fn send(request: &OutboundRequest<'_>) -> Result<Delivery, DeliveryError> {
    let effect = request.cleared.effect();
    let ComposedRequest { method, target, headers, body } =
        ComposedRequest::parse(&effect.payload).ok_or(Obstacle::Malformed)?;
    let mut response = request.send(method, target, &headers, body).await?;
    let body = request.scrub(response.read(PAYLOAD_BYTES).await?);
    Ok(match response.status {
        status if effect.op == Op::Fetch => fetched(request, status, &response.headers, &body),
        200..300 => request.answered(&body, Answer::Done(body.clone())),
        status => request.answered_with_error(status, &body),
    })
}

/// `net.egress` gives the tool the whole reply as JSON, whatever its status.
fn fetched(
    request: &OutboundRequest<'_>,
    status: u16,
    headers: &HeaderMap,
    body: &[u8],
) -> Delivery {
    let headers = headers_json(request, headers);
    // JSON would spell each of these in six bytes, so base64 is shorter.
    let is_control = |byte: u8| byte < b' ' && !byte.is_ascii_whitespace();
    let (name, value) = match str::from_utf8(body) {
        Ok(text) if !text.bytes().any(is_control) => ("body", Value::from(text)),
        _ => ("body_base64", BASE64_STANDARD.encode(body).into()),
    };
    let answer = format!(r#"{{"status":{status},"headers":{headers},"{name}":{value}}}"#);
    let mut delivery = request.answered(body, Answer::Done(answer.into()));
    delivery.is_error = status >= 400;
    delivery.findings.extend(request.server.screen.inbound(headers.as_bytes()));
    delivery
}

fn headers_json(request: &OutboundRequest<'_>, headers: &HeaderMap) -> String {
    let text = |bytes| Value::from(String::from_utf8_lossy(&request.scrub(bytes)));
    let echoes = request.echoes_in_name();
    let is_shown = |name: &str| !WITHHELD.contains(&name) && !echoes(name);
    let members = headers.keys().filter(|name| is_shown(name.as_str())).map(|name| {
        let values = Vec::from_iter(headers.get_all(name).iter().map(|value| value.as_bytes()));
        format!("{}:{}", text(name.as_str().into()), text(values.join(&b", "[..])))
    });
    format!("{{{}}}", Vec::from_iter(members).join(","))
}
