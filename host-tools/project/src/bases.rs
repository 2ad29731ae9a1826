//! The files in `tools/_shared/`: the engines and lower layers that tools lie on, each named by its hash.

use std::fs;
use std::path::{Path, PathBuf};

use anchorite_wire::fixed::{Digest, hash};
use anchorite_wire::layer::{Bases, Layer};
use anchorite_wire::limits::MODULE_BYTES;
use anyhow::{Context as _, Result, ensure};

use crate::files;

/// The folder, within the project. No tool can have this name, so `tool new` cannot ask for it.
pub const FOLDER: &str = "tools/_shared";

/// Reads all that these tools' files lie on.
pub fn read<'a>(root: &Path, tools: impl IntoIterator<Item = &'a [u8]>) -> Result<Bases> {
    let mut bases = Bases::new();
    let mut wanted = Vec::from_iter(tools.into_iter().filter_map(base_of));
    while let Some(digest) = wanted.pop() {
        if bases.contains_key(&digest) {
            continue;
        }
        let path = path(root, digest);
        let help = "restore it, or add the tools that need it again from their source";
        let file =
            files::read(&path, MODULE_BYTES).map_err(|error| files::with_help(error, help))?;
        ensure!(hash(&[&file]) == digest, "{} has changed\n  help: {help}", path.display());
        wanted.extend(base_of(&file));
        bases.insert(digest, file.into());
    }
    Ok(bases)
}

/// Writes those that the project lacks.
pub fn write(root: &Path, bases: &Bases) -> Result<()> {
    for (&digest, file) in bases {
        let path = path(root, digest);
        if !fs::read(&path).is_ok_and(|found| found == **file) {
            files::write(&path, file)?;
        }
    }
    Ok(())
}

/// Removes those on which no module in `tools/` lies any more, whether the project lists it or not.
pub fn remove_unused(root: &Path) -> Result<()> {
    let shared = modules(&root.join(FOLDER))?;
    if shared.is_empty() {
        return Ok(());
    }
    let base_of_file = |path: &Path| anyhow::Ok(base_of(&files::read(path, MODULE_BYTES)?));
    let mut used = Vec::new();
    let mut unread = modules(&root.join("tools"))?;
    while let Some(module) = unread.pop() {
        let base = base_of_file(&module)?.map(|digest| path(root, digest));
        if let Some(base) = base.filter(|base| shared.contains(base) && !used.contains(base)) {
            used.push(base.clone());
            unread.push(base);
        }
    }
    let is_ours = |path: &Path| path.file_stem()?.to_str()?.parse::<Digest>().ok();
    for unused in shared.iter().filter(|path| !used.contains(path) && is_ours(path).is_some()) {
        fs::remove_file(unused).with_context(|| format!("cannot remove {}", unused.display()))?;
    }
    Ok(())
}

fn path(root: &Path, digest: Digest) -> PathBuf {
    root.join(FOLDER).join(format!("{digest}.wasm"))
}

/// A damaged layer has none here, and admission says what is wrong with it.
fn base_of(file: &[u8]) -> Option<Digest> {
    Some(Layer::decode(file).ok()??.base)
}

fn modules(folder: &Path) -> Result<Vec<PathBuf>> {
    if !folder.exists() {
        return Ok(Vec::new());
    }
    let paths = fs::read_dir(folder).and_then(|entries| entries.map(|it| Ok(it?.path())).collect());
    let mut paths: Vec<_> = paths.with_context(|| format!("cannot read {}", folder.display()))?;
    paths.retain(|path| path.extension().is_some_and(|it| it == "wasm") && path.is_file());
    Ok(paths)
}
