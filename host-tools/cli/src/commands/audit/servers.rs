//! What `audit verify` says of attested servers.

use std::collections::{BTreeMap, BTreeSet};

use anchorite_client::coverage::Covering;

/// A line for each server, and one for each caveat.
pub fn lines(evidence: &[Covering]) -> Vec<String> {
    let mut by_server = BTreeMap::<_, Vec<_>>::new();
    evidence
        .iter()
        .for_each(|it| by_server.entry((&it.server, it.kind.to_string())).or_default().push(it));
    let mut lines = Vec::new();
    for ((server, kind), all) in by_server {
        let requests: usize = all.iter().map(|it| it.requests.len()).sum();
        let releases = BTreeSet::from_iter(all.iter().map(|it| it.release.to_string())).len();
        let gpus = all.iter().map(|it| it.gpus).min().unwrap_or_default();
        lines.push(format!(
            "\"{server}\" is attested ({kind}), and its evidence passes again against the pins that the VM logged. \
             Checks: {}, requests covered: {requests}, releases: {releases}, GPUs: {gpus}.",
            all.len()
        ));
        let caveats = BTreeSet::from_iter(all.iter().flat_map(|it| &it.caveats));
        lines.extend(caveats.into_iter().map(|caveat| format!("Of \"{server}\": {caveat}.")));
    }
    lines
}
