//! The store's data: objects, and the history from which a rollback undoes writes.
//!
//! An *area* is what one `[collections.NAME]` table of the policy declares: a single collection, or a
//! family of them. It has one label and one quota. Counters, quota and history are all kept by area, so
//! that nothing done under one label shows under another.
//!
//! Nothing here decides whether a write is allowed. The gate does that, and asks these types for facts.
//!
//! | File | Job |
//! |---|---|
//! | `object` | a stored value, and what it counts for against a quota |
//! | `contents` | the objects of one area, and the writes that change them |
//! | `quota` | whether an area has room |
//! | `import` | the objects of an import that has not finished, and whether they fit |
//! | `past`, `history` | the writes that an area remembers for rollbacks |
//! | `replaced` | recent values, for calls that read an area as it was a moment ago |
//! | `item`, `backlog`, `walk` | copying an area into a snapshot while it changes |

mod backlog;
mod contents;
mod history;
mod import;
mod item;
mod object;
mod past;
mod quota;
mod replaced;
mod walk;

pub(crate) use self::backlog::Backlog;
pub(crate) use self::contents::AreaContents;
pub use self::contents::CommittedWrite;
pub(crate) use self::import::{StagedImport, import_weight};
pub use self::item::AreaItem;
pub(crate) use self::object::{Value, cost};
pub(crate) use self::past::{CallMarks, PastWrite};
pub use self::past::{Keep, Undo};
pub(crate) use self::quota::Write;
pub(crate) use self::replaced::{AreaView, ReplacedValues, overlay};
pub(crate) use self::walk::{AreaCursor, WalkStep};

/// The most keys in one listing.
pub(crate) const PAGE: usize = 1000;
