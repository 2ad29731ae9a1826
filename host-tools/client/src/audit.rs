//! Reads the log through the VM, for a principal with the right `audit`.

use std::io::{self, Write};

use anchorite_audit::extract::{AuditRequest, Piece};
use anchorite_audit::query::Query;
use anchorite_audit::record::Record;
use anchorite_auditor::export::{self, Form, Lines, Shown};
use anchorite_auditor::pieces;
use anchorite_auditor::story::{self, Story, Topic};
use anchorite_auditor::verify::{self, Cause, Checks};
use anchorite_measurement::evidence;
use anchorite_measurement::pins::{Pins, Release};
use anchorite_wire::attestation::Attestation;
use anchorite_wire::fixed::Digest;
use http_body_util::BodyExt as _;
use hyper::body::Incoming;

use crate::{Error, Principal};

/// A place in the log. It holds no connection, so it outlasts reconnects and reboots.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trail {
    next: u64,
    seen: Digest,
    /// How many erasures had finished before the last page was read.
    erasures: Option<u64>,
}

/// A durable record, on the word of the attested VM.
#[derive(Clone, Debug)]
pub struct Seen {
    pub index: u64,
    pub leaf: Digest,
    /// None if it is above the principal's clearance.
    pub record: Option<Record>,
    /// Whether only the record's redacted form is left.
    pub erased: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error(transparent)]
    Vm(#[from] Error),
    #[error(transparent)]
    Export(#[from] export::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum StoryError {
    #[error(transparent)]
    Export(#[from] ExportError),
    #[error(transparent)]
    Verify(#[from] verify::Error),
}

/// Judges a logged boot's evidence as of that boot's time, and returns the release that it ran.
pub fn accept(pins: &Pins, attestation: &Attestation) -> Result<Option<Release>, Cause> {
    let Attestation { kind, evidence, binding, boot } = attestation;
    Ok(evidence::check(pins, *kind, evidence, &binding.statement, boot.statement.time)?.release)
}

impl Seen {
    /// The record with this index, which `piece` shows or hides.
    pub fn in_piece(index: u64, piece: &Piece<'_>) -> Result<Self, export::Error> {
        if let Piece::Hidden(leaf) = *piece {
            return Ok(Self { index, leaf, record: None, erased: false });
        }
        let Shown { leaf, record, form } = Shown::in_piece(piece)?;
        Ok(Self { index, leaf, record: Some(record), erased: form == Some(Form::Redacted) })
    }
}

impl Trail {
    /// An earlier place, from which nothing is read until the log has grown.
    pub fn back_to(&self, index: u64) -> Self {
        Self { next: index, ..*self }
    }

    pub fn from_index(index: u64) -> Self {
        Self { next: index, seen: Digest::default(), erasures: None }
    }

    /// Whether what was read up to this place may hold something that was erased before `later` was read.
    pub fn is_outdated_by(&self, later: &Self) -> bool {
        self.erasures.is_some() && self.erasures != later.erasures
    }
}

impl Principal {
    /// The next page of records, which is empty if there are none yet. A failure leaves `trail` as it was.
    pub async fn follow(&mut self, trail: &mut Trail) -> Result<Vec<Seen>, Error> {
        let (mut page, mut reached) = (Vec::new(), None);
        let each = |piece: Piece<'_>| {
            match piece {
                Piece::Reached { head, erasures } => reached = Some((head, erasures)),
                Piece::Failed(reason) => return Err(Error::Unreachable(reason.into())),
                piece => {
                    let seen = Seen::in_piece(trail.next + page.len() as u64, &piece);
                    page.push(seen.map_err(|_| Error::unexpected())?);
                }
            }
            Ok(())
        };
        read(
            self.post("/audit", &AuditRequest::Follow { from: trail.next, seen: trail.seen })
                .await?,
            each,
        )
        .await?;
        let (seen, erasures) = reached.ok_or_else(Error::unexpected)?;
        *trail = Trail { next: trail.next + page.len() as u64, seen, erasures: Some(erasures) };
        Ok(page)
    }

    /// Tells a story from a fresh export, whose boots `pins` must accept. A principal who may not read
    /// `contents` gets it without them, and its caveats say so. The export is held in memory, up to `most_bytes`.
    pub async fn story(
        &mut self,
        pins: &Pins,
        topic: &Topic,
        contents: bool,
        most_bytes: usize,
    ) -> Result<Story, StoryError> {
        let mut export = BoundedExport { bytes: Vec::new(), most_bytes };
        match self.export_log(topic.query(contents), &mut export).await {
            Err(ExportError::Vm(Error::Refused(_))) if contents => {
                self.export_log(topic.query(false), &mut export).await?
            }
            exported => exported?,
        };
        let (pins, topic) = (pins.clone(), topic.clone());
        // A long story must not hold up a console's other pages.
        let telling = tokio::task::spawn_blocking(move || {
            let accept = |attestation: &_| accept(&pins, attestation).map(drop);
            story::tell(
                Checks::new(&pins.broker, &accept),
                &topic,
                contents,
                export.bytes.as_slice(),
            )
        });
        Ok(telling.await.expect("verifying does not panic")?)
    }

    /// Writes an export that the VM signs, and returns the number of records in the log.
    pub async fn export_log(&mut self, query: Query, out: impl Write) -> Result<u64, ExportError> {
        let body = self.post("/audit", &AuditRequest::Export(query)).await?;
        let mut lines = Lines::new(out, &self.channel().binding().instance)?;
        let each = |piece: Piece<'_>| match piece {
            Piece::Failed(reason) => Err(ExportError::Vm(Error::Unreachable(reason.into()))),
            piece => Ok(lines.piece(piece)?),
        };
        read(body, each).await?;
        Ok(lines.finish()?)
    }
}

/// Takes an export until it is too large.
struct BoundedExport {
    bytes: Vec<u8>,
    most_bytes: usize,
}

impl Write for BoundedExport {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() > self.most_bytes - self.bytes.len() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

async fn read<E: From<Error>>(
    mut body: Incoming,
    mut each: impl FnMut(Piece<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let mut unread = Vec::new();
    let lost = |error| Error::Unreachable(format!("the VM stopped sending the log: {error}"));
    while let Some(frame) = body.frame().await.transpose().map_err(lost)? {
        unread.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        pieces::drain(&mut unread, &mut each)?;
    }
    Ok(())
}
