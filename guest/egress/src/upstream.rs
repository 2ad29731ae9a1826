//! Lists and calls the tools of an MCP server, in whichever revision it speaks.

use std::borrow::Cow;
use std::time::Duration;

use anchorite_mcp::{
    BODY_BYTES, HANDSHAKE_REVISIONS, METHOD_HEADER, NAME_HEADER, REVISION_HEADER, SESSION_HEADER,
    STATELESS_REVISION, encode_header, object,
};
use anchorite_wire::Time;
use anchorite_wire::fixed::Id;
use anchorite_wire::owner::Bindings;
use anchorite_wire::policy::Endpoint;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::client::Client;
use crate::error::{BadReply, NotSent, SendError};
use crate::events::ResponseEvents;
use crate::request::HttpRequest;
use crate::response::HttpResponse;

/// The member of a call's `_meta` that holds its cell's bindings.
const BINDINGS_META: &str = "anchorite/bindings";
/// The most pages in a list of tools.
const PAGES: usize = 64;
/// The most tools on a page.
const TOOLS: usize = 1024;
/// The longest session id.
const SESSION_BYTES: usize = 1024;

const CLIENT_INFO: &str =
    concat!(r#"{"name":"anchorite","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);

/// A client for one listing of a server's tools, and at most one call after it.
pub struct McpClient<'a> {
    /// What carries its requests.
    pub client: &'a Client,
    /// The server.
    pub endpoint: &'a Endpoint,
    /// The path and query of the server's URL.
    pub path: &'a str,
    /// Headers for every request.
    pub headers: &'a [(&'a str, &'a str)],
    /// The time at which the server's certificate is judged.
    pub now: Time,
    /// The time for each request.
    pub time_limit: Duration,
    /// The call's idempotency key. It also keeps these request ids apart from others in the session.
    pub id: Id,
    /// The session to go on with. It is replaced if the server has forgotten it.
    pub session: McpSession,
}

/// What has been agreed with a server. By default, nothing has.
#[derive(Clone, Default)]
pub struct McpSession {
    revision: Option<&'static str>,
    id: Option<String>,
    requests: u64,
}

/// What a server sent for one request.
pub struct McpReply {
    /// The HTTP status.
    pub status: u16,
    /// What should be a JSON-RPC response. It has not been checked.
    pub body: Vec<u8>,
}

/// A function that is shown the name and the JSON of each tool.
pub type ToolVisitor<'a> = &'a mut dyn FnMut(&str, &str);

impl McpClient<'_> {
    /// Shows `visit` each tool, perhaps twice.
    ///
    /// It tries the existing session, then the stateless revision, and then a handshake.
    pub async fn list(&mut self, visit: ToolVisitor<'_>) -> Result<(), SendError> {
        if self.session.revision.is_some() && self.try_list(visit).await? == Attempt::Worked {
            return Ok(());
        }
        self.session = McpSession { revision: Some(STATELESS_REVISION), id: None, ..self.session };
        if self.try_list(visit).await? == Attempt::Worked {
            return Ok(());
        }
        let attempt = match self.initialize().await? {
            Attempt::Worked => self.try_list(visit).await?,
            declined => declined,
        };
        match attempt {
            Attempt::Worked => Ok(()),
            Attempt::Declined { status } => {
                Err(NotSent::NoToolList { server: self.endpoint.to_string(), status }.into())
            }
        }
    }

    /// Calls a tool once. [`Self::list`] must come first, since it opens the session.
    pub async fn call(
        &mut self,
        tool: &str,
        arguments: &str,
        bindings: &Bindings,
    ) -> Result<McpReply, SendError> {
        let name = serde_json::Value::from(tool).to_string();
        let key = self.id.to_string();
        let params = [r#""name":"#, &name, r#","arguments":"#, arguments, ","];
        let headers = [(NAME_HEADER, &*encode_header(tool)), ("idempotency-key", &key)];
        let meta = (!bindings.is_empty())
            .then(|| format!(r#""{BINDINGS_META}":{}"#, serde_json::json!(bindings)));
        self.request_with("tools/call", &params, meta, &headers).await
    }

    async fn try_list(&mut self, visit: ToolVisitor<'_>) -> Result<Attempt, SendError> {
        let mut cursor = String::new();
        for _ in 0..PAGES {
            let reply = self.request("tools/list", &[&cursor], &[]).await?;
            let declined = Attempt::Declined { status: reply.status };
            let Some(page) = reply.result_as::<ToolPage>() else { return Ok(declined) };
            let Some(tools) = page.tools() else { return Ok(declined) };
            for tool in tools.iter().map(|tool| tool.get()) {
                if let Ok(ListedTool { name }) = object(tool) {
                    visit(&name, tool);
                }
            }
            let Some(next) = page.next_cursor else { return Ok(Attempt::Worked) };
            cursor = [r#""cursor":"#, next.get(), ","].concat();
        }
        Err(NotSent::TooManyPages { server: self.endpoint.to_string(), limit: PAGES }.into())
    }

    async fn initialize(&mut self) -> Result<Attempt, SendError> {
        self.session.revision = None;
        let [newest, ..] = HANDSHAKE_REVISIONS;
        let offer = format!(
            r#""protocolVersion":"{newest}","capabilities":{{}},"clientInfo":{CLIENT_INFO},"#
        );
        let reply = self.request("initialize", &[&offer], &[]).await?;
        self.session.revision = reply.result_as().and_then(|Initialized { protocol_version }| {
            HANDSHAKE_REVISIONS.into_iter().find(|known| *known == protocol_version)
        });
        if self.session.revision.is_none() {
            return Ok(Attempt::Declined { status: reply.status });
        }
        let done = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
        self.post(done.into(), &[]).await?.finish().await;
        Ok(Attempt::Worked)
    }

    /// Sends one request. `params` are pieces of JSON that make up members, each followed by a comma.
    async fn request(
        &mut self,
        method: &str,
        params: &[&str],
        headers: &[(&str, &str)],
    ) -> Result<McpReply, SendError> {
        self.request_with(method, params, None, headers).await
    }

    /// Like [`Self::request`], with one more member for its `_meta`.
    async fn request_with(
        &mut self,
        method: &str,
        params: &[&str],
        more_meta: Option<String>,
        headers: &[(&str, &str)],
    ) -> Result<McpReply, SendError> {
        self.session.requests = self.session.requests.wrapping_add(1);
        let id = format!("\"{}-{}\"", self.id, self.session.requests);
        let meta = [
            r#""io.modelcontextprotocol/protocolVersion":""#,
            STATELESS_REVISION,
            r#"","io.modelcontextprotocol/clientCapabilities":{},"io.modelcontextprotocol/clientInfo":"#,
            CLIENT_INFO,
        ];
        let meta = (self.session.revision == Some(STATELESS_REVISION)).then(|| meta.concat());
        let meta = Vec::from_iter(meta.into_iter().chain(more_meta)).join(",");
        let opening =
            [r#"{"jsonrpc":"2.0","id":"#, &id, r#","method":""#, method, r#"","params":{"#];
        let body = [&opening, params, &[r#""_meta":{"#, &meta, "}}}"]].concat().concat();

        let headers = [headers, &[(METHOD_HEADER, method)]].concat();
        let mut response = self.post(body, &headers).await?;
        let session_id = response.header(SESSION_HEADER).filter(|id| id.len() <= SESSION_BYTES);
        let session_id = session_id.map(String::from);
        let status = response.status;
        let body = read_response_to(&id, &mut response).await?;
        response.finish().await;
        if method == "initialize" {
            self.session.id = session_id;
        }
        Ok(McpReply { status, body })
    }

    async fn post(
        &self,
        body: String,
        more_headers: &[(&str, &str)],
    ) -> Result<HttpResponse<'_>, SendError> {
        let accept = "application/json, text/event-stream";
        let usual = [("content-type", "application/json"), ("accept", accept)];
        let mut headers = [self.headers, &usual, more_headers].concat();
        headers.extend(self.session.revision.map(|revision| (REVISION_HEADER, revision)));
        headers.extend(self.session.id.as_deref().map(|id| (SESSION_HEADER, id)));
        let request =
            HttpRequest { method: "POST", target: self.path, headers: &headers, body: body.into() };
        self.client.send(self.endpoint, request, self.now, self.time_limit).await
    }
}

impl McpReply {
    /// The JSON of the response's `result`, if it is a response and has one.
    pub fn result(&self) -> Option<&str> {
        Some(RpcResponse::parse(&self.body)?.result?.get())
    }

    fn result_as<'a, T: Deserialize<'a>>(&'a self) -> Option<T> {
        object(self.result()?).ok()
    }
}

/// How a server took a request that another revision might still serve.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Attempt {
    Worked,
    Declined { status: u16 },
}

#[derive(Deserialize)]
struct RpcResponse<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

/// The result of `tools/list`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToolPage<'a> {
    #[serde(borrow)]
    tools: &'a RawValue,
    #[serde(borrow)]
    next_cursor: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct ListedTool<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
}

/// The result of `initialize`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Initialized {
    protocol_version: String,
}

impl<'a> RpcResponse<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        object(str::from_utf8(bytes).ok()?.trim_start()).ok()
    }

    fn answers(&self, id: &str) -> bool {
        self.id.map(RawValue::get) == Some(id) && self.result.or(self.error).is_some()
    }
}

impl<'a> ToolPage<'a> {
    fn tools(&self) -> Option<Vec<&'a RawValue>> {
        let json = Some(self.tools.get()).filter(|json| json.starts_with('['))?;
        Some(serde_json::from_str::<heapless::Vec<_, TOOLS>>(json).ok()?.to_vec())
    }
}

/// Reads the whole body, or the event that answers the request `id`. The client declares no
/// capabilities, so other events need no answer.
async fn read_response_to(id: &str, response: &mut HttpResponse<'_>) -> Result<Vec<u8>, BadReply> {
    let Some(mut events) = ResponseEvents::of(response, BODY_BYTES) else {
        return response.read(BODY_BYTES).await;
    };
    let answers = |event: &Vec<u8>| RpcResponse::parse(event).is_some_and(|it| it.answers(id));
    loop {
        let batch = events.next().await?;
        if batch.is_empty() {
            return Err(BadReply::Missing);
        }
        if let Some(answer) = batch.into_iter().find(answers) {
            return Ok(answer);
        }
    }
}
