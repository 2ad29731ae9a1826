//! The policy that these tests share.

use std::collections::{BTreeMap, BTreeSet};

use anchorite_labels::{Integrity, SchemeSpec};
use anchorite_tests::puppet;
use anchorite_wire::effect::Capability::{self, *};
use anchorite_wire::keys::SecretKey;
use anchorite_wire::limits::Limits;
use anchorite_wire::manifest::{Case, Level, Manifest, Package};
use anchorite_wire::owner::Otherwise;
use anchorite_wire::policy::{
    Collection, Destination, Endpoint, Flavour, Model, Permission, Policy, Principal, Right, Route,
    Service, Signer, Tee, Upstream, UpstreamTool,
};

pub const OWNER: u8 = 1;
/// May approve and make cells, up to INTERNAL.
pub const CLERK: u8 = 2;
/// May approve anything, and may not declassify.
pub const APPROVER: u8 = 3;
pub const SIGNER: u8 = 4;
pub const BROKER: u8 = 5;

const TOP: &str = "SCI//A/B";

pub const COLLECTIONS: [(&str, &str); 7] = [
    ("public", "PUBLIC"),
    ("internal", "INTERNAL"),
    ("secret", "CONFIDENTIAL"),
    ("alpha", "CONFIDENTIAL//A"),
    ("beta", "CONFIDENTIAL//B"),
    ("tmp-*", "PUBLIC"),
    ("case-*", "CONFIDENTIAL"),
];

/// Each with its capability, and the labels that it accepts and returns.
const DESTINATIONS: [(&str, Capability, &str, &str); 4] = [
    ("web", Egress, "PUBLIC", "PUBLIC"),
    ("oracle", Egress, "PUBLIC", "CONFIDENTIAL"),
    ("feed", Publish, "PUBLIC", "PUBLIC"),
    ("bank", Pay, "PUBLIC", "PUBLIC"),
];

pub fn key(seed: u8) -> SecretKey {
    SecretKey::from_seed([seed; 32])
}

/// Three puppets. `puppet` and `trusted` declare everything, and the world pre-approves all that
/// `trusted` and `narrow` do. `narrow` may only read "public" and start the others.
pub fn policy() -> Policy {
    let mut scheme = SchemeSpec::preset("default").unwrap();
    scheme.add_compartments(&["A".into(), "B".into()]);
    let principal = |name: &str, seed, clearance: &str, may: &[Right]| {
        (
            name.into(),
            Principal {
                key: key(seed).public(),
                clearance: clearance.into(),
                may: may.iter().copied().collect(),
                templates: BTreeSet::new(),
                roles: BTreeSet::new(),
            },
        )
    };
    let signer = Signer {
        key: key(SIGNER).public(),
        clearance: TOP.into(),
        level: Level::Formal,
        expires: None,
    };
    let mut narrow = manifest("narrow");
    narrow
        .capabilities
        .iter_mut()
        .filter(|(capability, _)| !matches!(capability, Invoke | Spawn))
        .for_each(|(_, targets)| targets.clear());
    narrow.capabilities.insert(Read, ["public".into()].into());
    Policy {
        tee: Tee::None,
        project: "gate".into(),
        generation: 0,
        vault: None,
        screening: Default::default(),
        bases: Default::default(),
        web_roots: Vec::new(),
        retention: None,
        flavour: Flavour::Enclaved,
        broker: key(BROKER).public(),
        scheme,
        approval_seconds: 300,
        pending_seconds: None,
        approval_rules: Vec::new(),
        principals: BTreeMap::from([
            principal("owner", OWNER, TOP, &Right::ALL),
            principal("clerk", CLERK, "INTERNAL", &[Right::Approve, Right::Cells, Right::Data]),
            principal("approver", APPROVER, TOP, &[Right::Approve]),
        ]),
        roles: BTreeMap::new(),
        signers: [("author".into(), signer)].into(),
        collections: COLLECTIONS
            .map(|(name, label)| {
                (
                    name.into(),
                    Collection { label: label.into(), size_mib: 1, ..Collection::default() },
                )
            })
            .into(),
        destinations: DESTINATIONS
            .map(|(name, capability, accepts, returns)| {
                (
                    name.into(),
                    Destination {
                        capability,
                        accepts: accepts.into(),
                        returns: returns.into(),
                        declassifies: false,
                        write_down: Otherwise::Refuse,
                        integrity: Integrity::Untrusted,
                        route: None,
                    },
                )
            })
            .into(),
        tools: [manifest("puppet"), manifest("trusted"), narrow]
            .map(|manifest| signed(manifest, Level::Declared))
            .into(),
        preapprovals: Vec::new(),
        fixed_lists: BTreeMap::new(),
        templates: BTreeMap::new(),
    }
}

/// Adds servers, which accept PUBLIC: the sink `wall`, where a lone "1" is blocked, the upstream tools
/// `plain_ask` and `wise_ask`, and the model `wise-model`. Those named wise return CONFIDENTIAL.
pub fn policy_with_servers() -> Policy {
    let mut policy = policy();
    let mut trusted = manifest("trusted");
    let upstream = |local_name: &str| {
        let definition = r#"{"inputSchema":{"type":"object"}}"#.into();
        let (name, local_name) = ("ask".into(), local_name.into());
        let tools = vec![UpstreamTool { name, local_name, definition, calls: Permission::Allow }];
        Service::Upstream(Upstream { path: "/".into(), tools, ..Upstream::default() })
    };
    let model = Service::Model(Model {
        path: "/".into(),
        id: "m".into(),
        calls: Permission::Allow,
        max_tokens: Some(10),
        max_tokens_field: Some("max_tokens".into()),
        stream_usage: false,
        sends_api_key: false,
        fields: Vec::new(),
    });
    for (name, capability, returns, service) in [
        ("wall", Publish, "PUBLIC", Service::Sink("/".into())),
        ("plain", Egress, "PUBLIC", upstream("plain_ask")),
        ("wise", Egress, "CONFIDENTIAL", upstream("wise_ask")),
        ("wise-model", Egress, "CONFIDENTIAL", model),
    ] {
        let endpoint = Endpoint { host: format!("{name}.test"), port: 443, roots: Vec::new() };

        let route = Some(Route {
            endpoint,
            service,
            headers: Vec::new(),
            login: None,
            seconds: 1,
            screening: Default::default(),
        });

        policy.destinations.insert(
            name.into(),
            Destination {
                capability,
                accepts: "PUBLIC".into(),
                returns: returns.into(),
                declassifies: false,
                write_down: Otherwise::Refuse,
                integrity: Integrity::Untrusted,
                route,
            },
        );
    }
    policy.screening.patterns.insert("one".into(), "^1$".into());
    for (capability, target) in [(Publish, "wall"), (Invoke, "plain_ask"), (Invoke, "wise_ask")] {
        trusted.capabilities.entry(capability).or_default().insert(target.into());
    }
    policy.tools[1] = signed(trusted, Level::Declared);
    policy
}

pub fn manifest(name: &str) -> Manifest {
    let targets = |capability| -> BTreeSet<String> {
        match capability {
            Invoke | Spawn => ["puppet", "trusted", "narrow"].map(String::from).into(),
            Egress | Publish | Pay => {
                let reached = DESTINATIONS.iter().filter(|(_, serves, ..)| *serves == capability);
                reached.map(|&(name, ..)| name.into()).collect()
            }
            _ => COLLECTIONS.map(|(name, _)| name.into()).into(),
        }
    };
    let case = Case {
        name: "speaks".into(),
        arguments: r#"{"script":"say hi"}"#.into(),
        effects: Vec::new(),
        result: Some("hi\n".into()),
        error: None,
        bindings: Default::default(),
    };
    Manifest {
        name: name.into(),
        description: "Follows a script.".into(),
        abi: 1,
        schema:
            r#"{"type":"object","properties":{"script":{"type":"string"}},"required":["script"]}"#
                .into(),
        clearance: None,
        capabilities: Capability::ALL.map(|capability| (capability, targets(capability))).into(),
        limits: Limits { fuel: 20_000_000, memory_mib: 8 },
        cases: vec![case],
        presentation: Default::default(),
    }
}

/// Signed as it is, whether or not it deserves the level.
pub fn signed(manifest: Manifest, level: Level) -> Package {
    let mut package = Package { manifest, code: puppet().into(), voucher: None, bundle: None };
    package.voucher = Some(key(SIGNER).sign(package.voucher_for(key(SIGNER).public(), level)));
    package
}
