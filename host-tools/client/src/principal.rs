//! Acts on the VM for a person: cells, data and approvals.

use std::sync::Arc;

use anchorite_measurement::pins::Pins;
use anchorite_wire::fixed::{Digest, Id};
use anchorite_wire::keys::{PublicKey, SecretKey, Signed};
use anchorite_wire::owner::{
    self, Approval, CellView, Decision, Intent, Migration, Move, Notes, Progress, Reason,
    Relocation, Reply, Request, Scope, Terms,
};
use anchorite_wire::person::{self, Certificate};
use anchorite_wire::policy::Tee;
use anchorite_wire::virtual_key::VirtualKey;
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, HeaderMap};
use serde::Serialize;

use crate::channel::{collect, refusal};
use crate::login::Login;
use crate::{Channel, Endpoint, Error};

pub struct Principal {
    channel: Channel,
    key: Arc<SecretKey>,
    certificate: Option<Signed<Certificate>>,
}

/// What a principal acts with: a key that the image names, or a key and its certificate.
pub struct Credentials {
    pub key: SecretKey,
    pub certificate: Option<Signed<Certificate>>,
}

/// An effect that waits for approval, checked against what a decision on it would sign.
pub struct Waiting {
    pub intent: Intent,
    pub cell_name: String,
    pub payload: Vec<u8>,
    pub notes: Notes,
    /// Whether it is a put or delete whose undo the history has no room to keep.
    pub no_undo: bool,
    pub progress: Progress,
}

impl Principal {
    /// `with` is a fixed principal's [`SecretKey`], or a person's [`Login`].
    pub async fn connect(endpoint: &Endpoint, with: impl Into<Credentials>) -> Result<Self, Error> {
        require_instance(&endpoint.pins)?;
        let Credentials { key, certificate } = with.into();
        Ok(Self { channel: Channel::open(endpoint, None).await?, key: key.into(), certificate })
    }

    /// The same principal on a further connection.
    pub async fn connect_again(&self, endpoint: &Endpoint) -> Result<Self, Error> {
        let (key, certificate) = (self.key.clone(), self.certificate.clone());
        Ok(Self { channel: Channel::open(endpoint, None).await?, key, certificate })
    }

    /// Who they are and until when, if they signed in.
    pub fn certificate(&self) -> Option<&Certificate> {
        self.certificate.as_ref().map(|signed| &signed.statement)
    }

    pub async fn ask(&mut self, request: &Request) -> Result<Reply, Error> {
        let body = collect(self.post("/owner", request).await?).await?;
        anchorite_wire::decode::<Result<Reply, String>>(&body)
            .map_err(|_| Error::unexpected())?
            .map_err(Error::Refused)
    }

    /// For the requests that are answered with cells.
    pub async fn cells(&mut self, request: &Request) -> Result<Vec<CellView>, Error> {
        match self.ask(request).await? {
            Reply::Cells(cells) => Ok(cells),
            _ => Err(Error::unexpected()),
        }
    }

    pub async fn new_cell(
        &mut self,
        terms: Terms,
        scope: Scope,
        key: &VirtualKey,
    ) -> Result<CellView, Error> {
        let request = Request::NewCell { terms, scope, key: key.id, secret: key.secret.clone() };
        self.cells(&request).await?.pop().ok_or_else(Error::unexpected)
    }

    /// Oldest first.
    pub async fn approvals(&mut self) -> Result<Vec<Waiting>, Error> {
        let Reply::Approvals(ids) = self.ask(&Request::Approvals).await? else {
            return Err(Error::unexpected());
        };
        let mut all = Vec::new();
        for id in ids {
            match self.approval(id).await {
                Ok(waiting) => all.push(waiting),
                // It has stopped waiting since it was listed.
                Err(Error::Refused(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(all)
    }

    pub async fn approval(&mut self, id: Id) -> Result<Waiting, Error> {
        let (approval, no_undo) = match self.ask(&Request::Approval(id)).await? {
            Reply::Approval(approval) => (approval, false),
            Reply::ApprovalWithNoUndo(approval) => (approval, true),
            _ => return Err(Error::unexpected()),
        };
        let Approval { intent, cell_name, salt, payload, notes, progress } = approval;
        let binding = self.channel.binding();
        if (intent.id, intent.boot, &intent.instance, intent.payload)
            != (id, binding.audit_key, &binding.instance, salt.hide(&payload))
        {
            return Err(Error::Unverified(
                "the effect that it shows is not the one that it asks to have signed".into(),
            ));
        }
        let payload = payload.into_vec();
        Ok(Waiting { intent: *intent, cell_name, payload, notes, no_undo, progress: *progress })
    }

    /// Lets the next image lower stored labels and make these moves, if it has this labelling.
    pub async fn migrate(&mut self, labelling: Digest, moves: Vec<Move>) -> Result<(), Error> {
        let migration = Migration { boot: self.channel.binding().audit_key, labelling };
        let request = if moves.is_empty() {
            Request::Migrate(self.key.sign(migration))
        } else {
            Request::Relocate(self.key.sign(Relocation { migration, moves }))
        };
        self.ask(&request).await.map(|_| ())
    }

    pub async fn decide(&mut self, intent: Intent, approve: bool) -> Result<(), Error> {
        self.ask(&Request::Decide(self.key.sign(Decision { intent, approve }))).await.map(|_| ())
    }

    /// Denies an effect. The agent is given the reason, if there is one.
    pub async fn deny(&mut self, intent: Intent, reason: Option<&str>) -> Result<(), Error> {
        let Some(text) = reason else { return self.decide(intent, false).await };
        let reason = Reason { intent: intent.id, text: text.into() };
        reason.check().map_err(|bad| {
            Error::BadInput(format!("{bad}\n  help: say it in one short sentence"))
        })?;
        let decision = Box::new(self.key.sign(Decision { intent, approve: false }));
        self.ask(&Request::Deny(decision, self.key.sign(reason))).await.map(|_| ())
    }

    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    pub fn key(&self) -> PublicKey {
        self.key.public()
    }

    /// Verifies the VM again, on a new connection.
    pub async fn reconnect(&mut self, endpoint: &Endpoint) -> Result<(), Error> {
        self.channel = Channel::open(endpoint, None).await?;
        Ok(())
    }

    pub(crate) async fn post(
        &mut self,
        path: &'static str,
        request: &impl Serialize,
    ) -> Result<Incoming, Error> {
        let login = owner::authorization(&self.key, &self.channel.binding().exporter);
        let mut headers = HeaderMap::from_iter([(
            AUTHORIZATION,
            login.try_into().expect("hex is a valid header"),
        )]);
        if let Some(certificate) = &self.certificate {
            let value = certificate.header().try_into().expect("hex is a valid header");
            headers.insert(person::HEADER, value);
        }
        let body = anchorite_wire::encode(request).into();
        let response = self.channel.post(path, headers, body).await?;
        let (status, body) = (response.status(), response.into_body());
        if status.is_success() { Ok(body) } else { Err(refusal(status, &collect(body).await?)) }
    }
}

impl From<SecretKey> for Credentials {
    fn from(key: SecretKey) -> Self {
        Self { key, certificate: None }
    }
}

impl From<Login> for Credentials {
    fn from(login: Login) -> Self {
        Self { key: login.key(), certificate: Some(login.certificate) }
    }
}

/// The pins must name an instance. All instances of a release accept the same principals, so
/// the host would otherwise choose which of them obeys. A test boot's broker has only one.
pub(crate) fn require_instance(pins: &Pins) -> Result<(), Error> {
    if pins.tee != Tee::None && pins.instance.is_none() {
        return Err(Error::BadInput(
            "the pins name no instance, so the host could choose which one gets this command\n  \
             help: make pins for one with `anchorite measure --instance NAME --add-to FILE`, or \
             add \"instance\": \"NAME\" to a copy of these"
                .into(),
        ));
    }
    Ok(())
}

impl Error {
    pub fn unexpected() -> Self {
        Self::Unreachable("the VM's reply is not one that this release knows; use the anchorite command that built its image".into())
    }
}
