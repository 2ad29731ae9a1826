//! The broker's own folder: its keys, its secrets, and what it knows of each instance. It is trusted.

mod backup;
mod bookmarks;
mod instances;
mod logins;
mod people;
mod registration;
mod secrets;
mod state_keys;
pub(crate) mod versioned;

use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anchorite_files as files;
use anchorite_wire::Time;
use anchorite_wire::fixed::Hex;
use anchorite_wire::keys::{Secret, SecretKey};
use anyhow::{Context as _, anyhow};
use serde::{Deserialize, Serialize};

pub use self::instances::{Status, Stored};
pub use self::people::{MOST_MINUTES, People};
pub(crate) use self::registration::{Registration, Rollback};
pub use self::secrets::{Scope, Secrets};
pub use self::state_keys::StateKeys;
use crate::retention::{ErasableKeys, KEYRING, Keyring, KeyringFile};
use crate::storage::{self, Storage};
use crate::{Error, Result, random};

const CONFIG: &str = "broker.json";
const INSTANCES: &str = "instances";
const SECRETS: &str = "secrets.json";
/// The storage of a broker that names none, within its folder.
const OWN_STORAGE: &str = "storage";

/// The broker's own folder, opened.
pub struct Home {
    folder: PathBuf,
    config: Config,
    key: SecretKey,
    storage: OnceLock<Arc<dyn Storage>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Config {
    storage: String,
    /// When this folder was made from a backup, or 0.
    restored: Time,
    /// The seed of the key that images pin.
    key: Secret,
    /// Every other key that lasts comes from this, so a backup also opens what is stored after it.
    master: Secret,
    /// Whether a keyring has been made. One that is then lost must never be made anew.
    #[serde(default)]
    has_keyring: bool,
}

impl Home {
    /// `key` is the seed of the key that images pin. `storage` is a folder, or `s3://BUCKET/PREFIX`.
    pub fn create(folder: &Path, key: Secret, storage: Option<&str>) -> Result<Self> {
        must_be_free(folder)?;
        let location = storage.map_or(Ok(OWN_STORAGE.into()), |location| {
            if storage::is_folder(location) {
                files::private_folder(Path::new(location))?;
            }
            reachable(location)
        })?;
        let config = Config {
            storage: location,
            restored: 0,
            key,
            master: Secret(Hex(random()?)),
            has_keyring: true,
        };
        files::create_folder(folder, |draft| {
            if storage.is_none() {
                files::private_folder(&draft.join(OWN_STORAGE))?;
            }
            KeyringFile::within(draft).write(&Keyring::new()?)?;
            Ok(fill(draft, &config, &Secrets::default())?)
        })?;
        Self::open(folder)
    }

    /// A folder that is missing or damaged is an error, and is never made anew.
    pub fn open(folder: &Path) -> Result<Self> {
        if !folder.exists() {
            let help = "give its folder with --dir, or make one with `anchorite broker init`";
            Err(anyhow!("there is no broker in {}\n  help: {help}", folder.display()))?;
        }
        let config: Config = versioned::read(&folder.join(CONFIG))?;
        let key = SecretKey::from_seed(config.key.0.0);
        let home = Self { folder: folder.into(), config, key, storage: OnceLock::new() };
        home.check_private()?;
        Ok(home)
    }

    /// The key that images pin.
    pub fn key(&self) -> &SecretKey {
        &self.key
    }

    /// Where the logs are.
    pub fn location(&self) -> String {
        if storage::is_folder(&self.config.storage) {
            return self.folder.join(&self.config.storage).display().to_string();
        }
        self.config.storage.clone()
    }

    /// Makes this process the only one that writes logs, for as long as the file is open.
    pub(crate) fn lock_for_serving(&self) -> Result<File> {
        let file = files::lock_file(&self.folder.join("broker.lock"))?;
        let folder = self.folder.display();
        // A broker that was just killed gets a moment to end.
        for _ in 0..40 {
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    std::thread::sleep(std::time::Duration::from_millis(50))
                }
                other => {
                    return Ok(other.map(|()| file).context("cannot lock the broker's folder")?);
                }
            }
        }
        Err(anyhow!("another broker is running in {folder}").into())
    }

    /// Makes the keyring if the folder is from before there were any. No earlier backup then opens what is
    /// stored under it.
    pub fn ensure_keyring(&self) -> Result<()> {
        let _editing = self.lock_for_editing()?;
        self.read_or_create_keyring().map(drop)
    }

    /// The caller must have [`Self::lock_for_editing`].
    fn read_or_create_keyring(&self) -> Result<Keyring> {
        let path = self.folder.join(CONFIG);
        let config: Config = versioned::read(&path)?;
        if config.has_keyring {
            return versioned::read(&self.folder.join(KEYRING));
        }
        let keyring = self.keyring().read()?.map_or_else(Keyring::new, Ok)?;
        self.keyring().write(&keyring)?;
        versioned::write(&path, &Config { has_keyring: true, ..config })?;
        Ok(keyring)
    }

    pub(crate) fn erasable_keys(&self, instance: &str) -> Result<ErasableKeys> {
        ErasableKeys::read(self.keyring(), self.derive("anchorite/annex-key/1", instance))
    }

    fn keyring(&self) -> KeyringFile {
        KeyringFile::within(&self.folder)
    }

    pub(crate) fn derive(&self, purpose: &str, name: &str) -> Secret {
        Secret(self.config.master.mac(purpose, name.as_bytes()))
    }

    pub(crate) fn storage(&self) -> Result<Arc<dyn Storage>> {
        if let Some(storage) = self.storage.get() {
            return Ok(storage.clone());
        }
        let storage = storage::open(&self.config.storage, &self.folder)
            .map_err(|error| unusable(&self.location(), error))?;
        Ok(self.storage.get_or_init(|| storage).clone())
    }

    /// Fails unless storage refuses to replace an object. Nothing else keeps two brokers from writing one log.
    pub(crate) fn probe_storage(&self) -> Result<()> {
        self.storage()?.probe().map_err(|error| unusable(&self.location(), error))
    }

    /// Fails if other users can read a key or a secret. A folder that they cannot enter protects all within it.
    fn check_private(&self) -> Result<()> {
        let folder = self.folder.display();
        let found = self.folder.metadata().with_context(|| format!("cannot read {folder}"))?;
        if found.mode() & 0o011 == 0 {
            return Ok(());
        }
        let mut paths = vec![self.folder.join(CONFIG), self.secrets_path()];
        paths.extend(Some(self.folder.join(KEYRING)).filter(|path| path.exists()));
        for name in self.instances()? {
            paths.push(self.registration_path(&name)?);
        }
        let checked = paths.iter().try_for_each(|path| files::read_secret(path).map(drop));
        Ok(checked.with_context(|| {
            format!("the broker's folder {folder} is not private; run `chmod 700` on it")
        })?)
    }

    /// Waits until no other command is changing the folder.
    fn lock_for_editing(&self) -> Result<File> {
        let file = files::lock_file(&self.folder.join("edit.lock"))?;
        file.lock().context("cannot lock the broker's folder")?;
        Ok(file)
    }
}

/// Fails unless `folder` is missing or empty.
fn must_be_free(folder: &Path) -> Result<()> {
    if std::fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
        Err(anyhow!("{} is not empty, and a broker is never replaced", folder.display()))?;
    }
    Ok(())
}

/// Writes the files of a new broker's folder into `draft`.
fn fill(draft: &Path, config: &Config, secrets: &Secrets) -> Result<()> {
    files::private_folder(&draft.join(INSTANCES))?;
    // The folder may lie in a repository.
    files::write_private(&draft.join(".gitignore"), "*\n")?;
    versioned::write(&draft.join(SECRETS), secrets)?;
    versioned::write(&draft.join(CONFIG), config)
}

/// Probes the storage at `location`, and returns the location in the form that the configuration keeps.
fn reachable(location: &str) -> Result<String> {
    let check = || {
        storage::open(location, Path::new(""))?.probe()?;
        if !storage::is_folder(location) {
            return Ok(location.to_owned());
        }
        let path = std::path::absolute(location)?.into_os_string();
        path.into_string().map_err(|_| std::io::Error::other("its path is not UTF-8"))
    };
    check().map_err(|error| unusable(location, error))
}

fn unusable(location: &str, error: std::io::Error) -> Error {
    Error::Later(format!("cannot use the storage {location}: {error}"))
}
