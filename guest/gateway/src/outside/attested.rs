//! Gets an attested server's TLS key from the broker, and logs which evidence covers which request.
//!
//! A key is asked for when a request needs one, so an idle VM logs no evidence. The server sees that
//! happen, as it sees the request. Both records therefore have the label that the server accepts.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use anchorite_audit::record::{Event, Record};
use anchorite_dispatch::engine::{Journal, Unavailable};
use anchorite_dispatch::gate::{Cleared, Entry};
use anchorite_dispatch::rules::Rules;
use anchorite_egress::PinnedKey;
use anchorite_wire::Time;
use anchorite_wire::attested::{AttestedKey, EVIDENCE_BYTES, NotAttested, PINS_BYTES};
use anchorite_wire::fixed::{Digest, Salt};
use anchorite_wire::policy::Endpoint;
use tokio::sync::Mutex;

use crate::broker::Broker;

/// A key is renewed when it has no more than this left, in milliseconds, so that it outlasts the
/// logging of a request. It is also the least age at which a key is given up for a handshake that
/// met another. The host can cause those, and each renewal adds evidence to the log.
const MARGIN: Time = 5_000;

/// The servers that have pins, by name.
pub(crate) struct AttestedServers {
    broker: Rc<Broker>,
    journal: Rc<Journal>,
    servers: BTreeMap<String, AttestedServer>,
}

/// Why a request has no key to go to. Agents read its words.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum AttestationError {
    #[error(transparent)]
    Refused(#[from] NotAttested),
    #[error("the broker is not answering")]
    NoBroker,
    #[error("its evidence expired before the request could leave")]
    Expired,
}

struct AttestedServer {
    endpoint: Endpoint,
    /// The banner of the label that it accepts.
    label: String,
    /// The broker's last answer. Whoever asks for the next holds the lock.
    answer: Mutex<Option<Result<Key, AttestationError>>>,
    /// How many answers have come.
    answers: Cell<u64>,
}

/// What is kept of an [`AttestedKey`] once it is in the log.
#[derive(Clone)]
struct Key {
    pinned: Rc<PinnedKey>,
    nonce: Digest,
    time: Time,
    expires: Time,
}

impl AttestedServers {
    pub(crate) fn new(broker: Rc<Broker>, journal: Rc<Journal>, rules: &Rules) -> Self {
        let servers = rules.destinations.iter().filter_map(|(name, destination)| {
            let endpoint = &destination.server.as_ref()?.route.endpoint;
            endpoint.attested.as_ref()?;
            let server = AttestedServer {
                endpoint: endpoint.clone(),
                label: rules.scheme.banner(destination.accepts),
                answer: Mutex::default(),
                answers: Cell::default(),
            };
            Some((name.clone(), server))
        });
        Self { broker, journal, servers: servers.collect() }
    }

    /// The heap for evidence on its way from the broker to the log, which is one piece for each server.
    pub(crate) fn heap_bytes(rules: &Rules) -> usize {
        let servers = rules.destinations.values().flat_map(|destination| &destination.server);
        let attested = servers.filter(|server| server.route.endpoint.attested.is_some());
        attested.count().saturating_mul(const { EVIDENCE_BYTES + 4 * PINS_BYTES })
    }

    /// The only key to which `cleared` may be sent, or none if its server has no pins. When this
    /// returns, the log durably says which evidence covers the request.
    pub(crate) async fn cover(
        &self,
        cleared: &Cleared,
    ) -> Result<Option<Rc<PinnedKey>>, AttestationError> {
        let name = &cleared.effect().target;
        let Some(server) = self.servers.get(name) else { return Ok(None) };
        let Key { pinned, nonce, expires, .. } = Box::pin(self.key(name, server)).await?;
        self.log(server, Event::Covered { intent: cleared.intent(), nonce }).await?;
        self.journal.flush().await?;
        // That acknowledgement has the broker's time of storing the record, so a host that stops the
        // clock gets no later request covered. It can only delay this one, as it could on the wire.
        if self.journal.clock().trusted >= expires {
            return Err(AttestationError::Expired);
        }
        Ok(Some(pinned))
    }

    /// Whether [`Self::cover`] would now ask for another key for this request's server.
    pub(crate) fn would_renew(&self, cleared: &Cleared) -> bool {
        let server = self.servers.get(&cleared.effect().target);
        let answer = server.and_then(|server| server.answer.try_lock().ok());
        // Whoever holds the lock is renewing it already.
        answer.is_none_or(|answer| !matches!(&*answer, Some(Ok(key)) if self.is_usable(key)))
    }

    async fn key(&self, name: &str, server: &AttestedServer) -> Result<Key, AttestationError> {
        let answers_before = server.answers.get();
        let mut answer = server.answer.lock().await;
        match &*answer {
            Some(Ok(key)) if self.is_usable(key) => return Ok(key.clone()),
            // Requests that have waited for an answer share it, even if it is a refusal.
            Some(answer) if server.answers.get() != answers_before => return answer.clone(),
            _ => {}
        }
        let new = self.renew(name, server).await;
        server.answers.set(server.answers.get().wrapping_add(1));
        answer.insert(new).clone()
    }

    fn is_usable(&self, key: &Key) -> bool {
        let now = self.journal.clock().trusted;
        let is_replaced = key.pinned.met_another() && now >= key.time.saturating_add(MARGIN);
        !is_replaced && now.saturating_add(MARGIN) < key.expires
    }

    async fn renew(&self, name: &str, server: &AttestedServer) -> Result<Key, AttestationError> {
        let answer = self.broker.attest(&server.endpoint).await;
        let mut attested = answer.map_err(|_| AttestationError::NoBroker)??;
        // An auditor holds the evidence to the pins beside it, so those are this image's and not the broker's.
        if let Some(demand) = &server.endpoint.attested {
            attested.kind = demand.kind;
            attested.pins.clone_from(&demand.pins);
        }
        let AttestedKey { nonce, tls_key, time, expires, .. } = *attested;
        self.log(server, Event::Attested { destination: name.into(), key: attested }).await?;
        Ok(Key { pinned: Rc::new(PinnedKey::new(tls_key)), nonce, time, expires })
    }

    /// These records change no state and identify nobody, so the gate has no part in them.
    async fn log(&self, server: &AttestedServer, event: Event) -> Result<(), Unavailable> {
        self.journal.room().await?;
        let time = self.journal.clock().estimate;
        let record = Record { time, label: server.label.clone(), blind: Salt::default(), event };
        self.journal.append([Entry::Record(record)].into_iter());
        Ok(())
    }
}

impl From<Unavailable> for AttestationError {
    fn from(_: Unavailable) -> Self {
        Self::NoBroker
    }
}
