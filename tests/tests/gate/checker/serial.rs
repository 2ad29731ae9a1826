//! A plain store that runs one request at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::{
    FAILED, Fate, KEYS, NO_COLLECTION, Name, Round, Seen, Store, Timed, overlaps_a_change_at_once,
    script_within,
};

/// The state of a gateway that serves one request at a time.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Serial {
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

impl Serial {
    pub(super) fn new(store: Store) -> Self {
        Self { store, ..Self::default() }
    }

    /// False if it is plain already that the round cannot end as it did. This only shortens the search.
    pub(super) fn could_lead_to(&self, round: &Round, left: &[usize]) -> bool {
        let was_or_may_be_spawned = |parent| self.spawned.contains(parent) || left.contains(parent);
        self.sent.iter().all(|body| round.sent.contains(body))
            && self.jobs_run.iter().all(was_or_may_be_spawned)
    }

    /// The state in which the next round begins, if `round` can have ended in this one.
    pub(super) fn close(self, round: &Round) -> Option<Self> {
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
    pub(super) fn after(&self, round: usize, requests: &[Timed], request: usize) -> Vec<Self> {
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
