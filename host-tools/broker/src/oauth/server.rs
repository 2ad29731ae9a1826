//! The server for which tokens are wanted, and what it says of who issues them (RFC 9728).

use std::collections::BTreeMap;

use anchorite_wire::secrets::Probe;
use anchorite_wire::text::quoted;
use anyhow::{Context as _, anyhow};
use reqwest::header::{HeaderValue, LOCATION, WWW_AUTHENTICATE};
use reqwest::{Method, Response, StatusCode};
use serde_json::Value;
use url::Url;

use super::{at_path, challenge, document, https_url};
use crate::{Error, Result, provider};

const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";

/// A server that wants OAuth tokens, as the project declares it.
pub struct ProtectedServer {
    pub url: String,
    /// Whether it is an MCP server.
    pub is_mcp: bool,
    /// In PEM: the only authorities that may vouch for it. Without it, the system's.
    pub authority: Option<String>,
    /// The headers that go on every request.
    pub headers: Vec<(String, String)>,
    /// The header for a token, and what comes before the token in it.
    pub token_header: (String, String),
    /// A request that may show whether it takes a token.
    pub probe: Probe,
}

/// What a server says about its tokens.
#[derive(Default)]
pub(super) struct Demands {
    /// Whether it answered 401 to a request with no token.
    pub has_challenged: bool,
    /// Its name for itself, exactly as it spells it.
    pub resource: Option<String>,
    pub issuer: Option<String>,
    /// With spaces between them.
    pub scope: Option<String>,
}

impl ProtectedServer {
    /// If an MCP server redirects to its path with or without a last `/`, as a guest would follow, moves the probe there.
    pub async fn follow_slash(&mut self) -> Result<()> {
        if !self.probe.is_mcp {
            return Ok(());
        }
        let response = self.send(&self.probe, None).await?;
        let location = response.headers().get(LOCATION).and_then(|it| it.to_str().ok());
        let asked = response.url();
        if matches!(response.status().as_u16(), 307 | 308)
            && let Some(moved) = location.and_then(|it| asked.join(it).ok())
            && moved.path().trim_end_matches('/') == asked.path().trim_end_matches('/')
        {
            let query = asked.query().map(|query| format!("?{query}")).unwrap_or_default();
            self.probe.target = [moved.path(), &query].concat();
        }
        Ok(())
    }

    /// Whether it answers 401 to `probe` with this token.
    pub async fn refuses(&self, probe: &Probe, token: &str) -> Result<bool> {
        Ok(self.challenge(probe, Some(token)).await?.is_some())
    }

    pub(super) fn parsed_url(&self) -> Result<Url> {
        Ok(https_url(&self.url).context("the server's url is not an https:// URL")?)
    }

    /// The host and port to which its tokens may go, as a policy has them.
    pub(super) fn origin(&self) -> Result<(String, u16)> {
        let url = self.parsed_url()?;
        let host = url.host_str().unwrap_or_default().trim_end_matches('.');
        Ok((host.into(), url.port().unwrap_or(443)))
    }

    /// The authority for `url`, if that is on the server's host. Its `ca` vouches for no other.
    pub(super) fn authority_for(&self, url: &Url) -> Option<&str> {
        let is_its_host = self.parsed_url().is_ok_and(|own| own.host() == url.host());
        self.authority.as_deref().filter(|_| is_its_host)
    }

    /// Reads its challenge and its metadata. Unless `any_resource`, that must be about this server.
    pub(super) async fn demands(&self, any_resource: bool) -> Result<Demands> {
        let challenge = self.challenge(&self.probe, None).await?;
        let has_challenged = challenge.is_some();
        let mut challenge = challenge.unwrap_or_default();
        let scope = challenge.remove("scope").filter(|scope| !scope.trim().is_empty());
        let named = challenge.get("resource_metadata");
        let Some(metadata) = self.metadata(named, any_resource).await? else {
            return Ok(Demands { has_challenged, scope, ..Demands::default() });
        };
        let scopes = metadata["scopes_supported"].as_array().into_iter().flatten();
        let scopes = Vec::from_iter(scopes.filter_map(Value::as_str)).join(" ");
        Ok(Demands {
            has_challenged,
            resource: metadata["resource"].as_str().map(String::from),
            issuer: metadata["authorization_servers"][0].as_str().map(String::from),
            scope: scope.or((!scopes.is_empty()).then_some(scopes)),
        })
    }

    /// Its metadata, from where its challenge has `named`, or else from a well-known place.
    async fn metadata(&self, named: Option<&String>, any_resource: bool) -> Result<Option<Value>> {
        let url = self.parsed_url()?;
        let insecure = |named: &str| {
            Error::Refused(format!(
                "the server's metadata is at {}, which is not HTTPS",
                quoted(named)
            ))
        };
        let named = named.map(|it| https_url(it).ok_or_else(|| insecure(it))).transpose()?;
        let paths = [url.path(), url.path().trim_end_matches('/'), ""];
        let well_known = paths.map(|path| at_path(&url, &format!("{WELL_KNOWN}{path}")));
        let mut places = Vec::from_iter(named.into_iter().chain(well_known));
        places.dedup();
        for place in places {
            let Some(metadata) = document(&place, self.authority_for(&place)).await? else {
                continue;
            };
            let Some(resource) = metadata["resource"].as_str() else { continue };
            // Otherwise a server could name another, and be sent that one's token.
            if !any_resource && !covers(resource, &url) {
                return Err(Error::Refused(format!(
                    "the server wants tokens that are for {}, which is not its own address\n  \
                     help: if it may have such tokens, give that with --resource",
                    quoted(resource)
                )));
            }
            return Ok(Some(metadata));
        }
        Ok(None)
    }

    /// Sends `probe`. If the answer is 401, returns the parameters of its challenge.
    async fn challenge(
        &self,
        probe: &Probe,
        token: Option<&str>,
    ) -> Result<Option<BTreeMap<String, String>>> {
        let response = self.send(probe, token).await?;
        let headers = response.headers().get_all(WWW_AUTHENTICATE).into_iter();
        let header =
            Vec::from_iter(headers.map(|it| String::from_utf8_lossy(it.as_bytes()))).join(", ");
        let is_refused = response.status() == StatusCode::UNAUTHORIZED;
        Ok(is_refused.then(|| challenge::bearer_parameters(&header)))
    }

    async fn send(&self, probe: &Probe, token: Option<&str>) -> Result<Response> {
        let url = self.parsed_url()?;
        if !probe.target.starts_with('/') {
            Err(anyhow!("the path {} does not start with /", quoted(&probe.target)))?;
        }
        let (method, headers, body) = probe.parts();
        let method = Method::from_bytes(method.as_bytes()).context("the probe has no method")?;
        let client = provider::client(&url, self.authority.as_deref())?;
        let place = format!("{}{}", url.origin().ascii_serialization(), probe.target);
        let mut request = client.request(method, place);
        let own = self.headers.iter().map(|(name, value)| (&**name, &**value));
        for (name, value) in headers.iter().copied().chain(own) {
            request = request.header(name, value);
        }
        if let Some(token) = token {
            let (name, prefix) = &self.token_header;
            let value = HeaderValue::try_from([prefix, token].concat());
            request = request.header(name, value.context("the token cannot go in a header")?);
        }
        if !body.is_empty() {
            request = request.body(body);
        }
        let lost = |error: reqwest::Error| {
            Error::Later(format!("cannot reach the server: {:#}", anyhow!(error)))
        };
        request.send().await.map_err(lost)
    }
}

/// Whether `resource` has the origin of `url`, and its path or whole segments from the start of it.
fn covers(resource: &str, url: &Url) -> bool {
    let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    https_url(resource)
        .is_some_and(|it| it.origin() == url.origin() && folder(url).starts_with(&folder(&it)))
}
