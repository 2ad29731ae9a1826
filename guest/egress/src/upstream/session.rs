//! What has been agreed with a server, and the handshake that agrees on it.

use anchorite_mcp::{HANDSHAKE_REVISIONS, REVISIONS, STATELESS_REVISION};
use serde::Deserialize;

use super::McpClient;
use super::exchange::{CLIENT_INFO, RpcRequest};
use super::reply::McpReply;
use crate::error::{NotSent, SendError};

/// The longest session id.
pub const SESSION_BYTES: usize = 2048;

/// Revisions from before Streamable HTTP, which some servers name though they speak that. Listing and
/// calling tools were the same in them.
const OLD_REVISIONS: [&str; 2] = ["2024-11-05", "2024-10-07"];

/// What has been agreed with a server. By default, nothing has.
#[derive(Clone, Default)]
pub struct McpSession {
    pub(super) revision: Option<&'static str>,
    pub(super) id: Option<String>,
    /// Whether the server wants its path with a slash at the end where the URL has none, or the reverse.
    pub(super) toggles_slash: bool,
    /// Whether it answered a stateless request as an older server that overlooks the revision would.
    pub(super) may_need_handshake: bool,
    /// Whether its last listing failed, with no sign of why.
    pub(super) is_doubted: bool,
    pub(super) requests: u16,
}

/// The result of `initialize`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Initialized {
    protocol_version: String,
}

impl McpSession {
    /// Whether a server would take a request in either for one in the other.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.revision, &self.id, self.toggles_slash)
            == (other.revision, &other.id, other.toggles_slash)
    }

    /// Whether a server that lists its tools for anyone says that a call needs a handshake.
    pub fn lacks_handshake(&self, reply: &McpReply) -> bool {
        self.may_need_handshake
            && reply.status != 429
            && reply.result().is_none()
            && ["session", "initializ"].iter().any(|word| reply.mentions(word))
    }

    /// If the call lacked a handshake, the next listing begins with one.
    pub fn note_reply_to_call(&mut self, reply: &McpReply) {
        if self.lacks_handshake(reply) {
            self.revision = None;
        }
    }

    /// Whether each request names its revision, and repeats parts of itself in headers.
    pub fn is_stateless(&self) -> bool {
        self.revision == Some(STATELESS_REVISION)
    }
}

impl McpClient<'_> {
    /// Opens a session. The inner error is the reply with which the server declined.
    pub(super) async fn initialize(&mut self) -> Result<Result<(), McpReply>, SendError> {
        (self.session.revision, self.session.id) = (None, None);
        let [mut offer, older @ ..] = HANDSHAKE_REVISIONS;
        let mut older = older.into_iter().chain(OLD_REVISIONS);
        let (reply, named) = loop {
            let rest = r#"","capabilities":{},"clientInfo":"#;
            let params = [r#""protocolVersion":""#, offer, rest, CLIENT_INFO];
            let reply = self.request(RpcRequest::new("initialize", &params)).await?;
            if let Some(Initialized { protocol_version }) = reply.result_as() {
                break (reply, protocol_version);
            }
            // A server should answer with a revision of its own, but some only refuse ours.
            match older.next().filter(|_| reply.mentions("version") && reply.status != 429) {
                Some(next) => offer = next,
                None => return Ok(Err(reply)),
            }
        };
        let Some(revision) = REVISIONS.into_iter().chain(OLD_REVISIONS).find(|it| *it == named)
        else {
            // Agents read this error, so it repeats nothing of the server's but a date.
            if named.len() != offer.len()
                || named.contains(|c: char| !c.is_ascii_digit() && c != '-')
            {
                return Ok(Err(reply));
            }
            let server = self.endpoint.to_string();
            return Err(NotSent::UnknownRevision { server, revision: named }.into());
        };
        (self.session.revision, self.session.id) = (Some(revision), reply.session_id);
        self.notify(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#.into()).await?;
        Ok(Ok(()))
    }
}
