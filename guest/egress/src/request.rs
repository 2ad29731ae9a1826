//! A request to a server, and its form in HTTP.

use anchorite_wire::policy::Endpoint;
use hyper::header::{self, HeaderName, HeaderValue};

use crate::connection::FullBody;

/// A request that is ready to be sent.
pub struct HttpRequest<'a> {
    /// The HTTP method.
    pub method: &'a str,
    /// The path and query.
    pub target: &'a str,
    /// Names and values. The client adds `host`, `content-length`, `accept-encoding` and a default `user-agent`.
    pub headers: &'a [(&'a str, &'a str)],
    /// The whole body.
    pub body: Vec<u8>,
}

impl HttpRequest<'_> {
    /// Returns `None` if the method, the target or a header is not valid in HTTP.
    pub(crate) fn build(self, endpoint: &Endpoint) -> Option<hyper::Request<FullBody>> {
        let Self { method, target, headers, body } = self;
        // Any other form of target could name another host.
        if !target.starts_with('/') {
            return None;
        }
        let length = body.len();
        let mut request = hyper::Request::new(FullBody(body.into()));
        *request.method_mut() = method.parse().ok()?;
        *request.uri_mut() = target.parse().ok()?;
        let all = request.headers_mut();
        all.insert(header::USER_AGENT, HeaderValue::from_static(anchorite_wire::USER_AGENT));
        for &(name, value) in headers {
            all.insert(HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?);
        }
        let host = if endpoint.port == 443 { endpoint.host.clone() } else { endpoint.to_string() };
        all.insert(header::HOST, HeaderValue::try_from(host.as_str()).ok()?);
        all.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        if length > 0 || matches!(method, "POST" | "PUT" | "PATCH") {
            all.insert(header::CONTENT_LENGTH, length.into());
        }
        Some(request)
    }
}
