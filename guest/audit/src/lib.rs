//! The audit log as the guest writes it and reads it back.
//!
//! Read the modules in this order:
//!
//! 1. [`record`]: what the log says.
//! 2. [`tree`] and [`checkpoint`]: the Merkle tree over the records, and the signed note of its root.
//! 3. [`group`]: records and state changes, encrypted and signed together for the broker to store.
//! 4. [`link`]: the messages that carry groups to the broker, and its acknowledgements back.
//! 5. [`snapshot`]: the state at one position in the log, from which a boot can start.
//! 6. [`receipt`]: the signed proof, given with a reply, that the call's record is in the log.
//! 7. [`query`] and [`extract`]: the part of the log that an auditor asks for, perhaps from a [`bookmark`].
//! 8. [`redaction`] and [`retained`]: what is kept out of the groups, so that it can be erased.
//!
//! Exports and receipts are checked outside the guest, by the crate `anchorite-auditor`.
#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::unwrap_used, clippy::indexing_slicing)]
#![cfg_attr(not(test), warn(clippy::arithmetic_side_effects))]

pub mod bookmark;
pub mod checkpoint;
mod cipher;
pub mod damage;
pub mod extract;
pub mod group;
pub mod link;
pub mod query;
pub mod receipt;
pub mod record;
pub mod redaction;
pub mod retained;
pub mod snapshot;
pub mod tree;
