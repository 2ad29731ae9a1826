//! Receives the browser on loopback when the provider sends it back, as RFC 8252 has it.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anchorite_tls::HttpIo;
use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::{Request, Response, StatusCode};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::{Attempt, CodeRequest, Login};
use crate::Error;

const PATH: &str = "/callback";
/// How long the browser gets to take the last page.
const FAREWELL: Duration = Duration::from_secs(1);

/// A listener for one sign-in.
pub struct Redirect {
    listener: TcpListener,
    address: SocketAddr,
    path: String,
}

/// A request's query, and the way to the page that answers it. Dropping that answers 404.
type Visit = (String, oneshot::Sender<String>);

impl Redirect {
    /// Port 0 takes any.
    pub async fn bind(port: u16) -> Result<Self, Error> {
        let taken = |error| Error::BadInput(format!("cannot listen on port {port}: {error}"));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(taken)?;
        Ok(Self { address: listener.local_addr().map_err(taken)?, listener, path: PATH.into() })
    }

    /// Takes the browser at this path, in place of that of a sign-in to Anchorite.
    pub fn at(self, path: String) -> Self {
        Self { path, ..self }
    }

    /// The redirect URI.
    pub fn uri(&self) -> String {
        format!("http://{}{}", self.address, self.path)
    }

    /// Waits for the attempt's browser, finishes the sign-in, and tells the browser how that went.
    pub async fn finish(self, attempt: Attempt) -> Result<Login, Error> {
        let request = attempt.request.clone();
        let page = |login: &Result<Login, Error>| match login {
            Ok(it) => {
                let name = &it.certificate.statement.person.name;
                format!("You are signed in to Anchorite as {name}. You can close this page.\n")
            }
            Err(error) => format!("You are not signed in to Anchorite.\n\n{error}\n"),
        };
        self.receive(&request, async |query| attempt.finish(query).await, page).await
    }

    /// Waits for the browser that answers `request`, gives its query to `finish`, and shows it the `text` for
    /// the outcome. Any other request changes nothing.
    pub async fn receive<T>(
        self,
        request: &CodeRequest,
        finish: impl AsyncFnOnce(&str) -> T,
        text: impl FnOnce(&T) -> String,
    ) -> T {
        let (visit, mut visits) = mpsc::channel::<Visit>(8);
        let mut connections = JoinSet::new();
        let (query, page) = loop {
            tokio::select! {
                accepted = self.listener.accept() => match accepted {
                    Ok((stream, _)) => _ = connections.spawn(serve(stream, self.path.clone(), visit.clone())),
                    Err(_) => tokio::time::sleep(FAREWELL).await,
                },
                Some((query, page)) = visits.recv() => if request.is_answered_by(&query) {
                    break (query, page);
                },
            }
        };
        drop(visits);
        let outcome = finish(&query).await;
        _ = page.send(text(&outcome));
        _ = tokio::time::timeout(FAREWELL, connections.join_all()).await;
        outcome
    }
}

async fn serve(stream: TcpStream, path: String, visit: mpsc::Sender<Visit>) {
    let service = hyper::service::service_fn(|request: Request<Incoming>| {
        let visit = visit.clone();
        let is_at_path = request.uri().path() == path;
        async move {
            let (page, text) = oneshot::channel();
            let query = request.uri().query().filter(|_| is_at_path);
            _ = visit.send((query.unwrap_or_default().into(), page)).await;
            Ok::<_, Infallible>(respond(text.await.ok()))
        }
    });
    _ = (hyper::server::conn::http1::Builder::new().header_read_timeout(None).keep_alive(false))
        .serve_connection(HttpIo(tokio::io::BufReader::new(stream)), service)
        .await;
}

/// The page is plain text, so nothing that a provider says can be markup.
fn respond(text: Option<String>) -> Response<Full<Bytes>> {
    let status = if text.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    let text =
        text.unwrap_or_else(|| "Open the address that the `anchorite` command printed.\n".into());
    let mut response = Response::new(Full::from(text));
    *response.status_mut() = status;
    response.headers_mut().extend([
        (CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8")),
        (X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        (CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    response
}
