//! Builds the engines and the tools of a project again, and compares them with the project's files.

use std::fmt;

use anchorite_engine::{Context, Language};
use anchorite_project::Project;
use anchorite_wire::fixed::{Digest, hash};
use anchorite_wire::layer::{DEPTH, Layer};
use anchorite_wire::manifest::Package;
use anchorite_wire::policy::Policy;
use anyhow::{Context as _, Result};
use serde::Serialize;

use crate::commands::engine;
use crate::commands::tool::made::Made;
use crate::commands::tool::sources::Source;
use crate::output::note;

/// What became of one tool.
#[derive(Serialize)]
pub struct Checked {
    tool: String,
    language: Option<Language>,
    /// The engine that it shares with others. A module or a component has none.
    engine: Option<Verdict>,
    /// All that is the tool's own.
    code: Verdict,
}

#[derive(Clone, Serialize)]
#[serde(tag = "result", content = "why", rename_all = "snake_case")]
enum Verdict {
    Same,
    Differs(String),
    NotRebuilt(String),
}

/// Checks each tool of the project's `policy`.
pub fn check(project: &Project, policy: &Policy) -> Result<Vec<Checked>> {
    let sources = Source::all(project);
    let mut all = Vec::new();
    for source in &sources {
        let context = || format!("cannot build {} again", source.origin.name);
        all.extend(check_source(project, policy, source).with_context(context)?);
    }
    for tool in project.tool_names() {
        if sources.iter().all(|source| !source.tools.contains(&tool)) {
            let code =
                Verdict::NotRebuilt("it came as a module, with no record of its source".into());
            all.push(Checked { tool, language: None, engine: None, code });
        }
    }
    all.sort_by(|a, b| a.tool.cmp(&b.tool));
    Ok(all)
}

impl Checked {
    /// Whether `tool add` built it, and did not take it as a module.
    pub fn is_built(&self) -> bool {
        self.language.is_some()
    }

    /// Which part is not what its source gives, if one is not.
    pub fn differs(&self) -> Option<&'static str> {
        match (&self.engine, &self.code) {
            (Some(Verdict::Differs(_)), _) => Some("engine"),
            (_, Verdict::Differs(_)) => Some("tool"),
            _ => None,
        }
    }
}

fn check_source(project: &Project, policy: &Policy, source: &Source) -> Result<Vec<Checked>> {
    let origin = &source.origin;
    let other_release = (origin.anchorite != env!("CARGO_PKG_VERSION")).then(|| {
        Verdict::NotRebuilt(format!("Anchorite {} made it; use that release", origin.anchorite))
    });
    let shares_an_engine = origin.language != Language::Component;
    let engine = match &other_release {
        _ if !shares_an_engine => None,
        Some(verdict) => Some(Err(verdict.clone())),
        None => Some(Ok(hash(&[&engine::get(origin.language, true)?]))),
    };
    let made = match other_release {
        Some(verdict) => Err(verdict),
        None => make_again(project, source)?,
    };
    let listed = policy.tools.iter().filter(|tool| source.tools.contains(&tool.manifest.name));
    let check = |tool: &Package| {
        let name = &tool.manifest.name;
        let engine = engine.as_ref().map(|ours| match (ours, engine_beneath(policy, &tool.code)) {
            (Err(verdict), _) => verdict.clone(),
            (Ok(ours), theirs) if *ours == theirs => Verdict::Same,
            (Ok(ours), theirs) => Verdict::Differs(format!(
                "it is sha256:{theirs}, and this source and this machine's clang give sha256:{ours}"
            )),
        });
        let code = match &made {
            Err(verdict) => verdict.clone(),
            Ok(made) if made.tools.iter().any(|it| it.name == *name && it.code == tool.code) => {
                Verdict::Same
            }
            Ok(_) => Verdict::Differs(format!("its source does not give tools/{name}.wasm")),
        };
        Checked { tool: name.clone(), language: Some(origin.language), engine, code }
    };
    Ok(listed.map(check).collect())
}

/// The inner error says why there is nothing to compare.
fn make_again(project: &Project, source: &Source) -> Result<Result<Made, Verdict>> {
    let Some(file) = source.file() else {
        return Ok(Err(Verdict::NotRebuilt("its source lay outside the project".into())));
    };
    if let Some(path) = source.changed_input() {
        let why = format!("{} is not the file that it was made from", path.display());
        return Ok(Err(Verdict::Differs(why)));
    }
    if let Some(path) = Some(file.clone()).filter(|it| !it.is_file()).or(source.missing_input()) {
        let why = format!("{} is not in this copy of the project", path.display());
        return Ok(Err(Verdict::NotRebuilt(why)));
    }
    note(format_args!("{}: building {}", source.origin.name, file.display()));
    let context = Context { afresh: true, ..source.origin.context.clone() };
    Ok(Ok(Made::of(&project.root, &source.origin.name, &file, context)?))
}

/// The hash of the module under all of a tool's layers.
fn engine_beneath(policy: &Policy, top: &[u8]) -> Digest {
    let base_of = |file: &[u8]| Some(Layer::decode(file).ok()??.base);
    let down = std::iter::successors(base_of(top), |base| base_of(policy.bases.get(base)?));
    down.take(DEPTH).last().unwrap_or_default()
}

impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.tool, self.code)?;
        match (self.language, &self.engine) {
            (Some(language), Some(engine)) => write!(f, "; its {language} engine: {engine}"),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A reason quotes the tool's own record, which must not be able to add a line.
        let line = |why: &str| why.replace(char::is_control, " ");
        match self {
            Self::Same => write!(f, "rebuilt, and the same"),
            Self::Differs(why) => write!(f, "DIFFERS ({})", line(why)),
            Self::NotRebuilt(why) => write!(f, "not rebuilt ({})", line(why)),
        }
    }
}
