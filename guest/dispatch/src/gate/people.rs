//! Who a request comes from: a key that the image names, or one that the broker has certified. Either can
//! be revoked.

use std::collections::VecDeque;
use std::rc::Rc;

use anchorite_audit::record::{Event, Rule};
use anchorite_labels::Label;
use anchorite_wire::Time;
use anchorite_wire::keys::{PublicKey, Signature, Signed};
use anchorite_wire::person::{
    Certificate, MOST_REVOCATIONS, MOST_ROLES, NAME_BYTES, Revocation, Revocations, is_person_name,
};

use super::Gate;
use crate::refusal::Refusal;
use crate::rules::AdmittedPrincipal;

/// The most heap for what the gate knows of people, apart from their cells.
pub const PEOPLE_BYTES: usize =
    MOST_REVOCATIONS * (NAME_BYTES + 96) + REMEMBERED * size_of::<Signature>();
/// How many logged certificates are remembered. One that has been forgotten is logged again.
const REMEMBERED: usize = 256;

/// The holder of a key. Only [`Gate::certify`] gives one a certificate, so its signature has been checked.
#[derive(Clone)]
pub struct Requester {
    key: PublicKey,
    certificate: Option<Rc<Signed<Certificate>>>,
}

/// What this boot has learned of people. None of it is stored, since the broker tells each boot anew.
#[derive(Clone, Default)]
pub(super) struct People {
    revocations: Revocations,
    /// The signatures of the certificates that were logged last.
    logged: VecDeque<Signature>,
}

impl From<&PublicKey> for Requester {
    fn from(&key: &PublicKey) -> Self {
        Self { key, certificate: None }
    }
}

impl From<&Self> for Requester {
    fn from(requester: &Self) -> Self {
        requester.clone()
    }
}

impl Gate {
    /// The holder of `key` as the person in `signed`, if the broker made that for this key and instance.
    pub fn certify(
        &self,
        key: PublicKey,
        signed: Signed<Certificate>,
    ) -> Result<Requester, Refusal> {
        let Some(Certificate { instance, key: certified, person, .. }) =
            signed.by(&self.rules.broker)
        else {
            return Err(refuse("the certificate is not signed by this image's broker"));
        };
        if *instance != self.boot.instance {
            return Err(refuse("the certificate is for another instance"));
        } else if *certified != key {
            return Err(refuse("the certificate is for another key"));
        } else if !is_person_name(&person.name) || person.roles.len() > MOST_ROLES {
            return Err(refuse("the certificate does not name a person"));
        }
        Ok(Requester { key, certificate: Some(Rc::new(signed)) })
    }

    /// Who the requester is, unless they are nobody now: unknown, expired or revoked.
    pub fn identify(&self, requester: &Requester) -> Result<AdmittedPrincipal, Refusal> {
        let principal = match requester.certificate.as_ref().map(|it| &it.statement) {
            None => (self.rules.principals.get(&requester.key).cloned())
                .ok_or_else(|| refuse("no principal has this key"))?,
            Some(certificate) if self.clock.has_passed(Some(certificate.expires)) => {
                return Err(refuse("the sign-in has expired").help("run `anchorite login` again"));
            }
            Some(Certificate { person, key, .. }) => {
                self.rules.principal_of(person, *key).ok_or_else(|| {
                    refuse(format!("this image declares none of the roles of \"{}\"", person.name))
                })?
            }
        };
        if self.is_revoked(&principal.name, principal.signed_in) {
            let message = format!("principal \"{}\" has been revoked", principal.name);
            let help = "the broker's owner can reinstate them; a person must then sign in again";
            return Err(refuse(message).help(help));
        }
        Ok(principal)
    }

    /// Takes the broker's list of revocations, and ends the cells of those whom it bars.
    pub fn set_revocations(&mut self, revocations: Revocations) {
        for (name, revocation) in &revocations {
            let known = self.people.revocations.get(name);
            if known.map_or(revocation.in_force, |known| known != revocation) {
                let Revocation { in_force, since } = *revocation;
                let event = Event::Revocation { principal: name.clone(), in_force, since };
                self.log(self.rules.scheme.banner(Label::BOTTOM), event);
            }
        }
        self.people.revocations = revocations;
        self.revoke_cells_without_authority();
        self.count_sharers();
    }

    /// Whether the owner has revoked this principal, or this sign-in of theirs.
    pub(super) fn is_revoked(&self, name: &str, signed_in: Option<Time>) -> bool {
        self.people.revocations.get(name).is_some_and(|it| it.bars(signed_in))
    }

    /// Logs the requester's certificate, unless this boot is known to have.
    pub(super) fn log_sign_in(&mut self, requester: &Requester) {
        let Some(signed) = &requester.certificate else { return };
        let logged = &mut self.people.logged;
        if logged.contains(&signed.signature) {
            return;
        }
        logged.truncate(REMEMBERED - 1);
        logged.push_front(signed.signature);
        let event = Event::SignIn { certificate: Box::new((**signed).clone()) };
        self.log(self.rules.scheme.banner(Label::BOTTOM), event);
    }
}

fn refuse(message: impl Into<String>) -> Refusal {
    Refusal::new(Rule::Right, message.into())
}
