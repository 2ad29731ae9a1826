//! The ways in which an export fails verification.

use std::{fmt, io};

use anchorite_wire::attestation::EndorsementError;
use anchorite_wire::fixed::Digest;
use serde::Serialize;

use crate::content::Kind;
use crate::export::VERSION;
use crate::matching::Mismatch;
use crate::parse::BadLine;

/// Why the caller's judge of evidence refuses a boot.
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why an export does not pass.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The export is not as it was signed.
    #[error("line {line}: {problem}")]
    Broken { line: u64, problem: Break },
    /// The export is as it was signed, and fails another check.
    #[error("line {line}: the log is intact, but {finding}")]
    Failed { line: u64, finding: Finding },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// How an export differs from one that was signed.
#[derive(Debug, thiserror::Error)]
pub enum Break {
    #[error("where record {next} belongs, {problem}")]
    Unreadable { next: u64, problem: BadLine },
    #[error(transparent)]
    Changed(BadLine),

    #[error("the export's opening line is missing")]
    NoOpeningLine,
    #[error("the opening line is repeated")]
    RepeatedOpeningLine,
    #[error("this release reads exports up to version {VERSION}, not {0}")]
    UnknownVersion(u32),
    #[error("an export of version {0} has no such line")]
    LineOfAnotherVersion(u32),
    #[error("this line cannot stand for the start of the log")]
    BadStart,
    #[error("the export starts within a boot, but {0}")]
    BadBootAtStart(BadBoot),

    #[error("record {index} stands where record {expected} belongs: records were moved or removed")]
    OutOfPlace { index: u64, expected: u64 },
    #[error("record {0} comes before any boot record")]
    RecordBeforeBoot(u64),
    #[error("record {index} starts a boot, but {problem}")]
    BadBoot { index: u64, problem: BadBoot },

    #[error("these hashes cannot stand for {records} records from record {index} on")]
    BadGap { index: u64, records: u64 },
    #[error("this is not the {kind} of which record {index}, just above, has the hash")]
    WrongContent { index: u64, kind: Kind },

    #[error("a checkpoint comes before any boot record")]
    CheckpointBeforeBoot,
    #[error("the checkpoint for {span} is not signed with the key of boot {epoch}")]
    CheckpointNotSigned { span: Span, epoch: u64 },
    #[error("the checkpoint covers {covered} records, and {above} stand above it")]
    CheckpointMisplaced { covered: u64, above: u64 },
    #[error("one of {0} was rewritten: they do not give the root that the VM signed")]
    Rewritten(Span),
    #[error("no checkpoint covers {0}")]
    Uncovered(Span),

    #[error("the log is cut: it stops after {0} records, with no closing line")]
    NoClosingLine(u64),
    #[error("there is more after the {0}'s closing line")]
    AfterClosingLine(Signer),
    #[error("the pinned broker did not sign the closing line")]
    NotClosedByBroker,
    #[error("the last boot's key did not sign the closing line")]
    NotClosedByVm,
    #[error("the log is cut: the {signer} signed for {signed} records, not {found}")]
    Cut { signer: Signer, signed: u64, found: u64 },
    #[error("the {0}'s closing line is for another log")]
    ClosesAnotherLog(Signer),

    #[error("record {0} was hidden, in an export that is signed as whole")]
    HiddenInWholeLog(u64),
    #[error("records were hidden or shown after the export was signed")]
    OtherGaps,
    #[error("it withholds {0} records, and the broker has no clearance to go by")]
    WithheldByBroker(u64),
    #[error("it claims to withhold {withheld} records, and hides {hidden}")]
    WithheldButShown { withheld: u64, hidden: u64 },
    #[error("it hides {0} records that no filter or clearance explains")]
    HiddenWithoutReason(u64),
}

/// What is wrong with a boot record.
#[derive(Debug, thiserror::Error)]
pub enum BadBoot {
    #[error("it shows another kind of record")]
    NotABoot,
    #[error(transparent)]
    NotEndorsed(EndorsementError),
    #[error("its evidence is for another instance or purpose")]
    OtherPurpose,
    #[error("the broker started that boot on another log than the one above it")]
    OtherLog,
}

/// What is wrong with an intact log.
#[derive(Debug, thiserror::Error)]
pub enum Finding {
    #[error("the pins do not accept boot {epoch}: {cause}")]
    Evidence { epoch: u64, cause: Cause },
    #[error("it does not answer this challenge, as if replayed")]
    Replayed,
    #[error("its first {0} records are not the earlier export's: the log was forked")]
    Forked(u64),
    #[error("the earlier export is of the instance \"{0}\"")]
    OtherInstance(String),
    #[error(
        "it has {records} records and the earlier export {earlier}: the log was rewound, or the two \
         are in the wrong order"
    )]
    Rewound { records: u64, earlier: u64 },
    #[error(
        "it starts at record {first}, so it cannot show that it extends the earlier export\n  \
         help: export it with --from {earlier}"
    )]
    StartsTooLate { first: u64, earlier: u64 },
    #[error(
        "it hides the place where the earlier export ends, so it cannot show that it extends that\n  \
         help: export it with --from {0}, or with --leaves"
    )]
    EarlierEndsInGap(u64),
    #[error("it lacks {missing} of the {all} receipts, such as leaf {oldest}: {reason}")]
    MissingReceipts { missing: usize, all: usize, oldest: Digest, reason: WhyMissing },
    #[error("record {index} {mismatch}")]
    Effects { index: u64, mismatch: Mismatch },
    #[error("record {index} {problem}")]
    People { index: u64, problem: super::people::BadPerson },
}

/// Why the log may lack the records of some receipts.
#[derive(Debug, thiserror::Error)]
pub enum WhyMissing {
    #[error("the VM dated them after the export, so export again")]
    Later,
    #[error(
        "they were dropped, or are among the records that its filter hides\n  \
         help: export it with --leaves, or with a filter that shows those calls"
    )]
    MaybeHidden,
    #[error("they were dropped, or are for another log, or come before record {0}")]
    MaybeBefore(u64),
    #[error("the log has dropped calls that were answered, or the receipts are for another log")]
    Dropped,
}

/// A check that an intact log can fail. If it fails several, the first in this order is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Evidence,
    Challenge,
    Earlier,
    Receipts,
    Effects,
    People,
}

/// Who signs an export's closing line.
#[derive(Clone, Copy, Debug)]
pub enum Signer {
    Broker,
    Vm,
}

/// The records from the index `first` to the index `last`.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub first: u64,
    pub last: u64,
}

impl Finding {
    /// The check that found this.
    pub fn check(&self) -> Check {
        match self {
            Self::Evidence { .. } => Check::Evidence,
            Self::Replayed => Check::Challenge,
            Self::Forked(_)
            | Self::OtherInstance(_)
            | Self::Rewound { .. }
            | Self::EarlierEndsInGap(_)
            | Self::StartsTooLate { .. } => Check::Earlier,
            Self::MissingReceipts { .. } => Check::Receipts,
            Self::Effects { .. } => Check::Effects,
            Self::People { .. } => Check::People,
        }
    }
}

impl fmt::Display for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Broker => "broker",
            Self::Vm => "VM",
        })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "records {} to {}", self.first, self.last)
    }
}
