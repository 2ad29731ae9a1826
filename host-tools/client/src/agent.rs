//! Speaks MCP to the VM for one cell.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anchorite_audit::receipt::Receipt;
use anchorite_audit::record::{End, Event};
use anchorite_wire::keys::PublicKey;
use anchorite_wire::limits::PAYLOAD_BYTES;
use anchorite_wire::virtual_key::VirtualKey;
use bytes::Bytes;
use hyper::Response;
use hyper::body::Incoming;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::channel::refusal;
use crate::events::Messages;
use crate::{Channel, Endpoint, Error};

pub(crate) const ACCEPTED: HeaderValue =
    HeaderValue::from_static("application/json, text/event-stream");

/// It opens, and verifies, as many connections as there are requests at once.
pub struct Agent {
    endpoint: Endpoint,
    key: VirtualKey,
    channels: Mutex<Vec<(Channel, HeaderValue)>>,
}

/// A call that the VM has answered and logged.
pub struct Called {
    pub end: End,
    /// The result, or the reason why there is none.
    pub text: String,
    /// It has been checked against the call, the text and the attested key.
    pub receipt: Receipt,
}

impl Agent {
    pub async fn connect(endpoint: Endpoint, key: VirtualKey) -> Result<Self, Error> {
        let agent = Self { endpoint, key, channels: Mutex::default() };
        let first = agent.open().await?;
        agent.channels().push(first);
        Ok(agent)
    }

    /// `arguments` is JSON text. `progress` hears what the VM says while the call waits.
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
        let (name, meta) = (
            json!(tool),
            json!({ "progressToken": 1, "anchorite/idempotencyKey": idempotency_key }),
        );
        let params = format!(r#"{{"name":{name},"arguments":{arguments},"_meta":{meta}}}"#);
        let body = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#);
        let (response, audit_key) =
            self.post(HeaderMap::from_iter([(ACCEPT, ACCEPTED)]), body.into()).await?;

        let (status, mut messages) = (response.status(), Messages::new(response));
        while let Some(message) = messages.next().await? {
            let (text, Proof { receipt }) = match serde_json::from_slice(&message) {
                Ok(Received { params: Some(Progress { message }), .. }) => {
                    progress(&message);
                    continue;
                }
                Ok(Received {
                    result: Some(Outcome { content: [Content { text }], meta }),
                    ..
                }) => (text, meta),
                Ok(Received { error: Some(Failure { message, data: Some(proof) }), .. }) => {
                    (message, proof)
                }
                _ => return Err(refusal(status, &message)),
            };
            // The VM reads `null` as no arguments.
            let sent = if arguments.get() == "null" { "{}" } else { arguments.get() };
            let bad = |problem| Error::Unverified(format!("the receipt is bad: {problem}"));
            receipt.check(&audit_key, tool, sent, &text).map_err(bad)?;
            let Event::Call { end, .. } = receipt.record.event else {
                return Err(bad("it is not for a call"));
            };
            return Ok(Called { end, text, receipt });
        }
        Err(refusal(status, &[]))
    }

    /// Sends a body to `/mcp` as it is. Dropping the future, or the response, cancels the call.
    pub async fn post(
        &self,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<(Response<Incoming>, PublicKey), Error> {
        let idle = {
            let mut channels = self.channels();
            channels.retain(|(channel, _)| !channel.is_closed());
            channels
                .iter()
                .rposition(|(channel, _)| channel.is_idle())
                .map(|index| channels.swap_remove(index))
        };
        let (mut channel, authorization) = match idle {
            Some(idle) => idle,
            None => self.open().await?,
        };
        headers.insert(AUTHORIZATION, authorization.clone());
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let (response, audit_key) =
            (channel.post("/mcp", headers, body).await?, channel.binding().audit_key);
        self.channels().push((channel, authorization));
        Ok((response, audit_key))
    }

    async fn open(&self) -> Result<(Channel, HeaderValue), Error> {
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

#[derive(Deserialize)]
struct Received {
    params: Option<Progress>,
    result: Option<Outcome>,
    error: Option<Failure>,
}

#[derive(Deserialize)]
struct Progress {
    message: String,
}

#[derive(Deserialize)]
struct Outcome {
    content: [Content; 1],
    #[serde(rename = "_meta")]
    meta: Proof,
}

#[derive(Deserialize)]
struct Content {
    text: String,
}

#[derive(Deserialize)]
struct Failure {
    message: String,
    data: Option<Proof>,
}

#[derive(Deserialize)]
struct Proof {
    #[serde(rename = "anchorite/receipt")]
    receipt: Receipt,
}
