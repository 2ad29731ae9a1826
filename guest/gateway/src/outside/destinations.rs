//! Takes a cleared request from the engine, gets its credential, and sends it to its kind of server.

use std::cell::Cell;
use std::rc::Rc;

use anchorite_audit::record::Outcome;
use anchorite_dispatch::engine::{Outside, Relay};
use anchorite_dispatch::gate::{Cleared, Delivery, ResultForm};
use anchorite_dispatch::memory::{ExchangeMemory, MemoryPool};
use anchorite_dispatch::refusal::Refusal;
use anchorite_dispatch::rules::{Rules, Server};
use anchorite_egress::Client;
use anchorite_machine::{Runtime, Task, timeout};
use anchorite_screen::Scrubber;
use anchorite_wire::effect::Answer;
use anchorite_wire::policy::{Login, Service};
use anchorite_wire::secrets::SECRET_BYTES;

use super::attested::AttestedServers;
use super::error::{DeliveryError, Obstacle};
use super::outbound::{OutboundRequest, SentSecret, time_limit};
use super::refused_token::{self, Remedy};
use super::reply_memory::CallersMemory;
use super::sessions::UpstreamSessions;
use super::{api, completion, upstream};
use crate::memory::VAULT_CONNECTIONS;
use crate::secrets::Secrets;

/// All the servers that the policy declares.
pub(crate) struct Destinations {
    runtime: Rc<dyn Runtime>,
    rules: Rc<Rules>,
    client: Rc<Client>,
    secrets: Secrets,
    attested: AttestedServers,
    sessions: UpstreamSessions,
    /// Each request in flight holds one unit. The pool is shared out by cell, so no cell takes them all.
    in_flight: Rc<MemoryPool>,
}

/// What every attempt at one request shares.
#[derive(Clone, Copy)]
struct Sending<'a> {
    /// It draws on the call's memory, and reaches an attested server only at its attested key.
    client: &'a Client,
    cleared: &'a Cleared,
    relay: Option<&'a Relay>,
    /// The most bytes of a model's reply.
    model_bytes: usize,
}

impl Destinations {
    pub(crate) fn new(
        runtime: Rc<dyn Runtime>,
        rules: Rc<Rules>,
        client: Rc<Client>,
        connections: usize,
        secrets: Secrets,
        attested: AttestedServers,
    ) -> Self {
        let in_flight = MemoryPool::new(connections.saturating_sub(VAULT_CONNECTIONS));
        Self {
            runtime,
            rules,
            client,
            secrets,
            attested,
            sessions: UpstreamSessions::default(),
            in_flight,
        }
    }

    /// Delivers a request. If its server has pins, the client can reach only the attested key.
    async fn deliver_pinned(
        &self,
        cleared: &Cleared,
        relay: Option<&Relay>,
        memory: &Rc<ExchangeMemory>,
    ) -> Delivery {
        let client = self.client.drawing_on(CallersMemory::new(memory.clone()));
        let mut may_try_again = true;
        loop {
            let key = match self.attested.cover(cleared).await {
                Ok(key) => key,
                Err(cause) => {
                    let server = cleared.effect().target.clone();
                    return DeliveryError::from(Obstacle::NotAttested { server, cause })
                        .into_delivery();
                }
            };
            let pinned = key.clone().map(|key| client.pinned_to(key));
            let client = pinned.as_ref().unwrap_or(&client);
            let delivered =
                self.deliver(Sending { client, cleared, relay, model_bytes: memory.model_bytes });
            let delivery = delivered.await.unwrap_or_else(DeliveryError::into_delivery);
            // A server that has restarted has a new key, for which it can show new evidence.
            let has_new_key = delivery.outcome == Outcome::NotSent
                && key.is_some_and(|key| key.met_another())
                && self.attested.would_renew(cleared);
            if !(has_new_key && std::mem::take(&mut may_try_again)) {
                return delivery;
            }
        }
    }

    async fn deliver(&self, sending: Sending<'_>) -> Result<Delivery, DeliveryError> {
        let cleared = sending.cleared;
        let name = &cleared.effect().target;
        let server = self.rules.server(name).ok_or_else(|| Obstacle::NoUrl(name.clone()))?;
        let slot = self.in_flight.take(cleared.cell(), 1);
        let _slot =
            timeout(&*self.runtime, time_limit(server), slot).await.ok_or(Obstacle::Busy)?;

        let secret = self.secret(name, server, None).await?;
        let (delivery, remedy) = self.attempt(sending, server, secret.as_deref()).await;
        if remedy == Remedy::None {
            return Ok(delivery);
        }
        Ok(match (remedy, self.secret(name, server, secret.as_deref()).await) {
            (Remedy::RenewAndRepeat, Ok(renewed)) => {
                let (repeated, _) = self.attempt(sending, server, renewed.as_deref()).await;
                // If the first attempt was answered, the log must not say that nothing left.
                let was_held_back = repeated.outcome == Outcome::NotSent;
                if was_held_back { failed_after(delivery, repeated.answer) } else { repeated }
            }
            (Remedy::RenewAndRepeat, Err(obstacle)) => {
                let reason = format!("\"{name}\" has refused its token, and {obstacle}");
                failed_after(delivery, Ok(Answer::Failed(reason)))
            }
            _ => delivery,
        })
    }

    /// Sends the request with this `value` of the server's secret. If that is an OAuth token, also judges it.
    async fn attempt(
        &self,
        Sending { client, cleared, relay, model_bytes }: Sending<'_>,
        server: &Server,
        value: Option<&str>,
    ) -> (Delivery, Remedy) {
        let login = server.route.login.as_ref();
        let oauth = login.and_then(|login| self.secrets.login(&login.secret));
        let secret = login.zip(value).map(|(login, value)| SentSecret {
            login,
            value,
            is_token: oauth.is_some(),
        });
        let secret_header = secret.and_then(|secret| secret.login.header_with(secret.value));
        let mut headers =
            Vec::from_iter(server.route.headers.iter().map(|(name, value)| (&**name, &**value)));
        headers.extend(secret_header.as_ref().map(|(name, value)| (*name, value.as_str())));

        let request = OutboundRequest {
            runtime: &*self.runtime,
            rules: &self.rules,
            client,
            model_bytes,
            cleared,
            server,
            headers,
            secret,
            scrubber: secret.map(|secret| Scrubber::new(secret.value.as_bytes())),
            was_unauthorized: Cell::new(false),
        };
        let delivered = match &server.route.service {
            Service::Api(_) | Service::Sink(_) => api::send(&request).await,
            Service::Upstream(pinned) => {
                upstream::call(&request, pinned, &self.sessions, &self.in_flight).await
            }
            Service::Model(model) => completion::complete(&request, model, relay).await,
        };
        let delivery = delivered.unwrap_or_else(DeliveryError::into_delivery);
        let remedy = match &oauth {
            Some(oauth) => Box::pin(refused_token::remedy(&request, oauth, &delivery)).await,
            None => Remedy::None,
        };
        (delivery, remedy)
    }

    /// The secret of the server called `server_name`, if it has one. It is not the token that was `refused`.
    async fn secret(
        &self,
        server_name: &str,
        server: &Server,
        refused: Option<&str>,
    ) -> Result<Option<String>, Obstacle> {
        let Some(Login { secret: name, .. }) = &server.route.login else { return Ok(None) };
        let secret = self.secrets.get(name, server_name, &server.route.endpoint, refused).await;
        let secret = secret.map_err(Obstacle::NoSecret)?;
        let usable = |text: &&str| text.len() >= SECRET_BYTES && !text.contains(char::is_control);
        let text = str::from_utf8(secret.0.trim_ascii()).ok().filter(usable);
        text.map(|text| Some(text.into()))
            .ok_or_else(|| Obstacle::UnusableSecret { name: name.into(), least: SECRET_BYTES })
    }
}

/// The outcome of a `refused` request, with another `answer` for the tool.
fn failed_after(refused: Delivery, answer: Result<Answer, Refusal>) -> Delivery {
    Delivery { answer, is_error: true, form: ResultForm::Text, ..refused }
}

impl Outside for Destinations {
    fn send<'a>(
        &'a self,
        cleared: &'a Cleared,
        relay: Option<&'a Relay>,
        memory: &'a Rc<ExchangeMemory>,
    ) -> Task<'a, Delivery> {
        Box::pin(self.deliver_pinned(cleared, relay, memory))
    }

    fn keep_cells(&self, is_live: &dyn Fn(anchorite_wire::fixed::Id) -> bool) {
        self.sessions.keep_cells(is_live);
    }
}
