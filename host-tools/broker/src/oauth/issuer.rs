//! Finds an authorization server's endpoints, by RFC 8414 or OpenID Connect's discovery.

use anchorite_client::login::messages::secure_url;
use anchorite_wire::text::quoted;
use serde_json::{Value, json};
use url::Url;

use super::{at_path, document, https_url, is_plain};
use crate::{Error, Result, provider};

const OAUTH: &str = "/.well-known/oauth-authorization-server";
const OPENID: &str = "/.well-known/openid-configuration";

/// An authorization server, and its metadata.
pub(super) struct Issuer {
    /// Exactly as its metadata has it.
    pub name: String,
    pub url: Url,
    pub metadata: Value,
}

/// What was at the places where an issuer keeps its metadata.
pub(super) enum Found {
    Issuer(Box<Issuer>),
    /// Only metadata that gives this other name.
    Another(String),
    Nothing,
}

impl Issuer {
    /// Reads the metadata of the issuer at `url`.
    pub(super) async fn find(url: &Url, authority: Option<&str>) -> Result<Found> {
        let path = url.path().trim_end_matches('/');
        let mut paths =
            vec![[OAUTH, path].concat(), [OPENID, path].concat(), [path, OPENID].concat()];
        paths.dedup();
        // No standard has this place, and several servers use it.
        paths.extend((!path.is_empty()).then(|| [path, OAUTH].concat()));
        let mut found = Found::Nothing;
        for path in paths {
            let Some(metadata) = document(&at_path(url, &path), authority).await? else { continue };
            let Some(name) = metadata["issuer"].as_str().map(String::from) else { continue };
            let spelling = |url: &Url| url.as_str().trim_end_matches('/').to_owned();
            if Url::parse(&name).is_ok_and(|it| spelling(&it) == spelling(url)) {
                return Ok(Found::Issuer(Self { name, url: url.clone(), metadata }.into()));
            }
            found = Found::Another(name);
        }
        Ok(found)
    }

    /// An issuer with no metadata, whose endpoints are where MCP's revision 2025-03-26 puts them.
    pub(super) fn with_default_endpoints(url: Url) -> Self {
        let metadata = json!({
            "authorization_endpoint": at_path(&url, "/authorize").as_str(),
            "token_endpoint": at_path(&url, "/token").as_str(),
            "registration_endpoint": at_path(&url, "/register").as_str(),
            "code_challenge_methods_supported": ["S256"],
        });
        Self { name: url.origin().ascii_serialization(), url, metadata }
    }

    /// The endpoint with this `name`. It may be plain HTTP only if the issuer is, on this machine.
    pub(super) fn endpoint(&self, name: &str) -> Result<Url> {
        let text = self.metadata[name].as_str().unwrap_or_default();
        let url = match self.url.scheme() {
            "http" => secure_url(text).filter(is_plain),
            _ => https_url(text),
        };
        url.ok_or_else(|| {
            Error::Refused(format!("the issuer {} names no HTTPS {name}", quoted(&self.name)))
        })
    }

    /// Whether its list under `name` has `word`, if it has such a list.
    pub(super) fn lists(&self, name: &str, word: &str) -> Option<bool> {
        provider::lists(&self.metadata, name, word)
    }
}
