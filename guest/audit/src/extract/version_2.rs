//! What the closing line of an export of version 2 signs. It is only read.

use anchorite_wire::Time;
use anchorite_wire::fixed::Digest;
use anchorite_wire::keys::Statement;
use serde::{Deserialize, Serialize};

use super::Auditor;

/// An [`Extract`](super::Extract) with the query of that version.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Extract {
    instance: String,
    size: u64,
    root: Digest,
    time: Time,
    query: Query,
    principal: Option<Auditor>,
    withheld: u64,
    gaps: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Query {
    from: u64,
    cell: Option<String>,
    tool: Option<String>,
    since: Option<Time>,
    until: Option<Time>,
    nonce: Option<Digest>,
}

impl From<Extract> for super::Extract {
    fn from(extract: Extract) -> Self {
        let Extract { instance, size, root, time, query, principal, withheld, gaps } = extract;
        let Query { from, cell, tool, since, until, nonce } = query;
        let (subject, contents, leaves) = (None, false, true);
        let query = crate::query::Query {
            from,
            cell,
            tool,
            since,
            until,
            nonce,
            subject,
            contents,
            leaves,
        };
        Self { instance, size, root, time, query, principal, withheld, gaps }
    }
}

impl Statement for Extract {
    const DOMAIN: &'static str = "anchorite/export/2";
}
