//! What test boots keep in `.anchorite/test`: keys, state and cells that no real deployment shares.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

#[cfg(feature = "full")]
use anchorite_broker::Home;
use anchorite_labels::{Label, Scheme};
use anchorite_wire::keys::SecretKey;
use anchorite_wire::policy::{Policy, Principal, Right, Tee};
use anyhow::{Context as _, Result, bail};

use crate::{PRIVATE, files, keys};

/// The name of a test boot's instance.
pub const INSTANCE: &str = "test";
#[cfg(feature = "full")]
const _: () = assert!(matches!(anchorite_broker::TEST_INSTANCE.as_bytes(), b"test"));
/// What to do about test state that cannot be used.
pub const START_AGAIN: &str = "restore it, or start again with `anchorite run --fresh`";
/// The principal that a test boot adds, with every right and a clearance for all that the project holds.
pub const OWNER: &str = "test-owner";

pub struct TestState {
    folder: PathBuf,
}

impl TestState {
    pub fn of(root: &Path) -> Self {
        Self { folder: root.join(PRIVATE).join("test") }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn exists(&self) -> bool {
        self.folder.exists()
    }

    pub fn home_folder(&self) -> PathBuf {
        self.path("broker")
    }

    /// The local broker's folder.
    #[cfg(feature = "full")]
    pub fn home(&self) -> Result<Home> {
        let unusable = |error: anyhow::Error| files::with_help(error, START_AGAIN);
        if !self.home_folder().exists() {
            return Err(unusable(anyhow::anyhow!("{} is missing", self.home_folder().display())));
        }
        Home::open(&self.home_folder()).map_err(|error| unusable(error.into()))
    }

    pub fn broker_key(&self) -> Result<SecretKey> {
        keys::read(&self.path("broker.key"))
    }

    pub fn owner_key(&self) -> Result<SecretKey> {
        keys::read(&self.path("owner.key"))
    }

    /// Holds the state for one `run`, for as long as the file is open. A `run` that is going down gets a
    /// moment to finish.
    pub fn lock(&self) -> Result<File> {
        let private = self.folder.parent().context("the folder has a parent")?;
        files::private_folder(private)?;
        // For a clone of the project that has lost its own .gitignore.
        files::write_private(&private.join(".gitignore"), "*\n")?;
        let file = files::lock_file(&self.folder.with_extension("lock"))?;
        for _ in 0..60 {
            match file.try_lock() {
                Err(fs::TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(50)),
                other => return Ok(other.map(|()| file)?),
            }
        }
        bail!("this project is already running\n  help: stop the other `anchorite run` first")
    }

    /// Makes the keys and the broker's folder, all or none, unless the folder is there. If it is, nothing in it is
    /// made anew, so that lost state is noticed.
    #[cfg(feature = "full")]
    pub fn prepare(&self) -> Result<()> {
        if self.exists() {
            return Ok(());
        }
        files::create_folder(&self.folder, |draft| {
            let new = Self { folder: draft.into() };
            keys::create(&new.path("broker.key"))?;
            keys::create(&new.path("owner.key"))?;
            let seed = keys::read_seed(&new.path("broker.key"))?;
            Home::create(&new.home_folder(), seed, None)?.add(INSTANCE, None)?;
            Ok(())
        })
    }

    /// Moves the state out of the way, and returns where to.
    pub fn set_aside(&self) -> Result<Option<PathBuf>> {
        let old = self.folder.with_extension(anchorite_machine::system::now().to_string());
        Ok(self.exists().then(|| fs::rename(&self.folder, &old).map(|()| old)).transpose()?)
    }

    /// The project's policy as a test boot has it: no TEE, the test broker, and the test owner.
    pub fn policy(&self, mut policy: Policy) -> Result<Policy> {
        let scheme = Scheme::new(&policy.scheme)?;
        let people = policy.principals.values().map(|principal| &principal.clearance);
        let people = people.chain(policy.roles.values().map(|role| &role.clearance));
        let stored = policy.collections.values().map(|collection| &collection.label);
        let heard = policy.destinations.values().map(|destination| &destination.returns);
        let cells = policy.templates.values().flat_map(|template| &template.terms.clearance);
        let mut labels =
            people.chain(stored).chain(heard).chain(cells).map(|banner| scheme.parse(banner));
        let clearance = scheme.banner(
            labels.try_fold(Label::BOTTOM, |all, label| label.map(|label| all.join(label)))?,
        );
        let owner = Principal {
            key: self.owner_key()?.public(),
            clearance,
            may: Right::ALL.into(),
            templates: Default::default(),
            roles: Default::default(),
        };
        policy.principals.insert(OWNER.into(), owner);
        Ok(Policy { tee: Tee::None, broker: self.broker_key()?.public(), ..policy })
    }
}
