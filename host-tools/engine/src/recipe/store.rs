//! A folder of built results, each with a record of its hash: the user's cache, or a release's.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

use anchorite_files::building::{self, Shipped};
use anchorite_wire::fixed::{Digest, hash};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::{BuildError, at, digest_of_parts, say, write};

pub struct Store {
    folder: PathBuf,
    /// The user to whom a record must belong, in a folder that is not known to be private.
    owner: Option<u32>,
}

/// Names a result by all that it depends on.
pub struct Key<'a> {
    pub name: &'a str,
    pub digest: Digest,
}

/// A result, whose hash has been checked or just recorded.
pub struct Found {
    pub bytes: Vec<u8>,
    pub digest: Digest,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Record {
    version: u32,
    key: Digest,
    sha256: Digest,
}

/// Why a result that is there is not used.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum Unusable {
    #[error("another user put it there")]
    Foreign,
    #[error("it is not what was built")]
    Damaged,
}

const VERSION: u32 = 1;
const FOLDER: &str = "engines";
const RECORD_BYTES: usize = 1024;
/// Far more than any engine, so that a file with no end is not read for ever.
const RESULT_BYTES: usize = 256 << 20;

impl<'a> Key<'a> {
    pub fn new(name: &'a str, parts: &[impl AsRef<[u8]>]) -> Self {
        Self { name, digest: hash(&[&digest_of_parts(parts).0, name.as_bytes()]) }
    }
}

impl Store {
    pub fn for_user() -> Result<Self, BuildError> {
        let folder = building::cache_folder().ok_or(BuildError::NoCache)?.join(FOLDER);
        Ok(Self { folder, owner: None })
    }

    /// The engines that a release archive has beside this program.
    pub fn shipped() -> Option<Self> {
        let Shipped { folder, owner } = Shipped::beside_this_program()?;
        Some(Self { folder: folder.join(FOLDER), owner: Some(owner) })
    }

    /// A store in a folder of this one.
    pub fn within(&self, name: &str) -> Self {
        Self { folder: self.folder.join(name), owner: self.owner }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A folder to work in. Cargo obeys the settings of every folder above its own, and in `/tmp`
    /// those are anyone's.
    pub fn scratch(&self) -> Result<TempDir, BuildError> {
        fs::create_dir_all(&self.folder).map_err(at(&self.folder))?;
        tempfile::tempdir_in(&self.folder).map_err(at(&self.folder))
    }

    /// Where a result and its record are kept.
    pub fn files(&self, key: &Key) -> [PathBuf; 2] {
        ["bin", "json"].map(|extension| self.path(key, extension))
    }

    /// The result, if it is there and can be used. It warns of one that cannot.
    pub fn find(&self, key: &Key) -> Option<Found> {
        let [path, _] = self.files(key);
        let warn = |why: &Unusable| {
            say(key.name, format_args!("warning: {} is ignored: {why}", path.display()));
        };
        self.read(key).inspect_err(warn).ok()?
    }

    /// The result, which is made first if it is missing or damaged. The inner error is `make`'s.
    pub fn find_or_make<E>(
        &self,
        key: &Key,
        make: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<Result<Found, E>, BuildError> {
        if let Ok(Some(found)) = self.read(key) {
            return Ok(Ok(found));
        }
        let lock = self.path(key, "lock");
        // A step of a build is soon done, and its caller has said what is going on.
        let waiting = || {
            if self.folder.ends_with(FOLDER) {
                say(key.name, "waiting for another build of it");
            }
        };
        let _lock = building::lock(&lock, waiting).map_err(at(&lock))?;
        // Whoever held the lock may have made it.
        if let Some(found) = self.find(key) {
            return Ok(Ok(found));
        }
        match make() {
            Ok(bytes) => self.keep(key, bytes).map(Ok),
            Err(error) => Ok(Err(error)),
        }
    }

    fn keep(&self, key: &Key, bytes: Vec<u8>) -> Result<Found, BuildError> {
        let [path, record_path] = self.files(key);
        let digest = hash(&[&bytes]);
        write(&path, &bytes)?;
        // The record comes last, so an interrupted build leaves nothing that looks finished.
        let record = Record { version: VERSION, key: key.digest, sha256: digest };
        let text = serde_json::to_string_pretty(&record).expect("a record holds no map");
        write(&record_path, text + "\n")?;
        Ok(Found { bytes, digest })
    }

    fn read(&self, key: &Key) -> Result<Option<Found>, Unusable> {
        let [path, record_path] = self.files(key);
        // To open a named pipe would wait for whoever made it.
        match fs::metadata(&record_path) {
            Ok(found) if found.is_file() => {}
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(None);
            }
            _ => return Err(Unusable::Damaged),
        }
        let file = File::open(&record_path).map_err(|_| Unusable::Damaged)?;
        let author = file.metadata().map_err(|_| Unusable::Damaged)?.uid();
        if self.owner.is_some_and(|owner| owner != author) {
            return Err(Unusable::Foreign);
        }
        let intact = || {
            let text = anchorite_files::read_from(file, RECORD_BYTES).ok()?;
            let record: Record = serde_json::from_slice(&text).ok()?;
            let bytes = anchorite_files::read(&path, RESULT_BYTES).ok()?;
            let digest = hash(&[&bytes]);
            let agrees =
                (record.version, record.key, record.sha256) == (VERSION, key.digest, digest);
            agrees.then_some(Found { bytes, digest })
        };
        intact().map(Some).ok_or(Unusable::Damaged)
    }

    fn path(&self, key: &Key, extension: &str) -> PathBuf {
        self.folder.join(format!("{}-{}.{extension}", key.name, key.digest.id()))
    }
}
