//! `tool add`: writes or updates the manifests of a file's tools, signs them, and lists them in the project.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use anchorite_engine::{Account, Context, Origin};
use anchorite_project::{Project, bases, files, tools};
use anchorite_wire::effect::Capability;
use anchorite_wire::layer::Bases;
use anchorite_wire::limits::MODULE_BYTES;
use anchorite_wire::manifest::{Level, Package};
use anchorite_wire::name::check_name;
use anyhow::{Context as _, Result, ensure};
use toml_edit::{Array, DocumentMut};

use super::added::Added;
use super::made::{self, Made, MadeTool};
use super::manifest::{self, set};
use super::module::Module;
use super::{Signer, word};
use crate::output::Output;

#[derive(clap::Args, Default)]
pub struct Add {
    name: String,
    /// Source in Python, TypeScript, JavaScript or SQL; a WASI component; or a WASI preview 1 command.
    /// One function becomes NAME, and several become NAME_FUNCTION
    file: PathBuf,
    /// What the agent is told about the tool [default: what its code says]
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// A JSON Schema for its arguments [default: what its code says, or any object]
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
    /// Give a capability its targets, as in fs.read=records,notes
    #[arg(long, value_name = "CAPABILITY=TARGETS", value_parser = grant)]
    allow: Vec<(Capability, Vec<String>)>,
    /// The fuel for one call, about one for each wasm instruction [default: what suits its language]
    #[arg(long, value_parser = clap::value_parser!(i64).range(1..))]
    fuel: Option<i64>,
    /// The memory for one call [default: what suits its language]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(i64).range(1..=4096))]
    memory: Option<i64>,
    /// Put new code under the manifests that the tools already have
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    pub signer: Signer,
}

/// What `tool add` would write. None of it is signed.
pub struct Draft {
    pub tools: Vec<DraftTool>,
    pub bases: Bases,
    /// The user's files that were read or looked for.
    pub inputs: Vec<PathBuf>,
    /// The tools that were added under this name before, and that the file does not give.
    pub gone: Vec<String>,
}

pub struct DraftTool {
    pub package: Package,
    pub level: Level,
    /// The manifest's file as the draft found it.
    before: Option<String>,
    /// The manifest's text, unless the file already says that.
    text: Option<String>,
    /// The fields that its author has changed, and that the code describes otherwise.
    pub kept: Vec<&'static str>,
    /// Whether the project lists others of the file's tools, and no longer this one.
    pub is_left_out: bool,
}

impl Add {
    /// As `tool add NAME FILE --replace`.
    pub fn again(name: &str, file: &Path) -> Self {
        Self { name: name.into(), file: file.into(), replace: true, ..Self::default() }
    }

    pub fn run(self, project: &Project, output: Output) -> Result<()> {
        let draft = self.draft(project)?;
        self.save(project, &draft)?;
        Added::of(&project.root, &draft).report(output)
    }

    /// Builds the file. It writes nothing, and needs no key.
    pub fn draft(&self, project: &Project) -> Result<Draft> {
        check_name("tool", &self.name)?;
        let earlier = self.earlier_tools(project);
        ensure!(self.replace || earlier.is_empty(), taken(&self.name));
        let context = self.context(project, &earlier)?;
        let Made { tools, bases, inputs } =
            Made::of(&project.root, &self.name, &self.file, context)?;
        ensure!(
            tools.len() == 1 || (self.description.is_none() && self.schema.is_none()),
            "--description and --schema are for one tool, and {} has {}\n  help: edit their manifests",
            self.file.display(),
            tools.len()
        );
        let is_gone = |name: &&String| tools.iter().all(|tool| tool.name != **name);
        let gone = Vec::from_iter(earlier.iter().filter(is_gone).cloned());
        let given = self.file.canonicalize().ok();
        let is_given = |name: &String| {
            let path = tools::path(&project.root, name, "wasm");
            given.is_some() && path.canonicalize().ok() == given
        };
        // Only a module is written back as it was, and it has no bases.
        ensure!(
            bases.is_empty() || !tools.iter().map(|tool| &tool.name).chain(&gone).any(is_given),
            "{} would be replaced by what is made of it\n  help: move it to another folder",
            self.file.display()
        );
        let draft = |tool: MadeTool| {
            // A function must not take the place of a tool that was made from another file.
            let was_ours = origin(&project.root, &tool.name).is_some_and(|it| it.name == self.name);
            let is_ours = was_ours || tool.name == self.name;
            ensure!(
                is_ours || !tools::path(&project.root, &tool.name, "wasm").exists(),
                "there is already a tool {}, from another file\n  help: choose another name",
                tool.name
            );
            let is_left_out = was_ours && !earlier.is_empty() && !earlier.contains(&tool.name);
            self.draft_tool(&project.root, tool, &gone, is_left_out)
        };
        let tools = tools.into_iter().map(draft).collect::<Result<_>>()?;
        Ok(Draft { tools, bases, inputs, gone })
    }

    /// Signs and writes a draft. Nothing is written unless the project would admit all of its tools.
    pub fn save(&self, project: &Project, draft: &Draft) -> Result<()> {
        let root = &project.root;
        let unsigned = Vec::from_iter(draft.tools.iter().map(|it| (it.package.clone(), it.level)));
        let names = unsigned.iter().map(|(package, _)| package.manifest.name.clone());
        let policy = project.policy_beside(names, draft.bases.clone())?;
        let signed = tools::sign_all(&policy, unsigned, &self.signer.read(project)?)?;

        // Another command must not take these bases for unused before the tools on them are written.
        let folder = File::open(root.join(".")).context("cannot open the project's folder")?;
        folder.lock().context("cannot lock the project's folder")?;
        // Signing takes seconds, and under `run --watch` the author is still at work.
        for tool in &draft.tools {
            let path = tools::path(root, &tool.package.manifest.name, "toml");
            ensure!(
                files::read_text(&path).ok() == tool.before,
                "{} changed during the build, so nothing was written",
                path.display()
            );
        }
        bases::write(root, &draft.bases)?;
        for (package, tool) in signed.iter().zip(&draft.tools) {
            let name = &package.manifest.name;
            files::write(&tools::path(root, name, "wasm"), &package.code)?;
            if let Some(text) = &tool.text {
                files::write(&tools::path(root, name, "toml"), text)?;
            }
            tools::write_signature(root, package)?;
            if !tool.is_left_out {
                project.list_tool(name)?;
            }
        }
        for name in &draft.gone {
            project.unlist_tool(name)?;
            tools::remove_code(root, name)?;
        }
        bases::remove_unused(root)
    }

    /// The project's tools that were added under this name before.
    fn earlier_tools(&self, project: &Project) -> Vec<String> {
        let mut names = project.tool_names();
        names.retain(|name| name.starts_with(&self.name));
        names.retain(|name| match origin(&project.root, name) {
            Some(origin) => origin.name == self.name,
            None => *name == self.name && tools::path(&project.root, name, "toml").exists(),
        });
        names
    }

    fn context(&self, project: &Project, earlier: &[String]) -> Result<Context> {
        let targets = |wanted: Capability| -> Result<Vec<String>> {
            let given = self.allow.iter().filter(|(capability, _)| *capability == wanted);
            let mut all = BTreeSet::from_iter(given.flat_map(|(_, targets)| targets.clone()));
            for name in earlier.iter().filter(|it| tools::path(&project.root, it, "toml").exists())
            {
                let mut manifest = tools::read_manifest(&project.root, name)?;
                all.extend(manifest.capabilities.remove(&wanted).unwrap_or_default());
            }
            Ok(all.into_iter().collect())
        };
        Ok(Context {
            destinations: made::destinations(project)?,
            allowed: targets(Capability::Egress)?,
            collections: targets(Capability::Read)?,
            afresh: false,
        })
    }

    fn draft_tool(
        &self,
        root: &Path,
        tool: MadeTool,
        gone: &[String],
        is_left_out: bool,
    ) -> Result<DraftTool> {
        let name = &tool.name;
        let [manifest_path, code_path] =
            ["toml", "wasm"].map(|extension| tools::path(root, name, extension));
        let before =
            manifest_path.exists().then(|| files::read_text(&manifest_path)).transpose()?;
        let function = Origin::of(&tool.code)?.map(|origin| origin.function);
        // NAME becomes NAME_FUNCTION when its file gets a second function, and keeps what its manifest says.
        let is_same_function = |old: &&String| {
            origin(root, old).is_some_and(|origin| Some(origin.function) == function)
                && tools::path(root, old, "toml").exists()
        };
        let old = if before.is_some() { Some(name) } else { gone.iter().find(is_same_function) };
        let mut kept = Vec::new();
        let (mut document, level) = if let Some(old) = old.filter(|_| self.replace) {
            let current = tools::read_manifest(root, old)?;
            let mut document = files::read_text(&tools::path(root, old, "toml"))?.parse()?;
            if let Some(account) = &tool.account {
                kept =
                    manifest::follow(&mut document, &current, account, || old_account(root, old))?;
            }
            // Limits that suited a compiled module are too low for an engine.
            if function.is_some() && origin(root, old).is_none() {
                manifest::raise_limits(&mut document, current.limits, tool.limits)?;
            }
            (document, tools::level(root, old))
        } else {
            let other_code =
                code_path.exists() && files::read(&code_path, MODULE_BYTES)? != tool.code;
            ensure!(self.replace || (before.is_none() && !other_code), taken(name));
            (manifest::draft(&tool)?, Level::Declared)
        };
        self.apply_options(&mut document)?;
        kept.retain(|field| match *field {
            "schema" => self.schema.is_none(),
            "description" => self.description.is_none(),
            _ => true,
        });
        let text = document.to_string();
        let manifest = tools::parse_manifest(name, &text)?;
        let package = Package { manifest, code: tool.code, voucher: None, bundle: None };
        let text = (before.as_ref() != Some(&text)).then_some(text);
        Ok(DraftTool { package, level, before, text, kept, is_left_out })
    }

    fn apply_options(&self, document: &mut DocumentMut) -> Result<()> {
        if let Some(description) = &self.description {
            set(&mut document["description"], description.into());
        }
        if let Some(file) = &self.schema {
            set(&mut document["schema"], files::read_text(file)?.into());
        }
        for (limit, value) in [("fuel", self.fuel), ("memory_mib", self.memory)] {
            if let Some(value) = value {
                set(&mut document["limits"].or_insert(toml_edit::table())[limit], value.into());
            }
        }
        for (capability, targets) in &self.allow {
            let table = document["capabilities"].or_insert(toml_edit::table());
            let list = table[&capability.to_string()].or_insert(toml_edit::value(Array::new()));
            let list = list.as_array_mut().context("a capability's targets are not a list")?;
            for target in targets {
                if !list.iter().any(|listed| listed.as_str() == Some(target)) {
                    list.push(target);
                }
            }
        }
        Ok(())
    }
}

/// What the tool was built from, if it was built here and its file can be read.
pub fn origin(root: &Path, name: &str) -> Option<Origin> {
    Origin::of(&files::read(&tools::path(root, name, "wasm"), MODULE_BYTES).ok()?).ok()?
}

/// What the tool's present code says of itself.
fn old_account(root: &Path, name: &str) -> Option<Account> {
    origin(root, name).map(|origin| origin.account).or_else(|| {
        let code = files::read(&tools::path(root, name, "wasm"), MODULE_BYTES).ok()?;
        Module::examine(&code).ok()?.account
    })
}

fn taken(name: &str) -> String {
    format!("there is already a tool {name}\n  help: --replace gives it new code")
}

fn grant(text: &str) -> Result<(Capability, Vec<String>)> {
    let (capability, targets) =
        text.split_once('=').context("expected CAPABILITY=TARGET,TARGET")?;
    Ok((word(capability)?, targets.split(',').map(|target| target.trim().to_owned()).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_that_is_edited_during_the_build_is_not_overwritten() {
        let folder = tempfile::tempdir().unwrap();
        anchorite_project::starter::init(folder.path()).unwrap();
        let project = Project::load(folder.path()).unwrap();
        let [path, code] = ["toml", "wasm"].map(|it| tools::path(folder.path(), "echo", it));
        let add = Add { description: Some("New.".into()), ..Add::again("echo", &code) };
        let draft = add.draft(&project).unwrap();
        let edited = files::read_text(&path).unwrap() + "# Mine.\n";
        files::write(&path, &edited).unwrap();
        let said = add.save(&project, &draft).unwrap_err().to_string();
        assert!(said.contains("changed during the build"), "{said}");
        assert_eq!(files::read_text(&path).unwrap(), edited);
    }
}
