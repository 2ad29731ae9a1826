//! The packages that `requirements.txt` names, pinned by hash in `requirements.lock` beside it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anchorite_engine::recipe;
use anchorite_wire::fixed::hash;

use crate::sources::own_path;
use crate::{Error, archive, pip};

pub const REQUIREMENTS: &str = "requirements.txt";
const PACKAGE_BYTES: usize = 128 << 20;
/// Files in which pip records where and how it ran.
const INSTALLERS_FILES: [&str; 4] = ["INSTALLER", "RECORD", "REQUESTED", "direct_url.json"];

pub struct Packages {
    pub archive: Vec<u8>,
    /// The modules that are native code, and were left out.
    pub native: Vec<String>,
    pub lock: PathBuf,
}

impl Packages {
    /// Those for `source`, if it has any. The lock is written if need be, but never with `afresh`.
    pub fn beside(source: &Path, afresh: bool) -> Result<Option<Self>, Error> {
        let folder = source.parent().unwrap_or(source);
        let path = own_path(folder, REQUIREMENTS)?;
        let wanted = if path.exists() { requirements(&path)? } else { String::new() };
        if wanted.is_empty() {
            return Ok(None);
        }
        let lock = own_path(folder, "requirements.lock")?;
        let pins = pins(&wanted, &path, &lock, afresh)?;
        let key = [pins.as_bytes(), include_bytes!("packages.rs"), include_bytes!("archive.rs")];
        let kept = recipe::remembered("python-packages", &key, afresh, || gather(&pins, &lock))?;
        let end = kept.iter().position(|byte| *byte == b'\n').unwrap_or_default();
        let (native, archive) = kept.split_at(end + 1);
        let native = serde_json::from_slice(native)?;
        Ok(Some(Self { archive: archive.into(), native, lock }))
    }
}

/// The requirements in a file, sorted and without comments.
fn requirements(path: &Path) -> Result<String, Error> {
    let text = anchorite_files::read_text(path).map_err(Error::file)?;
    let mut found = BTreeSet::new();
    let mut requirement = String::new();
    for (index, line) in text.split(['\n', '\r']).chain([""]).enumerate() {
        let line = line.split('#').next().unwrap_or_default().trim();
        requirement += line.trim_end_matches('\\');
        if line.ends_with('\\') || requirement.is_empty() {
            continue;
        }
        // pip would run the code of a folder or a repository, to learn what it is.
        let is_path = requirement.contains(['/', '\\', '@', '$']);
        // pip obeys `--no-binary` even after a name.
        let is_option = |word: &str| word.starts_with('-') && !word.starts_with("--hash");
        let has_name = requirement.starts_with(|first: char| first.is_ascii_alphanumeric());
        if is_path || !has_name || requirement.split_whitespace().any(is_option) {
            return Err(Error::Requirement { path: path.into(), line: index + 1 });
        }
        found.insert(std::mem::take(&mut requirement) + "\n");
    }
    Ok(String::from_iter(found))
}

/// The pins in `lock`, if it was made for `wanted`. Otherwise it is made again.
fn pins(wanted: &str, path: &Path, lock: &Path, afresh: bool) -> Result<String, Error> {
    let header = format!(
        "# Written by `anchorite tool add`. Delete it to take newer versions.\n\
         # version 1, for requirements {}\n",
        hash(&[wanted.as_bytes()])
    );
    if lock.exists() && anchorite_files::read_text(lock).map_err(Error::file)?.starts_with(&header)
    {
        return requirements(lock);
    }
    if afresh {
        return Err(Error::NoLock(lock.into()));
    }
    let pins = pip::resolve(wanted, &format!("the packages in {}", path.display()))?;
    anchorite_files::write(lock, header + &pins.join("\n") + "\n").map_err(Error::file)?;
    requirements(lock)
}

/// A line of JSON that lists the native modules, and then the archive of all else.
fn gather(pins: &str, lock: &Path) -> Result<Vec<u8>, Error> {
    let installed = pip::install(pins, &format!("the packages in {}", lock.display()))?;
    let folder = installed.folder();
    // There is none if no requirement applies to this platform.
    let mut paths = if folder.exists() { archive::walk(&folder)? } else { Default::default() };
    let native = paths.keys().filter(|path| path.ends_with(".so"));
    let native = native.filter_map(|path| Some(path.split_once('.')?.0.replace('/', ".")));
    let native = serde_json::to_string(&Vec::from_iter(native))? + "\n";
    paths.retain(|path, _| is_needed(path));
    let files = archive::read(&paths, "/packages", lock, PACKAGE_BYTES)?;
    Ok([native.into_bytes(), archive::pack(&files)].concat())
}

fn is_needed(path: &str) -> bool {
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    let is_installers = folder.ends_with(".dist-info") && INSTALLERS_FILES.contains(&name);
    let is_native = name.ends_with(".so") || name.contains(".so.");
    // A script begins with the path of this machine's Python.
    !(is_installers || is_native || folder == "bin" || name.ends_with(".pyi"))
}
