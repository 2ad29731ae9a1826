//! Offers a verified VM to an unmodified MCP client, which needs to know nothing of evidence or keys.

mod awaited;
mod completions;
mod http;
mod input;
mod loopback;
mod relayed;
mod stdio;

use anchorite_mcp::Fault;

pub use self::http::HttpProxy;
pub use self::loopback::Loopback;
pub use self::stdio::serve_stdio;
use crate::Error;

fn fault(error: &Error) -> Fault {
    Fault::http(if matches!(error, Error::Refused(_)) { 403 } else { 502 }, error.to_string())
}
