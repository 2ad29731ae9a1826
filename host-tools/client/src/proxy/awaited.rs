//! Pairs the VM's replies with the requests in one body, so that no result passes without its receipt.

use anchorite_mcp::{Body, Message};
use anchorite_wire::keys::PublicKey;
use bytes::Bytes;
use serde_json::value::RawValue;

use crate::reply::Reply;
use crate::{Agent, Error};

pub struct Awaited {
    /// In order, since a batch may use an id twice.
    requests: Vec<Request>,
}

struct Request {
    id: Box<RawValue>,
    /// The tool and arguments, if it is a call.
    call: Option<(String, Bytes)>,
}

impl Awaited {
    pub fn of(body: &Bytes) -> Self {
        Self::showing(body, |_| ())
    }

    /// `alone` is shown the body's message, if it is one that parses and no batch.
    pub fn showing(body: &Bytes, alone: impl FnOnce(&Message<'_>)) -> Self {
        let request = |parsed| match parsed {
            Ok(Message { id, method, params }) => {
                let tool = params.name().filter(|_| method == "tools/call");
                let arguments = match params.arguments() {
                    // This need not be in the body, as it also stands for none.
                    "{}" => Bytes::from_static(b"{}"),
                    arguments => body.slice_ref(arguments.as_bytes()),
                };
                Some(Request { id: id?.to_owned(), call: tool.map(|it| (it.into(), arguments)) })
            }
            Err((id, _)) => Some(Request { id: Option::map(id, RawValue::to_owned)?, call: None }),
        };
        let requests = match Body::parse(body) {
            Ok(Body::One(text)) => Vec::from_iter(request(Message::parse(text).inspect(alone))),
            Ok(Body::Batch(batch)) => {
                batch.into_iter().filter_map(|text| request(Message::parse(text.get()))).collect()
            }
            Err(_) => Vec::new(),
        };
        Self { requests }
    }

    /// The id of the first request that has no reply yet.
    pub fn id(&self) -> Option<&RawValue> {
        self.requests.first().map(|request| &*request.id)
    }

    /// The ids of all that have none yet.
    pub fn ids(&self) -> Vec<Box<RawValue>> {
        self.requests.iter().map(|request| request.id.clone()).collect()
    }

    /// `message` is one reply, or those of a batch.
    pub fn check(
        &mut self,
        agent: &Agent,
        audit_key: &PublicKey,
        message: &[u8],
    ) -> Result<(), Error> {
        if self.requests.iter().all(|request| request.call.is_none()) {
            return Ok(());
        }
        let replies = match message.first() {
            Some(b'[') => serde_json::from_slice(message).map_err(|_| Error::unexpected())?,
            _ => vec![Reply::parse(message)?],
        };
        for reply in replies {
            let id = reply.id.map(RawValue::get);
            match self.requests.iter().position(|request| Some(request.id.get()) == id) {
                Some(place) => {
                    if let Some((tool, arguments)) = self.requests.remove(place).call {
                        let arguments = str::from_utf8(&arguments).map_err(Error::bad_receipt)?;
                        reply.called(agent, audit_key, &tool, arguments)?;
                    }
                }
                None if reply.is_result() => {
                    return Err(Error::bad_receipt("it answers no request"));
                }
                None => {}
            }
        }
        Ok(())
    }
}
