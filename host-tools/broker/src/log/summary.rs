//! The entries of a stored log, and the summary of them that starts each segment.

use std::ops::Range;

use anchorite_audit::group::{Group, Head};
use anchorite_audit::snapshot::Snapshot;
use anchorite_measurement::digest::{Digest as ImageDigest, Measurement};
use anchorite_measurement::pins::{Expected, Release};
use anchorite_wire::Time;
use anchorite_wire::attestation::Boot;
use anchorite_wire::fixed::Digest;
use anchorite_wire::keys::PublicKey;
use serde::{Deserialize, Serialize};

use crate::retention::{KeyName, SealedAnnex};
use crate::{Error, Result};

/// How many snapshots stay in storage.
const SNAPSHOTS: usize = 2;

/// What one write holds.
#[derive(Serialize, Deserialize)]
pub struct Batch {
    pub time: Time,
    pub entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
pub enum Entry {
    Boot(Admitted),
    Group(Group),
    Snapshot(StoredSnapshot),
    GroupWithAnnex(Group, Box<SealedAnnex>),
    /// The broker destroys the keys that came before these. It is stored so that a broker which stopped just
    /// then, or was restored from an older backup, does so too.
    DestroyKeysBefore(Vec<KeyName>),
}

/// A group, and the annex that it came with.
pub struct StoredGroup {
    pub group: Group,
    pub annex: Option<SealedAnnex>,
}

/// A boot that was given an epoch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Admitted {
    pub boot: Boot,
    pub generation: u64,
    /// A test boot has none.
    pub release: Option<Pinned>,
}

/// What tells one pinned release from another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pinned {
    pub image: ImageDigest,
    /// The SEV-SNP launch digest, TDX's RTMR1, or an enclave's PCR0.
    pub measurement: Measurement,
    /// Only for TDX on our own firmware. A provider's may change under one release.
    pub mrtd: Option<Measurement>,
}

/// A snapshot, and where it is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredSnapshot {
    pub snapshot: Snapshot,
    /// Random. Its objects' tags cover it, so those of another upload cannot stand in.
    pub id: Digest,
    pub first_object: u64,
    pub objects: u64,
    /// The segment that holds the first group after it.
    pub segment: u64,
}

/// The end of one batch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    /// How many batches the log has up to here.
    pub batches: u64,
    pub segment: u64,
    pub tag: Digest,
    pub head: Head,
    pub time: Time,
}

/// The state of the log at a mark. Each segment starts with the summary of all before it, and so can be
/// read alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub mark: Mark,
    /// When the broker that writes here was restored, or 0.
    pub writer_restored: Time,
    /// The newest boot. Every older one is fenced.
    pub admitted: Option<Admitted>,
    /// The snapshots that are in storage, newest first.
    pub snapshots: Vec<StoredSnapshot>,
}

impl Batch {
    /// The keys before which this batch has all destroyed.
    pub fn keys_to_destroy(&self) -> impl Iterator<Item = KeyName> {
        self.entries.iter().flat_map(|entry| match entry {
            Entry::DestroyKeysBefore(names) => names.clone(),
            _ => Vec::new(),
        })
    }
}

impl Admitted {
    /// Returns `newest` if it is the boot with this epoch and key, and otherwise a refusal.
    pub fn check<'a>(newest: Option<&'a Self>, epoch: u64, key: &PublicKey) -> Result<&'a Self> {
        newest.filter(|it| it.boot.epoch == epoch && it.boot.audit_key == *key).ok_or_else(|| {
            Error::Refused("a later boot of this instance has taken its place".into())
        })
    }
}

impl Pinned {
    pub fn of(release: &Release) -> Self {
        let (measurement, mrtd) = match &release.expect {
            Expected::Snp(pin) => (pin.measurement, None),
            Expected::Tdx(pin) => (pin.rtmr1, Some(pin.mrtd)),
            Expected::TdxDisk(pin) => (pin.rtmr1, None),
            Expected::Nitro(pin) => (pin.pcr0, None),
        };
        Self { image: release.digest, measurement, mrtd }
    }
}

impl StoredSnapshot {
    /// The numbers of its objects.
    pub fn numbers(&self) -> Range<u64> {
        self.first_object..self.first_object.saturating_add(self.objects)
    }
}

impl Mark {
    pub fn start() -> Self {
        Self { batches: 0, segment: 0, tag: Digest::default(), head: Head::empty(), time: 0 }
    }

    /// The number of segments up to here.
    pub fn segments(&self) -> u64 {
        if self.batches == 0 { 0 } else { self.segment + 1 }
    }
}

impl Summary {
    pub fn empty() -> Self {
        Self { mark: Mark::start(), writer_restored: 0, admitted: None, snapshots: Vec::new() }
    }

    pub fn add(&mut self, batch: &Batch, segment: u64, tag: Digest) {
        let batches = self.mark.batches + 1;
        self.mark = Mark { batches, segment, tag, time: batch.time, ..self.mark };
        for entry in &batch.entries {
            match entry {
                Entry::Boot(admitted) => self.admitted = Some(admitted.clone()),
                Entry::Group(group) | Entry::GroupWithAnnex(group, _) => {
                    self.mark.head = group.head()
                }
                Entry::DestroyKeysBefore(_) => {}
                Entry::Snapshot(kept) => {
                    self.snapshots.insert(0, *kept);
                    self.snapshots.truncate(SNAPSHOTS);
                }
            }
        }
    }
}
