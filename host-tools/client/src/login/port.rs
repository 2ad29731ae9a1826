//! Asks the broker's HTTPS port, which is known by the pinned key and by no authority.

use std::time::Duration;

use anchorite_tls::HttpIo;
use anchorite_wire::fixed::Digest;
use anchorite_wire::keys::Signed;
use anchorite_wire::person::Certificate;
use anchorite_wire::text::quoted;
use bytes::Bytes;
use http_body_util::{BodyExt as _, Limited};
use hyper::client::conn::http1;
use hyper::{HeaderMap, Method, StatusCode};
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;

use super::SignIn;
use super::messages::{Offer, PATH, Redemption};
use crate::Error;
use crate::channel::{address, request};

/// The broker asks its provider up to three questions meanwhile.
const PATIENCE: Duration = Duration::from_secs(60);
const REPLY_BYTES: usize = 64 << 10;

impl SignIn {
    /// The pinned broker's offer for this instance.
    pub(super) async fn offer(&self) -> Result<Offer, Error> {
        let (signed, tls_key): (Signed<Offer>, _) = self.ask(None, Bytes::new()).await?;
        let is_ours = |offer: &&Offer| {
            offer.tls_key == tls_key
                && self.instance.as_ref().is_none_or(|it| *it == offer.instance)
        };
        let offer = signed.by(&self.broker).filter(is_ours).cloned();
        offer.ok_or_else(|| Error::Refused(format!("{} is not the pinned broker", self.url)))
    }

    /// Sends the code only to a port that the broker has just vouched for.
    pub(super) async fn redeem(&self, it: &Redemption) -> Result<Signed<Certificate>, Error> {
        let body = serde_json::to_vec(it).expect("it holds only text");
        let tls_key = self.offer().await?.tls_key;
        Ok(self.ask(Some(tls_key), body.into()).await?.0)
    }

    /// Posts to the server that has `tls_key`, or with none gets from any. Also returns the key that it had.
    async fn ask<T: DeserializeOwned>(
        &self,
        tls_key: Option<Digest>,
        body: Bytes,
    ) -> Result<(T, Digest), Error> {
        let address = address(&self.url)?;
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(self.instance.iter().map(|it| ("instance", it)))
            .finish();
        let ask = async {
            let (stream, session) =
                anchorite_tls::connect(TcpStream::connect(address).await?).await?;
            if tls_key.is_some_and(|key| key != session.tls_key) {
                return Err("another server has taken its place".into());
            }
            let (mut sender, connection) = http1::handshake(HttpIo(stream)).await?;
            tokio::spawn(connection);
            let method = if tls_key.is_some() { Method::POST } else { Method::GET };
            let request =
                request(method, format!("{PATH}?{query}").parse()?, HeaderMap::new(), body);
            let (head, body) = sender.send_request(request).await?.into_parts();
            let body = Limited::new(body, REPLY_BYTES).collect().await?.to_bytes();
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>((head.status, body, session.tls_key))
        };
        let unreachable = |cause: &dyn std::fmt::Display| {
            let help = "give the address of the broker's --https";
            let url = &self.url;
            Error::Unreachable(format!("cannot reach the broker at {url}: {cause}\n  help: {help}"))
        };
        let asked = tokio::time::timeout(PATIENCE, ask).await.map_err(|late| unreachable(&late))?;
        let (status, body, shown) = asked.map_err(|error| unreachable(&error))?;
        if status != StatusCode::OK {
            let body: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
            let reason = body["error"].as_str().unwrap_or(status.as_str());
            // Nothing vouches for a refusal of the first request, so its words are marked as another's.
            let reason = match tls_key {
                Some(_) => reason.into(),
                None => format!("{} says {reason:?}", quoted(&self.url)),
            };
            let kind = if status.is_server_error() { Error::Unreachable } else { Error::Refused };
            return Err(kind(format!("cannot sign in: {reason}")));
        }
        let reply = serde_json::from_slice(&body).map_err(|_| unreachable(&"it is no broker"))?;
        Ok((reply, shown))
    }
}
