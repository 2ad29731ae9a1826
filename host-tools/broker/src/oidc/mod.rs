//! The broker as a client of an OpenID Connect provider: it redeems a code, and learns whose it is.

mod token;

use std::time::Duration;

use anchorite_client::login::messages::{Redemption, secure_url};
use anchorite_wire::text::quoted;
use anyhow::{Context as _, anyhow};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Certificate, Client, RequestBuilder};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::{Url, form_urlencoded};

pub(crate) use self::token::Identity;
use crate::{Error, Result};

/// How long the provider has for each answer.
const TIMEOUT: Duration = Duration::from_secs(15);
const REPLY_BYTES: usize = 1 << 20;

/// An identity provider, and what this broker is to it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Provider {
    /// Exactly as its tokens have it.
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<String>,
    /// In PEM: the only authorities that may vouch for its servers. Without it, the system's.
    pub authority: Option<String>,
    /// The scopes to ask for, with spaces between them.
    pub scope: String,
    /// The claim that names a person.
    pub name_claim: String,
    /// The claim that lists their groups.
    pub groups_claim: String,
    /// How long a certificate lasts.
    pub minutes: u32,
}

/// A provider that has said where its endpoints are.
pub(crate) struct Discovered<'a> {
    provider: &'a Provider,
    client: Client,
    pub authorization_endpoint: Url,
    token_endpoint: Url,
    jwks_uri: Url,
    /// Whether it takes a client's secret only in the body of a request.
    wants_secret_in_body: bool,
}

impl Provider {
    /// Fails unless the provider answers, as this issuer.
    pub async fn check(&self) -> Result<()> {
        self.discover().await.map(drop)
    }

    pub(crate) async fn discover(&self) -> Result<Discovered<'_>> {
        let issuer = &self.issuer;
        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let url = secure_url(&url).filter(|url| url.query().is_none() && url.fragment().is_none());
        let url =
            url.ok_or_else(|| anyhow!("the issuer {} is not an https:// URL", quoted(issuer)))?;
        let client = self.client(&url)?;
        let is_local = url.scheme() == "http";
        let document = get(&client, url).await?;
        if document["issuer"] != **issuer {
            let theirs = quoted(document["issuer"].as_str().unwrap_or_default());
            Err(anyhow!(
                "the provider calls itself {theirs}\n  help: give exactly that as --issuer"
            ))?;
        }
        let endpoint = |name: &str| {
            let url = document[name].as_str().and_then(secure_url);
            url.filter(|url| is_local || url.scheme() == "https")
                .ok_or_else(|| Error::Later(format!("the provider names no HTTPS {name}")))
        };
        let methods = document["token_endpoint_auth_methods_supported"].as_array();
        Ok(Discovered {
            provider: self,
            authorization_endpoint: endpoint("authorization_endpoint")?,
            token_endpoint: endpoint("token_endpoint")?,
            jwks_uri: endpoint("jwks_uri")?,
            wants_secret_in_body: methods
                .is_some_and(|all| all.iter().all(|it| it != "client_secret_basic")),
            client,
        })
    }

    fn client(&self, issuer: &Url) -> Result<Client> {
        let mut client = anchorite_outbound::client().timeout(TIMEOUT);
        if let Some(pem) = &self.authority {
            let roots = Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
            if roots.is_empty() {
                Err(anyhow!("the provider's authority holds no certificate in PEM"))?;
            }
            client = client.tls_certs_only(roots);
        }
        if issuer.scheme() == "http" {
            client = client.no_proxy();
        }
        Ok(client.build().context("cannot set up TLS for the provider")?)
    }
}

impl Discovered<'_> {
    /// Exchanges the code for an ID token, which must have `nonce`, and says whom that is for.
    pub async fn redeem(&self, redemption: &Redemption, nonce: &str) -> Result<Identity> {
        let (succeeded, reply) = ask(self.token_request(redemption)).await?;
        let Some(token) = reply["id_token"].as_str().filter(|_| succeeded) else {
            let reason = reply["error_description"].as_str().or(reply["error"].as_str());
            let reason = reason.map_or("it gave no reason".into(), quoted);
            return Err(Error::Refused(format!("the provider gave no ID token: {reason}")));
        };
        // Keys are fetched each time, so one that the provider has withdrawn serves no more.
        let keys = get(&self.client, self.jwks_uri.clone()).await?;
        token::verify(token, &keys, self.provider, nonce)
            .map_err(|problem| Error::Refused(format!("the provider's ID token {problem}")))
    }

    fn token_request(&self, redemption: &Redemption) -> RequestBuilder {
        let Provider { client_id, client_secret, .. } = self.provider;
        let mut request = self.client.post(self.token_endpoint.clone());
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs([
            ("grant_type", "authorization_code"),
            ("code", &redemption.code),
            ("redirect_uri", &redemption.redirect_uri),
            ("code_verifier", &redemption.verifier.0.to_string()),
        ]);
        match client_secret {
            // RFC 6749, section 2.3.1.
            Some(secret) if !self.wants_secret_in_body => {
                let encode =
                    |it: &str| String::from_iter(form_urlencoded::byte_serialize(it.as_bytes()));
                request = request.basic_auth(encode(client_id), Some(encode(secret)));
            }
            secret => {
                form.append_pair("client_id", client_id);
                form.extend_pairs(secret.iter().map(|secret| ("client_secret", secret)));
            }
        }
        request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form.finish())
    }
}

async fn get(client: &Client, url: Url) -> Result<Value> {
    match ask(client.get(url.clone())).await? {
        (true, reply) if reply.is_object() => Ok(reply),
        _ => Err(Error::Later(format!("the provider has no JSON object at {url}"))),
    }
}

/// Whether the request succeeded, and its reply, or null if that is not JSON.
async fn ask(request: RequestBuilder) -> Result<(bool, Value)> {
    let lost = |error: reqwest::Error| {
        Error::Later(format!("cannot reach the provider: {:#}", anyhow!(error)))
    };
    let mut response = request.header(ACCEPT, "application/json").send().await.map_err(lost)?;
    let status = response.status();
    if status.is_server_error() {
        return Err(Error::Later(format!("the provider answered {status}")));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(lost)? {
        body.extend_from_slice(&chunk);
        if body.len() > REPLY_BYTES {
            return Err(Error::Later(format!("the provider's reply is over {REPLY_BYTES} bytes")));
        }
    }
    Ok((status.is_success(), serde_json::from_slice(&body).unwrap_or_default()))
}
