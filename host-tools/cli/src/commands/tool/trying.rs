//! `tool try`: one call with no VM, on a store in memory that holds the project's seeds.

mod machine;
mod report;

use std::collections::BTreeSet;
use std::time::Instant;

use anchorite_dispatch::admission;
use anchorite_labels::Scheme;
use anchorite_machine::system;
use anchorite_project::Project;
use anchorite_wire::effect::Capability;
use anchorite_wire::keys::SecretKey;
use anchorite_wire::manifest::{Level, Package};
use anchorite_wire::owner::Request;
use anchorite_wire::policy::{Policy, Principal, Right, Signer};
use anyhow::{Context as _, Result, ensure};

use self::machine::Machine;
use super::add::Add;
use super::sources::Source;
use crate::commands::call::read_arguments;
use crate::commands::cell::{binding, bindings};
use crate::commands::data::seed;
use crate::output::{Failure, Output, Status, note};

#[derive(clap::Args)]
pub struct Try {
    name: String,
    /// The arguments; - reads them from standard input
    #[arg(value_name = "JSON", default_value = "{}")]
    arguments: String,
    /// Give the call's cell a binding, such as customer=4711. Repeat this for more
    #[arg(long, value_name = "NAME=VALUE", value_parser = binding)]
    bind: Vec<(String, String)>,
}

impl Try {
    pub fn run(self, project: &Project, output: Output) -> Result<()> {
        let arguments = read_arguments(self.arguments)?;
        let bindings = bindings(self.bind)?;
        let mut policy = project.policy()?;
        let name = &self.name;
        for source in Source::all(project) {
            // The name may be that of a function that is new in this source.
            let is_wanted = name.starts_with(&source.origin.name)
                || reach(&policy, name).iter().any(|tool| source.tools.contains(tool));
            if is_wanted {
                use_present_source(project, &source, &mut policy)?;
            }
        }
        let names = Vec::from_iter(policy.tools.iter().map(|tool| tool.manifest.name.as_str()));
        ensure!(
            names.contains(&name.as_str()),
            "the project has no tool {name} of its own\n  help: it has {}",
            names.join(", ")
        );

        let reached = reach(&policy, name);
        policy.tools.retain(|tool| reached.contains(&tool.manifest.name));
        policy.retain_rules_on(|tool| reached.contains(tool));
        vouch_for_changed_tools(&mut policy)?;
        let owner = add_owner(&mut policy)?;
        // The same effects wait, and that one principal approves them.
        for rule in &mut policy.approval_rules {
            (rule.roles, rule.people, rule.not_maker) = (Default::default(), 1, false);
        }
        let mut machine = Machine::boot(&policy, owner)?;
        plant_seeds(project, &policy, &mut machine)?;

        let started = Instant::now();
        let called = machine.call(name, &arguments, bindings);
        let (ended, trace) = called.map_err(|refusal| Failure::new(Status::Refused, refusal))?;
        trace.show(ended, started.elapsed(), output)
    }
}

/// Puts what a source gives now in the place of what it gave, in the policy alone.
fn use_present_source(project: &Project, source: &Source, policy: &mut Policy) -> Result<()> {
    let Some(file) = source.file().filter(|file| file.exists()) else { return Ok(()) };
    if !source.is_stale(project)? {
        return Ok(());
    }
    let (name, shown) = (&source.origin.name, file.display());
    note(format_args!(
        "Trying {shown} as it is now. To keep that, run `anchorite tool add {name} {shown} --replace`."
    ));
    let draft = Add::again(name, &file).draft(project)?;
    policy.bases.extend(draft.bases);
    policy.tools.retain(|tool| !draft.gone.contains(&tool.manifest.name));
    let listed = draft.tools.into_iter().filter(|tool| !tool.is_left_out);
    for Package { manifest, code, .. } in listed.map(|tool| tool.package) {
        let place = policy.tools.iter().position(|tool| tool.manifest.name == manifest.name);
        let voucher = place.and_then(|place| policy.tools.remove(place).voucher);
        policy.tools.push(Package { manifest, code, voucher, bundle: None });
    }
    Ok(())
}

/// The tool, and all that it can start, at any depth.
fn reach(policy: &Policy, name: &str) -> BTreeSet<String> {
    let (mut reached, mut unread) = (BTreeSet::new(), vec![name]);
    while let Some(name) = unread.pop() {
        let tool = policy.tools.iter().find(|tool| tool.manifest.name == name);
        if let (true, Some(tool)) = (reached.insert(name.to_owned()), tool) {
            let declared = &tool.manifest.capabilities;
            let starts = [Capability::Invoke, Capability::Spawn].map(|it| declared.get(&it));
            unread.extend(starts.into_iter().flatten().flatten().map(String::as_str));
        }
    }
    reached
}

/// A tool that is unsigned, or has changed since it was signed, is tried at level declared, and so with no
/// pre-approval. A key that is then forgotten signs it, with the clearance of the one that did.
fn vouch_for_changed_tools(policy: &mut Policy) -> Result<()> {
    let top = top_banner(policy)?;
    let mut changed = Vec::new();
    for (number, tool) in policy.tools.iter_mut().enumerate() {
        let signed = tool.voucher.as_ref().map(|signed| &signed.statement);
        let is_current = signed.is_some_and(|it| *it == tool.voucher_for(it.signer, it.level));
        if is_current
            && (tool.bundle.is_some() || signed.is_some_and(|it| it.level < Level::Formal))
        {
            continue;
        }
        let signer = policy.signers.values().find(|it| Some(it.key) == signed.map(|it| it.signer));
        let clearance = signer.map_or(&top, |signer| &signer.clearance).clone();
        let (key, level) = (new_key()?, Level::Declared);
        let stand_in = Signer { key: key.public(), clearance, level, expires: None };
        policy.signers.insert(format!("try-{number}"), stand_in);
        tool.voucher = Some(key.sign(tool.voucher_for(key.public(), level)));
        changed.push(tool.manifest.name.clone());
    }
    policy.retain_rules_on(|tool| !changed.iter().any(|name| name == tool));
    Ok(admission::check_expiry(policy, system::now())?)
}

fn add_owner(policy: &mut Policy) -> Result<SecretKey> {
    let (key, clearance) = (new_key()?, top_banner(policy)?);
    let owner = Principal {
        key: key.public(),
        clearance,
        may: Right::ALL.into(),
        templates: Default::default(),
        roles: Default::default(),
    };
    policy.principals.insert("try-owner".into(), owner);
    Ok(key)
}

/// Only the seeds that these tools can reach are read, since one can be large.
fn plant_seeds(project: &Project, policy: &Policy, machine: &mut Machine) -> Result<()> {
    for (collection, seed) in project.seeds() {
        let reaches = |tool: &Package| {
            Capability::ALL.iter().any(|capability| tool.manifest.declares(*capability, collection))
        };
        if !policy.tools.iter().any(reaches) {
            continue;
        }
        let mut plant = || {
            for (key, value) in seed::read(&project.root, seed)? {
                let (collection, value) = (collection.into(), value.into());
                machine.ask(Request::Put { collection, key, value })?;
            }
            anyhow::Ok(())
        };
        plant().with_context(|| format!("cannot seed {collection}"))?;
    }
    Ok(())
}

fn top_banner(policy: &Policy) -> Result<String> {
    let scheme = Scheme::new(&policy.scheme)?;
    Ok(scheme.banner(scheme.top()))
}

fn new_key() -> Result<SecretKey> {
    Ok(SecretKey::from_seed(system::random()?))
}
