//! Groups: records and state changes, encrypted and signed together, which the broker stores.
//!
//! A boot first reads the stored groups with a [`LogReader`]. Only a reader that has reached the broker's
//! head becomes a [`LogWriter`], so a guest never appends to a log that it has not checked.
//!
//! Three things protect a group:
//!
//! - AES-GCM hides its entries, and binds them to the group's number and to the boot that sealed it.
//! - A hash chain binds it to every group before it.
//! - The boot's audit key signs a checkpoint, which holds that chain and the Merkle root of all records.

mod annexing;
mod format;
mod reader;
mod writer;

pub use self::annexing::OpenAnnex;
pub use self::format::{Group, GroupEntry, Head, ONE_KEY_VERSION, Position, VERSION};
pub use self::reader::{LogReader, Opener};
pub use self::writer::LogWriter;
