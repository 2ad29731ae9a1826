//! Passes a streamed completion on, event by event, and judges whether it is whole.

use anchorite_dispatch::compose::ModelTerms;
use anchorite_dispatch::engine::Relay;
use anchorite_dispatch::gate::Delivery;
use anchorite_egress::{HttpResponse, ResponseEvents};
use anchorite_mcp::models::{DONE, RECEIPT};
use anchorite_mcp::sse::{SseItem, write_comment, write_event, write_name};
use anchorite_wire::dialect::Dialect;
use anchorite_wire::effect::Answer;
use anchorite_wire::fixed::{Digest, Hex};
use anchorite_wire::text::clip;
use sha2::{Digest as _, Sha256};

use super::holdback::EventHoldback;
use super::mending::{MENDED_BYTES, mended};
use super::parts::{CompletionForm, PieceKind};
use super::tally::TokenTally;
use crate::outside::error::{CompletionError, DeliveryError};
use crate::outside::outbound::OutboundRequest;

/// The most of a comment, or of an event's name, that is passed on.
const LABEL_BYTES: usize = 256;

/// Passes `response` to `relay`. The answer is the hash of what was passed, which the receipt then covers.
pub(crate) async fn deliver(
    request: &OutboundRequest<'_>,
    response: HttpResponse<'_>,
    tally: TokenTally,
    relay: &Relay,
) -> Delivery {
    relay.start_screening(request.server_name(), request.server.screen.inbound_stream());
    let holdback = EventHoldback::new(request.scrubber.clone());
    let terms = request.cleared.terms();
    let mut stream =
        CompletionStream { request, relay, terms, tally, holdback, name: String::new() };
    match stream.pass_on(response).await {
        Ok(hash) => {
            let answer = Answer::Done(format!("sha256:{hash}").into());
            Delivery { tokens: stream.tally.reported(), ..Delivery::answered(answer) }
        }
        Err(error) => {
            Delivery { tokens: Some(stream.tally.charge_for_failure()), ..error.into_delivery() }
        }
    }
}

struct CompletionStream<'a> {
    request: &'a OutboundRequest<'a>,
    relay: &'a Relay,
    terms: ModelTerms,
    tally: TokenTally,
    holdback: EventHoldback,
    /// The name of the event that is being read, or nothing.
    name: String,
}

/// Whether a stream has more to come.
#[derive(PartialEq, Eq)]
enum StreamState {
    Open,
    /// It is whole, and this event is to tell the client so.
    Closed(Vec<u8>),
}

impl CompletionStream<'_> {
    async fn pass_on(&mut self, mut response: HttpResponse<'_>) -> Result<Digest, DeliveryError> {
        let mut events = ResponseEvents::of(&mut response, self.request.model_bytes);
        let mut passed = Sha256::new();
        let closing_event = loop {
            let state = self.take_batch(events.next_items().await?);
            // The client gets the events that came before a failure, too.
            let released = self.holdback.take_released();
            passed.update(&released);
            let closing =
                if let Ok(StreamState::Closed(event)) = &state { event.capacity() } else { 0 };
            self.relay
                .note_state([self.tally.bytes(), self.holdback.bytes(), closing].iter().sum());
            self.relay.pass(released).await;
            if let StreamState::Closed(event) = state? {
                break event;
            }
        };
        // A chat's closing event says nothing, where a response's holds all of its output.
        if self.terms.dialect != Dialect::Chat {
            passed.update(&closing_event);
        }
        self.relay.closing_event.set(closing_event);
        response.finish().await;
        Ok(Hex(passed.finalize().into()))
    }

    /// Takes in the items that came together. There are none at the end of the body.
    fn take_batch(&mut self, items: Vec<SseItem>) -> Result<StreamState, CompletionError> {
        // Some providers send no closing event. Then only the choices show that none is missing.
        if items.is_empty() {
            return self.close(self.tally.asked_choices_have_finished(), None);
        }
        for item in items {
            match item {
                SseItem::Name(name) => self.name = self.label(name),
                SseItem::Comment(text) => {
                    let text = Some(self.label(text)).filter(|text| !text.contains(RECEIPT));
                    let text = text.unwrap_or_default();
                    self.holdback.add_sign_of_life(|stream| write_comment(text.as_bytes(), stream));
                }
                SseItem::Data(data) => {
                    let data = self.request.scrub(data);
                    self.check_size(&data)?;
                    let state = self.take_event(&mended(&data))?;
                    if state != StreamState::Open {
                        return Ok(state);
                    }
                }
            }
        }
        Ok(StreamState::Open)
    }

    /// Refuses an event that scrubbing has taken well past the limit, or that is too long to mend.
    fn check_size(&self, data: &[u8]) -> Result<(), CompletionError> {
        if data.len() > self.request.model_bytes.saturating_add(MENDED_BYTES) {
            return Err(CompletionError::EchoedCredential);
        } else if data.len() > MENDED_BYTES && str::from_utf8(data).is_err() {
            return Err(CompletionError::NotText);
        }
        Ok(())
    }

    fn take_event(&mut self, data: &str) -> Result<StreamState, CompletionError> {
        let name = std::mem::take(&mut self.name);
        // Servers and proxies also close a stream after a failure, so alone that does not mean success.
        // OpenAI's clients stop at whatever begins so, and would not read an error after it.
        if data.trim_start().starts_with(DONE) {
            return self.close(self.tally.begun_choices_have_finished(), None);
        }
        let form = CompletionForm::Streamed { name: &name };
        let event = self.tally.add(data, form, &mut |path, piece| {
            if path.kind != PieceKind::Logprob {
                self.relay.screen(path.text, piece);
            }
            if path.kind == PieceKind::Other {
                Ok(())
            } else {
                self.holdback.add_piece(path, piece)
            }
        })?;
        if event.is_over_reservation {
            return Err(CompletionError::StreamOverReservation { reserved: self.tally.reserved });
        }
        let write = |stream: &mut Vec<u8>| write_named_event(&name, data, stream);
        if event.has_error || name == "error" {
            // A client would take a closing event for success, whatever it holds.
            if !event.is_closing {
                self.holdback.add_event(write);
            }
            self.holdback.finish()?;
            return Err(CompletionError::ProviderFailed);
        } else if event.is_closing {
            let mut closing = Vec::new();
            write(&mut closing);
            closing.shrink_to_fit();
            return self.close(self.tally.begun_choices_have_finished(), Some(closing));
        } else if event.is_ping && !event.has_output {
            self.holdback.add_sign_of_life(write);
        } else if !(self.terms.adds_usage && event.has_usage && !event.has_choice) {
            // A client that did not ask for the event with only usage may not expect it.
            self.holdback.add_event(write);
        }
        Ok(StreamState::Open)
    }

    /// Ends the stream with the provider's closing `event`, or else the dialect's usual one.
    fn close(
        &mut self,
        is_whole: bool,
        event: Option<Vec<u8>>,
    ) -> Result<StreamState, CompletionError> {
        if !is_whole {
            return Err(CompletionError::EndedEarly);
        }
        self.holdback.finish()?;
        Ok(StreamState::Closed(event.unwrap_or_else(|| {
            // A response finishes only with its own closing event.
            let (name, data) = match self.terms.dialect {
                Dialect::Messages => ("message_stop", r#"{"type":"message_stop"}"#),
                _ => ("", DONE),
            };
            let mut usual = Vec::new();
            write_named_event(name, data, &mut usual);
            usual
        })))
    }

    /// An event's name or a comment, as it is passed on.
    fn label(&self, text: Vec<u8>) -> String {
        clip(&mended(&self.request.scrub(text)), LABEL_BYTES).into()
    }
}

fn write_named_event(name: &str, data: &str, stream: &mut Vec<u8>) {
    if !name.is_empty() {
        write_name(name.as_bytes(), stream);
    }
    write_event(data.as_bytes(), stream);
}
