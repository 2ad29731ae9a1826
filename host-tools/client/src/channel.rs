//! One connection to a VM that has proved who it is.

mod lease;

use std::time::Duration;

use anchorite_measurement::evidence::{self, Accepted, Checks, Refused};
use anchorite_measurement::pins::Pins;
use anchorite_tls::{HttpIo, Session};
use anchorite_wire::Time;
use anchorite_wire::attestation::{Attestation, Binding, Boot, Role};
use anchorite_wire::fixed::{Digest, Id};
use anchorite_wire::keys::PublicKey;
use anchorite_wire::text::quoted;
use bytes::Bytes;
use http_body_util::{BodyExt as _, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{HOST, HeaderMap, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Uri};
use tokio::io::BufReader;
use tokio::net::TcpStream;

use self::lease::{Lease, LeaseError};
use crate::Error;

/// How long the VM has to prove itself.
const PATIENCE: Duration = Duration::from_secs(30);
/// The limit on what a peer may send before it is verified.
const EVIDENCE_BYTES: usize = 1 << 20;

/// Where a VM is, and what it must be.
#[derive(Clone)]
pub struct Endpoint {
    pub url: String,
    pub pins: Pins,
}

pub struct Channel {
    sender: SendRequest<Full<Bytes>>,
    binding: Binding,
    accepted: Accepted,
    boot: Boot,
    broker: PublicKey,
    lease: Lease,
    document: Bytes,
}

impl Channel {
    /// `virtual_key` is the id of the key that will be used, for the evidence to commit to.
    pub async fn open(endpoint: &Endpoint, virtual_key: Option<Id>) -> Result<Self, Error> {
        Self::examine(endpoint, virtual_key).await?.map_err(|refused| match refused.unreachable {
            true => Error::Unreachable(format!("the VM's evidence cannot be checked: {refused}")),
            false => Error::Unverified(refused.to_string()),
        })
    }

    /// Like [`Self::open`], for a caller that shows each check of a VM that fails one.
    pub async fn examine(
        endpoint: &Endpoint,
        virtual_key: Option<Id>,
    ) -> Result<Result<Self, Refused>, Error> {
        let address = address(&endpoint.url)?;
        crate::processor::check()?;
        let unreachable = |cause: &dyn std::fmt::Display| {
            Error::Unreachable(format!("cannot reach {}: {cause}", endpoint.url))
        };
        let nonce = crate::random()?;
        let ask = async {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            // rustls would ask for 4 KiB at a time.
            let stream = BufReader::with_capacity(64 << 10, stream);
            let (stream, session) = anchorite_tls::connect(stream).await?;
            let (mut sender, connection) = http1::handshake(HttpIo(stream)).await?;
            tokio::spawn(connection);
            let key = virtual_key.map(|id| format!("&key={id}")).unwrap_or_default();
            let uri = format!("/attestation?nonce={nonce}{key}").parse()?;
            let response = sender
                .send_request(request(Method::GET, uri, HeaderMap::new(), Bytes::new()))
                .await?;
            let (head, body) = response.into_parts();
            let body = Limited::new(body, EVIDENCE_BYTES).collect().await?.to_bytes();
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>((sender, session, head, body))
        };
        let asked = tokio::time::timeout(PATIENCE, ask)
            .await
            .map_err(|_| unreachable(&"it did not answer in time"))?;
        let (sender, session, head, body) = asked.map_err(|error| unreachable(&error))?;
        if head.status.is_server_error() {
            let reason = quoted(&refusal(head.status, &body).to_string());
            return Err(unreachable(&format!("it has no evidence to give: {reason}")));
        }
        let verdict = verify(&body, &endpoint.pins, session, nonce, virtual_key).await;
        Ok(verdict.and_then(|(binding, boot, mut accepted)| {
            let broker = endpoint.pins.broker;
            let lease = check_lease(&head.headers, &boot, &broker, &mut accepted.checks)?;
            Ok(Self { sender, binding, accepted, boot, broker, lease, document: body })
        }))
    }

    /// The release that the VM runs, and each check that it passed.
    pub fn accepted(&self) -> &Accepted {
        &self.accepted
    }

    /// What the VM proved.
    pub fn binding(&self) -> &Binding {
        &self.binding
    }

    /// The VM's reply to `GET /attestation`, which is JSON.
    pub fn document(&self) -> &str {
        str::from_utf8(&self.document).unwrap_or_default()
    }

    /// When the broker's last word for the VM stops counting.
    pub fn lease_ends(&self) -> Time {
        self.lease.ends()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.sender.is_ready()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    pub(crate) async fn post(
        &mut self,
        path: &'static str,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Incoming>, Error> {
        self.send(Method::POST, path, headers, body).await
    }

    /// Asks the VM for a newer lease, unless the last one still holds.
    pub(crate) async fn renew_lease(&mut self) -> Result<(), Error> {
        if self.lease.holds() {
            return Ok(());
        }
        let unsent = |cause: &dyn std::fmt::Display| {
            Error::Unreachable(format!(
                "the VM's lease cannot be renewed, so the request was not sent: {cause}"
            ))
        };
        let ask = async {
            self.sender.ready().await?;
            let uri = Uri::from_static("/lease");
            self.sender
                .send_request(request(Method::GET, uri, HeaderMap::new(), Bytes::new()))
                .await
        };
        let asked = tokio::time::timeout(PATIENCE, ask).await;
        let response = asked.map_err(|error| unsent(&error))?.map_err(|error| unsent(&error))?;
        let lease = Lease::from_reply(response.headers(), &self.boot, &self.broker);
        self.lease = lease.map_err(|error| unsent(&error))?;
        Ok(())
    }

    /// A request is sent once at most, and only under a lease that holds.
    pub(crate) async fn send(
        &mut self,
        method: Method,
        path: &'static str,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Incoming>, Error> {
        self.sender.ready().await.map_err(lost)?;
        while !self.lease.holds() {
            self.renew_lease().await?;
            self.sender.ready().await.map_err(lost)?;
        }
        self.sender
            .send_request(request(method, Uri::from_static(path), headers, body))
            .await
            .map_err(lost)
    }
}

/// The host and port of an HTTPS address.
pub(crate) fn address(url: &str) -> Result<(String, u16), Error> {
    let uri = url.trim().parse::<Uri>().ok().filter(|uri| uri.scheme_str() == Some("https"));
    let address = uri.and_then(|uri| {
        Some((uri.host()?.trim_matches(['[', ']']).to_owned(), uri.port_u16().unwrap_or(443)))
    });
    address.ok_or_else(|| {
        Error::BadInput(format!("{url:?} is not a URL of the form https://HOST:PORT"))
    })
}

pub(crate) async fn collect(body: Incoming) -> Result<Bytes, Error> {
    Ok(body.collect().await.map_err(lost)?.to_bytes())
}

pub(crate) fn lost(error: hyper::Error) -> Error {
    Error::Unreachable(format!(
        "the connection to the VM was lost ({error}); the request may have taken effect, and was not repeated"
    ))
}

/// The error for a JSON-RPC error that came with this status.
pub(crate) fn refusal(status: StatusCode, body: &[u8]) -> Error {
    let body: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    let message = body["error"]["message"]
        .as_str()
        .map_or_else(|| format!("the VM answered {status}"), Into::into);
    if status.is_server_error() { Error::Unreachable(message) } else { Error::Refused(message) }
}

/// Checks the hardware's word for the binding, then the broker's, and then what the binding says.
async fn verify(
    reply: &[u8],
    pins: &Pins,
    session: Session,
    nonce: Digest,
    key: Option<Id>,
) -> Result<(Binding, Boot, Accepted), Refused> {
    let refused = |checks| Refused { checks, unreachable: false };
    let attestation: Attestation = serde_json::from_slice(reply)
        .map_err(|_| refused(Checks::failed("format", "it sent no evidence")))?;
    let (Attestation { kind, evidence, boot, .. }, binding) =
        (&attestation, &attestation.binding.statement);
    let mut accepted = evidence::verify(pins, *kind, evidence, binding).await?;

    let checks = &mut accepted.checks;
    let endorsed =
        attestation.binding_endorsed_by(&pins.broker).map(|Binding { instance, .. }| {
            let (epoch, instance) = (boot.statement.epoch, quoted(instance));
            format!(
                "the pinned broker signed the VM's key, for boot {epoch} of instance {instance}"
            )
        });
    checks.record("broker", endorsed);
    checks.require(
        "connection",
        (binding.exporter, binding.tls_key) == (session.exporter, session.tls_key),
        "the evidence is for this TLS connection, so nobody stands between",
        "its evidence is for another connection, as if relayed",
    );
    checks.require(
        "freshness",
        (binding.role, binding.nonce, binding.virtual_key) == (Role::Server, nonce, key),
        "the evidence answers the random question that was just put",
        "its evidence answers another question, as if replayed",
    );
    match checks.none_failed() {
        true => Ok((attestation.binding.statement, attestation.boot.statement, accepted)),
        false => Err(refused(accepted.checks)),
    }
}

fn check_lease(
    headers: &HeaderMap,
    boot: &Boot,
    broker: &PublicKey,
    checks: &mut Checks,
) -> Result<Lease, Refused> {
    match Lease::from_reply(headers, boot, broker) {
        Ok(lease) => {
            checks.pass("lease", "the broker has just vouched that this VM may still serve");
            Ok(lease)
        }
        Err(error) => {
            checks.fail("lease", error.to_string());
            // The VM may hear from its broker again, or its successor may take its address.
            let unreachable = matches!(error, LeaseError::Lapsed(_));
            Err(Refused { checks: checks.clone(), unreachable })
        }
    }
}

pub(crate) fn request(
    method: Method,
    uri: Uri,
    mut headers: HeaderMap,
    body: Bytes,
) -> Request<Full<Bytes>> {
    headers.insert(HOST, HeaderValue::from_static("anchorite"));
    let mut request = Request::new(Full::new(body));
    (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, uri, headers);
    request
}
