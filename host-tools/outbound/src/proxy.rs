//! Reads `HTTPS_PROXY` and `NO_PROXY`, and asks that proxy for a tunnel.

use std::io::{self, Read as _, Write as _};
use std::net::{IpAddr, TcpStream};
use std::time::Duration;

use anchorite_wire::USER_AGENT;
use hyper::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use reqwest::Url;

use crate::direct::connect_directly;

/// How long the proxy may be silent before it has answered.
const PATIENCE: Duration = Duration::from_secs(20);
/// The longest answer to `CONNECT`.
const HEAD_BYTES: usize = 16 << 10;

/// Why there is no tunnel. No message repeats `HTTPS_PROXY`, which may hold a password.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ProxyError {
    #[error(
        "HTTPS_PROXY is not an http:// proxy\n  help: write http://HOST:PORT, or list the server in NO_PROXY"
    )]
    Unsupported,
    #[error(
        "the proxy in HTTPS_PROXY does not answer: {0}\n  help: correct it, or list the server in NO_PROXY"
    )]
    Unreachable(#[from] io::Error),
    #[error("the proxy in HTTPS_PROXY does not answer in HTTP")]
    Malformed,
    #[error(
        "the proxy in HTTPS_PROXY wants a login (status 407)\n  help: write http://USER:PASSWORD@HOST:PORT"
    )]
    WantsLogin,
    #[error(
        "the proxy in HTTPS_PROXY answered with status {0}\n  help: have it allow the server, or list that in NO_PROXY"
    )]
    Refused(u16),
}

/// The two variables.
pub(crate) struct Settings {
    pub url: String,
    exceptions: String,
}

impl Settings {
    /// None if no proxy is named.
    pub(crate) fn from_environment() -> Option<Self> {
        let read = |names: [&str; 2]| {
            let values = names.into_iter().filter_map(|name| std::env::var(name).ok());
            values.map(|value| value.trim().to_owned()).find(|value| !value.is_empty())
        };
        let exceptions = read(["NO_PROXY", "no_proxy"]).unwrap_or_default();
        Some(Self { url: read(["HTTPS_PROXY", "https_proxy"])?, exceptions })
    }

    /// Whether a request for `url` is to go through the proxy.
    pub(crate) fn applies_to(&self, url: &Url) -> bool {
        let server =
            format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(443));
        url.scheme() == "https" && !matches!(self.proxy_for(&server), Ok(None))
    }

    /// The proxy for `server`, which is `host:port`.
    pub(crate) fn proxy_for(&self, server: &str) -> Result<Option<Intercept>, ProxyError> {
        let Ok(server) = format!("https://{server}").parse::<Uri>() else { return Ok(None) };
        let through = |url: &str, exceptions: &str| {
            Matcher::builder().https(url).no(exceptions).build_lossy().intercept(&server)
        };
        // The library knows neither `host:port` nor that `*` covers addresses too.
        let port = format!(":{}", server.port_u16().unwrap_or(443));
        let exceptions = self.exceptions.split([',', ' ']).filter(|entry| !entry.is_empty());
        let exceptions = Vec::from_iter(exceptions.map(|it| it.strip_suffix(&port).unwrap_or(it)));
        // Any valid proxy would do here. An exception holds even if the real one is misspelt.
        if exceptions.contains(&"*") || through("http://proxy", &exceptions.join(",")).is_none() {
            return Ok(None);
        }
        let proxy = through(&self.url, "");
        // To a proxy on another machine, a loopback address would mean that machine.
        if is_loopback(&server) && !proxy.as_ref().is_some_and(|proxy| is_loopback(proxy.uri())) {
            return Ok(None);
        }
        proxy.map(Some).ok_or(ProxyError::Unsupported)
    }
}

/// Has `proxy` connect to `server`, which is `host:port`. It is the proxy that looks the name up.
pub(crate) fn tunnel(proxy: &Intercept, server: &str) -> Result<TcpStream, ProxyError> {
    let uri = proxy.uri();
    let host = uri.host().filter(|_| uri.scheme_str() == Some("http"));
    let host = host.ok_or(ProxyError::Unsupported)?;
    let mut stream = connect_directly(&format!("{host}:{}", uri.port_u16().unwrap_or(80)))?;
    let mut request =
        format!("CONNECT {server} HTTP/1.1\r\nHost: {server}\r\nUser-Agent: {USER_AGENT}\r\n");
    if let Some(login) = proxy.basic_auth().and_then(|login| login.to_str().ok()) {
        request += &format!("Proxy-Authorization: {login}\r\n");
    }
    stream.write_all((request + "\r\n").as_bytes())?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let status = read_status(&mut stream)?;
    stream.set_read_timeout(None)?;
    match status {
        200..300 => Ok(stream),
        407 => Err(ProxyError::WantsLogin),
        _ => Err(ProxyError::Refused(status)),
    }
}

/// Reads a byte at a time, since whatever follows the answer belongs to TLS.
fn read_status(stream: &mut TcpStream) -> Result<u16, ProxyError> {
    let mut head = Vec::new();
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") && head.len() < HEAD_BYTES {
        let mut byte = [0];
        stream.read_exact(&mut byte)?;
        head.extend(byte);
    }
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut answer = httparse::Response::new(&mut headers);
    let is_whole = answer.parse(&head).is_ok_and(|status| status.is_complete());
    answer.code.filter(|_| is_whole).ok_or(ProxyError::Malformed)
}

fn is_loopback(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exception_with_a_port_covers_that_port_of_a_url_alone() {
        for (exceptions, url, applies) in [
            ("localhost:8443", "https://localhost:8443/", false),
            ("localhost:8443", "https://localhost/", true),
            ("localhost:443", "https://localhost:8443/", true),
            ("localhost:443", "https://localhost/", false),
        ] {
            let settings =
                Settings { url: "http://127.0.0.1:1".into(), exceptions: exceptions.into() };
            assert_eq!(settings.applies_to(&url.parse().unwrap()), applies, "{exceptions} {url}");
        }
    }
}
