//! Reads files within a limit, and replaces them whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{Read, Write as _};
use std::os::unix::fs::{DirBuilderExt as _, PermissionsExt as _};
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use serde::de::DeserializeOwned;

/// The limit on a file of configuration.
pub const TEXT_BYTES: usize = 4 << 20;

pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let context = || format!("cannot read {}", path.display());
    read_from(File::open(path).with_context(context)?, limit).with_context(context)
}

pub fn read_from(source: impl Read, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= limit, "it is over the limit of {limit} bytes");
    Ok(bytes)
}

/// Without a byte-order mark, and with `\n` at the ends of lines, so that signatures and digests do not
/// depend on the editor.
pub fn read_text(path: &Path) -> Result<String> {
    let text = String::from_utf8(read(path, TEXT_BYTES)?);
    let text = text
        .with_context(|| format!("{} is not UTF-8; save it with that encoding", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    toml::from_str(&read_text(path)?).with_context(|| path.display().to_string())
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path)?).with_context(|| path.display().to_string())
}

pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    replace(path, bytes.as_ref(), 0o666)
}

/// The file, and any folder made for it, are for the owner alone.
pub fn write_private(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    replace(path, bytes.as_ref(), 0o600)
}

/// Opens a file to lock it, and leaves its contents alone.
pub fn lock_file(path: &Path) -> Result<File> {
    File::options()
        .create(true)
        .append(true)
        .open(path)
        .with_context(|| format!("cannot open {}", path.display()))
}

pub fn private_folder(path: &Path) -> Result<()> {
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.with_context(|| format!("cannot make the folder {}", path.display()))
}

fn replace(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let write = || {
        // A link is replaced and not followed, so a project cannot steer a write to someone's other files.
        let found = fs::symlink_metadata(path);
        ensure!(
            found.map_or(true, |found| found.is_file() || found.is_symlink()),
            "it is not a regular file"
        );
        let folder =
            path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::DirBuilder::new().recursive(true).mode(mode | (mode & 0o444) >> 2).create(folder)?;
        let mut file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        anyhow::Ok(File::open(folder)?.sync_all()?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
