//! Turns the file that `tool add` is given into the code of one tool or of several.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt as _;
use std::path::{self, Path, PathBuf};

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

/// What [`Origin::inputs`] records.
type Hashes = BTreeMap<PathBuf, Option<Digest>>;

/// All that was made of one file.
pub struct Made {
    pub tools: Vec<MadeTool>,
    /// The engine and the layers that the tools share.
    pub bases: Bases,
    /// The user's files that were read or looked for.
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
        let (Built { functions, inputs }, found) = build_and_hash(root, language, file, &context)?;
        ensure!(!functions.is_empty(), "{} has no function that could be a tool", file.display());

        let source = within(root, file);
        let recorded = source.as_ref().and_then(|source| *found.get(source)?);
        let digest = recorded.unwrap_or_else(|| fingerprint(&code));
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
                source: source.clone(),
                digest,
                inputs: found.clone(),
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

/// The fingerprint of the file at `path`, if one is there.
pub fn fingerprint_at(path: &Path) -> Result<Option<Digest>> {
    path.is_file().then(|| Ok(fingerprint(&files::read(path, MODULE_BYTES)?))).transpose()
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

/// Builds `file`, and hashes its inputs within the project.
///
/// A build can take minutes, and an edit meanwhile must not pass for what was built. So a hash counts
/// only if it was taken before the build, or its file has not been touched since the build began. Only
/// a build tells which files those are, so it may have to be made again.
fn build_and_hash(
    root: &Path,
    language: Language,
    file: &Path,
    context: &Context,
) -> Result<(Built, Hashes)> {
    let hash_all = |paths: &[PathBuf]| -> Result<Hashes> {
        let hash = |path: PathBuf| Ok((path.clone(), fingerprint_at(&root.join(path))?));
        paths.iter().filter_map(|path| within(root, path)).map(hash).collect()
    };
    let mut known = vec![file.to_owned()];
    loop {
        // Files are dated by a clock that lags this program's.
        let dated = tempfile::tempfile().and_then(|file| file.metadata());
        let began = changed_at(&dated.context("cannot make a temporary file")?);
        let before = hash_all(&known)?;
        let built = build(language, file, context)?;
        let mut hashes = hash_all(&built.inputs)?;
        let mut is_certain = true;
        for (path, digest) in &mut hashes {
            match before.get(path) {
                Some(earlier) => *digest = *earlier,
                None => is_certain &= !is_touched_since(&root.join(".").join(path), began),
            }
        }
        if is_certain {
            return Ok((built, hashes));
        }
        known.extend(built.inputs);
    }
}

/// A file that is not there is judged by its nearest folder, which its removal would have touched.
fn is_touched_since(path: &Path, time: (i64, i64)) -> bool {
    let nearest = path.ancestors().find_map(|path| path.metadata().ok());
    nearest.is_none_or(|found| changed_at(&found) >= time)
}

fn changed_at(file: &Metadata) -> (i64, i64) {
    (file.ctime(), file.ctime_nsec())
}

fn build(language: Language, file: &Path, context: &Context) -> Result<Built> {
    Ok(match language {
        Language::Component => anchorite_component::build(file, context)?,
        Language::Python => anchorite_python::build(file, context)?,
        Language::JavaScript => anchorite_javascript::build(file, context)?,
        Language::Sql => anchorite_sql::build(file, context)?,
    })
}

/// The path of `file` from the project's folder, if it lies within that. It need not exist.
fn within(root: &Path, file: &Path) -> Option<PathBuf> {
    let root = root.join(".").canonicalize().ok()?;
    let file = path::absolute(file).ok()?;
    let real = file.ancestors().find_map(|present| {
        let mut real = present.canonicalize().ok()?;
        real.extend(file.strip_prefix(present).ok()?);
        Some(real)
    });
    Some(real?.strip_prefix(root).ok()?.to_str()?.into())
}
