//! Sends one JSON-RPC request over Streamable HTTP, and waits for its response among whatever else comes.

use std::time::Duration;

use anchorite_machine::timeout;
use anchorite_mcp::sse::{EVENT_STREAM, Resumption, SseItem, SseReader, is_event_stream};
use anchorite_mcp::{
    BODY_BYTES, METHOD_HEADER, REVISION_HEADER, SESSION_HEADER, STATELESS_REVISION,
};

use super::reply::{McpReply, RpcMessage};
use super::{McpClient, SESSION_BYTES};
use crate::error::{BadReply, SendError};
use crate::request::HttpRequest;
use crate::response::HttpResponse;

pub(super) const CLIENT_INFO: &str =
    concat!(r#"{"name":"anchorite","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);

/// The longest id of a server's request that is answered.
const ID_BYTES: usize = 256;
/// The time for sending such an answer.
const ANSWER_TIME: Duration = Duration::from_secs(5);
/// The wait before a stream is taken up again, if the server names none, and the least that it can name.
const RETRY_MS: u32 = 1000;
const LEAST_RETRY_MS: u32 = 100;

/// A request, before it has an id.
pub(super) struct RpcRequest<'a> {
    pub method: &'a str,
    /// Pieces of JSON that make up the members of `params`.
    pub params: &'a [&'a str],
    /// One more member for its `_meta`.
    pub meta: Option<String>,
    pub headers: &'a [(&'a str, &'a str)],
    /// The largest response.
    pub limit: usize,
}

impl<'a> RpcRequest<'a> {
    pub(super) fn new(method: &'a str, params: &'a [&'a str]) -> Self {
        Self { method, params, meta: None, headers: &[], limit: BODY_BYTES }
    }

    fn to_json(&self, id: &str, is_stateless: bool) -> String {
        let meta = [
            r#""io.modelcontextprotocol/protocolVersion":""#,
            STATELESS_REVISION,
            r#"","io.modelcontextprotocol/clientCapabilities":{},"io.modelcontextprotocol/clientInfo":"#,
            CLIENT_INFO,
        ];
        let meta = is_stateless.then(|| meta.concat()).into_iter().chain(self.meta.clone());
        let meta = Vec::from_iter(meta).join(",");
        let comma = if self.params.iter().all(|piece| piece.is_empty()) { "" } else { "," };
        let meta = if meta.is_empty() { &[][..] } else { &[comma, r#""_meta":{"#, &meta, "}"] };
        let opening =
            [r#"{"jsonrpc":"2.0","id":"#, id, r#","method":""#, self.method, r#"","params":{"#];
        [&opening[..], self.params, meta, &["}}"]].concat().concat()
    }
}

impl McpClient<'_> {
    /// Sends `request` once, and waits for its response.
    pub(super) async fn request(&mut self, request: RpcRequest<'_>) -> Result<McpReply, SendError> {
        let id = self.next_id();
        let started = self.runtime.uptime();
        let body = request.to_json(&id, self.session.is_stateless());
        let headers = [request.headers, &[(METHOD_HEADER, request.method)]].concat();
        let mut response = self.send("POST", body, &headers).await?;

        let mut reply = McpReply::empty(response.status);
        let session_id = response.header(SESSION_HEADER);
        reply.session_id =
            session_id.filter(|id| (1..=SESSION_BYTES).contains(&id.len())).map(String::from);
        reply.redirects_to_slash = matches!(response.status, 301 | 302 | 307 | 308)
            && response.header("location").is_some_and(|location| {
                let other = self.target(!self.session.toggles_slash);
                path_of(location).ends_with(path_of(&other))
            });
        if is_stream(&response) {
            let spent = self.runtime.uptime().saturating_sub(started);
            let reading = self.read_streams(response, &id, request.limit, &mut reply);
            let read = timeout(self.runtime, self.time_limit.saturating_sub(spent), reading).await;
            read.ok_or(BadReply::Late)??;
        } else {
            reply.body = response.read(request.limit).await?;
        }
        Ok(reply)
    }

    /// Sends a message that has no response. Servers take it with 200, 202 or 204, and it is all one.
    pub(super) async fn notify(&self, message: String) -> Result<(), SendError> {
        self.send("POST", message, &[]).await?.finish().await;
        Ok(())
    }

    /// Every SDK's client counts with numbers, so some servers take nothing else. These fit 31 bits.
    fn next_id(&mut self) -> String {
        self.session.requests = self.session.requests.wrapping_add(1);
        let [a, b, c, d, ..] = self.id.0;
        let start = u32::from_le_bytes([a, b, c, d]) >> 2;
        start.wrapping_add(self.session.requests.into()).to_string()
    }

    /// Reads events until the response to `id`. In a session, a server may end its stream early and have
    /// the client ask for the rest, which does not send the request again.
    async fn read_streams<'s>(
        &'s self,
        mut response: HttpResponse<'s>,
        id: &str,
        limit: usize,
        reply: &mut McpReply,
    ) -> Result<(), BadReply> {
        let mut resumption = Resumption::default();
        loop {
            let mut reader = SseReader::new(limit);
            let cause = match self.read_stream(&mut response, &mut reader, id, reply).await {
                Ok(()) => {
                    response.finish().await;
                    return Ok(());
                }
                Err(cause @ (BadReply::Missing | BadReply::Broken(_))) => cause,
                Err(cause) => return Err(cause),
            };
            drop(response);
            self.client.release_memory();
            let Resumption { last_id, retry } = reader.resumption().clone();
            resumption.last_id = last_id.or(resumption.last_id);
            resumption.retry = retry.or(resumption.retry);
            let Some(last_id) =
                resumption.last_id.as_ref().filter(|_| !self.session.is_stateless())
            else {
                return Err(cause);
            };
            let wait = resumption.retry.unwrap_or(RETRY_MS).max(LEAST_RETRY_MS);
            self.runtime.sleep(Duration::from_millis(wait.into())).await;
            let resumed = self.send("GET", String::new(), &[("last-event-id", last_id)]).await;
            response = resumed.ok().filter(is_stream).ok_or(cause)?;
        }
    }

    async fn read_stream(
        &self,
        response: &mut HttpResponse<'_>,
        reader: &mut SseReader,
        id: &str,
        reply: &mut McpReply,
    ) -> Result<(), BadReply> {
        loop {
            let chunk = response.next(reader.bytes()).await?;
            let mut events = Vec::new();
            // Some servers end a stream without the empty line that ends its last event.
            reader.feed(chunk.as_deref().unwrap_or(b"\n\n"), |item| {
                if let SseItem::Data(data) = item {
                    events.push(data);
                }
            })?;
            for event in events {
                let Some(message) = RpcMessage::parse(&event) else { continue };
                if message.answers(id) {
                    reply.body = event;
                    return Ok(());
                }
                match (message.method().as_deref(), message.id) {
                    (Some(method), Some(id)) => self.answer(method, id.get()).await,
                    (Some("notifications/tools/list_changed"), _) => reply.tools_changed = true,
                    _ => {}
                }
            }
            if chunk.is_none() {
                return Err(BadReply::Missing);
            }
        }
    }

    /// Answers a server's `ping`, and declines any other request, so that the server does not wait.
    async fn answer(&self, method: &str, id: &str) {
        let outcome = match method {
            _ if id.len() > ID_BYTES => return,
            "ping" => r#""result":{}"#,
            _ => r#""error":{"code":-32601,"message":"Method not found"}"#,
        };
        let answering = async {
            let _leave = (self.second_connection)().await;
            // If this is lost, it is for the server to fail the request.
            _ = self.notify(format!(r#"{{"jsonrpc":"2.0","id":{id},{outcome}}}"#)).await;
        };
        timeout(self.runtime, ANSWER_TIME, answering).await;
    }

    async fn send(
        &self,
        method: &str,
        body: String,
        more_headers: &[(&str, &str)],
    ) -> Result<HttpResponse<'_>, SendError> {
        let usual: &[_] = match method {
            "GET" => &[("accept", EVENT_STREAM)],
            _ => &[
                ("content-type", "application/json"),
                ("accept", "application/json, text/event-stream"),
            ],
        };
        let mut headers = [self.headers, usual, more_headers].concat();
        headers.extend(self.session.revision.map(|revision| (REVISION_HEADER, revision)));
        headers.extend(self.session.id.as_deref().map(|id| (SESSION_HEADER, id)));
        let target = &self.target(self.session.toggles_slash);
        let request = HttpRequest { method, target, headers: &headers, body: body.into() };
        self.client.send(self.endpoint, request, self.now, self.time_limit).await
    }

    /// The path and query of the server's URL, perhaps with the slash at the path's end added or taken away.
    fn target(&self, toggles_slash: bool) -> String {
        let path = path_of(self.path);
        let query = self.path.strip_prefix(path).unwrap_or_default();
        match path.strip_suffix('/') {
            _ if !toggles_slash || path == "/" => self.path.into(),
            Some(bare) => [bare, query].concat(),
            None => [path, "/", query].concat(),
        }
    }
}

/// An error's body is read whole, whatever it is called.
fn is_stream(response: &HttpResponse<'_>) -> bool {
    (200..300).contains(&response.status)
        && response.header("content-type").is_some_and(is_event_stream)
}

/// All of a target or a URL that comes before its query.
fn path_of(target: &str) -> &str {
    target.split('?').next().unwrap_or_default()
}
