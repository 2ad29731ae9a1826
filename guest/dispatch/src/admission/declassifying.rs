//! Refuses a destination through which data could come back under a lower label, unless it says so.

use std::collections::BTreeMap;

use anchorite_labels::{About, Scheme};
use anchorite_wire::policy::Policy;

use super::rejection::{DestinationProblem, Rejection};
use crate::rules::AdmittedDestination;

/// A host may repeat, on any of its ports and paths, whatever it accepts or returns on any other. So
/// each entry's `returns` must cover both labels of every entry for its host, its own included.
pub(super) fn check(
    policy: &Policy,
    scheme: &Scheme,
    all: &BTreeMap<String, AdmittedDestination>,
) -> Result<(), Rejection> {
    let declassifies = |name: &str| policy.destinations.get(name).is_some_and(|it| it.declassifies);
    for (name, entry) in all.iter().filter(|(name, _)| !declassifies(name)) {
        let require = |label, origin: &dyn Fn() -> String| {
            if entry.returns.dominates(label) {
                return Ok(());
            }
            let [returns, label] = [entry.returns, label].map(|label| scheme.banner(label));
            let problem = DestinationProblem::Declassifies { returns, origin: origin(), label };
            Err(Rejection::named("destination", name, problem))
        };
        require(entry.accepts, &|| "accepts".into())?;
        let Some(here) = host(entry) else { continue };
        for (other, it) in all.iter().filter(|(_, it)| host(it) == Some(here)) {
            for (verb, label) in [("accepts", it.accepts), ("returns", it.returns)] {
                // What one entry keeps apart by subject, another could hand to any cell.
                let is_mixed = it.per().is_some() && it.per() != entry.per();
                let label = if is_mixed { label.with(About::All) } else { label };
                require(label, &|| format!("\"{other}\" is also on {here} and {verb}"))?;
            }
        }
    }
    Ok(())
}

fn host(destination: &AdmittedDestination) -> Option<&str> {
    Some(&destination.server.as_ref()?.route.endpoint.host)
}
