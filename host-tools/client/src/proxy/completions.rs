//! Checks the receipt of a model's reply, which comes in a header or at the end of its stream.

use anchorite_audit::receipt::Receipt;
use anchorite_mcp::models::{DONE, RECEIPT};
use anchorite_mcp::sse::{SseItem, write_comment, write_event, write_name};
use anchorite_wire::dialect::Dialect;
use anchorite_wire::fixed::hash;
use anchorite_wire::keys::PublicKey;
use bytes::Bytes;
use hyper::http::response::Parts;
use serde::Deserialize;
use serde_json::Value;

use crate::{Agent, Error};

/// One request for a completion, and what has come of its reply.
pub struct Completion {
    dialect: Dialect,
    request: Bytes,
    audit_key: PublicKey,
    /// The stream without its receipt, as the VM wrote it.
    streamed: Vec<u8>,
    /// The name of the event that is being read, or nothing.
    name: String,
    /// A stream's receipt, which is checked when the last event follows it.
    receipt: Option<Receipt>,
}

impl Completion {
    pub fn of(dialect: Dialect, request: Bytes, audit_key: PublicKey) -> Self {
        Self {
            dialect,
            request,
            audit_key,
            streamed: Vec::new(),
            name: String::new(),
            receipt: None,
        }
    }

    /// Checks a reply that is not streamed. Only a refusal may come without a receipt.
    pub fn check_whole(&self, agent: &Agent, response: &Parts, body: &[u8]) -> Result<(), Error> {
        let succeeded = response.status.is_success();
        let text = String::from_utf8_lossy(body);
        let Some(receipt) = response.headers.get(RECEIPT) else {
            return if succeeded { Err(Error::bad_receipt("there is none")) } else { Ok(()) };
        };
        let receipt = parse(receipt.as_bytes())?;
        // The receipt covers all of a provider's error, but only the message of one that the VM made.
        match (self.accept(agent, &receipt, &text), message(body).filter(|_| !succeeded)) {
            (Err(Error::Unverified(_)), Some(message)) => self.accept(agent, &receipt, &message),
            (accepted, _) => accepted,
        }
    }

    /// Checks the next item of a stream. Events pass as they come, so what a bad receipt stops is the
    /// closing event by which a client knows that the stream is good.
    pub fn check_item(&mut self, agent: &Agent, item: &SseItem) -> Result<(), Error> {
        match (item, &self.receipt) {
            (SseItem::Comment(text), _) => match text.strip_prefix(RECEIPT.as_bytes()) {
                Some(receipt) => self.receipt = Some(parse(receipt)?),
                None => write_comment(text, &mut self.streamed),
            },
            (SseItem::Name(name), _) => {
                write_name(name, &mut self.streamed);
                self.name = String::from_utf8_lossy(name).into();
            }
            (SseItem::Data(data), None) if self.is_closing(data) => {
                return Err(Error::bad_receipt("there is none"));
            }
            (SseItem::Data(data), None) => {
                write_event(data, &mut self.streamed);
                self.name.clear();
            }
            (SseItem::Data(last), Some(receipt)) if self.is_closing(last) => {
                if self.dialect != Dialect::Chat {
                    write_event(last, &mut self.streamed);
                }
                self.accept(agent, receipt, &format!("sha256:{}", hash(&[&self.streamed])))?;
            }
            (SseItem::Data(last), Some(receipt)) => {
                self.accept(agent, receipt, &message(last).unwrap_or_default())?;
            }
        }
        Ok(())
    }

    fn is_closing(&self, data: &[u8]) -> bool {
        if self.dialect == Dialect::Chat {
            return data.trim_ascii_end() == DONE.as_bytes();
        }
        let event = serde_json::from_slice::<Value>(data).unwrap_or_default();
        self.dialect.is_closed_by(event["type"].as_str().unwrap_or(&self.name))
    }

    fn accept(&self, agent: &Agent, receipt: &Receipt, result: &str) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Request {
            model: String,
        }

        let request = String::from_utf8_lossy(&self.request);
        let Request { model } =
            serde_json::from_str(request.trim_start()).map_err(Error::bad_receipt)?;
        agent.accept(receipt, &self.audit_key, &model, &request, result)
    }
}

fn parse(receipt: &[u8]) -> Result<Receipt, Error> {
    serde_json::from_slice(receipt).map_err(Error::bad_receipt)
}

/// The message of an error that the VM made.
fn message(json: &[u8]) -> Option<String> {
    serde_json::from_slice::<Value>(json).ok()?["error"]["message"].as_str().map(Into::into)
}
