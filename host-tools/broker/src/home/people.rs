//! Who may sign in to an instance and as what, who has, and who is revoked.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anchorite_wire::Time;
use anchorite_wire::keys::{PublicKey, Signed};
use anchorite_wire::name::check_name;
use anchorite_wire::person::{
    Certificate, MOST_REVOCATIONS, MOST_ROLES, Person, Revocation, Revocations, is_person_name,
};
use anchorite_wire::text::quoted;
use anyhow::{Context as _, anyhow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Home, versioned};
use crate::oidc::{Identity, Provider};
use crate::{Error, Result, now};

/// The longest that a certificate can last.
pub const MOST_MINUTES: u32 = 24 * 60;

const SIGN_IN: &str = "sign-in.json";
/// A file of its own, since it is looked at before each acknowledgement and the other changes often.
const REVOCATIONS: &str = "revocations.json";
const MINUTE: Time = 60_000;

/// All that the broker knows of an instance's people.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct People {
    pub sign_in: SignIn,
    pub revocations: Revocations,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SignIn {
    pub provider: Option<Provider>,
    /// The roles that each of the provider's groups gives.
    pub groups: BTreeMap<String, BTreeSet<String>>,
    /// Those who have signed in, by name.
    pub known: BTreeMap<String, Known>,
}

/// A person's latest sign-in.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Known {
    /// The issuer and the subject that the name belongs to. A revoked name is freed when it is reinstated.
    account: Option<(String, String)>,
    pub roles: BTreeSet<String>,
    pub signed_in: Time,
    pub expires: Time,
}

#[derive(Default, Serialize, Deserialize)]
struct RevocationsFile {
    revocations: Revocations,
}

impl Home {
    pub fn people(&self, instance: &str) -> Result<People> {
        let folder = self.people_folder(instance)?;
        let RevocationsFile { revocations } = read_or_default(&folder.join(REVOCATIONS))?;
        Ok(People { sign_in: read_or_default(&folder.join(SIGN_IN))?, revocations })
    }

    /// Sets the provider at which people sign in, or with none ends all signing in.
    pub fn set_provider(&self, instance: &str, provider: Option<Provider>) -> Result<()> {
        self.amend_people(instance, |people| {
            people.sign_in.provider = provider;
            Ok(())
        })
    }

    /// Sets the roles that a group gives at its members' next sign-in.
    pub fn map_group(&self, instance: &str, group: &str, roles: BTreeSet<String>) -> Result<()> {
        roles.iter().try_for_each(|role| check_name("role", role))?;
        self.amend_people(instance, |People { sign_in: SignIn { groups, .. }, .. }| {
            if group.is_empty() {
                Err(anyhow!("a group's name cannot be empty"))?;
            } else if !roles.is_empty() {
                groups.insert(group.into(), roles);
            } else if groups.remove(group).is_none() {
                Err(anyhow!("the group {} gives no role in \"{instance}\"", quoted(group)))?;
            }
            Ok(())
        })
    }

    /// Refuses a person or a fixed principal from now on.
    pub fn revoke(&self, instance: &str, name: &str) -> Result<()> {
        if !is_person_name(name) {
            check_name("principal", name).map_err(|_| {
                anyhow!("{} is neither a person's name nor a fixed principal's", quoted(name))
            })?;
        }
        self.amend_people(instance, |people| {
            if !people.is_revoked(name) {
                people.set_revocation(name, true);
            }
            Ok(())
        })
    }

    /// Ends a revocation, and returns whether there was one.
    pub fn reinstate(&self, instance: &str, name: &str) -> Result<bool> {
        self.amend_people(instance, |people| {
            let was_revoked = people.is_revoked(name);
            if was_revoked {
                people.set_revocation(name, false);
                people.sign_in.known.entry(name.into()).and_modify(|it| it.account = None);
            }
            Ok(was_revoked)
        })
    }

    /// Certifies `key` as the person whom `provider` has vouched for, with the `wanted` roles or else all theirs.
    pub(crate) fn certify(
        &self,
        instance: &str,
        provider: &Provider,
        identity: Identity,
        key: PublicKey,
        wanted: BTreeSet<String>,
    ) -> Result<Signed<Certificate>> {
        let (person, expires) = self.amend_people(instance, |people| {
            if people.sign_in.provider.as_ref() != Some(provider) {
                return Err(Error::Refused("the provider has just been changed; try again".into()));
            }
            let account = (provider.issuer.clone(), identity.subject);
            let name = people.name_of(&account, identity.name)?;
            let roles = people.roles_of(&name, &identity.groups, wanted)?;
            let reinstated = people.revocations.get(&name).map_or(0, |it| it.since + 1);
            let signed_in = now().max(reinstated);
            let expires = signed_in + Time::from(provider.minutes.min(MOST_MINUTES)) * MINUTE;
            let known = Known { account: Some(account), roles: roles.clone(), signed_in, expires };
            people.sign_in.known.insert(name.clone(), known);
            Ok((Person { name, roles, signed_in }, expires))
        })?;
        Ok(self.key().sign(Certificate { instance: instance.into(), key, person, expires }))
    }

    pub(crate) fn revocations_path(&self, instance: &str) -> Result<PathBuf> {
        Ok(self.people_folder(instance)?.join(REVOCATIONS))
    }

    fn people_folder(&self, instance: &str) -> Result<PathBuf> {
        Ok(self.registration_path(instance)?.parent().context("it lies in a folder")?.into())
    }

    /// Changes the files while no other command or sign-in does.
    fn amend_people<T>(
        &self,
        instance: &str,
        change: impl FnOnce(&mut People) -> Result<T>,
    ) -> Result<T> {
        let _editing = self.lock_for_editing()?;
        let before = self.people(instance)?;
        let mut after = before.clone();
        let result = change(&mut after)?;
        if after.revocations != before.revocations {
            check_room(&after.revocations)?;
        }
        after.write(&self.people_folder(instance)?, &before)?;
        Ok(result)
    }
}

impl People {
    pub fn is_revoked(&self, name: &str) -> bool {
        self.revocations.get(name).is_some_and(|it| it.in_force)
    }

    /// The revocations in the file at `path`, as a guest is to have them.
    pub(crate) fn revocations_for_guest(path: &Path) -> Result<Revocations> {
        let RevocationsFile { revocations } = read_or_default(path)?;
        let sent = by_urgency(&revocations).into_iter().take(MOST_REVOCATIONS);
        Ok(sent.map(|(name, it)| (name.clone(), *it)).collect())
    }

    /// Writes the files that differ from `before`.
    pub(super) fn write(&self, folder: &Path, before: &Self) -> Result<()> {
        if self.revocations != before.revocations {
            let file = RevocationsFile { revocations: self.revocations.clone() };
            versioned::write(&folder.join(REVOCATIONS), &file)?;
        }
        if self.sign_in != before.sign_in {
            versioned::write(&folder.join(SIGN_IN), &self.sign_in)?;
        }
        Ok(())
    }

    /// Its time is not before the last sign-in, even if the clock has been set back since.
    fn set_revocation(&mut self, name: &str, in_force: bool) {
        let signed_in = self.sign_in.known.get(name).map_or(0, |it| it.signed_in);
        self.revocations.insert(name.into(), Revocation { in_force, since: now().max(signed_in) });
    }

    /// An account keeps the name of its first sign-in, and no other account gets that name. Otherwise
    /// someone who can change their address could escape a revocation, approve twice, or pass for another.
    fn name_of(&self, account: &(String, String), claimed: String) -> Result<String> {
        let known = &self.sign_in.known;
        let first = known.iter().find(|(_, it)| it.account.as_ref() == Some(account));
        let name = first.map_or(&claimed, |(name, _)| name);
        if let Some(name) = [name, &claimed].into_iter().find(|name| self.is_revoked(name)) {
            return Err(Error::Refused(format!("principal \"{name}\" has been revoked")));
        }
        // After a change of provider, names pass to the new one's accounts.
        let holder = known.get(name).and_then(|it| it.account.as_ref());
        if holder.is_some_and(|holder| holder.0 == account.0 && holder != account) {
            return Err(Error::Refused(format!(
                "the name \"{name}\" belongs to another account at the provider\n  \
                 help: the broker's owner can free it with `anchorite principal revoke`, then `reinstate`"
            )));
        }
        Ok(name.clone())
    }

    fn roles_of(
        &self,
        name: &str,
        groups: &[String],
        wanted: BTreeSet<String>,
    ) -> Result<BTreeSet<String>> {
        let mapped = groups.iter().filter_map(|group| self.sign_in.groups.get(group));
        let held = BTreeSet::from_iter(mapped.flatten().cloned());
        let refuse = |problem: String| Err(Error::Refused(format!("\"{name}\" {problem}")));
        if held.is_empty() {
            let groups = quoted(&groups.join(", "));
            return refuse(format!(
                "is in no group that gives a role; the provider lists {groups}\n  \
                 help: the broker's owner can run `anchorite principal map GROUP ROLE`"
            ));
        } else if let Some(role) = wanted.difference(&held).next() {
            return refuse(format!("does not have the role {}", quoted(role)));
        }
        let roles = if wanted.is_empty() { held } else { wanted };
        if roles.len() > MOST_ROLES {
            return refuse(format!("has over {MOST_ROLES} roles\n  help: choose some with --role"));
        }
        Ok(roles)
    }
}

/// A guest has room for only so many revocations. A fixed key never expires, so those come first, and then
/// the newest. One that is left out still refuses every new sign-in.
fn by_urgency(revocations: &Revocations) -> Vec<(&String, &Revocation)> {
    let mut all = Vec::from_iter(revocations);
    all.sort_by_key(|(name, it)| std::cmp::Reverse((bars_a_fixed_key(name, it), it.since)));
    all
}

/// Fails if a guest would not be sent a revocation that some key or certificate still needs.
fn check_room(revocations: &Revocations) -> Result<()> {
    let longest = Time::from(MOST_MINUTES) * MINUTE;
    let is_needed = |(name, it): (&String, &Revocation)| {
        bars_a_fixed_key(name, it) || it.since + longest > now()
    };
    if by_urgency(revocations).into_iter().skip(MOST_REVOCATIONS).any(is_needed) {
        return Err(Error::Refused(format!(
            "a VM holds {MOST_REVOCATIONS} revocations, and all are of fixed keys or of the last day\n  \
             help: `anchorite instance stop` refuses everyone"
        )));
    }
    Ok(())
}

fn bars_a_fixed_key(name: &str, revocation: &Revocation) -> bool {
    revocation.in_force && !is_person_name(name)
}

fn read_or_default<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    let exists = path.try_exists().with_context(|| format!("cannot read {}", path.display()))?;
    if exists { versioned::read(path) } else { Ok(T::default()) }
}
