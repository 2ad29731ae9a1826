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
use hyper::{Method, Request, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::trail::View;
use crate::{Console, effect};

/// Enough to name every cell that a VM can have.
const QUESTION_BYTES: usize = 128 << 10;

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
enum Question {
    State(View),
    Effect(Digest),
    Record(u64),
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

/// Answers a request that has shown the token.
pub(crate) async fn answer(
    console: Arc<Console>,
    path: String,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Fault> {
    let (kind, body) = if request.method() == Method::POST && path == "/ask" {
        let answer = ask(&console, read(request).await?).await.map_err(|error| {
            Fault::http(
                if matches!(error, Error::Refused(_)) { 409 } else { 502 },
                error.to_string(),
            )
        })?;
        ("application/json", Bytes::from(answer.to_string()))
    } else {
        let file = FILES.iter().find(|(name, ..)| *name == path && request.method() == Method::GET);
        let missing = || Fault::http(404, "use the address that was printed, with its last slash");
        file.map(|&(_, kind, text)| (kind, text.into())).ok_or_else(missing)?
    };
    let mut response = Response::new(Full::new(body));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    Ok(response)
}

async fn read(request: Request<Incoming>) -> Result<Question, Fault> {
    let header = |name| request.headers().get(name).map(HeaderValue::as_bytes);
    if header(ORIGIN).and_then(|origin| origin.strip_prefix(b"http://")) != header(HOST) {
        return Err(Fault::http(403, "only the console's own page may ask this"));
    }
    let body = Limited::new(request.into_body(), QUESTION_BYTES).collect().await;
    let body = body
        .map_err(|_| Fault::http(413, format!("a question has at most {QUESTION_BYTES} bytes")))?;
    serde_json::from_slice(&body.to_bytes()).map_err(|error| Fault::http(400, error.to_string()))
}

async fn ask(console: &Console, question: Question) -> Result<Value, Error> {
    Ok(match question {
        Question::State(view) => console.board().state(&view),
        Question::Effect(ticket) => effect::describe(console.board().effect(ticket)?),
        Question::Record(index) => json!(console.board().trail.record(index)?),
        Question::Decide { ticket, approve, reason } => {
            json!(console.decide(ticket, approve, reason.as_deref()).await?)
        }
        Question::Control { cell, control } => json!(console.control(cell, control).await?),
        Question::Resume(cells) => json!(console.resume(cells).await?),
    })
}
