//! Passes a streamed completion on, event by event, and judges whether it is whole.

use anchorite_dispatch::engine::Relay;
use anchorite_dispatch::gate::Delivery;
use anchorite_egress::{HttpResponse, ResponseEvents};
use anchorite_wire::effect::Answer;
use anchorite_wire::fixed::{Digest, Hex};
use sha2::{Digest as _, Sha256};

use super::holdback::EventHoldback;
use super::parts::{CompletionForm, PieceKind};
use super::tally::TokenTally;
use crate::outside::error::{CompletionError, DeliveryError};
use crate::outside::outbound::OutboundRequest;

/// Passes `response` to `relay`. The answer is the hash of what was passed, which the receipt then covers.
pub(crate) async fn deliver(
    request: &OutboundRequest<'_>,
    response: HttpResponse<'_>,
    tally: TokenTally,
    relay: &Relay,
) -> Delivery {
    relay.start_screening(request.server_name(), request.server.screen.inbound_stream());
    let holdback = EventHoldback::new(request.scrubber.clone());
    let mut stream = CompletionStream { request, relay, tally, holdback };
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
    tally: TokenTally,
    holdback: EventHoldback,
}

/// Whether a stream has more to come.
#[derive(PartialEq, Eq)]
enum StreamState {
    Open,
    Finished,
}

impl CompletionStream<'_> {
    async fn pass_on(&mut self, mut response: HttpResponse<'_>) -> Result<Digest, DeliveryError> {
        let mut events = ResponseEvents::of(&mut response, self.request.model_bytes)
            .ok_or(CompletionError::NotAStream)?;
        let mut passed = Sha256::new();
        loop {
            let state = self.take_batch(events.next().await?);
            // The client gets the events that came before a failure, too.
            let released = self.holdback.take_released();
            passed.update(&released);
            self.relay.pass(released).await;
            if state? == StreamState::Finished {
                break;
            }
        }
        response.finish().await;
        Ok(Hex(passed.finalize().into()))
    }

    /// Takes in the events that came together. There are none at the end of the body.
    fn take_batch(&mut self, events: Vec<Vec<u8>>) -> Result<StreamState, CompletionError> {
        // Some providers send no `[DONE]`. Then only the choices show that none is missing.
        if events.is_empty() {
            return self.finish(self.tally.asked_choices_have_finished());
        }
        for event in events {
            let event = self.request.scrub(event);
            let event = String::from_utf8_lossy(&event);
            // Servers and proxies also send `[DONE]` after a failure, so alone it does not mean success.
            if event.trim() == "[DONE]" {
                return self.finish(self.tally.begun_choices_have_finished());
            }
            self.take_event(&event)?;
        }
        Ok(StreamState::Open)
    }

    fn take_event(&mut self, data: &str) -> Result<(), CompletionError> {
        let event = self.tally.add(data, CompletionForm::Streamed, &mut |path, piece| {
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
        // The gateway always asks for usage, and a client that did not may not expect that event.
        let is_only_usage = event.has_usage && !event.has_choice && !event.has_error;
        if !is_only_usage || self.relay.wants_usage {
            self.holdback.add_event(data);
        }
        if event.has_error {
            self.holdback.finish()?;
            return Err(CompletionError::ProviderFailed);
        }
        Ok(())
    }

    fn finish(&mut self, is_whole: bool) -> Result<StreamState, CompletionError> {
        if !is_whole {
            return Err(CompletionError::EndedEarly);
        }
        self.holdback.finish().map(|()| StreamState::Finished)
    }
}
