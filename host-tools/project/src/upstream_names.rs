//! Gives each tool of an upstream server the name by which agents call it.
//!
//! A server may name a tool anything, while editors and models' APIs take only letters, digits, `_` and `-`.
//! Grants and cells refer to a tool by name, so a pinned tool keeps the one in its file, whatever comes later.

use std::collections::BTreeSet;
use std::path::Path;

use anchorite_dispatch::rules::{PLAN_TOOL, RESULT_TOOL, STATUS_TOOL};
use anchorite_wire::fixed::hash;
use anchorite_wire::limits::NAME_BYTES;
use anchorite_wire::name::check_name;
use anchorite_wire::policy::{Policy, Service};

use crate::pinned::{self, plain_name};

/// Names every upstream tool in `policy`. `local_tools` are the names of the project's own.
pub(crate) fn assign(root: &Path, local_tools: Vec<String>, policy: &mut Policy) {
    let mut taken = BTreeSet::from_iter(local_tools);
    taken.extend([PLAN_TOOL, RESULT_TOOL, STATUS_TOOL].map(String::from));
    let mut unnamed = Vec::new();
    for (server, destination) in &mut policy.destinations {
        match destination.route.as_mut().map(|route| &mut route.service) {
            Some(Service::Model(_)) => _ = taken.insert(server.clone()),
            Some(Service::Upstream(upstream)) => {
                // A bad name or file is reported where the definitions are read.
                let pins = check_name("upstream", server).ok();
                let pins = pins.and_then(|()| pinned::read(root, server).ok()).unwrap_or_default();
                for tool in &mut upstream.tools {
                    match pins.get(&tool.name) {
                        Some(pin) => {
                            tool.local_name.clone_from(&pin.local_name);
                            taken.insert(pin.local_name.clone());
                        }
                        None => unnamed.push((server, tool)),
                    }
                }
            }
            _ => {}
        }
    }
    // A tool whose name needs no change has the first claim to it.
    unnamed.sort_by_key(|(server, tool)| !plain_name(server, &tool.name).chars().all(is_accepted));
    for (server, tool) in unnamed {
        let plain = plain_name(server, &tool.name);
        let mut name = plain.replace(|c| !is_accepted(c), "_");
        if name.len() > NAME_BYTES || taken.contains(&name) {
            let digest = hash(&[server.as_bytes(), b"\0", tool.name.as_bytes()]).prefix::<4>();
            let suffix = format!("_{digest}");
            name.truncate(NAME_BYTES - suffix.len());
            name += &suffix;
        }
        taken.insert(name.clone());
        tool.local_name = name;
    }
}

fn is_accepted(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}
