//! How the host's commands reach other servers: directly, or through the proxy that `HTTPS_PROXY` names.
//!
//! [`client`] is for a command's own requests, and [`connect`] for those who bring their own TLS.
#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]

mod direct;
mod proxy;

use std::io;
use std::net::TcpStream;

use anchorite_wire::USER_AGENT;
use reqwest::{ClientBuilder, Url, redirect};

pub use crate::direct::connect_directly;
pub use crate::proxy::ProxyError;
use crate::proxy::Settings;

/// The start of every HTTP client on the host. It sends a `User-Agent`, follows no redirect, and honours
/// `HTTPS_PROXY` and `NO_PROXY`.
pub fn client() -> ClientBuilder {
    let client = ClientBuilder::new().user_agent(USER_AGENT).redirect(redirect::Policy::none());
    let Some(settings) = Settings::from_environment() else { return client };
    client.proxy(reqwest::Proxy::custom(move |url: &Url| {
        settings.applies_to(url).then(|| settings.url.clone())
    }))
}

/// Opens a connection that leads to `server`, which is `host:port`. It blocks.
///
/// If the proxy is at fault, the error holds a [`ProxyError`].
pub fn connect(server: &str) -> io::Result<TcpStream> {
    let settings = Settings::from_environment();
    let proxy = settings.map(|settings| settings.proxy_for(server)).transpose();
    match proxy.map_err(io::Error::other)?.flatten() {
        Some(proxy) => proxy::tunnel(&proxy, server).map_err(io::Error::other),
        None => connect_directly(server),
    }
}
