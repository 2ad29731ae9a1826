//! Decides when a guest is sent its secrets and a new token.

use std::collections::BTreeMap;
use std::sync::Arc;

use anchorite_wire::Time;
use anchorite_wire::policy::{Claims, Tee};
use anchorite_wire::secrets::{AccessToken, Credential, Grant};

use crate::tokens::{Issuer, LIFETIME_SECONDS};
use crate::{Admitted, Secrets};

/// A guest gets a new token when a third of the old one's life has passed.
const RENEWAL: Time = LIFETIME_SECONDS * 1000 / 3;

/// What one connection's last grant was made from, the logins in it, and when it was made.
#[derive(Default)]
pub struct Grants(Option<(Arc<Secrets>, BTreeMap<String, AccessToken>, Time)>);

impl Grants {
    /// A grant of the secrets that `claims` name, or None while the last grant will do.
    pub fn next(
        &mut self,
        issuer: &Issuer,
        guest: &Admitted,
        tee: Tee,
        claims: &Claims,
        secrets: Arc<Secrets>,
        time: Time,
    ) -> Option<Grant> {
        let named = |secrets: &Secrets| secrets.of(&guest.boot.instance, &claims.secrets);
        // A token expires without any change to the secrets.
        let logins = secrets.logins_of(&guest.boot.instance, &claims.secrets, time);
        if let Some((old, old_logins, since)) = &mut self.0
            && *old_logins == logins
            && time.abs_diff(*since) < RENEWAL
            && (Arc::ptr_eq(old, &secrets) || named(old) == named(&secrets))
        {
            *old = secrets;
            return None;
        }
        let jwt = claims.uses_vault.then(|| issuer.for_vault(guest, tee, time)).flatten();
        let grant = Grant {
            secrets: named(&secrets),
            logins: logins.clone(),
            jwt: jwt.map(|jwt| Credential(jwt.into())),
        };
        self.0 = Some((secrets, logins, time));
        Some(grant)
    }
}

#[cfg(test)]
mod tests {
    use anchorite_measurement::digest::Digest;
    use anchorite_wire::attestation::Boot;
    use anchorite_wire::fixed::Hex;
    use anchorite_wire::keys::Secret;
    use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};

    use super::*;
    use crate::{Home, Pinned};

    #[test]
    fn a_guest_always_holds_a_token_with_two_thirds_of_its_life_left_and_a_test_boot_none() {
        let scratch = tempfile::tempdir().unwrap();
        let home = Home::create(&scratch.path().join("home"), Secret(Hex([1; 32])), None).unwrap();
        let issuer = Issuer::of(&home);
        let audit_key = home.key().public();
        let boot =
            Boot { instance: "prod".into(), epoch: 1, audit_key, root: Hex([0; 32]), time: 0 };
        let release = Pinned { image: Digest::of(b""), measurement: Hex([2; 48]), mrtd: None };
        let mut guest = Admitted { boot, generation: 1, release: Some(release) };

        let claims = Claims { uses_vault: true, ..Claims::default() };
        let mut grants = Grants::default();
        let expiries = (0..=300).filter_map(|second| {
            let jwt = grants
                .next(&issuer, &guest, Tee::Snp, &claims, Arc::default(), second * 1000)?
                .jwt
                .unwrap();
            let claims = BASE64_URL_SAFE_NO_PAD.decode(jwt.0.split(|&byte| byte == b'.').nth(1)?);
            let claims: serde_json::Value = serde_json::from_slice(&claims.unwrap()).unwrap();
            Some((second, claims["exp"].as_u64().unwrap()))
        });
        assert_eq!(Vec::from_iter(expiries), [(0, 300), (100, 400), (200, 500), (300, 600)]);

        let first = |guest: &_, claims: &_| {
            Grants::default().next(&issuer, guest, Tee::Snp, claims, Arc::default(), 0).unwrap()
        };
        assert!(first(&guest, &Claims::default()).jwt.is_none());
        guest.release = None;
        assert!(first(&guest, &claims).jwt.is_none());
    }
}
