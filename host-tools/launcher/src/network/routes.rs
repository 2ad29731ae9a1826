//! Where the guest's own connections may lead, and how many of them there may be.

use anchorite_net::TcpHandle;

use super::proxy::Head;
use super::traffic::Route;

/// The most connections, and so the most threads that dial. Each route has its own, so that slow
/// destinations cannot keep the guest from its broker.
pub(super) const MOST_TO_BROKER: u64 = 64;
/// The largest guest opens fewer than this. A launcher that is short of file descriptors allows fewer still.
pub(super) const MOST_THROUGH_PROXY: u64 = 1536;

/// Where the guest's connections may lead, each as `host:port`.
#[derive(Clone, Debug)]
pub struct Routes {
    pub broker: String,
    /// All that the proxy lets through.
    pub hosts: Vec<String>,
}

/// A connection from the guest that is not yet joined to its far end.
pub(super) struct Opening {
    pub guest: TcpHandle,
    pub route: Route,
    /// `None` once the far end is being dialled.
    pub request: Option<Head>,
}
