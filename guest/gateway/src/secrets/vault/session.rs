//! Logs in to Vault with the broker's JWT, reads secrets, and renews the token and their leases.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anchorite_dispatch::engine::Journal;
use anchorite_egress::Client;
use anchorite_machine::{Machine, timeout};
use anchorite_wire::Time;
use anchorite_wire::policy::{Vault, VaultSecret};
use anchorite_wire::secrets::{Credential, Grant};
use serde_json::{Value, json};
use tokio::sync::{Mutex, Notify};

use super::api::{VaultError, VaultRequest, take_credential};
use super::cache::{CachedSecret, Renewable, Validity, VaultCache, VaultToken};

/// A secret with no lease is read again when it is this old, so that a rotation reaches the guest.
const UNLEASED_SECONDS: u64 = 30;
/// The least time between two tries to renew something, in milliseconds.
const RETRY_PAUSE: Time = 1000;

/// The guest's dealings with one Vault.
pub(crate) struct VaultSession {
    machine: Rc<dyn Machine>,
    vault: Vault,
    client: Rc<Client>,
    /// The source of the broker's time.
    journal: Rc<Journal>,
    /// The source of the broker's JWT.
    grant: Rc<RefCell<Grant>>,
    cache: RefCell<VaultCache>,
    /// Held during each exchange with Vault, so that concurrent calls share one login and one lease.
    exchange_lock: Mutex<()>,
    /// Tells the renewing task that the cache has something new.
    cache_filled: Notify,
}

impl VaultSession {
    pub(crate) fn new(
        machine: Rc<dyn Machine>,
        vault: Vault,
        client: Rc<Client>,
        journal: Rc<Journal>,
        grant: Rc<RefCell<Grant>>,
    ) -> Self {
        Self {
            machine,
            vault,
            client,
            journal,
            grant,
            cache: RefCell::default(),
            exchange_lock: Mutex::default(),
            cache_filled: Notify::new(),
        }
    }

    /// Where in Vault the policy puts the secret with this name.
    pub(crate) fn secret_named(&self, name: &str) -> Option<&VaultSecret> {
        self.vault.secrets.get(name)
    }

    /// Gets a secret from the cache, or else from Vault.
    pub(crate) async fn get(&self, secret: &VaultSecret) -> Result<Credential, VaultError> {
        let VaultSecret { path, field } = secret;
        if !self.is_cached(path) {
            let _lock = self.exchange_lock.lock().await;
            // The call that held the lock may have fetched the same path.
            if !self.is_cached(path) {
                self.fetch(path).await?;
            }
        }
        let cache = self.cache.borrow();
        let value = cache.secrets.get(path).and_then(|cached| cached.fields.get(field));
        value
            .cloned()
            .ok_or_else(|| VaultError::NoField { path: path.clone(), field: field.clone() })
    }

    /// Renews each thing when it is due. What is not renewed in time is fetched anew when it is wanted.
    pub(crate) async fn keep_renewing(self: Rc<Self>) {
        loop {
            let now = self.now();
            self.cache.borrow_mut().expire(now);
            let next = self.cache.borrow().next_renewal();
            match next {
                Some((due, renewable)) if due <= now => self.renew(&renewable).await,
                Some((due, _)) => {
                    let wait = Duration::from_millis(due.saturating_sub(now));
                    timeout(&*self.machine, wait, self.cache_filled.notified()).await;
                }
                None => self.cache_filled.notified().await,
            }
        }
    }

    fn is_cached(&self, path: &str) -> bool {
        let mut cache = self.cache.borrow_mut();
        cache.expire(self.now());
        cache.secrets.contains_key(path)
    }

    /// Reads `path`, after logging in if there is no token or Vault has revoked it.
    async fn fetch(&self, path: &str) -> Result<(), VaultError> {
        if self.cache.borrow().token.is_some() {
            let outcome = self.read(path).await;
            // Vault answers alike for a revoked token and for a path that is closed to it.
            let is_revoked = matches!(outcome, Err(VaultError::Forbidden { .. }))
                && self.request("GET", "auth/token/lookup-self", None).await.is_err();
            if !is_revoked {
                return outcome;
            }
        }
        self.log_in().await?;
        self.read(path).await
    }

    async fn log_in(&self) -> Result<(), VaultError> {
        self.cache.take();
        // The broker's answer brings the time for Vault's certificate, and a new JWT if this one is old.
        self.journal.refresh().await.map_err(VaultError::BrokerUnavailable)?;
        let jwt = self.grant.borrow().jwt.clone().ok_or(VaultError::NoJwt)?;
        let login = json!({ "role": self.vault.role, "jwt": String::from_utf8_lossy(&jwt.0) });
        let path = format!("auth/{}/login", self.vault.mount);
        let asked_at = self.now();
        let mut reply = self.request("POST", &path, Some(login)).await?;
        let value = reply.pointer_mut("/auth/client_token").and_then(take_credential);
        let value = value.ok_or(VaultError::NoToken)?;
        let validity = Validity::granted(reply.get("auth"), asked_at);
        self.cache.borrow_mut().token = Some(VaultToken { value, validity });
        Ok(())
    }

    async fn read(&self, path: &str) -> Result<(), VaultError> {
        let asked_at = self.now();
        let mut reply = self.request("GET", path, None).await?;
        let lease_id = reply.get("lease_id").and_then(Value::as_str).unwrap_or_default().to_owned();
        let validity = if lease_id.is_empty() {
            Validity::lasting(UNLEASED_SECONDS, false, asked_at)
        } else {
            Validity::granted(Some(&reply), asked_at)
        };
        let fields = self.take_fields(path, &mut reply);
        let secret = CachedSecret { lease_id, validity, fields };
        self.cache.borrow_mut().secrets.insert(path.into(), secret);
        self.cache_filled.notify_one();
        Ok(())
    }

    /// Takes from `reply` the fields that the policy names at `path`.
    fn take_fields(&self, path: &str, reply: &mut Value) -> BTreeMap<String, Credential> {
        // Version 2 of the KV engine puts the fields one level down, beside their metadata.
        let is_object = |pointer| reply.pointer(pointer).is_some_and(Value::is_object);
        let is_nested = is_object("/data/data") && is_object("/data/metadata");
        let Some(data) = reply.pointer_mut(if is_nested { "/data/data" } else { "/data" }) else {
            return BTreeMap::new();
        };
        let wanted = self.vault.secrets.values().filter(|secret| secret.path == path);
        let take = |VaultSecret { field, .. }: &VaultSecret| {
            Some((field.clone(), take_credential(data.get_mut(field)?)?))
        };
        wanted.filter_map(take).collect()
    }

    async fn renew(&self, renewable: &Renewable) {
        let _lock = self.exchange_lock.lock().await;
        let asked_at = self.now();
        let renewed = match renewable {
            Renewable::Token => {
                let reply = self.request("POST", "auth/token/renew-self", None).await;
                reply.map(|reply| Validity::renewed(reply.get("auth"), asked_at))
            }
            Renewable::Lease { path } => {
                let lease_id = self.cache.borrow().secrets.get(path).map(|it| it.lease_id.clone());
                let Some(lease_id) = lease_id else { return };
                let body = json!({ "lease_id": lease_id });
                let reply = self.request("PUT", "sys/leases/renew", Some(body)).await;
                reply.map(|reply| Validity::renewed(Some(&reply), asked_at))
            }
        };
        let mut cache = self.cache.borrow_mut();
        let Some(validity) = cache.validity_mut(renewable) else { return };
        match renewed {
            Ok(renewed) => *validity = renewed,
            // Vault has revoked it.
            Err(VaultError::Forbidden { .. }) => validity.ends_at = 0,
            // Vault may be back before the end, so the next try is after a quarter of the time left.
            Err(_) => {
                let pause = RETRY_PAUSE.max(validity.ends_at.saturating_sub(asked_at) / 4);
                validity.renew_at = Some(self.now().saturating_add(pause));
            }
        }
    }

    async fn request(
        &self,
        method: &str,
        path: &str,
        body: Option<Value>,
    ) -> Result<Value, VaultError> {
        let token = self.cache.borrow().token.as_ref().map(|token| token.value.clone());
        let request = VaultRequest { method, path, body, token };
        request.send(&*self.machine, &self.client, &self.vault, self.journal.clock().trusted).await
    }

    /// A host that stops the guest's clock still cannot keep this before the broker's latest time.
    fn now(&self) -> Time {
        self.journal.clock().estimate
    }
}
