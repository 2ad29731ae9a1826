//! Registering instances, and reading their logs from storage alone.

use std::fs;
use std::path::PathBuf;

use anchorite_audit::group::{Group, Head};
use anchorite_audit::retained::Retained;
use anchorite_files as files;
use anchorite_wire::Time;
use anchorite_wire::keys::PublicKey;
use anchorite_wire::name::check_name;
use anyhow::{Context as _, anyhow};
use serde::Serialize;

use super::registration::REGISTRATION;
use super::{Home, INSTANCES, Registration, StateKeys, versioned};
use crate::log::{Admitted, Entry, Log, LogStore, StoredGroup, Summary, Watermark};
use crate::retention::ErasableKeys;
use crate::{Error, Result, now};

/// How far an instance has come.
#[derive(Serialize)]
pub struct Status {
    pub name: String,
    pub project: Option<String>,
    pub held: bool,
    pub stopped: bool,
    /// 0 before the first boot.
    pub epoch: u64,
    pub generation: u64,
    pub image: Option<String>,
    pub records: u64,
    /// The number of records that the newest snapshot covers.
    pub snapshot: Option<u64>,
    /// The time of the last write, or 0.
    pub written: Time,
}

/// An instance's log as it was at one moment.
pub struct Stored {
    pub keys: StateKeys,
    pub head: Head,
    /// Everything that was acknowledged by this time is in it.
    pub complete_until: Time,
    erasable: ErasableKeys,
    store: LogStore,
    summary: Summary,
}

impl Home {
    /// Registers an instance. It is held if storage already has a log of that name, as after a restore from
    /// a backup that lacked the instance.
    pub fn add(&self, name: &str, project: Option<&str>) -> Result<Status> {
        check_name("instance", name)?;
        project.map(|project| check_name("project", project)).transpose()?;
        let _editing = self.lock_for_editing()?;
        let folder = self.folder.join(INSTANCES).join(name);
        if folder.exists() {
            Err(anyhow!("the instance \"{name}\" is registered already"))?;
        }
        let last = self.store(name)?.last(&Watermark::at(&Summary::empty()))?;
        let state_key = self.derive("anchorite/state-key/1", name);
        let registration = Registration {
            held: last.is_some(),
            least_epoch: if self.config.restored > 0 { now() } else { 0 },
            ..Registration::new(state_key, project.map(Into::into))
        };
        let watermark = Watermark::at(&last.map_or_else(Summary::empty, |last| last.after));
        files::create_folder(&folder, |draft| Ok(registration.create(draft, &watermark)?))?;
        self.status(name)
    }

    /// Lets a held instance be served, to images of `generation` or later.
    pub fn confirm(&self, name: &str, generation: u64) -> Result<Status> {
        let _editing = self.lock_for_editing()?;
        let mut registration = self.registration(name)?;
        if !registration.held {
            Err(anyhow!("the instance \"{name}\" is not held, so there is nothing to confirm"))?;
        }
        let stored = self.read(name)?;
        self.raise_watermark(name, &stored)?;
        let known = self.status(name)?.generation;
        if generation < known {
            return Err(Error::Refused(format!(
                "\"{name}\" has gone on to generation {known}, and never goes back to {generation}"
            )));
        }
        // A backup knows nothing of the releases that ran after it, or of the keys destroyed since.
        let mut destroyed = Vec::new();
        for entry in stored.store.entries(0, stored.summary.mark) {
            match entry {
                Ok(Entry::Boot(Admitted { release: Some(release), .. })) => {
                    registration.note_replaced(release)
                }
                Ok(Entry::DestroyKeysBefore(names)) => destroyed.extend(names),
                // `check` reports damage, and a boot needs only what follows its snapshot.
                Ok(_) | Err(Error::Damaged(_)) => {}
                Err(error) => return Err(error),
            }
        }
        self.erasable_keys(name)?.destroy_before(&destroyed)?;
        // Storage may hide epochs too. A boot takes over a millisecond, so the time in milliseconds is above
        // every epoch that was ever given.
        let least_epoch = now();
        let least_generation = generation;
        let confirmed = Registration { held: false, least_epoch, least_generation, ..registration };
        self.register(name, &confirmed)?;
        self.status(name)
    }

    /// The names of the registered instances, sorted.
    pub fn instances(&self) -> Result<Vec<String>> {
        let folder = self.folder.join(INSTANCES);
        let entries: Vec<_> = (fs::read_dir(&folder).and_then(Iterator::collect))
            .with_context(|| format!("cannot read {}", folder.display()))?;
        let names = entries.iter().filter_map(|entry| entry.file_name().into_string().ok());
        let mut names = Vec::from_iter(names.filter(|name| check_name("instance", name).is_ok()));
        names.sort();
        Ok(names)
    }

    /// How far the instance has come, by the broker's own folder. Storage is not asked.
    pub fn status(&self, name: &str) -> Result<Status> {
        let Registration { project, held, stopped, least_generation, .. } =
            self.registration(name)?;
        let Watermark { mark, admitted, snapshot, .. } = self.watermark(name)?;
        let (epoch, generation, release) =
            admitted.map_or((0, 0, None), |it| (it.boot.epoch, it.generation, it.release));
        Ok(Status {
            name: name.into(),
            project,
            held,
            stopped,
            epoch,
            generation: generation.max(least_generation),
            image: release.map(|release| release.image.to_string()),
            records: mark.head.checkpoint.size,
            snapshot,
            written: mark.time,
        })
    }

    /// Finds the end of the instance's log in storage, whether or not a broker is running.
    pub fn read(&self, name: &str) -> Result<Stored> {
        // The time is taken first: everything acknowledged by then is above the watermark or in it.
        let time = now();
        let registration = self.registration(name)?;
        let store = self.store(name)?;
        let summary =
            store.last(&self.watermark(name)?)?.map_or_else(Summary::empty, |last| last.after);
        // This folder knows nothing of what another broker acknowledged later.
        let is_ours = !registration.held && summary.writer_restored <= self.config.restored;
        let complete_until = if is_ours { time } else { summary.mark.time };
        let keys = self.state_keys(name, &registration);
        let erasable = self.erasable_keys(name)?;
        Ok(Stored { keys, head: summary.mark.head, complete_until, erasable, store, summary })
    }

    /// Reads every segment, and the snapshot that a boot would use.
    pub fn check(&self, name: &str) -> Result<Status> {
        let mut stored = self.read(name)?;
        let editing = self.lock_for_editing()?;
        // Raising the watermark means that `confirm` accepts no less than the owner is shown here.
        // No broker writes the watermark of a held instance.
        if self.registration(name)?.held {
            self.raise_watermark(name, &stored)?;
        }
        drop(editing);
        stored.groups(0)?.try_for_each(|group| group.map(drop))?;
        if let Some(&kept) = stored.summary.snapshots.first() {
            stored.store.parts(kept, &mut stored.erasable).try_for_each(|parts| parts.map(drop))?;
        }
        self.status(name)
    }

    pub(crate) fn registration(&self, name: &str) -> Result<Registration> {
        Registration::read(&self.registration_path(name)?)
    }

    pub(crate) fn registration_path(&self, name: &str) -> Result<PathBuf> {
        Ok(self.instance_folder(name)?.join(REGISTRATION))
    }

    pub(crate) fn register(&self, name: &str, registration: &Registration) -> Result<()> {
        versioned::write(&self.registration_path(name)?, registration)
    }

    pub(crate) fn watermark(&self, name: &str) -> Result<Watermark> {
        Watermark::read(&self.instance_folder(name)?)
    }

    /// The instance's newest boot, if it is this one.
    pub(crate) fn newest(&self, name: &str, epoch: u64, key: &PublicKey) -> Result<Admitted> {
        Admitted::check(self.watermark(name)?.admitted.as_ref(), epoch, key).cloned()
    }

    pub(crate) fn store(&self, name: &str) -> Result<LogStore> {
        let key = self.derive("anchorite/storage-key/1", name);
        Ok(LogStore { storage: self.storage()?, instance: name.into(), key })
    }

    /// Opens the log for writing. The caller must have [`Self::lock_for_serving`].
    pub(crate) fn log(&self, name: &str) -> Result<Log> {
        let keys = self.erasable_keys(name)?;
        Log::open(self.store(name)?, keys, self.instance_folder(name)?, self.config.restored)
    }

    fn raise_watermark(&self, name: &str, stored: &Stored) -> Result<()> {
        Watermark::at(&stored.summary).write(&self.instance_folder(name)?)
    }

    fn instance_folder(&self, name: &str) -> Result<PathBuf> {
        check_name("instance", name).map_err(|error| Error::Refused(error.to_string()))?;
        let folder = self.folder.join(INSTANCES).join(name);
        // A folder that cannot be read says nothing of who is registered, and must stop no VM.
        let exists = self.folder.join(INSTANCES).metadata().and_then(|_| folder.try_exists());
        if !exists.with_context(|| format!("cannot read {}", folder.display()))? {
            return Err(Error::Refused(format!("the instance \"{name}\" is not registered")));
        }
        Ok(folder)
    }
}

impl Stored {
    /// The groups from number `first` on. They are the log's only if the reading ends without an error.
    pub fn groups(&self, first: u64) -> Result<impl Iterator<Item = Result<Group>> + use<>> {
        Ok(self.stored_groups(first)?.map(|stored| Ok(stored?.group)))
    }

    /// Like [`Self::groups`], each with what is still retained of its records.
    pub fn groups_with_retained(
        &mut self,
        first: u64,
    ) -> Result<impl Iterator<Item = Result<(Group, Retained)>>> {
        Ok(self.stored_groups(first)?.map(|stored| {
            let StoredGroup { group, annex } = stored?;
            Ok((group, self.erasable.retained(annex)?))
        }))
    }

    /// Like [`Self::groups_with_retained`], from the group that holds the record with this index.
    pub fn groups_from_record(
        &mut self,
        index: u64,
    ) -> Result<impl Iterator<Item = Result<(Group, Retained)>>> {
        let mark = self.summary.mark;
        let segment = self.store.find(0..mark.segments(), |head| head.checkpoint.size <= index)?;
        let is_before = move |it: &StoredGroup| it.group.checkpoint.size <= index;
        let groups = self.store.groups(segment, mark);
        Ok(groups.skip_while(move |it| it.as_ref().is_ok_and(is_before)).map(|stored| {
            let StoredGroup { group, annex } = stored?;
            Ok((group, self.erasable.retained(annex)?))
        }))
    }

    fn stored_groups(
        &self,
        first: u64,
    ) -> Result<impl Iterator<Item = Result<StoredGroup>> + use<>> {
        let segments = if first == 0 { 0..0 } else { 0..self.summary.mark.segments() };
        let segment = self.store.find(segments, |head| head.groups <= first)?;
        let groups = self.store.groups(segment, self.summary.mark);
        Ok(groups.skip_while(move |it| it.as_ref().is_ok_and(|it| it.group.number < first)))
    }
}
