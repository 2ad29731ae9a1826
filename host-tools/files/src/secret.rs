//! Files that hold keys or other secrets, which neither other users nor git may have.

use std::fs::File;
use std::io::Write as _;
use std::path::Path;

use anyhow::{Context as _, Error, Result, anyhow, ensure};

use crate::access::{self, Access, REMEDY};
use crate::git::{EVERYTHING, IGNORE, keep_from_git};
use crate::{TEXT_BYTES, parent, private_folder, read_from, replace, write_private};

/// As [`write_private`], for a path that a user chose: git is first told to ignore it. A path that git
/// already tracks is refused.
pub fn write_secret(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    write_secret_with(path, |file| Ok(file.write_all(bytes.as_ref())?))
}

/// As [`write_secret`], with all that `fill` writes or none of it.
pub fn write_secret_with(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    prepare_for_secret(path)?;
    replace(path, Access::Private, fill)
}

/// All of [`write_secret`] but the writing, for a file that a [draft](crate::DRAFT) will become.
pub fn prepare_for_secret(path: &Path) -> Result<()> {
    private_folder(parent(path))?;
    keep_from_git(path).with_context(|| format!("cannot keep a secret in {}", path.display()))
}

/// Makes a private folder, all of which git ignores.
pub fn secret_folder(path: &Path) -> Result<()> {
    write_private(&path.join(IGNORE), EVERYTHING)
}

/// Refuses a file that other users can read or change.
pub fn read_secret(path: &Path) -> Result<Vec<u8>> {
    let context = || format!("cannot read {}", path.display());
    let file = File::open(path).with_context(context)?;
    ensure!(!access::is_exposed(&file).with_context(context)?, exposure(path));
    read_from(file, TEXT_BYTES).with_context(context)
}

/// Takes other users' access away, and returns whether they had any. It fails if they keep it.
pub fn make_private(path: &Path) -> Result<bool> {
    let exposed = access::is_exposed_at(path)?;
    if exposed {
        access::restrict(path).map_err(|_| exposure(path))?;
    }
    Ok(exposed)
}

fn exposure(path: &Path) -> Error {
    anyhow!(
        "{} is secret, and other users have access to it\n  \
         help: {REMEDY}; replace a key that anyone may have read",
        path.display()
    )
}
