//! What a principal asks of `POST /audit`, and the pieces of the answer.

use anchorite_wire::Time;
use anchorite_wire::fixed::{Digest, hash};
use anchorite_wire::keys::{Signed, Statement};
use serde::{Deserialize, Serialize};

use super::version_2;
use crate::query::Query;
use crate::retained::Part;
use crate::tree::Run;

/// The body of `POST /audit`, in postcard. The reply is a sequence of [`Piece`]s.
#[derive(Serialize, Deserialize)]
pub enum AuditRequest {
    /// Asks for a signed export.
    Export(Query),
    /// Asks for one unsigned page of records.
    Follow {
        /// The index of the page's first record.
        from: u64,
        /// The hash in the [`Piece::Reached`] that ended the page before.
        seen: Digest,
    },
}

/// One item of an export or a page. QR frames hold its postcard encoding, so a new variant goes at the end.
#[derive(Serialize, Deserialize)]
pub enum Piece<'a> {
    /// Stands for the records before the first that was asked for.
    Start {
        /// The number of those records.
        size: u64,
        /// The [edge](crate::tree::MerkleTree::edge) of their tree.
        edge: Vec<Digest>,
        /// The last boot record among them, in postcard.
        #[serde(with = "serde_bytes")]
        boot: &'a [u8],
    },
    /// A record in postcard.
    Record(#[serde(with = "serde_bytes")] &'a [u8]),
    /// The leaf of a record that is filtered out, or above the principal's clearance.
    Hidden(Digest),
    /// A signed note that covers every record before it.
    Checkpoint(&'a str),
    /// Ends an export of version 2, in the QR frames of an earlier release.
    CloseVersion2(Box<Signed<version_2::Extract>>),
    /// Ends a page.
    Reached {
        /// The log's hash chain if the page reached the log's end, and otherwise zeros.
        head: Digest,
        /// How many erasures had finished before the page was read. Pages from before one may hold what it erased.
        erasures: u64,
    },
    /// Ends an export or a page early, with the reason.
    Failed(&'a str),
    /// Says that the log ends before the first record that was asked for.
    Short {
        /// The number of records in the log.
        size: u64,
        /// The index that was asked for.
        from: u64,
    },
    /// Ends an export.
    Close(Box<Signed<Extract>>),
    /// Stands for consecutive records that are hidden.
    Gap(Run),
    /// A record in postcard, whose leaf is that of its [redacted](crate::redaction) form.
    Original(#[serde(with = "serde_bytes")] &'a [u8]),
    /// A redacted record in postcard, whose original is gone.
    Redacted(#[serde(with = "serde_bytes")] &'a [u8]),
    /// Arguments, a result or a payload, of which the record before it has the salted hash.
    Content(Part, #[serde(with = "serde_bytes")] &'a [u8]),
}

/// The signer's statement that this was the log at `time`, and that the export shows all that it should.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Extract {
    /// The instance's name.
    pub instance: String,
    /// The number of records in the log.
    pub size: u64,
    /// Their Merkle root.
    pub root: Digest,
    /// When the log had no further records.
    pub time: Time,
    /// What the export answers.
    pub query: Query,
    /// The principal whom the VM answered. If there is none, the broker signs and not the VM.
    pub principal: Option<Auditor>,
    /// How many records are above that principal's clearance, whether or not the query selects them.
    pub withheld: u64,
    /// [`Gaps::digest`].
    pub gaps: Digest,
}

/// A principal who asked the VM for an export.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Auditor {
    /// The principal's name in the policy.
    pub name: String,
    /// The highest label that the principal may read.
    pub clearance: String,
}

/// Commits to which records of an export are hidden, so that nobody can hide another after it is signed.
#[derive(Default)]
pub struct Gaps {
    /// A hash chain over the indexes at which hiding starts or stops, and over each [`Extra`]. It begins with
    /// zeros, or with the leaf of the boot record in [`Piece::Start`], which nothing else covers.
    pub digest: Digest,
    hiding: bool,
}

/// What an export has of a record, besides its logged form alone.
#[derive(Clone, Copy)]
pub enum Extra {
    /// [`Piece::Original`].
    Original,
    /// [`Piece::Redacted`].
    Redacted,
    /// [`Piece::Content`].
    Content(Part),
}

impl Gaps {
    /// Notes whether the next record, which has this index, is hidden.
    pub fn note(&mut self, index: u64, hidden: bool) {
        if hidden != self.hiding {
            self.hiding = hidden;
            self.digest = hash(&[&self.digest.0, &index.to_be_bytes()]);
        }
    }

    /// Notes what else the export has of that record, so that nobody can make it look erased.
    pub fn note_extra(&mut self, index: u64, extra: Extra) {
        let kind: u8 = match extra {
            Extra::Original | Extra::Content(Part::Original) => 1,
            Extra::Redacted => 2,
            Extra::Content(Part::Arguments(_)) => 3,
            Extra::Content(Part::Result(_)) => 4,
            Extra::Content(Part::Payload(_)) => 5,
        };
        self.digest = hash(&[&self.digest.0, &index.to_be_bytes(), &[kind]]);
    }
}

impl Statement for Extract {
    const DOMAIN: &'static str = "anchorite/export/3";
}
