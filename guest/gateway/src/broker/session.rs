//! What the guest holds once the broker has accepted its boot.

use std::cell::RefCell;
use std::rc::Rc;

use anchorite_audit::bookmark::Bookmark;
use anchorite_audit::group::Group;
use anchorite_audit::link::{self, Hello, Identity, Purpose, Reading, Stored};
use anchorite_audit::retained::Retained;
use anchorite_wire::attested::{AttestedKey, NotAttested};
use anchorite_wire::keys::{Secret, Signed};
use anchorite_wire::lease::Lease;
use anchorite_wire::policy::Endpoint;
use anchorite_wire::secrets::Grant;

use super::dialer::{BrokerConnection, BrokerDialer};
use super::error::BrokerError;
use crate::secrets::RefusedTokens;

/// A broker that has accepted this boot.
pub(crate) struct Broker {
    pub(super) dialer: BrokerDialer,
    /// The number that the broker gave this boot. A later boot's number fences this one.
    pub(super) epoch: u64,
    /// The boot's evidence, which is shown again on each connection.
    pub(super) identity: Identity,
    /// The key under which this boot seals the log.
    pub state_key: Secret,
    /// The secrets that the broker released most recently.
    pub grant: Rc<RefCell<Grant>>,
    /// The access tokens that servers have refused, until the broker is told.
    pub refused_tokens: RefusedTokens,
    /// The broker's newest statement that this VM is not fenced.
    pub lease: RefCell<Option<Signed<Lease>>>,
}

/// The log's stored groups, on a connection of their own.
pub(crate) struct StoredGroups<'a> {
    dialer: &'a BrokerDialer,
    connection: BrokerConnection,
}

/// A group, the key that opens it, and what is retained of its records.
pub(crate) struct StoredGroup {
    pub key: Secret,
    pub group: Group,
    pub retained: Retained,
}

impl Broker {
    /// Starts to read the log back.
    pub(crate) async fn read_log(&self, reading: Reading) -> Result<StoredGroups<'_>, BrokerError> {
        let connection = self.connect_for(Purpose::Read { epoch: self.epoch, reading }).await?;
        Ok(StoredGroups { dialer: &self.dialer, connection })
    }

    /// Has the broker check the evidence of the server at `endpoint`.
    pub(crate) async fn attest(
        &self,
        endpoint: &Endpoint,
    ) -> Result<Result<Box<AttestedKey>, NotAttested>, BrokerError> {
        let mut connection = self.connect_for(Purpose::Attest { epoch: self.epoch }).await?;
        self.dialer.send(&mut connection, endpoint).await?;
        self.dialer.receive(&mut connection).await
    }

    /// Opens another connection in this epoch.
    pub(super) async fn connect_for(
        &self,
        purpose: Purpose,
    ) -> Result<BrokerConnection, BrokerError> {
        let (mut connection, binding) = self.dialer.connect().await?;
        let identity = self.identity.clone();
        let hello = Hello { binding, version: link::VERSION, identity, purpose };
        self.dialer.send(&mut connection, &hello).await?;
        Ok(connection)
    }
}

impl StoredGroups<'_> {
    /// The bookmark that comes first, if the reading asked for one.
    pub(crate) async fn bookmark(&mut self) -> Result<Option<Bookmark>, BrokerError> {
        self.dialer.receive(&mut self.connection).await
    }

    /// The next group, or `None` at the end of the log.
    pub(crate) async fn next(&mut self) -> Result<Option<StoredGroup>, BrokerError> {
        Ok(match self.dialer.receive(&mut self.connection).await? {
            Stored::Group(key, group, retained) => {
                Some(StoredGroup { key, group: *group, retained })
            }
            _ => None,
        })
    }
}
