//! Finds the caller's cell, reads the body, and answers the request or the batch in it.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use anchorite_machine::{cancel_on, random, spawn_cancellable};
use anchorite_mcp::{BODY_BYTES, BadRequest, Fault, RpcBody, RpcRequest, SESSION_HEADER};
use anchorite_wire::fixed::Hex;
use hyper::Request;
use hyper::body::Incoming;
use hyper::header::HeaderValue;
use serde_json::value::RawValue;
use tokio::sync::Notify;

use super::exchange::{Batching, McpAnswer, McpExchange, McpHeaders};
use super::{methods, progress};
use crate::endpoints::auth::{authenticate_agent, receive_from_agent};
use crate::gateway::Gateway;
use crate::http::connection::ClientConnection;
use crate::http::incoming::{BodyLimit, reserve};
use crate::http::outgoing::Chunk;
use crate::http::response::{JSON, Response, response};
use crate::memory::SMALL_BODY;

pub(crate) async fn post(
    gateway: &Rc<Gateway>,
    connection: &Rc<ClientConnection>,
    request: Request<Incoming>,
) -> Result<Response, Fault> {
    let (head, body) = request.into_parts();
    let cell = authenticate_agent(gateway, connection, &head.headers)?;
    let headers = McpHeaders::copy_from(head);
    let body = receive_from_agent(gateway, connection, cell, body, BodyLimit::USUAL).await?;
    let exchange = Rc::new(McpExchange {
        gateway: gateway.clone(),
        connection: connection.clone(),
        cell,
        headers,
        body,
        approval: RefCell::default(),
        first_intent: OnceCell::new(),
        began_to_wait: Notify::new(),
    });

    // The call is a task of its own, so that TLS and HTTP are not polled each time that it pauses.
    let mut answering = spawn_cancellable(&*gateway.machine, Box::pin(answer(exchange.clone())));
    let Some(answer) = cancel_on(exchange.began_to_wait.notified(), &mut answering).await else {
        return Ok(progress::stream(exchange, answering));
    };
    let mut response = response(answer.status, JSON, answer.chunks);
    if answer.starts_session {
        // No state goes with a session. Its id only keeps one client's cancellations from another's calls.
        let session = Hex::<16>(random(&*gateway.machine)).to_string();
        if let Ok(session) = HeaderValue::try_from(session) {
            response.headers_mut().insert(SESSION_HEADER, session);
        }
    }
    Ok(response)
}

async fn answer(exchange: Rc<McpExchange>) -> McpAnswer {
    let answer = match RpcBody::parse(&exchange.body.bytes) {
        Ok(RpcBody::One(text)) => Ok(answer_one(&exchange, text, Batching::Alone).await),
        Ok(RpcBody::Batch(batch)) => Box::pin(answer_batch(&exchange, &batch)).await,
        Err(fault) => Err(fault),
    };
    answer.unwrap_or_else(|fault| McpAnswer::fault(None, &fault))
}

async fn answer_one(exchange: &McpExchange, text: &str, batching: Batching) -> McpAnswer {
    let request = match RpcRequest::parse(text) {
        Ok(request) => request,
        Err(BadRequest { id, fault }) => return McpAnswer::fault(id, &fault),
    };
    let answer = match exchange.headers.mirror().check(&request) {
        Ok(lifecycle) => methods::answer(exchange, &request, lifecycle, batching).await,
        Err(fault) => Err(fault),
    };
    answer.unwrap_or_else(|fault| McpAnswer::fault(request.id, &fault))
}

/// Runs the requests one after another, and joins their answers in an array.
async fn answer_batch(exchange: &McpExchange, batch: &[&RawValue]) -> Result<McpAnswer, Fault> {
    exchange.headers.mirror().check_batch()?;
    // This covers the answers that are too small to have a lease of their own.
    let Gateway { machine, agent_memory, .. } = &*exchange.gateway;
    let small_answers = batch.len().saturating_mul(SMALL_BODY);
    let lease = reserve(&**machine, agent_memory, exchange.cell, small_answers).await?;
    let mut chunks: Vec<Chunk> = Vec::new();
    for request in batch {
        let answer = if chunks.iter().map(Chunk::length).sum::<usize>() <= BODY_BYTES {
            answer_one(exchange, request.get(), Batching::InBatch).await
        } else {
            not_run(request.get())
        };
        if !answer.chunks.is_empty() {
            chunks.push(Chunk::new(if chunks.is_empty() { "[" } else { "," }));
            chunks.extend(answer.chunks);
        }
    }
    if chunks.is_empty() {
        return Ok(McpAnswer::accepted());
    }
    chunks.push(Chunk::leased("]", lease));
    Ok(McpAnswer::ok(chunks))
}

fn not_run(text: &str) -> McpAnswer {
    let id = RpcRequest::parse(text).map_or_else(|bad| bad.id, |request| request.id);
    let fault = Fault::http(413, "this was not run: the batch's replies are too large already");
    McpAnswer::fault(id, &fault)
}
