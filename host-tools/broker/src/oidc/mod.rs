//! The broker as a client of an OpenID Connect provider: it redeems a code, and learns whose it is.

mod token;

use anchorite_client::login::messages::{Redemption, secure_url};
use anchorite_wire::text::quoted;
use anyhow::anyhow;
use reqwest::{Client, RequestBuilder};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

pub(crate) use self::token::Identity;
use crate::provider::{self, Application, ask};
use crate::{Error, Result};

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
        let client = provider::client(&url, self.authority.as_deref())?;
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
        Ok(Discovered {
            provider: self,
            authorization_endpoint: endpoint("authorization_endpoint")?,
            token_endpoint: endpoint("token_endpoint")?,
            jwks_uri: endpoint("jwks_uri")?,
            wants_secret_in_body: provider::wants_secret_in_body(&document),
            client,
        })
    }
}

impl Discovered<'_> {
    /// Exchanges the code for an ID token, which must have `nonce`, and says whom that is for.
    pub async fn redeem(&self, redemption: &Redemption, nonce: &str) -> Result<Identity> {
        let (status, reply) = ask(self.token_request(redemption)).await?;
        let Some(token) = reply["id_token"].as_str().filter(|_| status.is_success()) else {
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
        let application = Application {
            id: self.provider.client_id.clone(),
            secret: self.provider.client_secret.clone(),
            sends_secret_in_body: self.wants_secret_in_body,
        };
        let fields = [
            ("grant_type", "authorization_code"),
            ("code", &redemption.code),
            ("redirect_uri", &redemption.redirect_uri),
            ("code_verifier", &redemption.verifier.0.to_string()),
        ];
        application.token_request(&self.client, self.token_endpoint.as_str(), &fields)
    }
}

async fn get(client: &Client, url: Url) -> Result<Value> {
    match ask(client.get(url.clone())).await? {
        (status, reply) if status.is_success() && reply.is_object() => Ok(reply),
        _ => Err(Error::Later(format!("the provider has no JSON object at {url}"))),
    }
}
