//! Checks a completion that is not streamed, and passes on all of it or none.

use anchorite_dispatch::gate::{Delivery, ResultForm};
use anchorite_egress::HttpResponse;
use anchorite_mcp::models::error_json;
use anchorite_mcp::object;
use anchorite_screen::Scrubber;
use anchorite_wire::effect::Answer;
use serde::de::IgnoredAny;

use super::echo::EchoDetector;
use super::parts::{CompletionForm, PieceKind, PiecePath};
use super::tally::{EventSummary, TokenTally};
use crate::outside::error::{CompletionError, DeliveryError};
use crate::outside::outbound::{ERROR_BYTES, OutboundRequest};

/// The most strings in its messages. Each is kept until all can be checked together.
const PIECES: usize = 16 << 10;
/// The status with which Anthropic turns a request away before any model has seen it.
const OVERLOADED: u16 = 529;

/// Reads `response`, which is a completion or the provider's error, and works out what it cost. A client that
/// `wants_stream` would find no event in a whole completion, so for it even that is an error.
pub(crate) async fn deliver(
    request: &OutboundRequest<'_>,
    mut response: HttpResponse<'_>,
    mut tally: TokenTally,
    wants_stream: bool,
) -> Result<Delivery, DeliveryError> {
    let status = response.status;
    // A client would take 401 and 407 to be about its own key, and not the gateway's.
    let is_passed_error = status >= 400 && !matches!(status, 401 | 407);
    let body = match response.read(request.model_bytes).await {
        Ok(body) => request.scrub(body),
        Err(problem) if is_passed_error => {
            let message = format!("the provider's error could not be read: {problem}");
            request.scrub(error_json(request.cleared.terms().dialect, status, &message).into())
        }
        Err(problem) => return Err(problem.into()),
    };
    let json = str::from_utf8(&body).ok();
    let json = json.filter(|text| object::<IgnoredAny>(text.trim_start()).is_ok());
    let checked = json.map(|json| check(json, &mut tally, request.scrubber.as_ref())).transpose();
    let as_sent = |answer| Delivery {
        form: ResultForm::Completion(status),
        ..request.answered(&body, answer)
    };

    let delivery = match (checked, json) {
        (Err(error), _) => Delivery::answered(Answer::Failed(error.to_string())),
        (Ok(Some(summary)), Some(json)) if status == 200 && !summary.has_error && !wants_stream => {
            return Ok(Delivery { tokens: tally.reported(), ..as_sent(Answer::Done(json.into())) });
        }
        _ if is_passed_error => as_sent(Answer::Failed(error_text(&body))),
        _ => request.answered_with_error(status, &body),
    };
    // With any other status, the provider may have failed after the model had run.
    let is_free = matches!(status, 300..500 | OVERLOADED) && !tally.has_rejected_output;
    let tokens = if is_free { 0 } else { tally.charge_for_failure() };
    Ok(Delivery { tokens: Some(tokens), ..delivery })
}

/// Mending a body that is not UTF-8 can make it three times as long, so only the start of one is kept.
fn error_text(body: &[u8]) -> String {
    let start = || String::from_utf8_lossy(body.get(..ERROR_BYTES).unwrap_or(body)).into();
    str::from_utf8(body).map_or_else(|_| start(), Into::into)
}

struct OutputPiece {
    path: PiecePath,
    text: String,
}

/// Fails if the completion has passed its reservation, or spells the credential.
fn check(
    json: &str,
    tally: &mut TokenTally,
    scrubber: Option<&Scrubber>,
) -> Result<EventSummary, CompletionError> {
    let mut pieces = Vec::new();
    let mut logprobs = scrubber.cloned().map(EchoDetector::new);
    let summary = tally.add(json, CompletionForm::Whole, &mut |path, text| {
        let Some(logprobs) = &mut logprobs else { return Ok(()) };
        match path.kind {
            PieceKind::Other => Ok(()),
            PieceKind::Logprob => logprobs.add(path, text),
            _ if pieces.len() == PIECES => Err(CompletionError::TooManyTexts { limit: PIECES }),
            PieceKind::Text | PieceKind::Encoded | PieceKind::Repeated => {
                pieces.push(OutputPiece { path, text: text.into() });
                Ok(())
            }
        }
    })?;
    if summary.is_over_reservation {
        return Err(CompletionError::WholeOverReservation { reserved: tally.reserved });
    }
    logprobs.as_mut().map_or(Ok(()), EchoDetector::finish)?;
    scrubber.map_or(Ok(()), |scrubber| check_in_each_order(pieces, scrubber))?;
    Ok(summary)
}

/// Joins the pieces as they were written, backwards, and by the indexes of their choices and tool calls.
///
/// Trying every order would be worse. An agent could have the model write a set of fragments, and learn
/// from a refusal that the credential can be made of them.
fn check_in_each_order(
    mut pieces: Vec<OutputPiece>,
    scrubber: &Scrubber,
) -> Result<(), CompletionError> {
    let check = |order: &mut dyn Iterator<Item = &OutputPiece>| {
        let mut detector = EchoDetector::new(scrubber.clone());
        for piece in order {
            detector.add(piece.path, &piece.text)?;
        }
        detector.finish()
    };
    check(&mut pieces.iter())?;
    if pieces.len() > 1 {
        check(&mut pieces.iter().rev())?;
    }
    let indexes = |piece: &OutputPiece| (piece.path.choice, piece.path.element);
    if !pieces.is_sorted_by_key(indexes) {
        pieces.sort_by_key(indexes);
        check(&mut pieces.iter())?;
    }
    Ok(())
}
