//! Reads and writes a project: its configuration, tools and keys.

// The client reads the whole project file, and makes no policy of it.
#![cfg_attr(not(feature = "full"), allow(dead_code))]

pub mod bases;
mod config;
mod destinations;
pub mod endpoint;
#[cfg(feature = "full")]
pub mod formal;
pub mod keys;
pub mod pinned;
#[cfg(feature = "full")]
mod policy;
mod retention;
pub mod seed;
#[cfg(feature = "full")]
pub mod starter;
mod templates;
pub mod test_state;
#[cfg(feature = "full")]
pub mod tools;
#[cfg(feature = "full")]
mod upstream_names;
mod vault;

use std::path::{Path, PathBuf};

pub use anchorite_files as files;
use anchorite_wire::name::check_name;
use anyhow::{Context as _, Result, bail, ensure};

use crate::config::Config;
pub use crate::config::parse_time;
#[cfg(feature = "full")]
pub use crate::policy::UNNAMED;
pub use crate::templates::grant_texts;

/// The name of the project file.
pub const CONFIG: &str = "anchorite.toml";
/// Private keys and local state. It is readable by the owner alone, and ignored by git.
pub const PRIVATE: &str = ".anchorite";

/// A project's folder, with its project file read.
pub struct Project {
    pub root: PathBuf,
    config: Config,
}

impl Project {
    /// Reads the project file in `root`.
    pub fn load(root: &Path) -> Result<Self> {
        let path = root.join(CONFIG);
        if !path.exists() {
            bail!(
                "there is no {CONFIG} in this folder\n  help: go to a project, or make one with `anchorite init DIR`"
            );
        }
        let config: Config = files::read_toml(&path)?;
        ensure!(
            config.version == 1,
            "{} has version {}, and this release reads version 1",
            path.display(),
            config.version
        );
        if let Some(name) = &config.project {
            check_name("project", name).with_context(|| path.display().to_string())?;
        }
        Ok(Self { root: root.into(), config })
    }

    /// The project in the current folder.
    pub fn here() -> Result<Self> {
        Self::load(Path::new(""))
    }

    /// The names of the project's own tools, sorted.
    pub fn tool_names(&self) -> Vec<String> {
        let mut names = self.config.tools.clone();
        names.sort();
        names
    }

    /// The RAM that the project asks for, if it does.
    pub fn memory_mib(&self) -> Option<u32> {
        self.config.memory_mib
    }

    /// Each collection that has a seed, with that seed.
    pub fn seeds(&self) -> impl Iterator<Item = (&str, &seed::Seed)> {
        let collections = self.config.collections.iter();
        collections
            .filter_map(|(name, collection)| Some((name.as_str(), collection.seed.as_ref()?)))
    }

    /// Adds a name to `tools`, and leaves the rest of the file as it was written.
    pub fn list_tool(&self, name: &str) -> Result<()> {
        if self.config.tools.iter().any(|listed| listed == name) {
            return Ok(());
        }
        self.edit_tools(|tools| tools.push(name))
    }

    /// Takes a name out of `tools`, in the same way.
    pub fn unlist_tool(&self, name: &str) -> Result<()> {
        self.edit_tools(|tools| tools.retain(|listed| listed.as_str() != Some(name)))
    }

    fn edit_tools(&self, edit: impl FnOnce(&mut toml_edit::Array)) -> Result<()> {
        let path = self.root.join(CONFIG);
        let mut document: toml_edit::DocumentMut = files::read_text(&path)?.parse()?;
        let tools = document.entry("tools").or_insert(toml_edit::value(toml_edit::Array::new()));
        edit(tools.as_array_mut().context("tools is not a list")?);
        files::write(&path.canonicalize()?, document.to_string())
    }
}
