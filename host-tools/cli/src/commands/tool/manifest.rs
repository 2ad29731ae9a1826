//! Writes the fields of a manifest that follow from a tool's code, and leaves its author's edits alone.

use std::collections::BTreeMap;

use anchorite_engine::Account;
use anchorite_project::tools;
use anchorite_wire::limits::Limits;
use anchorite_wire::manifest::{Annotations, Manifest, Presentation};
use anchorite_wire::text::minify;
use anyhow::{Context as _, Result};
use serde::Serialize as _;
use toml_edit::{DocumentMut, Item, Value, ser::ValueSerializer};

use super::made::MadeTool;

/// The fields that code can describe, in the file's order.
const DESCRIBED: [&str; 5] =
    ["description", "schema", "output_schema", "whole_result", "annotations"];

/// A first manifest. The capabilities that the code needs have no target, so they reach nothing unasked.
pub fn draft(tool: &MadeTool) -> Result<DocumentMut> {
    let capabilities =
        BTreeMap::from_iter(tool.capabilities.iter().map(|it| (*it, Default::default())));
    let description = format!("Runs {}.", tool.name);
    let text = tools::draft_manifest(
        &description,
        r#"{"type": "object"}"#,
        &capabilities,
        anchorite_sandbox::ABI,
    );
    let mut document: DocumentMut = text.parse()?;
    raise_limits(&mut document, tool.limits, tool.limits)?;
    if let Some(account) = &tool.account {
        let described = manifest_of(account)?;
        for field in DESCRIBED {
            write(&mut document, field, value(&described, field)?);
        }
    }
    Ok(document)
}

/// Takes each field from the new code where the manifest still has the old code's. Returns the fields
/// that someone has made their own, which stay.
pub fn follow(
    document: &mut DocumentMut,
    manifest: &Manifest,
    new: &Account,
    old: impl FnOnce() -> Option<Account>,
) -> Result<Vec<&'static str>> {
    let new = manifest_of(new)?;
    let spelling = |manifest, field| anyhow::Ok(value(manifest, field)?.map(|it| it.to_string()));
    let mut differing = Vec::new();
    for field in DESCRIBED {
        if spelling(manifest, field)? != spelling(&new, field)? {
            differing.push(field);
        }
    }
    if differing.is_empty() {
        return Ok(differing);
    }
    // Code that said nothing of itself gave none of the optional fields.
    let old = old().as_ref().map(manifest_of).transpose()?.unwrap_or_default();
    let mut kept = Vec::new();
    for field in differing {
        if spelling(manifest, field)? == spelling(&old, field)? {
            write(document, field, value(&new, field)?);
        } else {
            kept.push(field);
        }
    }
    Ok(kept)
}

/// Gives each limit the higher of its two values.
pub fn raise_limits(document: &mut DocumentMut, current: Limits, new: Limits) -> Result<()> {
    let limits = document["limits"].or_insert(toml_edit::table());
    set(&mut limits["fuel"], i64::try_from(current.fuel.max(new.fuel))?.into());
    set(&mut limits["memory_mib"], i64::from(current.memory_mib.max(new.memory_mib)).into());
    Ok(())
}

/// A manifest that has only what `account` describes.
fn manifest_of(account: &Account) -> Result<Manifest> {
    let annotations = account.annotations.as_ref().map(|json| serde_json::from_str(json.get()));
    Ok(Manifest {
        description: account.description.clone(),
        schema: minify(account.schema.get()),
        presentation: Presentation {
            output_schema: account.output_schema.as_ref().map(|schema| minify(schema.get())),
            whole_result: account.whole_result,
            annotations: annotations
                .transpose()
                .context("the tool's annotations")?
                .unwrap_or_default(),
        },
        ..Manifest::default()
    })
}

/// One of the [`DESCRIBED`] fields as the file has it, unless it is left out there.
fn value(manifest: &Manifest, field: &str) -> Result<Option<Value>> {
    let Presentation { output_schema, whole_result, annotations } = &manifest.presentation;
    Ok(match field {
        "description" => Some((&manifest.description).into()),
        "schema" => Some(lay_out(&manifest.schema).into()),
        "output_schema" => output_schema.as_deref().map(|schema| lay_out(schema).into()),
        "whole_result" => whole_result.then(|| true.into()),
        _ if *annotations == Annotations::default() => None,
        _ => Some(annotations.serialize(ValueSerializer::new())?),
    })
}

fn write(document: &mut DocumentMut, field: &str, value: Option<Value>) {
    match value {
        Some(value) => set(&mut document[field], value),
        None => _ = document.remove(field),
    }
}

/// Replaces a value, and keeps the comment after it.
pub fn set(item: &mut Item, mut value: Value) {
    if let Some(old) = item.as_value() {
        *value.decor_mut() = old.decor().clone();
    }
    *item = value.into();
}

/// Gives each member of the outer two objects a line. To parse the schema would reorder its properties.
fn lay_out(minified: &str) -> String {
    let (mut text, mut open, mut quoted, mut escaped) = (String::new(), Vec::new(), false, false);
    let spread = |open: &[char]| matches!(open, ['{'] | ['{', '{']);
    let line = |depth| format!("\n{}", "  ".repeat(depth));
    for c in minified.chars() {
        if !quoted && matches!(c, '}' | ']') {
            if spread(&open) {
                text.truncate(text.trim_end().len());
                text += &line(open.len() - 1);
            }
            open.pop();
        }
        text.push(c);
        if !quoted && matches!(c, '{' | '[') {
            open.push(c);
        }
        match c {
            '{' | ',' if !quoted && spread(&open) => text += &line(open.len()),
            ',' | ':' if !quoted => text.push(' '),
            _ => {}
        }
        quoted ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
    }
    text + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schema_is_laid_out_and_keeps_its_order_and_its_strings() {
        let schema = r#"{"properties":{"z":{"enum":["{,:\"\\",1]},"a":{}},"required":["z","a"]}"#;
        assert_eq!(minify(&lay_out(schema)), schema);
        assert_eq!(
            lay_out(schema),
            r#"{
  "properties": {
    "z": {"enum": ["{,:\"\\", 1]},
    "a": {}
  },
  "required": ["z", "a"]
}
"#
        );
    }
}
