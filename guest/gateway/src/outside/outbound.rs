//! One cleared request with its credential, and the steps that every kind of server shares.

use std::borrow::Cow;
use std::cell::Cell;
use std::time::Duration;

use anchorite_dispatch::gate::{Cleared, Delivery};
use anchorite_dispatch::rules::{Rules, Server};
use anchorite_egress::{Client, HttpRequest, HttpResponse, SendError};
use anchorite_machine::Runtime;
use anchorite_screen::Scrubber;
use anchorite_wire::effect::Answer;
use anchorite_wire::policy::Login;
use anchorite_wire::text::clip;

/// The most of a server's error reply that is passed on.
pub(crate) const ERROR_BYTES: usize = 4 << 10;

/// A request that may leave now.
pub(crate) struct OutboundRequest<'a> {
    pub runtime: &'a dyn Runtime,
    pub rules: &'a Rules,
    pub client: &'a Client,
    /// The limit on a model's whole reply, and on each of its events.
    pub model_bytes: usize,
    pub cleared: &'a Cleared,
    pub server: &'a Server,
    /// The headers that the policy gives every request to this server, and the one with the secret.
    pub headers: Vec<(&'a str, &'a str)>,
    pub secret: Option<SentSecret<'a>>,
    /// Finds echoes of that secret.
    pub scrubber: Option<Scrubber>,
    /// Whether the server has answered it with 401.
    pub was_unauthorized: Cell<bool>,
}

/// A server's secret, and where in a request it goes.
#[derive(Clone, Copy)]
pub(crate) struct SentSecret<'a> {
    pub login: &'a Login,
    pub value: &'a str,
    /// Whether it is an OAuth token, and not a key.
    pub is_token: bool,
}

/// The time for one request to `server`, up to the last byte of its reply.
pub(crate) fn time_limit(server: &Server) -> Duration {
    Duration::from_secs(server.route.seconds.into())
}

impl OutboundRequest<'_> {
    /// The server's name in the policy.
    pub(crate) fn server_name(&self) -> &str {
        &self.cleared.effect().target
    }

    /// Sends one HTTP request, with the policy's headers and the secret added.
    pub(crate) async fn send(
        &self,
        method: &str,
        target: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<HttpResponse<'_>, SendError> {
        let idempotency_key = self.cleared.intent().to_string();
        let mut headers = [headers, &self.headers].concat();
        if !matches!(method, "GET" | "HEAD" | "OPTIONS") {
            headers.push(("idempotency-key", &idempotency_key));
        }
        let target = &self.target_with_secret(target);
        let request = HttpRequest { method, target, headers: &headers, body: body.into() };
        let endpoint = &self.server.route.endpoint;
        let sent =
            self.client.send(endpoint, request, self.cleared.time(), time_limit(self.server));
        sent.await.inspect(|response| self.was_unauthorized.set(response.status == 401))
    }

    /// Fills the secret into a path and query. The result must go to the server and nowhere else.
    pub(crate) fn target_with_secret(&self, target: &str) -> String {
        match self.secret {
            Some(SentSecret { login, value, .. }) => login.target_with(value, target),
            None => target.into(),
        }
    }

    /// Removes echoes of the secret. Every byte that a server chose passes through here before anyone
    /// sees it.
    pub(crate) fn scrub(&self, bytes: Vec<u8>) -> Vec<u8> {
        match self.scrubber.as_ref().map(|scrubber| scrubber.scrub(&bytes)) {
            Some(Cow::Owned(scrubbed)) => scrubbed,
            _ => bytes,
        }
    }

    /// Tells whether the name of a reply's header echoes the secret. hyper has put the names in lower case, so
    /// such an echo is of the secret in lower case.
    pub(crate) fn echoes_in_name(&self) -> impl Fn(&str) -> bool {
        let lower_case = self.secret.map(|secret| secret.value.to_ascii_lowercase());
        let scrubber = lower_case.map(|secret| Scrubber::new(secret.as_bytes()));
        move |name| scrubber.as_ref().is_some_and(|it| it.scrub(name.as_bytes()) != name.as_bytes())
    }

    /// Delivers `answer`, with what screening finds in the scrubbed reply from which it was made.
    pub(crate) fn answered(&self, scrubbed: &[u8], answer: Answer) -> Delivery {
        Delivery { findings: self.server.screen.inbound(scrubbed), ..Delivery::answered(answer) }
    }

    /// Delivers a failure that quotes the start of the scrubbed reply.
    pub(crate) fn answered_with_error(&self, status: u16, scrubbed: &[u8]) -> Delivery {
        self.was_unauthorized.set(status == 401);
        let start = String::from_utf8_lossy(scrubbed.get(..ERROR_BYTES).unwrap_or(scrubbed));
        let text = format!(
            "\"{}\" answered with status {status}: {}",
            self.server_name(),
            clip(&start, ERROR_BYTES)
        );
        self.answered(start.as_bytes(), Answer::Failed(text))
    }
}
