//! Turns a project's files into the policy that its image holds.

use anchorite_labels::{Integrity, Label, PRESETS, Scheme, SchemeSpec};
use anchorite_wire::fixed::hash;
use anchorite_wire::layer::Bases;
use anchorite_wire::manifest::{Manifest, Package};
use anchorite_wire::name::check_name;
use anchorite_wire::policy::{self, Policy, Role, Route, Service, Tee};
use anyhow::{Context as _, Result, bail, ensure};

use crate::config::May;
use crate::{CONFIG, Project, bases, endpoint, files, pinned, tools, upstream_names};

/// The prefix of the name that a project gets if its file has no `project`.
pub const UNNAMED: &str = "unnamed-";

impl Project {
    /// The policy for the image. Projects that mean the same give the same bytes, however they are spelt.
    pub fn policy(&self) -> Result<Policy> {
        let names = self.tool_names();
        let tools = names.iter().map(|name| tools::read(&self.root, name));
        let mut policy = self.policy_with(tools.collect::<Result<_>>()?)?;
        policy.bases = bases::read(&self.root, policy.tools.iter().map(|tool| &*tool.code))?;
        for (name, destination) in &mut policy.destinations {
            if let Some(Route { service: Service::Upstream(upstream), .. }) = &mut destination.route
            {
                check_name("upstream", name)?;
                pinned::fill(upstream, name, &pinned::read(&self.root, name)?)
                    .with_context(|| format!("{CONFIG}: in [upstreams.{name}]"))?;
            }
        }
        if self.config.project.is_none() {
            policy.project = fingerprint(&policy);
        }
        Ok(policy)
    }

    /// What an instance of this project is bound to.
    pub fn name(&self) -> Result<String> {
        self.config.project.clone().map_or_else(|| Ok(self.policy()?.project), Ok)
    }

    /// The policy without its tools, and with only the names of upstream ones.
    pub fn bare_policy(&self) -> Result<Policy> {
        self.policy_with(Vec::new())
    }

    /// A policy against which to check one tool. Of the others it has only the names, so it does not matter
    /// what state they are in.
    pub fn policy_around(&self, tool: &Package) -> Result<Policy> {
        self.policy_beside([tool.manifest.name.clone()], bases::read(&self.root, [&*tool.code])?)
    }

    /// The same for tools that are not in the project yet, and that lie on `bases`.
    pub fn policy_beside(
        &self,
        new: impl IntoIterator<Item = String>,
        bases: Bases,
    ) -> Result<Policy> {
        let names = self.tool_names().into_iter().chain(new);
        let named = |name| Package {
            manifest: Manifest { name, ..Manifest::default() },
            code: Vec::new(),
            voucher: None,
            bundle: None,
        };
        Ok(Policy { bases, ..self.policy_with(names.map(named).collect())? })
    }

    fn policy_with(&self, tools: Vec<Package>) -> Result<Policy> {
        let config = &self.config;
        let spec = self.scheme()?;
        let scheme =
            Scheme::new(&spec).with_context(|| format!("{CONFIG}: the scheme is not usable"))?;
        let banner = |table: &str, name: &str, banner: &str| {
            let label =
                scheme.parse(banner).with_context(|| format!("{CONFIG}: in [{table}.{name}]"))?;
            anyhow::Ok(scheme.banner(label))
        };
        let mut policy = Policy {
            tee: config.tee,
            project: config.project.clone().unwrap_or_default(),
            generation: config.generation,
            flavour: config.flavour,
            broker: config.broker,
            scheme: spec,
            approval_seconds: config.approval_seconds(),
            pending_seconds: config.pending_seconds.map(Into::into),
            approval_rules: config.approval.iter().cloned().collect(),
            principals: Default::default(),
            roles: Default::default(),
            signers: Default::default(),
            collections: Default::default(),
            destinations: Default::default(),
            tools,
            bases: Bases::new(),
            preapprovals: config.preapprove.iter().cloned().collect(),
            fixed_lists: config
                .declassify
                .iter()
                .map(|(tool, it)| (tool.clone(), it.policy()))
                .collect(),
            templates: Default::default(),
            vault: (config.vault.as_ref().map(|vault| vault.policy(&self.root)).transpose())
                .with_context(|| format!("{CONFIG}: in [vault]"))?,
            retention: (config.retention.as_ref().map(|it| it.policy()).transpose())
                .with_context(|| format!("{CONFIG}: in [retention]"))?,
            screening: anchorite_screen::ScreeningPolicy {
                actions: config.dlp.actions.clone(),
                patterns: config.dlp.patterns.clone(),
            },
            web_roots: Vec::new(),
        };
        let authority = |table: &str, name: &str, clearance: &str, words: &[May]| {
            let (may, templates) = Default::default();
            let mut role = Role { clearance: banner(table, name, clearance)?, may, templates };
            for word in words {
                match word {
                    May::Right(right) => _ = role.may.insert(*right),
                    May::Template(template) => {
                        ensure!(
                            config.templates.contains_key(template),
                            "{CONFIG}: in [{table}.{name}]: there is no [templates.{}]",
                            template.escape_debug()
                        );
                        role.templates.insert(template.clone());
                    }
                }
            }
            Ok(role)
        };
        for (name, it) in &config.roles {
            policy.roles.insert(name.clone(), authority("roles", name, &it.clearance, &it.may)?);
        }
        for (name, it) in &config.principals {
            let Role { clearance, may, templates } = match (&it.clearance, &it.may) {
                (Some(clearance), Some(may)) => authority("principals", name, clearance, may)?,
                (None, None) if !it.roles.is_empty() => {
                    authority("principals", name, &scheme.banner(Label::BOTTOM), &[])?
                }
                (clearance, _) => bail!(
                    "{CONFIG}: in [principals.{name}]: missing field `{}`\n  \
                     help: give a principal `clearance` and `may`, or `roles`, or all three",
                    if clearance.is_none() { "clearance" } else { "may" }
                ),
            };
            let roles = it.roles.clone();
            let principal = policy::Principal { key: it.key, clearance, may, templates, roles };
            policy.principals.insert(name.clone(), principal);
        }
        for (name, it) in &config.templates {
            let template =
                it.policy(&scheme).with_context(|| format!("{CONFIG}: in [templates.{name}]"))?;
            policy.templates.insert(name.clone(), template);
        }
        for (name, it) in &config.signers {
            let clearance = banner("signers", name, &it.clearance)?;
            let expires = it.expires().with_context(|| format!("{CONFIG}: in [signers.{name}]"))?;
            policy.signers.insert(
                name.clone(),
                policy::Signer { key: it.key, clearance, level: it.level, expires },
            );
        }
        for (name, it) in &config.collections {
            let label = banner("collections", name, &it.label)?;
            let (per, integrity) = (it.per.clone(), Integrity::untrusted_if(it.untrusted));
            let collection = policy::Collection { label, size_mib: it.size_mib, per, integrity };
            policy.collections.insert(name.clone(), collection);
        }
        let root = &self.root;
        let signers = &policy.signers;
        let tables = [
            ("destinations", &config.destinations),
            ("upstreams", &config.upstreams),
            ("models", &config.models),
        ];
        for (table, entries) in tables {
            for (name, it) in entries.clone() {
                let read = match table {
                    "upstreams" => it.upstream(root, signers),
                    "models" => it.model(root, &name),
                    _ => it.destination(root),
                };
                let mut it = read.with_context(|| format!("{CONFIG}: in [{table}.{name}]"))?;
                it.accepts = banner(table, &name, &it.accepts)?;
                it.returns = banner(table, &name, &it.returns)?;
                ensure!(
                    policy.destinations.insert(name.clone(), it).is_none(),
                    "{CONFIG}: [{table}.{name}] has the name of another destination or upstream"
                );
            }
        }
        upstream_names::assign(root, self.tool_names(), &mut policy);
        if policy.endpoints().any(|endpoint| endpoint.roots.is_empty()) {
            policy.web_roots = endpoint::web_roots();
        }
        Ok(policy)
    }

    fn scheme(&self) -> Result<SchemeSpec> {
        let name = self.config.scheme.trim();
        let mut spec = if name.to_ascii_lowercase().ends_with(".json") {
            SchemeSpec::from_json(&files::read_text(&self.root.join(name))?)
                .with_context(|| format!("{name} is not a usable scheme"))?
        } else {
            let unknown = || {
                format!(
                    "{CONFIG}: scheme is {name:?}\n  help: use a .json file or one of {}",
                    PRESETS.join(", ")
                )
            };
            SchemeSpec::preset(&name.to_ascii_lowercase()).ok().with_context(unknown)?
        };
        spec.add_compartments(&self.config.compartments);
        Ok(spec)
    }
}

/// Stands for the name of a project that has none. Two projects may share every key, so only the whole
/// policy tells them apart, and any change to it makes another project.
fn fingerprint(policy: &Policy) -> String {
    let for_any_tee = Policy { tee: Tee::None, ..policy.clone() };
    format!("{UNNAMED}{}", hash(&[&for_any_tee.encode()]).prefix::<16>())
}
