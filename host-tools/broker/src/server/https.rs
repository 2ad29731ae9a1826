//! The broker's HTTPS port: the key that checks its tokens, tokens for evidence that anyone presents, and
//! certificates for people who sign in.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use anchorite_client::accept;
use anchorite_client::login::messages;
use anchorite_tls::HttpIo;
use anchorite_wire::attestation::{Attestation, Role};
use anchorite_wire::fixed::Digest;
use bytes::Bytes;
use http_body_util::{BodyExt as _, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::Broker;
use super::admission::{pins_of, verify};
use super::recheck::{check_boot, check_pinned};
use crate::tokens::LIFETIME_SECONDS;
use crate::{Error, Pinned, Result, now};

/// Evidence is written in hex.
const BODY_BYTES: usize = 512 << 10;
const HEADER_BYTES: usize = 16 << 10;

/// A body, or a status and the words for it.
type Answer<T = Value> = Result<T, (StatusCode, String)>;

impl Broker {
    /// `names` are the host names and addresses that clients use.
    pub fn serve_https(
        self: Arc<Self>,
        listener: TcpListener,
        names: Vec<String>,
    ) -> Result<impl Future<Output = Infallible>> {
        let (config, tls_key) = self.home.https_config(names)?;
        let acceptor = TlsAcceptor::from(Arc::new(config));
        Ok(accept::serve(listener, move |stream| {
            let broker = self.clone();
            let accepting = acceptor.accept(stream);
            async move {
                let service = service_fn(|request| broker.respond(request, tls_key));
                (hyper::server::conn::http1::Builder::new().max_buf_size(HEADER_BYTES))
                    .keep_alive(false)
                    .serve_connection(HttpIo(accepting.await?), service)
                    .await
                    .map_err(io::Error::other)
            }
        }))
    }

    async fn respond(
        &self,
        request: Request<Incoming>,
        tls_key: Digest,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let outcome = match (request.method(), request.uri().path()) {
            (&Method::GET, "/jwks") => Ok(self.issuer.jwks()),
            (&Method::GET, "/health") => Ok(json!({ "key": self.home.key().public() })),
            (&Method::POST, "/token") => self.exchange(request.into_body()).await,
            (&Method::GET | &Method::POST, messages::PATH) => self.sign_in(request, tls_key).await,
            _ => Err((StatusCode::NOT_FOUND, "use GET /jwks, GET /health or POST /token".into())),
        };
        let (status, body) = match outcome {
            Ok(body) => (StatusCode::OK, body),
            Err((status, error)) => (status, json!({ "error": error })),
        };
        let mut response = Response::new(Full::from(format!("{body}\n")));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(response)
    }

    async fn sign_in(&self, request: Request<Incoming>, tls_key: Digest) -> Answer {
        let (head, body) = request.into_parts();
        let query = head.uri.query().unwrap_or_default();
        let outcome = if head.method == Method::GET {
            self.offer(query, tls_key).await.map(|offer| json!(offer))
        } else {
            let redemption = read_json(body, "a sign-in's code").await?;
            self.redeem(query, redemption).await.map(|certificate| json!(certificate))
        };
        outcome.map_err(|error| {
            self.unauthenticated.say(format_args!("a sign-in failed: {error}"));
            match error {
                Error::Refused(reason) => (StatusCode::FORBIDDEN, reason),
                // The cause may name the broker's files or its network.
                _ => {
                    let reason =
                        "the broker or its provider has a fault, which the broker's output names";
                    (StatusCode::SERVICE_UNAVAILABLE, reason.into())
                }
            }
        })
    }

    async fn exchange(&self, body: Incoming) -> Answer {
        let attestation = read_json(body, "a reply to GET /attestation").await?;
        match self.token(&attestation).await {
            Ok(jwt) => Ok(json!({ "jwt": jwt, "expires_in": LIFETIME_SECONDS })),
            Err(Error::Refused(reason)) => Err((StatusCode::FORBIDDEN, reason)),
            Err(error) => {
                // The cause may name the broker's files.
                self.unauthenticated.say(format_args!("cannot give a token: {error}"));
                Err((StatusCode::SERVICE_UNAVAILABLE, "the evidence cannot be checked now".into()))
            }
        }
    }

    async fn token(&self, attestation: &Attestation) -> Result<String> {
        let refuse = |reason: &str| Error::Refused(reason.into());
        let binding = attestation
            .binding_endorsed_by(&self.home.key().public())
            .map_err(|error| refuse(&error.to_string()))?;
        if binding.role != Role::Server {
            return Err(refuse("this evidence was not made for a client"));
        }
        self.registration(&binding.instance)?;
        let instance = self.instance(&binding.instance)?;
        let epoch = attestation.boot.statement.epoch;
        let guest = self.home.newest(&binding.instance, epoch, &binding.audit_key)?;
        check_boot(&instance, &guest)?;
        let pins = pins_of(&instance)?;
        check_pinned(&pins, &guest)?;
        let Attestation { kind, evidence, .. } = attestation;
        let (release, _) = verify(&instance, &pins, binding, *kind, evidence, None).await?;
        let jwt = self.issuer.for_evidence(&guest, *kind, binding, now());
        jwt.filter(|_| guest.release == Some(Pinned::of(&release)))
            .ok_or_else(|| refuse("the evidence is for another release than this boot"))
    }
}

async fn read_json<T: DeserializeOwned>(body: Incoming, what: &str) -> Answer<T> {
    let body = Limited::new(body, BODY_BYTES).collect().await.map_err(|_| {
        (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is cut, or over {BODY_BYTES} bytes"))
    })?;
    serde_json::from_slice(&body.to_bytes())
        .map_err(|error| (StatusCode::BAD_REQUEST, format!("this is not {what}: {error}")))
}
