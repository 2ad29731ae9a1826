//! Access by a file's mode.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{
    DirBuilderExt as _, MetadataExt as _, OpenOptionsExt as _, PermissionsExt as _,
};
use std::path::Path;

use super::Access;

/// Fails if the name is taken.
pub fn new_file(path: &Path, access: Access) -> io::Result<File> {
    File::options().read(true).write(true).create_new(true).mode(mode(access) & 0o666).open(path)
}

/// A folder that is already there is left as it is.
pub fn new_folder(path: &Path, access: Access) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(mode(access)).create(path)
}

/// Makes the names in a folder durable.
pub fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

pub fn is_exposed(file: &File) -> io::Result<bool> {
    Ok(exposes(&file.metadata()?))
}

pub fn is_exposed_at(path: &Path) -> io::Result<bool> {
    Ok(exposes(&fs::metadata(path)?))
}

pub fn restrict(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(0o600))
}

/// How a user makes a file private.
pub const REMEDY: &str = "run `chmod 600` on it, or mount it with mode 0400 or 0440";

fn mode(access: Access) -> u32 {
    match access {
        Access::Usual => 0o777,
        Access::Private => 0o700,
    }
}

fn exposes(found: &Metadata) -> bool {
    found.is_file() && is_open_to_others(found.uid(), found.mode())
}

/// Root may let one group read, which is how Kubernetes and systemd hand a secret to a service.
fn is_open_to_others(owner: u32, mode: u32) -> bool {
    mode & if owner == 0 { 0o026 } else { 0o066 } != 0
}

#[cfg(test)]
mod tests {
    use super::is_open_to_others;

    #[test]
    fn only_root_may_share_a_key_and_only_for_a_group_to_read() {
        for (mode, of_user, of_root) in [
            (0o600, false, false),
            (0o400, false, false),
            (0o440, true, false),
            (0o660, true, true),
            (0o604, true, true),
            (0o602, true, true),
        ] {
            let open = [1000, 0].map(|owner| is_open_to_others(owner, mode));
            assert_eq!(open, [of_user, of_root], "{mode:o}");
        }
    }
}
