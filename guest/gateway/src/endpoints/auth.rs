//! Finds out which cell or principal has sent a request. No body is read before that.

use anchorite_audit::record::Rule;
use anchorite_dispatch::gate::Requester;
use anchorite_dispatch::memory::MemoryLease;
use anchorite_dispatch::refusal::Refusal;
use anchorite_mcp::Fault;
use anchorite_wire::fixed::Id;
use anchorite_wire::keys::Signed;
use anchorite_wire::owner::{self, Status};
use anchorite_wire::person::{self, Certificate};
use anchorite_wire::policy::Tee;
use anchorite_wire::virtual_key::KeyProof;
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, HeaderMap};

use crate::gateway::Gateway;
use crate::http::connection::ClientConnection;
use crate::http::incoming::{BodyLimit, header, read_body, reserve};
use crate::http::response::unavailable;

/// The most of a header's value that is kept. No valid value is longer.
pub(crate) const HEADER_BYTES: usize = 512;
/// The same for a certificate.
const CERTIFICATE_BYTES: usize = 3 << 10;

/// The body of an agent's request, and the memory that was reserved for it.
pub(crate) struct AgentBody {
    pub bytes: Vec<u8>,
    pub lease: Option<MemoryLease>,
}

/// The principal who has signed this connection. Whether they are still one is checked again when they are
/// served, after a fresh word from the broker.
pub(crate) fn authenticate_principal(
    gateway: &Gateway,
    connection: &ClientConnection,
    headers: &HeaderMap,
) -> Result<Requester, Fault> {
    let gate = gateway.dispatcher.gate();
    let rules = &gateway.dispatcher.rules;
    // An image with no roles spends nothing on a certificate.
    let certificate = headers.get(person::HEADER).filter(|_| !rules.roles.is_empty());
    let may_be_principal = |key: &_| certificate.is_some() || rules.principals.contains_key(key);
    let key = header(headers, AUTHORIZATION)
        .and_then(|shown| owner::authenticate(shown, &connection.exporter.get(), may_be_principal))
        .ok_or_else(|| match headers.contains_key(person::HEADER) && rules.roles.is_empty() {
            true => Fault::http(401, "this image declares no roles, so nobody can sign in to it"),
            false => Fault::http(401, "this key is not one of the image's principals"),
        })?;
    let refused = |refusal: Refusal| Fault::http(401, refusal.message);
    let requester = match certificate {
        None => Requester::from(&key),
        Some(shown) => {
            let shown = shown.to_str().ok().filter(|shown| shown.len() <= CERTIFICATE_BYTES);
            let signed = (shown.and_then(Signed::<Certificate>::from_header))
                .ok_or_else(|| Fault::http(401, "this is not a certificate"))?;
            gate.certify(key, signed).map_err(refused)?
        }
    };
    gate.identify(&requester).map_err(refused)?;
    connection.set_authenticated();
    Ok(requester)
}

/// The cell whose virtual key the request proves. The cell may have ended.
pub(crate) fn authenticate_agent(
    gateway: &Gateway,
    connection: &ClientConnection,
    headers: &HeaderMap,
) -> Result<Id, Fault> {
    let refuse = |reason| Fault::http(401, reason);
    let shown = headers
        .get(AUTHORIZATION)
        .ok_or_else(|| refuse("send a cell's virtual key in the Authorization header"))?;
    if let Some(cell) = connection.cell_opened_by(shown) {
        return Ok(cell);
    }
    let proof = shown
        .to_str()
        .ok()
        .filter(|shown| shown.len() <= HEADER_BYTES)
        .and_then(KeyProof::parse)
        .ok_or_else(|| refuse("this is not a virtual key"))?;
    // A client that sends a bearer key has checked no evidence, so it could have sent it to the host.
    if gateway.tee != Tee::None && matches!(proof, KeyProof::Bearer(_)) {
        return Err(refuse("only a test boot takes bearer keys; use `anchorite connect`"));
    }
    let gate = gateway.dispatcher.gate();
    let (cell, _) = gate
        .cell_of(proof.id())
        .filter(|(_, cell)| proof.proves(&cell.grant.secret, &connection.exporter.get()))
        .ok_or_else(|| refuse("no cell has this virtual key"))?;
    connection.remember_login(shown, cell);
    Ok(cell)
}

/// Reserves memory for a body from the agent of `cell` and reads it, unless the cell has ended.
pub(crate) async fn receive_from_agent(
    gateway: &Gateway,
    connection: &ClientConnection,
    cell: Id,
    body: Incoming,
    limit: BodyLimit,
) -> Result<AgentBody, Fault> {
    // A cell's end is told only once it is durable, which `check_live` waits for.
    if gateway.dispatcher.gate().cell(cell).is_none_or(|cell| cell.status.has_ended()) {
        check_live(gateway, cell).await?;
    }
    connection.set_authenticated();
    let most = limit.most_of(&body)?;
    let mut lease = reserve(&*gateway.machine, &gateway.agent_memory, cell, most).await?;
    let bytes = read_body(connection, body, limit).await?;
    // A body that declared no length has had room for the longest.
    lease.iter_mut().for_each(|lease| lease.shrink(bytes.capacity()));
    Ok(AgentBody { bytes, lease })
}

/// Checks by the broker's time that `cell` has not ended. The broker's answer also shows that this VM is
/// not fenced.
pub(crate) async fn check_live(gateway: &Gateway, cell: Id) -> Result<(), Fault> {
    match gateway.dispatcher.status(cell).await.map_err(unavailable)? {
        Status::Active | Status::Paused => Ok(()),
        ended => Err(Fault::http(
            401,
            format!(
                "this key's cell is {ended}, and never comes back\n  help: a person can make a new cell"
            ),
        )),
    }
}

/// The error for a call that the gate would not open. Such a call has no record, and so no receipt.
pub(crate) fn not_opened(refusal: Refusal) -> Fault {
    Fault::http(if refusal.rule == Rule::Limit { 429 } else { 401 }, refusal.message)
}
