//! The proxy on loopback HTTP: MCP, and the models' routes.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use anchorite_mcp::models::{BETA_HEADER, LIST_PATH, VERSION_HEADER, error_json, unknown_route};
use anchorite_mcp::sse::SseItem;
use anchorite_mcp::{
    BODY_BYTES, Fault, METHOD_HEADER, MIRROR_HEADERS, NAME_HEADER, SESSION_HEADER,
};
use anchorite_wire::dialect::Dialect;
use anchorite_wire::limits::MODEL_BYTES;
use anchorite_wire::name::RESULT_TOOL;
use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue, TRANSFER_ENCODING};
use hyper::{Method, Request, Response};

use super::awaited::Awaited;
use super::body::read_body;
use super::completions::Completion;
use super::fault::fault;
use super::loopback::{Loopback, refuse_with};
use super::relayed::{ErrorForm, Relayed};
use super::tasks::Translation;
use crate::channel::collect;
use crate::events::{EventStream, StreamCause};
use crate::{Agent, Error, events, pending};

const MCP: &str = "/mcp";

type Answer = Response<Either<Full<Bytes>, Relayed>>;

/// Serves one cell's agent on a loopback address.
pub struct HttpProxy {
    agent: Agent,
    server: Loopback,
}

impl HttpProxy {
    /// Listens at `address`, which must be a loopback one.
    pub async fn bind(agent: Agent, address: SocketAddr) -> Result<Self, Error> {
        Ok(Self { agent, server: Loopback::bind(address).await? })
    }

    /// The URL for an MCP client.
    pub fn url(&self) -> String {
        self.server.url() + MCP
    }

    /// The base URL for an OpenAI client.
    pub fn openai_url(&self) -> String {
        self.server.url() + "/v1"
    }

    /// The base URL for an Anthropic client.
    pub fn anthropic_url(&self) -> String {
        self.server.url()
    }

    /// Serves until the future is dropped.
    pub async fn serve(self) -> Infallible {
        let agent = Arc::new(self.agent);
        self.server.serve(move |path, request| answer(agent.clone(), path, request)).await
    }
}

/// On the models' routes, the proxy's own errors are in the form of the route's dialect.
async fn answer(
    agent: Arc<Agent>,
    path: String,
    request: Request<Incoming>,
) -> Result<Answer, Fault> {
    match pass_on(agent, &path, request).await {
        Err(Fault { status, message, .. }) if path.starts_with("/v1/") => {
            let error = error_json(Dialect::at(&path).unwrap_or_default(), status, &message);
            Ok(refuse_with(status, error).map(Either::Left))
        }
        answer => answer,
    }
}

async fn pass_on(
    agent: Arc<Agent>,
    path: &str,
    request: Request<Incoming>,
) -> Result<Answer, Fault> {
    let (request, body) = request.into_parts();
    let mut known = [MCP, LIST_PATH].into_iter().chain(Dialect::ALL.map(Dialect::path));
    let path =
        known.find(|known| *known == path).ok_or_else(|| match path.strip_prefix("/v1") {
            Some(rest) if rest.starts_with('/') && Dialect::at(rest).is_none() => unknown_route(),
            _ => Fault::http(404, "use a URL that `anchorite connect --listen` printed"),
        })?;
    let method = if path == LIST_PATH { Method::GET } else { Method::POST };
    if request.method != method {
        return Err(Fault::http(405, format!("this path takes {method} only")));
    }
    let body = read_body(body, if path == MCP { BODY_BYTES } else { MODEL_BYTES }).await?;
    let names = MIRROR_HEADERS.into_iter().chain([SESSION_HEADER, "accept", "idempotency-key"]);
    let mut headers: HeaderMap = names
        .map(HeaderName::from_static)
        .filter_map(|name| Some((name.clone(), request.headers.get(name)?.clone())))
        .collect();
    for name in [VERSION_HEADER, BETA_HEADER] {
        for value in request.headers.get_all(name) {
            headers.append(name, value.clone());
        }
    }
    forward(agent, method, path, headers, body).await.map_err(|error| fault(&error))
}

async fn forward(
    agent: Arc<Agent>,
    method: Method,
    path: &'static str,
    mut headers: HeaderMap,
    mut request: Bytes,
) -> Result<Answer, Error> {
    let translation = if path == MCP { Translation::of(&mut request) } else { Translation::None };
    if translation.replaces_request() {
        headers.insert(METHOD_HEADER, HeaderValue::from_static("tools/call"));
        headers.insert(NAME_HEADER, HeaderValue::from_static(RESULT_TOOL));
    }
    // Yielding lets the request leave first, so that it is parsed here while the VM works on it.
    let read = async {
        tokio::task::yield_now().await;
        (path == MCP).then(|| Awaited::of(&request))
    };
    let (sent, awaited) = tokio::join!(agent.send(method, path, headers, request.clone()), read);
    let (response, audit_key) = sent?;
    let (mut head, body) = response.into_parts();
    head.headers.remove(TRANSFER_ENCODING);
    if !events::is_stream(&head.headers) {
        let mut body = collect(body).await?;
        if let Some(mut awaited) = awaited.filter(|_| !body.is_empty()) {
            awaited.check(&agent, &audit_key, &body)?;
            if let Some(translated) = translation.reply(&body) {
                head.headers.remove(CONTENT_LENGTH);
                body = translated.into();
            }
        } else if let Some(dialect) = Dialect::at(path) {
            Completion::of(dialect, request, audit_key).check_whole(&agent, &head, &body)?;
        }
        return Ok(Response::from_parts(head, Either::Left(body.into())));
    }
    // An error may take the place of the stream's end.
    head.headers.remove(CONTENT_LENGTH);
    let relayed = if let Some(mut awaited) = awaited {
        let id = awaited.id().map(ToOwned::to_owned);
        let events = EventStream::new(body, StreamCause::Approval(pending::handle(&head.headers)));
        Relayed::new(events, ErrorForm::Rpc(id), move |item| {
            let SseItem::Data(message) = item else { return Ok(()) };
            awaited.check(&agent, &audit_key, message)?;
            if let Some(translated) = translation.reply(message) {
                *message = translated;
            }
            Ok(())
        })
    } else {
        let dialect = Dialect::at(path).unwrap_or_default();
        let mut completion = Completion::of(dialect, request, audit_key);
        let events = EventStream::new(body, StreamCause::Completion);
        Relayed::new(events, ErrorForm::Model(dialect), move |item| {
            completion.check_item(&agent, item)
        })
    };
    Ok(Response::from_parts(head, Either::Right(relayed)))
}
