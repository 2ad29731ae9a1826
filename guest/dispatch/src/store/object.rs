//! A stored value, and how many bytes things count for against a quota.

use std::rc::Rc;

use anchorite_wire::fixed::Id;

/// The bytes of an object. The history and running calls share them with the store.
pub(crate) type Value = Rc<[u8]>;

/// What a collection counts for against its area's quota, even when it is empty.
pub(super) const COLLECTION_BYTES: usize = 1024;
/// The bookkeeping of one object.
pub(super) const OBJECT_BYTES: usize = 192;
/// The further bookkeeping of a write that is staged or remembered.
const WRITE_BYTES: usize = 128;

/// What is stored under one key.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Object {
    /// The version of the write that stored it.
    pub(super) version: u64,
    pub(super) value: Value,
    /// The cell that committed it, if one is known to have.
    pub(super) by: Option<Id>,
}

/// What a staged, blind or remembered write counts for, whatever it replaces. A deletion counts too.
pub(crate) fn cost(key: &str, value: Option<&[u8]>) -> usize {
    WRITE_BYTES + weight(key, Some(value.unwrap_or_default()))
}

/// What an object counts for against its area's quota. A missing one counts for nothing.
pub(super) fn weight(key: &str, value: Option<&[u8]>) -> usize {
    value.map_or(0, |value| OBJECT_BYTES + key.len() + value.len())
}
