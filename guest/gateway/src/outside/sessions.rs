//! What each cell remembers of each upstream server: its session, and which tools it has found as pinned.
//!
//! A server may keep state in a session, and can see whether a call comes with a listing. So cells share
//! none of this. Each server has its own places, so a cell can take one only from cells that use a server
//! to which it may itself write.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use anchorite_dispatch::rules::Rules;
use anchorite_egress::upstream::{McpSession, SESSION_BYTES};
use anchorite_wire::fixed::Id;

/// The most cells that are remembered for one server.
const PLACES: usize = 256;

/// For each server, what its cells remember, with the least recently used first.
#[derive(Default)]
pub(crate) struct UpstreamSessions {
    servers: RefCell<BTreeMap<String, Vec<(Id, CellSession)>>>,
}

/// What one cell remembers of one server.
#[derive(Clone, Default)]
pub(super) struct CellSession {
    pub session: McpSession,
    /// What is known of each pinned tool. It may be shorter than their list.
    pub checked: Vec<Checked>,
    /// The uptime at which `checked` stops counting.
    pub until: Duration,
}

/// Whether a tool may be called with no listing, and why.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Checked {
    No,
    AsPinned,
    /// It has changed, and a call has logged the definition whose hash starts so.
    Logged(Id),
}

/// The most heap that the sessions with all of a project's servers take.
pub(crate) fn sessions_bytes(rules: &Rules) -> usize {
    const PLACE_BYTES: usize = size_of::<(Id, CellSession)>() + SESSION_BYTES;
    let upstreams = rules.destinations.values().filter_map(|destination| destination.upstream());
    let checks = upstreams.map(|it| it.tools.len().saturating_mul(size_of::<Checked>()));
    checks.map(|bytes| PLACE_BYTES.saturating_add(bytes).saturating_mul(PLACES)).sum()
}

impl UpstreamSessions {
    /// Reads or changes what `cell` remembers of `server`.
    pub(super) fn with<T>(
        &self,
        cell: Id,
        server: &str,
        work: impl FnOnce(&mut CellSession) -> T,
    ) -> T {
        let mut servers = self.servers.borrow_mut();
        let places = servers.entry(server.into()).or_default();
        let place = places.iter().position(|(other, _)| *other == cell);
        let mut remembered = place.map(|place| places.remove(place).1).unwrap_or_default();
        let result = work(&mut remembered);
        if places.len() == PLACES {
            places.remove(0);
        }
        places.push((cell, remembered));
        result
    }

    /// Forgets every cell that is not live.
    pub(super) fn keep_cells(&self, is_live: &dyn Fn(Id) -> bool) {
        for places in self.servers.borrow_mut().values_mut() {
            places.retain(|(cell, _)| is_live(*cell));
        }
    }
}
