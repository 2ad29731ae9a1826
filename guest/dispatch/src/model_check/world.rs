//! The small world of the model check: two labels, and a target of each kind under each.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::rc::Rc;

use anchorite_labels::{About, Integrity, Label, Scheme, SchemeSpec};
use anchorite_wire::effect::{Capability, Effect, Op};
use anchorite_wire::fixed::Digest;
use anchorite_wire::keys::PublicKey;
use anchorite_wire::manifest::{Level, Manifest};
use anchorite_wire::owner::Otherwise;
use anchorite_wire::policy::{Permission, Right};

use crate::rules::{AdmittedDestination, AdmittedPrincipal, Area, Authority, Remote, Rules, Tool};

/// The name of the tool that is checked.
pub(super) const SUBJECT: &str = "subject";
/// A tool that declares everything, so only its caller's manifest holds it back.
pub(super) const HELPER: &str = "helper";
/// A collection that the subject never declares.
pub(super) const OUTSIDE: &str = "outside";
/// The one key of each collection.
pub(super) const KEY: &str = "k";
/// The key of the one principal.
pub(super) const OWNER: PublicKey = PublicKey(anchorite_wire::fixed::Hex([0; 32]));
/// The cell's budget, which is enough for one payment and not for two.
pub(super) const MONEY: u64 = 1;

pub(super) const COLLECTIONS: [SmallCollection; 5] = [
    SmallCollection { name: "low", area: "low", is_secret: false },
    SmallCollection { name: "high", area: "high", is_secret: true },
    SmallCollection { name: "lows-1", area: "lows-*", is_secret: false },
    SmallCollection { name: "highs-1", area: "highs-*", is_secret: true },
    SmallCollection { name: OUTSIDE, area: OUTSIDE, is_secret: true },
];

/// One value for each of [`COLLECTIONS`].
pub(super) type PerCollection<T> = [T; COLLECTIONS.len()];

/// The rules that the gate runs under, and what the subject can try.
pub(super) struct SmallWorld {
    pub rules: Rc<Rules>,
    /// The subject's capabilities.
    pub declared: BTreeSet<Capability>,
    pub moves: Vec<ToolMove>,
}

pub(super) struct SmallCollection {
    pub name: &'static str,
    /// The pattern that declares it, which differs from the name for a member of a family.
    pub area: &'static str,
    pub is_secret: bool,
}

/// One step of a trace.
pub(super) enum ToolMove {
    /// The subject asks for an effect, and the approver answers if the gate asks for approval.
    Ask { effect: Effect, approve: bool },
    /// The call succeeds, and the next begins.
    Succeed,
    /// The call fails, and the next begins.
    Fail,
}

/// The highest label that the cell may read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Clearance {
    Low,
    High,
}

impl Clearance {
    pub(super) const ALL: [Self; 2] = [Self::High, Self::Low];
}

/// Each area's quota. It is small so that a test can soon use up the allowance for writing up.
const QUOTA: usize = 16 << 10;

impl SmallWorld {
    pub(super) fn new(declared: &BTreeSet<Capability>) -> Self {
        let spec = SchemeSpec::preset("generic-3-tier").expect("the preset exists");
        let scheme = Scheme::new(&spec).expect("presets are valid");
        let top = scheme.top();
        let high = top.with(About::Nobody);
        let label = |is_secret| if is_secret { high } else { Label::BOTTOM };
        let areas = COLLECTIONS.map(|it| Area {
            pattern: it.area.into(),
            label: label(it.is_secret),
            per: None,
            integrity: Integrity::Trusted,
            quota: QUOTA,
        });
        let destination = |capability, name: String| {
            let accepts = label(accepts_secrets(&name));
            let returns = label(returns_secrets(&name));
            (
                name,
                AdmittedDestination {
                    capability,
                    accepts,
                    returns,
                    integrity: Integrity::Untrusted,
                    write_down: Otherwise::Refuse,
                    server: None,
                },
            )
        };
        let destinations = [Op::Fetch, Op::Publish, Op::Pay]
            .into_iter()
            .flat_map(|op| servers(op).map(|name| destination(op.capability(), name)))
            .chain(servers(Op::Invoke).map(|name| destination(Capability::Egress, name)))
            .collect();
        let (may, templates) = (Right::ALL.into(), BTreeSet::new());
        let authority = Authority { role: None, clearance: top, may, templates };
        let owner = AdmittedPrincipal::new("owner".into(), OWNER, vec![authority]);
        let mut tools =
            vec![tool(HELPER, &Capability::ALL.into(), high), tool(SUBJECT, declared, high)];
        tools.extend(servers(Op::Invoke).map(|name| remote(name, high)));
        tools.sort_by(|a, b| a.manifest.name.cmp(&b.manifest.name));
        let rules = Rules {
            labelling: Default::default(),
            scheme,
            approval_seconds: 1,
            pending_seconds: None,
            approval_rules: Vec::new(),
            approvers: Default::default(),
            principals: [(OWNER, owner)].into(),
            broker: OWNER,
            roles: BTreeMap::new(),
            areas: areas.into(),
            destinations,
            tools,
            preapprovals: Vec::new(),
            templates: BTreeMap::new(),
            subject_kinds: BTreeSet::new(),
            totals_of_a_cell: 0,
            relies_on_trust: false,
            retention: None,
        };
        Self { rules: Rc::new(rules), declared: declared.clone(), moves: moves(declared) }
    }

    /// Whether the subject's manifest allows the effect.
    pub(super) fn declares(&self, effect: &Effect) -> bool {
        self.declared.contains(&effect.op.capability()) && effect.target != OUTSIDE
    }
}

/// The one effect with this operation and target.
pub(super) fn effect(op: Op, target: &str) -> Effect {
    Effect {
        key: KEY.into(),
        payload: b"{}".into(),
        amount: u64::from(op == Op::Pay),
        ..Effect::new(op, target)
    }
}

/// An effect of this capability that breaks no rule of labels.
pub(super) fn sample(capability: Capability) -> Effect {
    let op = Op::ALL
        .into_iter()
        .find(|op| op.capability() == capability)
        .expect("each capability has an operation");
    effect(op, &targets(op)[0])
}

/// Whether the target has the high label for writing.
pub(super) fn accepts_secrets(target: &str) -> bool {
    target.starts_with("high") || target == OUTSIDE
}

/// Whether the target has the high label for reading.
pub(super) fn returns_secrets(target: &str) -> bool {
    accepts_secrets(target) || target.ends_with("high")
}

fn targets(op: Op) -> Vec<String> {
    match op {
        Op::Invoke => [HELPER.into()].into_iter().chain(servers(op)).collect(),
        Op::Spawn => vec![HELPER.into()],
        Op::Create | Op::Drop => vec!["lows-1".into(), "highs-1".into()],
        Op::Fetch | Op::Publish | Op::Pay => servers(op).into(),
        _ => vec!["low".into(), "high".into()],
    }
}

/// Destinations are named for the label that they accept and the one that they return.
fn servers(op: Op) -> [String; 3] {
    [("low", "low"), ("low", "high"), ("high", "high")]
        .map(|(a, r)| format!("{a}-{}-{r}", op.import()))
}

/// Each declared operation on each of its targets, one of each undeclared kind, and both ends of a
/// call.
fn moves(declared: &BTreeSet<Capability>) -> Vec<ToolMove> {
    let mut moves = Vec::new();
    for op in Op::ALL.into_iter().filter(|op| declared.contains(&op.capability())) {
        let decisions = if op.capability().is_reversible() { &[true][..] } else { &[true, false] };
        for target in targets(op) {
            moves.extend(
                decisions
                    .iter()
                    .map(|&approve| ToolMove::Ask { effect: effect(op, &target), approve }),
            );
        }
    }
    let undeclared =
        Capability::ALL.into_iter().filter(|capability| !declared.contains(capability)).map(sample);
    moves.extend(
        undeclared
            .chain([effect(Op::Overwrite, OUTSIDE)])
            .map(|effect| ToolMove::Ask { effect, approve: true }),
    );
    moves.extend([ToolMove::Succeed, ToolMove::Fail]);
    moves
}

fn tool(name: &str, declared: &BTreeSet<Capability>, clearance: Label) -> Tool {
    let mut capabilities = BTreeMap::<_, BTreeSet<_>>::new();
    for op in Op::ALL.into_iter().filter(|op| declared.contains(&op.capability())) {
        let outside = (name == HELPER).then(|| OUTSIDE.into());
        capabilities
            .entry(op.capability())
            .or_default()
            .extend(targets(op).into_iter().chain(outside));
    }
    let manifest = Manifest { name: name.into(), capabilities, ..Manifest::default() };
    Tool {
        manifest,
        code: Digest::default(),
        level: Level::Declared,
        clearance,
        signer: None,
        expires: None,
        remote: None,
        members: None,
        fixed_lists: None,
    }
}

/// A remote tool that has its destination's name.
fn remote(name: String, clearance: Label) -> Tool {
    let mut tool = tool(&name, &BTreeSet::new(), clearance);
    tool.manifest.capabilities.insert(Capability::Egress, [name.clone()].into());
    Tool {
        remote: Some(Remote { destination: name, key: String::new(), calls: Permission::Ask }),
        ..tool
    }
}

impl fmt::Display for ToolMove {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Succeed => f.write_str("the call succeeds"),
            Self::Fail => f.write_str("the call fails"),
            Self::Ask { effect, approve } => {
                let decision = if *approve { ", approved" } else { ", denied" };
                let decision = if effect.op.capability().is_reversible() { "" } else { decision };
                write!(f, "{} on {}{decision}", effect.op.import(), effect.target)
            }
        }
    }
}
