//! Turns what a tool asks to send into exactly what is screened, approved, logged and sent.
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::unwrap_used, clippy::indexing_slicing, clippy::arithmetic_side_effects)]

pub(crate) mod http;
pub(crate) mod model;
pub(crate) mod path;

use anchorite_audit::record::Rule;
use anchorite_screen::{Action, Finding, Screen};
use anchorite_wire::effect::{Effect, Op};
use anchorite_wire::limits::{MODEL_BYTES, PAYLOAD_BYTES};
use anchorite_wire::policy::{Route, Service};

pub use self::http::ComposedRequest;
pub use self::model::{
    ComposedModelRequest, HEADER_VALUE_BYTES, ModelRoute, ModelSchemas, ModelTerms,
};
pub use self::path::PathError;
use crate::refusal::Refusal;

/// What is known of a request besides its payload.
#[derive(Clone, Default)]
pub struct Draft {
    /// The most that a model could charge for it.
    pub tokens: u64,
    /// What a model's reply to it is judged by.
    pub terms: ModelTerms,
    /// What screening found in it.
    pub findings: Vec<Finding>,
}

/// Composes requests to one destination.
pub struct Composer<'a> {
    /// What the destination allows.
    pub route: &'a Route,
    /// The destination's screening.
    pub screen: &'a Screen,
    /// What is left of the cell's budget for models.
    pub tokens_left: u64,
    /// Whether a model is to stream its reply.
    pub streams: bool,
    /// The route by which an agent asks a model. A tool's request has none.
    pub model_route: Option<&'a ModelRoute>,
    /// Where the composer notes what it learns. It does so even when it refuses the request.
    pub draft: &'a mut Draft,
}

/// The most that a request to `service` may have, in bytes. One to a model has room for what composing adds.
pub(crate) fn request_limit(service: &Service) -> usize {
    if matches!(service, Service::Model(_)) { MODEL_BYTES + (1 << 20) } else { PAYLOAD_BYTES }
}

impl Draft {
    /// Whether a finding calls for an approver.
    pub fn must_wait(&self) -> bool {
        self.findings.iter().any(|finding| finding.action == Action::Ask)
    }
}

impl Composer<'_> {
    /// Replaces the effect's payload with the bytes to send. A refusal's message gives only the
    /// reason, and the gate adds who asked for what.
    pub fn compose(&mut self, effect: &mut Effect) -> Result<(), Refusal> {
        let given = &effect.payload;
        let Route { service, headers, .. } = self.route;
        let mut payload = match service {
            Service::Api(api) => {
                let http::Fetch { mut head, body, rule } = http::fetch(api, headers, given)?;
                // A redacted path would not be the one that was matched.
                self.screened(&head, false)?;
                head.extend(self.screened(body.as_bytes(), true)?);
                effect.key = rule;
                head
            }
            // The memo is screened alone, so that no redaction can touch the amount.
            Service::Sink(path) if effect.op == Op::Pay => {
                http::payment(path, headers, effect.amount, &self.screened(given, true)?)?
            }
            Service::Sink(path) => http::post(path, headers, &self.screened(given, true)?),
            Service::Upstream(_) => self.screened(given, true)?,
            Service::Model(model) => {
                let text = str::from_utf8(given).unwrap_or_default();
                let dialect = model::dialect_of(self.model_route, text)?;
                let head = model::head(dialect, self.model_route, headers)?;
                if !head.is_empty() {
                    self.screened(head.as_bytes(), false)?;
                }
                let request = self.screened(given, true)?;
                let Self { streams, tokens_left, .. } = *self;
                let model::Bounded { payload, tokens, terms } =
                    model::Bounder { model, dialect, streams, tokens_left }
                        .bound(head, &request)?;
                self.draft.tokens = tokens;
                self.draft.terms = terms;
                effect.key = dialect.name().into();
                payload
            }
        };
        let limit = request_limit(service);
        if payload.len() > limit {
            let message = format!("the request would be over the limit of {limit} bytes");
            return Err(Refusal::new(Rule::Limit, message));
        }
        payload.shrink_to_fit();
        effect.payload = payload;
        Ok(())
    }

    /// The text to send in place of `text`. Unless it `may_redact`, a match that would be redacted
    /// is blocked.
    fn screened(&mut self, text: &[u8], may_redact: bool) -> Result<Vec<u8>, Refusal> {
        let mut report = self.screen.outbound(text);
        for finding in report.findings.iter_mut().filter(|_| !may_redact) {
            if finding.action == Action::Redact {
                finding.action = Action::Block;
            }
        }
        let blocks = report.findings.iter().filter(|finding| finding.action == Action::Block);
        let blocks = Vec::from_iter(blocks.map(ToString::to_string));
        self.draft.findings.append(&mut report.findings);
        if !blocks.is_empty() {
            return Err(Refusal::new(
                Rule::Screened,
                format!("screening found {}", blocks.join(", ")),
            )
            .help(
                "leave that out, or have the owner change the rule's action for this destination",
            ));
        }
        Ok(report.redacted.unwrap_or_else(|| text.to_vec()))
    }
}
