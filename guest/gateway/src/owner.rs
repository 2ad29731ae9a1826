//! `POST /owner`: a principal's request, and its reply or refusal, in postcard.

use anchorite_mcp::Fault;
use anchorite_wire::fixed::Id;
use anchorite_wire::keys::PublicKey;
use anchorite_wire::owner::{self, authenticate};
use hyper::Request;
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, HeaderMap};

use crate::Gateway;
use crate::body::{self, Chunk};
use crate::connections::Connection;
use crate::routes::{Response, header, reply, unavailable};

/// The limit on a request that carries no value. Short names take many times their length once decoded.
const REQUEST_BYTES: usize = 128 << 10;

pub async fn post(
    gateway: &Gateway,
    connection: &Connection,
    request: Request<Incoming>,
) -> Result<Response, Fault> {
    let key = principal(gateway, connection, request.headers())?;
    let lease =
        body::lease(gateway, &gateway.owner_memory, Id::default(), gateway.plan.owner()).await?;
    let mut body = body::read(connection, request.into_body(), lease).await?;
    let (collection, key_name, value) = Default::default();
    let put = anchorite_wire::encode(&owner::Request::Put { collection, key: key_name, value });
    if body.bytes.len() > REQUEST_BYTES && body.bytes.first() != put.first() {
        return Err(Fault::http(413, format!("this request may have {REQUEST_BYTES} bytes")));
    }
    let request = anchorite_wire::decode(&std::mem::take(&mut body.bytes)).map_err(|_| {
        Fault::http(
            400,
            "the request is malformed; use the anchorite command that built this image",
        )
    })?;
    let answer = gateway.dispatcher.serve(&key, request).await.map_err(unavailable)?;
    let mut answer = anchorite_wire::encode(&answer.map_err(|refusal| refusal.message));
    answer.shrink_to_fit();
    Ok(reply(200, "application/octet-stream", vec![Chunk::new(answer, body.take_lease())]))
}

/// The key of the principal who signed this connection.
pub fn principal(
    gateway: &Gateway,
    connection: &Connection,
    headers: &HeaderMap,
) -> Result<PublicKey, Fault> {
    let known = |key: &_| gateway.dispatcher.rules.principals.contains_key(key);
    let key = header(headers, AUTHORIZATION)
        .and_then(|shown| authenticate(shown, &connection.exporter.get(), known))
        .ok_or_else(|| Fault::http(401, "this key is not one of the image's principals"))?;
    connection.known.set(true);
    Ok(key)
}
