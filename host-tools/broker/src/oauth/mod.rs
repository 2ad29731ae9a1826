//! The broker as an OAuth 2.1 client of the servers that guests reach.
//!
//! `flow` makes a [`Login`]. It asks the `server` who issues its tokens, reads that `issuer`'s metadata, goes
//! through `registration` if it has no client id, and gets the first `tokens`. The broker keeps a login as it
//! keeps a secret, and renews it. A guest is given only the access token.

mod challenge;
mod flow;
mod issuer;
mod login;
mod registration;
mod server;
mod tokens;

use reqwest::redirect;
use serde_json::Value;
use url::Url;

pub use self::flow::{Authorization, Discovered, LoginOptions, Resource};
pub use self::login::Login;
pub use self::server::ProtectedServer;
use crate::{Result, provider};

/// The most redirects on the way to a document.
const REDIRECTS: usize = 3;

/// The JSON object at `url`, if there is one. A redirect is followed only within that origin, since it is the
/// origin that vouches for the document.
async fn document(url: &Url, authority: Option<&str>) -> Result<Option<Value>> {
    let origin = url.origin();
    let within_origin = redirect::Policy::custom(move |next| {
        let may_follow = next.url().origin() == origin && next.previous().len() <= REDIRECTS;
        if may_follow { next.follow() } else { next.stop() }
    });
    let client =
        provider::build(provider::client_builder(url, authority)?.redirect(within_origin))?;
    let (status, reply) = provider::ask(client.get(url.clone())).await?;
    Ok((status.is_success() && reply.is_object()).then_some(reply))
}

/// The URL with this path at the origin of `url`.
fn at_path(url: &Url, path: &str) -> Url {
    let mut url = url.clone();
    url.set_path(path);
    url.set_query(None);
    url
}

/// The address, if it is HTTPS and has neither a user nor a fragment.
fn https_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| url.scheme() == "https" && is_plain(url))
}

fn is_plain(url: &Url) -> bool {
    url.username().is_empty() && url.password().is_none() && url.fragment().is_none()
}
