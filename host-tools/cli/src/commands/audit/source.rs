//! Where a command reads the log: in a broker's storage, or through the VM.

#![cfg_attr(not(feature = "full"), allow(unused_imports))]

use std::io::Write;
use std::path::PathBuf;

use anchorite_audit::extract::{self, Piece};
use anchorite_audit::group::Opener;
use anchorite_audit::query::Query;
use anchorite_auditor::export::{self, Exporter};
#[cfg(feature = "full")]
use anchorite_broker::Home;
use anchorite_client::{ExportError, Seen};
use anchorite_project::Project;
use anchorite_project::test_state::{INSTANCE, TestState};
use anyhow::{Error, Result, ensure};
use clap::builder::ArgPredicate::IsPresent;

#[cfg(not(feature = "full"))]
pub use super::no_storage::Storage;
#[cfg(feature = "full")]
use crate::commands::broker::Place;
use crate::target::AsPrincipal;

/// About the most records in a page from storage.
const PAGE_RECORDS: usize = 50_000;

#[derive(clap::Args)]
pub struct Source {
    /// Ask the running VM, as a principal with the right "audit"; --url, --pins and --key imply it
    #[arg(long, default_value_ifs = ["url", "pins", "key"].map(|id| (id, IsPresent, "true")))]
    vm: bool,
    /// Read this instance from a broker's storage [default: the project's test boots]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["vm", "url", "key"])]
    instance: Option<String>,
    /// That broker's folder [default: .anchorite/broker]
    #[arg(long, value_name = "FOLDER", requires = "instance")]
    dir: Option<PathBuf>,
    #[command(flatten)]
    pub principal: AsPrincipal,
}

/// One instance in a broker's storage.
#[cfg(feature = "full")]
pub struct Storage {
    pub home: Home,
    pub instance: String,
}

impl Source {
    /// The storage to read, unless the VM is to be asked.
    #[cfg(feature = "full")]
    pub fn storage(&self) -> Result<Option<Storage>> {
        Ok(Some(match &self.instance {
            Some(instance) => Storage {
                home: Place { dir: self.dir.clone(), test: false }.open()?,
                instance: instance.clone(),
            },
            None if self.vm => return Ok(None),
            None => {
                let state = TestState::of(&Project::here()?.root);
                ensure!(state.exists(), "this project has never run, so it has no log");
                Storage { home: state.home()?, instance: INSTANCE.into() }
            }
        }))
    }

    #[cfg(not(feature = "full"))]
    pub fn storage(&self) -> Result<Option<Storage>> {
        let part = "the reading of a broker's storage; with --url and --pins it asks the VM";
        ensure!(self.vm && self.instance.is_none(), crate::client_build::lacks(part));
        Ok(None)
    }

    /// Whether it names an instance in storage, and pins too.
    pub fn has_instance_and_pins(&self) -> bool {
        self.instance.is_some() && self.principal.pins().is_some()
    }

    /// Writes an export, and returns the number of records in the log.
    pub async fn export(&self, query: Query, out: impl Write) -> Result<u64> {
        match self.storage()? {
            Some(storage) => storage.export(query, out),
            None => self.principal.connect().await?.export_log(query, out).await.map_err(cause),
        }
    }
}

#[cfg(feature = "full")]
impl Storage {
    /// Writes an export that the broker's key signs, and returns the number of records in the log.
    pub fn export(&self, query: Query, out: impl Write) -> Result<u64> {
        let Self { home, instance } = self;
        let mut stored = home.read(instance)?;
        let bookmark = home.bookmark(instance, &stored, query.unneeded())?;
        let mut exporter = Exporter::answering(query, out, instance, stored.keys.earliest())?;
        if let Some(bookmark) = &bookmark {
            exporter.skip_to(bookmark)?;
        }
        let keys = stored.keys.clone();
        for group in stored.groups_with_retained(bookmark.map_or(0, |it| it.head.groups))? {
            let (group, retained) = group?;
            exporter.use_key(keys.of_group(&group));
            exporter.group_with(group, &retained)?;
        }
        Ok(exporter.finish(home.key(), stored.complete_until)?)
    }

    /// The size of the log by the broker's own folder, which is quick to ask.
    pub fn records(&self) -> Result<u64> {
        Ok(self.home.status(&self.instance)?.records)
    }

    /// A page of the records from this index on, which is empty if there are none.
    pub fn page(&self, from: u64) -> Result<Vec<Seen>> {
        let mut stored = self.home.read(&self.instance)?;
        let keys = stored.keys.clone();
        let mut opener = Opener::new(keys.earliest());
        let mut page = Vec::new();
        for group in stored.groups_from_record(from)? {
            let (group, retained) = group?;
            opener.use_key(keys.of_group(&group));
            let next = from + page.len() as u64;
            let mut keep =
                |piece: Piece<'_>| page.push(Seen::in_piece(from + page.len() as u64, &piece));
            extract::page(&mut opener, group, &retained, next, &mut |_| true, &mut keep)
                .map_err(export::Error::Damage)?;
            if page.len() >= PAGE_RECORDS {
                break;
            }
        }
        Ok(page.into_iter().collect::<Result<_, _>>()?)
    }
}

/// The error within, whose type gives the exit status.
pub fn cause(error: ExportError) -> Error {
    match error {
        ExportError::Vm(error) => error.into(),
        ExportError::Export(error) => error.into(),
    }
}
