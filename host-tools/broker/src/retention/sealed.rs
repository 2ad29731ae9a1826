//! Annexes and snapshots as they are stored: under AES-256-GCM, with keys that can be destroyed.

use anchorite_audit::retained::{Annex, Changes, Retained};
use anchorite_wire::fixed::{Hex, Salt};
use anchorite_wire::keys::Secret;
use graviola::aead::AesGcm;
use serde::{Deserialize, Serialize};

use super::keys::{ErasableKeys, KeyName};
use crate::{Error, Result, random};

/// Bytes that are readable while all of some keys exist. This is stored, so its fields never change.
#[derive(Serialize, Deserialize)]
pub struct Sealed {
    keys: Vec<KeyName>,
    /// Random, so that no two of these share a key.
    salt: Salt,
    tag: [u8; 16],
    #[serde(with = "serde_bytes")]
    ciphertext: Vec<u8>,
}

/// A group's annex in storage.
#[derive(Serialize, Deserialize)]
pub struct SealedAnnex {
    changes: Option<Sealed>,
    /// A list of [`Sealed`] items. It needs no destroyable key, and hides from storage which they need.
    items: Option<Sealed>,
}

/// Each key is used once.
const NONCE: [u8; 12] = [0; 12];

impl ErasableKeys {
    /// Gives none if one of the keys has been destroyed.
    pub fn seal(&mut self, keys: Vec<KeyName>, bytes: Vec<u8>) -> Result<Option<Sealed>> {
        let mut sealed = Sealed { keys, salt: Hex(random()?), tag: [0; 16], ciphertext: bytes };
        let Some(cipher) = self.cipher(&sealed)? else { return Ok(None) };
        cipher.encrypt(&NONCE, &[], &mut sealed.ciphertext, &mut sealed.tag);
        Ok(Some(sealed))
    }

    /// Like [`Self::seal`], for a part of the state, which must not be lost.
    pub fn seal_state(&mut self, era: u64, bytes: Vec<u8>) -> Result<Sealed> {
        let refusal =
            || Error::Refused(format!("its state is of era {era}, which has been erased"));
        self.seal(vec![KeyName::of_era(era)], bytes)?.ok_or_else(refusal)
    }

    /// Gives none if one of the keys has been destroyed.
    pub fn open(&mut self, mut sealed: Sealed) -> Result<Option<Vec<u8>>> {
        let Some(cipher) = self.cipher(&sealed)? else { return Ok(None) };
        cipher.decrypt(&NONCE, &[], &mut sealed.ciphertext, &sealed.tag).map_err(|_| {
            Error::Damaged(
                "it was stored under another keyring than this broker's folder has".into(),
            )
        })?;
        Ok(Some(sealed.ciphertext))
    }

    pub fn seal_annex(&mut self, annex: Annex) -> Result<SealedAnnex> {
        let expiry = annex.days.map(|days| self.of_expiry(days)).transpose()?;
        let mut items = Vec::new();
        for item in annex.items {
            let topics = item.topics.iter().map(|topic| self.of_topic(topic));
            let keys = topics.chain(expiry.map(Ok)).collect::<Result<_>>()?;
            items.extend(self.seal(keys, item.bytes.into_vec())?);
        }
        let items =
            (!items.is_empty()).then(|| self.seal(Vec::new(), anchorite_wire::encode(&items)));
        let changes = Some(annex.changes.into_vec()).filter(|changes| !changes.is_empty());
        let changes = changes.map(|changes| self.seal_state(annex.era, changes)).transpose()?;
        Ok(SealedAnnex { changes, items: items.transpose()?.flatten() })
    }

    /// The annex's changes, which a boot needs.
    pub fn changes(&mut self, annex: Option<SealedAnnex>) -> Result<Changes> {
        let Some(sealed) = annex.and_then(|annex| annex.changes) else {
            return Ok(Changes::default());
        };
        self.open(sealed)?.map(Changes).ok_or_else(|| {
            Error::Damaged("the snapshot that followed an erasure is missing or changed, and the log before it is erased\n  help: repair the storage, and start the broker again".into())
        })
    }

    /// The annex's items that are neither erased nor past their retention period.
    pub fn retained(&mut self, annex: Option<SealedAnnex>) -> Result<Retained> {
        let mut retained = Vec::new();
        let list = annex.and_then(|annex| annex.items).map(|items| self.open(items));
        let Some(list) = list.transpose()?.flatten() else { return Ok(Retained(retained)) };
        let items: Vec<Sealed> = anchorite_wire::decode(&list)
            .map_err(|_| Error::Damaged("an annex needs a later release".into()))?;
        for item in items.into_iter().filter(|it| !it.keys.iter().copied().any(Self::has_expired)) {
            retained.extend(self.open(item)?.unwrap_or_default());
        }
        Ok(Retained(retained))
    }

    fn cipher(&mut self, sealed: &Sealed) -> Result<Option<AesGcm>> {
        let mut key = Secret(self.lasting.mac("anchorite/sealed/1", &sealed.salt.0));
        for &name in &sealed.keys {
            let Some(next) = self.key(name)? else { return Ok(None) };
            key = Secret(next.mac("anchorite/sealed/1", &key.0.0));
        }
        Ok(Some(AesGcm::new(&key.0.0)))
    }
}
