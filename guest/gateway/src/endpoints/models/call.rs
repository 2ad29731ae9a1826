//! Hands a request for a model to the engine as a call, and streams its reply if asked.

use std::fmt::Display;
use std::rc::Rc;
use std::task::{Context, Poll};

use anchorite_audit::record::End;
use anchorite_dispatch::compose::{HEADER_VALUE_BYTES, ModelRoute};
use anchorite_dispatch::engine::{self, CallEndpoint, CallReply, Relay};
use anchorite_machine::Task;
use anchorite_mcp::models::{BETA_HEADER, VERSION_HEADER};
use anchorite_mcp::sse::EVENT_STREAM;
use anchorite_mcp::{Fault, is_true, object};
use anchorite_wire::dialect::Dialect;
use anchorite_wire::text::clip;
use hyper::body::Incoming;
use hyper::{HeaderMap, Request};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::replies::{add_headers, last_event, whole_response};
use crate::endpoints::auth::{
    AgentBody, HEADER_BYTES, authenticate_agent, not_opened, receive_from_agent,
};
use crate::gateway::Gateway;
use crate::http::connection::ClientConnection;
use crate::http::incoming::{BodyLimit, header};
use crate::http::outgoing::{Chunk, ChunkSource, OutgoingBody};
use crate::http::response::{Response, response, unavailable};

/// A call in the engine. Dropping it cancels the call.
type CompletionCall = Task<'static, Result<CallReply, Fault>>;

/// The members of a request that this endpoint needs. The gate checks all of it.
#[derive(Deserialize)]
struct ModelRequest<'a> {
    model: String,
    #[serde(borrow)]
    stream: Option<&'a RawValue>,
}

/// The body of a streamed completion: the provider's events, and then one that says how the call ended.
struct CompletionEvents {
    dialect: Dialect,
    relay: Rc<Relay>,
    /// It is `None` once it has ended.
    call: Option<CompletionCall>,
}

pub(super) async fn post(
    gateway: &Rc<Gateway>,
    connection: &Rc<ClientConnection>,
    dialect: Dialect,
    request: Request<Incoming>,
) -> Result<Response, Fault> {
    let (head, body) = request.into_parts();
    let cell = authenticate_agent(gateway, connection, &head.headers)?;
    let idempotency_key =
        header(&head.headers, "idempotency-key").map(|key| clip(key, HEADER_BYTES).to_owned());
    let route = Rc::new(route(dialect, &head.headers));
    // The headers would keep hyper's read buffer alive for as long as the call.
    drop(head);
    let AgentBody { bytes, lease } =
        receive_from_agent(gateway, connection, cell, body, BodyLimit::for_models(&gateway.plan))
            .await?;

    let text = String::from_utf8(bytes).map_err(not_a_request)?;
    let ModelRequest { mut model, stream } = object(text.trim_start()).map_err(not_a_request)?;
    model = clip(&model, HEADER_BYTES).to_owned();
    let streams = dialect.generates() && is_true(stream);
    let relay = Rc::new(Relay::default());

    connection.name_call(&[]);
    let mut call: CompletionCall = {
        let gateway = gateway.clone();
        let connection = connection.clone();
        let relay = relay.clone();
        Box::pin(async move {
            // The lease covers `text`, so it lasts as long as the call.
            let _lease = lease;
            let request = engine::CallRequest {
                cell,
                tool: &model,
                arguments: &text,
                idempotency_key: idempotency_key.as_deref(),
                waiting: &|_| (),
                cancel: &connection.cancel,
                endpoint: CallEndpoint::Models(&route, streams.then_some(&relay)),
                following: engine::Following::default(),
            };
            gateway.dispatcher.call(request).await.map_err(unavailable)?.map_err(not_opened)
        })
    };
    // The status is not sent before the first event, so that a call which ends without one has its own.
    let ended_before_any_event = std::future::poll_fn(|context| {
        if relay.is_empty() { call.as_mut().poll(context).map(Some) } else { Poll::Ready(None) }
    });
    let body = match ended_before_any_event.await.transpose()? {
        Some(reply) if !streams || reply.end != End::Succeeded => {
            return Ok(whole_response(dialect, reply));
        }
        Some(reply) => vec![last_event(dialect, &relay, Ok(reply))].into(),
        None => OutgoingBody::stream(CompletionEvents {
            dialect,
            relay: relay.clone(),
            call: Some(call),
        }),
    };
    let mut response = response(200, EVENT_STREAM, body);
    add_headers(&mut response, relay.headers.take());
    Ok(response)
}

/// Keeps a little more of each header than the gate allows, so that one which is too long is refused, and not cut.
fn route(dialect: Dialect, headers: &HeaderMap) -> ModelRoute {
    let joined = |name| {
        let lines = Vec::from_iter(headers.get_all(name).iter().map(|value| value.as_bytes()));
        let mut bytes = lines.join(&b',');
        bytes.truncate(HEADER_VALUE_BYTES.saturating_add(1));
        String::from_utf8_lossy(&bytes).into_owned()
    };
    ModelRoute { dialect, version: joined(VERSION_HEADER), betas: joined(BETA_HEADER) }
}

fn not_a_request(problem: impl Display) -> Fault {
    Fault::http(400, format!("this is no request for a model: {problem}"))
}

impl ChunkSource for CompletionEvents {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Vec<Chunk>>> {
        let Some(call) = &mut self.call else { return Poll::Ready(None) };
        // The call is polled only while the relay is empty, so its last event follows all the others.
        if self.relay.is_empty()
            && let Poll::Ready(ended) = call.as_mut().poll(context)
        {
            self.call = None;
            return Poll::Ready(Some(vec![last_event(self.dialect, &self.relay, ended)]));
        }
        match self.relay.take() {
            events if events.is_empty() => Poll::Pending,
            events => Poll::Ready(Some(vec![Chunk::new(events)])),
        }
    }
}
