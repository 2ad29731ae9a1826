//! Checks a policy and its tools, and turns them into the [`Rules`] that the gate reads.
//!
//! `build` and the guest both run this, so they refuse the same things in the same words.
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::unwrap_used, clippy::indexing_slicing, clippy::arithmetic_side_effects)]

mod approval;
pub mod cases;
mod code;
mod declassifying;
pub mod formal;
mod output;
mod policy;
mod preapproval;
mod rejection;
mod route;
mod signature;
mod tool;
mod unattended;
pub mod upstream;

use std::rc::Rc;

use anchorite_audit::record::Rule;
use anchorite_sandbox::Loader;
use anchorite_schema::Schema;
use anchorite_wire::Time;
use anchorite_wire::manifest::Package;
use anchorite_wire::policy::{Permission, Policy, matches};

pub use self::code::{Code, check_unsigned};
pub use self::output::{OutputProblem, OutputRule};
pub use self::rejection::{
    AdmissionProblem, ApprovalProblem, BundleProblem, CaseFailure, DestinationProblem,
    ListsProblem, PreapprovalProblem, Rejection, SignatureProblem, TemplateProblem, ToolProblem,
};
use crate::compose::{ModelRoute, ModelSchemas};
use crate::refusal::Refusal;
use crate::rules::{Rules, Tool};

/// A policy that has passed every check.
pub struct Admitted {
    /// The policy as the gate reads it.
    pub rules: Rc<Rules>,
    /// What runs for each tool, in the order of `rules.tools`.
    pub code: Vec<ToolBody>,
}

/// What the engine needs to run a tool.
pub enum ToolBody {
    /// A module that runs in the sandbox.
    Local(Box<Code>),
    /// An upstream tool, of which only the schema of the arguments is here.
    Remote(Schema),
    /// A model, of which only the schemas of its requests are here.
    Model(Box<ModelSchemas>),
}

impl ToolBody {
    /// Refuses arguments that do not fit the schema of this tool, which is called `name`. `route` is the one by
    /// which an agent asks a model.
    pub fn check(
        &self,
        name: &str,
        arguments: &str,
        route: Option<&ModelRoute>,
    ) -> Result<(), Refusal> {
        let schema = match self {
            Self::Local(code) => &code.schema,
            Self::Remote(schema) => schema,
            Self::Model(schemas) => return schemas.check(route, arguments),
        };
        schema.check(arguments).map_err(|violation| {
            let message = format!("the arguments do not fit the schema of {name}: {violation}");
            Refusal::new(Rule::Arguments, message)
        })
    }
}

/// Makes every check but [`check_expiry`], which is apart so that an old image can still be rebuilt.
pub fn admit(policy: &Policy) -> Result<Admitted, Rejection> {
    let mut rules = policy::rules_without_tools(policy)?;
    let mut code = Vec::new();
    let mut add = |tools: &mut Vec<Tool>, tool: Tool, body| {
        let name = &tool.manifest.name;
        let Err(place) = tools.binary_search_by(|other| other.manifest.name.cmp(name)) else {
            return Err(Rejection::named("tool", name, ToolProblem::ListedTwice));
        };
        tools.insert(place, tool);
        code.insert(place, body);
        Ok(())
    };
    let mut loader = Loader::default();
    for package in &policy.tools {
        let (tool, compiled) = tool::admit(policy, &rules.scheme, package, &mut loader)
            .map_err(|problem| Rejection::of_tool(package, problem))?;
        add(&mut rules.tools, tool, ToolBody::Local(Box::new(compiled)))?;
    }
    for (name, destination) in &policy.destinations {
        let Some(route) = &destination.route else { continue };
        let tools = route::tools(name, route, rules.scheme.top())
            .map_err(|problem| Rejection::named("destination", name, problem))?;
        for (tool, body) in tools {
            add(&mut rules.tools, tool, body)?;
        }
    }
    for rule in &policy.preapprovals {
        let tool = rules.tool_index(&rule.tool).and_then(|index| rules.tools.get(index));
        preapproval::check(tool, rule)?;
    }
    policy.approval_rules.iter().try_for_each(|rule| approval::check(&rules, rule))?;
    for (name, lists) in &policy.fixed_lists {
        let reject = |problem| Rejection::named("the way down for", name, problem);
        let tool = rules.tool(name).ok_or_else(|| reject(ListsProblem::UnknownTool))?;
        let admitted = unattended::admit_lists(&rules, tool, lists).map_err(reject)?;
        if let Some(tool) = rules.tools.iter_mut().find(|tool| tool.manifest.name == *name) {
            tool.fixed_lists = Some(admitted);
        }
    }
    for (name, template) in &policy.templates {
        unattended::check_template(&rules, name, template)
            .map_err(|problem| Rejection::named("template", name, problem))?;
    }
    let of_remotes = rules.tools.iter().filter_map(|tool| Some(tool.remote.as_ref()?.calls));
    let mut permissions = policy.preapprovals.iter().map(|rule| rule.calls).chain(of_remotes);
    rules.relies_on_trust = permissions.any(|permission| permission == Permission::Trusted);
    let totalled = policy.preapprovals.iter().filter(|rule| rule.cell_total.is_some());
    let targets =
        totalled.flat_map(|rule| policy.destinations.keys().filter(|it| matches(&rule.target, it)));
    rules.totals_of_a_cell = targets.chain(policy.fixed_lists.keys()).count();
    Ok(Admitted { rules: Rc::new(rules), code })
}

/// Checks one tool of a policy, whatever the state of the other tools.
pub fn admit_one(
    policy: &Policy,
    package: &Package,
    loader: &mut Loader,
) -> Result<(Tool, Code), Rejection> {
    let rules = policy::rules_without_tools(policy)?;
    tool::admit(policy, &rules.scheme, package, loader)
        .map_err(|problem| Rejection::of_tool(package, problem))
}

/// Checks the pre-approvals that name this tool. A tool may be added and signed before it meets them.
pub fn check_preapprovals(policy: &Policy, tool: &Tool) -> Result<(), Rejection> {
    let mut rules = policy.preapprovals.iter().filter(|rule| rule.tool == tool.manifest.name);
    rules.try_for_each(|rule| preapproval::check(Some(tool), rule))
}

/// Refuses a tool whose signer's authority has ended.
pub fn check_expiry(policy: &Policy, now: Time) -> Result<(), Rejection> {
    for (name, signer) in
        policy.signers.iter().filter(|(_, signer)| signer.expires.is_some_and(|at| at <= now))
    {
        let signed = |tool: &&Package| {
            tool.voucher.as_ref().is_some_and(|voucher| voucher.statement.signer == signer.key)
        };
        if let Some(tool) = policy.tools.iter().find(signed) {
            return Err(Rejection::of_tool(
                tool,
                SignatureProblem::Expired { signer: name.clone() },
            ));
        }
    }
    Ok(())
}
