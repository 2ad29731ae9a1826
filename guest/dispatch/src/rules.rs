//! The policy as the gate reads it: labels parsed, tools admitted. Nothing here changes after boot.
#![warn(missing_docs, unreachable_pub)]

use std::collections::{BTreeMap, BTreeSet};

use anchorite_audit::record::Event;
use anchorite_labels::{About, BannerError, Integrity, Label, Scheme, Subject};
use anchorite_screen::Screen;
use anchorite_wire::Time;
use anchorite_wire::effect::Capability;
use anchorite_wire::fixed::Digest;
use anchorite_wire::keys::PublicKey;
use anchorite_wire::manifest::{Level, Manifest};
pub use anchorite_wire::name::RESULT_TOOL;
use anchorite_wire::owner::Otherwise;
use anchorite_wire::policy::{
    ApprovalRule, Permission, Preapproval, Route, Service, Template, Upstream, matches,
};
use serde_json::Value;

use crate::grant::Members;
pub use crate::principal::{AdmittedPrincipal, Authority};

/// The built-in tool that tells an agent its label and budgets.
pub const STATUS_TOOL: &str = "anchorite_status";
/// The built-in tool with which a trusted cell narrows itself to a plan.
pub const PLAN_TOOL: &str = "anchorite_plan";

/// An admitted policy.
pub struct Rules {
    /// The scheme that gives labels their meaning.
    pub scheme: Scheme,
    /// The policy's [`labelling`](anchorite_wire::policy::Policy::labelling).
    pub labelling: Digest,
    /// How long an effect waits for an approver before silence denies it.
    pub approval_seconds: u32,
    /// How long an agent's call waits for an approver before it is pending, if calls can be.
    pub pending_seconds: Option<u32>,
    /// Who must approve what.
    pub approval_rules: Vec<ApprovalRule>,
    /// The hash of those rules, the principals and the roles.
    pub approvers: Digest,
    /// The principals that the image names, by their keys.
    pub principals: BTreeMap<PublicKey, AdmittedPrincipal>,
    /// The key that signs certificates.
    pub broker: PublicKey,
    /// What each role gives, by its name.
    pub roles: BTreeMap<String, Authority>,
    /// The declared collections and families. No two overlap.
    pub areas: Vec<Area>,
    /// Everything that may be sent to, by name.
    pub destinations: BTreeMap<String, AdmittedDestination>,
    /// The local and remote tools, sorted by name.
    pub tools: Vec<Tool>,
    /// The irreversible effects that need no approver.
    pub preapprovals: Vec<Preapproval>,
    /// The kinds of cell that can be made by name.
    pub templates: BTreeMap<String, Template>,
    /// The bindings that name a subject: each `per` of a collection or an upstream server.
    pub subject_kinds: BTreeSet<String>,
    /// The most totals that one cell can come to have.
    pub totals_of_a_cell: usize,
    /// Whether anything has the permission `trusted`.
    pub relies_on_trust: bool,
    /// What is kept beside the log, if the project is erasable.
    pub retention: Option<anchorite_wire::policy::Retention>,
}

/// A declared collection, or a family of them. A name has its area's label whether or not such a
/// collection exists, so that which ones exist can be a secret too.
pub struct Area {
    /// The collection's name, or the family's prefix and a `*`.
    pub pattern: String,
    /// The label that covers everything in the area.
    pub label: Label,
    /// The kind of subject whose ids its keys start with, if any. `label` is then about all subjects.
    pub per: Option<String>,
    /// Whether reading it makes a cell untrusted.
    pub integrity: Integrity,
    /// The most that its objects may take, in bytes.
    pub quota: usize,
}

/// Somewhere that requests may be sent to.
pub struct AdmittedDestination {
    /// The one capability that reaches it.
    pub capability: Capability,
    /// The highest label that may be sent to it.
    pub accepts: Label,
    /// The label of its replies.
    pub returns: Label,
    /// Whether its replies make a cell untrusted.
    pub integrity: Integrity,
    /// What becomes of a request from a cell whose label is above `accepts`.
    pub write_down: Otherwise,
    /// How it is reached. Without a server, requests are gated and logged, and nothing is sent.
    pub server: Option<Server>,
}

/// How requests to a destination are sent and screened.
pub struct Server {
    /// The address, protocol and credentials.
    pub route: Route,
    /// The project's screening, with this destination's own actions.
    pub screen: Screen,
}

/// An admitted tool.
pub struct Tool {
    /// Its name and capabilities. For a remote tool, admission makes the manifest up.
    pub manifest: Manifest,
    /// The hash of its module, or of a remote tool's definition.
    pub code: Digest,
    /// How well it has been checked.
    pub level: Level,
    /// The highest label that it may see. It covers all subjects.
    pub clearance: Label,
    /// The key that vouches for it, if one does.
    pub signer: Option<PublicKey>,
    /// When its signer's authority ends.
    pub expires: Option<Time>,
    /// Where its arguments go, if it is a model or an upstream tool.
    pub remote: Option<Remote>,
    /// The members of its arguments, if its schema lists any.
    pub members: Option<Members>,
    /// The arguments with which it may write down.
    pub fixed_lists: Option<AdmittedLists>,
}

/// Lets a tool be called from above its destination's label.
pub struct AdmittedLists {
    /// The one destination that the tool reaches.
    pub destination: String,
    /// The values that each member of the arguments may have.
    pub lists: BTreeMap<String, Vec<Value>>,
    /// How many such calls a cell may make.
    pub calls: u64,
}

/// Makes a tool stand for a model, or for a tool of an upstream server. It has no code: its one effect
/// is to send its arguments there.
pub struct Remote {
    /// The name of the destination that serves it.
    pub destination: String,
    /// The upstream server's name for the tool.
    pub key: String,
    /// Whether a call waits for an approver.
    pub calls: Permission,
}

impl Rules {
    /// Whether arguments, results and payloads are kept beside the log.
    pub fn retains_contents(&self) -> bool {
        self.retention.is_some_and(|retention| retention.contents)
    }

    /// The place in `tools` of the tool with this name.
    pub fn tool_index(&self, name: &str) -> Option<usize> {
        self.tools.binary_search_by(|tool| tool.manifest.name.as_str().cmp(name)).ok()
    }

    /// The tool with this name.
    pub fn tool(&self, name: &str) -> Option<&Tool> {
        self.tool_index(name).map(|index| &self.tools[index])
    }

    /// What a remote tool stands for.
    pub fn service(&self, tool: &Tool) -> Option<&Service> {
        Some(&self.server(&tool.remote.as_ref()?.destination)?.route.service)
    }

    /// Whether the tool stands for a language model.
    pub fn is_model(&self, tool: &Tool) -> bool {
        matches!(self.service(tool), Some(Service::Model(_)))
    }

    /// The server of the destination with this name, if it has one.
    pub fn server(&self, destination: &str) -> Option<&Server> {
        self.destinations.get(destination)?.server.as_ref()
    }

    /// Whether anything can be sent at all.
    pub fn has_servers(&self) -> bool {
        self.destinations.values().any(|destination| destination.server.is_some())
    }

    /// Whether the tool is a remote one, or may send a request to a server itself.
    pub(crate) fn reaches_servers(&self, tool: &Tool) -> bool {
        let mut targets = tool.manifest.capabilities.values().flatten();
        tool.remote.is_some() || targets.any(|name| self.server(name).is_some())
    }

    /// The most heap that an empty store can come to take: objects, history, and what is written blind.
    pub fn store_bytes(&self) -> usize {
        let quotas = |area| 2 + usize::from(self.is_written_blind(area));
        self.areas.iter().map(|area| area.quota * quotas(area)).sum()
    }

    /// Whether some tool lets a cell write to `area` blind: from a lower label, without reading it.
    /// No write to a family is blind, since it reveals which members exist.
    pub fn is_written_blind(&self, area: &Area) -> bool {
        let writes = |tool: &Tool| {
            [Capability::WriteReversible, Capability::WriteIrreversible]
                .into_iter()
                .any(|capability| tool.manifest.declares(capability, &area.pattern))
        };
        !area.is_family() && area.label != Label::BOTTOM && self.tools.iter().any(writes)
    }

    /// The area that a collection with this name belongs to.
    pub fn area(&self, collection: &str) -> Option<&Area> {
        self.area_index(collection).map(|index| &self.areas[index])
    }

    /// The place of that area in `areas`.
    pub fn area_index(&self, collection: &str) -> Option<usize> {
        self.areas.iter().position(|area| matches(&area.pattern, collection))
    }

    /// The labels whose cells may write to `area` blind: the lowest, and those that the policy names
    /// below the area's. They share a second quota equally. One label about all subjects stands for each
    /// that is about one.
    pub fn labels_below(&self, area: &Area) -> BTreeSet<Label> {
        let sources = self.destinations.values().map(|destination| destination.returns);
        let named =
            self.areas.iter().map(|other| other.label).chain(sources).chain([Label::BOTTOM]);
        let named = named.flat_map(|label| [About::Nobody, About::All].map(|it| label.with(it)));
        // A bound cell is below an area that is about all subjects and has no `per`.
        let has_bound_writers = area.label.about() == About::All && area.per.is_none();
        let named = named.chain(has_bound_writers.then_some(area.label));
        named
            .filter(|&label| {
                (has_bound_writers || label != area.label) && area.label.dominates(label)
            })
            .collect()
    }

    /// Whether this is a write that only a trusted cell may make with no person. What an untrusted cell wrote
    /// to a trusted collection would reach other cells as trusted. That matters only in a project that gives
    /// trusted cells more leave than others.
    pub fn guards_trust(&self, capability: Capability, target: &str) -> bool {
        use Capability::{MutateSchema, WriteIrreversible, WriteReversible};
        self.relies_on_trust
            && matches!(capability, WriteReversible | WriteIrreversible | MutateSchema)
            && self.area(target).is_some_and(|area| area.integrity == Integrity::Trusted)
    }

    /// The pre-approvals of this use of a capability, whatever their limits.
    pub fn preapprovals_for<'a>(
        &'a self,
        tool: &'a Tool,
        capability: Capability,
        target: &'a str,
    ) -> impl Iterator<Item = &'a Preapproval> {
        self.preapprovals.iter().filter(move |rule| {
            rule.tool == tool.manifest.name
                && rule.capability == capability
                && matches(&rule.target, target)
        })
    }
}

/// The least level at which a pre-approval or a grant lets a tool use this irreversible capability.
pub fn level_to_go_unattended(capability: Capability) -> Level {
    match capability {
        Capability::Pay | Capability::Spawn | Capability::MutateSchema => Level::Formal,
        _ => Level::Tested,
    }
}

impl AdmittedDestination {
    /// The kind of subject that it keeps apart, if any.
    pub fn per(&self) -> Option<&str> {
        self.upstream()?.per.as_deref()
    }

    /// What it is, if it is an MCP server.
    pub fn upstream(&self) -> Option<&Upstream> {
        match &self.server.as_ref()?.route.service {
            Service::Upstream(upstream) => Some(upstream),
            _ => None,
        }
    }
}

impl Tool {
    /// The audit record of the tool's admission.
    pub fn event(&self) -> Event {
        let Self { manifest, code, level, signer, .. } = self;
        let name = manifest.name.clone();
        let code = *code;
        match &self.remote {
            Some(Remote { destination, calls, .. }) => Event::Remote {
                name,
                destination: destination.clone(),
                definition: code,
                waits: *calls != Permission::Allow,
            },
            None => Event::Tool {
                name,
                level: *level,
                signer: *signer,
                manifest: manifest.digest(),
                code,
            },
        }
    }
}

impl Area {
    /// Whether tools can create and drop its members.
    pub fn is_family(&self) -> bool {
        self.pattern.ends_with('*')
    }

    /// The label of the object under this key. A key that starts with no subject's id is about them all.
    pub fn label_of(&self, key: &str) -> Label {
        match self.subject_of(key) {
            Some(Ok(subject)) => self.label.with(About::One(subject)),
            _ => self.label,
        }
    }

    /// The subject that the key names, if the area has subjects.
    pub fn subject_of(&self, key: &str) -> Option<Result<Subject, BannerError>> {
        let id = key.split_once('/').map_or(key, |(id, _)| id);
        Some(Subject::new(self.per.as_ref()?, id))
    }
}
