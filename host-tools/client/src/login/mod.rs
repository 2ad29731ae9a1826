//! Signs a person in: OpenID Connect's authorization code flow, with PKCE.
//!
//! [`SignIn::begin`] makes a key and the address to send a browser to. [`Attempt::finish`] takes what the
//! browser brings back, and has the broker certify the key. The broker redeems the code itself, so no
//! token and no client secret is ever here. [`Redirect`] receives the browser on loopback.

mod code;
mod file;
pub mod messages;
mod port;
mod redirect;

use std::collections::BTreeSet;

use anchorite_measurement::pins::Pins;
use anchorite_wire::fixed::Digest;
use anchorite_wire::keys::{PublicKey, Secret, SecretKey, Signed};
use anchorite_wire::person::Certificate;
use anchorite_wire::text::quoted;

pub use self::code::{CodeReply, CodeRequest};
pub use self::file::Login;
use self::messages::{Offer, Redemption, nonce, secure_url};
pub use self::redirect::Redirect;
use crate::{Error, random};

/// The broker at which people sign in to one instance.
#[derive(Clone)]
pub struct SignIn {
    /// The broker's HTTPS port.
    url: String,
    broker: PublicKey,
    instance: Option<String>,
    roles: BTreeSet<String>,
}

/// A sign-in that waits for the browser to come back.
pub struct Attempt {
    sign_in: SignIn,
    request: CodeRequest,
    seed: Secret,
    salt: Digest,
}

impl SignIn {
    /// `url` is the broker's HTTPS port. The pins say which broker and which instance it must be.
    pub fn new(url: &str, pins: &Pins) -> Result<Self, Error> {
        crate::principal::require_instance(pins)?;
        crate::channel::address(url)?;
        crate::processor::check()?;
        let (broker, instance) = (pins.broker, pins.instance.clone());
        Ok(Self { url: url.into(), broker, instance, roles: BTreeSet::new() })
    }

    /// Asks for just these of the person's roles.
    #[must_use]
    pub fn with_roles(self, roles: BTreeSet<String>) -> Self {
        Self { roles, ..self }
    }

    /// Begins a sign-in with a new key. The provider must know `redirect_uri`, and sends the browser there.
    pub async fn begin(&self, redirect_uri: &str) -> Result<Attempt, Error> {
        let Offer { instance, authorization_endpoint, client_id, scope, .. } = self.offer().await?;
        let endpoint = secure_url(&authorization_endpoint).ok_or_else(|| {
            let endpoint = quoted(&authorization_endpoint);
            Error::Refused(format!("the provider's address {endpoint} is not an HTTPS one"))
        })?;
        let (seed, salt) = (Secret(random()?), random()?);
        let key = SecretKey::from_seed(*seed.as_bytes()).public();
        let nonce = nonce(&self.broker, &instance, &key, &salt);
        let more = [("scope", &*scope), ("nonce", &*nonce)];
        let request = CodeRequest::new(endpoint, &client_id, redirect_uri, &more)?;
        let sign_in = Self { instance: Some(instance), ..self.clone() };
        Ok(Attempt { sign_in, request, seed, salt })
    }
}

impl Attempt {
    /// Where to send the browser.
    pub fn url(&self) -> &str {
        self.request.url()
    }

    /// Whether this is the query with which the provider sends this attempt's browser back.
    pub fn is_answered_by(&self, query: &str) -> bool {
        self.request.is_answered_by(query)
    }

    /// Finishes with the query of the request that the browser makes to the redirect URI.
    pub async fn finish(self, query: &str) -> Result<Login, Error> {
        let code = self.request.reply(query)?.code()?;
        let Self { sign_in, request, seed, salt } = self;
        let CodeRequest { verifier, redirect_uri, .. } = request;
        let key = SecretKey::from_seed(*seed.as_bytes()).public();
        let roles = sign_in.roles.clone();
        let redemption = Redemption { code, verifier, redirect_uri, key, salt, roles };
        let certificate: Signed<Certificate> = sign_in.redeem(&redemption).await?;
        let is_ours =
            |it: &Certificate| it.key == key && Some(&it.instance) == sign_in.instance.as_ref();
        if !certificate.by(&sign_in.broker).is_some_and(is_ours) {
            return Err(Error::Refused("the broker's certificate is not for this sign-in".into()));
        }
        Ok(Login::new(sign_in.url, seed, certificate))
    }
}
