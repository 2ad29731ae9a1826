//! Passes a stream of events from the VM to an HTTP client, checking each on its way.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use anchorite_mcp::sse::{SseItem, write_comment, write_event};
use bytes::Bytes;
use hyper::body::{Body, Frame};
use serde_json::value::RawValue;

use super::fault::fault;
use crate::Error;
use crate::events::EventStream;

/// The body of a streamed response. Dropping it cancels the call.
///
/// Each item is written anew after its check, so the client gets nothing that the check did not see.
pub struct Relayed {
    /// It is `None` after a failure.
    events: Option<EventStream>,
    /// The id for the error that takes the place of an event which fails its check, or never comes.
    id: Option<Box<RawValue>>,
    check: Box<Check>,
}

type Check = dyn FnMut(&mut SseItem) -> Result<(), Error> + Send;

impl Relayed {
    pub fn new(
        events: EventStream,
        id: Option<Box<RawValue>>,
        check: impl FnMut(&mut SseItem) -> Result<(), Error> + Send + 'static,
    ) -> Self {
        Self { events: Some(events), id, check: Box::new(check) }
    }
}

impl Body for Relayed {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let Some(events) = &mut self.events else { return Poll::Ready(None) };
        let Some(item) = ready!(events.poll_next(context)).transpose() else {
            return Poll::Ready(None);
        };
        let mut bytes = Vec::new();
        match item.and_then(|mut item| (self.check)(&mut item).map(|()| item)) {
            Ok(SseItem::Data(data)) => write_event(&data, &mut bytes),
            Ok(SseItem::Comment(text)) => write_comment(&text, &mut bytes),
            Err(error) => {
                self.events = None;
                write_event(fault(&error).to_json(self.id.as_deref()).as_bytes(), &mut bytes);
            }
        }
        Poll::Ready(Some(Ok(Frame::data(bytes.into()))))
    }
}
