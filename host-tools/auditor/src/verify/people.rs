//! Checks that what the log says a person signed is signed with a key that the broker certified as theirs.

use std::collections::HashMap;

use anchorite_audit::record::Event;
use anchorite_wire::keys::{PublicKey, Signed, Statement};
use anchorite_wire::person::is_person_name;

/// The keys that each person has used in the present boot, oldest first.
#[derive(Default)]
pub(super) struct People(HashMap<String, Vec<PublicKey>>);

/// What is wrong with a record about a person.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadPerson {
    #[error("has a certificate that the broker did not sign for this instance")]
    Certificate,
    #[error("is not signed with a key that the broker certified for {0}")]
    Signature(String),
}

impl People {
    /// Takes the next record of the log of `instance`.
    pub(super) fn enter(
        &mut self,
        event: &Event,
        broker: &PublicKey,
        instance: &str,
    ) -> Result<(), BadPerson> {
        match event {
            Event::Boot { .. } => self.0.clear(),
            Event::SignIn { certificate } => {
                let certificate = certificate.by(broker).filter(|it| it.instance == instance);
                let certificate = certificate.ok_or(BadPerson::Certificate)?;
                self.0.entry(certificate.person.name.clone()).or_default().push(certificate.key);
            }
            Event::Decision { by, decision } => self.check(by, decision)?,
            Event::Reason { by, reason, .. } => self.check(by, reason)?,
            Event::Migration { by, migration } => self.check(by, migration)?,
            Event::Relocation { by, relocation } => self.check(by, relocation)?,
            _ => {}
        }
        Ok(())
    }

    /// A fixed principal's key is in the image and not in the log, so theirs passes.
    fn check(&self, by: &str, signed: &Signed<impl Statement>) -> Result<(), BadPerson> {
        let mut keys = self.0.get(by).into_iter().flatten().rev();
        let passes = !is_person_name(by) || keys.any(|key| signed.by(key).is_some());
        if passes { Ok(()) } else { Err(BadPerson::Signature(by.into())) }
    }
}

#[cfg(test)]
mod tests {
    use anchorite_wire::keys::SecretKey;
    use anchorite_wire::owner::Migration;
    use anchorite_wire::person::{Certificate, Person};

    use super::*;

    #[test]
    fn only_a_key_certified_for_that_person_and_instance_signs_for_them() {
        let [broker, ann, bob] = [1, 2, 3].map(|seed| SecretKey::from_seed([seed; 32]));
        let sign_in = |signer: &SecretKey, instance: &str, name: &str, key: &SecretKey| {
            let person = Person { name: name.into(), roles: [].into(), signed_in: 0 };
            let it =
                Certificate { instance: instance.into(), key: key.public(), person, expires: 1 };
            Event::SignIn { certificate: Box::new(signer.sign(it)) }
        };
        let by_ann = |key: &SecretKey| {
            let migration = Migration { boot: broker.public(), labelling: Default::default() };
            Event::Migration { by: "ann@a".into(), migration: Box::new(key.sign(migration)) }
        };
        let not_hers = || Err(BadPerson::Signature("ann@a".into()));
        let mut people = People::default();
        for (event, verdict) in [
            (sign_in(&ann, "shop", "ann@a", &ann), Err(BadPerson::Certificate)),
            (sign_in(&broker, "other", "ann@a", &ann), Err(BadPerson::Certificate)),
            (by_ann(&ann), not_hers()),
            (sign_in(&broker, "shop", "ann@a", &ann), Ok(())),
            (sign_in(&broker, "shop", "bob@a", &bob), Ok(())),
            (by_ann(&ann), Ok(())),
            (by_ann(&bob), not_hers()),
        ] {
            assert_eq!(people.enter(&event, &broker.public(), "shop"), verdict);
        }
    }
}
