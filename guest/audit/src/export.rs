//! The log as JSON Lines, for auditors.

use std::io::{self, Write};

use anchorite_wire::Time;
use anchorite_wire::fixed::Digest;
use anchorite_wire::keys::{Secret, SecretKey, Signed, Statement};
use serde::{Deserialize, Serialize};

use crate::group::{Damage, Entry, Group, Reader};
use crate::record::Record;

pub const VERSION: u32 = 1;

/// An export has a checkpoint at the end of each boot, and after about this many records between.
const CHECKPOINT_RECORDS: u64 = 1000;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Line {
    /// The first line.
    AnchoriteAudit {
        version: u32,
        instance: String,
    },
    Entry {
        index: u64,
        leaf: Digest,
        record: Record,
    },
    /// A signed note that covers every record above it.
    Checkpoint(String),
    /// The last line.
    End(Signed<Complete>),
}

/// The broker's word that this was the whole log at `time`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Complete {
    pub instance: String,
    pub size: u64,
    pub root: Digest,
    pub time: Time,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Damage(#[from] Damage),
    #[error("cannot write the export: {0}")]
    Io(#[from] io::Error),
}

/// Turns an instance's groups, from the first, into an export.
pub struct Exporter<W> {
    out: W,
    instance: String,
    reader: Reader,
    /// The latest group's key and note, until that note is written.
    unwritten: Option<Group>,
    written_size: u64,
}

impl<W: Write> Exporter<W> {
    pub fn new(out: W, instance: &str, state_key: Secret) -> Result<Self, Error> {
        let reader = Reader::new(state_key);
        let mut exporter =
            Self { out, instance: instance.into(), reader, unwritten: None, written_size: 0 };
        exporter.line(&Line::AnchoriteAudit { version: VERSION, instance: instance.into() })?;
        Ok(exporter)
    }

    pub fn group(&mut self, group: Group) -> Result<(), Error> {
        let first = self.reader.head().checkpoint.size;
        let new_boot = self.unwritten.as_ref().is_some_and(|last| last.key != group.key);
        if new_boot || first - self.written_size >= CHECKPOINT_RECORDS {
            self.checkpoint()?;
        }
        self.unwritten = Some(group.clone());

        let mut records = Vec::new();
        self.reader.read(group, |entry| {
            if let Entry::Record(bytes) = entry {
                let record = anchorite_wire::decode(bytes)
                    .map_err(|_| "holds a record that needs a later release")?;
                records.push((crate::tree::leaf(bytes), record));
            }
            Ok(())
        })?;
        (first..)
            .zip(records)
            .try_for_each(|(index, (leaf, record))| self.line(&Line::Entry { index, leaf, record }))
    }

    /// Closes the export under the broker's key, and returns the number of records.
    pub fn finish(mut self, broker: &SecretKey, time: Time) -> Result<u64, Error> {
        self.checkpoint()?;
        let head = self.reader.head().checkpoint;
        let complete =
            Complete { instance: self.instance.clone(), size: head.size, root: head.root, time };
        self.line(&Line::End(broker.sign(complete)))?;
        self.out.flush()?;
        Ok(head.size)
    }

    fn checkpoint(&mut self) -> Result<(), Error> {
        let Some(group) = self.unwritten.take() else { return Ok(()) };
        self.written_size = group.checkpoint.size;
        self.line(&Line::Checkpoint(group.checkpoint.note(
            &self.instance,
            &group.key,
            &group.signature,
        )))
    }

    fn line(&mut self, line: &Line) -> Result<(), Error> {
        serde_json::to_writer(&mut self.out, line).map_err(io::Error::from)?;
        Ok(self.out.write_all(b"\n")?)
    }
}

impl Statement for Complete {
    const DOMAIN: &'static str = "anchorite/export/1";
}
