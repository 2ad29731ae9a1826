//! Takes a cleared request from the engine, gets its credential, and sends it to its kind of server.

use std::rc::Rc;

use anchorite_dispatch::engine::{Outside, Relay};
use anchorite_dispatch::gate::{Cleared, Delivery};
use anchorite_dispatch::memory::{ExchangeMemory, MemoryPool};
use anchorite_dispatch::rules::Rules;
use anchorite_egress::Client;
use anchorite_machine::{Runtime, Task, timeout};
use anchorite_screen::Scrubber;
use anchorite_wire::policy::Service;

use super::error::{DeliveryError, Obstacle};
use super::outbound::{OutboundRequest, SentSecret, time_limit};
use super::reply_memory::CallersMemory;
use super::sessions::UpstreamSessions;
use super::{api, completion, upstream};
use crate::memory::VAULT_CONNECTIONS;
use crate::secrets::Secrets;

/// The shortest secret. A shorter one would be found in honest replies, and its removal would damage them.
const SECRET_BYTES: usize = 8;

/// All the servers that the policy declares.
pub(crate) struct Destinations {
    runtime: Rc<dyn Runtime>,
    rules: Rc<Rules>,
    client: Rc<Client>,
    secrets: Secrets,
    sessions: UpstreamSessions,
    /// Each request in flight holds one unit. The pool is shared out by cell, so no cell takes them all.
    in_flight: Rc<MemoryPool>,
}

impl Destinations {
    pub(crate) fn new(
        runtime: Rc<dyn Runtime>,
        rules: Rc<Rules>,
        client: Rc<Client>,
        connections: usize,
        secrets: Secrets,
    ) -> Self {
        let in_flight = MemoryPool::new(connections.saturating_sub(VAULT_CONNECTIONS));
        Self { runtime, rules, client, secrets, sessions: UpstreamSessions::default(), in_flight }
    }

    async fn deliver(
        &self,
        cleared: &Cleared,
        relay: Option<&Relay>,
        memory: &Rc<ExchangeMemory>,
    ) -> Result<Delivery, DeliveryError> {
        let name = &cleared.effect().target;
        let server = self.rules.server(name).ok_or_else(|| Obstacle::NoUrl(name.clone()))?;
        let slot = self.in_flight.take(cleared.cell(), 1);
        let _slot =
            timeout(&*self.runtime, time_limit(server), slot).await.ok_or(Obstacle::Busy)?;

        let login = server.route.login.as_ref();
        let value = match login {
            Some(login) => Some(self.secret(&login.secret).await?),
            None => None,
        };
        let secret = login.zip(value.as_deref()).map(|(login, value)| SentSecret { login, value });
        let secret_header = secret.and_then(|secret| secret.login.header_with(secret.value));
        let mut headers =
            Vec::from_iter(server.route.headers.iter().map(|(name, value)| (&**name, &**value)));
        headers.extend(secret_header.as_ref().map(|(name, value)| (*name, value.as_str())));

        let request = OutboundRequest {
            runtime: &*self.runtime,
            rules: &self.rules,
            client: &self.client.drawing_on(CallersMemory::new(memory.clone())),
            model_bytes: memory.model_bytes,
            cleared,
            server,
            headers,
            secret,
            scrubber: secret.map(|secret| Scrubber::new(secret.value.as_bytes())),
        };
        match &server.route.service {
            Service::Api(_) | Service::Sink(_) => api::send(&request).await,
            Service::Upstream(pinned) => {
                upstream::call(&request, pinned, &self.sessions, &self.in_flight).await
            }
            Service::Model(model) => completion::complete(&request, model, relay).await,
        }
    }

    async fn secret(&self, name: &str) -> Result<String, Obstacle> {
        let secret = self.secrets.get(name).await.map_err(Obstacle::NoSecret)?;
        let usable = |text: &&str| text.len() >= SECRET_BYTES && !text.contains(char::is_control);
        let text = str::from_utf8(secret.0.trim_ascii()).ok().filter(usable);
        text.map(String::from)
            .ok_or_else(|| Obstacle::UnusableSecret { name: name.into(), least: SECRET_BYTES })
    }
}

impl Outside for Destinations {
    fn send<'a>(
        &'a self,
        cleared: &'a Cleared,
        relay: Option<&'a Relay>,
        memory: &'a Rc<ExchangeMemory>,
    ) -> Task<'a, Delivery> {
        Box::pin(async move {
            self.deliver(cleared, relay, memory).await.unwrap_or_else(DeliveryError::into_delivery)
        })
    }

    fn keep_cells(&self, is_live: &dyn Fn(anchorite_wire::fixed::Id) -> bool) {
        self.sessions.keep_cells(is_live);
    }
}
