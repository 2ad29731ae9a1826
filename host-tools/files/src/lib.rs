//! Reads files within a limit, and replaces them whole or not at all.

mod access;
#[cfg(unix)]
pub mod building;
mod git;
mod help;
mod parse;
mod secret;

use std::fs::{self, File};
use std::io::{self, Read, Write as _};
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use serde::de::DeserializeOwned;

use crate::access::{Access, sync_folder};
pub use crate::help::{WithHelp, with_help};
pub use crate::parse::{Mistake, any_case, from_json, from_toml};
pub use crate::secret::{
    make_private, prepare_for_secret, read_secret, secret_folder, write_secret, write_secret_with,
};

/// The limit on a file of configuration.
pub const TEXT_BYTES: usize = 4 << 20;
/// The extension of a file that is not yet in its place. Git ignores those beside a secret.
pub const DRAFT: &str = "anchorite-draft";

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

pub fn read_text(path: &Path) -> Result<String> {
    text(path, read(path, TEXT_BYTES)?)
}

/// The bytes of `path` without a byte-order mark, and with `\n` at the ends of lines, so that signatures
/// and digests do not depend on the editor.
pub fn text(path: &Path, bytes: Vec<u8>) -> Result<String> {
    let text = String::from_utf8(bytes)
        .with_context(|| format!("{} is not UTF-8; save it with that encoding", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    from_toml(&read_text(path)?).with_context(|| path.display().to_string())
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    from_json(&read_text(path)?).with_context(|| path.display().to_string())
}

pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    replace(path, Access::Usual, |file| Ok(file.write_all(bytes.as_ref())?))
}

/// The file, and any folder made for it, are for the owner alone. Outside a [`secret_folder`], use
/// [`write_secret`].
pub fn write_private(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    replace(path, Access::Private, |file| Ok(file.write_all(bytes.as_ref())?))
}

/// Opens a file to read it and add to it. If it is missing, it is made for the owner alone.
pub fn append_private(path: &Path) -> io::Result<File> {
    match access::new_file(path, Access::Private) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => File::options().read(true).append(true).open(path),
    }
}

/// Opens a file to lock it, and leaves its contents alone.
pub fn lock_file(path: &Path) -> Result<File> {
    // Windows locks no file that is open only for appending.
    File::options()
        .create(true)
        .read(true)
        .append(true)
        .open(path)
        .with_context(|| format!("cannot open {}", path.display()))
}

pub fn private_folder(path: &Path) -> Result<()> {
    make_folder(path, Access::Private)
        .with_context(|| format!("cannot make the folder {}", path.display()))
}

/// Makes a private folder with all that `fill` writes into it, or none of it. The folder must be missing
/// or empty.
#[cfg(unix)]
pub fn create_folder(path: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    use std::os::unix::fs::PermissionsExt as _;

    let context = || format!("cannot make the folder {}", path.display());
    private_folder(parent(path))?;
    let draft = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir_in(parent(path))
        .with_context(context)?;
    fill(draft.path())?;
    rename(draft.path(), path).with_context(context)
}

/// Returns once the new name is durable.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    sync_folder(parent(to))
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Each new folder is durable in its parent, or a power cut could take a flushed file with it.
fn make_folder(path: &Path, access: Access) -> io::Result<()> {
    if path.is_dir() || path == parent(path) {
        return Ok(());
    }
    make_folder(parent(path), access)?;
    access::new_folder(path, access)?;
    sync_folder(parent(path))
}

fn replace(path: &Path, access: Access, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let write = || {
        // A link is replaced and not followed, so a project cannot steer a write to someone's other files.
        let found = fs::symlink_metadata(path);
        ensure!(
            found.map_or(true, |found| found.is_file() || found.is_symlink()),
            "it is not a regular file"
        );
        let folder = parent(path);
        make_folder(folder, access)?;
        let mut file = tempfile::Builder::new()
            .suffix(&format!(".{DRAFT}"))
            .make_in(folder, |draft| access::new_file(draft, access))?;
        fill(file.as_file_mut())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        anyhow::Ok(sync_folder(folder)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
