//! Bodies, each of which holds its memory lease for as long as it holds the memory.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anchorite_dispatch::engine::bounds::PIECE_BYTES;
use anchorite_dispatch::engine::{Lease, Pool};
use anchorite_machine::within;
use anchorite_mcp::{BODY_BYTES, Fault};
use anchorite_wire::fixed::Id;
use anchorite_wire::text::clip;
use hyper::body::{Body as _, Frame, Incoming, SizeHint};

use crate::Gateway;
use crate::connections::{Connection, Phase};
use crate::memory::SMALL_BODY;

/// How long a request waits for memory.
const MEMORY_WAIT: Duration = Duration::from_secs(30);

/// Part of a body.
#[derive(Default)]
pub struct Chunk {
    pub bytes: Vec<u8>,
    /// Stands in for `bytes`.
    unescaped: Option<Unescaped>,
    lease: Option<Lease>,
    sent: usize,
    /// The connection that is sending it.
    sender: Option<Rc<Connection>>,
}

/// The inside of a JSON string.
struct Unescaped {
    text: String,
    /// How much of it has been handed out.
    done: usize,
    /// Of all of it, once escaped.
    length: usize,
}

/// A response's body.
#[derive(Default)]
pub struct Outgoing {
    chunks: VecDeque<Chunk>,
    source: Option<Box<dyn Source>>,
    connection: Option<Rc<Connection>>,
}

/// Makes the chunks of a body that is not known in advance.
pub trait Source {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Vec<Chunk>>>;
}

impl Chunk {
    pub fn new(bytes: impl Into<Vec<u8>>, lease: Option<Lease>) -> Self {
        Self { bytes: bytes.into(), unescaped: None, lease, sent: 0, sender: None }
    }

    /// The inside of a JSON string. Escaping can make it six times as long, so that is done a piece
    /// at a time, as the peer reads.
    pub fn escaping(text: String, lease: Option<Lease>) -> Self {
        let length = escaped_length(&text);
        if length == text.len() {
            return Self::new(text, lease);
        }
        let mut chunk = Self::new(Vec::new(), lease);
        chunk.unescaped = Some(Unescaped { text, done: 0, length });
        chunk
    }

    /// Its length on the wire.
    pub fn length(&self) -> usize {
        self.unescaped.as_ref().map_or(self.bytes.len(), |text| text.length)
    }

    pub fn take_lease(&mut self) -> Option<Lease> {
        self.lease.take()
    }

    /// The next piece of its text, unless that is the last, which it keeps as its own bytes.
    fn split_piece(&mut self) -> Option<Self> {
        let Unescaped { text, done, .. } = self.unescaped.as_mut()?;
        let piece = clip(&text[*done..], PIECE_BYTES);
        *done += piece.len();
        let mut json = Vec::with_capacity(escaped_length(piece) + 2);
        _ = serde_json::to_writer(&mut json, piece);
        json.pop();
        // The opening quote counts as sent.
        if *done == text.len() {
            (self.bytes, self.sent, self.unescaped) = (json, 1, None);
            return None;
        }
        let mut piece = Self::new(json, None);
        piece.sent = 1;
        Some(piece)
    }
}

impl Outgoing {
    pub fn stream(source: impl Source + 'static) -> Self {
        Self { source: Some(Box::new(source)), ..Self::default() }
    }

    pub fn send_on(&mut self, connection: &Rc<Connection>) {
        self.connection = Some(connection.clone());
        self.start_clock();
    }

    /// From now the peer has a limited time to read the chunks that are ready.
    fn start_clock(&mut self) {
        let Some(connection) = &self.connection else { return };
        connection.enter(if self.source.is_some() { Phase::Working } else { Phase::Idle });
        connection.unsent.update(|unsent| unsent + self.chunks.len());
        self.chunks.iter_mut().for_each(|chunk| chunk.sender = Some(connection.clone()));
    }
}

/// Room for `bytes`, which a connection has of its own if they are few.
pub async fn lease(
    gateway: &Gateway,
    pool: &Rc<Pool>,
    cell: Id,
    bytes: usize,
) -> Result<Option<Lease>, Fault> {
    if bytes <= SMALL_BODY {
        return Ok(None);
    }
    let lease = within(&*gateway.machine, MEMORY_WAIT, pool.take(cell, bytes)).await;
    lease.map(Some).ok_or_else(|| {
        Fault::http(503, "other requests hold the memory that this one needs; try again")
    })
}

/// The most that a request's body can come to. It is refused unread if it is known to be too large.
pub fn expected(body: &Incoming) -> Result<usize, Fault> {
    let declared = body.size_hint().exact().map_or(Ok(BODY_BYTES), usize::try_from);
    declared.ok().filter(|&bytes| bytes <= BODY_BYTES).ok_or_else(Fault::too_large)
}

pub async fn read(
    connection: &Connection,
    mut body: Incoming,
    lease: Option<Lease>,
) -> Result<Chunk, Fault> {
    connection.enter(Phase::Receiving);
    let limit = expected(&body)?;
    let mut bytes = Vec::with_capacity(limit);
    while let Some(frame) =
        std::future::poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await
    {
        let frame =
            frame.map_err(|error| Fault::http(400, format!("cannot read the body: {error}")))?;
        let data = frame.data_ref().map_or(&[][..], |data| data);
        if bytes.len() + data.len() > limit {
            return Err(Fault::too_large());
        }
        bytes.extend_from_slice(data);
    }
    connection.enter(Phase::Working);
    Ok(Chunk::new(bytes, lease))
}

/// The length of `text` inside a JSON string.
pub fn escaped_length(text: &str) -> usize {
    // With no early exit, this is compiled to vector instructions.
    let special = |byte| (byte < 0x20) | (byte == b'"') | (byte == b'\\');
    if !text.bytes().fold(false, |any, byte| any | special(byte)) {
        return text.len();
    }
    let more = |byte| match byte {
        b'"' | b'\\' | 8..=10 | 12 | 13 => 1,
        ..0x20 => 5,
        _ => 0,
    };
    text.len() + text.bytes().map(more).sum::<usize>()
}

impl From<Vec<Chunk>> for Outgoing {
    fn from(chunks: Vec<Chunk>) -> Self {
        Self { chunks: chunks.into(), ..Self::default() }
    }
}

impl hyper::body::Body for Outgoing {
    type Data = Chunk;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, Infallible>>> {
        if let (true, Some(source)) = (self.chunks.is_empty(), &mut self.source) {
            self.chunks = ready!(source.poll_next(context)).unwrap_or_default().into();
            if self.chunks.is_empty() {
                self.source = None;
            }
            self.start_clock();
        }
        let piece = self.chunks.front_mut().and_then(Chunk::split_piece);
        Poll::Ready(piece.or_else(|| self.chunks.pop_front()).map(|chunk| Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.chunks.is_empty() && self.source.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match self.source {
            None => {
                SizeHint::with_exact(self.chunks.iter().map(|chunk| chunk.length() as u64).sum())
            }
            Some(_) => SizeHint::new(),
        }
    }
}

impl bytes::Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len() - self.sent
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[self.sent..]
    }

    fn advance(&mut self, count: usize) {
        self.sent += count;
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if let Some(connection) = &self.sender {
            connection.unsent.update(|chunks| chunks - 1);
        }
    }
}
