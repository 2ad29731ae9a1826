//! Offers a verified VM to an unmodified MCP client, which needs to know nothing of evidence or keys.

mod awaited;
mod body;
mod completions;
mod fault;
mod http;
mod input;
mod loopback;
mod relayed;
mod stdio;
mod tasks;

pub use self::http::HttpProxy;
pub use self::loopback::Loopback;
pub use self::stdio::serve_stdio;
