//! `tool`: the tool author's loop, with no VM.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anchorite_dispatch::admission::{self, Rejection, cases};
use anchorite_project::{Project, files, keys, tools};
use anchorite_wire::effect::Capability;
use anchorite_wire::keys::SecretKey;
use anchorite_wire::limits::MODULE_BYTES;
use anchorite_wire::manifest::{Level, Package};
use anchorite_wire::policy::Policy;
use anchorite_wire::text::check_name;
use anyhow::{Context as _, Error, Result, bail, ensure};
use serde_json::json;

use crate::output::{Failure, Output, Status, table};

#[derive(clap::Subcommand)]
pub enum Tool {
    /// Write a manifest for a wasm module, sign it, and list it in the project
    Add(Add),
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

#[derive(clap::Args)]
pub struct Add {
    name: String,
    /// A WASI preview 1 command
    #[arg(value_name = "FILE.wasm")]
    file: PathBuf,
    /// What the agent is told about the tool
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// A JSON Schema for its arguments [default: any object]
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
    /// Give a capability its targets, as in fs.read=records,notes
    #[arg(long, value_name = "CAPABILITY=TARGETS", value_parser = grant)]
    allow: Vec<(Capability, Vec<String>)>,
    /// Put new code under the manifest that the tool already has
    #[arg(long, conflicts_with_all = ["description", "schema", "allow"])]
    replace: bool,
    #[command(flatten)]
    signer: Signer,
}

#[derive(clap::Args)]
pub struct Signer {
    /// The signer's private key [default: .anchorite/keys/signer.key]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
}

impl Tool {
    pub fn run(self, output: Output) -> Result<()> {
        let project = Project::here()?;
        let or_all =
            |names: Vec<String>| if names.is_empty() { project.tool_names() } else { names };
        match self {
            Self::Add(add) => add.run(&project, output),
            Self::Check { names } => check(&project, &or_all(names), output),
            Self::Test { names } => test(&project, &or_all(names), output),
            Self::Sign { name, level, signer } => {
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

impl Add {
    /// Nothing is written unless the project would admit the tool.
    fn run(self, project: &Project, output: Output) -> Result<()> {
        let (root, name) = (&project.root, &self.name);
        check_name("tool", name).map_err(Error::msg)?;
        let code = files::read(&self.file, MODULE_BYTES)?;
        let operations = anchorite_sandbox::operations(&code)
            .with_context(|| self.file.display().to_string())?;
        let [manifest_path, code_path] =
            ["toml", "wasm"].map(|extension| tools::path(root, name, extension));
        let (text, level) = if self.replace {
            (files::read_text(&manifest_path)?, tools::level(root, name))
        } else {
            let other_code = code_path.exists() && files::read(&code_path, MODULE_BYTES)? != code;
            ensure!(
                !manifest_path.exists() && !other_code,
                "there is already a tool {name}\n  help: --replace gives it new code"
            );
            (self.draft(operations.iter().map(|op| op.capability()))?, Level::Declared)
        };
        let package = Package {
            manifest: tools::parse_manifest(name, &text)?,
            code,
            voucher: None,
            bundle: None,
        };
        let package = tools::sign(
            &project.policy_around(&package)?,
            package,
            &self.signer.read(project)?,
            level,
        )?;

        files::write(&code_path, &package.code)?;
        if !self.replace {
            files::write(&manifest_path, text)?;
        }
        tools::write_signature(root, &package)?;
        project.list_tool(name)?;

        let capabilities = &package.manifest.capabilities;
        let mut text =
            format!("Added {name} at level {level}. Its manifest is {}.", manifest_path.display());
        for (capability, targets) in capabilities {
            text += &match Vec::from_iter(targets.iter().map(String::as_str)).join(", ") {
                none if none.is_empty() => format!(
                    "\n  {capability} has no target yet: name some there, then `anchorite tool sign {name}`"
                ),
                targets => format!("\n  {capability} on {targets}"),
            };
        }
        let manifest = manifest_path.to_string_lossy();
        output.report(json!({ "tool": name, "level": level, "manifest": manifest, "capabilities": capabilities }), text)
    }

    /// The capabilities that the code imports are proposed with no target, so they reach nothing unasked.
    fn draft(&self, imported: impl Iterator<Item = Capability>) -> Result<String> {
        let mut capabilities: BTreeMap<_, BTreeSet<String>> =
            imported.map(|capability| (capability, BTreeSet::new())).collect();
        for (capability, targets) in &self.allow {
            capabilities.entry(*capability).or_default().extend(targets.iter().cloned());
        }
        let schema =
            self.schema.as_deref().map_or(Ok(r#"{"type": "object"}"#.into()), files::read_text)?;
        let description =
            self.description.clone().unwrap_or_else(|| format!("Runs {}.", self.name));
        Ok(tools::draft_manifest(&description, &schema, &capabilities, anchorite_sandbox::ABI))
    }
}

impl Signer {
    fn read(&self, project: &Project) -> Result<SecretKey> {
        keys::read(&self.key.clone().unwrap_or_else(|| keys::path(&project.root, "signer")))
    }
}

fn check(project: &Project, names: &[String], output: Output) -> Result<()> {
    let (mut rows, mut fields) = (Vec::new(), Vec::new());
    for name in names {
        let package = tools::read(&project.root, name)?;
        let policy = project.policy_around(&package)?;
        let (tool, _) = admission::admit_one(&policy, &package)?;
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

fn test(project: &Project, names: &[String], output: Output) -> Result<()> {
    let (mut lines, mut fields, mut failed) = (String::new(), Vec::new(), 0);
    for name in names {
        let package = tools::read_unsigned(&project.root, name)?;
        let code = admission::check_unsigned(&package)
            .map_err(|problem| Rejection::of_tool(&package, problem))?;
        for case in &package.manifest.cases {
            let problem = cases::run(&package.manifest, &code, case).err();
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

fn grant(text: &str) -> Result<(Capability, Vec<String>)> {
    let (capability, targets) =
        text.split_once('=').context("expected CAPABILITY=TARGET,TARGET")?;
    Ok((word(capability)?, targets.split(',').map(|target| target.trim().to_owned()).collect()))
}

/// A value of an enumeration, spelt as in the project's files.
fn word<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    Ok(serde_json::from_value(text.trim().to_ascii_lowercase().into())?)
}
