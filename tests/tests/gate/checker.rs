//! Decides whether what clients saw of concurrent requests could have come from running them one at a
//! time, in an order that agrees with real time. It shares no code with the gate.
//!
//! It tries such orders on [`Serial`], a plain store that runs one request at a time, until one explains
//! the whole history or none is left.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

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
    let is_explained = search.explains_from(0, Serial { store, ..Serial::default() });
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

/// The state of a gateway that serves one request at a time.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Serial {
    store: Store,
    /// For each object, the writes that a rollback could undo, oldest first.
    undo: Rc<BTreeMap<Name, Vec<Rc<Write>>>>,
    /// For each spent idempotency key, what a repeat gets.
    spent: Rc<BTreeMap<usize, Fate>>,
    /// The bodies that were published in this round, sorted.
    sent: Vec<String>,
    /// The requests of this round that have spawned their job.
    spawned: BTreeSet<usize>,
    /// The requests of this round whose job has run. A job can take effect before its parent does.
    jobs_run: BTreeSet<usize>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Write {
    caller: Caller,
    /// How many writes its call and that call's callee have committed.
    call_writes: usize,
    previous: Option<String>,
}

/// Tells one call from every other. A call and the tool that it invokes are undone as one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Caller {
    round: usize,
    request: usize,
    cell: usize,
}

/// One call on its way through a script.
struct Run {
    state: Serial,
    caller: Caller,
    callee_fails: bool,
    staged: BTreeMap<Name, Option<String>>,
    read: BTreeSet<Name>,
    /// What it had read or staged, and its callee has changed since. It may not write these.
    outdated: BTreeSet<Name>,
    /// How many writes it and its callee have committed.
    committed: usize,
    /// Whether it has done anything irreversible.
    has_acted: bool,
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

impl Serial {
    /// False if it is plain already that the round cannot end as it did. This only shortens the search.
    fn could_lead_to(&self, round: &Round, left: &[usize]) -> bool {
        let was_or_may_be_spawned = |parent| self.spawned.contains(parent) || left.contains(parent);
        self.sent.iter().all(|body| round.sent.contains(body))
            && self.jobs_run.iter().all(was_or_may_be_spawned)
    }

    /// The state in which the next round begins, if `round` can have ended in this one.
    fn close(self, round: &Round) -> Option<Self> {
        let mut sent = round.sent.clone();
        sent.sort();
        if self.sent != sent || self.store != round.store || self.spawned != self.jobs_run {
            return None;
        }
        let mut next =
            Self { store: self.store, undo: self.undo, spent: self.spent, ..Self::default() };
        if round.restarts {
            // Keys outlast a boot, and results do not.
            Rc::make_mut(&mut next.spent).values_mut().for_each(|fate| *fate = Fate::Repeated);
        }
        Some(next)
    }

    /// The states in which a request, run alone, could leave this one and look as it did.
    fn after(&self, round: usize, requests: &[Timed], request: usize) -> Vec<Self> {
        let caller = |cell| Caller { round, request, cell };
        let unchanged_if = |holds: bool| Vec::from_iter(holds.then(|| self.clone()));
        match &requests[request].seen {
            Seen::Call { cell, script, key, fate } => {
                match key.and_then(|key| self.spent.get(&key)) {
                    Some(first) => unchanged_if(fate.agrees_with(first)),
                    None => self.after_call(caller(*cell), script, *key, fate),
                }
            }
            Seen::Job { cell, script, parent, fate } => {
                let mut ends = self.after_call(caller(*cell), script, None, fate);
                ends.iter_mut().for_each(|end| _ = end.jobs_run.insert(*parent));
                ends.extend(unchanged_if(!self.spawned.contains(parent)));
                ends
            }
            Seen::Put { name, value, answered } => {
                let mut next = self.clone();
                next.store.entry(name.collection.clone()).or_default();
                next.overwrite(name, Some(value));
                [next].into_iter().chain(unchanged_if(!answered)).collect()
            }
            Seen::Import { collection, keys, value, replaces, answered } => {
                let mut next = self.clone();
                let objects = next.store.entry(collection.clone()).or_default();
                if *replaces {
                    objects.clear();
                    Rc::make_mut(&mut next.undo).retain(|name, _| name.collection != *collection);
                }
                keys.iter()
                    .for_each(|key| next.overwrite(&Name::new(collection, key), Some(value)));
                [next].into_iter().chain(unchanged_if(!answered)).collect()
            }
            Seen::Undo { cell, names } => Vec::from_iter(self.after_undo(*cell, names)),
            Seen::RollbackEnd { cell } => {
                let mut latest = self.undo.values().filter_map(|writes| writes.last());
                unchanged_if(
                    !latest
                        .any(|write| write.caller.cell == *cell && self.undoable(write).is_some())
                        || overlaps_a_change_at_once(requests, &requests[request]),
                )
            }
        }
    }

    fn after_call(
        &self,
        caller: Caller,
        script: &str,
        key: Option<usize>,
        seen: &Fate,
    ) -> Vec<Self> {
        let mut ends = Vec::new();
        let mut may_end = |run: &Run, actual: Fate| {
            if seen.agrees_with(&actual) {
                let mut state = run.state.clone();
                let spends_key = run.has_acted || matches!(actual, Fate::Printed(_));
                if let Some(key) = key.filter(|_| spends_key) {
                    Rc::make_mut(&mut state.spent).insert(key, actual);
                }
                ends.push(state);
            }
        };
        for callee_fails in [false].into_iter().chain(script.contains("invoke").then_some(true)) {
            let mut run = Run::new(self.clone(), caller, callee_fails);
            let fate = run.follow(script, &mut may_end);
            may_end(&run, fate);
        }
        ends.dedup();
        ends
    }

    /// What the call that made `write` wrote, if none of its writes has been erased or written over.
    fn undoable(&self, write: &Write) -> Option<BTreeSet<Name>> {
        let on_top = Vec::from_iter(self.undo.iter().flat_map(|(name, writes)| {
            writes.iter().rev().take_while(|it| it.caller == write.caller).map(move |_| name)
        }));
        (on_top.len() == write.call_writes).then(|| on_top.into_iter().cloned().collect())
    }

    fn after_undo(&self, cell: usize, names: &BTreeSet<Name>) -> Option<Self> {
        let latest = self.undo.get(names.first()?)?.last()?;
        if latest.caller.cell != cell || self.undoable(latest)? != *names {
            return None;
        }
        let mut next = self.clone();
        for name in names {
            while let Some(write) =
                Rc::make_mut(&mut next.undo).get_mut(name)?.pop_if(|it| it.caller == latest.caller)
            {
                next.set(name, write.previous.clone());
            }
        }
        Rc::make_mut(&mut next.undo).retain(|_, writes| !writes.is_empty());
        Some(next)
    }

    fn get(&self, name: &Name) -> Option<&String> {
        self.store.get(&name.collection)?.get(&name.key)
    }

    fn overwrite(&mut self, name: &Name, value: Option<&str>) {
        self.set(name, value.map(Into::into));
        Rc::make_mut(&mut self.undo).remove(name);
    }

    /// Returns the value that it replaces.
    fn set(&mut self, name: &Name, value: Option<String>) -> Option<String> {
        let objects = self.store.get_mut(&name.collection).expect("the collection exists");
        match value {
            Some(value) => objects.insert(name.key.clone(), value),
            None => objects.remove(&name.key),
        }
    }
}

impl Run {
    fn new(state: Serial, caller: Caller, callee_fails: bool) -> Self {
        Self {
            state,
            caller,
            callee_fails,
            staged: BTreeMap::new(),
            read: BTreeSet::new(),
            outdated: BTreeSet::new(),
            committed: 0,
            has_acted: false,
        }
    }

    /// Runs a script as far as it goes, and commits it if it may. `may_end` is told of each earlier point
    /// at which the call could have ended.
    fn follow(&mut self, script: &str, may_end: &mut dyn FnMut(&Self, Fate)) -> Fate {
        let mut printed = String::new();
        let mut answer = String::new();
        let mut commands = script.split(';');
        may_end(self, Fate::Stopped);
        while let Some(command) = commands.next() {
            let words = command.split(' ').map(|word| if word == "$" { &answer } else { word });
            let words = Vec::from_iter(words);
            match words[..] {
                ["spin", _] => continue,
                ["if", word] => {
                    if word != answer {
                        commands.next();
                    }
                    continue;
                }
                // The key is spent before the request is sent, and a restart can come between the two.
                ["publish", ..] => {
                    self.has_acted = true;
                    may_end(self, Fate::Unknown);
                }
                _ => {}
            }
            answer = match self.perform(&words) {
                Ok(answer) => answer,
                Err(fate) => return fate,
            };
            may_end(self, Fate::Stopped);
            printed.extend([&answer, "\n"].into_iter().filter(|_| !answer.is_empty()));
        }
        if self.staged.keys().any(|name| self.outdated.contains(name)) {
            return Fate::Stopped;
        }
        self.commit();
        Fate::Printed(printed)
    }

    /// The answer to one effect, or else how it ends the call.
    fn perform(&mut self, words: &[&str]) -> Result<String, Fate> {
        let is_missing = |collection: &str| !self.state.store.contains_key(collection);
        match *words {
            ["invoke", _, script] => return Ok(self.invoke(&script_within(script))),
            ["spawn", ..] => {
                self.has_acted = true;
                self.state.spawned.insert(self.caller.request);
            }
            ["publish", _, body] => {
                self.state.sent.push(body.into());
                self.state.sent.sort();
                return Ok("reply".into());
            }
            ["create", collection] if is_missing(collection) => {
                self.has_acted = true;
                self.state.store.insert(collection.into(), BTreeMap::new());
            }
            ["create", _] => {}
            ["put" | "overwrite", collection, ..] if is_missing(collection) => {
                return Err(Fate::NoCollection);
            }
            [_, collection, ..] if is_missing(collection) => return Ok("-".into()),
            ["drop", collection] => {
                self.has_acted = true;
                self.state.store.remove(collection);
                Rc::make_mut(&mut self.state.undo).retain(|name, _| name.collection != collection);
                self.staged.retain(|name, _| name.collection != collection);
            }
            ["get", collection, key] => {
                let name = Name::new(collection, key);
                if !self.staged.contains_key(&name) {
                    self.outdated.remove(&name);
                    self.read.insert(name.clone());
                }
                return Ok(self.value(&name).map_or("-".into(), Clone::clone));
            }
            ["list", collection] => {
                let staged = self.staged.keys().map(|name| &name.key);
                let keys = self.state.store[collection].keys().chain(staged);
                let present = keys.filter(|key| self.value(&Name::new(collection, key)).is_some());
                return Ok(serde_json::to_string(&BTreeSet::from_iter(present)).unwrap());
            }
            ["scan", collection, from, before] => {
                let mut page = String::new();
                for key in KEYS.into_iter().filter(|key| (from..before).contains(key)) {
                    let name = Name::new(collection, key);
                    page.extend(self.value(&name).map(|value| format!("{key}={value},")));
                    self.read.insert(name);
                }
                return Ok(format!("[{page}]"));
            }
            ["put" | "delete", collection, key, ref value @ ..] => {
                self.staged.insert(Name::new(collection, key), value.first().map(|&it| it.into()));
            }
            ["overwrite" | "erase", collection, key, ref value @ ..] => {
                let name = Name::new(collection, key);
                if self.outdated.contains(&name) {
                    return Err(Fate::Stopped);
                }
                self.has_acted = true;
                self.staged.remove(&name);
                self.state.overwrite(&name, value.first().copied());
            }
            _ => panic!("the checker does not know {words:?}"),
        }
        Ok(String::new())
    }

    /// The callee sees what is committed, and commits by itself.
    fn invoke(&mut self, script: &str) -> String {
        self.has_acted = true;
        if self.callee_fails {
            return FAILED.into();
        }
        let mut callee = Self::new(self.state.clone(), self.caller, false);
        let fate = callee.follow(script, &mut |_, _| ());
        let used = self.read.iter().chain(self.staged.keys());
        let changed = used.filter(|name| self.state.get(name) != callee.state.get(name));
        self.outdated.extend(changed.cloned());
        self.state = callee.state;
        self.committed = callee.committed;
        match fate {
            Fate::Printed(text) => text,
            _ => NO_COLLECTION.into(),
        }
    }

    fn value(&self, name: &Name) -> Option<&String> {
        self.staged.get(name).map_or(self.state.get(name), Option::as_ref)
    }

    fn commit(&mut self) {
        let earlier = self.committed;
        self.committed += self.staged.len();
        if earlier > 0 {
            let writes = Rc::make_mut(&mut self.state.undo).values_mut().flatten();
            for write in writes.filter(|write| write.caller == self.caller) {
                Rc::make_mut(write).call_writes = self.committed;
            }
        }
        for (name, value) in std::mem::take(&mut self.staged) {
            let previous = self.state.set(&name, value);
            let write = Write { caller: self.caller, call_writes: self.committed, previous };
            Rc::make_mut(&mut self.state.undo).entry(name).or_default().push(write.into());
        }
    }
}

/// The script that `invoke` or `spawn` passes on as `word`.
pub fn script_within(word: &str) -> String {
    word.replace(',', " ").replace('|', ";")
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    fn timed(span: Range<u64>, seen: Seen) -> Timed {
        Timed { began: span.start, ended: span.end, follows: None, seen }
    }

    fn printed(text: &str) -> Fate {
        Fate::Printed(text.into())
    }

    fn call(span: Range<u64>, cell: usize, script: &str, text: &str) -> Timed {
        timed(span, Seen::Call { cell, script: script.into(), key: None, fate: printed(text) })
    }

    fn undo(span: Range<u64>, keys: &[&str]) -> Timed {
        let names = keys.iter().map(|key| Name::new("public", key)).collect();
        timed(span, Seen::Undo { cell: 1, names })
    }

    fn store([a, b]: [&str; 2]) -> Store {
        [("public".into(), [("a".into(), a.into()), ("b".into(), b.into())].into())].into()
    }

    /// A round that ends with these values of `a` and `b`.
    fn round(requests: Vec<Timed>, sent: &[&str], values: [&str; 2]) -> Round {
        let sent = sent.iter().map(|&body| body.into()).collect();
        Round { requests, restarts: false, sent, store: store(values) }
    }

    /// `a` and `b` begin at 0.
    fn are_explained(rounds: &[Round]) -> bool {
        first_unexplained(store(["0"; 2]), rounds).is_none()
    }

    fn is_explained(requests: Vec<Timed>, sent: &[&str], values: [&str; 2]) -> bool {
        are_explained(&[round(requests, sent, values)])
    }

    #[test]
    fn the_checker_rejects_a_torn_read_and_one_that_is_out_of_date() {
        let reads = |span, text| {
            let write = call(2..5, 1, "put public a 1;put public b 1", "");
            let read = call(span, 2, "get public a;get public b", text);
            is_explained(vec![write, read], &[], ["1"; 2])
        };
        assert!(reads(3..6, "0\n0\n") && reads(3..6, "1\n1\n"));
        assert!(!reads(3..6, "0\n1\n") && !reads(6..7, "0\n0\n"));
    }

    #[test]
    fn the_checker_rejects_a_scan_that_sees_half_an_import() {
        let scans = |text| {
            let keys = KEYS.map(String::from).into();
            let (collection, value) = ("public".into(), "1".into());
            let import = Seen::Import { collection, keys, value, replaces: false, answered: true };
            let scan = call(3..6, 2, "scan public a z", text);
            is_explained(vec![timed(2..5, import), scan], &[], ["1"; 2])
        };
        assert!(scans("[a=0,b=0,]\n") && scans("[a=1,b=1,]\n") && !scans("[a=1,b=0,]\n"));
    }

    #[test]
    fn the_checker_rejects_an_overwrite_that_destroys_a_write_made_while_it_waited() {
        let ends_with = |text, a| {
            let name = Name::new("public", "a");
            let put = timed(3..4, Seen::Put { name, value: "owner".into(), answered: true });
            let overwrite = call(2..5, 1, "get public a;overwrite public a new", text);
            is_explained(vec![overwrite, put], &[], [a, "0"])
        };
        assert!(ends_with("owner\n", "new") && ends_with("0\n", "owner"));
        assert!(!ends_with("0\n", "new"));
    }

    #[test]
    fn the_checker_rejects_two_effects_of_one_read() {
        let sends = |first: &str, second: &str| {
            let script = "get public a;publish feed $;put public a 1";
            let calls = [first, second].map(|it| call(2..3, 1, script, &format!("{it}\nreply\n")));
            is_explained(calls.into(), &[first, second], ["1", "0"])
        };
        assert!(sends("0", "1") && !sends("0", "0"));
    }

    #[test]
    fn the_checker_rejects_a_rollback_that_splits_a_call() {
        let ends_with = |rollback, a| {
            let both = call(2..3, 1, "put public a 1;put public b 1", "");
            is_explained(vec![both, call(4..5, 2, "put public b 2", ""), rollback], &[], [a, "2"])
        };
        assert!(ends_with(timed(6..7, Seen::RollbackEnd { cell: 1 }), "1"));
        assert!(!ends_with(undo(6..7, &["a"]), "0"));
    }

    #[test]
    fn the_checker_rejects_a_rollback_that_parts_a_call_from_its_callee() {
        let undoes = |keys, values| {
            let both = call(2..3, 1, "put public a 1;invoke trusted put,public,b,1", "");
            is_explained(vec![both, undo(4..5, keys)], &[], values)
        };
        assert!(undoes(&["a", "b"], ["0", "0"]) && !undoes(&["a"], ["0", "1"]));
    }

    #[test]
    fn the_checker_rejects_a_rollback_that_leaves_a_call_for_no_reason() {
        let write = || call(2..3, 1, "put public a 1", "");
        let end = || timed(4..5, Seen::RollbackEnd { cell: 1 });
        assert!(is_explained(vec![write(), undo(4..5, &["a"]), end()], &[], ["0"; 2]));
        assert!(!is_explained(vec![write(), end()], &[], ["1", "0"]));
    }

    #[test]
    fn the_checker_rejects_a_reader_that_sees_calls_undone_in_another_order() {
        let reads = |text| {
            let requests = vec![
                call(0..1, 1, "put public a 1", ""),
                call(2..3, 1, "put public b 1", ""),
                undo(4..5, &["b"]),
                Timed { follows: Some(2), ..undo(4..5, &["a"]) },
                call(4..5, 2, "get public a;get public b", text),
            ];
            is_explained(requests, &[], ["0"; 2])
        };
        assert!(reads("1\n0\n") && !reads("0\n1\n"));
    }

    #[test]
    fn the_checker_rejects_a_caller_that_writes_over_its_callee_unread() {
        let succeeds = |between: &str, text| {
            let script =
                format!("get public a;invoke trusted put,public,a,1{between};put public a 2");
            is_explained(vec![call(2..3, 1, &script, text)], &[], ["2", "0"])
        };
        assert!(succeeds(";get public a", "0\n1\n") && !succeeds("", "0\n"));
    }

    #[test]
    fn the_checker_rejects_a_repeated_key_that_acts_again_or_gets_another_result() {
        let keyed = |fate| {
            let script = "get public a;publish feed $;put public a 1".into();
            vec![timed(0..1, Seen::Call { cell: 1, script, key: Some(0), fate })]
        };
        let repeats = |restarts, fate, sent: &[&str]| {
            let first =
                Round { restarts, ..round(keyed(printed("0\nreply\n")), &["0"], ["1", "0"]) };
            are_explained(&[first, round(keyed(fate), sent, ["1", "0"])])
        };
        assert!(repeats(false, printed("0\nreply\n"), &[]) && repeats(true, Fate::Repeated, &[]));
        assert!(!repeats(false, Fate::Repeated, &[]));
        assert!(!repeats(false, printed("1\nreply\n"), &[]));
        assert!(!repeats(true, printed("1\nreply\n"), &["1"]));
    }

    #[test]
    fn the_checker_rejects_a_job_that_is_lost_or_was_never_spawned() {
        let ends_with = |spawns_if: &str, b| {
            let script = format!("get public a;if {spawns_if};spawn trusted put,public,b,1");
            let parent = call(2..3, 1, &script, "0\n");
            let script = "put public b 1".into();
            let job = timed(2..9, Seen::Job { cell: 1, script, parent: 0, fate: Fate::Finished });
            is_explained(vec![parent, job], &[], ["0", b])
        };
        assert!(ends_with("0", "1") && ends_with("7", "0"));
        assert!(!ends_with("0", "0") && !ends_with("7", "1"));
    }

    #[test]
    fn the_checker_rejects_an_object_that_outlives_its_collection() {
        let reads = |text| {
            let script = "create tmp-a;overwrite tmp-a k 1;drop tmp-a;create tmp-a";
            let read = call(2..3, 2, "get tmp-a k;drop tmp-a", text);
            is_explained(vec![call(0..1, 1, script, ""), read], &[], ["0"; 2])
        };
        assert!(reads("-\n") && !reads("1\n"));
    }
}
