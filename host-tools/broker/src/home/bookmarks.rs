//! Keeps a few bookmarks of each log, so that exporting its tail does not take reading all of it.
//!
//! They are only a cache. One that is missing, unreadable or from another log is made again from storage.

use std::convert::Infallible;
use std::path::Path;

use anchorite_audit::bookmark::{Bookmark, audit_key_in};
use anchorite_audit::damage::Damage;
use anchorite_audit::group::{GroupEntry, LogReader};
use anchorite_audit::tree::{self, Run};
use anchorite_files as files;

use super::versioned::FILE_BYTES;
use super::{Home, Stored};
use crate::{Error, Result};

/// The file's name in the instance's folder.
const FILE: &str = "bookmarks";
/// The file's first byte. Bookmarks in postcard follow, oldest first.
const VERSION: u8 = 1;
/// The fewest records between two bookmarks that are kept.
const SPACING: u64 = 1000;

impl Home {
    /// The bookmark for an export that does not need the first `records`. It stands before the group that holds
    /// the last of those, so that a group always follows it. The first group has none.
    pub fn bookmark(&self, name: &str, stored: &Stored, records: u64) -> Result<Option<Bookmark>> {
        let Some(index) = records.min(stored.head.checkpoint.size).checked_sub(1) else {
            return Ok(None);
        };
        let path = self.registration_path(name)?.with_file_name(FILE);
        let mut kept = read(&path).unwrap_or_default();
        let nearest = kept.iter().rfind(|bookmark| size(bookmark) <= index).cloned();
        let walked = match walk(stored, nearest.clone(), index) {
            Err(Error::Damaged(_)) if nearest.is_some() => {
                kept.clear();
                walk(stored, None, index)
            }
            other => other,
        };
        let Walked { passed, reached } = walked?;
        if !passed.is_empty() {
            kept.extend(passed);
            kept.sort_by_key(size);
            thin(&mut kept, stored.head.checkpoint.size);
            // Whoever may only read the broker's folder can still export.
            _ = files::write_private(&path, anchorite_wire::encode(&(VERSION, kept)));
        }
        Ok(reached)
    }

    /// Brings the instance's bookmarks up to the end of its log.
    pub(crate) fn extend_bookmarks(&self, name: &str) -> Result<()> {
        self.bookmark(name, &self.read(name)?, u64::MAX).map(drop)
    }
}

struct Walked {
    /// The bookmarks on the way that are worth keeping.
    passed: Vec<Bookmark>,
    reached: Option<Bookmark>,
}

fn read(path: &Path) -> Option<Vec<Bookmark>> {
    anchorite_wire::decode(files::read(path, FILE_BYTES).ok()?.strip_prefix(&[VERSION])?).ok()
}

/// Reads from `start`, or from the first group, up to the group that holds the record with this index.
fn walk(stored: &Stored, start: Option<Bookmark>, index: u64) -> Result<Walked> {
    let damaged = |damage: Damage| Error::Damaged(damage.to_string());
    let mut reader = LogReader::new(stored.keys.earliest());
    start.iter().try_for_each(|bookmark| reader.skip_to(bookmark)).map_err(damaged)?;
    let mut audit_key = start.as_ref().and_then(|bookmark| audit_key_in(&bookmark.boot));
    let mut last_kept = reader.tree().size();
    let mut walked = Walked { passed: Vec::new(), reached: start };
    for group in stored.groups(reader.head().groups)? {
        let group = group?;
        if !group.follows(&reader.head()) {
            break;
        }
        if group.checkpoint.size > index {
            return Ok(walked);
        }
        let head = group.head();
        let mut is_boot = audit_key.replace(group.key) != Some(group.key);
        let bookmark = match &mut walked.reached {
            Some(bookmark) if !is_boot => bookmark,
            other => other.insert(Bookmark {
                head,
                before_boot: reader.tree().edge().into(),
                boot: Vec::new(),
                after_boot: Run::at(reader.tree().size() + 1),
            }),
        };
        bookmark.head = head;
        reader.use_key(stored.keys.of_group(&group));
        let read = reader.read(group, |entry| {
            match entry {
                GroupEntry::Record(record) if std::mem::take(&mut is_boot) => {
                    bookmark.boot = record.into()
                }
                GroupEntry::Record(record) => bookmark.after_boot.push(tree::leaf(record)),
                _ => {}
            }
            Ok::<_, Infallible>(())
        });
        read.map_err(damaged)?;
        if size(bookmark) >= last_kept + SPACING {
            last_kept = size(bookmark);
            walked.passed.push(bookmark.clone());
            thin(&mut walked.passed, stored.head.checkpoint.size);
        }
    }
    Err(Error::Damaged("the log's groups do not follow one another".into()))
}

/// Drops each bookmark whose neighbours are no further apart than the later is from the log's end. An export
/// then reads about twice what it holds at most, and there are about two bookmarks for each doubling of the log.
fn thin(bookmarks: &mut Vec<Bookmark>, records: u64) {
    let mut at = 1;
    while let Some([before, _, after]) = bookmarks.get(at - 1..at + 2) {
        if size(after) - size(before) <= records.saturating_sub(size(after)).max(SPACING) {
            bookmarks.remove(at);
        } else {
            at += 1;
        }
    }
}

fn size(bookmark: &Bookmark) -> u64 {
    bookmark.head.checkpoint.size
}
