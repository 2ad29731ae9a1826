//! Admits one tool: its signature, its effects, and the evidence for its level.

use std::collections::BTreeMap;
use std::rc::Rc;

use anchorite_labels::Label;
use anchorite_sandbox::{ABI, Program};
use anchorite_schema::Schema;
use anchorite_wire::effect::Capability;
use anchorite_wire::fixed::{Digest, hash};
use anchorite_wire::limits::Limits;
use anchorite_wire::manifest::{Level, Manifest, Package};
use anchorite_wire::policy::{Destination, Flavour, Policy, Service, Signer, matches};
use anchorite_wire::text::check_name;

use super::{cases, formal, label};
use crate::rules::{Rules, STATUS_TOOL, Tool};

const DESCRIPTION_BYTES: usize = 8 << 10;

/// A tool, ready to run.
pub struct Code {
    /// Tools with the same module and limits share one.
    pub program: Rc<Program>,
    pub schema: Schema,
    /// The hash of the module.
    pub digest: Digest,
}

/// What has been worked out for one tool of a policy, and holds for the next.
#[derive(Default)]
pub(super) struct Known {
    programs: BTreeMap<(Digest, u64, u32), Rc<Program>>,
    prover: formal::Prover,
}

/// The checks that need neither a signature nor a project.
pub fn check_unsigned(package: &Package) -> Result<Code, String> {
    compile(package, &mut Known::default())
}

fn compile(Package { manifest, code, .. }: &Package, known: &mut Known) -> Result<Code, String> {
    check_description(&manifest.name, &manifest.description, &manifest.schema)?;
    if manifest.abi != ABI {
        return Err(format!("it is for ABI {}, and this release has ABI {ABI}", manifest.abi));
    }
    let schema = Schema::compile(&manifest.schema)
        .map_err(|error| format!("its schema is not usable: {error}"))?;
    let (digest, Limits { fuel, memory_mib }) = (hash(&[code]), manifest.limits);
    let program = match known.programs.get(&(digest, fuel, memory_mib)) {
        Some(program) => program.clone(),
        None => Program::load(code, manifest.limits).map_err(|error| error.to_string())?.into(),
    };
    known.programs.insert((digest, fuel, memory_mib), program.clone());
    // Wasm has no reflection, so what a module imports bounds what it can do.
    if let Some(op) =
        program.operations().iter().find(|op| !manifest.capabilities.contains_key(&op.capability()))
    {
        let (import, capability) = (op.import(), op.capability());
        return Err(format!(
            "it imports anchorite.{import}, and its manifest does not declare {capability}\n  \
             help: under [capabilities], add the line \"{capability}\" = [\"TARGET\"]"
        ));
    }
    Ok(Code { program, schema, digest })
}

/// Checks what an agent is shown of a tool.
pub(super) fn check_description(name: &str, description: &str, schema: &str) -> Result<(), String> {
    check_name("tool", name)?;
    let is_object = |schema: serde_json::Value| schema["type"] == "object";
    if name == STATUS_TOOL {
        Err("that is the name of a built-in tool".into())
    } else if description.len() > DESCRIPTION_BYTES {
        Err(format!("its description is over {DESCRIPTION_BYTES} bytes"))
    } else if !serde_json::from_str(schema).is_ok_and(is_object) {
        Err("its schema must have \"type\": \"object\", as MCP requires".into())
    } else if schema.contains("\"x-mcp-header\"") {
        Err("its schema uses x-mcp-header, which would copy labelled arguments into HTTP headers"
            .into())
    } else {
        Ok(())
    }
}

pub(super) fn admit(
    policy: &Policy,
    rules: &Rules,
    package: &Package,
    known: &mut Known,
) -> Result<(Tool, Code), String> {
    let manifest = &package.manifest;
    let code = compile(package, known)?;
    check_targets(policy, manifest)?;
    let (level, signer) = check_voucher(policy, package, code.digest)?;
    let clearance = check_clearance(rules, manifest, signer)?;
    if level >= Level::Tested {
        cases::require(manifest, &code)?;
    }
    if let Some(signer) = signer.filter(|_| level == Level::Formal) {
        known.prover.check(package, &code, &signer.key)?;
    }
    let (signer, expires) =
        (signer.map(|signer| signer.key), signer.and_then(|signer| signer.expires));
    Ok((
        Tool {
            manifest: manifest.clone(),
            code: code.digest,
            level,
            clearance,
            signer,
            expires,
            remote: None,
        },
        code,
    ))
}

/// A bad signature is refused in both flavours: only its absence can be excused.
fn check_voucher<'a>(
    policy: &'a Policy,
    package: &Package,
    code: Digest,
) -> Result<(Level, Option<&'a Signer>), String> {
    let sign = format!("help: `anchorite tool sign {}`", package.manifest.name);
    let Some(signed) = &package.voucher else {
        return match policy.flavour {
            Flavour::Open => Ok((Level::Unverified, None)),
            Flavour::Enclaved => {
                Err(format!("it is not signed, and the flavour is enclaved\n  {sign}"))
            }
        };
    };
    let (name, signer) =
        (policy.signers.iter().find(|(_, signer)| signer.key == signed.statement.signer))
            .ok_or_else(|| {
                format!("its signer {} is not among the project's signers", signed.statement.signer)
            })?;
    let voucher = signed
        .by(&signer.key)
        .ok_or_else(|| format!("its signature is not one that \"{name}\" made"))?;
    if voucher.code != code {
        Err(format!("its code has changed since it was signed\n  {sign}, if you meant that"))
    } else if voucher.manifest != package.manifest.digest() {
        Err(format!("its manifest has changed since it was signed\n  {sign}, if you meant that"))
    } else if voucher.level > signer.level {
        Err(format!(
            "it claims level {}, and \"{name}\" may vouch for {} at most",
            voucher.level, signer.level
        ))
    } else if voucher.level == Level::Unverified && policy.flavour == Flavour::Enclaved {
        Err("it is unverified, and the flavour is enclaved".into())
    } else {
        Ok((voucher.level, Some(signer)))
    }
}

fn check_clearance(
    rules: &Rules,
    manifest: &Manifest,
    signer: Option<&Signer>,
) -> Result<Label, String> {
    let scheme = &rules.scheme;
    let approved = signer.map_or(Ok(scheme.top()), |signer| label(scheme, &signer.clearance))?;
    let claimed =
        manifest.clearance.as_ref().map_or(Ok(approved), |banner| label(scheme, banner))?;
    if !approved.dominates(claimed) {
        let [claimed, approved] = [claimed, approved].map(|label| scheme.banner(label));
        return Err(format!(
            "it claims clearance {claimed}, and its signer is approved for {approved} only"
        ));
    }
    Ok(claimed)
}

fn check_targets(policy: &Policy, manifest: &Manifest) -> Result<(), String> {
    for (capability, targets) in &manifest.capabilities {
        for target in targets {
            let (kind, declared) = match capability {
                Capability::Invoke | Capability::Spawn => ("tool", has_tool(policy, target)),
                Capability::Egress | Capability::Publish | Capability::Pay => {
                    let serves = |found: &Destination| {
                        let remote = matches!(
                            service(found),
                            Some(Service::Upstream(_) | Service::Model(_))
                        );
                        found.capability == *capability && !remote
                    };
                    (
                        "destination for that capability",
                        policy.destinations.get(target).is_some_and(serves),
                    )
                }
                _ => (
                    "collection",
                    policy.collections.keys().any(|pattern| matches(pattern, target)),
                ),
            };
            if !declared {
                return Err(format!(
                    "it declares {capability} on {target:?}, and the project has no such {kind}"
                ));
            }
        }
    }
    Ok(())
}

fn has_tool(policy: &Policy, name: &str) -> bool {
    let offers = |(server, destination): (&String, _)| match service(destination) {
        Some(Service::Upstream(it)) => it.tools.iter().any(|tool| tool.local_name(server) == name),
        Some(Service::Model(_)) => server == name,
        _ => false,
    };
    policy.tools.iter().any(|tool| tool.manifest.name == name)
        || policy.destinations.iter().any(offers)
}

fn service(destination: &Destination) -> Option<&Service> {
    Some(&destination.route.as_ref()?.service)
}
