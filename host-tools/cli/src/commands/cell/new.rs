//! `cell new`.

use std::path::PathBuf;

use anchorite_client::Principal;
use anchorite_labels::Integrity;
use anchorite_wire::Time;
use anchorite_wire::owner::{Bindings, Grants, Otherwise, Request, Scope, Terms};
use anyhow::{Context as _, Result, ensure};
use serde_json::json;

use super::describe;
use crate::output::Output;
use crate::target::Vm;

#[derive(clap::Args)]
pub struct New {
    name: String,
    /// Take its clearance, tools, budgets, expiry and grants from [templates.NAME]
    #[arg(
        long,
        value_name = "NAME",
        conflicts_with_all = ["clearance", "label", "tools", "calls", "fuel", "money", "tokens", "expires", "allow", "otherwise"],
    )]
    template: Option<String>,
    /// Give it a binding, such as customer=4711. Repeat this for more
    #[arg(long, value_name = "NAME=VALUE", value_parser = binding)]
    bind: Vec<(String, String)>,
    /// Let calls whose arguments fit go ahead with no person, as in 'refund={"amount": {"maximum": 5000}}'.
    /// Repeat this for more tools, or for other ways to fit
    #[arg(long, value_name = "TOOL=JSON", value_parser = grant)]
    allow: Vec<(String, Vec<String>)>,
    /// What becomes of a call that fits none of its tool's grants [default: ask]
    #[arg(long, value_parser = ["ask", "refuse"], requires = "allow")]
    otherwise: Option<String>,
    /// Start it untrusted, for an agent whose prompt holds text from outside
    #[arg(long)]
    untrusted: bool,
    /// The highest label that it may read [default: the principal's own clearance]
    #[arg(long, value_name = "LABEL")]
    clearance: Option<String>,
    /// The label to start at, for an agent that already knows something [default: the lowest]
    #[arg(long)]
    label: Option<String>,
    /// The tools that it may call [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    tools: Option<Vec<String>>,
    /// Its budget of calls [default: no limit]
    #[arg(long, value_name = "N")]
    calls: Option<u64>,
    /// Its budget of fuel, about one for each wasm instruction [default: no limit]
    #[arg(long, value_name = "N")]
    fuel: Option<u64>,
    /// Its budget of money, in the project's smallest unit
    #[arg(long, value_name = "N", default_value_t = 0)]
    money: u64,
    /// Its budget of tokens for models
    #[arg(long, value_name = "N", default_value_t = 0)]
    tokens: u64,
    /// When it ends: a duration such as 8h, or a date or time in UTC [default: never]
    #[arg(long, value_name = "WHEN", value_parser = expiry)]
    expires: Option<Time>,
    /// Where to write the cell file [default: in .anchorite]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl New {
    pub async fn run(self, output: Output, principal: &mut Principal, vm: &Vm) -> Result<()> {
        let Self { name, clearance, label, calls, fuel, money, tokens, expires, out, .. } = self;
        let tools = self.tools.map(|tools| {
            tools
                .iter()
                .map(|tool| tool.trim().to_owned())
                .filter(|tool| !tool.is_empty())
                .collect()
        });
        let terms = Terms { name, clearance, label, tools, calls, fuel, money, expires };
        let mut grants = Grants::new();
        for (tool, texts) in self.allow {
            grants.entry(tool).or_default().extend(texts);
        }
        let refuses = self.otherwise.as_deref() == Some("refuse");
        let scope = Scope {
            template: self.template,
            bindings: bindings(self.bind)?,
            grants,
            otherwise: if refuses { Otherwise::Refuse } else { Otherwise::Ask },
            integrity: Integrity::untrusted_if(self.untrusted),
        };
        let (mut view, file, path) = vm.new_cell(principal, terms, scope, out).await?;
        if tokens > 0 {
            let request = Request::Tokens { cell: view.id.to_string(), budget: tokens };
            view = principal.cells(&request).await?.pop().unwrap_or(view);
        }
        let path = std::path::absolute(path)?.display().to_string();
        let text = format!(
            "{}\n\nIts agent needs only this file, which holds its key: {path}",
            describe(std::slice::from_ref(&view))
        );
        output.report(json!({ "key": file.key.reveal(), "file": path, "cell": view }), text)
    }
}

/// Reads one `--bind`.
pub fn binding(text: &str) -> Result<(String, String)> {
    let (name, value) =
        text.split_once('=').context("write it as NAME=VALUE, as in customer=4711")?;
    Ok((name.into(), value.into()))
}

/// Gathers each `--bind`.
pub fn bindings(given: Vec<(String, String)>) -> Result<Bindings> {
    let mut bindings = Bindings::new();
    for (name, value) in given {
        ensure!(bindings.insert(name.clone(), value).is_none(), "{name:?} is bound twice");
    }
    Ok(bindings)
}

fn grant(text: &str) -> Result<(String, Vec<String>)> {
    let (tool, json) = text.split_once('=').context(r#"write it as TOOL={"MEMBER": SCHEMA}"#)?;
    let grants = serde_json::from_str(json)
        .map_err(|error| anyhow::anyhow!("after = is no JSON: {error}"))?;
    Ok((tool.trim().into(), anchorite_project::grant_texts(grants)))
}

fn expiry(text: &str) -> Result<Time> {
    match humantime::parse_duration(text) {
        Ok(duration) => {
            Ok(anchorite_machine::system::now().saturating_add(duration.as_millis().try_into()?))
        }
        Err(_) => anchorite_project::parse_time(text)
            .map_err(|error| anyhow::anyhow!("{error}, or a duration such as 8h")),
    }
}
