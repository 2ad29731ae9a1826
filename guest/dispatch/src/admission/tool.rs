//! Admits one tool: its code, its targets, its signature, and the evidence for its level.

use anchorite_labels::Scheme;
use anchorite_sandbox::Loader;
use anchorite_wire::effect::Capability;
use anchorite_wire::manifest::{Level, Manifest, Package};
use anchorite_wire::name::matches;
use anchorite_wire::policy::{Destination, Policy, Service};

use super::code::{Code, check_unsigned};
use super::rejection::{AdmissionProblem, ToolProblem};
use super::signature::{self, Vouched};
use super::{cases, formal};
use crate::grant::Members;
use crate::rules::Tool;

/// Returns the tool as the gate reads it, and what the engine runs.
pub(super) fn admit(
    policy: &Policy,
    scheme: &Scheme,
    package: &Package,
    loader: &mut Loader,
) -> Result<(Tool, Code), AdmissionProblem> {
    let manifest = &package.manifest;
    let code = check_unsigned(package, &policy.bases, loader)?;
    check_targets(policy, manifest)?;
    let Vouched { level, signer } = signature::check_voucher(policy, package, code.digest)?;
    let clearance = signature::check_clearance(scheme, manifest, signer)?;
    if level >= Level::Tested {
        cases::require(manifest, &code)?;
    }
    if let Some(signer) = signer.filter(|_| level == Level::Formal) {
        formal::check(package, &code, &signer.key)?;
    }
    let tool = Tool {
        manifest: manifest.clone(),
        code: code.digest,
        level,
        clearance,
        signer: signer.map(|signer| signer.key),
        expires: signer.and_then(|signer| signer.expires),
        remote: None,
        members: Members::of(&manifest.schema),
        fixed_lists: None,
    };
    Ok((tool, code))
}

/// Checks that the project has every target that the manifest names.
fn check_targets(policy: &Policy, manifest: &Manifest) -> Result<(), ToolProblem> {
    for (&capability, targets) in &manifest.capabilities {
        for target in targets {
            let lacking = match capability {
                Capability::Invoke | Capability::Spawn => {
                    (!has_tool(policy, target)).then_some("tool")
                }
                Capability::Egress | Capability::Publish | Capability::Pay => {
                    (!has_destination(policy, capability, target))
                        .then_some("destination for that capability")
                }
                _ => (!has_collection(policy, target)).then_some("collection"),
            };
            if let Some(kind) = lacking {
                return Err(ToolProblem::UnknownTarget {
                    capability,
                    target: target.clone(),
                    kind,
                });
            }
        }
    }
    Ok(())
}

fn has_collection(policy: &Policy, name: &str) -> bool {
    policy.collections.keys().any(|pattern| matches(pattern, name))
}

/// Upstream servers and models do not count, since a tool reaches them only by invoking their tools.
fn has_destination(policy: &Policy, capability: Capability, name: &str) -> bool {
    policy.destinations.get(name).is_some_and(|found| {
        let is_remote = matches!(service(found), Some(Service::Upstream(_) | Service::Model(_)));
        found.capability == capability && !is_remote
    })
}

fn has_tool(policy: &Policy, name: &str) -> bool {
    let offers = |(server, destination): (&String, _)| match service(destination) {
        Some(Service::Upstream(it)) => it.tools.iter().any(|tool| tool.local_name == name),
        Some(Service::Model(_)) => server == name,
        _ => false,
    };
    policy.tools.iter().any(|tool| tool.manifest.name == name)
        || policy.destinations.iter().any(offers)
}

fn service(destination: &Destination) -> Option<&Service> {
    Some(&destination.route.as_ref()?.service)
}
