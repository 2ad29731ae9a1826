//! `upstreams/NAME.json`: an upstream server's tools, as they were when someone reviewed them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anchorite_wire::fixed::{Digest, hash};
use anchorite_wire::policy::Upstream;
use anyhow::{Context as _, Error, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::files;

/// Stands for a definition where only a tool's name matters.
pub(crate) const UNPINNED: &str = r#"{"inputSchema":{"type":"object"}}"#;
/// Version 1 has no `name`. It is still written if no tool needs one.
const VERSION: u32 = 2;

/// An upstream's pinned tools, by the server's names for them.
pub type Pins = BTreeMap<String, PinnedTool>;

/// One tool as it was reviewed.
pub struct PinnedTool {
    /// The name by which agents call it.
    pub local_name: String,
    /// Its definition, in canonical JSON.
    pub definition: String,
}

/// What a tool is called unless its pin says otherwise.
pub(crate) fn plain_name(upstream: &str, tool: &str) -> String {
    format!("{upstream}_{tool}")
}

pub fn path(root: &Path, upstream: &str) -> PathBuf {
    root.join("upstreams").join(format!("{upstream}.json"))
}

/// Reads an upstream's pinned definitions, and checks their hashes. There are none if there is no
/// file.
pub fn read(root: &Path, upstream: &str) -> Result<Pins> {
    let path = path(root, upstream);
    if !path.exists() {
        return Ok(Pins::new());
    }
    let File { version, tools } = files::read_json(&path)?;
    let path = path.display();
    ensure!(
        (1..=VERSION).contains(&version),
        "{path} has version {version}, and this release reads versions up to {VERSION}"
    );
    let check = |(name, Pin { name: local_name, sha256, definition }): (String, Pin)| {
        let definition = anchorite_mcp::definition(&definition.to_string()).map_err(Error::msg)?;
        ensure!(
            hash(&[definition.as_bytes()]) == sha256,
            "in {path}, {name:?} does not match its hash\n  help: remove the file, and pin the server again"
        );
        let local_name = local_name.unwrap_or_else(|| plain_name(upstream, &name));
        Ok((name, PinnedTool { local_name, definition }))
    };
    tools.into_iter().map(check).collect()
}

/// Pins the tools of `upstream`, which is called `name`.
pub fn write(root: &Path, name: &str, upstream: &Upstream) -> Result<()> {
    let mut tools = BTreeMap::new();
    for tool in &upstream.tools {
        let pin = Pin {
            name: Some(tool.local_name.clone()).filter(|it| *it != plain_name(name, &tool.name)),
            sha256: hash(&[tool.definition.as_bytes()]),
            definition: serde_json::from_str(&tool.definition)?,
        };
        tools.insert(tool.name.clone(), pin);
    }
    let version = if tools.values().any(|pin| pin.name.is_some()) { VERSION } else { 1 };
    let json = serde_json::to_string_pretty(&File { version, tools })?;
    files::write(&path(root, name), json + "\n")
}

/// Gives each of the upstream's tools its pinned definition.
pub fn fill(upstream: &mut Upstream, name: &str, pinned: &Pins) -> Result<()> {
    for tool in &mut upstream.tools {
        tool.definition =
            pinned.get(&tool.name).map(|pin| pin.definition.clone()).with_context(|| {
                format!(
                    "its tool {:?} is not pinned\n  help: `anchorite upstream pin {name}`",
                    tool.name
                )
            })?;
    }
    Ok(())
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: u32,
    tools: BTreeMap<String, Pin>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Pin {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    sha256: Digest,
    definition: Value,
}
