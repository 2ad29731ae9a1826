//! The access tokens of the broker's OAuth logins. The guest speaks no OAuth: it uses a token at the one
//! server that it is for, and tells the broker when that server has refused it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anchorite_dispatch::engine::{Journal, Unavailable};
use anchorite_machine::Machine;
use anchorite_wire::fixed::Digest;
use anchorite_wire::policy::Endpoint;
use anchorite_wire::secrets::{AccessToken, Credential, Grant, token_hash};

/// The pause between two questions to the broker, while it gets a new token.
const PAUSE: Duration = Duration::from_millis(200);
/// How long a request waits for a new token.
const PATIENCE: Duration = Duration::from_secs(20);

/// The hashes of refused tokens of which the broker is yet to be told, by the secret's name.
pub(crate) type RefusedTokens = Rc<RefCell<BTreeMap<String, Digest>>>;

/// The broker's logins, as its grants show them.
pub(crate) struct Logins {
    pub machine: Rc<dyn Machine>,
    pub journal: Rc<Journal>,
    pub grant: Rc<RefCell<Grant>>,
    pub refused: RefusedTokens,
}

/// Why a login gives no token, as the rest of a sentence about it. Agents read these words.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LoginError {
    #[error("is for another server")]
    OtherServer,
    #[error("has ended")]
    Ended,
    #[error("has given no new token in time, and the broker's output says why")]
    Late,
    #[error("cannot be renewed: {0}")]
    BrokerUnavailable(#[from] Unavailable),
}

impl Logins {
    /// The login that the secret `name` is, if it is one.
    pub(crate) fn get(&self, name: &str) -> Option<AccessToken> {
        self.grant.borrow().logins.get(name).cloned()
    }

    /// The login's token for `endpoint`. If that has expired, or is the one that was `refused`, this waits
    /// for the next.
    pub(crate) async fn token(
        &self,
        name: &str,
        endpoint: &Endpoint,
        refused: Option<&str>,
    ) -> Result<Credential, LoginError> {
        let refused = refused.map(|token| token_hash(token.as_bytes()));
        let deadline = self.machine.uptime().saturating_add(PATIENCE);
        loop {
            let login = self.get(name).ok_or(LoginError::Ended)?;
            if (&login.host, login.port) != (&endpoint.host, endpoint.port) {
                return Err(LoginError::OtherServer);
            }
            match login.value {
                Some(token) if Some(token_hash(&token.0)) != refused => return Ok(token),
                _ if !login.is_renewable => return Err(LoginError::Ended),
                _ if self.machine.uptime() >= deadline => return Err(LoginError::Late),
                _ => {}
            }
            // The report leaves with the next frame, and is made again in case that connection is lost.
            self.refused.borrow_mut().extend(refused.map(|hash| (name.into(), hash)));
            self.machine.sleep(PAUSE).await;
            // The broker's answer brings its newest grant.
            self.journal.refresh().await?;
        }
    }
}
