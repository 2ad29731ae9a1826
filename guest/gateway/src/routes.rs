//! Sends each HTTP request to its endpoint.

use std::rc::Rc;

use anchorite_mcp::Fault;
use anchorite_mcp::models::LIST_PATH;
use anchorite_wire::dialect::Dialect;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, StatusCode};

use crate::endpoints::{attestation, audit, lease, mcp, models, owner, vitals};
use crate::gateway::Gateway;
use crate::http::connection::{Activity, ClientConnection};
use crate::http::response::{Response, json_response};

/// Answers one request. Each endpoint authenticates its own callers.
pub(crate) async fn respond(
    gateway: &Rc<Gateway>,
    connection: &Rc<ClientConnection>,
    request: Request<Incoming>,
) -> Response {
    connection.begin(Activity::Working);
    let allowed = method_of(request.uri().path());
    let answer = match (request.method(), request.uri().path()) {
        _ if request.headers().contains_key(header::ORIGIN) => {
            Err(Fault::http(403, "web pages may not call this server"))
        }
        (&Method::POST, "/mcp") => mcp::post(gateway, connection, request).await,
        // This future is boxed, so that its size is not added to that of every MCP request.
        (_, path) if path.starts_with("/v1/") => {
            Ok(Box::pin(models::respond(gateway, connection, request, allowed)).await)
        }
        (&Method::POST, "/owner") => owner::post(gateway, connection, request).await,
        (&Method::POST, "/audit") => audit::post(gateway, connection, request).await,
        (&Method::GET, "/vitals") => vitals::get(gateway, connection, request.headers()),
        (&Method::GET, "/attestation") => {
            attestation::get(gateway, connection, request.uri().query()).await
        }
        (&Method::GET, "/lease") => Ok(lease::get(gateway, connection).await),
        _ => Err(match allowed {
            Some(allowed) => Fault::http(405, format!("this path takes {allowed} only")),
            None => Fault::http(404, "the MCP endpoint is /mcp"),
        }),
    };
    let mut response =
        answer.unwrap_or_else(|fault| json_response(fault.status, fault.to_json(None)));
    let required_header = match response.status() {
        StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
        StatusCode::METHOD_NOT_ALLOWED => allowed.map(|allowed| (header::ALLOW, allowed)),
        _ => None,
    };
    if let Some((name, value)) = required_header {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response.body_mut().send_on(connection);
    response
}

/// The one method that a path takes, if every boot serves that path.
fn method_of(path: &str) -> Option<&'static str> {
    match path {
        "/attestation" | "/lease" | LIST_PATH => Some("GET"),
        "/mcp" | "/owner" | "/audit" => Some("POST"),
        _ => Dialect::at(path).map(|_| "POST"),
    }
}
