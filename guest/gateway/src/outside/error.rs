//! Why a cleared request has no answer.

use anchorite_dispatch::gate::Delivery;
use anchorite_egress::{BadReply, NotSent, SendError};

use super::attested::AttestationError;
use crate::secrets::SecretError;

/// A failed delivery, by whether the server can have acted on it. Agents read its words.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DeliveryError {
    #[error("{} {}", SendError::NOT_SENT, .0)]
    NotSent(#[from] Obstacle),
    #[error("{} {}", SendError::UNKNOWN, .0)]
    BadReply(#[from] BadReply),
    #[error("{} {}", SendError::UNKNOWN, .0)]
    BadCompletion(#[from] CompletionError),
}

/// What kept a request from leaving.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Obstacle {
    #[error("the project gives \"{0}\" no url")]
    NoUrl(String),
    #[error("too many requests are in flight")]
    Busy,
    #[error("the request is malformed")]
    Malformed,
    #[error(transparent)]
    NoSecret(SecretError),
    #[error(
        "the secret \"{name}\" is not one line of at least {least} bytes\n  help: if the server wants none, leave `secret` out"
    )]
    UnusableSecret { name: String, least: usize },
    #[error("while \"{server}\" was being checked, {cause}")]
    CheckFailed { server: String, cause: BadReply },
    #[error(
        "\"{server}\" is not attested: {cause}\n  help: the broker's output has the details, and so has `anchorite attest check {server}`"
    )]
    NotAttested { server: String, cause: AttestationError },
    #[error(transparent)]
    ParamHeaders(anchorite_mcp::ParamHeaderError),
    #[error(transparent)]
    Client(NotSent),
}

/// Why a model's reply, or the rest of it, is not passed on.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum CompletionError {
    #[error("the stream ended early, before the provider said that each answer was finished")]
    EndedEarly,
    #[error("a long event is not UTF-8")]
    NotText,
    #[error("the provider ended the stream with an error")]
    ProviderFailed,
    #[error("the reply was cut where it echoed the credential")]
    EchoedCredential,
    #[error("the completion has over {limit} separate texts")]
    TooManyTexts { limit: usize },
    #[error(
        "the stream was cut at the {reserved} tokens that were reserved for it\n  help: {IGNORED_LIMIT}"
    )]
    StreamOverReservation { reserved: u64 },
    #[error(
        "the completion is withheld, since it passed the {reserved} tokens that were reserved for it\n  help: {IGNORED_LIMIT}"
    )]
    WholeOverReservation { reserved: u64 },
}

const IGNORED_LIMIT: &str = "the provider may ignore the limit; see max_tokens_field";

impl DeliveryError {
    /// What the gate is told.
    pub(crate) fn into_delivery(self) -> Delivery {
        match self {
            Self::NotSent(_) => Delivery::not_sent(self.to_string()),
            Self::BadReply(_) | Self::BadCompletion(_) => Delivery::unknown(self.to_string()),
        }
    }
}

impl From<SendError> for DeliveryError {
    fn from(error: SendError) -> Self {
        match error {
            SendError::NotSent(cause) => Obstacle::Client(cause).into(),
            SendError::Unknown(cause) => cause.into(),
        }
    }
}
