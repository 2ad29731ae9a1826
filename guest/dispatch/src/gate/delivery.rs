//! What came of sending a request.

use anchorite_audit::record::{Outcome, Rule};
use anchorite_screen::Finding;
use anchorite_wire::effect::Answer;
use anchorite_wire::fixed::Digest;
use serde::{Deserialize, Serialize};

use crate::refusal::Refusal;

/// The outcome of one request to a destination, for [`Gate::settle`](super::Gate::settle).
pub struct Delivery {
    /// Whether the request arrived, as the log is to say.
    pub outcome: Outcome,
    /// What the tool is told, or the refusal that ends its call.
    pub answer: Result<Answer, Refusal>,
    /// Whether it went wrong. A tool gets a reply with an error's status as it gets any other.
    pub is_error: bool,
    /// What kind of text the answer is.
    pub form: ResultForm,
    /// What a model's provider says that the request used.
    pub tokens: Option<u64>,
    /// What screening found in the reply.
    pub findings: Vec<Finding>,
    /// The headers that go to the client with a [`ResultForm::Completion`].
    pub headers: ReplyHeaders,
    /// The hash of an upstream tool's definition, if that was just found to differ from its pin.
    pub drift: Option<Digest>,
}

/// Headers of a model's reply, each a name in lower case and a value.
pub type ReplyHeaders = Vec<(String, String)>;

/// What kind of text an answer is. It is stored, so variants are only added at the end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ResultForm {
    /// Plain text.
    #[default]
    Text,
    /// A JSON object, which a client gets both as text and as structured content.
    Structured,
    /// A whole MCP result, in JSON.
    ToolResult,
    /// The body that a model's provider sent with this status.
    Completion(u16),
}

impl Delivery {
    /// The destination replied.
    pub fn answered(answer: Answer) -> Self {
        Self::new(Outcome::Answered, Ok(answer))
    }

    /// The request certainly did not arrive.
    pub fn not_sent(reason: String) -> Self {
        Self::new(Outcome::NotSent, Ok(Answer::Failed(reason)))
    }

    /// The request may have arrived, and no whole reply came.
    pub fn unknown(reason: String) -> Self {
        Self::new(Outcome::Unknown, Ok(Answer::Failed(reason)))
    }

    /// The server is not the one that the policy describes, so the request was held back.
    pub fn mismatch(message: String) -> Self {
        Self::new(Outcome::NotSent, Err(Refusal::new(Rule::Mismatch, message)))
    }

    fn new(outcome: Outcome, answer: Result<Answer, Refusal>) -> Self {
        let is_error = !matches!(answer, Ok(Answer::Done(_)));
        Self {
            outcome,
            answer,
            is_error,
            form: ResultForm::Text,
            tokens: None,
            findings: Vec::new(),
            headers: Vec::new(),
            drift: None,
        }
    }
}
