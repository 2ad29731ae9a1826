//! Speaks MCP to the VM for one cell.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anchorite_audit::receipt::Receipt;
use anchorite_mcp::HANDLE_KEY;
use anchorite_wire::fixed::Id;
use anchorite_wire::keys::PublicKey;
use anchorite_wire::limits::PAYLOAD_BYTES;
use anchorite_wire::virtual_key::VirtualKey;
use bytes::Bytes;
use hyper::body::Incoming;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Method, Response};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::channel::{collect, refusal};
use crate::events::Messages;
use crate::receipts::ReceiptFile;
use crate::reply::{Called, Reply};
use crate::{Channel, Endpoint, Error, pending};

pub(crate) const ACCEPTED: HeaderValue =
    HeaderValue::from_static("application/json, text/event-stream");

const RETRY: Duration = Duration::from_millis(200);
/// How long a call that waits for a person looks for a VM that it has lost.
const RESTART_PATIENCE: Duration = Duration::from_secs(120);
/// How many connections are opened at once. The VM proves itself to one at a time, so in a longer queue the last
/// would run out of time.
const OPENINGS: usize = 32;

/// It opens, and verifies, as many connections as there are requests at once.
pub struct Agent {
    endpoint: Endpoint,
    key: VirtualKey,
    channels: Mutex<Vec<(Channel, HeaderValue)>>,
    openings: Semaphore,
    patience: Duration,
    receipts: Option<ReceiptFile>,
}

#[derive(Clone, Copy)]
struct ToolCall<'a> {
    tool: &'a str,
    arguments: &'a RawValue,
    idempotency_key: Option<&'a str>,
}

impl Agent {
    pub async fn connect(endpoint: Endpoint, key: VirtualKey) -> Result<Self, Error> {
        let agent = Self {
            endpoint,
            key,
            channels: Mutex::default(),
            openings: Semaphore::new(OPENINGS),
            patience: Duration::ZERO,
            receipts: None,
        };
        let first = agent.open().await?;
        agent.channels().push(first);
        Ok(agent)
    }

    /// While the VM cannot be reached, as when it restarts, a request waits this long to be sent.
    #[must_use]
    pub fn waiting(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Each receipt that has been checked is added to `receipts`. One that cannot be fails its call, and
    /// nothing more is sent until it has been.
    #[must_use]
    pub fn keeping(self, receipts: ReceiptFile) -> Self {
        Self { receipts: Some(receipts), ..self }
    }

    /// `arguments` is JSON text. `progress` hears what the VM says while the call waits.
    ///
    /// It returns when the call has ended, and follows one that waits for a person across a restart.
    pub async fn call(
        &self,
        tool: &str,
        arguments: &str,
        idempotency_key: Option<&str>,
        mut progress: impl FnMut(&str),
    ) -> Result<Called, Error> {
        if arguments.len() > PAYLOAD_BYTES {
            return Err(Error::BadInput(format!(
                "the arguments are over the limit of {PAYLOAD_BYTES} bytes"
            )));
        }
        let arguments: &RawValue = serde_json::from_str(arguments)
            .map_err(|error| Error::BadInput(format!("the arguments are not JSON: {error}")))?;
        let call = ToolCall { tool, arguments, idempotency_key };
        let mut handle = None;
        let mut called = self.ask(call, &mut handle, &mut progress).await;
        // With its handle, the request only asks after the call, so it is safe to send it again.
        let mut last_heard = Instant::now();
        while let (Err(Error::Unreachable(_)), Some(_)) = (&called, handle) {
            if last_heard.elapsed() > RESTART_PATIENCE {
                return Err(pending::lost_while_waiting(handle));
            }
            tokio::time::sleep(RETRY).await;
            let mut progress = |message: &str| {
                last_heard = Instant::now();
                progress(message);
            };
            called = self.ask(call, &mut handle, &mut progress).await;
        }
        called
    }

    /// Sends a call once, or with a `handle` asks after it. That is set as soon as the VM keeps the call.
    async fn ask(
        &self,
        ToolCall { tool, arguments, idempotency_key }: ToolCall<'_>,
        handle: &mut Option<Id>,
        progress: &mut impl FnMut(&str),
    ) -> Result<Called, Error> {
        let name = json!(tool);
        let meta = json!({
            "progressToken": 1,
            "anchorite/idempotencyKey": idempotency_key,
            "anchorite/wait": true,
            HANDLE_KEY: handle,
        });
        let params = format!(r#"{{"name":{name},"arguments":{arguments},"_meta":{meta}}}"#);
        let body = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#);
        let (response, audit_key) =
            self.post(HeaderMap::from_iter([(ACCEPT, ACCEPTED)]), body.into()).await?;
        *handle = handle.or(pending::handle(response.headers()));

        let (status, mut messages) = (response.status(), Messages::new(response));
        // The VM reads `null` as no arguments.
        let sent = if arguments.get() == "null" { "{}" } else { arguments.get() };
        while let Some(message) = messages.next().await? {
            let reply = Reply::parse(&message)?;
            match reply.progress() {
                Some(message) => progress(message),
                None => {
                    let called = reply.called(self, &audit_key, tool, sent)?;
                    let Called { end, text, receipt } =
                        called.ok_or_else(|| refusal(status, &message))?;
                    return Ok(Called { end, text: text.into_owned(), receipt });
                }
            }
        }
        Err(refusal(status, &[]))
    }

    /// The names of the tools that the cell may call.
    pub async fn tools(&self) -> Result<Vec<String>, Error> {
        let body = Bytes::from_static(br#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#);
        let (response, _) = self.post(HeaderMap::new(), body).await?;
        let (status, body) = (response.status(), collect(response.into_body()).await?);
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        let tools = reply["result"]["tools"].as_array().ok_or_else(|| refusal(status, &body))?;
        Ok(tools.iter().filter_map(|tool| tool["name"].as_str().map(Into::into)).collect())
    }

    /// Sends a body to `/mcp` as it is. Dropping the future, or the response, cancels the call.
    pub async fn post(
        &self,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<(Response<Incoming>, PublicKey), Error> {
        self.send(Method::POST, "/mcp", headers, body).await
    }

    /// Sends a request once, and returns the response with the audit key of the boot that gave it.
    pub async fn send(
        &self,
        method: Method,
        path: &'static str,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<(Response<Incoming>, PublicKey), Error> {
        self.receipts.iter().try_for_each(ReceiptFile::catch_up)?;
        let mut idle = {
            let mut channels = self.channels();
            channels.retain(|(channel, _)| !channel.is_closed());
            channels
                .iter()
                .rposition(|(channel, _)| channel.is_idle())
                .map(|index| channels.swap_remove(index))
        };
        if let Some((channel, _)) = &mut idle
            && channel.renew_lease().await.is_err()
        {
            // The other idle ones lead to the same VM, and its successor may have its address.
            self.channels().retain(|(channel, _)| !channel.is_idle());
            idle = None;
        }
        let (mut channel, authorization) = match idle {
            Some(idle) => idle,
            None => self.reopen().await?,
        };
        headers.insert(AUTHORIZATION, authorization.clone());
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        // If this connection has died unnoticed, the idle ones are no better.
        let response = (channel.send(method, path, headers, body).await)
            .inspect_err(|_| self.channels().retain(|(channel, _)| !channel.is_idle()))?;
        let audit_key = channel.binding().audit_key;
        // The VM can give these answers before it has read the body, and then it closes the connection.
        if !matches!(response.status().as_u16(), 401 | 413 | 503) {
            self.channels().push((channel, authorization));
        }
        Ok((response, audit_key))
    }

    /// Checks that a receipt is for this call and result, and keeps it.
    pub(crate) fn accept(
        &self,
        receipt: &Receipt,
        audit_key: &PublicKey,
        tool: &str,
        arguments: &str,
        result: &str,
    ) -> Result<(), Error> {
        anchorite_auditor::receipt::check(receipt, audit_key, tool, arguments, result)
            .map_err(Error::bad_receipt)?;
        self.receipts.iter().try_for_each(|file| file.keep(receipt))
    }

    async fn reopen(&self) -> Result<(Channel, HeaderValue), Error> {
        let start = Instant::now();
        loop {
            match self.open().await {
                Err(Error::Unreachable(_)) if start.elapsed() < self.patience => {
                    tokio::time::sleep(RETRY).await
                }
                Err(Error::Unreachable(cause)) => {
                    return Err(Error::Unreachable(format!("{cause}; the request was not sent")));
                }
                opened => return opened,
            }
        }
    }

    async fn open(&self) -> Result<(Channel, HeaderValue), Error> {
        let _opening = self.openings.acquire().await;
        let channel = Channel::open(&self.endpoint, Some(self.key.id)).await?;
        if channel.binding().cell.is_none() {
            return Err(Error::Refused("the VM has no cell with this virtual key".into()));
        }
        let authorization = self
            .key
            .authorization(&channel.binding().exporter)
            .try_into()
            .expect("hex is a valid header");
        Ok((channel, authorization))
    }

    fn channels(&self) -> MutexGuard<'_, Vec<(Channel, HeaderValue)>> {
        self.channels.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
