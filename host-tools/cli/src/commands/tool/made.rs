//! Turns the file that `tool add` is given into the code of one tool or of several.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anchorite_engine::{Account, Built, Context, Destination, Function, Language, Origin};
use anchorite_project::{Project, files};
use anchorite_wire::effect::Capability;
use anchorite_wire::fixed::{Digest, hash};
use anchorite_wire::layer::Bases;
use anchorite_wire::limits::{Limits, MODULE_BYTES};
use anchorite_wire::name::check_name;
use anchorite_wire::policy::{Route, Service};
use anyhow::{Context as _, Result, ensure};

use super::module::Module;

/// All that was made of one file.
pub struct Made {
    pub tools: Vec<MadeTool>,
    /// The engine and the layers that the tools share.
    pub bases: Bases,
    /// The user's files that were read.
    pub inputs: Vec<PathBuf>,
}

/// One tool's code, and what a manifest for it would say.
pub struct MadeTool {
    pub name: String,
    /// The contents of `tools/NAME.wasm`.
    pub code: Vec<u8>,
    pub account: Option<Account>,
    pub limits: Limits,
    /// Those that its manifest must declare.
    pub capabilities: BTreeSet<Capability>,
}

impl Made {
    /// A module is taken as it is. A source file or a component is built, in the project at `root`.
    pub fn of(root: &Path, name: &str, file: &Path, context: Context) -> Result<Self> {
        let code = files::read(file, MODULE_BYTES)?;
        let Some(language) = Language::of(file, &code) else {
            let Module { capabilities, limits, account } =
                Module::examine(&code).with_context(|| file.display().to_string())?;
            let tool = MadeTool { name: name.into(), code, account, limits, capabilities };
            return Ok(Self { tools: vec![tool], bases: Bases::new(), inputs: vec![file.into()] });
        };
        let Built { functions, inputs } = build(language, file, &context)?;
        ensure!(!functions.is_empty(), "{} has no function that could be a tool", file.display());

        let mut hashes = BTreeMap::new();
        for input in &inputs {
            if let Some(path) = within(root, input) {
                hashes.insert(path, fingerprint(&files::read(input, MODULE_BYTES)?));
            }
        }
        // A first build takes minutes, and an edit meanwhile must not pass for what was built.
        let digest = fingerprint(&code);
        hashes.extend(within(root, file).map(|path| (path, digest)));
        let is_alone = functions.len() == 1;
        let mut made = Self { tools: Vec::new(), bases: Bases::new(), inputs };
        for Function { name: function, account, stack, limits, needs } in functions {
            let own_name = if is_alone { name.into() } else { format!("{name}_{function}") };
            check_name("tool", &own_name)?;
            ensure!(
                made.tools.iter().all(|tool| tool.name != own_name),
                "two functions of {} would both be the tool {own_name}",
                file.display()
            );
            let origin = Origin {
                anchorite: env!("CARGO_PKG_VERSION").into(),
                language,
                name: name.into(),
                source: within(root, file),
                digest,
                inputs: hashes.clone(),
                context: context.clone(),
                function,
                account,
            };
            made.tools.push(MadeTool {
                name: own_name,
                capabilities: needs.iter().map(|op| op.capability()).collect(),
                code: stack.finish(needs, &origin, &mut made.bases)?,
                account: Some(origin.account),
                limits,
            });
        }
        Ok(made)
    }
}

/// The hash by which an [`Origin`] names a file. For a text, it does not depend on how that was saved.
pub fn fingerprint(file: &[u8]) -> Digest {
    let text = files::text(Path::new(""), file.to_vec()).ok().filter(|text| !text.contains('\0'));
    hash(&[text.as_ref().map_or(file, String::as_bytes)])
}

/// The destinations to which a tool's URLs can lead.
pub fn destinations(project: &Project) -> Result<Vec<Destination>> {
    let all = project.bare_policy()?.destinations.into_iter();
    let apis = all.filter_map(|(name, destination)| {
        let Route { endpoint, service: Service::Api(api), login, .. } = destination.route? else {
            return None;
        };
        let url = match endpoint.port {
            443 => format!("https://{}", endpoint.host),
            port => format!("https://{}:{port}", endpoint.host),
        };
        let secret_header = login.and_then(|login| login.header).map(|(header, _)| header);
        Some(Destination { name, url, paths: api.paths, methods: api.methods, secret_header })
    });
    Ok(apis.collect())
}

fn build(language: Language, file: &Path, context: &Context) -> Result<Built> {
    Ok(match language {
        Language::Component => anchorite_component::build(file, context)?,
        Language::Python => anchorite_python::build(file, context)?,
        Language::JavaScript => anchorite_javascript::build(file, context)?,
        Language::Sql => anchorite_sql::build(file, context)?,
    })
}

/// The path of `file` from the project's folder, if it lies within that.
fn within(root: &Path, file: &Path) -> Option<PathBuf> {
    let root = root.join(".").canonicalize().ok()?;
    Some(file.canonicalize().ok()?.strip_prefix(root).ok()?.to_str()?.into())
}
