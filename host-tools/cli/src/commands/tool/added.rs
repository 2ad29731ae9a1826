//! Says what `tool add` has written.

use std::path::Path;

use anchorite_project::{CONFIG, tools};
use anchorite_wire::manifest::Manifest;
use anyhow::Result;
use serde_json::{Value, json};

use super::add::{Draft, DraftTool};
use crate::output::Output;

pub struct Added {
    lines: Vec<String>,
    fields: Value,
}

impl Added {
    pub fn of(root: &Path, draft: &Draft) -> Self {
        let (mut lines, each): (Vec<_>, Vec<_>) =
            draft.tools.iter().map(|it| describe(root, it)).unzip();
        for name in &draft.gone {
            lines
                .push(format!("Removed {name}, which the file does not give. Its manifest stays."));
        }
        // One tool's fields also stand alone.
        let mut fields = if let [only] = &each[..] { only.clone() } else { json!({}) };
        fields["tools"] = each.into();
        fields["removed"] = json!(draft.gone);
        Self { lines, fields }
    }

    pub fn text(&self) -> String {
        self.lines.join("\n")
    }

    pub fn report(self, output: Output) -> Result<()> {
        let text = self.text();
        output.report(self.fields, text)
    }
}

fn describe(root: &Path, tool: &DraftTool) -> (String, Value) {
    let DraftTool { package, level, kept, is_left_out, .. } = tool;
    let Manifest { name, capabilities, limits, .. } = &package.manifest;
    let path = tools::path(root, name, "toml");
    let path = path.to_string_lossy();
    let mut text = format!("Added {name} at level {level}. Its manifest is {path}.");
    for (capability, targets) in capabilities {
        text += &match Vec::from_iter(targets.iter().map(String::as_str)).join(", ") {
            none if none.is_empty() => format!(
                "\n  {capability} has no target yet: name some there, then `anchorite tool sign {name}`"
            ),
            targets => format!("\n  {capability} on {targets}"),
        };
    }
    text += &format!("\n  a call may use {} fuel and {} MiB", limits.fuel, limits.memory_mib);
    for field in kept {
        text += &format!("\n  its {field} there is not the module's, and stays");
    }
    if *is_left_out {
        text += &format!("\n  it is not among the `tools` in {CONFIG}, so no image has it");
    }
    let fields = json!({
        "tool": name, "level": level, "manifest": path, "capabilities": capabilities, "limits": limits,
        "kept": kept, "listed": !is_left_out,
    });
    (text, fields)
}
