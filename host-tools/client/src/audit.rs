//! Reads the log through the VM, for a principal with the right `audit`.

use std::io::Write;

use anchorite_audit::extract::{AuditRequest, Piece};
use anchorite_audit::query::Query;
use anchorite_audit::record::Record;
use anchorite_audit::tree;
use anchorite_auditor::export::{self, Lines};
use anchorite_auditor::pieces;
use anchorite_wire::fixed::Digest;
use http_body_util::BodyExt as _;
use hyper::body::Incoming;

use crate::{Error, Principal};

/// A place in the log. It holds no connection, so it outlasts reconnects and reboots.
#[derive(Clone, Debug)]
pub struct Trail {
    next: u64,
    seen: Digest,
}

/// A durable record, on the word of the attested VM.
#[derive(Clone, Debug)]
pub struct Seen {
    pub index: u64,
    pub leaf: Digest,
    /// None if it is above the principal's clearance.
    pub record: Option<Record>,
}

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error(transparent)]
    Vm(#[from] Error),
    #[error(transparent)]
    Export(#[from] export::Error),
}

impl Trail {
    pub fn from_index(index: u64) -> Self {
        Self { next: index, seen: Digest::default() }
    }
}

impl Principal {
    /// The next page of records, which is empty if there are none yet. A failure leaves `trail` as it was.
    pub async fn follow(&mut self, trail: &mut Trail) -> Result<Vec<Seen>, Error> {
        let (mut page, mut reached) = (Vec::new(), None);
        let each = |piece: Piece<'_>| {
            let (leaf, record) = match piece {
                Piece::Record(bytes) => (
                    tree::leaf(bytes),
                    Some(anchorite_wire::decode(bytes).map_err(|_| Error::unexpected())?),
                ),
                Piece::Hidden(leaf) => (leaf, None),
                Piece::Reached(head) => {
                    reached = Some(head);
                    return Ok(());
                }
                Piece::Failed(reason) => return Err(Error::Unreachable(reason.into())),
                _ => return Err(Error::unexpected()),
            };
            page.push(Seen { index: trail.next + page.len() as u64, leaf, record });
            Ok(())
        };
        read(
            self.post("/audit", &AuditRequest::Follow { from: trail.next, seen: trail.seen })
                .await?,
            each,
        )
        .await?;
        *trail = Trail {
            next: trail.next + page.len() as u64,
            seen: reached.ok_or_else(Error::unexpected)?,
        };
        Ok(page)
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
