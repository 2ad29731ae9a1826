//! The broker's requests to an OAuth or OpenID Connect provider.

use std::time::Duration;

use anchorite_wire::policy::Root;
use anyhow::{Context as _, anyhow};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Client, ClientBuilder, RequestBuilder, StatusCode};
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, TrustAnchor};
use rustls::{ClientConfig, RootCertStore};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::{Url, form_urlencoded};

use crate::{Error, Result, now};

/// How long the provider has for each answer.
const TIMEOUT: Duration = Duration::from_secs(15);
const REPLY_BYTES: usize = 1 << 20;

/// What this broker is to a provider: an OAuth client.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Application {
    pub id: String,
    pub secret: Option<String>,
    /// Whether the secret goes in the body of a request, and not in its `Authorization`.
    pub sends_secret_in_body: bool,
}

impl Application {
    /// A request to a token endpoint, with these `fields` and the application's credentials.
    pub fn token_request(
        &self,
        client: &Client,
        url: &str,
        fields: &[(&str, &str)],
    ) -> RequestBuilder {
        let mut request = client.post(url);
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs(fields);
        match &self.secret {
            // RFC 6749, section 2.3.1. Some servers take `+` for itself, and all understand `%20`.
            Some(secret) if !self.sends_secret_in_body => {
                let encode = |it: &str| {
                    String::from_iter(form_urlencoded::byte_serialize(it.as_bytes()))
                        .replace('+', "%20")
                };
                request = request.basic_auth(encode(&self.id), Some(encode(secret)));
            }
            secret => {
                form.append_pair("client_id", &self.id);
                form.extend_pairs(secret.iter().map(|secret| ("client_secret", secret)));
            }
        }
        request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form.finish())
    }
}

/// Whether the provider with this metadata takes a client's secret only in the body of a request.
pub(crate) fn wants_secret_in_body(metadata: &Value) -> bool {
    lists(metadata, "token_endpoint_auth_methods_supported", "client_secret_basic") == Some(false)
}

/// Whether the list under `name` has `word`, if there is such a list.
pub(crate) fn lists(metadata: &Value, name: &str, word: &str) -> Option<bool> {
    Some(metadata[name].as_array()?.iter().any(|it| it == word))
}

/// A client for `url`, which follows no redirect. With an `authority` in PEM, it trusts no other.
pub(crate) fn client(url: &Url, authority: Option<&str>) -> Result<Client> {
    build(client_builder(url, authority)?)
}

pub(crate) fn client_builder(url: &Url, authority: Option<&str>) -> Result<ClientBuilder> {
    let mut client = anchorite_outbound::client().timeout(TIMEOUT);
    if let Some(pem) = authority {
        let settings =
            tls_settings(pem).context("the provider's authority holds no certificate in PEM")?;
        client = client.tls_backend_preconfigured(settings);
    }
    if url.scheme() == "http" {
        client = client.no_proxy();
    }
    Ok(client)
}

pub(crate) fn build(client: ClientBuilder) -> Result<Client> {
    Ok(client.build().context("cannot set up TLS for the provider")?)
}

/// The reply's status, and its body, or null if that is not JSON. A fault that may pass is an error.
pub(crate) async fn ask(request: RequestBuilder) -> Result<(StatusCode, Value)> {
    let lost = |error: reqwest::Error| {
        Error::Later(format!("cannot reach the provider: {:#}", anyhow!(error)))
    };
    let mut response = request.header(ACCEPT, "application/json").send().await.map_err(lost)?;
    let status = response.status();
    let is_passing = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
    if is_passing && status != StatusCode::NOT_IMPLEMENTED {
        return Err(Error::Later(format!("the provider answered {status}")));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(lost)? {
        body.extend_from_slice(&chunk);
        if body.len() > REPLY_BYTES {
            return Err(Error::Later(format!("the provider's reply is over {REPLY_BYTES} bytes")));
        }
    }
    Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
}

/// The guest's settings, so that a `ca` that works for it also works here.
fn tls_settings(pem: &str) -> Option<ClientConfig> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
    let root = |anchor: &TrustAnchor<'_>| Root {
        subject: anchor.subject.to_vec().into(),
        key: anchor.subject_public_key_info.to_vec().into(),
        constraints: anchor.name_constraints.as_ref().map(|names| names.to_vec().into()),
    };
    let roots = Vec::from_iter(store.roots.iter().map(root));
    let settings = anchorite_tls::client_config(&roots, now()).filter(|_| !roots.is_empty())?;
    Some(ClientConfig::clone(&settings))
}
