//! Checks an export offline, from the pinned broker key down to each record.
//!
//! Whether the log is intact is settled first. Only then are other findings reported, so that each
//! has a verdict of its own and an edited file never passes for a VM that misbehaved.

mod error;
mod log;
mod note;
mod people;

use std::io::BufRead;

use anchorite_audit::extract::Extract;
use anchorite_wire::Time;
use anchorite_wire::attestation::Attestation;
use anchorite_wire::fixed::Digest;
use anchorite_wire::keys::PublicKey;
use serde::Serialize;

pub use self::error::{BadBoot, Break, Cause, Check, Error, Finding, Signer, Span, WhyMissing};
use self::log::Log;
use crate::export::Line;
use crate::matching::{Ledger, Tally};
use crate::parse;
use crate::proof::ProofBuilder;
use crate::receipt::Claim;

/// What an export is checked against.
#[derive(Clone, Copy)]
pub struct Checks<'a> {
    /// The pinned broker's key.
    pub broker: &'a PublicKey,
    /// Judges each boot's evidence.
    pub accept: &'a dyn Fn(&Attestation) -> Result<(), Cause>,
    /// The challenge that it must answer.
    pub nonce: Option<Digest>,
    /// An export that it must extend.
    pub earlier: Option<&'a Verified>,
    /// The receipts whose records it must hold.
    pub receipts: &'a [Claim],
    /// Keeps every leaf, at 32 bytes each, for [`Verified::proofs`].
    pub proofs: bool,
}

/// What a log that passed every check holds.
#[derive(Debug, Serialize)]
pub struct Verified {
    pub instance: String,
    /// The size of the log.
    pub records: u64,
    /// How many of those the export shows.
    pub shown: u64,
    /// How many of those are redacted, and have no original any more.
    pub erased: u64,
    /// How many arguments, results and payloads it holds.
    pub contents: u64,
    pub boots: u64,
    pub calls: u64,
    pub root: Digest,
    /// The log had no further records at this time.
    pub complete_until: Time,
    /// The VM's last signed note.
    pub checkpoint: Option<String>,
    /// What the closing line signs. An export of version 1 has none.
    pub extract: Option<Extract>,
    /// How effects and admissions match, unless hidden records leave that unproved.
    pub effects: Option<Tally>,
    #[serde(skip)]
    pub booted: Vec<Booted>,
    /// The index of each receipt's record.
    #[serde(skip)]
    pub receipts: Vec<u64>,
    #[serde(skip)]
    pub proofs: Option<ProofBuilder>,
    /// What is still open, so that matching can go on in an export that starts where this one ends.
    #[serde(skip)]
    ledger: Option<Ledger>,
}

/// A boot in the log.
#[derive(Debug, Serialize)]
pub struct Booted {
    pub epoch: u64,
    pub time: Time,
    /// The hash of the image's policy.
    pub policy: Digest,
}

impl Verified {
    /// Whether the export leaves out any record of the log.
    pub fn is_partial(&self) -> bool {
        self.shown < self.records
    }
}

impl<'a> Checks<'a> {
    /// Only the checks that every export must pass.
    pub fn new(
        broker: &'a PublicKey,
        accept: &'a dyn Fn(&Attestation) -> Result<(), Cause>,
    ) -> Self {
        Self { broker, accept, nonce: None, earlier: None, receipts: &[], proofs: false }
    }

    /// Reads an export to its end, and makes the checks.
    pub fn verify(self, input: impl BufRead) -> Result<Verified, Error> {
        self.verify_each(input, |_| ())
    }

    /// Like [`Self::verify`], and shows `each` the lines as they come. They count only if this succeeds.
    pub fn verify_each(
        self,
        input: impl BufRead,
        mut each: impl FnMut(&Line),
    ) -> Result<Verified, Error> {
        let mut log = Log::new(self);
        let last = parse::lines(input, |line, parsed| {
            parsed.iter().for_each(&mut each);
            log.line(line, parsed).map_err(|problem| Error::Broken { line, problem })
        })?;
        log.verdict(last)
    }
}
