//! Asks a token endpoint for tokens, and reads its answer.

use anchorite_wire::Time;
use anchorite_wire::secrets::{CREDENTIAL_BYTES, SECRET_BYTES};
use anchorite_wire::text::quoted;
use anyhow::Context as _;
use reqwest::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::provider::{self, Application};
use crate::{Error, Result, now};

/// The errors after which the same request may yet succeed.
const PASSING: [&str; 5] =
    ["temporarily_unavailable", "server_error", "internal_error", "slow_down", "ratelimited"];
/// The errors that say that the client's credentials were not taken.
const UNKNOWN_CLIENT: [&str; 2] = ["invalid_client", "incorrect_client_credentials"];
/// The fields of a request that hold a secret.
const SECRET_FIELDS: [&str; 3] = ["code", "code_verifier", "refresh_token"];

/// Where tokens are got, and as whom.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct TokenEndpoint {
    pub url: String,
    /// In PEM: the only authorities that may vouch for it. Without it, the system's.
    pub authority: Option<String>,
    pub application: Application,
    /// RFC 8707's name for the server that the tokens are for.
    pub resource: Option<String>,
}

/// An access token.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Access {
    pub token: String,
    /// When it was asked for. Its issuer's count began after that.
    pub since: Time,
    /// In milliseconds, if its issuer has said.
    pub lifetime: Option<Time>,
}

/// What a token endpoint has answered.
pub(super) struct TokenReply {
    /// [`Error::Refused`] means that asking again is of no use.
    pub access: Result<Access>,
    /// The one before may be spent, so this must be kept even if there is no access token to use.
    pub refresh_token: Option<String>,
    /// Whether the application's credentials were turned away.
    pub is_client_unknown: bool,
}

impl TokenEndpoint {
    /// Sends one request, with these `fields` of a grant.
    pub(super) async fn ask(&self, fields: &[(&str, &str)]) -> Result<TokenReply> {
        let url = Url::parse(&self.url).context("the token endpoint is not a URL")?;
        let client = provider::client(&url, self.authority.as_deref())?;
        let mut fields = fields.to_vec();
        fields.extend(self.resource.as_deref().map(|resource| ("resource", resource)));
        let since = now();
        let (status, reply) =
            provider::ask(self.application.token_request(&client, &self.url, &fields)).await?;

        let text = |name: &str| reply[name].as_str().filter(|text| !text.is_empty());
        // GitHub and Slack give their errors with status 200.
        let error = text("error");
        let access = match text("access_token").filter(|_| status.is_success()) {
            Some(token) => read_access(token, &reply, since),
            None => {
                let sent = fields.iter().filter(|(name, _)| SECRET_FIELDS.contains(name));
                let mut secrets = Vec::from_iter(sent.map(|&(_, value)| value));
                secrets.extend(self.application.secret.as_deref());
                let reason =
                    format!("the issuer gave no token: {}", reason(status, &reply, &secrets));
                // An answer that is not OAuth's own may come from a firewall on the way.
                let is_oauths = matches!(status.as_u16(), 200 | 400 | 401);
                let is_final = error.is_some_and(|error| {
                    error == "invalid_grant" || (is_oauths && !PASSING.contains(&error))
                });
                Err(if is_final { Error::Refused(reason) } else { Error::Later(reason) })
            }
        };
        Ok(TokenReply {
            access,
            refresh_token: text("refresh_token").filter(|_| status.is_success()).map(String::from),
            is_client_unknown: status == StatusCode::UNAUTHORIZED
                || error.is_some_and(|error| UNKNOWN_CLIENT.contains(&error)),
        })
    }
}

/// An issuer's reason for a refusal, without any part that repeats a piece of one of the `secrets`.
pub(super) fn reason(status: StatusCode, reply: &Value, secrets: &[&str]) -> String {
    let repeats = |text: &str, secret: &str| {
        let length = secret.len().clamp(1, SECRET_BYTES);
        let is_in_secret = |piece: &[u8]| secret.as_bytes().windows(length).any(|it| it == piece);
        text.as_bytes().windows(length).any(is_in_secret)
    };
    let parts = ["error", "error_description"].into_iter().filter_map(|name| reply[name].as_str());
    let shown =
        parts.map(quoted).filter(|text| !secrets.iter().any(|secret| repeats(text, secret)));
    Vec::from_iter([format!("status {}", status.as_u16())].into_iter().chain(shown)).join(", ")
}

fn read_access(token: &str, reply: &Value, since: Time) -> Result<Access> {
    // Slack's bearer tokens have other types, such as `user`, so only those known to need a key are refused.
    let kind = reply["token_type"].as_str().unwrap_or_default().to_ascii_lowercase();
    if ["dpop", "pop", "mac"].contains(&kind.as_str()) {
        return Err(Error::Refused(format!(
            "the issuer gave a {kind} token, and not a bearer token"
        )));
    }
    let fits = (SECRET_BYTES..=CREDENTIAL_BYTES).contains(&token.len());
    if !fits || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Error::Later(format!(
            "the issuer's token is not one word of {SECRET_BYTES} to {CREDENTIAL_BYTES} bytes"
        )));
    }
    // Some issuers give the number as text, or with a fraction, or give 0 for a token with no end.
    let expires_in = &reply["expires_in"];
    let seconds = expires_in.as_str().map_or_else(|| expires_in.to_string(), String::from);
    let seconds = seconds.split('.').next().and_then(|whole| whole.parse::<u64>().ok());
    let lifetime = seconds.filter(|&seconds| seconds > 0).map(|it| it.saturating_mul(1000));
    Ok(Access { token: token.into(), since, lifetime })
}
