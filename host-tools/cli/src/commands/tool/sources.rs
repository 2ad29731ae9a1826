//! Finds the files that a project's tools were built from, and whether they have changed since.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use anchorite_engine::{Language, Origin};
use anchorite_project::{Project, tools};
use anchorite_wire::effect::Capability;
use anyhow::Result;

use super::{add, made};

/// One source file or component, and the tools that `tool add` made of it.
pub struct Source {
    /// The record in the first of those tools.
    pub origin: Origin,
    pub tools: Vec<String>,
    root: PathBuf,
}

impl Source {
    /// Those of all the tools that the project lists.
    pub fn all(project: &Project) -> Vec<Self> {
        let mut sources = BTreeMap::new();
        for tool in project.tool_names() {
            let Some(origin) = add::origin(&project.root, &tool) else { continue };
            // Only tools that agree on what they were made from can be judged by one record.
            let key =
                (origin.name.clone(), origin.language, origin.anchorite.clone(), origin.digest);
            let new = || Self { origin, tools: Vec::new(), root: project.root.clone() };
            sources.entry(key).or_insert_with(new).tools.push(tool);
        }
        sources.into_values().collect()
    }

    /// The file that `tool add` was given, if it lay within the project.
    pub fn file(&self) -> Option<PathBuf> {
        self.within(self.origin.source.as_ref()?)
    }

    /// The files within the project that were read or looked for, whether they are still there or not.
    pub fn inputs(&self) -> impl Iterator<Item = PathBuf> {
        self.origin.inputs.keys().filter_map(|path| self.within(path))
    }

    /// One of those that is there, and is not what it was.
    pub fn changed_input(&self) -> Option<PathBuf> {
        self.origin.inputs.iter().find_map(|(path, digest)| {
            let path = self.within(path).filter(|path| path.is_file())?;
            (made::fingerprint_at(&path).ok() != Some(*digest)).then_some(path)
        })
    }

    /// One that was read, and is not there.
    pub fn missing_input(&self) -> Option<PathBuf> {
        let read = self.origin.inputs.iter().filter(|(_, digest)| digest.is_some());
        read.filter_map(|(path, _)| self.within(path)).find(|path| !path.is_file())
    }

    /// The folders from which a build takes every file. They need not exist.
    pub fn data_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.python_file().into_iter().flat_map(|file| anchorite_python::data_folders(&file))
    }

    /// Whether `tool add --replace` would now be given other files, destinations or collections.
    pub fn is_stale(&self, project: &Project) -> Result<bool> {
        let mut collections = BTreeSet::new();
        let mut allowed = BTreeSet::new();
        for tool in &self.tools {
            let mut declared = tools::read_manifest(&self.root, tool)?.capabilities;
            collections.extend(declared.remove(&Capability::Read).unwrap_or_default());
            allowed.extend(declared.remove(&Capability::Egress).unwrap_or_default());
        }
        let context = &self.origin.context;
        Ok(self.changed_input().is_some()
            || self.missing_input().is_some()
            || self.has_new_data()?
            || context.destinations != made::destinations(project)?
            || (self.origin.language == Language::Component
                && !allowed.iter().eq(&context.allowed))
            || !collections.iter().eq(&context.collections))
    }

    fn has_new_data(&self) -> Result<bool> {
        let Some(file) = self.python_file() else { return Ok(false) };
        let known = BTreeSet::from_iter(self.inputs());
        Ok(anchorite_python::data_files(&file)?.iter().any(|path| !known.contains(path)))
    }

    fn python_file(&self) -> Option<PathBuf> {
        self.file().filter(|_| self.origin.language == Language::Python)
    }

    /// The record may be a stranger's, so it cannot name a file elsewhere.
    fn within(&self, path: &Path) -> Option<PathBuf> {
        let stays = path.components().all(|part| matches!(part, Component::Normal(_)));
        stays.then(|| self.root.join(path))
    }
}
