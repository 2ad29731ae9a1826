//! What the builds of the firmware and of the engines share: where results are kept, how builders
//! take turns, and how their programs are started.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

/// The folder `share/anchorite` of the release archive that this program came in, if it came in one.
///
/// Others may be able to write there, as they can in `/tmp`. So a file counts only if it belongs to
/// `owner`, or if something that does vouches for it.
pub struct Shipped {
    pub folder: PathBuf,
    /// The user to whom this program belongs.
    pub owner: u32,
}

impl Shipped {
    pub fn beside_this_program() -> Option<Self> {
        let program = env::current_exe().ok()?;
        let folder = program.ancestors().nth(2)?.join("share/anchorite");
        Some(Self { folder, owner: fs::metadata(&program).ok()?.uid() })
    }
}

/// `$XDG_CACHE_HOME/anchorite`, or else `~/.cache/anchorite`, as an absolute path.
pub fn cache_folder() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty());
    let base = chosen.map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")))?;
    std::path::absolute(base.join("anchorite")).ok()
}

/// Locks `path` until the file is dropped or the process dies. It calls `waiting` if it must wait.
pub fn lock(path: &Path, waiting: impl FnOnce()) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let file = File::create(path)?;
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        waiting();
    }
    file.lock()?;
    Ok(file)
}

/// A command that sees none of the caller's settings, such as `CFLAGS` or `MAKEFLAGS`.
pub fn isolated(program: &str) -> Command {
    let mut command = Command::new(program);
    // HOME lets version managers, such as pyenv, find the interpreter that PATH leads to.
    let kept = ["PATH", "HOME"].into_iter().filter_map(|name| Some((name, env::var_os(name)?)));
    command.env_clear().envs(kept).stdin(Stdio::null());
    command
}
