//! Decides whether what clients saw of concurrent requests could have come from running them one at a
//! time, in an order that agrees with real time. It shares no code with the gate.
//!
//! It tries such orders on [`Serial`], a plain store that runs one request at a time, until one explains
//! the whole history or none is left.

mod serial;
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use self::serial::Serial;

/// What an invoked call answers when it wrote to a collection that does not exist.
pub const NO_COLLECTION: &str = "no-collection";
/// What an invoked call answers when it failed for any other reason.
pub const FAILED: &str = "failed";

/// The only keys that a history may use.
pub const KEYS: [&str; 2] = ["a", "b"];

/// The collections that exist, each with its keys and values.
pub type Store = BTreeMap<String, BTreeMap<String, String>>;

/// The name of an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub collection: String,
    pub key: String,
}

/// Requests that overlap, and what there is once all have ended.
#[derive(Debug, Default)]
pub struct Round {
    pub requests: Vec<Timed>,
    /// Whether a restart ended the round.
    pub restarts: bool,
    /// The bodies that were published, in any order.
    pub sent: Vec<String>,
    pub store: Store,
}

/// A request, which must take effect at one moment between `began` and `ended`.
#[derive(Debug)]
pub struct Timed {
    pub began: u64,
    pub ended: u64,
    /// The index of a request that must take effect before this one, though they overlap.
    pub follows: Option<usize>,
    pub seen: Seen,
}

/// What a client asked for, and what it learned.
#[derive(Debug)]
pub enum Seen {
    /// A puppet's script. Calls with one idempotency key have the same cell and script.
    Call { cell: usize, script: String, key: Option<usize>, fate: Fate },
    /// The job in the script of the request with the index `parent`. It runs if that request spawns it.
    Job { cell: usize, script: String, parent: usize, fate: Fate },
    /// A principal's write, and whether it was answered before a restart.
    Put { name: Name, value: String, answered: bool },
    /// A principal's import of these keys, all with one value, and whether it was answered before a restart.
    Import { collection: String, keys: Vec<String>, value: String, replaces: bool, answered: bool },
    /// A rollback has undone one call, which wrote these objects.
    Undo { cell: usize, names: BTreeSet<Name> },
    /// A rollback has ended, so none of the cell's calls is left that could be undone.
    RollbackEnd { cell: usize },
}

/// What became of a call.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    /// It succeeded with this result.
    Printed(String),
    /// It was refused a write to a collection that does not exist.
    NoCollection,
    /// It was refused for another reason. It commits nothing, but can have had irreversible effects.
    Stopped,
    /// It was refused because its idempotency key is spent.
    Repeated,
    /// Nobody saw its answer, but nothing except a missing collection can have stopped it.
    Finished,
    /// Nobody saw its answer, and it can have stopped anywhere.
    Unknown,
}

/// The index of the first round that no order explains, if the history began with `store`.
pub fn first_unexplained(store: Store, rounds: &[Round]) -> Option<usize> {
    let mut search = Search { rounds, tried: BTreeSet::new(), furthest: 0 };
    let is_explained = search.explains_from(0, Serial::new(store));
    (!is_explained).then_some(search.furthest)
}

/// A depth-first search for an order of all the requests.
struct Search<'a> {
    rounds: &'a [Round],
    /// The positions that lead nowhere, or that are being tried now.
    tried: BTreeSet<Position>,
    /// The latest round that any order has come to.
    furthest: usize,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    round: usize,
    /// The round's requests that have yet to take effect. They are sorted by their ends, which is the
    /// likeliest order.
    left: Vec<usize>,
    state: Serial,
}

impl Search<'_> {
    /// Whether some order explains this round and all later ones, if it begins in `state`.
    fn explains_from(&mut self, round: usize, state: Serial) -> bool {
        let Some(Round { requests, .. }) = self.rounds.get(round) else { return true };
        self.furthest = self.furthest.max(round);
        let mut left = Vec::from_iter(0..requests.len());
        left.sort_by_key(|&request| requests[request].ended);
        self.explains(Position { round, left, state })
    }

    fn explains(&mut self, position: Position) -> bool {
        let round = &self.rounds[position.round];
        if !position.state.could_lead_to(round, &position.left)
            || !self.tried.insert(position.clone())
        {
            return false;
        }
        let Position { round: number, left, state } = position;
        if left.is_empty() {
            return state.close(round).is_some_and(|next| self.explains_from(number + 1, next));
        }
        let may_be_next = |&&next: &&usize| {
            let Timed { began, follows, .. } = round.requests[next];
            left.iter().all(|&other| round.requests[other].ended > began && Some(other) != follows)
        };
        left.iter().filter(may_be_next).any(|&next| {
            let rest = Vec::from_iter(left.iter().copied().filter(|&other| other != next));
            let mut states = state.after(number, &round.requests, next).into_iter();
            states.any(|state| self.explains(Position { round: number, left: rest.clone(), state }))
        })
    }
}

/// A principal does not wait for every call to end. So a rollback can leave a call because of a change
/// that an unfinished call has made at once, though that call takes effect after the rollback.
fn overlaps_a_change_at_once(requests: &[Timed], rollback: &Timed) -> bool {
    let changes_at_once = |script: &str| {
        ["overwrite", "erase", "drop", "invoke"].iter().any(|verb| script.contains(verb))
    };
    requests.iter().any(|other| {
        matches!(&other.seen, Seen::Call { script, .. } if changes_at_once(script))
            && other.began < rollback.ended
            && other.ended > rollback.ended
    })
}

impl Name {
    pub fn new(collection: &str, key: &str) -> Self {
        Self { collection: collection.into(), key: key.into() }
    }
}

impl Fate {
    /// Whether a client could see this of a call that really ended in `actual`.
    fn agrees_with(&self, actual: &Self) -> bool {
        match self {
            Self::Unknown => true,
            Self::Finished => matches!(actual, Self::Printed(_) | Self::NoCollection),
            seen => seen == actual,
        }
    }
}

/// The script that `invoke` or `spawn` passes on as `word`.
pub fn script_within(word: &str) -> String {
    word.replace(',', " ").replace('|', ";")
}
