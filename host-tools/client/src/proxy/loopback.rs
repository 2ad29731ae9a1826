//! A server on loopback HTTP. Its paths start with a token, so other users of the machine cannot use it.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anchorite_mcp::Fault;
use anchorite_tls::HttpIo;
use anchorite_wire::keys::same_secret;
use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{ALLOW, CONTENT_TYPE, HOST, HeaderValue, ORIGIN};
use hyper::{Request, Response, StatusCode, Uri};
use tokio::net::{TcpListener, TcpStream};

use crate::Error;

/// How long a connection may stay without showing the token.
const TOKEN_TIME_LIMIT: Duration = Duration::from_secs(10);

/// A listener, and the token that its requests must show.
pub struct Loopback {
    listener: TcpListener,
    address: SocketAddr,
    /// A slash and the token.
    prefix: String,
}

impl Loopback {
    /// Listens at `address`, which must be a loopback one.
    pub async fn bind(address: SocketAddr) -> Result<Self, Error> {
        if !address.ip().is_loopback() {
            return Err(Error::BadInput(format!(
                "{address} is not a loopback address, and this command serves plain HTTP"
            )));
        }
        let taken = |error| Error::BadInput(format!("cannot listen on {address}: {error}"));
        let listener = TcpListener::bind(address).await.map_err(taken)?;
        #[cfg(target_os = "linux")]
        allow_a_crowd(&listener);
        let address = listener.local_addr().map_err(taken)?;
        Ok(Self { listener, address, prefix: format!("/{}", crate::random::<16>()?) })
    }

    /// The server's base URL. It ends with the token, which is new at each launch.
    pub fn url(&self) -> String {
        format!("http://{}{}", self.address, self.prefix)
    }

    /// `answer` gets each request that has the token and comes from this machine, with the path after the token.
    pub async fn serve<A, F, B>(self, answer: A) -> Infallible
    where
        A: Fn(String, Request<Incoming>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Response<B>, Fault>> + Send + 'static,
        B: Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>>
            + Send
            + 'static,
    {
        let server = Arc::new(self);
        let answer = Arc::new(answer);
        loop {
            match server.listener.accept().await {
                Ok((stream, _)) => {
                    let server = server.clone();
                    let answer = answer.clone();
                    tokio::spawn(async move { server.connection(stream, &*answer).await });
                }
                // A lack of descriptors ends by itself, as connections without the token time out.
                Err(_) => tokio::time::sleep(TOKEN_TIME_LIMIT / 100).await,
            }
        }
    }

    async fn connection<F, B>(
        &self,
        stream: TcpStream,
        answer: &impl Fn(String, Request<Incoming>) -> F,
    ) where
        F: Future<Output = Result<Response<B>, Fault>>,
        B: Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + 'static,
    {
        _ = stream.set_nodelay(true);
        let known = AtomicBool::new(false);
        let service = hyper::service::service_fn(|request| {
            let answering = self.admit(&request).map(|path| {
                known.store(true, Ordering::Relaxed);
                answer(path, request)
            });
            async {
                Ok::<_, Infallible>(match async { answering?.await }.await {
                    Ok(response) => response.map(Either::Left),
                    Err(fault) => refuse(&fault).map(Either::Right),
                })
            }
        });
        let stream = HttpIo(tokio::io::BufReader::with_capacity(64 << 10, stream));
        let mut serving = hyper::server::conn::http1::Builder::new()
            .header_read_timeout(None)
            .serve_connection(stream, service);
        if tokio::time::timeout(TOKEN_TIME_LIMIT, &mut serving).await.is_err()
            && known.load(Ordering::Relaxed)
        {
            _ = serving.await;
        }
    }

    fn admit(&self, request: &Request<Incoming>) -> Result<String, Fault> {
        // A web page can reach loopback under a name of its own, by rebinding that name.
        if !request.headers().get(HOST).is_some_and(is_loopback)
            || !request.headers().get(ORIGIN).is_none_or(is_loopback)
        {
            return Err(Fault::http(403, "Host and Origin must be this machine"));
        }
        match request.uri().path().split_at_checked(self.prefix.len()) {
            Some((shown, rest))
                if same_secret(shown.as_bytes(), self.prefix.as_bytes())
                    && (rest.is_empty() || rest.starts_with('/')) =>
            {
                Ok(rest.into())
            }
            _ => Err(Fault::http(404, "use the URL that this command printed")),
        }
    }
}

/// Each request in flight takes two file descriptors, and a shell's usual limit is 1,024. If either step fails,
/// the old limit stays.
#[cfg(target_os = "linux")]
fn allow_a_crowd(listener: &TcpListener) {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    _ = rustix::net::listen(listener, 4096);
}

fn is_loopback(host_or_origin: &HeaderValue) -> bool {
    let uri = Uri::try_from(host_or_origin.as_bytes()).unwrap_or_default();
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn refuse(fault: &Fault) -> Response<Full<Bytes>> {
    refuse_with(fault.status, fault.to_json(None))
}

/// The response for an error of this server's own, whose body is `json`.
pub(super) fn refuse_with(status: u16, json: String) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(json));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(ALLOW, HeaderValue::from_static("POST"));
    // OpenAI's clients would otherwise repeat a request that may have taken effect.
    headers.insert("x-should-retry", HeaderValue::from_static("false"));
    response
}
