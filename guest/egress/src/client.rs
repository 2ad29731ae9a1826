//! Sends requests over a bounded set of connections.

use std::rc::Rc;
use std::time::Duration;

use anchorite_machine::{Runtime, Task, timeout};
use anchorite_wire::Time;
use anchorite_wire::policy::{Endpoint, Root};
use hyper::header::{self, HeaderMap};
use tokio::sync::{Mutex, Semaphore};

use crate::connection::{READ_BUFFER, ServerConnection};
use crate::error::{BadReply, ConnectError, NotSent, SendError};
use crate::idle::{IDLE_TIME, IdleConnections};
use crate::memory::ReplyMemory;
use crate::pinned::{self, PinnedKey};
use crate::request::HttpRequest;
use crate::response::{Deadline, HttpResponse};
use crate::tunnel::Connector;
use crate::turns::in_turns;

/// The heap for one connection: two of hyper's buffers, and what rustls holds of a handshake or of records.
pub const CONNECTION_BYTES: usize = 2 * READ_BUFFER + anchorite_tls::SEND_BUFFER + (96 << 10);
/// The most connections that are open at once, idle ones included, unless the client is given a number.
const CONNECTIONS: usize = 64;

/// An HTTPS client. Its clones share their connections.
#[derive(Clone)]
pub struct Client {
    runtime: Rc<dyn Runtime>,
    connector: Rc<dyn Connector>,
    web_roots: Rc<Vec<Root>>,
    /// Each request in flight holds one permit.
    slots: Rc<Semaphore>,
    idle: Rc<IdleConnections>,
    /// Handshakes are costly, and many calls can begin at once.
    handshakes: Rc<Mutex<()>>,
    memory: Option<Rc<dyn ReplyMemory>>,
    /// Without it, nothing is sent to an attested endpoint.
    pinned: Option<Rc<PinnedKey>>,
}

impl Client {
    /// Makes a client that trusts `web_roots` for the endpoints that have no roots of their own.
    pub fn new(
        runtime: Rc<dyn Runtime>,
        connector: Box<dyn Connector>,
        web_roots: Vec<Root>,
    ) -> Self {
        Self {
            runtime,
            connector: connector.into(),
            web_roots: web_roots.into(),
            slots: Semaphore::new(CONNECTIONS).into(),
            idle: Rc::default(),
            handshakes: Rc::default(),
            memory: None,
            pinned: None,
        }
    }

    /// Has a new client keep at most this many connections open.
    #[must_use]
    pub fn with_connections(self, connections: usize) -> Self {
        Self { slots: Semaphore::new(connections).into(), ..self }
    }

    /// A clone whose replies draw on `memory` as they arrive.
    #[must_use]
    pub fn drawing_on(&self, memory: Rc<dyn ReplyMemory>) -> Self {
        Self { memory: Some(memory), ..self.clone() }
    }

    /// A clone for an attested endpoint that must hold `key`.
    #[must_use]
    pub fn pinned_to(&self, key: Rc<PinnedKey>) -> Self {
        Self { pinned: Some(key), ..self.clone() }
    }

    /// Sends `request` at most once, and returns when the reply's headers have come.
    ///
    /// Certificates are judged at `now`. `time_limit` covers everything up to the reply's last byte.
    pub fn send<'a: 'b, 'b>(
        &'a self,
        endpoint: &'a Endpoint,
        request: HttpRequest<'b>,
        now: Time,
        time_limit: Duration,
    ) -> Task<'b, Result<HttpResponse<'a>, SendError>> {
        Box::pin(async move {
            self.release_memory();
            let deadline = Deadline::after(&*self.runtime, time_limit);
            let mut request = request.build(endpoint).ok_or(NotSent::InvalidRequest)?;
            let virtual_key = pinned::virtual_key(request.headers());
            let unreachable = |cause| NotSent::Unreachable { server: endpoint.to_string(), cause };
            let slot = deadline.run(self.slots.acquire()).await.and_then(Result::ok);
            let slot = slot.ok_or_else(|| unreachable(ConnectError::Busy))?;
            loop {
                let connecting = async {
                    match self.reuse(endpoint).await {
                        Some(kept) => Ok((kept, true)),
                        None => in_turns(&self.handshakes, self.connect(endpoint, now))
                            .await
                            .map(|new| (new, false)),
                    }
                };
                let connected = deadline.run(connecting).await;
                let (mut connection, is_reused) =
                    connected.unwrap_or(Err(ConnectError::TimedOut)).map_err(unreachable)?;
                connection.peer.prove(virtual_key.as_ref(), request.headers_mut());

                let sent = deadline.run(connection.sender.try_send_request(request)).await;
                let (head, body) = match sent.ok_or(BadReply::Late)? {
                    Ok(response) => response.into_parts(),
                    // hyper gives a request back only if it has written none of it.
                    Err(mut error) => match error.take_message() {
                        Some(unsent) if is_reused => {
                            request = unsent;
                            continue;
                        }
                        Some(_) => return Err(unreachable(ConnectError::Closed).into()),
                        None => return Err(BadReply::Broken(error.into_error()).into()),
                    },
                };
                check_uncompressed(&head.headers)?;
                return Ok(HttpResponse {
                    status: head.status.as_u16(),
                    headers: head.headers,
                    body,
                    unread: None,
                    memory: self.memory.as_deref(),
                    connection: Some(connection),
                    idle: &self.idle,
                    endpoint,
                    deadline,
                    _slot: slot,
                });
            }
        })
    }

    /// Gives back the room that the last reply was read in.
    pub(crate) fn release_memory(&self) {
        self.memory.iter().for_each(|memory| memory.release_between_replies());
    }

    /// An idle connection to `endpoint` that is ready for a request.
    async fn reuse(&self, endpoint: &Endpoint) -> Option<ServerConnection> {
        loop {
            let free_slots = self.slots.available_permits();
            let mut connection = self.idle.take(endpoint, self.runtime.uptime(), free_slots)?;
            // It may have been opened under earlier evidence, for another key.
            if !connection.peer.may_serve(endpoint, self.pinned.as_deref()) {
                continue;
            }
            let ready = timeout(&*self.runtime, IDLE_TIME, connection.sender.ready()).await;
            if let Some(Ok(())) = ready {
                return Some(connection);
            }
        }
    }

    async fn connect(
        &self,
        endpoint: &Endpoint,
        now: Time,
    ) -> Result<ServerConnection, ConnectError> {
        let roots = if endpoint.roots.is_empty() { &*self.web_roots } else { &endpoint.roots };
        let stream = self.connector.open(endpoint).await?;
        let (stream, peer) =
            pinned::shake_hands(stream, endpoint, roots, now, self.pinned.as_deref()).await?;
        Ok(ServerConnection::new(&*self.runtime, stream, peer).await?)
    }
}

/// Refuses a compressed body, in which screening could find nothing.
fn check_uncompressed(headers: &HeaderMap) -> Result<(), BadReply> {
    let only = |name, plain: &[u8]| {
        headers.get_all(name).iter().all(|value| value.as_bytes().eq_ignore_ascii_case(plain))
    };
    if only(header::CONTENT_ENCODING, b"identity") && only(header::TRANSFER_ENCODING, b"chunked") {
        return Ok(());
    }
    Err(BadReply::Compressed)
}
