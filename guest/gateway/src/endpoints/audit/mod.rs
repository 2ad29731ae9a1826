//! `POST /audit`: streams the log from the broker to a principal, less what is above their clearance.

mod extraction;
mod outbox;

use std::rc::Rc;

use anchorite_audit::extract::AuditRequest;
use anchorite_audit::query::Query;
use anchorite_machine::cancel_on;
use anchorite_mcp::Fault;
use anchorite_wire::owner;
use hyper::Request;
use hyper::body::Incoming;

use self::extraction::Extraction;
use super::auth::authenticate_principal;
use super::owner::malformed;
use crate::gateway::Gateway;
use crate::http::connection::ClientConnection;
use crate::http::incoming::{BodyLimit, read_body};
use crate::http::response::{BINARY, Response, response, unavailable};
use crate::memory::SMALL_BODY;

pub(crate) async fn post(
    gateway: &Rc<Gateway>,
    connection: &ClientConnection,
    request: Request<Incoming>,
) -> Result<Response, Fault> {
    let from = authenticate_principal(gateway, connection, request.headers())?;
    // The gate decides who may audit. Asking it also gets the broker's time, and shows that this VM is
    // not fenced.
    let ask_gate = async |request| {
        let ruling = gateway.dispatcher.serve(&from, request).await.map_err(unavailable)?;
        ruling.map_err(|refusal| Fault::http(403, refusal.message))
    };
    ask_gate(owner::Request::Audit).await?;
    if BodyLimit::USUAL.most_of(request.body())? > SMALL_BODY {
        return Err(malformed());
    }
    let body = read_body(connection, request.into_body(), BodyLimit::USUAL).await?;
    let ask = anchorite_wire::decode(&body).map_err(|_| malformed())?;
    if matches!(ask, AuditRequest::Export(Query { contents: true, .. })) {
        ask_gate(owner::Request::Contents).await?;
    }

    let gateway = gateway.clone();
    let body = outbox::stream(gateway.audit_memory.clone(), move |outbox| {
        Box::pin(async move {
            let principal = gateway.dispatcher.gate().acting_for(&from, &owner::Request::Audit);
            if let Ok(principal) = &principal {
                let answer = Extraction { gateway: &gateway, principal, outbox }.answer(ask);
                cancel_on(gateway.dispatcher.until_barred(&from), answer).await;
            }
        })
    });
    Ok(response(200, BINARY, body))
}
