//! Streamable HTTP, as far as tools need it: every request gets one JSON reply.

use std::convert::Infallible;
use std::sync::Arc;

use anchorite_client::accept;
use anchorite_mcp::{
    Fault, HANDSHAKE_REVISIONS, REVISION_HEADER, SESSION_HEADER, STATELESS_REVISION, negotiate,
};
use anchorite_tls::HttpIo;
use anchorite_wire::keys::same_secret;
use bytes::Bytes;
use http_body_util::{BodyExt as _, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{ALLOW, AUTHORIZATION, CONTENT_TYPE, HeaderMap, ORIGIN, WWW_AUTHENTICATE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio_rustls::TlsAcceptor;

use crate::message::{MESSAGE_BYTES, Message, no_such_method, response};
use crate::server::implementation;
use crate::{Error, Sessions};

/// The path of the endpoint.
pub const PATH: &str = "/mcp";

type Response = hyper::Response<Full<Bytes>>;

/// Serves whoever shows `token` as a bearer.
pub async fn serve(
    listener: TcpListener,
    tls: rustls::ServerConfig,
    token: String,
    sessions: Arc<Sessions>,
) -> Infallible {
    let acceptor = TlsAcceptor::from(Arc::new(tls));
    let token = Arc::<str>::from(token);
    let accepting = accept::serve(listener, |stream| {
        let handshake = acceptor.accept(stream);
        let (token, sessions) = (token.clone(), sessions.clone());
        async move {
            let Ok(stream) = handshake.await else { return };
            let known = Arc::new(Notify::new());
            let shown = known.clone();
            let service = service_fn(move |request: Request<Incoming>| {
                let admitted = admit(request.headers(), &token).inspect(|()| shown.notify_one());
                let sessions = sessions.clone();
                async move {
                    let outcome = async {
                        admitted?;
                        respond(&sessions, request).await
                    }
                    .await;
                    Ok::<_, Infallible>(outcome.unwrap_or_else(|fault| refuse(&fault, None)))
                }
            });
            let mut connection =
                Box::pin(http1::Builder::new().serve_connection(HttpIo(stream), service));
            // Strangers' connections are limited in number and in time. With the token, one may stay.
            tokio::select! {
                _ = &mut connection => {}
                () = known.notified() => drop(tokio::spawn(connection)),
            }
        }
    });
    tokio::select! {
        never = accepting => never,
        never = sessions.expire() => never,
    }
}

fn admit(headers: &HeaderMap, token: &str) -> Result<(), Fault> {
    let shown = header(headers, AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
    let is_known = shown.is_some_and(|(scheme, shown)| {
        scheme.eq_ignore_ascii_case("bearer")
            && same_secret(shown.trim().as_bytes(), token.as_bytes())
    });
    if !is_known {
        return Err(Fault::http(401, "this needs the token that `anchorite front` made"));
    } else if headers.contains_key(ORIGIN) {
        return Err(Fault::http(403, "web pages are not served"));
    }
    Ok(())
}

async fn respond(sessions: &Sessions, request: Request<Incoming>) -> Result<Response, Fault> {
    let (head, body) = request.into_parts();
    if head.uri.path() != PATH {
        return Err(Fault::http(404, format!("the path is {PATH}")));
    } else if head.method == Method::DELETE {
        sessions.end(session(sessions, &head.headers)?);
        return Ok(reply(204, None, String::new()));
    } else if head.method != Method::POST {
        return Err(Fault::http(405, "use POST"));
    }
    let too_large = |_| Fault::http(413, format!("a request has at most {MESSAGE_BYTES} bytes"));
    let body = Limited::new(body, MESSAGE_BYTES).collect().await.map_err(too_large)?.to_bytes();
    let message = str::from_utf8(&body).ok().and_then(Message::parse);
    let message =
        message.ok_or_else(|| Fault::http(400, "the body is not one JSON-RPC message"))?;
    let outcome = answer(sessions, &head.headers, &message).await;
    Ok(outcome.unwrap_or_else(|fault| refuse(&fault, message.id.as_deref())))
}

async fn answer(
    sessions: &Sessions,
    headers: &HeaderMap,
    message: &Message,
) -> Result<Response, Fault> {
    let params = message.params.as_deref().map_or("{}", RawValue::get);
    let request = message.id.as_deref().zip(message.method.as_deref());
    if let Some((id, "initialize")) = request {
        let offer: Value = serde_json::from_str(params).unwrap_or_default();
        let result = json!({
            "protocolVersion": negotiate(offer["protocolVersion"].as_str()),
            "capabilities": { "tools": {} },
            "serverInfo": implementation(),
        });
        return Ok(reply(200, Some(&sessions.begin()?), response(id, &Ok(result.to_string()))));
    }
    // With no session, nothing would tell one cell from another. This sends a client to the handshake.
    if header(headers, REVISION_HEADER) == Some(STATELESS_REVISION) {
        let data =
            Some(json!({ "supported": HANDSHAKE_REVISIONS, "requested": STATELESS_REVISION }));
        let fault = Fault::new(400, Fault::UNSUPPORTED_VERSION, "this server needs a session");
        return Err(Fault { data, ..fault });
    }
    let session = session(sessions, headers)?;
    let Some((id, method)) = request else { return Ok(reply(202, None, String::new())) };
    let answer = match method {
        "ping" => Ok("{}".into()),
        "tools/list" | "tools/call" => sessions.request(session, method, params).await?,
        _ => no_such_method(),
    };
    Ok(reply(200, None, response(id, &answer)))
}

/// The id of the open session that a request names.
fn session<'a>(sessions: &Sessions, headers: &'a HeaderMap) -> Result<&'a str, Fault> {
    let missing =
        || Fault::http(400, format!("begin with initialize, and send its {SESSION_HEADER}"));
    let id = header(headers, SESSION_HEADER).ok_or_else(missing)?;
    sessions.touch(id)?;
    Ok(id)
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn refuse(fault: &Fault, id: Option<&RawValue>) -> Response {
    reply(fault.status, None, fault.to_json(id))
}

fn reply(status: u16, session: Option<&str>, body: String) -> Response {
    let mut response = hyper::Response::builder().status(status);
    let headers = [
        (CONTENT_TYPE.as_str(), (!body.is_empty()).then_some("application/json")),
        (SESSION_HEADER, session),
        (WWW_AUTHENTICATE.as_str(), (status == 401).then_some("Bearer")),
        (ALLOW.as_str(), (status == 405).then_some("POST, DELETE")),
    ];
    for (name, value) in headers {
        if let Some(value) = value {
            response = response.header(name, value);
        }
    }
    response.body(body.into()).expect("the status and the headers are valid")
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::NoSession => Self::http(404, error.to_string()),
            Error::Busy(_) => Self::http(503, error.to_string()),
            // The session is sound, and its next request starts the server again.
            _ => Self::new(200, Self::INTERNAL, error.to_string()),
        }
    }
}
