//! Renews the OAuth logins among the broker's secrets, and stores what that changes.

use std::fs::{File, TryLockError};
use std::time::Duration;

use anchorite_files as files;
use anchorite_wire::fixed::Digest;
use anchorite_wire::name::check_name;
use anyhow::Context as _;

use super::Home;
use crate::oauth::Login;
use crate::{Result, now};

/// The folder of the files that are locked during a renewal.
const LOCKS: &str = "renewals";
const PAUSE: Duration = Duration::from_millis(100);
/// How often storing new tokens is tried. They exist nowhere else, so this is worth a minute.
const WRITES: usize = 600;

impl Home {
    /// Renews the login that is stored as the secret `name`, for `instance` alone or for all, if that is due.
    /// `refused` is the hash of a token that its server has turned away.
    ///
    /// Guests and commands read tokens only from the folder, so none is used before it is durable, together
    /// with the refresh token that came with it.
    pub async fn renew_login(
        &self,
        instance: Option<&str>,
        name: &str,
        refused: Option<Digest>,
    ) -> Result<()> {
        // An issuer that sees a refresh token twice takes it for stolen, and ends the login.
        let _renewing = self.lock_for_renewing(instance, name).await?;
        let secrets = self.secrets()?;
        let stored = secrets.login(instance, name).filter(|login| login.is_due(now(), refused));
        let Some(stored) = stored else { return Ok(()) };

        // This write also shows that the answer can be stored, before the refresh token is spent.
        let mut asking = stored.clone();
        asking.note_asking(now());
        if !self.replace_login(instance, name, stored, &asking)? {
            return Ok(());
        }
        let mut renewed = asking.clone();
        let outcome = renewed.renew().await;
        if renewed == asking {
            return outcome;
        }
        for _ in 1..WRITES {
            if self.replace_login(instance, name, &asking, &renewed).is_ok() {
                return outcome;
            }
            tokio::time::sleep(PAUSE).await;
        }
        self.replace_login(instance, name, &asking, &renewed).and(outcome)
    }

    /// Waits for the renewals in flight, and lets no other begin while the result lives.
    pub async fn hold_renewals(&self) -> Result<Vec<File>> {
        let secrets = self.secrets()?;
        let mut locks = Vec::new();
        for (name, instance) in secrets.names() {
            if secrets.login(instance, name).is_some() {
                locks.push(self.lock_for_renewing(instance, name).await?);
            }
        }
        Ok(locks)
    }

    /// Returns whether the stored login was still `old`. Its owner may have replaced or removed it.
    fn replace_login(
        &self,
        instance: Option<&str>,
        name: &str,
        old: &Login,
        new: &Login,
    ) -> Result<bool> {
        self.edit_secrets(|secrets| {
            let stored = secrets.login_mut(instance, name).filter(|stored| **stored == *old);
            Ok(stored.map(|stored| stored.clone_from(new)).is_some())
        })
    }

    /// Waits until no other process is renewing this login.
    async fn lock_for_renewing(&self, instance: Option<&str>, name: &str) -> Result<File> {
        check_name("secret", name)?;
        instance.map_or(Ok(()), |instance| check_name("instance", instance))?;
        let folder = self.folder.join(LOCKS);
        files::private_folder(&folder)?;
        let file =
            files::lock_file(&folder.join(format!("{name}@{}", instance.unwrap_or_default())))?;
        loop {
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => tokio::time::sleep(PAUSE).await,
                other => return Ok(other.map(|()| file).context("cannot lock the login")?),
            }
        }
    }
}
