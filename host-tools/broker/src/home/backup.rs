//! A backup: all of the broker's own folder, in one file.
//!
//! It starts with a JSON object of keys, secrets and instances. If storage lies within the folder, a line for
//! each stored object follows, and a last line that counts them. Neither end holds more than one in memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::path::Path;

use anchorite_files as files;
use anchorite_wire::name::check_name;
use anyhow::{Context as _, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{
    Config, Home, INSTANCES, OWN_STORAGE, Registration, Secrets, fill, must_be_free, reachable,
    versioned,
};
use crate::log::{Series, Watermark};
use crate::retention::{KeyName, Keyring, KeyringFile};
use crate::{Result, now, storage};

#[derive(Serialize, Deserialize)]
struct Backup {
    broker: Config,
    instances: BTreeMap<String, Instance>,
    secrets: Secrets,
    keyring: Option<Keyring>,
    /// Whether [`Line`]s follow.
    #[serde(default)]
    has_storage: bool,
}

#[derive(Serialize, Deserialize)]
struct Instance {
    registration: Registration,
    #[serde(rename = "floor")]
    watermark: Watermark,
    #[serde(default)]
    people: super::People,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Object { instance: String, series: Series, number: u64, base64: String },
    End { objects: u64 },
}

impl Home {
    /// Whether storage lies within the broker's folder, and so in its backups.
    pub fn has_own_storage(&self) -> bool {
        self.config.storage == OWN_STORAGE
    }

    /// Writes a backup, which holds every key and secret in the clear. A broker may be running.
    pub fn backup(&self, out: &mut dyn Write) -> Result<()> {
        let backup = self.describe()?;
        out.write_all(versioned::text(&backup).as_bytes())?;
        if backup.has_storage {
            let mut objects = 0;
            for (name, Instance { watermark, .. }) in &backup.instances {
                let log_is_enough = self.erasable_keys(name)?.has_any_before(KeyName::of_era(1));
                self.store(name)?.copy(watermark, log_is_enough, |series, number, bytes| {
                    objects += 1;
                    let instance = name.clone();
                    let base64 = BASE64_STANDARD.encode(bytes);
                    write_line(out, &Line::Object { instance, series, number, base64 })
                })?;
            }
            write_line(out, &Line::End { objects })?;
        }
        Ok(out.flush()?)
    }

    /// Fails if a backup at `path` would replace anything but an empty file or this broker's own backup.
    pub fn check_replaceable(&self, path: &Path) -> Result<()> {
        let context = || format!("cannot read {}", path.display());
        match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            Ok(found) if found.len() == 0 => return Ok(()),
            found => found.with_context(context)?,
        };
        let what = match read_opening(&mut BufReader::new(File::open(path).with_context(context)?))
        {
            // Two brokers may share the key that images pin, but never this one.
            Ok(backup) if backup.broker.master == self.config.master => return Ok(()),
            Ok(_) => "is the backup of another broker",
            Err(_) => "exists, and is not a backup of this broker",
        };
        Err(anyhow!("{} {what}\n  help: give another name, or move it away", path.display()).into())
    }

    /// Makes a broker's folder from a backup, with every instance held. `storage` is where the logs are now,
    /// if they have moved; any copy of them in the backup is then passed over.
    pub fn restore(folder: &Path, backup: impl Read, storage: Option<&str>) -> Result<Self> {
        let mut input = BufReader::new(backup);
        let Backup { broker, instances, secrets, keyring, has_storage } =
            read_opening(&mut input).context("the backup cannot be used")?;
        must_be_free(folder)?;
        let unpacks = storage.is_none() && broker.storage == OWN_STORAGE;
        if unpacks && !has_storage {
            let help = "give a copy of that folder's `storage` with --storage";
            Err(anyhow!(
                "this broker kept its logs within its own folder, and this backup lacks them\n  help: {help}"
            ))?;
        }
        let storage = match unpacks {
            true => OWN_STORAGE.into(),
            false => reachable(storage.unwrap_or(&broker.storage))?,
        };
        let restored = now().max(broker.restored.saturating_add(1));
        let config = Config { storage, restored, has_keyring: keyring.is_some(), ..broker };
        files::create_folder(folder, |draft| {
            for (name, Instance { registration, watermark, people }) in instances {
                check_name("instance", &name)?;
                // A VM that still runs has gone on from where this copy of its log ends.
                let ended_below = if unpacks { restored } else { registration.ended_below };
                let held = Registration { held: true, rollback: None, ended_below, ..registration };
                held.create(&draft.join(INSTANCES).join(&name), &watermark)?;
                people.write(&draft.join(INSTANCES).join(name), &Default::default())?;
            }
            keyring.iter().try_for_each(|keyring| KeyringFile::within(draft).write(keyring))?;
            if unpacks {
                unpack(&mut input, draft).context("the backup cannot be used")?;
            }
            Ok(fill(draft, &config, &secrets)?)
        })?;
        Self::open(folder)
    }

    fn describe(&self) -> Result<Backup> {
        let _editing = self.lock_for_editing()?;
        let instance = |name: String| {
            let registration = self.registration(&name)?;
            let watermark = self.watermark(&name)?;
            let people = self.people(&name)?;
            Ok((name, Instance { registration, watermark, people }))
        };
        Ok(Backup {
            broker: self.config.clone(),
            instances: self.instances()?.into_iter().map(instance).collect::<Result<_>>()?,
            secrets: self.secrets()?,
            keyring: Some(self.read_or_create_keyring()?),
            has_storage: self.has_own_storage(),
        })
    }
}

fn write_line(out: &mut dyn Write, line: &Line) -> Result<()> {
    let text = serde_json::to_string(line).expect("each holds only text and numbers") + "\n";
    Ok(out.write_all(text.as_bytes())?)
}

fn read_opening(input: &mut impl BufRead) -> anyhow::Result<Backup> {
    let mark = "\u{feff}".as_bytes();
    if input.fill_buf()?.starts_with(mark) {
        input.consume(mark.len());
    }
    versioned::parse(next::<serde_json::Value>(input)?.to_string().as_bytes())
}

/// Reads one JSON object, and nothing after it.
fn next<T: DeserializeOwned>(input: &mut impl BufRead) -> anyhow::Result<T> {
    let limited = input.take(versioned::FILE_BYTES as u64);
    match T::deserialize(&mut serde_json::Deserializer::from_reader(limited)) {
        Err(error) if error.is_eof() => bail!("it is cut short"),
        other => Ok(other?),
    }
}

/// Fills the storage of a folder that is being made.
fn unpack(input: &mut impl BufRead, folder: &Path) -> anyhow::Result<()> {
    files::private_folder(&folder.join(OWN_STORAGE))?;
    let storage = storage::open(OWN_STORAGE, folder)?;
    let mut found = 0;
    loop {
        match next(input)? {
            Line::Object { instance, series, number, base64 } => {
                check_name("instance", &instance)?;
                let bytes = BASE64_STANDARD.decode(base64).context("an object is not base64")?;
                storage.create_finished(&series.of(&instance), number, bytes)?;
                found += 1;
            }
            Line::End { objects } => {
                ensure!(found == objects, "it has {found} of its {objects} stored objects");
                return Ok(());
            }
        }
    }
}
