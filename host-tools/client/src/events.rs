//! The parts of a response from the VM, which is either one message or a stream of events.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use anchorite_mcp::BODY_BYTES;
use hyper::Response;
use hyper::body::{Body as _, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderMap};

use crate::Error;
use crate::channel::lost;

pub struct Messages {
    body: Incoming,
    is_stream: bool,
    unread: Vec<u8>,
    /// How much of `unread` is known to hold no line's end.
    searched: usize,
}

impl Messages {
    pub fn new(response: Response<Incoming>) -> Self {
        let is_stream = is_stream(response.headers());
        // With room for a line's end, so that a whole body is copied only once on its way out.
        let length = usize::try_from(response.body().size_hint().lower()).unwrap_or_default();
        let unread = Vec::with_capacity(length.min(8 * BODY_BYTES) + 1);
        Self { body: response.into_body(), is_stream, unread, searched: 0 }
    }

    /// The next JSON-RPC message.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        loop {
            let part = std::future::poll_fn(|context| self.poll_part(context)).await?;
            match &part {
                Some(line) if self.is_stream => {
                    if let Some(message) = data(line) {
                        return Ok(Some(message.to_vec()));
                    }
                }
                _ => return Ok(part),
            }
        }
    }

    /// The next line of a stream, with its end, or else the whole body.
    pub fn poll_part(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Vec<u8>>, Error>> {
        loop {
            if self.is_stream
                && let Some(end) =
                    self.unread[self.searched..].iter().position(|&byte| byte == b'\n')
            {
                let line = self.unread.drain(..=std::mem::take(&mut self.searched) + end).collect();
                return Poll::Ready(Ok(Some(line)));
            }
            self.searched = self.unread.len();
            let Some(frame) =
                ready!(Pin::new(&mut self.body).poll_frame(context)).transpose().map_err(lost)?
            else {
                self.searched = 0;
                return Poll::Ready(Ok(
                    Some(std::mem::take(&mut self.unread)).filter(|rest| !rest.is_empty())
                ));
            };
            self.unread.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        }
    }
}

pub fn is_stream(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
}

/// The gateway puts each event's message on one line.
pub fn data(line: &[u8]) -> Option<&[u8]> {
    line.strip_prefix(b"data: ").map(<[u8]>::trim_ascii_end)
}
