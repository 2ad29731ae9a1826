//! Keeps OAuth logins fresh: by the broker's own clock, and when a guest says that a token was refused.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anchorite_wire::fixed::Digest;
use tokio::task::JoinHandle;

use super::recheck::Running;
use super::reporter::Reporter;
use super::{Broker, lock};
use crate::{Error, Result, now};

/// How often the logins are looked at.
const INTERVAL: Duration = Duration::from_millis(200);

/// Where a login is stored: the one instance that it is for, if it is not for all, and the secret's name.
type Place = (Option<String>, String);

/// The hash of each login's token that a guest has reported as refused, since the last look.
#[derive(Default)]
pub struct RefusedTokens(Mutex<BTreeMap<Place, Digest>>);

impl Broker {
    /// Takes the word of `guest` that a token was refused, if that token is one which it is given.
    pub(super) fn note_refused_token(
        &self,
        guest: &Running,
        name: String,
        token: Digest,
    ) -> Result<()> {
        let secrets = self.secrets.current()?;
        if guest.identity.claims.secrets.contains(&name)
            && let Some((instance, _)) =
                secrets.login_for(Some(&guest.admitted.boot.instance), &name)
        {
            lock(&self.refused_tokens.0).insert((instance.map(String::from), name), token);
        }
        Ok(())
    }

    /// Waits for the renewals in flight, and begins no other while the result lives.
    pub async fn hold_renewals(&self) -> Result<Vec<File>> {
        self.home.hold_renewals().await
    }

    /// Each renewal is a task of its own, so that a slow issuer holds up no other.
    pub(super) async fn renew_logins(self: Arc<Self>) {
        let reporter = Arc::new(Reporter::new(self.say));
        let mut renewals = BTreeMap::<Place, JoinHandle<()>>::new();
        loop {
            renewals.retain(|_, renewal| !renewal.is_finished());
            let mut refused = std::mem::take(&mut *lock(&self.refused_tokens.0));
            // Sessions report secrets that cannot be read.
            let secrets = self.secrets.current().unwrap_or_default();
            for (name, instance) in secrets.names() {
                let Some(login) = secrets.login(instance, name) else { continue };
                let place = (instance.map(String::from), name.to_owned());
                let refused = refused.remove(&place);
                if login.is_due(now(), refused) && !renewals.contains_key(&place) {
                    let renewal = self.clone().renew(place.clone(), refused, reporter.clone());
                    renewals.insert(place, tokio::spawn(renewal));
                }
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    async fn renew(
        self: Arc<Self>,
        place: Place,
        refused: Option<Digest>,
        reporter: Arc<Reporter>,
    ) {
        let (instance, name) = place;
        let Err(error) = self.home.renew_login(instance.as_deref(), &name, refused).await else {
            return;
        };
        let whose = instance.map_or(String::new(), |instance| format!(" of \"{instance}\""));
        let help = match error {
            Error::Refused(_) => "\n  help: log in again with `anchorite upstream login`",
            _ => "; it will be tried again",
        };
        reporter.say(format_args!(
            "cannot renew the login in the secret \"{name}\"{whose}: {error}{help}"
        ));
    }
}
