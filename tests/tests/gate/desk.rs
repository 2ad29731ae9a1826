//! A support desk's policy, for the tests of subjects, grants and integrity.

use std::sync::LazyLock;

use anchorite_dispatch::engine::CallReply;
use anchorite_dispatch::refusal::Refusal;
use anchorite_labels::Integrity;
use anchorite_project::grant_texts;
use anchorite_project::tools::sign;
use anchorite_wire::effect::Capability::*;
use anchorite_wire::fixed::Id;
use anchorite_wire::manifest::{Level, Manifest};
use anchorite_wire::owner::{Approval, Reply, Request, Scope, Terms};
use anchorite_wire::policy::{
    Collection, FixedLists, Permission, Policy, Preapproval, Principal, Service, Template,
    Upstream, UpstreamTool,
};
use serde_json::{Value, json};
use tokio::task::{JoinHandle, spawn_local};

use crate::policy::{OWNER, SIGNER, key, manifest, policy_with_servers, signed};
use crate::world::World;

/// May make cells from the template `ticket`, and nothing else.
pub const ORCHESTRATOR: u8 = 6;

/// Adds to the usual policy:
///
/// - `accounts` and the untrusted `inbox`, each for one customer, and the untrusted `scratch`;
/// - the upstream tools `desk_reply` (trusted), `help_search` (public, with fixed lists) and `crm_find` (for
///   one customer);
/// - the formal puppet `clerk`, which may pay 10 at once, 15 in a cell and 25 in a day.
pub fn desk() -> Policy {
    static DESK: LazyLock<Policy> = LazyLock::new(make);
    DESK.clone()
}

fn make() -> Policy {
    let mut policy = policy_with_servers();
    let collections = [
        ("accounts", "CONFIDENTIAL", true),
        ("inbox", "CONFIDENTIAL", true),
        ("scratch", "PUBLIC", false),
    ];
    for (name, label, has_subjects) in collections {
        let per = has_subjects.then(|| "customer".into());
        let integrity = Integrity::untrusted_if(name != "accounts");
        policy
            .collections
            .insert(name.into(), Collection { label: label.into(), size_mib: 1, per, integrity });
    }
    add_upstream(
        &mut policy,
        ("desk", "reply"),
        "CONFIDENTIAL",
        Permission::Trusted,
        &["to", "cc", "body"],
    );
    add_upstream(&mut policy, ("help", "search"), "PUBLIC", Permission::Allow, &["topic", "page"]);
    let crm = add_upstream(&mut policy, ("crm", "find"), "CONFIDENTIAL", Permission::Allow, &[]);
    (crm.per, crm.bindings) = (Some("customer".into()), ["customer".into()].into());
    let lists = [("topic", ["\"refunds\"", "\"shipping\""]), ("page", ["1", "2"])];
    let arguments = lists.map(|(name, list)| (name.into(), list.map(String::from).into())).into();
    policy.fixed_lists.insert("help_search".into(), FixedLists { arguments, calls: 2 });

    let bank = policy.destinations.get_mut("bank").unwrap();
    (bank.accepts, bank.returns) = ("CONFIDENTIAL".into(), "CONFIDENTIAL".into());
    let schema =
        json!({ "type": "object", "properties": { "script": {}, "to": {}, "x": {} } }).to_string();
    let mut clerk = Manifest { schema, ..manifest("clerk") };
    for capability in [Read, WriteReversible, WriteIrreversible] {
        clerk.capabilities.get_mut(&capability).unwrap().extend(collections.map(|it| it.0.into()));
    }
    clerk.capabilities.insert(Invoke, ["clerk", "puppet"].map(String::from).into());
    policy.tools.push(signed(clerk, Level::Declared));
    policy.tools[3] = sign(&policy, policy.tools[3].clone(), &key(SIGNER), Level::Formal).unwrap();
    let trusted = |capability, target| Preapproval {
        calls: Permission::Trusted,
        ..Preapproval::new("clerk", capability, target)
    };
    let paying = Preapproval {
        cap: Some(10),
        cell_total: Some(15),
        day_total: Some(25),
        ..trusted(Pay, "bank")
    };
    policy.preapprovals = vec![paying, trusted(Publish, "feed")];

    let tools = ["clerk", "desk_reply", "help_search", "crm_find"].map(String::from).into();
    let terms = Terms {
        clearance: Some("CONFIDENTIAL".into()),
        tools: Some(tools),
        money: 100,
        ..Terms::default()
    };
    let scope = granted(json!({ "desk_reply": { "to": { "const": "$email" }, "cc": false } }));
    let binds = ["customer", "email"].map(String::from).into();
    policy
        .templates
        .insert("ticket".into(), Template { terms, scope, binds, seconds: 7200, tokens: 7 });
    let (key, may, templates) = (key(ORCHESTRATOR).public(), [].into(), ["ticket".into()].into());
    policy.principals.insert(
        "orchestrator".into(),
        Principal { key, clearance: "CONFIDENTIAL".into(), may, templates, roles: [].into() },
    );
    policy
}

fn add_upstream<'a>(
    policy: &'a mut Policy,
    (name, tool): (&str, &str),
    label: &str,
    calls: Permission,
    members: &[&str],
) -> &'a mut Upstream {
    let mut entry = policy.destinations["plain"].clone();
    (entry.accepts, entry.returns) = (label.into(), label.into());
    let route = policy.destinations.entry(name.into()).or_insert(entry).route.as_mut().unwrap();
    route.endpoint.host = format!("{name}.test");
    let Service::Upstream(upstream) = &mut route.service else { panic!() };
    let members = Value::from_iter(members.iter().map(|&member| (member, json!({}))));
    let definition =
        json!({ "inputSchema": { "type": "object", "properties": members } }).to_string();
    let local_name = format!("{name}_{tool}");
    upstream.tools = vec![UpstreamTool { name: tool.into(), local_name, definition, calls }];
    upstream
}

/// A scope with these grants, by tool.
pub fn granted(grants: Value) -> Scope {
    let Value::Object(grants) = grants else { panic!() };
    let grants = grants.into_iter().map(|(tool, it)| (tool, grant_texts(it))).collect();
    Scope { grants, ..Scope::default() }
}

/// The scope, bound to this customer and their address.
pub fn bound(customer: &str, scope: Scope) -> Scope {
    let email = format!("{customer}@example.com");
    Scope {
        bindings: [("customer".into(), customer.into()), ("email".into(), email)].into(),
        ..scope
    }
}

pub fn from_template(customer: &str) -> Scope {
    bound(customer, Scope { template: Some("ticket".into()), ..Scope::default() })
}

impl World {
    pub async fn try_job(&self, principal: u8, name: &str, scope: Scope) -> Result<Id, Refusal> {
        let money = if scope.template.is_some() { 0 } else { 100 };
        let terms = Terms { name: name.into(), money, ..Terms::default() };
        Ok(self.try_scoped_cell(principal, terms, scope).await?.id)
    }

    pub async fn job(&self, name: &str, scope: Scope) -> Id {
        self.try_job(OWNER, name, scope).await.unwrap()
    }

    pub async fn ticket(&self, customer: &str) -> Id {
        self.try_job(ORCHESTRATOR, &format!("ticket-{customer}"), from_template(customer))
            .await
            .unwrap()
    }

    pub async fn call_with(&self, cell: Id, tool: &str, arguments: Value) -> CallReply {
        self.try_call(cell, tool, &arguments.to_string(), None).await.unwrap()
    }

    /// Starts a call that must wait for a person, and returns what the person is shown.
    pub async fn held(
        &self,
        cell: Id,
        tool: &str,
        arguments: Value,
    ) -> (JoinHandle<CallReply>, Approval) {
        let (world, tool) = (self.clone(), tool.to_owned());
        let call = spawn_local(async move { world.call_with(cell, &tool, arguments).await });
        let intent = self.waiting(OWNER).await.pop().expect("the call waits");
        let Ok(Reply::Approval(approval)) = self.ask(OWNER, Request::Approval(intent.id)).await
        else {
            panic!()
        };
        (call, approval)
    }

    /// Denies a call that must wait for a person, and returns why it waited.
    pub async fn why_held(&self, cell: Id, tool: &str, arguments: Value) -> String {
        let (call, approval) = self.held(cell, tool, arguments).await;
        self.decide(OWNER, &approval.intent, false).await.unwrap();
        call.await.unwrap();
        approval.notes.reason.unwrap_or_default()
    }
}

pub fn script(script: &str) -> Value {
    json!({ "script": script })
}
