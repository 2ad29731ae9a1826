//! The console for a team: the same page over HTTPS, for people who sign in.
//!
//! Each browser's session is a [`Console`] of its own, with its own key, certificate and connection to the
//! VM. So the VM rules on what each person sees and does, and sessions share nothing that it has told them.

mod cookies;
mod lookout;
mod sessions;
mod site;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anchorite_client::login::{Attempt, SignIn};
use anchorite_client::{Endpoint, Error, Principal, accept};
use anchorite_mcp::Fault;
use anchorite_tls::HttpIo;
use hyper::body::Incoming;
use hyper::header::{HOST, HeaderValue, LOCATION, SET_COOKIE, STRICT_TRANSPORT_SECURITY};
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};

use self::cookies::Token;
pub use self::lookout::Lookout;
use self::sessions::{ATTEMPT_TIME, Session, Sessions};
pub use self::site::Site;
use crate::server::{self, Question, Response};
use crate::{Console, now};

const HEADER_BYTES: usize = 32 << 10;
/// How long a connection takes new requests. The rest of its time is for answering the last.
const KEEP_ALIVE: Duration = Duration::from_secs(30);
/// How often sessions that have lapsed are dropped, with their keys.
const SWEEP: Duration = Duration::from_secs(5);

pub struct Team {
    site: Site,
    endpoint: Endpoint,
    sign_in: SignIn,
    sessions: Mutex<Sessions>,
}

impl Team {
    /// Fails unless the broker offers a sign-in, so that the first visitor is not the one to find out.
    pub async fn new(site: Site, endpoint: Endpoint, sign_in: SignIn) -> Result<Self, Error> {
        sign_in.begin(&site.redirect_uri()).await?;
        Ok(Self { site, endpoint, sign_in, sessions: Mutex::default() })
    }

    /// `warn` is told when the lookout or its webhook fails.
    pub async fn serve(
        self,
        listener: TcpListener,
        lookout: Option<Lookout>,
        warn: fn(String),
    ) -> Infallible {
        let team = Arc::new(self);
        let announcing = async {
            match lookout {
                Some(lookout) => lookout.announce(&team.site.url(), warn).await,
                None => std::future::pending().await,
            }
        };
        let sweeping = async {
            loop {
                tokio::time::sleep(SWEEP).await;
                team.sessions().sweep();
            }
        };
        tokio::select! {
            never = accept::serve(listener, |stream| team.clone().connection(stream)) => never,
            never = announcing => never,
            never = sweeping => never,
        }
    }

    async fn connection(self: Arc<Self>, stream: TcpStream) -> std::io::Result<()> {
        let peer = stream.peer_addr()?.ip();
        let stream = self.site.acceptor.accept(stream).await?;
        let team = &*self;
        let service = service_fn(|request| async move {
            let mut response = team.answer(peer, request).await.unwrap_or_else(server::refuse);
            let a_year = HeaderValue::from_static("max-age=31536000");
            response.headers_mut().insert(STRICT_TRANSPORT_SECURITY, a_year);
            Ok::<_, Infallible>(response)
        });
        let mut serving = std::pin::pin!(
            (hyper::server::conn::http1::Builder::new().max_buf_size(HEADER_BYTES))
                .header_read_timeout(None)
                .serve_connection(HttpIo(stream), service)
        );
        if tokio::time::timeout(KEEP_ALIVE, &mut serving).await.is_err() {
            serving.as_mut().graceful_shutdown();
            _ = serving.await;
        }
        Ok(())
    }

    async fn answer(&self, peer: IpAddr, request: Request<Incoming>) -> Result<Response, Fault> {
        if !request.headers().get(HOST).is_some_and(|host| self.site.is_host(host)) {
            return Err(Fault::http(421, format!("this console is at {}", self.site.url())));
        }
        match (request.method(), request.uri().path()) {
            (&Method::GET, "/login") => self.begin(peer).await,
            (&Method::GET, site::CALLBACK) => self.finish(&request).await,
            (&Method::POST, "/logout") => self.sign_out(&request),
            (&Method::POST, "/ask") => self.ask(request).await,
            // The page's files hold nothing of the VM's.
            (method, path) => server::file(method, path)
                .ok_or_else(|| Fault::http(404, format!("the console is at {}", self.site.url()))),
        }
    }

    /// Sends the browser to the provider, with a cookie that ties the attempt to that browser.
    async fn begin(&self, peer: IpAddr) -> Result<Response, Fault> {
        let token = Token::new()?;
        let mut response = match self.sign_in.begin(&self.site.redirect_uri()).await {
            Ok(attempt) => {
                let response = redirect(attempt.url())?;
                self.sessions().await_browser(&token, peer, attempt);
                response
            }
            Err(error) => {
                self.sessions().explain(&token, error.to_string());
                redirect("/")?
            }
        };
        response.headers_mut().append(SET_COOKIE, cookies::ATTEMPT.set(&token, ATTEMPT_TIME));
        Ok(response)
    }

    /// Takes the browser back from the provider. Whatever comes of it, the page then says so.
    async fn finish(&self, request: &Request<Incoming>) -> Result<Response, Fault> {
        let mut response = redirect("/")?;
        let query = request.uri().query().unwrap_or_default();
        let Some(attempted) = cookies::ATTEMPT.get(request.headers()) else { return Ok(response) };
        let Some(attempt) = self.sessions().take_attempt(&attempted, query) else {
            return Ok(response);
        };
        let token = Token::new()?;
        match self.open_session(&token, attempt, query).await {
            Ok(lasts) => {
                response.headers_mut().append(SET_COOKIE, cookies::SESSION.set(&token, lasts));
                response.headers_mut().append(SET_COOKIE, cookies::ATTEMPT.clear());
            }
            Err(error) => self.sessions().explain(&attempted, error.to_string()),
        }
        Ok(response)
    }

    /// Returns how long the session may last.
    async fn open_session(
        &self,
        token: &Token,
        attempt: Attempt,
        query: &str,
    ) -> Result<Duration, Error> {
        let login = attempt.finish(query).await?;
        let certificate = &login.certificate.statement;
        let (person, expires) = (certificate.person.name.clone(), certificate.expires);
        let principal = Principal::connect(&self.endpoint, login).await?;
        let console = Console::new(principal, self.endpoint.clone()).await?;
        self.sessions().open(token, Session::new(person, expires, console))?;
        Ok(Duration::from_millis(expires.saturating_sub(now())))
    }

    fn sign_out(&self, request: &Request<Incoming>) -> Result<Response, Fault> {
        server::require_origin(request, self.site.origin.as_bytes())?;
        if let Some(token) = cookies::SESSION.get(request.headers()) {
            self.sessions().close(&token);
        }
        let mut response = server::json(&Value::Null);
        response.headers_mut().append(SET_COOKIE, cookies::SESSION.clear());
        Ok(response)
    }

    async fn ask(&self, request: Request<Incoming>) -> Result<Response, Fault> {
        server::require_origin(&request, self.site.origin.as_bytes())?;
        let headers = request.headers().clone();
        self.sessions().find(&headers)?.wake();
        let question = server::read(request).await?;
        // The VM judges an act itself, but what was held for a person is theirs only while it knows them.
        if question.is_answered_from_the_board() {
            let session = self.sessions().find(&headers)?;
            let is_current = session.becomes_current().await;
            self.sessions().find(&headers)?;
            is_current?;
        }
        // The session may have ended while the question was on its way.
        let session = self.sessions().find(&headers)?;
        let is_state = matches!(question, Question::State(_));
        let mut answer = server::ask(&session.console, question).await?;
        if is_state {
            answer["person"] = session.person.as_str().into();
        }
        Ok(server::json(&answer))
    }

    fn sessions(&self) -> MutexGuard<'_, Sessions> {
        self.sessions.lock().expect("nothing panics while it holds the sessions")
    }
}

fn redirect(to: &str) -> Result<Response, Fault> {
    let to = to.try_into().map_err(|_| Fault::http(502, "the provider's address is not valid"))?;
    let mut response = server::respond("text/plain", "");
    *response.status_mut() = StatusCode::SEE_OTHER;
    response.headers_mut().insert(LOCATION, to);
    Ok(response)
}
