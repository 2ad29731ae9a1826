//! The browser's part of OAuth's authorization code flow: the address to open, and what comes back.

use std::collections::BTreeMap;

use anchorite_wire::fixed::hash;
use anchorite_wire::keys::{Secret, same_secret};
use anchorite_wire::text::quoted;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use url::Url;

use crate::{Error, random};

/// A request for a code, with a `state` and a PKCE challenge of its own.
#[derive(Clone)]
pub struct CodeRequest {
    url: String,
    state: String,
    pub redirect_uri: String,
    /// The code verifier of PKCE is this, in hex.
    pub verifier: Secret,
}

/// The parameters with which a provider has sent the browser back.
pub struct CodeReply(BTreeMap<String, String>);

impl CodeRequest {
    /// `more` are further parameters, such as `scope`.
    pub fn new(
        mut endpoint: Url,
        client_id: &str,
        redirect_uri: &str,
        more: &[(&str, &str)],
    ) -> Result<Self, Error> {
        let verifier = Secret(random()?);
        let state = random::<32>()?.to_string();
        let challenge = hash(&[verifier.0.to_string().as_bytes()]);
        endpoint.query_pairs_mut().extend_pairs(more).extend_pairs([
            ("response_type", "code"),
            ("client_id", client_id),
            ("redirect_uri", redirect_uri),
            ("state", &state),
            ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(challenge.0)),
            ("code_challenge_method", "S256"),
        ]);
        Ok(Self { url: endpoint.into(), state, redirect_uri: redirect_uri.into(), verifier })
    }

    /// Where to send the browser.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Whether this is the query with which the provider sends this request's browser back.
    pub fn is_answered_by(&self, query: &str) -> bool {
        self.reply(query).is_ok()
    }

    /// Reads the query of the request that the browser makes to the redirect URI.
    pub fn reply(&self, query: &str) -> Result<CodeReply, Error> {
        let reply = CodeReply(url::form_urlencoded::parse(query.as_bytes()).into_owned().collect());
        let is_ours = |state: &String| same_secret(state.as_bytes(), self.state.as_bytes());
        if !reply.0.get("state").is_some_and(is_ours) {
            return Err(Error::Refused("this answer is for another sign-in".into()));
        }
        Ok(reply)
    }
}

impl CodeReply {
    /// Who the provider says that it is, as RFC 9207 has it.
    pub fn issuer(&self) -> Option<&str> {
        self.0.get("iss").map(String::as_str)
    }

    /// The code, or the provider's reason for giving none.
    pub fn code(mut self) -> Result<String, Error> {
        self.0.remove("code").ok_or_else(|| {
            let reason = self.0.get("error_description").or(self.0.get("error"));
            let reason = reason.map_or("it gave no reason".into(), |it| quoted(it));
            Error::Refused(format!("the provider refused the sign-in: {reason}"))
        })
    }
}
