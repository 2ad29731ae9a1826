//! Banners, a principal's requests, the policy in a boot file, and the frames between guest and broker.

use std::rc::Rc;

use anchorite_audit::extract::AuditRequest;
use anchorite_audit::link::{
    self, Ack, Greeting, Hello, Identity, Notice, Purpose, Stored, Upload, Welcome,
};
use anchorite_audit::record::Event;
use anchorite_dispatch::admission::admit;
use anchorite_dispatch::gate::{BootId, Clock, Entry, Gate};
use anchorite_dispatch::rules::Rules;
use anchorite_dispatch::state::State;
use anchorite_labels::{PRESETS, Scheme, SchemeSpec};
use anchorite_project::{Project, tools};
use anchorite_wire::encode;
use anchorite_wire::fixed::Hex;
use anchorite_wire::keys::{Secret, Signed};
use anchorite_wire::owner::{Control, Reply, Request, Rollback, Terms};
use anchorite_wire::policy::Policy;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::input::{at_once, round_trip, sequence, stored_path, text, texts};
use crate::{Target, audit, projects};

pub const TARGETS: &[Target] = &[
    Target {
        name: "banner",
        share: 2,
        run: banner,
        seeds: banners,
        syntax: "/ // , NOBODY FVEY \t ß \u{a0}",
    },
    Target { name: "owner", share: 4, run: owner, seeds: requests, syntax: "" },
    Target { name: "policy", share: 2, run: policy, seeds: policies, syntax: "" },
    Target { name: "link", share: 3, run: frame, seeds: frames, syntax: "" },
];

/// A label prints as a banner that reads back to it, and letter case changes nothing.
fn banner(input: &[u8]) -> Option<()> {
    thread_local!(static SCHEMES: Vec<Scheme> = {
        PRESETS.iter().map(|name| Scheme::new(&SchemeSpec::preset(name).unwrap()).unwrap()).collect()
    });
    let banner = text(input)?;
    let check = |scheme: &Scheme| {
        let label = scheme.parse(banner).ok();
        assert_eq!(scheme.parse(&banner.to_ascii_lowercase()).ok(), label);
        assert_eq!(scheme.parse(&scheme.banner(label?)).ok(), label);
        assert!(scheme.top().dominates(label?));
        Some(())
    };
    SCHEMES.with(|schemes| schemes.iter().filter_map(check).max())
}

fn banners() -> Vec<Vec<u8>> {
    texts(&["secret // rel to usa, gbr", "TOP SECRET//SCI//NOFORN/ORCON", "CUI//FVEY", "PHI"])
}

/// The input is requests, one after another. The next boot finds the cells and data that they left.
fn owner(input: &[u8]) -> Option<()> {
    thread_local!(static RULES: Rc<Rules> = admit(&starter()).unwrap().rules);
    let rules = RULES.with(Rc::clone);
    let key = *rules.principals.keys().next().unwrap();
    let boot = |state| {
        let boot = BootId { instance: "test".into(), audit_key: key };
        Gate::boot(rules.clone(), state, boot, Clock::default(), None).unwrap()
    };
    let (mut gate, mut served) = (boot(State::default()), None);
    for (request, id) in sequence::<Request>(input).zip(0..16) {
        if let Ok(reply) = gate.serve(&key, request, Hex([id; 8])) {
            round_trip::<Reply>(&encode(&reply)).unwrap();
            served = Some(());
        }
    }
    let mut state = State::default();
    for entry in gate.take() {
        if let Entry::Change(change) = entry {
            state.replay(&encode(&change)).unwrap();
        }
    }
    let view = |gate: &mut Gate| {
        let list = Request::List { collection: "notes".into(), after: String::new() };
        [Request::Cells, list].map(|it| encode(&gate.serve(&key, it, Hex::default()).unwrap()))
    };
    assert_eq!(view(&mut boot(state)), view(&mut gate));
    served
}

fn requests() -> Vec<Vec<u8>> {
    let (cell, collection, key) = (|| "agent".to_owned(), || "notes".to_owned(), || "k".to_owned());
    let (label, expires) = (Some("INTERNAL//NOFORN".into()), Some(9));
    let terms = Terms { name: cell(), label, expires, calls: Some(3), ..Terms::default() };
    let cells = [
        Request::NewCell {
            terms,
            scope: Default::default(),
            key: Hex([1; 8]),
            secret: Secret(Hex([2; 32])),
        },
        Request::Tokens { cell: cell(), budget: 5 },
        Request::Rollback(Rollback { cell: cell(), ..Rollback::default() }),
        Request::Control { cell: Some(cell()), control: Control::Pause },
        Request::Approval(Hex([3; 8])),
    ];
    let data = [
        Request::Put { collection: collection(), key: key(), value: b"value".to_vec().into() },
        Request::Get { collection: collection(), key: key() },
        Request::List { collection: collection(), after: key() },
        Request::Renew { collection: collection() },
        Request::Export { collection: collection(), from: key(), since: 0 },
        Request::Erase { collection: collection(), key: Some(key()) },
    ];
    [&cells[..], &data].map(|all| all.iter().flat_map(encode).collect()).into()
}

/// Admission gives a verdict on whatever decodes.
fn policy(input: &[u8]) -> Option<()> {
    let mut policy: Policy = round_trip(input)?;
    // A tool's cases run with the fuel that its manifest asks for.
    for tool in &mut policy.tools {
        let limits = &mut tool.manifest.limits;
        (limits.memory_mib <= 64 && limits.fuel <= 200_000_000).then_some(())?;
    }
    let rules = admit(&policy).ok()?.rules;
    assert_eq!(rules.labelling, policy.labelling());
    Some(())
}

fn policies() -> Vec<Vec<u8>> {
    let mut routed = projects::policy_of(&projects::routed()).unwrap();
    routed.web_roots.truncate(1);
    let echo = tools::read(&stored_path("1"), "echo").unwrap();
    [starter(), Policy { tools: vec![echo], ..starter() }, routed].map(|it| it.encode()).into()
}

fn starter() -> Policy {
    Project::load(&stored_path("1")).unwrap().bare_policy().unwrap()
}

/// The first byte chooses a message. Exactly its frame is read, and it is framed again to the same.
fn frame(input: &[u8]) -> Option<()> {
    fn read<T: Serialize + DeserializeOwned>(stream: &[u8]) -> Option<()> {
        let receive = |rest: &mut &[u8]| at_once(link::receive::<T>(rest, link::OPENING_BYTES));
        let mut rest = stream;
        let framed = link::frame(&receive(&mut rest).ok()?);
        let length = u32::from_be_bytes(*stream.first_chunk()?) as usize;
        assert_eq!(stream.len() - rest.len(), 4 + length);
        assert_eq!(link::frame(&receive(&mut &framed[..]).unwrap()), framed);
        Some(())
    }

    let kinds = [
        read::<Hello>,
        read::<Signed<Greeting>>,
        read::<Result<Welcome, String>>,
        read::<link::LogRequest>,
        read::<Result<Notice, String>>,
        read::<Result<Stored, String>>,
        read::<Upload>,
        read::<AuditRequest>,
    ];
    let (kind, stream) = input.split_first()?;
    kinds[usize::from(*kind) % kinds.len()](stream)
}

fn frames() -> Vec<Vec<u8>> {
    fn ok<T: Serialize>(message: T) -> Vec<u8> {
        link::frame(&Ok::<_, String>(message))
    }

    let Event::Boot { attestation, .. } = audit::stored_records().swap_remove(0).event else {
        panic!()
    };
    let ((snapshot, mut parts), group) = (audit::stored_snapshot(), audit::groups().swap_remove(0));
    let (kind, token_proof, zero) = (attestation.kind, Some(Hex([1; 32])), Hex::default());
    let (claims, binding) =
        (anchorite_wire::policy::Claims::of(&starter()), attestation.binding.statement.clone());
    let identity = Identity { claims, kind, evidence: vec![1], binding };
    let purpose = Purpose::Boot { token_proof, retains: false };
    let greeting = Greeting { exporter: zero, nonce: zero };
    let (boot, head, (collateral, grant)) = (attestation.boot, group.head(), Default::default());
    let frames = [
        link::frame(&Hello {
            binding: attestation.binding,
            version: link::VERSION,
            identity,
            purpose,
        }),
        link::frame(&Signed { statement: greeting, signature: Hex::default() }),
        ok(Welcome {
            boot,
            state_key: Secret(zero),
            head,
            snapshot: Some((Secret(zero), snapshot)),
            collateral,
            grant,
        }),
        link::frame(&link::LogRequest::Append(group.clone().into(), None)),
        ok(Notice::Ack(Ack { requests: 1, time: 2, grant: Some(Default::default()) })),
        ok(Stored::Group(Secret(zero), group.into(), Default::default())),
        link::frame(&Upload::Part(parts.swap_remove(0))),
        link::frame(&AuditRequest::Export(Default::default())),
    ];
    (0..).zip(frames).map(|(kind, frame)| [vec![kind], frame].concat()).collect()
}
