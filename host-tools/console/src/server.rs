//! Serves the page's files, and answers its questions.

use std::sync::Arc;

use anchorite_client::Error;
use anchorite_mcp::Fault;
use anchorite_wire::fixed::{Digest, Id};
use anchorite_wire::owner::Control;
use bytes::Bytes;
use http_body_util::{BodyExt as _, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HOST, HeaderValue, ORIGIN};
use hyper::{Method, Request, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::story::Asked;
use crate::trail::View;
use crate::{Console, effect};

/// Enough to name every cell that a VM can have.
const QUESTION_BYTES: usize = 128 << 10;

pub(crate) type Response = hyper::Response<Full<Bytes>>;

macro_rules! file {
    ($name:literal, $kind:literal) => {
        (concat!("/", $name), $kind, include_str!(concat!("../page/", $name)))
    };
}

const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("../page/index.html")),
    file!("icon.svg", "image/svg+xml"),
    file!("style.css", "text/css"),
    file!("sections.css", "text/css"),
    file!("main.js", "text/javascript"),
    file!("api.js", "text/javascript"),
    file!("cells.js", "text/javascript"),
    file!("decided.js", "text/javascript"),
    file!("dom.js", "text/javascript"),
    file!("effects.js", "text/javascript"),
    file!("focus.js", "text/javascript"),
    file!("progress.js", "text/javascript"),
    file!("steady.js", "text/javascript"),
    file!("story.js", "text/javascript"),
    file!("tell.js", "text/javascript"),
    file!("text.js", "text/javascript"),
    file!("trail.js", "text/javascript"),
];

/// With Trusted Types and no policy for them, the browser refuses to parse any string as markup.
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // The address holds the token. With `no-referrer`, some browsers would send no origin either.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

#[derive(Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub(crate) enum Question {
    State(View),
    Effect(Digest),
    Record(u64),
    Story(Asked),
    Decide {
        ticket: Digest,
        approve: bool,
        reason: Option<String>,
    },
    /// Null stands for every cell, and must be spelt out.
    Control {
        #[serde(deserialize_with = "Option::deserialize")]
        cell: Option<Id>,
        control: Control,
    },
    Resume(Vec<Id>),
}

impl Question {
    pub fn is_answered_from_the_board(&self) -> bool {
        matches!(self, Self::State(_) | Self::Effect(_) | Self::Record(_))
    }
}

/// Answers a request on loopback that has shown the token.
pub(crate) async fn answer(
    console: Arc<Console>,
    path: String,
    request: Request<Incoming>,
) -> Result<Response, Fault> {
    if request.method() != Method::POST || path != "/ask" {
        let missing = || Fault::http(404, "use the address that was printed, with its last slash");
        return file(request.method(), &path).ok_or_else(missing);
    }
    let host = request.headers().get(HOST).map_or(&[][..], HeaderValue::as_bytes);
    require_origin(&request, &[b"http://", host].concat())?;
    Ok(json(&ask(&console, read(request).await?).await?))
}

pub(crate) fn file(method: &Method, path: &str) -> Option<Response> {
    let file = FILES.iter().find(|(name, ..)| *name == path && method == Method::GET);
    file.map(|&(_, kind, text)| respond(kind, text))
}

pub(crate) fn json(answer: &Value) -> Response {
    respond("application/json", answer.to_string())
}

pub(crate) fn refuse(fault: Fault) -> Response {
    let mut response = respond("application/json", fault.to_json(None));
    *response.status_mut() = StatusCode::from_u16(fault.status).unwrap_or(StatusCode::BAD_GATEWAY);
    response
}

pub(crate) fn respond(kind: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// A browser names the origin of every POST, and no other site can choose what it names.
pub(crate) fn require_origin(request: &Request<Incoming>, origin: &[u8]) -> Result<(), Fault> {
    match request.headers().get(ORIGIN) {
        Some(named) if named == origin => Ok(()),
        _ => Err(Fault::http(403, "only the console's own page may ask this")),
    }
}

pub(crate) async fn read(request: Request<Incoming>) -> Result<Question, Fault> {
    let body = Limited::new(request.into_body(), QUESTION_BYTES).collect().await;
    let body = body
        .map_err(|_| Fault::http(413, format!("a question has at most {QUESTION_BYTES} bytes")))?;
    serde_json::from_slice(&body.to_bytes()).map_err(|error| Fault::http(400, error.to_string()))
}

pub(crate) async fn ask(console: &Console, question: Question) -> Result<Value, Fault> {
    answer_to(console, question).await.map_err(|error| {
        let status = match error {
            Error::BadInput(_) => 400,
            Error::Refused(_) => 409,
            _ => 502,
        };
        Fault::http(status, error.to_string())
    })
}

async fn answer_to(console: &Console, question: Question) -> Result<Value, Error> {
    Ok(match question {
        Question::State(view) => console.board().state(&view),
        Question::Effect(ticket) => effect::describe(console.board().effect(ticket)?),
        Question::Record(index) => json!(console.board().trail.record(index)?),
        Question::Story(asked) => console.story(asked).await?,
        Question::Decide { ticket, approve, reason } => {
            json!(console.decide(ticket, approve, reason.as_deref()).await?)
        }
        Question::Control { cell, control } => json!(console.control(cell, control).await?),
        Question::Resume(cells) => json!(console.resume(cells).await?),
    })
}
