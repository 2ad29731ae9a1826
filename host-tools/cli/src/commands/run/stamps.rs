//! Notices that files have changed. It looks at them by name, so saving by renaming counts too.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_millis(150);
/// A burst of changes has ended when nothing has changed for this long.
const QUIET: Duration = Duration::from_millis(400);

/// Some files as they were when they were last looked at.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Stamps(BTreeMap<PathBuf, Option<Stamp>>);

/// No program can set the time of an inode's last change, so a tool that keeps dates is noticed.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl Stamps {
    /// Watches these files too, which need not exist. One that was watched before keeps its stamp.
    pub fn watch(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths {
            self.0.entry(path).or_insert_with_key(|path| stamp(path));
        }
    }

    /// The same, and forgets all others.
    pub fn watch_only(&mut self, paths: BTreeSet<PathBuf>) {
        self.0.retain(|path, _| paths.contains(path));
        self.watch(paths);
    }

    /// Takes a file as it is now, after this program has written it.
    pub fn accept(&mut self, path: PathBuf) {
        let stamp = stamp(&path);
        self.0.insert(path, stamp);
    }

    /// Whether a watched file is no longer as it was.
    pub fn has_changed(&self, path: &Path) -> bool {
        self.0.get(path).is_some_and(|before| *before != stamp(path))
    }

    /// Waits for a change and for the end of its burst, and returns the files that changed.
    pub async fn next_change(&mut self) -> BTreeSet<PathBuf> {
        while self.now() == *self {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        let mut latest = self.now();
        loop {
            tokio::time::sleep(QUIET).await;
            if std::mem::replace(&mut latest, self.now()) == latest {
                break;
            }
        }
        let before = std::mem::replace(self, latest);
        let changed = before.0.into_iter().filter(|(path, stamp)| self.0.get(path) != Some(stamp));
        changed.map(|(path, _)| path).collect()
    }

    fn now(&self) -> Self {
        Self(self.0.keys().map(|path| (path.clone(), stamp(path))).collect())
    }
}

fn stamp(path: &Path) -> Option<Stamp> {
    let file = fs::metadata(path).ok()?;
    Some(Stamp { inode: file.ino(), size: file.size(), changed: (file.ctime(), file.ctime_nsec()) })
}
