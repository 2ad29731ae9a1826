//! Reads a reply's body, within a deadline and a limit on its size.

use std::pin::Pin;
use std::time::Duration;

use anchorite_machine::{Runtime, timeout};
use anchorite_wire::buffer;
use anchorite_wire::policy::Endpoint;
use bytes::Bytes;
use hyper::body::{Body as _, Incoming};
use hyper::header::HeaderMap;
use tokio::sync::SemaphorePermit;

use crate::connection::ServerConnection;
use crate::error::BadReply;
use crate::idle::IdleConnections;
use crate::memory::ReplyMemory;

/// How long [`HttpResponse::finish`] waits for the end of a body.
const LINGER: Duration = Duration::from_millis(50);
/// A whole reply of this much, with its headers, fits in what its caller holds while it waits.
const SHORT_BYTES: usize = 8 << 10;

/// A reply whose body is still to be read. Its connection is used again only if all of the body is.
pub struct HttpResponse<'a> {
    /// The HTTP status.
    pub status: u16,
    /// The headers, as the server sent them.
    pub headers: HeaderMap,
    pub(crate) body: Incoming,
    /// A part of the body that waits for memory. It is still in the connection's own buffer.
    pub(crate) unread: Option<Bytes>,
    pub(crate) memory: Option<&'a dyn ReplyMemory>,
    /// It is `None` once the body has ended or broken off.
    pub(crate) connection: Option<ServerConnection>,
    pub(crate) idle: &'a IdleConnections,
    pub(crate) endpoint: &'a Endpoint,
    pub(crate) deadline: Deadline<'a>,
    pub(crate) _slot: SemaphorePermit<'a>,
}

/// The uptime by which a request and all of its reply must be done.
#[derive(Clone, Copy)]
pub(crate) struct Deadline<'a> {
    runtime: &'a dyn Runtime,
    uptime: Duration,
}

impl HttpResponse<'_> {
    /// The first value of a header, if it is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The next part of the body, or `None` at its end. The caller holds `buffered` bytes while this waits, and
    /// has room for the largest reply once it returns. Nothing is lost if it is given up.
    pub(crate) async fn next(&mut self, buffered: usize) -> Result<Option<Bytes>, BadReply> {
        self.memory.iter().for_each(|memory| memory.release_all_but(buffered));
        if self.unread.is_none() {
            self.unread = self.receive().await?;
        }
        if let Some(memory) = self.memory {
            self.deadline.run(memory.refill()).await.ok_or(BadReply::NoMemory)?;
        }
        Ok(self.unread.take())
    }

    async fn receive(&mut self) -> Result<Option<Bytes>, BadReply> {
        let frame = std::future::poll_fn(|context| Pin::new(&mut self.body).poll_frame(context));
        match self.deadline.run(frame).await.ok_or(BadReply::Late)? {
            Some(Ok(frame)) => Ok(Some(frame.into_data().unwrap_or_default())),
            Some(Err(error)) => {
                self.connection = None;
                Err(BadReply::Broken(error))
            }
            None => {
                if let Some(connection) = self.connection.take() {
                    let now = self.deadline.runtime.uptime();
                    self.idle.put(self.endpoint.clone(), connection, now);
                }
                Ok(None)
            }
        }
    }

    /// The rest of the body, which may have `limit` bytes.
    pub async fn read(&mut self, limit: usize) -> Result<Vec<u8>, BadReply> {
        let declared = usize::try_from(self.body.size_hint().lower()).unwrap_or(usize::MAX);
        if declared > limit {
            return Err(BadReply::TooLarge { limit });
        }
        let most = if self.body.size_hint().exact().is_some() { declared } else { limit };
        let short = self.headers.iter().fold(SHORT_BYTES, |left, (name, value)| {
            left.saturating_sub(name.as_str().len()).saturating_sub(value.len())
        });
        let mut bytes = Vec::new();
        // Most replies end here, so however full the memory is, it is known what came of their requests.
        while self.unread.is_none() {
            match self.receive().await? {
                None => return Ok(bytes),
                Some(part) if bytes.len().saturating_add(part.len()) <= short.min(limit) => {
                    buffer::append(&mut bytes, &part, short).map_err(|_| BadReply::NoMemory)?;
                }
                part => self.unread = part,
            }
        }
        while let Some(part) = self.next(bytes.capacity()).await? {
            if bytes.len().saturating_add(part.len()) > limit {
                return Err(BadReply::TooLarge { limit });
            }
            buffer::append(&mut bytes, &part, most).map_err(|_| BadReply::NoMemory)?;
        }
        Ok(bytes)
    }

    /// Gives a body that has served its purpose a moment to end, so that its connection can be kept.
    pub async fn finish(mut self) {
        self.deadline = Deadline::after(self.deadline.runtime, LINGER);
        while self.connection.is_some() && self.receive().await.is_ok() {}
    }
}

impl<'a> Deadline<'a> {
    pub(crate) fn after(runtime: &'a dyn Runtime, time: Duration) -> Self {
        Self { runtime, uptime: runtime.uptime().saturating_add(time) }
    }

    /// Runs `work`, and gives it up at the deadline.
    pub(crate) async fn run<T>(self, work: impl Future<Output = T>) -> Option<T> {
        let left = self.uptime.checked_sub(self.runtime.uptime())?;
        timeout(self.runtime, left, work).await
    }
}
