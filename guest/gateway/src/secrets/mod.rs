//! The credentials that the broker and Vault release to this guest.

mod oauth;
mod vault;

use std::cell::RefCell;
use std::rc::Rc;

use anchorite_dispatch::engine::Journal;
use anchorite_egress::Client;
use anchorite_machine::Machine;
use anchorite_wire::policy::{Endpoint, Vault};
use anchorite_wire::secrets::{AccessToken, Credential, Grant};

pub(crate) use self::oauth::RefusedTokens;
use self::oauth::{LoginError, Logins};
use self::vault::{VaultError, VaultSession};

/// Finds a secret by its name in the policy.
pub(crate) struct Secrets {
    /// What the broker released most recently.
    grant: Rc<RefCell<Grant>>,
    logins: Logins,
    vault: Option<Rc<VaultSession>>,
}

/// Why a secret cannot be had. Agents read its words, so it holds nothing secret.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SecretError {
    #[error("cannot get the secret \"{name}\" from Vault: {cause}")]
    Vault { name: String, cause: Box<VaultError> },
    #[error(
        "the broker has no secret \"{name}\"; its owner can add it with `anchorite secret set {name}`, or with `anchorite upstream login` if the server uses OAuth"
    )]
    Missing { name: String },
    #[error(
        "the OAuth login for \"{server}\" {cause}\n  help: its owner can log in again with `anchorite upstream login {server}`"
    )]
    Login { server: String, cause: LoginError },
}

impl Secrets {
    /// If there is a `vault`, this also starts the task that renews its token and leases.
    pub(crate) fn start(
        machine: Rc<dyn Machine>,
        client: Rc<Client>,
        vault: Option<Vault>,
        journal: Rc<Journal>,
        grant: Rc<RefCell<Grant>>,
        refused: RefusedTokens,
    ) -> Self {
        let logins = Logins {
            machine: machine.clone(),
            journal: journal.clone(),
            grant: grant.clone(),
            refused,
        };
        // A test boot has no evidence to log in with, so all its secrets come from its own broker.
        let vault = vault.filter(|_| machine.hardware().is_some());
        let vault = vault.map(|vault| {
            Rc::new(VaultSession::new(machine.clone(), vault, client, journal, grant.clone()))
        });
        if let Some(session) = &vault {
            machine.spawn(Box::pin(session.clone().keep_renewing()));
        }
        Self { grant, logins, vault }
    }

    /// Gets the secret for `server`, which is at `endpoint`: from Vault if the policy puts it there, and
    /// otherwise from the broker's grant. If it is a login, its token is another than the one that was `refused`.
    pub(crate) async fn get(
        &self,
        name: &str,
        server: &str,
        endpoint: &Endpoint,
        refused: Option<&str>,
    ) -> Result<Credential, SecretError> {
        if let Some(session) = &self.vault
            && let Some(secret) = session.secret_named(name)
        {
            let failed = |cause| SecretError::Vault { name: name.into(), cause: Box::new(cause) };
            return Box::pin(session.get(secret)).await.map_err(failed);
        }
        if self.login(name).is_some() {
            let failed = |cause| SecretError::Login { server: server.into(), cause };
            return Box::pin(self.logins.token(name, endpoint, refused)).await.map_err(failed);
        }
        let secret = self.grant.borrow().secrets.get(name).cloned();
        secret.ok_or_else(|| SecretError::Missing { name: name.into() })
    }

    /// The OAuth login that the secret is, if it is one.
    pub(crate) fn login(&self, name: &str) -> Option<AccessToken> {
        self.logins.get(name)
    }
}
