//! The two requests of a sign-in: where to send the browser, and a certificate for the code that it brings back.

use anchorite_client::login::messages::{Offer, Redemption, nonce};
use anchorite_wire::fixed::Digest;
use anchorite_wire::keys::Signed;
use anchorite_wire::person::{Certificate, Person};
use url::form_urlencoded;

use super::{Admits, Broker};
use crate::{Error, Provider, Result};

impl Broker {
    /// `tls_key` is the hash of the certificate of the port that was asked.
    pub(super) async fn offer(&self, query: &str, tls_key: Digest) -> Result<Signed<Offer>> {
        let (instance, provider) = self.provider_for(query)?;
        let authorization_endpoint = provider.discover().await?.authorization_endpoint.into();
        let Provider { client_id, scope, .. } = provider;
        let offer = Offer { tls_key, instance, authorization_endpoint, client_id, scope };
        Ok(self.home.key().sign(offer))
    }

    pub(super) async fn redeem(&self, query: &str, it: Redemption) -> Result<Signed<Certificate>> {
        let (instance, provider) = self.provider_for(query)?;
        let nonce = nonce(&self.home.key().public(), &instance, &it.key, &it.salt);
        let identity = provider.discover().await?.redeem(&it, &nonce).await?;
        let signed = self.home.certify(&instance, &provider, identity, it.key, it.roles)?;
        let Person { name, roles, .. } = &signed.statement.person;
        let roles = Vec::from_iter(roles.iter().map(String::as_str)).join(", ");
        (self.say)(&format!("\"{instance}\": {name} signed in as {roles}, with {}", it.key));
        Ok(signed)
    }

    /// The instance that a request's query names, and its provider.
    fn provider_for(&self, query: &str) -> Result<(String, Provider)> {
        let named = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "instance");
        let instance = match (named, &self.admits) {
            (Some((_, instance)), _) => Some(instance.into_owned()),
            // A test boot's pins name none.
            (None, Admits::TestBoot(_)) => Some(crate::TEST_INSTANCE.into()),
            (None, Admits::Pinned(_)) => None,
        };
        let instance = instance.ok_or_else(|| Error::Refused("no instance was named".into()))?;
        // After a restore, the list of those who are revoked may be out of date.
        self.home.registration(&instance)?.check_served(&instance)?;
        let provider = self.home.people(&instance)?.sign_in.provider.ok_or_else(|| {
            Error::Refused(format!(
                "the instance \"{instance}\" has no provider; its owner can run `anchorite principal provider`"
            ))
        })?;
        Ok((instance, provider))
    }
}
