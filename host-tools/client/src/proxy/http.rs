//! The proxy on loopback HTTP. Its path holds a token, so other users of the machine cannot use the cell.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anchorite_mcp::{BODY_BYTES, Fault, MIRROR_HEADERS, SESSION_HEADER};
use anchorite_tls::HttpIo;
use anchorite_wire::keys::same_secret;
use bytes::Bytes;
use http_body_util::{BodyExt as _, Either, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{ALLOW, CONTENT_TYPE, HOST, HeaderMap, HeaderName, HeaderValue, ORIGIN};
use hyper::{Method, Request, Response, StatusCode, Uri};
use tokio::net::{TcpListener, TcpStream};

use crate::{Agent, Error};

/// How long a connection may stay without showing the token.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct HttpProxy {
    agent: Agent,
    listener: TcpListener,
    address: SocketAddr,
    path: String,
}

impl HttpProxy {
    pub async fn bind(agent: Agent, address: SocketAddr) -> Result<Self, Error> {
        if !address.ip().is_loopback() {
            return Err(Error::BadInput(format!(
                "{address} is not a loopback address, and the proxy speaks plain HTTP"
            )));
        }
        let taken = |error| Error::BadInput(format!("cannot listen on {address}: {error}"));
        let listener = TcpListener::bind(address).await.map_err(taken)?;
        let (address, path) =
            (listener.local_addr().map_err(taken)?, format!("/{}/mcp", crate::random::<16>()?));
        Ok(Self { agent, listener, address, path })
    }

    pub fn url(&self) -> String {
        format!("http://{}{}", self.address, self.path)
    }

    pub async fn serve(self) -> Infallible {
        let proxy = Arc::new(self);
        loop {
            match proxy.listener.accept().await {
                Ok((stream, _)) => _ = tokio::spawn(proxy.clone().connection(stream)),
                // Running out of descriptors passes, as strangers time out.
                Err(_) => tokio::time::sleep(PATIENCE / 100).await,
            }
        }
    }

    async fn connection(self: Arc<Self>, stream: TcpStream) {
        _ = stream.set_nodelay(true);
        let known = AtomicBool::new(false);
        let service = hyper::service::service_fn(|request| async {
            Ok::<_, Infallible>(match self.forward(request, &known).await {
                Ok(response) => response.map(Either::Left),
                Err(fault) => refuse(&fault).map(Either::Right),
            })
        });
        let stream = HttpIo(tokio::io::BufReader::with_capacity(64 << 10, stream));
        let mut serving = hyper::server::conn::http1::Builder::new()
            .header_read_timeout(None)
            .serve_connection(stream, service);
        if tokio::time::timeout(PATIENCE, &mut serving).await.is_err()
            && known.load(Ordering::Relaxed)
        {
            _ = serving.await;
        }
    }

    async fn forward(
        &self,
        request: Request<Incoming>,
        known: &AtomicBool,
    ) -> Result<Response<Incoming>, Fault> {
        let (request, body) = request.into_parts();
        // A web page can reach loopback under a name of its own, by rebinding that name.
        if !request.headers.get(HOST).is_some_and(is_loopback)
            || !request.headers.get(ORIGIN).is_none_or(is_loopback)
        {
            return Err(Fault::http(403, "Host and Origin must be this machine"));
        }
        if !same_secret(request.uri.path().as_bytes(), self.path.as_bytes()) {
            return Err(Fault::http(404, "use the URL that `anchorite connect --listen` printed"));
        }
        known.store(true, Ordering::Relaxed);
        if request.method != Method::POST {
            return Err(Fault::http(405, "this path takes POST only"));
        }
        let body = Limited::new(body, BODY_BYTES)
            .collect()
            .await
            .map_err(|_| Fault::too_large())?
            .to_bytes();
        let names = MIRROR_HEADERS
            .into_iter()
            .chain([SESSION_HEADER, "accept"])
            .map(HeaderName::from_static);
        let headers: HeaderMap = names
            .filter_map(|name| Some((name.clone(), request.headers.get(name)?.clone())))
            .collect();
        Ok(self.agent.post(headers, body).await.map_err(|error| super::fault(&error))?.0)
    }
}

fn is_loopback(host_or_origin: &HeaderValue) -> bool {
    let uri = Uri::try_from(host_or_origin.as_bytes()).unwrap_or_default();
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn refuse(fault: &Fault) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(fault.to_json(None)));
    *response.status_mut() = StatusCode::from_u16(fault.status).unwrap_or(StatusCode::BAD_GATEWAY);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
    response
}
