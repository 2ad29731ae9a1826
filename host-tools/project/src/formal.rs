//! Runs the model check for formal tools, when they are signed, checked or built into an image.

use std::collections::BTreeSet;

use anchorite_dispatch::admission::{self, BundleProblem, Code, Rejection};
use anchorite_dispatch::model_check;
use anchorite_wire::effect::Capability;
use anchorite_wire::keys::SecretKey;
use anchorite_wire::manifest::{Bundle, Level, Package};
use serde_json::json;

/// Runs the model check for a tool, and signs a bundle that reports what the search explored.
pub fn make_bundle(package: &Package, code: &Code, key: &SecretKey) -> Result<Bundle, Rejection> {
    let model_check::Explored { moves, states, transitions, depth } = explore(package)?;
    let report = json!({
        "method": "explicit-state search until no new state appears; no SMT solver",
        "capabilities": capabilities(package),
        "moves": moves,
        "states": states,
        "transitions": transitions,
        "depth": depth,
        "counterexample": null,
    });
    Ok(admission::formal::sign(package, code, report, key))
}

/// Runs this release's model check for each of the tools that claim level formal. Whichever release
/// signed a bundle, this release's gate is the one that will run the tool.
pub fn check(tools: &[Package]) -> Result<(), Rejection> {
    let mut checked = BTreeSet::new();
    for package in tools {
        let is_formal =
            package.voucher.as_ref().is_some_and(|it| it.statement.level == Level::Formal);
        if is_formal && checked.insert(capabilities(package)) {
            explore(package)?;
        }
    }
    Ok(())
}

fn explore(package: &Package) -> Result<model_check::Explored, Rejection> {
    model_check::check(&capabilities(package)).map_err(|error| {
        Rejection::of_tool(package, BundleProblem::ModelCheckFails { finding: error.to_string() })
    })
}

fn capabilities(package: &Package) -> BTreeSet<Capability> {
    package.manifest.capabilities.keys().copied().collect()
}
