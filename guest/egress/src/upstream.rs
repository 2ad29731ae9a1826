//! Lists and calls the tools of an MCP server, in whichever revision it speaks.

mod exchange;
mod listing;
mod reply;
mod session;

use std::any::Any;
use std::time::Duration;

use anchorite_machine::{Runtime, Task};
use anchorite_mcp::{NAME_HEADER, encode_header};
use anchorite_wire::Time;
use anchorite_wire::fixed::Id;
use anchorite_wire::owner::Bindings;
use anchorite_wire::policy::Endpoint;

use self::exchange::RpcRequest;
pub use self::listing::ToolVisitor;
pub use self::reply::McpReply;
pub use self::session::{McpSession, SESSION_BYTES};
use crate::client::Client;
use crate::error::SendError;

/// The member of a call's `_meta` that holds its cell's bindings.
const BINDINGS_META: &str = "anchorite/bindings";

/// A client for one call of a server's tool, or for one listing of them.
pub struct McpClient<'a> {
    /// Its clock.
    pub runtime: &'a dyn Runtime,
    /// What carries its requests.
    pub client: &'a Client,
    /// The server.
    pub endpoint: &'a Endpoint,
    /// The path and query of the server's URL.
    pub path: &'a str,
    /// Headers for every request.
    pub headers: &'a [(&'a str, &'a str)],
    /// The time at which the server's certificate is judged.
    pub now: Time,
    /// The time for each request.
    pub time_limit: Duration,
    /// The call's idempotency key. It also keeps these request ids apart from others in the session.
    pub id: Id,
    /// The session to go on with. A listing replaces it if the server has forgotten it.
    pub session: McpSession,
    /// Waits for leave to use a second connection, as answering a request of the server's does. The
    /// leave lasts until it is dropped.
    pub second_connection: &'a dyn Fn() -> Task<'a, Box<dyn Any>>,
}

impl McpClient<'_> {
    /// Calls a tool once, in a session that [`Self::list`] has opened. `param_headers` are those that the
    /// tool asks for, which only the stateless revision has.
    pub async fn call(
        &mut self,
        tool: &str,
        arguments: &str,
        param_headers: &[(&str, String)],
        bindings: &Bindings,
    ) -> Result<McpReply, SendError> {
        let name = serde_json::Value::from(tool).to_string();
        let (encoded_name, key) = (encode_header(tool), self.id.to_string());
        let mut headers = vec![(NAME_HEADER, &*encoded_name), ("idempotency-key", &key)];
        // An agent's argument never replaces a header that the owner has set.
        let is_free = |name: &str| self.headers.iter().all(|(set, _)| *set != name);
        let params = param_headers.iter().map(|(name, value)| (*name, value.as_str()));
        headers.extend(params.filter(|(name, _)| self.session.is_stateless() && is_free(name)));
        let meta = (!bindings.is_empty())
            .then(|| format!(r#""{BINDINGS_META}":{}"#, serde_json::json!(bindings)));
        let params = [r#""name":"#, &name, r#","arguments":"#, arguments];
        let request =
            RpcRequest { meta, headers: &headers, ..RpcRequest::new("tools/call", &params) };
        self.request(request).await
    }
}
