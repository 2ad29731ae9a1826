//! Holds the connections to an attested server to the one TLS key that its evidence names.

use std::cell::Cell;

use anchorite_machine::Stream;
use anchorite_tls::{ClientStream, HandshakeError};
use anchorite_wire::Time;
use anchorite_wire::attested::ServerKind;
use anchorite_wire::fixed::Digest;
use anchorite_wire::policy::{Endpoint, Root};
use anchorite_wire::virtual_key::{KeyProof, VirtualKey};
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};

use crate::error::ConnectError;

/// The TLS key of an attested server.
pub struct PinnedKey {
    tls_key: Digest,
    met_another: Cell<bool>,
}

/// What a handshake has shown of an attested server. It is empty for any other.
#[derive(Clone, Copy, Default)]
pub(crate) struct Peer {
    tls_key: Option<Digest>,
    /// The exporter of a connection to another Anchorite.
    exporter: Option<Digest>,
}

impl PinnedKey {
    /// `tls_key` must come from evidence that has been checked.
    pub fn new(tls_key: Digest) -> Self {
        Self { tls_key, met_another: Cell::new(false) }
    }

    /// Whether a handshake has ended at another key, as it does once the server has been restarted.
    pub fn met_another(&self) -> bool {
        self.met_another.get()
    }
}

impl Peer {
    /// Whether its connection may carry a request to `endpoint`, from a client that holds `pinned`.
    pub(crate) fn may_serve(&self, endpoint: &Endpoint, pinned: Option<&PinnedKey>) -> bool {
        endpoint.attested.is_none() || pinned.is_some_and(|it| Some(it.tls_key) == self.tls_key)
    }

    /// Another Anchorite takes no virtual key, only a proof of it that serves on one connection.
    pub(crate) fn prove(&self, key: Option<&VirtualKey>, headers: &mut HeaderMap) {
        let proof = key.zip(self.exporter).map(|(key, exporter)| key.authorization(&exporter));
        if let Some(proof) = proof.and_then(|proof| HeaderValue::try_from(proof).ok()) {
            headers.insert(AUTHORIZATION, proof);
        }
    }
}

/// The virtual key that a request has as its bearer token, if any.
pub(crate) fn virtual_key(headers: &HeaderMap) -> Option<VirtualKey> {
    match KeyProof::parse(headers.get(AUTHORIZATION)?.to_str().ok()?)? {
        KeyProof::Bearer(key) => Some(key),
        KeyProof::Bound { .. } => None,
    }
}

/// Shakes hands with `endpoint`. If it is attested, no stream is returned unless it holds the `pinned` key.
pub(crate) async fn shake_hands(
    stream: Box<dyn Stream>,
    endpoint: &Endpoint,
    roots: &[Root],
    now: Time,
    pinned: Option<&PinnedKey>,
) -> Result<(ClientStream<Box<dyn Stream>>, Peer), ConnectError> {
    let (stream, peer) = match endpoint.attested.as_ref().map(|demand| demand.kind) {
        Some(ServerKind::Anchorite) => {
            let (stream, session) =
                anchorite_tls::connect(stream).await.map_err(|_| HandshakeError::Failed)?;
            (stream, Peer { tls_key: Some(session.tls_key), exporter: Some(session.exporter) })
        }
        // Anyone can run a provider's published image, so its certificate must name the host as well.
        kind => {
            let stream = anchorite_tls::connect_to(stream, &endpoint.host, roots, now).await?;
            let tls_key = kind.and_then(|_| anchorite_tls::peer_key(&stream));
            (stream, Peer { tls_key, exporter: None })
        }
    };
    if !peer.may_serve(endpoint, pinned) {
        pinned.inspect(|pinned| pinned.met_another.set(true));
        return Err(ConnectError::NotTheAttestedKey);
    }
    Ok((stream, peer))
}
