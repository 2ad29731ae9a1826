//! One process of the server, and the MCP conversation with it.

use std::collections::{BTreeMap, HashMap};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anchorite_mcp::{HANDSHAKE_REVISIONS, STATELESS_REVISION};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt as _;
use tokio::net::unix::pipe;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::timeout;

use crate::child::{Child, Lines, Pipes};
use crate::message::{Answer, MESSAGE_BYTES, Message, no_such_method, response};
use crate::{Error, Say};

/// How long a server has to answer at first. `npx` and `uvx` may have to download it.
pub(crate) const START_SECONDS: u64 = 120;
/// How long it has to show that it is alive, after a request to it was abandoned.
const PING_TIME: Duration = Duration::from_secs(30);
/// How long the pipes of a process that has exited are still read.
const LAST_WORDS: Duration = Duration::from_millis(200);
/// The most of a line of the server's log that is shown at once.
const LOG_BYTES: usize = 4096;
/// How many messages may wait for the server to read them.
const QUEUE: usize = 64;

/// A running server. Dropping it ends the process.
pub(crate) struct Server {
    link: Arc<Link>,
    /// How the handshake went, once it is over.
    opened: watch::Receiver<Option<Result<Revision, Error>>>,
}

/// What the requests to a process share with the task that watches it.
struct Link {
    to_server: mpsc::Sender<String>,
    /// `None` once the process is ending.
    waiting: Mutex<Option<Waiting>>,
    stop: Notify,
    process_id: u32,
    say: Say,
}

/// The requests that have no answer yet. Their ids are ours, since sessions can share a process.
#[derive(Default)]
struct Waiting {
    last_id: u64,
    answers: HashMap<u64, oneshot::Sender<Answer>>,
}

#[derive(Clone, Copy)]
enum Revision {
    WithHandshake,
    Stateless,
}

/// Cancels a request if it is dropped before the answer comes.
struct Outstanding<'a> {
    link: &'a Arc<Link>,
    id: u64,
    method: &'a str,
}

impl Server {
    /// Starts a process, and keeps `held` until that has gone.
    pub(crate) fn start(
        command: Command,
        held: impl Send + 'static,
        say: Say,
    ) -> Result<Self, Error> {
        let (child, pipes) = Child::start(command)?;
        let (to_server, queue) = mpsc::channel(QUEUE);
        let waiting = Mutex::new(Some(Waiting::default()));
        let link =
            Arc::new(Link { to_server, waiting, stop: Notify::new(), process_id: child.id(), say });
        let watching = link.clone().watch(child, pipes, queue);
        tokio::spawn(async move {
            watching.await;
            drop(held);
        });
        let (outcome, opened) = watch::channel(None);
        let opening = link.clone().open();
        tokio::spawn(async move { outcome.send_replace(Some(opening.await)) });
        Ok(Self { link, opened })
    }

    pub(crate) fn is_running(&self) -> bool {
        self.link.waiting().is_some()
    }

    pub(crate) fn stop(&self) {
        self.link.close();
    }

    pub(crate) fn say(&self, text: &str) {
        self.link.log(text);
    }

    /// `params` is a JSON object.
    pub(crate) async fn request(&self, method: &str, params: &str) -> Result<Answer, Error> {
        let mut opened = self.opened.clone();
        let revision = opened.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        match revision.ok_or(Error::Ended)?? {
            Revision::WithHandshake => self.link.request(method, params).await,
            Revision::Stateless => {
                let named = with_revision(params);
                self.link.request(method, named.as_deref().unwrap_or(params)).await
            }
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Link {
    async fn open(self: Arc<Self>) -> Result<Revision, Error> {
        let [newest, ..] = HANDSHAKE_REVISIONS;
        let offer = json!({ "protocolVersion": newest, "capabilities": {}, "clientInfo": implementation() });
        let offer = offer.to_string();
        let answer =
            timeout(Duration::from_secs(START_SECONDS), self.request("initialize", &offer));
        let Ok(answer) = answer.await else {
            self.close();
            return Err(Error::Silent(START_SECONDS));
        };
        // Tools are listed and called alike in every revision that has a handshake.
        if answer?.is_err() {
            return Ok(Revision::Stateless);
        }
        self.send(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#.into()).await?;
        Ok(Revision::WithHandshake)
    }

    async fn request(self: &Arc<Self>, method: &str, params: &str) -> Result<Answer, Error> {
        let (sender, answer) = oneshot::channel();
        let id = self.waiting().as_mut().ok_or(Error::Ended).map(|waiting| {
            waiting.last_id += 1;
            waiting.answers.insert(waiting.last_id, sender);
            waiting.last_id
        })?;
        let _outstanding = Outstanding { link: self, id, method };
        // A message is one line, and in JSON a line break can only be spacing.
        let params = params.replace(['\n', '\r'], " ");
        self.send(format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#
        ))
        .await?;
        answer.await.map_err(|_| Error::Ended)
    }

    async fn send(&self, message: String) -> Result<(), Error> {
        self.to_server.send(message).await.map_err(|_| Error::Ended)
    }

    /// Tells the server that nobody waits for a request. One that has hung is ended, or its session
    /// could never use it again.
    async fn cancel(self: Arc<Self>, id: u64) {
        let params = json!({ "requestId": id });
        let notice =
            json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": params });
        let pinging = async {
            self.send(notice.to_string()).await?;
            self.request("ping", "{}").await
        };
        if timeout(PING_TIME, pinging).await.is_err() {
            self.log("it no longer answers, and is ended");
            self.close();
        }
    }

    /// Carries the process's input and output until either side stops, and then ends it.
    async fn watch(self: Arc<Self>, child: Child, pipes: Pipes, queue: mpsc::Receiver<String>) {
        let Pipes { input, mut output, mut errors } = pipes;
        let link = self.clone();
        let mut logging = tokio::spawn(async move {
            while let Some(line) = errors.next(LOG_BYTES).await {
                link.log(&line);
            }
        });
        let link = self.clone();
        let mut reading = tokio::spawn(async move { link.read(&mut output).await });
        let was_stopped = tokio::select! {
            () = self.stop.notified() => true,
            _ = &mut reading => false,
            () = async {
                tokio::select! { () = write(input, queue) => {}, () = child.exited() => {} }
                // Its last answer may still be in the pipe, which a process that it started holds open.
                tokio::time::sleep(LAST_WORDS).await;
            } => false,
        };
        // A server that fails says why on standard error, and the operator should read that first.
        if !was_stopped {
            _ = timeout(LAST_WORDS, &mut logging).await;
        }
        self.close();
        match child.end().await {
            Ok(status) if !was_stopped => self.log(&format!("it has ended ({status})")),
            _ => {}
        }
        reading.abort();
        logging.abort();
    }

    async fn read(&self, output: &mut Lines) {
        while let Some(line) = output.next(MESSAGE_BYTES).await {
            if line.len() >= MESSAGE_BYTES {
                return self.log(&format!("it wrote a line of over {MESSAGE_BYTES} bytes"));
            }
            if let Some(message) = Message::parse(&line) {
                self.take(message);
                continue;
            }
            // Servers log to standard output by mistake, and not always in whole lines.
            let (logged, rest) = line.split_at(line.find("{\"").unwrap_or(line.len()));
            match Message::parse(rest).filter(|message| message.method.is_none()) {
                Some(answer) => {
                    self.log(logged);
                    self.take(answer);
                }
                None => self.log(&line),
            }
        }
    }

    fn take(&self, message: Message) {
        let Some(id) = &message.id else { return };
        if let Some(method) = &message.method {
            let answer = if method == "ping" { Ok("{}".into()) } else { no_such_method() };
            // To wait for room here would stop the reading, and the server may be waiting for that.
            _ = self.to_server.try_send(response(id, &answer));
        } else if let Some(sender) =
            id.get().trim_matches('"').parse().ok().and_then(|id| self.forget(id))
        {
            _ = sender.send(message.into_answer());
        }
    }

    fn forget(&self, id: u64) -> Option<oneshot::Sender<Answer>> {
        self.waiting().as_mut()?.answers.remove(&id)
    }

    /// Fails every request that waits, and has the process ended.
    fn close(&self) {
        *self.waiting() = None;
        self.stop.notify_one();
    }

    fn waiting(&self) -> MutexGuard<'_, Option<Waiting>> {
        self.waiting.lock().expect("nothing panics while it holds the lock")
    }

    fn log(&self, text: &str) {
        let text = text[..text.floor_char_boundary(LOG_BYTES)].trim_end();
        if !text.is_empty() {
            (self.say)(&format!("server {}: {text}", self.process_id));
        }
    }
}

impl Drop for Outstanding<'_> {
    fn drop(&mut self) {
        if self.link.forget(self.id).is_some() && self.method.starts_with("tools/") {
            tokio::spawn(self.link.clone().cancel(self.id));
        }
    }
}

async fn write(mut input: pipe::Sender, mut queue: mpsc::Receiver<String>) {
    while let Some(message) = queue.recv().await {
        if input.write_all((message + "\n").as_bytes()).await.is_err() {
            return;
        }
    }
}

/// `params` with what the stateless revision wants in every request's `_meta`.
fn with_revision(params: &str) -> serde_json::Result<String> {
    let mut params: BTreeMap<String, Box<RawValue>> = serde_json::from_str(params)?;
    let given = params.get("_meta").map_or("{}", |meta| meta.get());
    let mut meta: BTreeMap<String, Value> = serde_json::from_str(given)?;
    for (key, value) in [
        ("protocolVersion", STATELESS_REVISION.into()),
        ("clientCapabilities", json!({})),
        ("clientInfo", implementation()),
    ] {
        meta.insert(format!("io.modelcontextprotocol/{key}"), value);
    }
    params.insert("_meta".into(), to_raw_value(&meta)?);
    serde_json::to_string(&params)
}

/// How the front names itself, to either side.
pub(crate) fn implementation() -> Value {
    json!({ "name": "anchorite-front", "version": env!("CARGO_PKG_VERSION") })
}
