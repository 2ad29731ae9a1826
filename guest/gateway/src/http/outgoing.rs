//! A response's body. Each chunk of it keeps its memory lease until hyper has written and dropped it.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use anchorite_dispatch::memory::MemoryLease;
use anchorite_dispatch::memory::bounds::PIECE_BYTES;
use anchorite_wire::text::clip;
use hyper::body::{Frame, SizeHint};

use super::connection::{Activity, ClientConnection, UnsentChunk};
use super::escape::{escaped_length, write_escaped};

/// A response's body: chunks that are ready, and perhaps a source of more.
#[derive(Default)]
pub(crate) struct OutgoingBody {
    chunks: VecDeque<Chunk>,
    source: Option<Box<dyn ChunkSource>>,
    connection: Option<Rc<ClientConnection>>,
}

/// Makes the chunks of a body that is not known in advance. It is polled only when hyper has room.
pub(crate) trait ChunkSource {
    /// The next chunks, or `None` at the end of the body.
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Vec<Chunk>>>;
}

/// Part of a body.
pub(crate) struct Chunk {
    bytes: Vec<u8>,
    /// How many of `bytes` hyper has written.
    written: usize,
    /// Text that is yet to be escaped. While there is any, `bytes` is empty.
    unescaped: Option<UnescapedText>,
    _lease: Option<MemoryLease>,
    unsent: Option<UnsentChunk>,
}

struct UnescapedText {
    text: String,
    /// Where in `text` the next piece starts.
    next: usize,
    /// The length of all of `text` once it is escaped.
    escaped_length: usize,
}

impl Chunk {
    /// A chunk that is small enough for its connection's own share of memory, or that another's lease covers.
    pub(crate) fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self::leased(bytes, None)
    }

    /// A chunk that holds `lease` until it has been sent.
    pub(crate) fn leased(bytes: impl Into<Vec<u8>>, lease: Option<MemoryLease>) -> Self {
        Self { bytes: bytes.into(), written: 0, unescaped: None, _lease: lease, unsent: None }
    }

    /// The inside of a JSON string. Escaping can make `text` six times as long, so that is done a piece
    /// at a time, as the client reads.
    pub(crate) fn escaping(text: String, lease: Option<MemoryLease>) -> Self {
        let escaped_length = escaped_length(&text);
        if escaped_length == text.len() {
            return Self::leased(text, lease);
        }
        let unescaped = Some(UnescapedText { text, next: 0, escaped_length });
        Self { unescaped, ..Self::leased(Vec::new(), lease) }
    }

    /// Its length on the wire.
    pub(crate) fn length(&self) -> usize {
        self.unescaped.as_ref().map_or(self.bytes.len(), |text| text.escaped_length)
    }

    /// Escapes the next piece of its text, and returns that as a chunk. The last piece becomes its own
    /// bytes instead, so that the lease lasts until all of the text has been sent.
    fn split_off_piece(&mut self) -> Option<Self> {
        let UnescapedText { text, next, .. } = self.unescaped.as_mut()?;
        let piece = clip(text.get(*next..)?, PIECE_BYTES);
        *next = next.saturating_add(piece.len());
        let mut escaped = Vec::with_capacity(escaped_length(piece));
        write_escaped(piece, &mut escaped);
        if *next < text.len() {
            return Some(Self::new(escaped));
        }
        self.bytes = escaped;
        self.unescaped = None;
        None
    }
}

impl OutgoingBody {
    /// A body of unknown length.
    pub(crate) fn stream(source: impl ChunkSource + 'static) -> Self {
        Self { source: Some(Box::new(source)), ..Self::default() }
    }

    /// Ties the body to its connection, whose time limit then covers the chunks that are ready.
    pub(crate) fn send_on(&mut self, connection: &Rc<ClientConnection>) {
        self.connection = Some(connection.clone());
        self.mark_unsent();
    }

    fn mark_unsent(&mut self) {
        let Some(connection) = &self.connection else { return };
        connection.begin(if self.source.is_some() { Activity::Working } else { Activity::Idle });
        for chunk in &mut self.chunks {
            chunk.unsent = Some(UnsentChunk::new(connection));
        }
    }
}

impl From<Vec<Chunk>> for OutgoingBody {
    fn from(chunks: Vec<Chunk>) -> Self {
        Self { chunks: chunks.into(), ..Self::default() }
    }
}

impl hyper::body::Body for OutgoingBody {
    type Data = Chunk;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, Infallible>>> {
        if self.chunks.is_empty()
            && let Some(source) = &mut self.source
        {
            self.chunks = ready!(source.poll_next(context)).unwrap_or_default().into();
            if self.chunks.is_empty() {
                self.source = None;
            }
            self.mark_unsent();
        }
        let piece = self.chunks.front_mut().and_then(Chunk::split_off_piece);
        Poll::Ready(piece.or_else(|| self.chunks.pop_front()).map(|chunk| Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.chunks.is_empty() && self.source.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        if self.source.is_some() {
            return SizeHint::new();
        }
        SizeHint::with_exact(self.chunks.iter().map(|chunk| chunk.length() as u64).sum())
    }
}

impl bytes::Buf for Chunk {
    fn remaining(&self) -> usize {
        self.chunk().len()
    }

    fn chunk(&self) -> &[u8] {
        self.bytes.get(self.written..).unwrap_or_default()
    }

    fn advance(&mut self, count: usize) {
        if let Some(unsent) = &self.unsent {
            unsent.connection.note_progress(self.written, count);
        }
        self.written = self.written.saturating_add(count);
    }
}
