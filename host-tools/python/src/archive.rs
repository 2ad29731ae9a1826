//! Packs files for the engine's file system, which `system/files.c` reads.
//!
//! An archive is a count, and then its files in the byte order of their paths. A file is three lengths
//! (of its path, of its contents, and of those when deflated), its path, and its deflated contents.
//! Every number is a little-endian u32.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write as _;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::DeflateEncoder;

use crate::Error;

/// Contents by absolute path within the sandbox.
pub type Files = BTreeMap<String, Vec<u8>>;

pub fn pack(files: &Files) -> Vec<u8> {
    let number = |length: usize| u32::try_from(length).expect("sizes are limited").to_le_bytes();
    let mut archive = number(files.len()).to_vec();
    for (path, contents) in files {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::default());
        let deflated = encoder.write_all(contents).and_then(|()| encoder.finish());
        let deflated = deflated.expect("writing to memory cannot fail");
        archive.extend([path.len(), contents.len(), deflated.len()].map(number).as_flattened());
        archive.extend(path.as_bytes());
        archive.extend(deflated);
    }
    archive
}

/// The files under `folder`, but for hidden ones: each one's path within it, and its real path.
pub fn walk(folder: &Path) -> Result<BTreeMap<String, PathBuf>, Error> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(folder).map_err(Error::at(folder))? {
        let entry = entry.map_err(Error::at(folder))?;
        let path = entry.path();
        let name = entry.file_name().into_string().map_err(|_| Error::FileName(path.clone()))?;
        if name.starts_with('.') || name == "__pycache__" {
            continue;
        }
        let kind = entry.file_type().map_err(Error::at(&path))?;
        if kind.is_symlink() {
            return Err(Error::Link(path));
        } else if kind.is_dir() {
            let within = walk(&path)?.into_iter();
            found.extend(within.map(|(rest, path)| (format!("{name}/{rest}"), path)));
        } else if kind.is_file() {
            found.insert(name, path);
        }
    }
    Ok(found)
}

/// Reads the files that [`walk`] found in `what`, to lie under `root`. They may come to `limit` bytes.
pub fn read(
    paths: &BTreeMap<String, PathBuf>,
    root: &str,
    what: &Path,
    limit: usize,
) -> Result<Files, Error> {
    let mut files = Files::new();
    let mut total = 0;
    for (name, path) in paths {
        total += fs::metadata(path).map_err(Error::at(path))?.len();
        if total > limit as u64 {
            return Err(Error::TooLarge { what: what.display().to_string(), limit });
        }
        files.insert(format!("{root}/{name}"), fs::read(path).map_err(Error::at(path))?);
    }
    Ok(files)
}
