//! The two cookies, each of which holds only a random token.

use std::time::Duration;

use anchorite_mcp::Fault;
use anchorite_wire::fixed::{Digest, Hex, hash};
use hyper::header::{COOKIE, HeaderMap, HeaderValue};

/// Only the page's own questions need it, so no request from another site carries it.
pub(super) const SESSION: Cookie = Cookie { name: "__Host-anchorite", same_site: "Strict" };
/// It must come with the browser when the provider sends that back.
pub(super) const ATTEMPT: Cookie = Cookie { name: "__Host-anchorite-login", same_site: "Lax" };

/// With the prefix `__Host-`, a browser takes it from no other host, and only over HTTPS.
pub(super) struct Cookie {
    name: &'static str,
    same_site: &'static str,
}

pub(super) struct Token(Digest);

impl Token {
    pub fn new() -> Result<Self, Fault> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes)
            .map_err(|error| Fault::http(503, format!("cannot get random bytes: {error}")))?;
        Ok(Self(Hex(bytes)))
    }

    /// What the server keeps of it. The time that a search for this takes tells nothing of a token.
    pub fn digest(&self) -> Digest {
        hash(&[&self.0.0])
    }
}

impl Cookie {
    pub fn get(&self, headers: &HeaderMap) -> Option<Token> {
        // Another site's cookie on this domain need not be ASCII.
        let lines = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes);
        let pairs = lines.flat_map(|line| line.split(|&byte| byte == b';'));
        let mut pairs = pairs.filter_map(|pair| str::from_utf8(pair.trim_ascii()).ok());
        let value = pairs.find_map(|pair| pair.strip_prefix(self.name)?.strip_prefix('='))?;
        value.parse().ok().map(Token)
    }

    pub fn set(&self, token: &Token, lasts: Duration) -> HeaderValue {
        self.header(&token.0.to_string(), lasts.as_secs())
    }

    pub fn clear(&self) -> HeaderValue {
        self.header("", 0)
    }

    fn header(&self, value: &str, seconds: u64) -> HeaderValue {
        let Self { name, same_site } = self;
        format!("{name}={value}; Max-Age={seconds}; Path=/; Secure; HttpOnly; SameSite={same_site}")
            .try_into()
            .expect("hex is a valid header")
    }
}
