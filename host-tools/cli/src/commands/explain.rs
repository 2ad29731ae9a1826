//! `explain`: what a project lets cells do with no person, for a security reviewer.

mod approvals;
mod reach;
mod ways_down;

use anchorite_dispatch::admission;
use anchorite_dispatch::grant::Grant;
use anchorite_dispatch::rules::Tool;
use anchorite_project::Project;
use anchorite_wire::policy::Template;
use anyhow::{Result, ensure};
use serde_json::json;

use self::reach::Reach;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Explain {
    /// Show only this template [default: each, and then a cell with no template]
    template: Option<String>,
}

impl Explain {
    pub fn run(self, output: Output) -> Result<()> {
        let policy = Project::here()?.policy()?;
        let rules = admission::admit(&policy)?.rules;
        let templates =
            rules.templates.iter().map(|(name, it)| Reach::of_template(&rules, name, it));
        let mut cells = Vec::from_iter(templates.chain(Reach::without_template(&rules)));
        if let Some(name) = &self.template {
            cells.retain(|it| it.template.as_ref() == Some(name));
            ensure!(!cells.is_empty(), "the project has no [templates.{}]", name.escape_debug());
        }
        let ways = ways_down::all(&policy, &rules);
        let mut text = String::from_iter(cells.iter().map(|it| format!("{it}\n")));
        let approvals = approvals::all(&rules);
        if !approvals.is_empty() {
            text += "Rules on approvals";
            text.extend(approvals.iter().map(|rule| format!("\n  {}", rule.text)));
            text += "\n\n";
        }
        text += "Ways down";
        text.extend(ways.iter().map(|way| format!("\n  {}", way.text)));
        output
            .report(json!({ "cells": cells, "approval_rules": approvals, "ways_down": ways }), text)
    }
}

/// The template's grants for this tool that pin a member to a binding.
fn pinning_grants(template: &Template, tool: &Tool) -> impl Iterator<Item = Grant> {
    let bindings = template.binds.iter().map(|name| (name.clone(), "1".into())).collect();
    let texts = template.scope.grants.get(&tool.manifest.name).into_iter().flatten();
    let grants =
        texts.filter_map(move |text| Grant::new(text, tool.members.as_ref(), &bindings).ok());
    grants.filter(|grant| !grant.pinned().is_empty())
}

/// The names, or "nobody".
fn people(names: impl Iterator<Item = impl Into<String>>) -> String {
    let mut names: Vec<String> = names.map(Into::into).collect();
    names.sort_unstable();
    names.dedup();
    if names.is_empty() { "nobody".into() } else { names.join(", ") }
}
