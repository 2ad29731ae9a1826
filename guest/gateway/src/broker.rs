//! The guest's connection to its broker: getting the state at boot, then keeping the log durable.

use std::convert::Infallible;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use anchorite_audit::group::{Entry, Reader, Writer};
use anchorite_audit::link::{self, FRAME_BYTES, Greeting, Hello, OPENING_BYTES, Welcome};
use anchorite_dispatch::engine::Journal;
use anchorite_dispatch::state::State;
use anchorite_machine::{Machine, Stream, until, within, yield_now};
use anchorite_wire::attestation::{Attestation, Binding, Hints, Role};
use anchorite_wire::fixed::Digest;
use anchorite_wire::keys::{PublicKey, SecretKey, Signed};
use anchorite_wire::policy::Tee;
use tokio::io::{AsyncRead, AsyncWriteExt as _};

pub const RETRY: Duration = Duration::from_millis(500);
/// How long connecting, or one frame of the stored log, may take.
const PATIENCE: Duration = Duration::from_secs(20);

pub type Link = anchorite_tls::ClientStream<Box<dyn Stream>>;

pub struct Broker {
    pub machine: Rc<dyn Machine>,
    pub hints: Hints,
    pub pinned: PublicKey,
    pub tee: Tee,
    pub audit_key: Rc<SecretKey>,
    pub tls_key: Digest,
}

enum Trouble {
    /// Worth another try.
    Lost(io::Error),
    Fatal(String),
}

impl Broker {
    /// Starts a new epoch, and rebuilds the state from the log.
    pub async fn restore(&self) -> Result<(Link, Attestation, State, Writer), String> {
        let mut reported = false;
        loop {
            match self.try_restore().await {
                Ok(restored) => return Ok(restored),
                Err(Trouble::Fatal(reason)) => return Err(reason),
                Err(Trouble::Lost(error)) if !reported => {
                    self.machine.say(&format!("waiting for the broker: {error}"))
                }
                Err(Trouble::Lost(_)) => {}
            }
            reported = true;
            self.machine.sleep(RETRY).await;
        }
    }

    /// Sends groups and takes acknowledgements, connecting again as often as it takes. Returns only
    /// when the broker refuses this guest.
    pub async fn keep_log(&self, link: Link, journal: &Journal, epoch: u64) -> String {
        let mut link = Some(link);
        loop {
            let attempts = async {
                loop {
                    let Err(trouble) = self.carry(link.take(), journal, epoch).await;
                    if let Trouble::Fatal(reason) = trouble {
                        return reason;
                    }
                    self.machine.sleep(RETRY).await;
                }
            };
            if let Some(reason) = until(journal.stall(), attempts).await {
                return reason;
            }
            self.machine.say("the broker is not answering; calls fail until it does");
        }
    }

    async fn try_restore(&self) -> Result<(Link, Attestation, State, Writer), Trouble> {
        let (mut link, attestation, welcome) = self.patiently(self.join(None)).await?;
        let (mut reader, mut state) = (Reader::new(welcome.state_key), State::default());
        let damaged = |damage| Trouble::Fatal(format!("the stored state cannot be used: {damage}"));
        for _ in 0..welcome.head.groups {
            let replay = |entry: Entry<'_>| match entry {
                Entry::Change(change) => state.replay(change),
                Entry::Record(_) => Ok(()),
            };
            reader.read(self.patiently(receive(&mut link)).await?, replay).map_err(damaged)?;
        }
        let writer = reader
            .into_writer(&welcome.head, &self.hints.instance, self.audit_key.public())
            .map_err(damaged)?;
        Ok((link, attestation, state, writer))
    }

    async fn join(&self, epoch: Option<u64>) -> Result<(Link, Attestation, Welcome), Trouble> {
        let (mut link, session) =
            anchorite_tls::connect(self.machine.connect(self.hints.broker).await?).await?;
        let greeting: Signed<Greeting> = link::receive(&mut link, OPENING_BYTES).await?;
        let greeting =
            (greeting.by(&self.pinned).filter(|greeting| greeting.exporter == session.exporter))
                .ok_or_else(|| {
                    io::Error::other("the peer does not hold the broker key that this image pins")
                })?;
        let binding = Binding {
            role: Role::BrokerClient,
            nonce: greeting.nonce,
            exporter: session.exporter,
            tls_key: self.tls_key,
            audit_key: self.audit_key.public(),
            instance: self.hints.instance.clone(),
            cell: None,
            virtual_key: None,
            head: Digest::default(),
        };
        let token_proof = self.hints.token.as_ref().map(|token| link::token_proof(token, &binding));
        let hello = Hello {
            kind: self.tee,
            evidence: Vec::new(),
            binding: self.audit_key.sign(binding),
            token_proof,
            epoch,
        };
        link::send(&mut link, &hello).await?;
        let welcome: Welcome = receive(&mut link).await?;
        let Hello { kind, evidence, binding, .. } = hello;
        Ok((link, Attestation { kind, evidence, binding, boot: welcome.boot.clone() }, welcome))
    }

    async fn carry(
        &self,
        link: Option<Link>,
        journal: &Journal,
        epoch: u64,
    ) -> Result<Infallible, Trouble> {
        let link = match link {
            Some(link) => link,
            None => self.patiently(self.join(Some(epoch))).await?.0,
        };
        journal.reconnected();
        let (mut acks, mut requests) = tokio::io::split(link);
        let send = async {
            while requests.write_all(&journal.next_frame().await).await.is_ok()
                && requests.flush().await.is_ok()
            {
                // The group leaves first, and its receipts are signed while the broker writes it.
                yield_now().await;
                journal.sign_receipts();
            }
        };
        let acknowledge = async {
            loop {
                journal
                    .acknowledge(receive(&mut acks).await?)
                    .map_err(|reason| Trouble::Fatal(reason.into()))?;
            }
        };
        until(send, acknowledge)
            .await
            .unwrap_or_else(|| Err(io::Error::from(io::ErrorKind::BrokenPipe).into()))
    }

    async fn patiently<T>(
        &self,
        work: impl Future<Output = Result<T, Trouble>>,
    ) -> Result<T, Trouble> {
        within(&*self.machine, PATIENCE, work)
            .await
            .unwrap_or_else(|| Err(io::Error::from(io::ErrorKind::TimedOut).into()))
    }
}

async fn receive<T: serde::de::DeserializeOwned>(
    link: &mut (impl AsyncRead + Unpin),
) -> Result<T, Trouble> {
    let answer: Result<T, String> = link::receive(link, FRAME_BYTES).await?;
    answer.map_err(|reason| Trouble::Fatal(format!("the broker refuses this VM: {reason}")))
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        Self::Lost(error)
    }
}
