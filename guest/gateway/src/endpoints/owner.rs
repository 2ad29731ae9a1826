//! `POST /owner`: a principal's request, and its reply or refusal, in postcard.

use anchorite_mcp::Fault;
use anchorite_wire::fixed::Id;
use anchorite_wire::owner;
use hyper::Request;
use hyper::body::Incoming;

use super::auth::authenticate_principal;
use crate::gateway::Gateway;
use crate::http::connection::ClientConnection;
use crate::http::incoming::{BodyLimit, read_body, reserve};
use crate::http::outgoing::Chunk;
use crate::http::response::{BINARY, Response, response, unavailable};

/// The limit on any request that holds no values. A list of short names takes many times its length once decoded.
const REQUEST_BYTES: usize = 128 << 10;

pub(crate) async fn post(
    gateway: &Gateway,
    connection: &ClientConnection,
    request: Request<Incoming>,
) -> Result<Response, Fault> {
    let from = authenticate_principal(gateway, connection, request.headers())?;
    // This takes the whole pool, so principals are served one at a time.
    let all = gateway.plan.owner();
    let lease = reserve(&*gateway.machine, &gateway.owner_memory, Id::default(), all).await?;
    let request = decode(read_body(connection, request.into_body(), BodyLimit::USUAL).await?)?;
    let answer = gateway.dispatcher.serve(&from, request).await.map_err(unavailable)?;
    let mut answer = anchorite_wire::encode(&answer.map_err(|refusal| refusal.message));
    answer.shrink_to_fit();
    Ok(response(200, BINARY, vec![Chunk::leased(answer, lease)]))
}

/// The error for a principal's request that does not decode.
pub(crate) fn malformed() -> Fault {
    Fault::http(400, "the request is malformed; use the anchorite command that built this image")
}

/// Takes the body, so that it is freed before the request is served.
fn decode(body: Vec<u8>) -> Result<owner::Request, Fault> {
    if body.len() > REQUEST_BYTES && !holds_values(&body) {
        return Err(Fault::http(413, format!("this request may have {REQUEST_BYTES} bytes")));
    }
    anchorite_wire::decode(&body).map_err(|_| malformed())
}

/// Tells without decoding it whether a request holds values. In postcard the first byte names the variant.
fn holds_values(body: &[u8]) -> bool {
    let put = owner::Request::Put {
        collection: String::new(),
        key: String::new(),
        value: Default::default(),
    };
    let part = owner::Request::ImportPart { import: Id::default(), objects: Default::default() };
    [put, part].iter().any(|request| body.first() == anchorite_wire::encode(request).first())
}
