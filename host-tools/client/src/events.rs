//! Reads a response from the VM, which is either one message or a stream of events.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use anchorite_mcp::BODY_BYTES;
use anchorite_mcp::sse::{SseItem, SseReader, is_event_stream};
use anchorite_wire::fixed::Id;
use http_body_util::BodyExt as _;
use hyper::Response;
use hyper::body::{Body as _, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderMap};

use crate::Error;
use crate::channel::lost;
use crate::pending::{self, lost_while_waiting};

/// The JSON-RPC messages in a response.
pub enum Messages {
    /// The body is one message. It is `None` once it has been read.
    Whole(Option<Incoming>),
    /// The data of each event is a message.
    Stream(EventStream),
}

/// The events and comments of a body.
pub struct EventStream {
    body: Incoming,
    reader: SseReader,
    unread: VecDeque<SseItem>,
    cause: StreamCause,
}

/// Why a response is a stream.
#[derive(Clone, Copy)]
pub enum StreamCause {
    /// A model's reply is passed on as it comes.
    Completion,
    /// An MCP call has begun to wait for an approver. The VM keeps it under this handle, if it does.
    Approval(Option<Id>),
}

/// Whether a response with these headers is a stream of events.
pub fn is_stream(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).is_some_and(is_event_stream)
}

impl Messages {
    pub fn new(response: Response<Incoming>) -> Self {
        if is_stream(response.headers()) {
            let cause = StreamCause::Approval(pending::handle(response.headers()));
            Self::Stream(EventStream::new(response.into_body(), cause))
        } else {
            Self::Whole(Some(response.into_body()))
        }
    }

    /// The next message, or `None` at the end of the response.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        match self {
            Self::Whole(body) => match body.take() {
                Some(body) => Ok(Some(read_whole(body).await?).filter(|body| !body.is_empty())),
                None => Ok(None),
            },
            Self::Stream(events) => loop {
                match std::future::poll_fn(|context| events.poll_next(context)).await? {
                    Some(SseItem::Data(message)) => return Ok(Some(message)),
                    Some(SseItem::Name(_) | SseItem::Comment(_)) => {}
                    None => return Ok(None),
                }
            },
        }
    }
}

impl EventStream {
    /// The VM has proved what it is, and bounds its own replies, so events have no limit here.
    pub fn new(body: Incoming, cause: StreamCause) -> Self {
        Self { body, reader: SseReader::new(usize::MAX), unread: VecDeque::new(), cause }
    }

    /// The next event or comment, or `None` at the end of the body.
    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<SseItem>, Error>> {
        while self.unread.is_empty() {
            let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
            let frame = frame.transpose().map_err(|error| match self.cause {
                StreamCause::Completion => lost(error),
                StreamCause::Approval(handle) => lost_while_waiting(handle),
            });
            let Some(frame) = frame? else { break };
            let chunk = frame.into_data().unwrap_or_default();
            let fed = self.reader.feed(&chunk, |item| self.unread.push_back(item));
            fed.map_err(|_| Error::unexpected())?;
        }
        Poll::Ready(Ok(self.unread.pop_front()))
    }
}

async fn read_whole(mut body: Incoming) -> Result<Vec<u8>, Error> {
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or_default();
    // The extra byte is for the line feed that the stdio proxy adds, which then copies nothing.
    let mut bytes = Vec::with_capacity(declared.min(8 * BODY_BYTES) + 1);
    while let Some(frame) = body.frame().await {
        bytes.extend_from_slice(&frame.map_err(lost)?.into_data().unwrap_or_default());
    }
    Ok(bytes)
}
