//! How a destination is reached, and what may be asked of it.

use std::collections::BTreeSet;
use std::fmt;

use anchorite_labels::Integrity;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::signer::Signer;
use super::unattended::Permission;
use crate::dialect::Dialect;
use crate::effect::Capability;
use crate::owner::Otherwise;
use crate::screening::Actions;

/// Somewhere that the guest may send requests to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    /// The one capability that reaches it.
    pub capability: Capability,
    /// The highest label that may be sent to it.
    pub accepts: String,
    /// The label of its replies.
    pub returns: String,
    /// Whether the owner promises that its replies hold nothing above `returns`, though its host
    /// has data of a higher label.
    pub declassifies: bool,
    /// What becomes of a request from a cell whose label is above `accepts`.
    pub write_down: Otherwise,
    /// Whether its replies make a cell untrusted.
    pub integrity: Integrity,
    /// How it is reached. Without a route, requests are gated and logged, and nothing is sent.
    pub route: Option<Route>,
}

/// An HTTPS server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    /// A DNS name in lower case, or an IPv4 address.
    pub host: String,
    /// The TCP port.
    pub port: u16,
    /// The authorities that may vouch for it. If there are none, the policy's `web_roots` may.
    pub roots: Vec<Root>,
}

/// What a verifier needs of an authority's certificate, each part in DER without its outer tag.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Root {
    /// The authority's name.
    pub subject: ByteBuf,
    /// Its public key.
    pub key: ByteBuf,
    /// The names that it may vouch for, if they are limited.
    pub constraints: Option<ByteBuf>,
}

/// How a destination is reached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    /// The server.
    pub endpoint: Endpoint,
    /// The protocol, and what may be asked in it.
    pub service: Service,
    /// The headers that go on every request, each a name in lower case and a value.
    pub headers: Vec<(String, String)>,
    /// The secret that goes with every request, if there is one.
    pub login: Option<Login>,
    /// How long a request may take, up to the last byte of its reply.
    pub seconds: u32,
    /// Where screening differs from the project's.
    pub screening: Actions,
}

/// How the gateway sends a secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Login {
    /// The secret's name.
    pub secret: String,
    /// The header's name, and what comes before the secret in it. Without one, the secret takes the
    /// place of [`Self::PLACEHOLDER`] in the path or query, at the moment of sending.
    pub header: Option<(String, String)>,
}

/// The kind of server that a destination is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Service {
    /// An HTTP API, for `net.egress`.
    Api(Api),
    /// The path and query to which `publish` or `pay` posts.
    Sink(String),
    /// An MCP server, whose tools the gateway offers as its own.
    Upstream(Upstream),
    /// A language model.
    Model(Model),
}

/// The requests that tools may send to an HTTP API.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Api {
    /// The allowed methods, in upper case.
    pub methods: Vec<String>,
    /// The allowed prefixes of a path. A prefix matches whole segments.
    pub paths: Vec<String>,
    /// The parameters that come first in the query of every request.
    pub query: String,
    /// The headers that tools may set, besides the usual ones.
    pub headers: Vec<String>,
}

/// An MCP server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Upstream {
    /// The path of its MCP endpoint.
    pub path: String,
    /// The tools that the project takes from it.
    pub tools: Vec<UpstreamTool>,
    /// If there are any, the server must show a clearance document that one of them has signed.
    pub vouchers: Vec<(String, Signer)>,
    /// The bindings that go with each call, of those that its cell has.
    pub bindings: BTreeSet<String>,
    /// One of `bindings`, by which the owner promises that the server keeps subjects apart. It then serves
    /// only cells that are bound to such a subject, and both its labels name that subject.
    pub per: Option<String>,
    /// What becomes of a call to a tool that differs from its pin.
    pub on_change: OnChange,
    /// For how long a cell relies on one listing of the server's tools.
    pub check_seconds: u32,
}

/// What becomes of a call to an upstream tool that differs from its pin. The log says so either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnChange {
    /// It is sent, if the server still takes all that the pinned schema allows.
    #[default]
    Log,
    /// It is refused.
    Refuse,
}

/// A tool of an [`Upstream`] server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UpstreamTool {
    /// The server's name for it.
    pub name: String,
    /// The name by which agents and tools call it.
    pub local_name: String,
    /// Its description and schemas as they were reviewed, in canonical JSON.
    pub definition: String,
    /// Whether a call waits for an approver.
    pub calls: Permission,
}

/// A language model, which is asked in any [`Dialect`] that its provider serves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Model {
    /// The path of its base URL, with no slash at the end, and any query.
    pub path: String,
    /// The provider's name for it.
    pub id: String,
    /// Whether a request waits for an approver.
    pub calls: Permission,
    /// The longest completion, in tokens, if the project limits it.
    pub max_tokens: Option<u64>,
    /// The field that tells the provider a chat's limit. Without one, it is the field that the client used.
    pub max_tokens_field: Option<String>,
    /// Whether the gateway asks for the usage of a streamed chat, even if the client does not.
    pub stream_usage: bool,
    /// Whether the secret also goes in `x-api-key`, in Anthropic's dialects.
    pub sends_api_key: bool,
    /// The fields that a request may have, besides the standard ones.
    pub fields: Vec<String>,
}

impl Login {
    /// Marks the secret's place in a URL. No tool can write it, since braces in a tool's path are
    /// escaped.
    pub const PLACEHOLDER: &str = "{secret}";

    /// The header that carries `secret`, if one does.
    pub fn header_with(&self, secret: &str) -> Option<(&str, String)> {
        self.header.as_ref().map(|(name, prefix)| (name.as_str(), [prefix, secret].concat()))
    }

    /// The path and query to send: `target`, with `secret` in place of the placeholder.
    pub fn target_with(&self, secret: &str, target: &str) -> String {
        if self.header.is_some() {
            return target.into();
        }
        // All but RFC 3986's unreserved characters.
        const ESCAPED: &AsciiSet =
            &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
        target.replace(Self::PLACEHOLDER, &utf8_percent_encode(secret, ESCAPED).to_string())
    }
}

impl Model {
    /// The path and query for a request in `dialect`.
    pub fn target(&self, dialect: Dialect) -> String {
        let (base, query) = self.path.split_at(self.path.find('?').unwrap_or(self.path.len()));
        // A base URL for Anthropic's clients leaves the version out, and one for OpenAI's has it.
        let has_version = base.rsplit('/').next().is_some_and(|last| last.starts_with("v1"));
        let slash = if dialect.is_anthropic() && !has_version { "/v1/" } else { "/" };
        [base, slash, dialect.name(), query].concat()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
