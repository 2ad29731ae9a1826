//! `POST /v1/chat/completions`: hands the request to the engine as a call, and streams its reply if asked.

use std::fmt::Display;
use std::rc::Rc;
use std::task::{Context, Poll};

use anchorite_audit::record::End;
use anchorite_dispatch::engine::{self, CallEndpoint, CallReply, Relay};
use anchorite_machine::Task;
use anchorite_mcp::sse::EVENT_STREAM;
use anchorite_mcp::{Fault, is_true, object};
use anchorite_wire::text::clip;
use hyper::Request;
use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::replies::{fault_response, last_event, whole_response};
use crate::endpoints::auth::{
    AgentBody, HEADER_BYTES, authenticate_agent, not_opened, receive_from_agent,
};
use crate::gateway::Gateway;
use crate::http::connection::ClientConnection;
use crate::http::incoming::{BodyLimit, header};
use crate::http::outgoing::{Chunk, ChunkSource, OutgoingBody};
use crate::http::response::{Response, response, unavailable};

pub(crate) async fn post_completion(
    gateway: &Rc<Gateway>,
    connection: &Rc<ClientConnection>,
    request: Request<Incoming>,
) -> Response {
    complete(gateway, connection, request).await.unwrap_or_else(fault_response)
}

/// A call in the engine. Dropping it cancels the call.
type CompletionCall = Task<'static, Result<CallReply, Fault>>;

/// The members of a request that this endpoint needs. The gate checks all of it.
#[derive(Deserialize)]
struct ChatRequest<'a> {
    model: String,
    #[serde(borrow)]
    stream: Option<&'a RawValue>,
    #[serde(borrow)]
    stream_options: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct StreamOptions<'a> {
    #[serde(borrow)]
    include_usage: Option<&'a RawValue>,
}

/// The body of a streamed completion: the provider's events, and then one that says how the call ended.
struct CompletionEvents {
    relay: Rc<Relay>,
    /// It is `None` once it has ended.
    call: Option<CompletionCall>,
}

async fn complete(
    gateway: &Rc<Gateway>,
    connection: &Rc<ClientConnection>,
    request: Request<Incoming>,
) -> Result<Response, Fault> {
    let (head, body) = request.into_parts();
    let cell = authenticate_agent(gateway, connection, &head.headers)?;
    let idempotency_key =
        header(&head.headers, "idempotency-key").map(|key| clip(key, HEADER_BYTES).to_owned());
    // The headers would keep hyper's read buffer alive for as long as the call.
    drop(head);
    let AgentBody { bytes, lease } =
        receive_from_agent(gateway, connection, cell, body, BodyLimit::for_models(&gateway.plan))
            .await?;

    let text = String::from_utf8(bytes).map_err(not_a_chat_request)?;
    let ChatRequest { mut model, stream, stream_options } =
        object(text.trim_start()).map_err(not_a_chat_request)?;
    model = clip(&model, HEADER_BYTES).to_owned();
    let streams = is_true(stream);
    let options = stream_options.and_then(|options| object::<StreamOptions>(options.get()).ok());
    let relay = Rc::new(Relay::new(is_true(options.and_then(|it| it.include_usage))));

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
                endpoint: CallEndpoint::Models(streams.then_some(&relay)),
                following: engine::Following::default(),
            };
            gateway.dispatcher.call(request).await.map_err(unavailable)?.map_err(not_opened)
        })
    };
    // The status is not sent before the first event, so that a call which ends without one has its own.
    let ended_before_any_event = std::future::poll_fn(|context| {
        if relay.is_empty() { call.as_mut().poll(context).map(Some) } else { Poll::Ready(None) }
    });
    Ok(match ended_before_any_event.await.transpose()? {
        Some(reply) if !streams || reply.end != End::Succeeded => whole_response(reply),
        Some(reply) => response(200, EVENT_STREAM, vec![last_event(Ok(reply))]),
        None => {
            let events = CompletionEvents { relay, call: Some(call) };
            response(200, EVENT_STREAM, OutgoingBody::stream(events))
        }
    })
}

fn not_a_chat_request(problem: impl Display) -> Fault {
    Fault::http(400, format!("this is no request for a completion: {problem}"))
}

impl ChunkSource for CompletionEvents {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Vec<Chunk>>> {
        let Some(call) = &mut self.call else { return Poll::Ready(None) };
        // The call is polled only while the relay is empty, so its last event follows all the others.
        if self.relay.is_empty()
            && let Poll::Ready(ended) = call.as_mut().poll(context)
        {
            self.call = None;
            return Poll::Ready(Some(vec![last_event(ended)]));
        }
        match self.relay.take() {
            events if events.is_empty() => Poll::Pending,
            events => Poll::Ready(Some(vec![Chunk::new(events)])),
        }
    }
}
