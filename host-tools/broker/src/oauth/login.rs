//! A login as the broker keeps it: its tokens, and when and how they are renewed.

use anchorite_wire::Time;
use anchorite_wire::fixed::Digest;
use anchorite_wire::secrets::{AccessToken, Credential, Probe, token_hash};
use serde::{Deserialize, Serialize};

use super::ProtectedServer;
use super::tokens::{Access, TokenEndpoint};
use crate::{Error, Result};

/// A token whose issuer names no end is renewed when it is this old.
const UNDATED_RENEWAL: Time = 15 * 60 * 1000;
/// The least time between two requests for a token. It doubles with each failure.
const LEAST_PAUSE: Time = 1000;
const LONGEST_PAUSE: Time = 60 * 1000;
/// After this many brief tokens, the pause before an early renewal doubles too, since an agent can cause those.
const BRIEF_TOKENS: u32 = 10;
/// A token is withheld for a tenth of its life, up to this much, so that it outlasts a request's way.
const MARGIN: Time = 10 * 1000;

/// The tokens for one server, and all that is needed to renew them.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Login {
    /// The host of the one server to which its tokens may go.
    pub host: String,
    pub port: u16,
    pub issuer: String,
    /// The scopes that were asked for, with spaces between them.
    pub scope: Option<String>,
    /// A request that the server was seen to answer with 401 without this login's token, and not with it.
    pub probe: Option<Probe>,
    pub(super) endpoint: TokenEndpoint,
    pub(super) access: Access,
    pub(super) renewal: Renewal,
    /// When a token was last asked for.
    pub(super) asked: Time,
    /// How many requests since the last success have brought none.
    pub(super) failures: u32,
    /// How many tokens in a row have been replaced soon after they were got.
    pub(super) brief_tokens: u32,
}

/// How the next access token is got.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Renewal {
    RefreshToken(String),
    /// By the grant of client credentials, with these further fields.
    ClientCredentials(Vec<(String, String)>),
    /// The issuer gave no refresh token, or has refused it.
    None,
}

impl Login {
    /// The access token, unless it has expired by `time`.
    pub fn token(&self, time: Time) -> Option<&str> {
        let Access { token, since, lifetime } = &self.access;
        let end = lifetime.map(|life| since.saturating_add(life - MARGIN.min(life / 10)));
        end.is_none_or(|end| time < end).then_some(token)
    }

    /// When the access token ends, if its issuer has said.
    pub fn expires(&self) -> Option<Time> {
        self.access.lifetime.map(|life| self.access.since.saturating_add(life))
    }

    pub fn is_renewable(&self) -> bool {
        self.renewal != Renewal::None
    }

    /// Whether its tokens may go to `server`.
    pub fn is_for(&self, server: &ProtectedServer) -> bool {
        server.origin().is_ok_and(|(host, port)| host == self.host && port == self.port)
    }

    /// What a guest is given at `time`.
    pub(crate) fn for_guest(&self, time: Time) -> AccessToken {
        AccessToken {
            host: self.host.clone(),
            port: self.port,
            value: self.token(time).map(|token| Credential(token.into())),
            is_renewable: self.is_renewable(),
            probe: self.probe.clone(),
        }
    }

    /// Whether to ask for a token at `time`. `refused` is the hash of one that the server has turned away.
    pub(crate) fn is_due(&self, time: Time, refused: Option<Digest>) -> bool {
        let Access { token, since, lifetime } = &self.access;
        // With `abs_diff`, a clock that is set back delays nothing.
        let is_old = time.abs_diff(*since) >= lifetime.map_or(UNDATED_RENEWAL, |life| life / 3 * 2);
        let is_wanted =
            is_old || self.failures > 0 || refused == Some(token_hash(token.as_bytes()));
        let too_many = if is_old { 0 } else { self.brief_tokens.saturating_sub(BRIEF_TOKENS) };
        let doublings = self.failures.saturating_sub(1).max(too_many).min(16);
        let pause = LONGEST_PAUSE.min(LEAST_PAUSE << doublings);
        self.is_renewable() && is_wanted && time.abs_diff(self.asked) >= pause
    }

    /// Notes a request for a token, which counts as failed until [`Self::renew`] has one.
    pub(crate) fn note_asking(&mut self, time: Time) {
        self.asked = time;
        self.failures = self.failures.saturating_add(1);
    }

    /// Asks for a new access token. The login may have changed even if this fails.
    pub(crate) async fn renew(&mut self) -> Result<()> {
        let fields = match &self.renewal {
            Renewal::RefreshToken(token) => {
                vec![("grant_type", "refresh_token"), ("refresh_token", token.as_str())]
            }
            Renewal::ClientCredentials(fields) => borrowed(fields),
            Renewal::None => return Err(Error::Refused("it has no refresh token".into())),
        };
        let reply = self.endpoint.ask(&fields).await?;
        // Client credentials are not spent by a refusal, and their issuer may take them again.
        if let Renewal::RefreshToken(kept) = &mut self.renewal {
            if let Err(Error::Refused(_)) = reply.access {
                self.renewal = Renewal::None;
            } else if let Some(rotated) = reply.refresh_token {
                *kept = rotated;
            }
        }
        let access = reply.access?;
        let was_brief = access.since.abs_diff(self.access.since) < 2 * LONGEST_PAUSE;
        self.brief_tokens = if was_brief { self.brief_tokens.saturating_add(1) } else { 0 };
        self.access = access;
        self.failures = 0;
        Ok(())
    }
}

pub(super) fn borrowed(fields: &[(String, String)]) -> Vec<(&str, &str)> {
    fields.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect()
}
