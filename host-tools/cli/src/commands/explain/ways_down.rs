//! Every way by which a project lets data reach a lower label, or leave its subject.

use anchorite_dispatch::rules::{AdmittedLists, Rules, Tool};
use anchorite_labels::About;
use anchorite_wire::effect::Capability;
use anchorite_wire::owner::Otherwise;
use anchorite_wire::policy::{Policy, Right};
use serde::Serialize;

use super::{people, pinning_grants};

#[derive(Serialize)]
pub struct WayDown {
    kind: Kind,
    /// The tool, destination or template.
    name: String,
    needs_a_person: bool,
    /// For fixed lists: the most that one cell's choices of values can tell.
    bits: Option<f64>,
    pub text: String,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    FixedLists,
    PinnedGrant,
    Bindings,
    Promise,
    Shared,
    Ask,
    Release,
    Declassifiers,
}

pub fn all(policy: &Policy, rules: &Rules) -> Vec<WayDown> {
    let mut ways = Vec::new();
    let mut add = |kind, name: &str, bits, text: String| {
        let needs_a_person = matches!(kind, Kind::Ask | Kind::Release | Kind::Declassifiers);
        ways.push(WayDown { kind, name: name.into(), needs_a_person, bits, text });
    };
    for tool in &rules.tools {
        let name = &tool.manifest.name;
        if let Some(AdmittedLists { destination, lists, calls }) = &tool.fixed_lists {
            let each = lists.values().fold(0.0, |bits, list| bits + (list.len() as f64).log2());
            let bits = each * *calls as f64;
            let text = format!(
                "{name} may write down to {destination} from fixed lists, with no person: {each:.1} bits a call and \
                 {bits:.1} in a cell's {calls} calls, besides whether and when it calls"
            );
            add(Kind::FixedLists, name, Some(bits), text);
        }
        for target in
            tool.manifest.capabilities.get(&Capability::WriteIrreversible).into_iter().flatten()
        {
            add(
                Kind::Release,
                name,
                None,
                format!("{name} may ask a declassifier to release into {target}"),
            );
        }
    }
    for (name, template) in &rules.templates {
        let Some(kind) = template.binds.intersection(&rules.subject_kinds).next() else { continue };
        for tool in rules.tools.iter().filter(|tool| sends(tool)) {
            for grant in pinning_grants(template, tool) {
                let (tool, members) = (&tool.manifest.name, &tool.members);
                let pinned = people(grant.pinned().iter());
                let free = match Vec::from_iter(grant.free()) {
                    _ if members.is_none() => "; any member that it does not name is free".into(),
                    free if free.is_empty() => String::new(),
                    free => format!(
                        "; check that none of these chooses a recipient: {}",
                        people(free.into_iter())
                    ),
                };
                let text = format!(
                    "in a {name} cell, {tool} may send out its {kind}'s data with no person, since a grant pins \
                     {pinned} to the cell's bindings{free}"
                );
                add(Kind::PinnedGrant, name, None, text);
            }
        }
    }
    for (name, it) in &rules.destinations {
        if let Some(upstream) = it.upstream().filter(|upstream| !upstream.bindings.is_empty()) {
            let text = format!(
                "{name} is sent these bindings with each call: {}",
                people(upstream.bindings.iter())
            );
            add(Kind::Bindings, name, None, text);
        }
        if let Some(kind) = it.per() {
            add(
                Kind::Promise,
                name,
                None,
                format!("{name} is trusted to keep each {kind}'s data apart"),
            );
        }
        if policy.destinations[name].declassifies {
            let [accepts, returns] =
                [it.accepts, it.returns].map(|label| rules.scheme.banner(label));
            let text = format!(
                "{name} accepts {accepts}, and is trusted to return nothing above {returns}"
            );
            add(Kind::Promise, name, None, text);
        }
        if it.write_down == Otherwise::Ask {
            add(
                Kind::Ask,
                name,
                None,
                format!("a write down to {name} asks a declassifier, who sees the payload"),
            );
        }
    }
    if !rules.subject_kinds.is_empty() {
        for rule in rules.preapprovals.iter().filter(|rule| rule.day_total.is_some()) {
            let text = format!(
                "any cell that calls {} learns whether all subjects' payments have used the day's total",
                rule.tool
            );
            add(Kind::Shared, &rule.tool, None, text);
        }
    }
    for area in rules
        .areas
        .iter()
        .filter(|area| area.label.about() == About::All && rules.is_written_blind(area))
    {
        let text = format!(
            "subjects share the room in {}, and each can learn that it has run out",
            area.pattern
        );
        add(Kind::Shared, &area.pattern, None, text);
    }
    let declassifiers = rules.authorities().filter(|(_, it)| it.may.contains(&Right::Declassify));
    let text = format!(
        "declassifiers may approve a write down, pin a grant, and roll back, renew or migrate downwards: {}",
        people(declassifiers.map(|(name, _)| name))
    );
    add(Kind::Declassifiers, "", None, text);
    ways
}

fn sends(tool: &Tool) -> bool {
    let outbound = [Capability::Egress, Capability::Publish, Capability::Pay];
    outbound.iter().any(|it| tool.manifest.capabilities.contains_key(it))
}
