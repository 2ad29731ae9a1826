//! Makes an engine from pinned source at first use, unless a release archive or the cache has it.

mod clang;
mod store;
mod upstream;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anchorite_wire::fixed::{Digest, hash};

pub use self::clang::PACKAGES;
use self::store::{Key, Store};
pub use self::upstream::Upstream;
use crate::Error;

/// How to compile an engine from C.
pub struct Recipe {
    pub name: &'static str,
    /// Our own files: each one's name and text.
    pub files: &'static [(&'static str, &'static str)],
    /// The crate that carries other people's source. It is unpacked as `upstream/`.
    pub upstream: Option<Upstream>,
    /// The files to compile, such as `glue.c` and `upstream/quickjs/quickjs.c`.
    pub compile: &'static [&'static str],
    /// The options of each `clang -c`, with `--target`.
    pub flags: &'static [&'static str],
    /// The linker's command, program first. The objects and `-o FILE` are added.
    pub link: &'static [&'static str],
}

/// A result of [`cached`] as it lies on the disk, for a release archive to ship.
pub struct Kept {
    pub name: String,
    pub digest: Digest,
    /// The result itself, and the record that vouches for it.
    pub files: [PathBuf; 2],
    pub upstream: Option<Upstream>,
}

/// Why an engine could not be made.
#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{0:#}")]
    Write(Box<dyn std::error::Error + Send + Sync>),
    #[error("there is no folder for the cache of engines\n  help: set HOME or XDG_CACHE_HOME")]
    NoCache,
    #[error(
        "building the {engine} engine needs {missing}\n  help: on Debian, apt-get install \
         {packages}; or use a release archive, which has the engines",
        packages = PACKAGES.join(" ")
    )]
    MissingTool { engine: &'static str, missing: &'static str },
    #[error(
        "cannot fetch the crate {package} {version} with Cargo: {cause}\n  help: or get it in \
         another way, and save it as {}",
        path.display()
    )]
    Fetch { package: &'static str, version: &'static str, cause: String, path: PathBuf },
    #[error(
        "{} is not the pinned source\n  its SHA-256 is {found}, and should be {pinned}\n  help: \
         remove it, and it is fetched again",
        path.display()
    )]
    WrongSource { path: PathBuf, found: Digest, pinned: &'static str },
    #[error("the {engine} engine did not build: {step} failed\n{said}")]
    Compile { engine: &'static str, step: String, said: String },
}

impl Recipe {
    /// The engine. With `afresh` it is compiled now, whatever has been cached or shipped.
    pub fn get(&self, afresh: bool) -> Result<Vec<u8>, Error> {
        let files = Vec::from_iter(self.files.iter().flat_map(|(name, text)| [*name, *text]));
        let upstream = Vec::from_iter(self.upstream.map(|upstream| upstream.sha256));
        let lists = [&files, &upstream, self.compile, self.flags, self.link, clang::FLAGS];
        let lists = lists.map(|list| digest_of_parts(list).0);
        let key = Key::new(self.name, &lists);
        provide(&key, self.upstream, afresh, || Ok(clang::build(self, afresh)?))
    }
}

/// What `make` gives, for an engine that has no [`Recipe`]. `key` is all that the result depends on.
///
/// Callers that come together make it once. With `afresh` it is made by this process, and not kept.
pub fn cached<E: From<Error>>(
    name: &str,
    key: &[&[u8]],
    afresh: bool,
    make: impl FnOnce() -> Result<Vec<u8>, E>,
) -> Result<Vec<u8>, E> {
    provide(&Key::new(name, key), None, afresh, make)
}

/// Like [`cached`], for the many small steps in building a tool. It says nothing, and no release
/// archive ships its results.
pub fn remembered<E: From<Error>>(
    name: &str,
    key: &[&[u8]],
    afresh: bool,
    make: impl FnOnce() -> Result<Vec<u8>, E>,
) -> Result<Vec<u8>, E> {
    let key = Key::new(name, key);
    if afresh {
        return once_per_process(&key, make);
    }
    let found = Store::for_user().and_then(|store| store.within("steps").find_or_make(&key, make));
    Ok(found.map_err(Error::from)??.bytes)
}

/// Runs `work`, and lists the kept results that it asked for. Those that served only to make another
/// are left out, so the list does not depend on what the cache held.
pub fn used_by<T>(work: impl FnOnce() -> T) -> (T, Vec<Kept>) {
    let outer = USED.replace(Some(Vec::new()));
    let result = work();
    (result, USED.replace(outer).unwrap_or_default())
}

thread_local! {
    /// The list that [`used_by`] is making, if it is.
    static USED: RefCell<Option<Vec<Kept>>> = const { RefCell::new(None) };
}

fn provide<E: From<Error>>(
    key: &Key,
    upstream: Option<Upstream>,
    afresh: bool,
    make: impl FnOnce() -> Result<Vec<u8>, E>,
) -> Result<Vec<u8>, E> {
    let make = || {
        say(key.name, if afresh { "building it afresh" } else { "building it, once per user" });
        used_by(make).0
    };
    if afresh {
        return once_per_process(key, make);
    }
    let failed = |error: BuildError| E::from(Error::from(error));
    let shipped = Store::shipped().and_then(|store| Some((store.find(key)?, store)));
    let (found, store) = match shipped {
        Some(shipped) => shipped,
        None => {
            let store = Store::for_user().map_err(failed)?;
            (store.find_or_make(key, make).map_err(failed)??, store)
        }
    };
    let kept =
        Kept { name: key.name.into(), digest: found.digest, files: store.files(key), upstream };
    USED.with_borrow_mut(|used| used.as_mut().map(|used| used.push(kept)));
    Ok(found.bytes)
}

/// Twenty tools that are reproduced on one engine need it made afresh only once.
fn once_per_process<E>(key: &Key, make: impl FnOnce() -> Result<Vec<u8>, E>) -> Result<Vec<u8>, E> {
    static MADE: Mutex<BTreeMap<Digest, Vec<u8>>> = Mutex::new(BTreeMap::new());
    let made = || MADE.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(bytes) = made().get(&key.digest) {
        return Ok(bytes.clone());
    }
    let bytes = make()?;
    made().insert(key.digest, bytes.clone());
    Ok(bytes)
}

/// Each part is hashed alone, so that moving bytes from one part to the next changes the result.
fn digest_of_parts(parts: &[impl AsRef<[u8]>]) -> Digest {
    let digests = Vec::from_iter(parts.iter().map(|part| hash(&[part.as_ref()]).0));
    hash(&[digests.as_flattened()])
}

/// Tells the user what is taking time.
fn say(engine: &str, text: impl std::fmt::Display) {
    _ = writeln!(io::stderr(), "{engine} engine: {text}");
}

/// Adds `path` to an I/O error.
fn at(path: &Path) -> impl Fn(io::Error) -> BuildError {
    move |cause| BuildError::Io { path: path.to_owned(), cause }
}

/// Writes a file so that a reader sees all of it or none.
fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<(), BuildError> {
    anchorite_files::write(path, bytes).map_err(|error| BuildError::Write(error.into()))
}
