//! Writes the log as JSON Lines, for auditors.

use std::io::{self, Write};

use anchorite_audit::bookmark::Bookmark;
use anchorite_audit::damage::Damage;
use anchorite_audit::extract::{Extract, Extractor, Piece, version_2};
use anchorite_audit::group::Group;
use anchorite_audit::link::Complete;
use anchorite_audit::query::Query;
use anchorite_audit::record::Record;
use anchorite_audit::retained::Retained;
use anchorite_audit::tree::{self, Run};
use anchorite_wire::Time;
use anchorite_wire::fixed::Digest;
use anchorite_wire::keys::{Secret, SecretKey, Signed};
use serde::{Deserialize, Serialize};

use crate::content::Content;

/// The version of every export that is written. It ends with [`Line::Close`].
pub const VERSION: u32 = 3;
/// An earlier version that is still read. It has a line for each record, and ends with [`Line::CloseVersion2`].
pub const LEAVES_VERSION: u32 = 2;
/// An earlier version that is still read. It holds a whole log, and ends with [`Line::End`].
pub const WHOLE_LOG_VERSION: u32 = 1;

/// One line of an export.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Line {
    /// The first line.
    AnchoriteAudit { version: u32, instance: String },
    /// Stands for the first `size` records: the roots of their perfect subtrees, and their last boot.
    Start { size: u64, edge: Vec<Digest>, boot: Record },
    /// A record.
    Entry {
        index: u64,
        leaf: Digest,
        record: Record,
        /// Only a record that the log holds redacted has one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        form: Option<Form>,
    },
    /// What the record above holds the salted hash of.
    Content(Content),
    /// Consecutive records that are hidden.
    Gap(Run),
    /// A record that is filtered out, or above the principal's clearance.
    Hidden { index: u64, leaf: Digest },
    /// A signed note that covers every record above it.
    Checkpoint(String),
    /// The last line in [`WHOLE_LOG_VERSION`].
    End(Signed<Complete>),
    /// The last line.
    Close(Box<Signed<Extract>>),
    /// The last line in [`LEAVES_VERSION`]. It has the same name, so [`parse`](crate::parse) tells them apart.
    #[serde(rename = "close", skip_deserializing)]
    CloseVersion2(Box<Signed<version_2::Extract>>),
}

/// Which form an export shows of a record that the log holds redacted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    /// The record as it was. Its leaf is that of [`Record::redacted`].
    Original,
    /// The original has been erased, or has expired.
    Redacted,
}

/// The record that a piece shows.
pub struct Shown {
    pub leaf: Digest,
    pub record: Record,
    pub form: Option<Form>,
}

/// Why an export could not be written.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Damage(#[from] Damage),
    #[error("the log holds a record that needs a later release")]
    UnknownRecord,
    #[error("this is not an export")]
    NotAnExport,
    #[error("the log has {size} records, so no export can start at record {from}")]
    StartsPastTheEnd { size: u64, from: u64 },
    /// The sender of the pieces gave up, with this reason.
    #[error("{0}")]
    Aborted(String),
    #[error("the export stops before its closing line")]
    Cut,
    #[error("cannot write the export")]
    Io(#[from] io::Error),
}

/// Turns an instance's groups, from the first or from a bookmark, into an export that the broker signs.
pub struct Exporter<W> {
    lines: Lines<W>,
    extractor: Extractor,
}

/// Writes pieces as lines.
pub struct Lines<W> {
    out: W,
    /// The index of the next record.
    index: u64,
    /// Whether the last line written was the closing line.
    closed: bool,
}

impl Shown {
    /// Fails unless `piece` shows a record.
    pub fn in_piece(piece: &Piece<'_>) -> Result<Self, Error> {
        let (bytes, form) = match *piece {
            Piece::Record(bytes) => (bytes, None),
            Piece::Original(bytes) => (bytes, Some(Form::Original)),
            Piece::Redacted(bytes) => (bytes, Some(Form::Redacted)),
            _ => return Err(Error::NotAnExport),
        };
        let record: Record = anchorite_wire::decode(bytes).map_err(|_| Error::UnknownRecord)?;
        let leaf = match form {
            Some(Form::Original) => record.redacted().ok_or(Error::NotAnExport)?.leaf(),
            _ => tree::leaf(bytes),
        };
        Ok(Self { leaf, record, form })
    }
}

impl<W: Write> Exporter<W> {
    /// Starts an export of the whole log.
    pub fn new(out: W, instance: &str, state_key: Secret) -> Result<Self, Error> {
        Self::answering(Query::default(), out, instance, state_key)
    }

    /// Starts an export of what `query` selects.
    pub fn answering(
        query: Query,
        out: W,
        instance: &str,
        state_key: Secret,
    ) -> Result<Self, Error> {
        let lines = Lines::new(out, instance)?;
        Ok(Self { lines, extractor: Extractor::new(instance, state_key, query) })
    }

    /// Starts at `bookmark`, and not at the first group.
    pub fn skip_to(&mut self, bookmark: &Bookmark) -> Result<(), Error> {
        Ok(self.extractor.skip_to(bookmark)?)
    }

    /// Sets the state key for the groups that follow.
    pub fn use_key(&mut self, state_key: Secret) {
        self.extractor.use_key(state_key);
    }

    /// Writes the lines for the next group, of which nothing is retained.
    pub fn group(&mut self, group: Group) -> Result<(), Error> {
        self.group_with(group, &Retained::default())
    }

    /// Writes the lines for the next group.
    pub fn group_with(&mut self, group: Group, retained: &Retained) -> Result<(), Error> {
        self.lines.pieces(|out| self.extractor.group(group, retained, &mut |_| true, out))
    }

    /// Closes the export under the broker's key, and returns the number of records in the log.
    pub fn finish(mut self, broker: &SecretKey, time: Time) -> Result<u64, Error> {
        self.lines.pieces(|out| {
            self.extractor.flush(out);
            Ok(())
        })?;
        self.lines.piece(self.extractor.close(broker, None, time))?;
        self.lines.finish()
    }
}

impl<W: Write> Lines<W> {
    /// Writes the opening line.
    pub fn new(out: W, instance: &str) -> Result<Self, Error> {
        Self::of_version(VERSION, out, instance)
    }

    /// Like [`Self::new`], for the pieces of any release.
    pub fn of_version(version: u32, out: W, instance: &str) -> Result<Self, Error> {
        let mut lines = Self { out, index: 0, closed: false };
        lines.line(&Line::AnchoriteAudit { version, instance: instance.into() })?;
        Ok(lines)
    }

    /// Writes the line for `piece`.
    pub fn piece(&mut self, piece: Piece<'_>) -> Result<(), Error> {
        let decode = |bytes| anchorite_wire::decode(bytes).map_err(|_| Error::UnknownRecord);
        let index = self.index;
        let line = match piece {
            Piece::Start { size, edge, boot } => Line::Start { size, edge, boot: decode(boot)? },
            Piece::Record(_) | Piece::Original(_) | Piece::Redacted(_) => {
                let Shown { leaf, record, form } = Shown::in_piece(&piece)?;
                Line::Entry { index, leaf, record, form }
            }
            Piece::Content(part, bytes) => Line::Content(
                Content::new(index.saturating_sub(1), part, bytes).ok_or(Error::NotAnExport)?,
            ),
            Piece::Gap(run) => Line::Gap(run),
            Piece::Hidden(leaf) => Line::Hidden { index, leaf },
            Piece::Checkpoint(note) => Line::Checkpoint(note.into()),
            Piece::Close(extract) => Line::Close(extract),
            Piece::CloseVersion2(extract) => Line::CloseVersion2(extract),
            Piece::Reached { .. } => return Err(Error::NotAnExport),
            Piece::Short { size, from } => return Err(Error::StartsPastTheEnd { size, from }),
            Piece::Failed(reason) => return Err(Error::Aborted(reason.into())),
        };
        self.index = match line {
            Line::Start { size, .. } => size,
            Line::Entry { .. } | Line::Hidden { .. } => index.saturating_add(1),
            Line::Gap(Run { records, .. }) => index.saturating_add(records),
            _ => index,
        };
        self.line(&line)
    }

    /// Checks that the export was closed, and returns the number of records in the log.
    pub fn finish(mut self) -> Result<u64, Error> {
        self.out.flush()?;
        if self.closed { Ok(self.index) } else { Err(Error::Cut) }
    }

    /// Writes the pieces that `make` gives out, up to the first that fails.
    fn pieces(
        &mut self,
        make: impl FnOnce(&mut dyn FnMut(Piece<'_>)) -> Result<(), Damage>,
    ) -> Result<(), Error> {
        let mut written = Ok(());
        make(&mut |piece| {
            if written.is_ok() {
                written = self.piece(piece);
            }
        })?;
        written
    }

    fn line(&mut self, line: &Line) -> Result<(), Error> {
        self.closed = matches!(line, Line::Close(_) | Line::CloseVersion2(_));
        serde_json::to_writer(&mut self.out, line).map_err(io::Error::from)?;
        Ok(self.out.write_all(b"\n")?)
    }
}
