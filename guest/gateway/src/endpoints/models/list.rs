//! `GET /v1/models`: lists the models that a cell may use, with the members of both OpenAI's list and Anthropic's.

use anchorite_mcp::Fault;
use hyper::Request;
use hyper::body::Incoming;

use crate::endpoints::auth::{authenticate_agent, check_live};
use crate::gateway::Gateway;
use crate::http::connection::ClientConnection;
use crate::http::response::{Response, json_response};

pub(super) async fn get(
    gateway: &Gateway,
    connection: &ClientConnection,
    request: Request<Incoming>,
) -> Result<Response, Fault> {
    let cell = authenticate_agent(gateway, connection, request.headers())?;
    // Its headers would keep hyper's read buffer alive during the wait for the broker.
    drop(request);
    check_live(gateway, cell).await?;
    connection.set_authenticated();

    let rules = &gateway.dispatcher.rules;
    let gate = gateway.dispatcher.gate();
    let names = rules.tools.iter().filter(|tool| rules.is_model(tool)).map(|it| &it.manifest.name);
    let allowed = names.filter(|name| gate.cell(cell).is_some_and(|cell| cell.allows(name)));
    let models = allowed.map(|name| {
        format!(r#"{{"id":"{name}","object":"model","created":0,"owned_by":"anchorite","type":"model","display_name":"{name}","created_at":"1970-01-01T00:00:00Z"}}"#)
    });
    let models = Vec::from_iter(models).join(",");
    Ok(json_response(200, format!(r#"{{"object":"list","data":[{models}],"has_more":false}}"#)))
}
