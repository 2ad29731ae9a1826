//! What travels beside a group in a project with retention, so that it can be erased later.
//!
//! A group is stored for ever, under keys that never change. So such a project keeps three things out of it:
//! changes to the state, the [identifying parts](crate::redaction) of records, and the contents that records
//! hold only as hashes. They go to the broker in an [`Annex`], and the broker stores them under keys that it
//! can destroy. The group holds a hash of each, so the broker can withhold them, but not change them.

use std::collections::BTreeMap;

use anchorite_wire::fixed::{Hex, Salt, hash};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::record::Record;

/// The longest arguments, result or payload that is retained. A call's last step then fits in one frame.
pub const CONTENT_BYTES: usize = 1 << 20;

/// Something that can be erased, such as one subject. Erasing it destroys all that was retained about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Topic(Hex<16>);

/// What the broker is to store with one group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Annex {
    /// The number of erasures before the group. The first snapshot of a later era ends this one.
    pub era: u64,
    /// A salt and then the group's changes, or nothing. They are readable until their era ends.
    pub changes: ByteBuf,
    /// For how many days the items are readable, if there is a limit.
    pub days: Option<u32>,
    /// What is retained of the group's records, in their order.
    pub items: Vec<Item>,
    /// The topics to erase, in this annex and all before it.
    pub erases: Vec<Topic>,
}

/// Something that is readable until any of its topics is erased.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    /// What it may tell of.
    pub topics: Vec<Topic>,
    /// One or more [`Kept`], in postcard.
    pub bytes: ByteBuf,
}

/// The [changes](Annex::changes) of a group's annex, as a boot is sent them.
#[derive(Default, Serialize, Deserialize)]
pub struct Changes(#[serde(with = "serde_bytes")] pub Vec<u8>);

/// The items of a group's annex that are still readable, joined. Check each against its record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retained(#[serde(with = "serde_bytes")] pub Vec<u8>);

/// One thing that is retained of a record. This is stored, so its fields never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kept<'a> {
    /// The record's index in the log.
    pub index: u64,
    /// What the bytes are.
    pub part: Part,
    /// The bytes.
    #[serde(with = "serde_bytes")]
    pub bytes: &'a [u8],
}

/// What retained bytes are. A content comes with the salt that opens its hash in the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    /// The record before it was redacted, in postcard.
    Original,
    /// A call's arguments.
    Arguments(Salt),
    /// A call's result, or the reason why it has none.
    Result(Salt),
    /// An effect's payload.
    Payload(Salt),
}

impl Topic {
    /// What is about this subject alone, given as `kind:id`.
    pub fn subject(subject: &str) -> Self {
        Self::named(&["subject", subject])
    }

    /// What may be about any subject. It is erased with each of them.
    pub fn any_subject() -> Self {
        Self::named(&["any subject"])
    }

    /// What may tell of this object.
    pub fn object(collection: &str, key: &str) -> Self {
        Self::named(&["object", collection, key])
    }

    /// What may tell of any object of this collection. It is erased with each of them.
    pub fn any_object(collection: &str) -> Self {
        Self::named(&["any object", collection])
    }

    /// The bytes that name it.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0.0
    }

    fn named(words: &[&str]) -> Self {
        Self(hash(&[b"anchorite/topic/1\0", &anchorite_wire::encode(&words)]).prefix())
    }
}

impl Annex {
    /// About its size on the link.
    pub fn bytes(&self) -> usize {
        self.items.iter().map(Item::bytes).fold(self.changes.len(), usize::saturating_add)
    }
}

impl Item {
    /// About the heap that it takes.
    pub(crate) fn bytes(&self) -> usize {
        let topics = size_of_val(self.topics.as_slice());
        size_of::<Self>().saturating_add(topics).saturating_add(self.bytes.len())
    }
}

impl Retained {
    /// All that is kept, in the order of the records. It stops at bytes that do not decode.
    pub fn iter(&self) -> impl Iterator<Item = Kept<'_>> {
        let mut rest = self.0.as_slice();
        std::iter::from_fn(move || {
            let (kept, after) = postcard::take_from_bytes(rest).ok()?;
            rest = after;
            Some(kept)
        })
    }

    /// Only the originals of records.
    pub fn without_contents(&self) -> Self {
        let originals = self.iter().filter(|kept| kept.part == Part::Original);
        Self(originals.fold(Vec::new(), |bytes, kept| anchorite_wire::encode_onto(&kept, bytes)))
    }

    /// The same, by the index of each record.
    pub fn by_record(&self) -> BTreeMap<u64, Vec<Kept<'_>>> {
        let mut records = BTreeMap::<_, Vec<_>>::new();
        self.iter().for_each(|kept| records.entry(kept.index).or_default().push(kept));
        records
    }
}

impl Kept<'_> {
    /// The original of the encoded record that the log holds, if that is what this is.
    pub fn original_of(&self, logged: &[u8]) -> Option<Record> {
        let bytes = (self.part == Part::Original).then_some(self.bytes)?;
        let original: Record = anchorite_wire::decode(bytes).ok()?;
        (anchorite_wire::encode(&original.redacted()?) == logged).then_some(original)
    }
}
