//! Who is signed in or signing in, for how long, and how many may be.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anchorite_client::login::Attempt;
use anchorite_client::{Error, accept};
use anchorite_mcp::Fault;
use anchorite_wire::Time;
use anchorite_wire::fixed::Digest;
use hyper::HeaderMap;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::cookies::{self, Token};
use crate::{Console, now};

/// How long a person has to sign in at their provider.
pub(super) const ATTEMPT_TIME: Duration = Duration::from_secs(600);
const ATTEMPTS: usize = 1024;
/// Each has a connection to the VM, and its own copy of what it shows.
const SESSIONS: usize = 32;
const SESSIONS_OF_A_PERSON: usize = 4;
/// A session ends when its page has been closed for this long.
const IDLE_TIME: Duration = Duration::from_secs(30 * 60);
/// A page that has asked nothing for this long is taken to be closed, and the VM is not asked for it.
const CLOSED_AFTER: Duration = Duration::from_secs(10);
/// How long a question waits for the VM's word. The page waits a little longer.
const CATCHING_UP: Duration = Duration::from_secs(2);
/// How many browsers can still be told why they are not signed in.
const EXPLANATIONS: usize = 256;

/// Each list has its oldest first, under the digests of tokens.
#[derive(Default)]
pub(super) struct Sessions {
    attempts: Vec<Awaited>,
    live: Vec<(Digest, Arc<Session>)>,
    explanations: VecDeque<(Digest, String)>,
}

struct Awaited {
    token: Digest,
    source: IpAddr,
    since: Instant,
    attempt: Attempt,
}

/// One browser's sign-in. Its key exists only here, and goes when this is dropped.
pub(super) struct Session {
    pub person: String,
    pub console: Arc<Console>,
    expires: Time,
    /// When its page last asked anything.
    asked: watch::Sender<Instant>,
    refreshing: JoinHandle<()>,
}

impl Sessions {
    /// When too many wait, the address that has begun the most loses its oldest.
    pub fn await_browser(&mut self, token: &Token, peer: IpAddr, attempt: Attempt) {
        if self.attempts.len() >= ATTEMPTS {
            let sources = Vec::from_iter(self.attempts.iter().map(|it| it.source));
            self.attempts.remove(accept::to_evict(&sources));
        }
        let (token, source) = (token.digest(), accept::source(peer));
        self.attempts.push(Awaited { token, source, since: Instant::now(), attempt });
    }

    /// The attempt that this browser began, if the query answers it. It is given once.
    pub fn take_attempt(&mut self, token: &Token, query: &str) -> Option<Attempt> {
        self.sweep();
        let token = token.digest();
        let is_it = |it: &Awaited| it.token == token && it.attempt.is_answered_by(query);
        Some(self.attempts.remove(self.attempts.iter().position(is_it)?).attempt)
    }

    /// Takes the place of the person's own oldest session, or of one whose page is closed, if it must.
    pub fn open(&mut self, token: &Token, session: Session) -> Result<(), Error> {
        self.sweep();
        let own = Vec::from_iter(self.live.iter().filter(|(_, it)| it.person == session.person));
        if own.len() >= SESSIONS_OF_A_PERSON {
            self.end(own[0].0, "You have since signed in on too many other browsers.".into());
        } else if self.live.len() >= SESSIONS {
            let closed = self.live.iter().filter(|(_, it)| it.idle() > CLOSED_AFTER);
            let (idlest, _) = closed.max_by_key(|(_, it)| it.idle()).ok_or_else(|| {
                Error::Refused(format!(
                    "this console has {SESSIONS} pages open, which is its limit\n  \
                     help: try again later, or use `anchorite login` and `anchorite approve`"
                ))
            })?;
            self.end(*idlest, "Your session made room for someone else's.".into());
        }
        self.live.push((token.digest(), Arc::new(session)));
        Ok(())
    }

    pub fn close(&mut self, token: &Token) {
        let token = token.digest();
        self.live.retain(|(it, _)| *it != token);
    }

    /// The session that a request's cookie names, or else why there is none.
    pub fn find(&mut self, headers: &HeaderMap) -> Result<Arc<Session>, Fault> {
        self.sweep();
        let [attempt, session] =
            [cookies::ATTEMPT, cookies::SESSION].map(|it| Some(it.get(headers)?.digest()));
        if let Some((_, live)) = self.live.iter().find(|(token, _)| Some(*token) == session) {
            return Ok(live.clone());
        }
        let mut explanations = self.explanations.iter().rev();
        let found = explanations.find(|(token, _)| [attempt, session].contains(&Some(*token)));
        Err(Fault::http(401, found.map_or("You are not signed in.", |(_, why)| why)))
    }

    /// Keeps the reason why this browser's sign-in failed, for its page.
    pub fn explain(&mut self, token: &Token, why: String) {
        self.end(token.digest(), why);
    }

    /// Drops whatever has lapsed.
    pub fn sweep(&mut self) {
        self.attempts.retain(|it| it.since.elapsed() < ATTEMPT_TIME);
        let lapsed = self.live.iter().filter_map(|(token, it)| Some((*token, it.why_it_ends()?)));
        for (token, why) in Vec::from_iter(lapsed) {
            self.end(token, why);
        }
    }

    fn end(&mut self, token: Digest, why: String) {
        self.live.retain(|(it, _)| *it != token);
        if self.explanations.len() >= EXPLANATIONS {
            self.explanations.pop_front();
        }
        self.explanations.push_back((token, why));
    }
}

impl Session {
    pub fn new(person: String, expires: Time, console: Console) -> Self {
        let console = Arc::new(console);
        let (asked, mut questions) = watch::channel(Instant::now());
        let refreshed = console.clone();
        let refreshing = tokio::spawn(async move {
            while questions.wait_for(|asked| asked.elapsed() < CLOSED_AFTER).await.is_ok() {
                refreshed.keep_up().await;
            }
        });
        Self { person, console, expires, asked, refreshing }
    }

    /// Notes that its page is open.
    pub fn wake(&self) {
        self.asked.send_replace(Instant::now());
    }

    /// Waits a moment, if need be, for the VM to have answered this person lately.
    pub async fn becomes_current(&self) -> Result<(), Fault> {
        let started = Instant::now();
        loop {
            let Some(silence) = self.console.board().silence() else { return Ok(()) };
            if started.elapsed() > CATCHING_UP {
                return Err(Fault::http(503, silence));
            }
            tokio::time::sleep(CATCHING_UP / 40).await;
        }
    }

    fn idle(&self) -> Duration {
        self.asked.borrow().elapsed()
    }

    fn why_it_ends(&self) -> Option<String> {
        if now() >= self.expires {
            Some("Your sign-in has expired.".into())
        } else if self.idle() > IDLE_TIME {
            Some("Your session ended, since its page was closed for a long time.".into())
        } else {
            // The VM's help is for the command line.
            let refusal = self.console.board().refused.all()?;
            Some(refusal.lines().next().unwrap_or_default().into())
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.refreshing.abort();
    }
}
