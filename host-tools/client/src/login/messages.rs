//! What a client and the broker's HTTPS port say to each other for a sign-in, in JSON.

use std::collections::BTreeSet;

use anchorite_wire::fixed::{Digest, hash};
use anchorite_wire::keys::{PublicKey, Secret, Statement};
use serde::{Deserialize, Serialize};
use url::{Host, Url};

/// `GET` gives a signed [`Offer`]. `POST` takes a [`Redemption`], and gives a signed certificate. The query is
/// `instance=NAME`, which only a test boot's broker can do without.
pub const PATH: &str = "/sign-in";

/// Where to sign in to an instance. The broker signs it with the key that clients pin.
#[derive(Clone, Serialize, Deserialize)]
pub struct Offer {
    /// The hash of the HTTPS port's certificate, so that the offer authenticates that port and no other.
    pub tls_key: Digest,
    pub instance: String,
    pub authorization_endpoint: String,
    pub client_id: String,
    pub scope: String,
}

/// What the provider gave the browser, for the broker to redeem.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Redemption {
    pub code: String,
    /// The code verifier of PKCE.
    pub verifier: Secret,
    pub redirect_uri: String,
    /// The key to certify.
    pub key: PublicKey,
    /// Makes the [`nonce`] new for each attempt.
    pub salt: Digest,
    /// The roles that are wanted. If it is empty, all that the person has.
    pub roles: BTreeSet<String>,
}

impl Statement for Offer {
    const DOMAIN: &'static str = "anchorite/sign-in/1";
}

/// The nonce that the ID token must have. So a token serves for one key, at one instance of one broker.
pub fn nonce(broker: &PublicKey, instance: &str, key: &PublicKey, salt: &Digest) -> String {
    let parts = ("anchorite/sign-in-nonce/1", broker, instance, key, salt);
    hash(&[&anchorite_wire::encode(&parts)]).to_string()
}

/// The address, if it is HTTPS, or plain HTTP that does not leave this machine.
pub fn secure_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    let is_loopback = match url.host()? {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    };
    (url.scheme() == "https" || (url.scheme() == "http" && is_loopback)).then_some(url)
}
