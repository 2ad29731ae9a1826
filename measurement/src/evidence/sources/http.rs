//! Asks a vendor's service, within its rate limits.
//!
//! AMD answers a repeated request at most once in ten seconds, and both vendors answer 429 with a
//! `Retry-After`. So a process asks one question at a time, and shares each answer for that long.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Client, StatusCode, Url};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::error::{ErrorStatus, FetchError};

const ATTEMPTS: u32 = 3;
const REPEAT_AFTER: Duration = Duration::from_secs(10);
const MAX_PAUSE: Duration = Duration::from_secs(3600);
/// Google's firmware, which is the largest answer, has half of this.
const MAX_BYTES: usize = 4 << 20;

static HISTORY: Mutex<History> =
    Mutex::const_new(History { answers: BTreeMap::new(), pauses: BTreeMap::new() });

pub struct Service {
    pub base: String,
    client: Client,
    deadline: Instant,
}

pub struct HttpResponse {
    status: StatusCode,
    headers: HeaderMap,
    pub body: Vec<u8>,
}

struct History {
    /// By URL, with the time until which each stands.
    answers: BTreeMap<String, (Instant, Result<Arc<HttpResponse>, FetchError>)>,
    /// By service, the time before which it asked to be left alone.
    pauses: BTreeMap<String, Instant>,
}

impl Service {
    /// `variable` is the environment variable that can set `base`. `timeout` is for all requests together.
    pub fn new(
        base: String,
        variable: &'static str,
        timeout: Duration,
    ) -> Result<Self, FetchError> {
        let url = Url::parse(&base).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or_else(|| FetchError::BadUrl { variable, url: base.clone() })?;
        let mut client = anchorite_outbound::client();
        if url.scheme() == "http" {
            // Plain HTTP is for a service nearby, and works on a system that has no certificates.
            client = client.no_proxy().tls_certs_only([]);
        }
        let client = client
            .build()
            .map_err(|error| FetchError::NoClient { variable, cause: causes(&error) })?;
        Ok(Self { base, client, deadline: Instant::now() + timeout })
    }

    pub async fn get(&self, path: &str) -> Result<Arc<HttpResponse>, FetchError> {
        self.get_url(&format!("{}{path}", self.base)).await
    }

    pub async fn get_url(&self, url: &str) -> Result<Arc<HttpResponse>, FetchError> {
        let ask = async {
            let mut history = HISTORY.lock().await;
            history.answers.retain(|_, (until, _)| *until > Instant::now());
            if let Some((_, answer)) = history.answers.get(url) {
                return answer.clone();
            }
            let pause = history.pauses.entry(self.base.clone()).or_insert_with(Instant::now);
            let answer = self.persist(url, pause).await.map(Arc::new);
            if !answer.as_ref().is_err_and(FetchError::is_temporary) {
                history.answers.insert(url.into(), (Instant::now() + REPEAT_AFTER, answer.clone()));
            }
            answer
        };
        let late = || FetchError::TimedOut { service: self.base.clone() };
        timeout_at(self.deadline, ask).await.unwrap_or_else(|_| Err(late()))
    }

    /// Tries again while the service is busy and there is time.
    async fn persist(&self, url: &str, pause: &mut Instant) -> Result<HttpResponse, FetchError> {
        let mut last = None;
        for attempt in 0..ATTEMPTS {
            if *pause >= self.deadline {
                break;
            }
            sleep_until(*pause).await;
            let reply = self.once(url).await?;
            let status = reply.status;
            if status == StatusCode::OK {
                return Ok(reply);
            }
            let reason = reply.header("Error-Message").map(String::from);
            let answer = ErrorStatus { url: url.into(), status, reason };
            let usual = match status {
                StatusCode::TOO_MANY_REQUESTS => REPEAT_AFTER,
                _ if status.is_server_error() => Duration::from_millis(250) * 2_u32.pow(attempt),
                _ => return Err(FetchError::Refused(answer)),
            };
            last = Some(answer);
            *pause = Instant::now() + reply.retry_after().unwrap_or(usual).min(MAX_PAUSE);
        }
        let seconds = pause.saturating_duration_since(Instant::now()).as_secs_f32().ceil();
        Err(match last {
            Some(last) => FetchError::Busy { last, seconds },
            None => FetchError::Paused { service: self.base.clone(), seconds },
        })
    }

    async fn once(&self, url: &str) -> Result<HttpResponse, FetchError> {
        let lost = |error: reqwest::Error| FetchError::Unreachable {
            service: self.base.clone(),
            cause: causes(&error.without_url()),
        };
        let mut response = self.client.get(url).send().await.map_err(lost)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(lost)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_BYTES {
                return Err(FetchError::TooLarge { url: url.into(), limit: MAX_BYTES });
            }
        }
        Ok(HttpResponse { status: response.status(), headers: response.headers().clone(), body })
    }
}

impl HttpResponse {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The `Retry-After` header, which holds a number of seconds or a date.
    fn retry_after(&self) -> Option<Duration> {
        let text = self.header(RETRY_AFTER.as_str())?.trim();
        let until = |date: SystemTime| date.duration_since(SystemTime::now()).unwrap_or_default();
        text.parse()
            .ok()
            .map(Duration::from_secs)
            .or(httpdate::parse_http_date(text).ok().map(until))
    }
}

fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    Vec::from_iter(chain.map(ToString::to_string)).join(": ")
}
