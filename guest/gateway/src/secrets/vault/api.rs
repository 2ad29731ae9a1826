//! Makes one request to Vault's HTTP API, at whichever node of its cluster can answer.

use std::time::Duration;

use anchorite_dispatch::engine::Unavailable;
use anchorite_egress::{Client, HttpRequest, SendError};
use anchorite_machine::Runtime;
use anchorite_wire::Time;
use anchorite_wire::policy::{Endpoint, Vault};
use anchorite_wire::secrets::{CREDENTIAL_BYTES, Credential};
use serde_json::Value;

const TIME_LIMIT: Duration = Duration::from_secs(20);
/// The largest reply.
const REPLY_BYTES: usize = 64 << 10;
/// The pauses before each further try, in milliseconds. A node answers 412 until it has caught up with a
/// write, such as the login just before, and standbys can redirect to each other during an election.
const PAUSES: [u64; 6] = [0, 100, 250, 500, 1000, 2000];

/// Why Vault gave no secret. Agents read its words, so it has none of Vault's own.
#[derive(Debug, thiserror::Error)]
pub(crate) enum VaultError {
    #[error(transparent)]
    Send(#[from] SendError),
    #[error(
        "it answered {status} to {request}; compare its role and policy with `anchorite broker vault`"
    )]
    Forbidden { status: u16, request: String },
    #[error("it answered {status} to {request}")]
    Failed { status: u16, request: String },
    #[error(
        "it redirected {request} to a server that the project does not allow; list each node's `api_addr` under `nodes` in [vault]"
    )]
    UnknownNode { request: String },
    #[error("it answered 200 to {request}, but not in JSON")]
    NotJson { request: String },
    #[error("{0}")]
    BrokerUnavailable(Unavailable),
    #[error("the broker gave no JWT")]
    NoJwt,
    #[error("its login gave no token")]
    NoToken,
    #[error("{path} has no text of at most {CREDENTIAL_BYTES} bytes in the field \"{field}\"")]
    NoField { path: String, field: String },
}

/// A request to Vault.
pub(crate) struct VaultRequest<'a> {
    pub method: &'a str,
    /// The path below `/v1/`.
    pub path: &'a str,
    pub body: Option<Value>,
    /// There is none before the login.
    pub token: Option<Credential>,
}

impl VaultRequest<'_> {
    /// Sends the request, and returns the reply's JSON. Vault's certificate is judged at `now`.
    pub(crate) async fn send(
        self,
        runtime: &dyn Runtime,
        client: &Client,
        vault: &Vault,
        now: Time,
    ) -> Result<Value, VaultError> {
        let Self { method, path, body, token } = self;
        let token = token.as_ref().and_then(|Credential(token)| str::from_utf8(token).ok());
        let mut headers = Vec::from_iter(token.map(|token| ("x-vault-token", token)));
        headers.extend(vault.namespace.as_deref().map(|name| ("x-vault-namespace", name)));
        let target = format!("/v1/{path}");
        let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        let request = format!("{method} {target}");

        let mut node = &vault.endpoint;
        let mut pauses = PAUSES.into_iter();
        loop {
            let http =
                HttpRequest { method, target: &target, headers: &headers, body: body.clone() };
            let mut response = client.send(node, http, now, TIME_LIMIT).await?;
            // As a credential, the reply is wiped when it is dropped.
            let reply = Credential(response.read(REPLY_BYTES).await.map_err(SendError::from)?);
            let status = response.status;
            match status {
                200 => {
                    return serde_json::from_slice(&reply.0)
                        .map_err(|_| VaultError::NotJson { request });
                }
                400 | 403 => return Err(VaultError::Forbidden { status, request }),
                412 => {}
                // Only the server is taken from a redirect, so it cannot change what is asked.
                307 | 308 => {
                    let location = response.header("location").unwrap_or_default();
                    let named = vault.endpoints().find(|node| is_at(location, node));
                    node = named
                        .ok_or_else(|| VaultError::UnknownNode { request: request.clone() })?;
                }
                _ => return Err(VaultError::Failed { status, request }),
            }
            drop(response);
            let Some(pause) = pauses.next() else {
                return Err(VaultError::Failed { status, request });
            };
            runtime.sleep(Duration::from_millis(pause)).await;
        }
    }
}

/// Whether `url` is an HTTPS one on `node`.
fn is_at(url: &str, node: &Endpoint) -> bool {
    let url = url.to_ascii_lowercase();
    let server = url.strip_prefix("https://").and_then(|rest| rest.split('/').next());
    server.is_some_and(|server| {
        server == node.to_string() || (node.port == 443 && server == node.host)
    })
}

/// Moves a string out of a reply, so that no copy of it is left there.
pub(crate) fn take_credential(value: &mut Value) -> Option<Credential> {
    match value.take() {
        Value::String(text) if text.len() <= CREDENTIAL_BYTES => Some(Credential(text.into())),
        _ => None,
    }
}
