//! One instance's part of the keyring, and what each of its keys is for.
//!
//! A topic has a leaf, whose next generation begins when it is erased. Two more leaves have a generation for
//! each era of the state, and for each day on which retained things expire.

use std::collections::HashMap;

use anchorite_audit::retained::Topic;
use anchorite_wire::DAY_MILLIS;
use anchorite_wire::keys::Secret;
use serde::{Deserialize, Serialize};

use super::keyring::{DEPTH, Keyring, KeyringFile};
use crate::{Error, Result, now};

/// The bits of a leaf that tell an instance's keys apart. The others name the instance.
const LEAF_BITS: u8 = 56;
const ERAS: u64 = 0;
const DAYS: u64 = 1;
/// Each generation costs a hash, so a guest may not name one that is further off.
const FURTHEST_GENERATION: u64 = 1 << 24;
/// How many keys are remembered, so that those in steady use are derived once.
const REMEMBERED: usize = 4096;

/// Names one of an instance's destroyable keys. This is stored, so its fields never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KeyName {
    leaf: u64,
    generation: u64,
}

/// One instance's destroyable keys, as they were when they were read.
pub struct ErasableKeys {
    file: KeyringFile,
    /// The instance's part, unless the broker has no keyring.
    keyring: Option<Keyring>,
    /// It lasts for ever. It chooses leaves, and hides from storage which keys something is under.
    pub(super) lasting: Secret,
    first_leaf: u128,
    remembered: HashMap<KeyName, Secret>,
}

impl KeyName {
    /// The key of the changes and snapshots of one era.
    pub fn of_era(era: u64) -> Self {
        Self { leaf: ERAS, generation: era }
    }

    /// The key of what is to be readable until this many days after today, in UTC, have passed.
    fn of_days_from_now(days: u32) -> Self {
        Self { leaf: DAYS, generation: now() / DAY_MILLIS + u64::from(days) }
    }

    /// The key that takes this one's place.
    pub fn next(self) -> Self {
        Self { generation: self.generation + 1, ..self }
    }
}

impl ErasableKeys {
    pub fn read(file: KeyringFile, lasting: Secret) -> Result<Self> {
        let instance = u128::from_be_bytes(lasting.mac("anchorite/subtree/1", &[]).prefix().0);
        let first_leaf = instance >> (128 - DEPTH + LEAF_BITS) << LEAF_BITS;
        let keyring = file.read()?.map(|keyring| keyring.subtree(first_leaf, LEAF_BITS));
        Ok(Self { file, keyring, lasting, first_leaf, remembered: HashMap::new() })
    }

    /// Fails if the broker has no keyring. One may have been made since these keys were read.
    pub fn check_usable(&mut self) -> Result<()> {
        if self.keyring.is_none() {
            *self = Self::read(self.file.clone(), self.lasting.clone())?;
        }
        self.keyring().map(drop)
    }

    /// The key under which things about this topic are stored now.
    pub fn of_topic(&self, topic: &Topic) -> Result<KeyName> {
        let mac = self.lasting.mac("anchorite/topic-leaf/1", topic.as_bytes());
        let leaf = (u64::from_be_bytes(mac.prefix().0) >> (64 - LEAF_BITS)).max(DAYS + 1);
        Ok(KeyName { leaf, generation: self.keyring()?.generation(self.place(leaf)) })
    }

    /// The key for what is to expire in this many days. If the clock has once run ahead and destroyed that,
    /// it is the first that is left.
    pub fn of_expiry(&self, days: u32) -> Result<KeyName> {
        let name = KeyName::of_days_from_now(days);
        let first = self.keyring()?.generation(self.place(name.leaf));
        Ok(KeyName { generation: name.generation.max(first), ..name })
    }

    /// The key, unless it is destroyed.
    pub fn key(&mut self, name: KeyName) -> Result<Option<Secret>> {
        if let Some(key) = self.remembered.get(&name) {
            return Ok(Some(key.clone()));
        }
        let key = self.keyring()?.key(self.place(name.leaf), checked(name.generation)?);
        if self.remembered.len() == REMEMBERED {
            self.remembered.clear();
        }
        self.remembered.extend(key.clone().map(|key| (name, key)));
        Ok(key)
    }

    /// Whether the key is for a day that has passed. No broker may have run since, to destroy it.
    pub fn has_expired(name: KeyName) -> bool {
        name.leaf == DAYS && name.generation < KeyName::of_days_from_now(0).generation
    }

    /// Whether any key that came before this one still exists.
    pub fn has_any_before(&self, name: KeyName) -> bool {
        let first = |keyring: &Keyring| keyring.generation(self.place(name.leaf));
        self.keyring.as_ref().is_some_and(|keyring| first(keyring) < name.generation)
    }

    /// Destroys, in the broker's folder, all keys that came before each of these.
    pub fn destroy_before(&mut self, names: &[KeyName]) -> Result<()> {
        if !names.iter().any(|&name| self.has_any_before(name)) {
            return Ok(());
        }
        names.iter().try_for_each(|name| checked(name.generation).map(drop))?;
        let keyring = self.file.amend(|keyring| {
            names.iter().for_each(|it| keyring.destroy_before(self.place(it.leaf), it.generation))
        })?;
        self.keyring = Some(keyring.subtree(self.first_leaf, LEAF_BITS));
        self.remembered.clear();
        Ok(())
    }

    /// Fails if more erasures would make the keyring too large to be read again.
    pub fn check_room(&self) -> Result<()> {
        self.file.check_room()
    }

    /// Destroys the keys of the days that have passed.
    pub fn expire(&mut self) -> Result<()> {
        self.destroy_before(&[KeyName::of_days_from_now(0)])
    }

    fn keyring(&self) -> Result<&Keyring> {
        self.keyring.as_ref().ok_or_else(|| {
            Error::Refused(
                "it uses [retention], and the broker's folder has no keyring for that\n  help: if this is the \
                 first such image, run `anchorite broker backup FILE`, which makes one; otherwise restore a \
                 backup that has it"
                    .into(),
            )
        })
    }

    fn place(&self, leaf: u64) -> u128 {
        self.first_leaf | u128::from(leaf & ((1 << LEAF_BITS) - 1))
    }
}

fn checked(generation: u64) -> Result<u64> {
    let refusal =
        || Error::Refused(format!("it names key {generation} of a chain, which is too far"));
    (generation <= FURTHEST_GENERATION).then_some(generation).ok_or_else(refusal)
}
