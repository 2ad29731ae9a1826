//! The routes under `/v1`, as OpenAI's and Anthropic's clients expect them.

mod call;
mod list;
mod replies;

use std::rc::Rc;

use anchorite_mcp::Fault;
use anchorite_mcp::models::{KEY_HEADER, LIST_PATH, unknown_route};
use anchorite_wire::dialect::Dialect;
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use hyper::{Method, Request};

use self::replies::fault_response;
use crate::gateway::Gateway;
use crate::http::connection::ClientConnection;
use crate::http::response::Response;

/// Answers a request for any path under `/v1`. `allowed` is the method that the path takes.
pub(crate) async fn respond(
    gateway: &Rc<Gateway>,
    connection: &Rc<ClientConnection>,
    mut request: Request<Incoming>,
    allowed: Option<&str>,
) -> Response {
    take_key_as_bearer(request.headers_mut());
    let dialect = Dialect::at(request.uri().path());
    let answer = match (request.method(), dialect, allowed) {
        (&Method::POST, Some(dialect), _) => {
            call::post(gateway, connection, dialect, request).await
        }
        (&Method::GET, None, _) if request.uri().path() == LIST_PATH => {
            list::get(gateway, connection, request).await
        }
        (_, _, Some(allowed)) => Err(Fault::http(405, format!("this path takes {allowed} only"))),
        (_, _, None) => Err(unknown_route()),
    };
    answer.unwrap_or_else(|fault| fault_response(dialect.unwrap_or_default(), &fault))
}

/// Anthropic's clients send their key in a header of its own.
fn take_key_as_bearer(headers: &mut HeaderMap) {
    let bearer =
        |key: &HeaderValue| HeaderValue::from_bytes(&[b"Bearer ", key.as_bytes()].concat());
    if !headers.contains_key(AUTHORIZATION)
        && let Some(Ok(value)) = headers.get(KEY_HEADER).map(bearer)
    {
        headers.insert(AUTHORIZATION, value);
    }
}
