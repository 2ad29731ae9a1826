//! What outlives a boot: the cells and the store.
//!
//! The gate changes the [`State`] by applying a [`Change`], which it then hands to the log. A new boot
//! applies the log's changes again, and so gets the same state. A snapshot is a shorter list of changes
//! with the same result.

mod apply;
mod cell;
mod change;
mod kept;
mod outline;
mod renaming;
mod restoring;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anchorite_labels::Scheme;
use anchorite_wire::fixed::{Digest, Id};
use anchorite_wire::owner::Move;

pub use self::apply::StateError;
pub use self::cell::{Cell, CellGrant};
pub use self::change::{Change, Erasures, InvokedCommits, StoredCause};
pub(crate) use self::kept::KeptCall;
pub use self::kept::{Ballot, CallFacts, Consent, Stage};
pub use self::renaming::RenameError;
pub(crate) use self::renaming::new_names;
pub use self::restoring::Restoring;
use crate::idempotency::KeyCounts;
use crate::store::{AreaContents, StagedImport};
pub use crate::store::{AreaItem, CommittedWrite, Keep, Undo};

/// The cells and the store. The default is that of an instance that has never booted.
#[derive(Clone, Default)]
pub struct State {
    /// The scheme under which the stored banners are read.
    pub(crate) scheme: Option<Rc<Scheme>>,
    pub(crate) cells: BTreeMap<Id, Cell>,
    /// The cell of each virtual key.
    pub(crate) keys: Rc<BTreeMap<Id, Id>>,
    /// How many idempotency keys the cells have.
    pub(crate) key_counts: KeyCounts,
    /// Each area, by the pattern that declared it. An area goes only if a migration drops it.
    pub(crate) areas: BTreeMap<Rc<str>, Rc<AreaContents>>,
    /// By collection, the objects of the imports that have not finished.
    pub(crate) imports: BTreeMap<String, StagedImport>,
    /// The patterns that the latest image declared, unless it did not record them.
    pub(crate) declared: Option<Vec<String>>,
    /// Requests to destinations whose outcome is not yet in the log.
    pub(crate) unsettled: BTreeSet<Id>,
    /// For each outermost call in progress, by its cell and number: what the tools that it invoked have committed.
    pub(crate) invoked: BTreeMap<(Id, u64), InvokedCommits>,
    /// The hash of the labels that a principal has let the next image have, even if they are lower.
    pub(crate) migration: Option<Digest>,
    /// The areas that that image is to move or drop.
    pub(crate) moves: Vec<Move>,
    /// By tool and destination, what has been paid with no person on the latest day with such a payment.
    pub(crate) day_totals: BTreeMap<(String, String), DayTotal>,
    /// None until an image with retention has run.
    pub(crate) erasures: Option<Erasures>,
    cells_made: u64,
}

/// What was paid on one day.
#[derive(Clone, Copy)]
pub(crate) struct DayTotal {
    /// The number of days since 1970, in UTC.
    pub(crate) day: u64,
    pub(crate) total: u64,
}
