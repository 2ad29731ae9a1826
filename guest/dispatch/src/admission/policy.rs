//! Checks everything in a policy but its tools: the scheme, people, collections and destinations.

use std::collections::{BTreeMap, BTreeSet};

use anchorite_labels::{About, Label, Scheme, Subject};
use anchorite_screen::Screen;
use anchorite_wire::effect::Capability;
use anchorite_wire::encode;
use anchorite_wire::fixed::hash;
use anchorite_wire::keys::PublicKey;
use anchorite_wire::name::{check_name, matches};
use anchorite_wire::policy::{Collection, Destination, Policy, Principal, Role, Route};

use super::rejection::{AdmissionProblem, DestinationProblem, Rejection};
use super::{declassifying, route};
use crate::rules::{AdmittedDestination, AdmittedPrincipal, Area, Authority, Rules, Server};

/// The rules of a policy, with an empty list of tools.
pub(super) fn rules_without_tools(policy: &Policy) -> Result<Rules, Rejection> {
    let scheme =
        Scheme::new(&policy.scheme).map_err(|error| Rejection::new("the scheme", error))?;
    let roles = roles(policy, &scheme)?;
    let principals = principals(policy, &roles, &scheme)?;
    check_signers(policy, &scheme)?;
    let areas = areas(policy, &scheme)?;
    let screen = Screen::new(&policy.screening).map_err(|error| Rejection::new("[dlp]", error))?;
    let mut destinations = BTreeMap::new();
    for (name, given) in &policy.destinations {
        let admitted = destination(name, given, &scheme, &screen)
            .map_err(|problem| Rejection::named("destination", name, problem))?;
        destinations.insert(name.clone(), admitted);
    }
    declassifying::check(policy, &scheme, &destinations)?;
    let kinds = destinations.values().filter_map(AdmittedDestination::per);
    let kinds = kinds.chain(areas.iter().filter_map(|area| area.per.as_deref()));
    let subject_kinds = kinds.map(String::from).collect();
    Ok(Rules {
        labelling: policy.labelling(),
        scheme,
        approval_seconds: policy.approval_seconds,
        pending_seconds: policy.pending_seconds,
        approval_rules: policy.approval_rules.clone(),
        approvers: hash(&[&encode(&(&policy.approval_rules, &policy.principals, &policy.roles))]),
        principals,
        broker: policy.broker,
        roles,
        areas,
        templates: policy.templates.clone(),
        subject_kinds,
        totals_of_a_cell: 0,
        relies_on_trust: false,
        retention: policy.retention,
        destinations,
        tools: Vec::new(),
        preapprovals: policy.preapprovals.clone(),
    })
}

fn roles(policy: &Policy, scheme: &Scheme) -> Result<BTreeMap<String, Authority>, Rejection> {
    let mut roles = BTreeMap::new();
    for (name, role) in &policy.roles {
        let Role { clearance, may, templates } = role.clone();
        let clearance = label_of("role", name, &clearance, scheme)
            .map_err(|problem| Rejection::named("role", name, problem))?
            .with(About::All);
        roles.insert(
            name.clone(),
            Authority { role: Some(name.clone()), clearance, may, templates },
        );
    }
    Ok(roles)
}

fn principals(
    policy: &Policy,
    roles: &BTreeMap<String, Authority>,
    scheme: &Scheme,
) -> Result<BTreeMap<PublicKey, AdmittedPrincipal>, Rejection> {
    let mut principals = BTreeMap::new();
    for (name, principal) in &policy.principals {
        let reject = |problem| Rejection::named("principal", name, problem);
        let clearance =
            label_of("principal", name, &principal.clearance, scheme).map_err(reject)?;
        let Principal { key, may, templates, .. } = principal.clone();
        let clearance = clearance.with(About::All);
        let mut authorities = vec![Authority { role: None, clearance, may, templates }];
        for role in &principal.roles {
            let unknown = || reject(AdmissionProblem::UnknownRole(role.clone()));
            authorities.push(roles.get(role).ok_or_else(unknown)?.clone());
        }
        let admitted = AdmittedPrincipal::new(name.clone(), key, authorities);
        if let Some(other) = principals.insert(principal.key, admitted) {
            return Err(reject(AdmissionProblem::PrincipalKeyTaken { other: other.name }));
        }
    }
    Ok(principals)
}

fn check_signers(policy: &Policy, scheme: &Scheme) -> Result<(), Rejection> {
    let mut keys = BTreeSet::new();
    for (name, signer) in &policy.signers {
        let reject = |problem| Rejection::named("signer", name, problem);
        label_of("signer", name, &signer.clearance, scheme).map_err(reject)?;
        if !keys.insert(signer.key) {
            return Err(reject(AdmissionProblem::SignerKeyTaken));
        }
    }
    Ok(())
}

fn areas(policy: &Policy, scheme: &Scheme) -> Result<Vec<Area>, Rejection> {
    let mut areas: Vec<Area> = Vec::new();
    for (pattern, collection) in &policy.collections {
        let name = pattern.strip_suffix('*').unwrap_or(pattern);
        let label = label_of("collection", name, &collection.label, scheme)
            .map_err(|problem| Rejection::named("collection", name, problem))?;
        let reject = |problem| Rejection::named("collection", pattern, problem);
        let overlaps =
            |area: &&Area| matches(&area.pattern, pattern) || matches(pattern, &area.pattern);
        if let Some(other) = areas.iter().find(overlaps) {
            return Err(reject(AdmissionProblem::CollectionsOverlap {
                other: other.pattern.clone(),
            }));
        }
        if !(1..=4096).contains(&collection.size_mib) {
            return Err(reject(AdmissionProblem::CollectionSize));
        }
        let quota = (collection.size_mib as usize) << 20;
        let Collection { per, integrity, .. } = collection.clone();
        if let Some(kind) = &per {
            Subject::check_kind(kind).map_err(|problem| reject(problem.into()))?;
            if name != pattern {
                return Err(reject(AdmissionProblem::PerFamily));
            }
        }
        let label = if per.is_some() { label.with(About::All) } else { label };
        areas.push(Area { pattern: pattern.clone(), label, per, integrity, quota });
    }
    Ok(areas)
}

fn destination(
    name: &str,
    given: &Destination,
    scheme: &Scheme,
    screen: &Screen,
) -> Result<AdmittedDestination, AdmissionProblem> {
    let capability = given.capability;
    if !matches!(capability, Capability::Egress | Capability::Publish | Capability::Pay) {
        return Err(DestinationProblem::NotOutbound.into());
    }
    let accepts = label_of("destination", name, &given.accepts, scheme)?;
    let returns = label_of("destination", name, &given.returns, scheme)?;
    let server = |route: &Route| -> Result<Server, AdmissionProblem> {
        route::check(capability, route)?;
        Ok(Server { route: route.clone(), screen: screen.with(&route.screening)? })
    };
    let server = given.route.as_ref().map(server).transpose()?;
    let Destination { integrity, write_down, .. } = *given;
    let admitted =
        AdmittedDestination { capability, accepts, returns, integrity, write_down, server };
    let mut bindings = admitted.upstream().into_iter().flat_map(|upstream| &upstream.bindings);
    bindings.try_for_each(|binding| Subject::check_kind(binding))?;
    Ok(admitted)
}

/// Checks the name of a `kind` of thing, and reads its banner.
fn label_of(
    kind: &str,
    name: &str,
    banner: &str,
    scheme: &Scheme,
) -> Result<Label, AdmissionProblem> {
    check_name(kind, name)?;
    let label = scheme.parse(banner)?;
    if label.subject().is_some() { Err(AdmissionProblem::OneSubject) } else { Ok(label) }
}
