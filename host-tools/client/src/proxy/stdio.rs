//! The proxy on standard input and output: one message to a line.

use std::io::{self, Write as _};
use std::sync::Arc;

use anchorite_mcp::{BODY_BYTES, Fault, MIRROR_HEADERS, RpcRequest, encode_header};
use bytes::Bytes;
use hyper::header::{ACCEPT, HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::task::{AbortHandle, JoinSet};

use super::awaited::Awaited;
use super::fault::fault;
use super::input::Input;
use super::tasks::Translation;
use crate::agent::ACCEPTED;
use crate::events::Messages;
use crate::{Agent, Error};

/// The most requests at once. Further lines wait to be read.
const IN_FLIGHT: usize = 128;
/// A line is kept well past the limit on a request, so that its refusal can carry its id.
const LINE_BYTES: usize = 32 * BODY_BYTES;

/// Serves until the input ends and every request has been answered.
pub async fn serve_stdio(agent: Agent) -> io::Result<()> {
    let agent = Arc::new(agent);
    let mut input = Input::new();
    let mut tasks = JoinSet::<io::Result<()>>::new();
    let mut running = Vec::<(Box<RawValue>, AbortHandle)>::new();
    while let Some(line) = input.line(LINE_BYTES).await? {
        if line.trim_ascii().is_empty() {
            continue;
        }
        // What does not parse goes to the VM all the same, which says what is wrong with it.
        let mut line = Bytes::from(line);
        let translation = Translation::of(&mut line);
        let mut kind = LineKind::Request;
        let mut headers = HeaderMap::new();
        let awaited = Awaited::showing(&line, |message| {
            kind = LineKind::of(message);
            headers = self::headers(message);
        });
        if let LineKind::Cancellation(id) = kind {
            // Dropping the request closes its connection, which cancels it in every revision.
            let named = running.iter().filter(|(other, _)| other.get() == id);
            named.for_each(|(_, task)| task.abort());
            continue;
        }
        let owed = match line.trim_ascii_start().starts_with(b"[") {
            true if awaited.id().is_some() => OwedIds::Batch(awaited.ids()),
            _ => OwedIds::One(awaited.id().map(ToOwned::to_owned)),
        };
        if line.len() > BODY_BYTES {
            emit(owed.refusal(|id| Fault::too_large().to_json(id)))?;
            continue;
        }
        while let Some(done) =
            if tasks.len() < IN_FLIGHT { tasks.try_join_next() } else { tasks.join_next().await }
        {
            done.unwrap_or(Ok(()))?;
        }
        running.retain(|(_, task)| !task.is_finished());
        // To cancel one request of a batch would lose the others' replies.
        let name = if let OwedIds::One(id) = &owed { id.clone() } else { None };
        let agent = agent.clone();
        let task = tasks.spawn(async move {
            if let LineKind::Notification = kind {
                // JSON-RPC forbids any answer, and the next request will meet the same failure.
                _ = agent.post(headers, line).await;
                return Ok(());
            }
            match relay(&agent, &owed, awaited, translation, headers, line).await {
                Ok(written) => written,
                Err(error) => emit(owed.refusal(|id| fault(&error).to_json(id))),
            }
        });
        running.extend(name.map(|name| (name, task)));
    }
    while let Some(done) = tasks.join_next().await {
        done.unwrap_or(Ok(()))?;
    }
    Ok(())
}

enum LineKind {
    Request,
    Notification,
    /// It cancels the request with this id.
    Cancellation(String),
}

impl LineKind {
    fn of(message: &RpcRequest<'_>) -> Self {
        match (message.id, &*message.method) {
            (Some(_), _) => Self::Request,
            (None, "notifications/cancelled") => {
                Self::Cancellation(message.params.request_id.map_or("", RawValue::get).into())
            }
            (None, _) => Self::Notification,
        }
    }
}

/// The ids in a line, each of which is owed an answer.
enum OwedIds {
    One(Option<Box<RawValue>>),
    Batch(Vec<Box<RawValue>>),
}

impl OwedIds {
    fn refusal(&self, error: impl Fn(Option<&RawValue>) -> String) -> Vec<u8> {
        match self {
            Self::One(id) => error(id.as_deref()).into(),
            Self::Batch(ids) => {
                let errors = Vec::from_iter(ids.iter().map(|id| error(Some(id))));
                format!("[{}]", errors.join(",")).into()
            }
        }
    }
}

/// Sends one line to the VM, and writes its replies. The inner error is a failure to write.
async fn relay(
    agent: &Agent,
    owed: &OwedIds,
    mut awaited: Awaited,
    translation: Translation,
    headers: HeaderMap,
    body: Bytes,
) -> Result<io::Result<()>, Error> {
    let (response, audit_key) = agent.post(headers, body).await?;
    let succeeded = response.status().is_success();
    let mut messages = Messages::new(response);
    while let Some(mut message) = messages.next().await? {
        awaited.check(agent, &audit_key, &message)?;
        message = translation.reply(&message).unwrap_or(message);
        // The VM refuses some requests without reading their ids, which a client on stdio needs.
        if !succeeded && let Ok(error) = serde_json::from_slice::<Value>(&message) {
            message = owed.refusal(|id| Fault::response(id, &error["error"]));
        }
        if let Err(error) = emit(message) {
            return Ok(Err(error));
        }
    }
    Ok(Ok(()))
}

/// Revisions with a handshake need no header, and the gateway reads them all alike.
fn headers(message: &RpcRequest<'_>) -> HeaderMap {
    let mut headers = HeaderMap::from_iter([(ACCEPT, ACCEPTED)]);
    if let Some(revision) = message.params.meta.revision() {
        for (name, value) in MIRROR_HEADERS.into_iter().zip([
            Some(revision),
            Some(&message.method),
            message.params.name(),
        ]) {
            let value = value.and_then(|value| HeaderValue::try_from(&*encode_header(value)).ok());
            headers.extend(value.map(|value| (HeaderName::from_static(name), value)));
        }
    }
    headers
}

/// Blocking here holds back the VM's replies until the client reads, as it should.
fn emit(mut message: Vec<u8>) -> io::Result<()> {
    message.push(b'\n');
    io::stdout().write_all(&message)
}
