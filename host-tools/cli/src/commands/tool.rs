//! `tool`: the tool author's loop, with no VM.

pub mod add;
pub mod added;
pub mod made;
pub mod manifest;
mod module;
mod new;
pub mod sources;
mod trying;

use std::path::PathBuf;

use anchorite_dispatch::admission::{self, Rejection, cases};
use anchorite_project::{Project, bases, keys, tools};
use anchorite_sandbox::Loader;
use anchorite_wire::keys::SecretKey;
use anchorite_wire::manifest::Level;
use anchorite_wire::policy::Policy;
use anyhow::{Result, bail, ensure};
use serde_json::json;

use crate::output::{Failure, Output, Status, table};

#[derive(clap::Subcommand)]
pub enum Tool {
    /// Write a tool's source and its SDK to tools/NAME, and say how to build it
    New(new::New),
    /// Build a tool's source, or take its wasm; write its manifest, sign it, and list it in the project
    Add(add::Add),
    /// Make one call with no VM, and show its prints, its effects and what it used
    Try(trying::Try),
    /// Check tools as the guest will at boot
    Check {
        /// [default: every tool in the project]
        names: Vec<String>,
    },
    /// Run the cases in tools' manifests. They need not be signed
    Test {
        /// [default: every tool in the project]
        names: Vec<String>,
    },
    /// Sign a tool's manifest and code as they are now
    Sign {
        name: String,
        /// declared, tested or formal [default: the level that it had, or declared]
        #[arg(long, value_parser = word::<Level>)]
        level: Option<Level>,
        #[command(flatten)]
        signer: Signer,
    },
}

#[derive(clap::Args, Default)]
pub struct Signer {
    /// The signer's private key [default: .anchorite/keys/signer.key]
    #[arg(long, value_name = "FILE")]
    pub key: Option<PathBuf>,
}

impl Tool {
    pub fn run(self, output: Output) -> Result<()> {
        match self {
            Self::New(new) => new.run(output),
            Self::Add(add) => add.run(&Project::here()?, output),
            Self::Try(call) => call.run(&Project::here()?, output),
            Self::Check { names } => check(&Project::here()?, names, output),
            Self::Test { names } => test(&Project::here()?, names, output),
            Self::Sign { name, level, signer } => {
                let project = Project::here()?;
                let level = level.unwrap_or_else(|| tools::level(&project.root, &name));
                let package = tools::read_unsigned(&project.root, &name)?;
                let signed = tools::sign(
                    &project.policy_around(&package)?,
                    package,
                    &signer.read(&project)?,
                    level,
                )?;
                tools::write_signature(&project.root, &signed)?;
                output.report(
                    json!({ "tool": name, "level": level }),
                    format!("Signed {name} at level {level}."),
                )
            }
        }
    }
}

impl Signer {
    pub fn read(&self, project: &Project) -> Result<SecretKey> {
        keys::read(&self.key.clone().unwrap_or_else(|| keys::path(&project.root, "signer")))
    }
}

fn check(project: &Project, names: Vec<String>, output: Output) -> Result<()> {
    let (mut rows, mut fields) = (Vec::new(), Vec::new());
    let mut loader = Loader::default();
    for name in &or_all(project, names) {
        let package = tools::read(&project.root, name)?;
        let policy = project.policy_around(&package)?;
        let (tool, _) = admission::admit_one(&policy, &package, &mut loader)?;
        admission::check_preapprovals(&policy, &tool)?;
        anchorite_project::formal::check(std::slice::from_ref(&package))?;
        admission::check_expiry(
            &Policy { tools: vec![package], ..policy },
            anchorite_broker::now(),
        )?;
        let capabilities =
            Vec::from_iter(tool.manifest.capabilities.keys().map(ToString::to_string));
        rows.push(["ok".into(), name.clone(), tool.level.to_string(), capabilities.join(" ")]);
        fields.push(json!({ "tool": name, "level": tool.level, "capabilities": tool.manifest.capabilities }));
    }
    output.report(json!({ "tools": fields }), table(rows))
}

fn test(project: &Project, names: Vec<String>, output: Output) -> Result<()> {
    let (mut lines, mut fields, mut failed) = (String::new(), Vec::new(), 0);
    let mut loader = Loader::default();
    for name in &or_all(project, names) {
        let package = tools::read_unsigned(&project.root, name)?;
        let bases = bases::read(&project.root, [&*package.code])?;
        let code = admission::check_unsigned(&package, &bases, &mut loader)
            .map_err(|problem| Rejection::of_tool(&package, problem))?;
        for case in &package.manifest.cases {
            let problem = cases::run(&package.manifest, &code, case).err().map(|it| it.to_string());
            failed += usize::from(problem.is_some());
            lines += &format!(
                "\n  {name}: {}: {}",
                case.name,
                problem.as_ref().map_or("ok".into(), |why| format!("FAILED: {why}"))
            );
            fields.push(json!({ "tool": name, "case": case.name, "problem": problem }));
        }
    }
    ensure!(!fields.is_empty(), "there is nothing to test\n  help: add [[cases]] to the manifest");
    let text = format!("{} of {} cases passed{lines}", fields.len() - failed, fields.len());
    let fields = json!({ "failed": failed, "cases": fields });
    if failed > 0 {
        bail!(Failure::new(Status::Refused, text).with(fields));
    }
    output.report(fields, text)
}

fn or_all(project: &Project, names: Vec<String>) -> Vec<String> {
    if names.is_empty() { project.tool_names() } else { names }
}

/// A value of an enumeration, spelt as in the project's files.
fn word<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    Ok(serde_json::from_value(text.trim().to_ascii_lowercase().into())?)
}
