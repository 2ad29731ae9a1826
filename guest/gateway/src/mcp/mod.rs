//! `POST /mcp`: finds the caller's cell, and answers its message or batch.

mod call;
mod catalogue;
mod methods;
mod progress;

use std::cell::RefCell;
use std::rc::Rc;

use anchorite_machine::{Task, random};
use anchorite_mcp::{Body, Fault, MIRROR_HEADERS, Message, Mirror, SESSION_HEADER};
use anchorite_wire::fixed::{Hex, Id};
use anchorite_wire::owner::Status;
use anchorite_wire::policy::Tee;
use anchorite_wire::virtual_key::Credential;
use hyper::Request;
use hyper::body::Incoming;
use hyper::header::{ACCEPT, AUTHORIZATION, HeaderMap, HeaderValue};

pub use self::catalogue::Catalogue;
use self::progress::Waiting;
use crate::Gateway;
use crate::body::{self, Chunk};
use crate::connections::Connection;
use crate::routes::{JSON, Response, header, reply, unavailable};

/// One authenticated request.
struct Exchange {
    gateway: Rc<Gateway>,
    connection: Rc<Connection>,
    cell: Id,
    headers: HeaderMap,
    body: Chunk,
    /// Set once its call waits for an approver.
    waiting: RefCell<Option<Waiting>>,
}

#[derive(Default)]
struct Answer {
    status: u16,
    /// None for notifications.
    chunks: Vec<Chunk>,
    starts_session: bool,
}

pub async fn post(
    gateway: &Rc<Gateway>,
    connection: &Rc<Connection>,
    request: Request<Incoming>,
) -> Result<Response, Fault> {
    let (parts, body) = request.into_parts();
    let cell = authenticate(gateway, connection, &parts.headers)?;
    if gateway.dispatcher.gate().cell(cell).is_none_or(|cell| cell.status.has_ended()) {
        check_live(gateway, cell).await?;
    }
    connection.known.set(true);
    let lease = body::lease(gateway, &gateway.agent_memory, body::expected(&body)?).await?;
    let body = body::read(connection, body, lease).await?;

    let (gateway, connection, headers) = (gateway.clone(), connection.clone(), parts.headers);
    let exchange =
        Rc::new(Exchange { gateway, connection, cell, headers, body, waiting: RefCell::new(None) });
    let mut work: Task<'static, Answer> = Box::pin(exchange.clone().answer());
    let Some(answer) = progress::unless_waiting(&exchange, &mut work).await else {
        return Ok(progress::stream(exchange, work));
    };
    let mut response = reply(answer.status, JSON, answer.chunks);
    if answer.starts_session {
        // No state goes with a session. Its id only keeps one client's cancellations from another's calls.
        let session = Hex::<16>(random(&*exchange.gateway.machine)).to_string();
        if let Ok(session) = HeaderValue::try_from(session) {
            response.headers_mut().insert(SESSION_HEADER, session);
        }
    }
    Ok(response)
}

impl Exchange {
    async fn answer(self: Rc<Self>) -> Answer {
        let [revision, method, name] = MIRROR_HEADERS.map(|name| header(&self.headers, name));
        let mirror = Mirror { revision, method, name };
        match Body::parse(&self.body.bytes) {
            Ok(Body::One(text)) => self.answer_one(text, mirror, true).await,
            Ok(Body::Batch(batch)) => match mirror.check_batch() {
                Ok(()) => {
                    Box::pin(self.answer_batch(batch.iter().map(|message| message.get()), mirror))
                        .await
                }
                Err(fault) => Answer::fault(None, &fault),
            },
            Err(fault) => Answer::fault(None, &fault),
        }
    }

    async fn answer_one(&self, text: &str, mirror: Mirror<'_>, alone: bool) -> Answer {
        let message = match Message::parse(text) {
            Ok(message) => message,
            Err((id, fault)) => return Answer::fault(id, &fault),
        };
        let answer = match mirror.era_of(&message) {
            Ok(era) => self.dispatch(&message, era, alone).await,
            Err(fault) => Err(fault),
        };
        answer.unwrap_or_else(|fault| Answer::fault(message.id, &fault))
    }

    async fn answer_batch(&self, batch: impl Iterator<Item = &str>, mirror: Mirror<'_>) -> Answer {
        let mut chunks = Vec::new();
        for text in batch {
            let answer = self.answer_one(text, mirror, false).await;
            if !answer.chunks.is_empty() {
                chunks.push(Chunk::new(if chunks.is_empty() { "[" } else { "," }, None));
                chunks.extend(answer.chunks);
            }
        }
        if chunks.is_empty() {
            return Answer::accepted();
        }
        chunks.push(Chunk::new("]", None));
        Answer { status: 200, chunks, starts_session: false }
    }

    fn accepts_events(&self) -> bool {
        header(&self.headers, ACCEPT)
            .is_some_and(|accepted| accepted.contains(progress::EVENT_STREAM))
    }
}

impl Answer {
    fn ok(chunk: Chunk) -> Self {
        Self { status: 200, chunks: vec![chunk], starts_session: false }
    }

    fn accepted() -> Self {
        Self { status: 202, ..Self::default() }
    }

    fn fault(id: Option<&serde_json::value::RawValue>, fault: &Fault) -> Self {
        Self { status: fault.status, ..Self::ok(Chunk::new(fault.to_json(id), None)) }
    }
}

fn authenticate(
    gateway: &Gateway,
    connection: &Connection,
    headers: &HeaderMap,
) -> Result<Id, Fault> {
    let refuse = |reason| Fault::http(401, reason);
    let shown = headers
        .get(AUTHORIZATION)
        .ok_or_else(|| refuse("send a cell's virtual key in the Authorization header"))?;
    if let Some((_, cell)) = connection.login.borrow().as_ref().filter(|(last, _)| last == shown) {
        return Ok(*cell);
    }
    let credential = shown
        .to_str()
        .ok()
        .and_then(Credential::parse)
        .ok_or_else(|| refuse("this is not a virtual key"))?;
    if gateway.tee != Tee::None && matches!(credential, Credential::Bearer(_)) {
        return Err(refuse("only a test boot takes bearer keys; use `anchorite connect`"));
    }
    let gate = gateway.dispatcher.gate();
    let opened = gate
        .cell_of(credential.id())
        .filter(|(_, cell)| credential.proves(&cell.grant.secret, &connection.exporter.get()));
    let (cell, _) = opened.ok_or_else(|| refuse("no cell has this virtual key"))?;
    // A copy, since the header shares hyper's read buffer and would keep it from being used again.
    *connection.login.borrow_mut() =
        HeaderValue::from_bytes(shown.as_bytes()).ok().map(|copy| (copy, cell));
    Ok(cell)
}

/// Asks the broker for the time, which also shows that it is there and that this VM is not fenced.
async fn check_live(gateway: &Gateway, cell: Id) -> Result<(), Fault> {
    match gateway.dispatcher.status(cell).await.map_err(unavailable)? {
        Status::Active | Status::Paused => Ok(()),
        ended => Err(Fault::http(
            401,
            format!(
                "this key's cell is {ended}, and never comes back\n  help: a person can make a new cell"
            ),
        )),
    }
}
