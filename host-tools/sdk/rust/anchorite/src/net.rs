//! HTTPS to the destinations that the project names.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Error, abi};

/// A request. The gateway adds the host and the credential.
#[derive(Clone, Debug, Serialize)]
pub struct Request {
    method: String,
    path: String,
    headers: BTreeMap<String, String>,
    body: String,
}

/// A reply, of any status.
#[derive(Clone, Debug, Deserialize)]
pub struct Response {
    /// The HTTP status.
    pub status: u16,
    /// By name, in lower case.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// The body, if it is text.
    #[serde(default)]
    pub body: String,
    /// The body, if it is not text.
    pub body_base64: Option<String>,
}

/// `net.egress`: sends a request.
pub fn fetch(destination: &str, request: &Request) -> Result<Response, Error> {
    let request = serde_json::to_vec(request)?;
    Ok(serde_json::from_slice(&abi::net_fetch(destination.as_bytes(), &request)?)?)
}

impl Request {
    /// A request with no headers and no body. `path` may end in a query.
    pub fn new(method: &str, path: impl Into<String>) -> Self {
        let (headers, body) = Default::default();
        Self { method: method.into(), path: path.into(), headers, body }
    }

    /// Sets a header, which the destination must allow.
    #[must_use]
    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.insert(name.to_ascii_lowercase(), value.into());
        self
    }

    /// Sets the body. A JSON object or array is sent as `application/json`.
    #[must_use]
    pub fn body(self, body: impl Into<String>) -> Self {
        Self { body: body.into(), ..self }
    }
}
