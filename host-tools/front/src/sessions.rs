//! The open sessions, and which of them has which process.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt as _;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anchorite_machine::system;
use anchorite_wire::fixed::Hex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::child::GRACE;
use crate::message::Answer;
use crate::server::{START_SECONDS, Server};
use crate::{Error, Program, Say};

/// The most sessions. Past it, the one that was used longest ago is closed.
const SESSIONS: usize = 1024;
/// The most pages in a list of tools.
const PAGES: usize = 64;
/// How long a request waits while every process is busy.
const BUSY_TIME: Duration = Duration::from_secs(20);
/// How often it looks for one that has become idle.
const BUSY_POLL: Duration = Duration::from_millis(50);

/// How much of this machine the server may take.
pub struct Limits {
    /// The most processes at once.
    pub processes: u32,
    /// How long an unused session is kept.
    pub idle: Duration,
    /// Whether all clients have one session, which never ends.
    pub is_shared: bool,
}

/// Every session with one server.
pub struct Sessions {
    program: Program,
    limits: Limits,
    open: Mutex<Table>,
    /// A process holds one of these until it has been reaped.
    places: Arc<Semaphore>,
    /// The id that every client gets, if they share.
    shared: Option<String>,
    say: Say,
}

type Table = HashMap<String, Session>;

struct Session {
    /// It starts with the first request, and again after a crash or after it gave up its place.
    server: Option<Arc<Server>>,
    /// It lasts as long as the session, and as any process that was given it.
    folder: Option<Arc<TempDir>>,
    /// Until a tool is called, the process and the folder hold nothing of a cell's.
    has_called: bool,
    used: Instant,
}

impl Sessions {
    /// No process starts before a request needs one.
    pub fn new(program: Program, limits: Limits, say: Say) -> Result<Arc<Self>, Error> {
        let places = Arc::new(Semaphore::new(limits.processes as usize));
        let shared = limits.is_shared.then(new_id).transpose()?;
        Ok(Arc::new(Self { program, limits, open: Mutex::default(), places, shared, say }))
    }

    /// The names of the server's tools. The process that lists them stays, for the first cell.
    pub async fn tool_names(&self) -> Result<BTreeSet<String>, Error> {
        let id = self.begin()?;
        let mut names = BTreeSet::new();
        let mut params = json!({});
        for _ in 0..PAGES {
            let asked = params.to_string();
            // The handshake has a limit of its own, which comes first.
            let limit = Duration::from_secs(2 * START_SECONDS);
            let page = timeout(limit, self.request(&id, "tools/list", &asked)).await;
            let page =
                page.map_err(|_| Error::Silent(limit.as_secs()))??.map_err(Error::NoTools)?;
            let page: Value = serde_json::from_str(&page).unwrap_or_default();
            let tools = page["tools"].as_array().ok_or(Error::NoTools("it sent no list".into()))?;
            names.extend(tools.iter().filter_map(|tool| Some(tool["name"].as_str()?.to_owned())));
            match page["nextCursor"].as_str() {
                None | Some("") => break,
                Some(cursor) => params = json!({ "cursor": cursor }),
            }
        }
        Ok(names)
    }

    /// Closes every session, and waits until their processes and folders have gone.
    pub async fn end_all(&self) {
        let open = std::mem::take(&mut *self.table());
        // A request that is under way would keep its process.
        open.values().flat_map(|session| &session.server).for_each(|server| server.stop());
        drop(open);
        _ = timeout(3 * GRACE, self.places.acquire_many(self.limits.processes)).await;
        self.places.close();
    }

    /// Opens a session, and returns its id.
    pub(crate) fn begin(&self) -> Result<String, Error> {
        let id = self.shared.clone().map_or_else(new_id, Ok)?;
        let mut open = self.table();
        if open.len() >= SESSIONS {
            let idle = open.iter().filter(|(_, session)| !session.is_busy());
            let oldest = idle.min_by_key(|(_, session)| session.worth()).map(|(id, _)| id.clone());
            open.remove(&oldest.ok_or(Error::Busy(self.limits.processes))?);
        }
        let new = Session { server: None, folder: None, has_called: false, used: Instant::now() };
        open.entry(id.clone()).or_insert(new);
        Ok(id)
    }

    /// Notes that the session is in use.
    pub(crate) fn touch(&self, id: &str) -> Result<(), Error> {
        self.table().get_mut(id).ok_or(Error::NoSession)?.used = Instant::now();
        Ok(())
    }

    pub(crate) fn end(&self, id: &str) {
        if self.shared.is_none() {
            self.table().remove(id);
        }
    }

    /// Closes sessions as they pass the idle time.
    pub(crate) async fn expire(&self) -> Infallible {
        let Limits { idle, is_shared, .. } = self.limits;
        loop {
            tokio::time::sleep((idle / 4).clamp(BUSY_POLL, BUSY_TIME)).await;
            self.table().retain(|_, it| is_shared || it.is_busy() || it.used.elapsed() < idle);
        }
    }

    /// Has the session's own process answer a request. It is sent once, even if that process dies.
    pub(crate) async fn request(
        &self,
        id: &str,
        method: &str,
        params: &str,
    ) -> Result<Answer, Error> {
        let server = self.server_for(id, method == "tools/call").await?;
        let answer = server.request(method, params).await;
        _ = self.touch(id);
        answer
    }

    async fn server_for(&self, id: &str, is_call: bool) -> Result<Arc<Server>, Error> {
        let began = Instant::now();
        let mut place = None;
        while began.elapsed() < BUSY_TIME {
            if let Some(server) = self.find_or_start(id, is_call, place.take())? {
                return Ok(server);
            }
            let wait = if self.free_a_place() { 3 * GRACE } else { BUSY_POLL };
            place =
                timeout(wait, self.places.clone().acquire_owned()).await.ok().and_then(Result::ok);
        }
        Err(Error::Busy(self.limits.processes))
    }

    /// The session's process, unless it needs a new one and there is no place for that.
    fn find_or_start(
        &self,
        id: &str,
        is_call: bool,
        place: Option<OwnedSemaphorePermit>,
    ) -> Result<Option<Arc<Server>>, Error> {
        let mut open = self.table();
        for session in open.values_mut() {
            session.server.take_if(|server| !server.is_running());
        }
        // A process that has only listed tools can pass to a new session, which then need not wait.
        let is_new = open.get(id).is_some_and(|it| it.server.is_none() && !it.has_called);
        let spare = open.values_mut().find(|it| is_new && it.is_idle() && !it.has_called);
        let spare = spare.map(|spare| (spare.server.take(), spare.folder.take()));

        let session = open.get_mut(id).ok_or(Error::NoSession)?;
        if let Some(spare) = spare {
            (session.server, session.folder) = spare;
        } else if session.server.is_none() {
            let Some(place) = place.or_else(|| self.places.clone().try_acquire_owned().ok()) else {
                return Ok(None);
            };
            let folder = session.folder.clone().map_or_else(new_folder, Ok)?;
            let command = self.program.command(folder.path());
            session.server =
                Some(Server::start(command, (folder.clone(), place), self.say)?.into());
            session.folder = Some(folder);
        }
        session.has_called |= is_call;
        Ok(session.server.clone())
    }

    /// Ends the idle process that will be missed least, if there is one. Its session stays open.
    fn free_a_place(&self) -> bool {
        let mut open = self.table();
        let idle = open.values_mut().filter(|session| session.is_idle());
        let server = idle.min_by_key(|session| session.worth()).and_then(|it| it.server.take());
        server
            .inspect(|it| it.say("it is ended to make room, since --processes are running"))
            .is_some()
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.open.lock().expect("nothing panics while it holds the lock")
    }
}

impl Session {
    /// Each request holds the server while it waits for an answer.
    fn is_busy(&self) -> bool {
        self.server.as_ref().is_some_and(|server| Arc::strong_count(server) > 1)
    }

    fn is_idle(&self) -> bool {
        self.server.is_some() && !self.is_busy()
    }

    /// Orders sessions by how much would be lost with them.
    fn worth(&self) -> (bool, Instant) {
        (self.has_called, self.used)
    }
}

fn new_id() -> std::io::Result<String> {
    Ok(Hex(system::random::<16>()?).to_string())
}

fn new_folder() -> std::io::Result<Arc<TempDir>> {
    let mut folder = tempfile::Builder::new();
    folder.prefix("anchorite-front-").permissions(Permissions::from_mode(0o700));
    Ok(folder.tempdir()?.into())
}
