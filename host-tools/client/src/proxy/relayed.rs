//! Passes a stream of events from the VM to an HTTP client, checking each on its way.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use anchorite_mcp::models::write_error_event;
use anchorite_mcp::sse::{SseItem, write_comment, write_event, write_name};
use anchorite_wire::dialect::Dialect;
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
    error_form: ErrorForm,
    check: Box<Check>,
}

/// The form of the error that takes the place of an event which fails its check, or never comes.
pub enum ErrorForm {
    /// JSON-RPC's, with this id.
    Rpc(Option<Box<RawValue>>),
    Model(Dialect),
}

type Check = dyn FnMut(&mut SseItem) -> Result<(), Error> + Send;

impl Relayed {
    pub fn new(
        events: EventStream,
        error_form: ErrorForm,
        check: impl FnMut(&mut SseItem) -> Result<(), Error> + Send + 'static,
    ) -> Self {
        Self { events: Some(events), error_form, check: Box::new(check) }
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
            Ok(SseItem::Name(name)) => write_name(&name, &mut bytes),
            Ok(SseItem::Comment(text)) => write_comment(&text, &mut bytes),
            Err(error) => {
                self.events = None;
                let fault = fault(&error);
                match &self.error_form {
                    ErrorForm::Rpc(id) => {
                        write_event(fault.to_json(id.as_deref()).as_bytes(), &mut bytes)
                    }
                    ErrorForm::Model(dialect) => {
                        write_error_event(*dialect, fault.status, &fault.message, &mut bytes)
                    }
                }
            }
        }
        Poll::Ready(Some(Ok(Frame::data(bytes.into()))))
    }
}
