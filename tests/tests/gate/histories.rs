//! Seeded histories of concurrent requests, judged by the [`checker`](crate::checker).
//!
//! A history has calls on two areas, with approvals, invoked tools, background jobs and idempotency keys,
//! and also principals' writes, imports, rollbacks and restarts.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use anchorite_audit::record::{End, Event, Rule};
use anchorite_machine::yield_now;
use anchorite_wire::fixed::Id;
use anchorite_wire::owner::{ImportMode, Reply, Request, Rollback, Terms, UndoView, Undone};
use anchorite_wire::policy::Policy;
use serde_json::json;
use tokio::task::spawn_local;

use crate::checker::{
    FAILED, Fate, KEYS, NO_COLLECTION, Name, Round, Seen, Store, Timed, first_unexplained,
    script_within,
};
use crate::imports::import;
use crate::policy::{APPROVER, OWNER, policy};
use crate::world::{Expect, World, test_with};

/// A member of the family `tmp-*`, which is another area with the same label as "public".
const MEMBER: &str = "tmp-a";
/// Each as a script names it.
const OBJECTS: [&str; 4] = ["public a", "public b", "tmp-a a", "tmp-a b"];
const CELLS: usize = 4;
/// This cell starts with a higher label, so no other waits for it, and it can only read.
const READER: usize = CELLS - 1;
const ROUNDS: usize = 5;
/// The end of a request whose answer nobody saw.
const NEVER: u64 = u64::MAX;

/// What the histories must have between them, so that the checker has something to judge.
const KINDS: [&str; 21] = [
    "a call that succeeded",
    "a call that was stopped",
    "a call that was lost",
    "a call that invoked another",
    "a call that wrote to both areas",
    "a listing of the member",
    "a scan that decided a write",
    "an import",
    "an import that a restart cut short",
    "a write to a missing member",
    "a member that was created",
    "a member that was dropped",
    "a job that published",
    "a job that must finish",
    "a key repeated during its first call",
    "a key repeated after its first call",
    "a key refused after a restart",
    "a key that ran after a restart took its call",
    "an undone call that wrote to both areas",
    "an undone call in a round with a restart",
    "an undone call whose rollback's answer was lost",
];

#[test]
fn every_concurrent_history_is_strictly_serialisable() {
    let seeds = if std::env::var_os("ANCHORITE_FULL").is_some() { 1000 } else { 80 };
    let mut unexplained = Vec::new();
    let mut stops = Vec::new();
    let mut counts = BTreeMap::from(KINDS.map(|kind| (kind, 0)));
    for seed in 0..seeds {
        let history = History::generate(seed);
        if let Some(index) = first_unexplained(first_store(), &history.rounds) {
            let before = history.rounds[..index].last().map(|round| &round.store);
            unexplained
                .push(format!("seed {seed}, after {before:?}: {}", show(&history.rounds[index])));
        }
        history.kinds().into_iter().for_each(|kind| *counts.get_mut(kind).unwrap() += 1);
        stops.extend(history.stops);
    }
    println!("{} stops; histories with each kind: {counts:#?}", stops.len());
    assert!(unexplained.is_empty(), "{} of {seeds}; {}", unexplained.len(), unexplained.join("\n"));
    assert!(counts.values().all(|&count| count > 0), "{counts:#?}");
    // Failing every call would be serialisable too.
    assert!(stops.len() as u64 * 2 < seeds, "{stops:#?}");
    for stop in stops.iter().filter(|stop| !stop.starts_with(FAILED)) {
        assert!(stop.starts_with("Refused(Conflict)"), "{stop}");
        assert!(stop.contains("had taken effect") && !stop.contains("again"), "{stop}");
    }
}

struct History {
    rounds: Vec<Round>,
    /// The text of each call or callee that was stopped, but for what its own script or an approver chose.
    stops: Vec<String>,
}

/// What the clients of one history share.
struct Clients {
    dice: Dice,
    pending_seconds: Option<u32>,
    cells: Vec<Id>,
    clock: Cell<u64>,
    /// The requests of this round.
    requests: RefCell<Vec<Timed>>,
    /// Whether a restart will end this round.
    restarts: Cell<bool>,
    /// The calls with an idempotency key, in all rounds. The key is the index.
    keyed: RefCell<Vec<Call>>,
    /// A rollback that has had no answer.
    open_rollback: Cell<Option<OpenRollback>>,
    stops: RefCell<Vec<String>>,
}

#[derive(Clone)]
struct Call {
    cell: usize,
    tool: &'static str,
    script: String,
    key: Option<usize>,
}

#[derive(Clone, Copy)]
struct OpenRollback {
    cell: usize,
    began: u64,
}

struct Dice(RefCell<fastrand::Rng>);

fn first_store() -> Store {
    ["public", MEMBER].map(|collection| (collection.into(), BTreeMap::new())).into()
}

fn show(round: &Round) -> String {
    let Round { requests, restarts, sent, store } = round;
    let requests = String::from_iter(requests.iter().map(|request| format!("\n  {request:?}")));
    format!("{requests}\n  restarts: {restarts}, sent: {sent:?}, store: {store:?}")
}

impl History {
    fn generate(seed: u64) -> Self {
        // In a quarter of them, a restart runs the calls that waited for an approver again.
        let policy = Policy { pending_seconds: (seed % 4 == 3).then_some(1000), ..policy() };
        test_with(policy, async |mut world| {
            let clients = Rc::new(Clients::new(&world, seed).await);
            world.call(clients.cells[0], "trusted", &format!("create {MEMBER}")).await.ok();
            let mut rounds = Vec::new();
            for _ in 0..ROUNDS {
                rounds.push(clients.round(&mut world).await);
            }
            Self { rounds, stops: clients.stops.take() }
        })
    }

    /// Which of [`KINDS`] it has.
    fn kinds(&self) -> BTreeSet<&'static str> {
        let mut kinds = BTreeSet::new();
        let mut note = |kind, holds: bool| kinds.extend(holds.then_some(kind));
        let mut first_uses = BTreeMap::new();
        let mut had_member = true;
        for round in &self.rounds {
            let has_member = round.store.contains_key(MEMBER);
            let has_put = round
                .requests
                .iter()
                .any(|it| matches!(it.seen, Seen::Put { .. } | Seen::Import { .. }));
            note("a member that was created", has_member && !had_member && !has_put);
            note("a member that was dropped", had_member && !has_member);
            note("a job that published", round.sent.iter().any(|body| body.starts_with("job")));
            had_member = has_member;
            for request in &round.requests {
                match &request.seen {
                    Seen::Call { script, key, fate, .. } => {
                        let succeeded = matches!(fate, Fate::Printed(_));
                        let ran = |command: &str| succeeded && script.contains(command);
                        note("a call that succeeded", succeeded);
                        note("a call that was stopped", *fate == Fate::Stopped);
                        note("a call that was lost", *fate == Fate::Unknown);
                        note("a call that invoked another", ran("invoke"));
                        note(
                            "a call that wrote to both areas",
                            ran("put public") && ran("put tmp"),
                        );
                        note("a listing of the member", ran("list tmp"));
                        note("a scan that decided a write", ran("if []"));
                        note("a write to a missing member", *fate == Fate::NoCollection);
                        note("a key refused after a restart", *fate == Fate::Repeated);
                        let Some(key) = key else { continue };
                        let first = *first_uses.entry(key).or_insert(request);
                        if succeeded && first.began != request.began {
                            let kind = match first.ended {
                                NEVER => "a key that ran after a restart took its call",
                                end if end > request.began => {
                                    "a key repeated during its first call"
                                }
                                _ => "a key repeated after its first call",
                            };
                            note(kind, true);
                        }
                    }
                    Seen::Job { parent, fate, .. } => {
                        let parent = &round.requests[*parent].seen;
                        let spawned = matches!(parent, Seen::Call { fate: Fate::Printed(_), .. });
                        note("a job that must finish", spawned && *fate == Fate::Finished);
                    }
                    Seen::Undo { names, .. } => {
                        let areas = BTreeSet::from_iter(names.iter().map(|it| &it.collection));
                        note("an undone call that wrote to both areas", areas.len() == 2);
                        note("an undone call in a round with a restart", round.restarts);
                        note(
                            "an undone call whose rollback's answer was lost",
                            request.ended == NEVER,
                        );
                    }
                    Seen::Import { answered, .. } => {
                        note("an import", *answered);
                        note("an import that a restart cut short", round.restarts && !answered);
                    }
                    Seen::Put { .. } | Seen::RollbackEnd { .. } => {}
                }
            }
        }
        kinds
    }
}

impl Clients {
    async fn new(world: &World, seed: u64) -> Self {
        let mut cells = Vec::new();
        for cell in 0..CELLS {
            let label = (cell == READER).then(|| "CONFIDENTIAL".into());
            let terms = Terms { name: format!("c{cell}"), label, ..Terms::default() };
            cells.push(world.cell_with(terms).await);
        }
        Self {
            dice: Dice(fastrand::Rng::with_seed(seed).into()),
            pending_seconds: world.dispatcher.rules.pending_seconds,
            cells,
            clock: Cell::default(),
            requests: RefCell::default(),
            restarts: Cell::default(),
            keyed: RefCell::default(),
            open_rollback: Cell::default(),
            stops: RefCell::default(),
        }
    }

    /// Makes a few requests at once, and either waits for them or restarts in their midst.
    async fn round(self: &Rc<Self>, world: &mut World) -> Round {
        let restarts = self.dice.one_in(4);
        self.restarts.set(restarts);
        let earlier_records = if restarts { world.outside.events().len() } else { 0 };
        let approver = spawn_local({
            let clients = self.clone();
            let world = world.clone();
            async move {
                loop {
                    clients.approve(&world).await;
                }
            }
        });
        let request = |index| spawn_local(self.clone().request(world.clone(), index));
        let requests = Vec::from_iter((0..4 + self.dice.below(3)).map(request));
        if restarts {
            self.dice.dawdle().await;
            tokio::time::sleep(Duration::from_millis(self.dice.below(8) as u64)).await;
            requests.iter().for_each(|request| request.abort());
            let pending_seconds = self.pending_seconds;
            *world = world.reboot(&Policy { pending_seconds, ..policy() }).unwrap();
        } else {
            for request in requests {
                request.await.unwrap();
            }
        }
        approver.abort();
        // Jobs outlast the requests that spawned them.
        while self.approve(world).await {}
        if let Some(rollback) = self.open_rollback.take() {
            self.recover_rollback(rollback, world.outside.events().split_off(earlier_records));
        }
        let body = |line: String| line["feed ".len()..line.len() - " 0".len()].to_owned();
        let sent = world.outside.sent.take().into_iter().map(body).collect();
        Round {
            requests: self.requests.take(),
            restarts,
            sent,
            store: self.read_store(world).await,
        }
    }

    async fn request(self: Rc<Self>, world: World, index: usize) {
        self.dice.dawdle().await;
        // A round with a restart has at most one rollback, so that its records can be told apart.
        let rolls_back = if self.restarts.get() {
            index == 0 && !self.dice.one_in(3)
        } else {
            self.dice.one_in(10)
        };
        if rolls_back {
            self.roll_back(&world).await;
        } else if self.dice.one_in(9) {
            self.put(&world).await;
        } else if index == 1 && self.dice.one_in(4) {
            // A round has at most one import, since a second would end the first.
            self.import(&world).await;
        } else {
            self.call(&world, self.choose_call()).await;
        }
    }

    /// A new call, or one of the latest that had a key.
    fn choose_call(&self) -> Call {
        let mut keyed = self.keyed.borrow_mut();
        if self.dice.one_in(5)
            && let Some(earlier) = keyed.iter().rev().nth(self.dice.below(2))
        {
            return earlier.clone();
        }
        let cell = self.dice.below(CELLS);
        let tool = if self.dice.one_in(3) { "puppet" } else { "trusted" };
        // The checker takes every result to be lost at a restart, and a kept call's is not.
        let key = (self.dice.one_in(3) && self.pending_seconds.is_none()).then_some(keyed.len());
        let call = Call { cell, tool, script: self.dice.script(cell == READER), key };
        keyed.extend(key.map(|_| call.clone()));
        call
    }

    async fn call(&self, world: &World, Call { cell, tool, script, key }: Call) {
        let seen = |fate| Seen::Call { cell, script: script.clone(), key, fate };
        let request = self.begin(seen(Fate::Unknown));
        if let Some(job) = script.split(';').find_map(|it| it.strip_prefix("spawn trusted ")) {
            // A job that has not acted is run again after a conflict, and needs no approver.
            let can_stop = self.restarts.get() || job.contains("publish");
            let fate = if can_stop { Fate::Unknown } else { Fate::Finished };
            self.begin(Seen::Job { cell, script: script_within(job), parent: request, fate });
        }
        let arguments = json!({ "script": script }).to_string();
        let key = key.map(|key| key.to_string());
        let reply =
            world.try_call(self.cells[cell], tool, &arguments, key.as_deref()).await.unwrap();
        let fate = self.fate(&script, reply.end, reply.text);
        self.maybe_lose_answer().await;
        self.end(request, seen(fate));
    }

    fn fate(&self, script: &str, end: End, text: String) -> Fate {
        let is_about_a_collection = |text: &str| text.starts_with("there is no collection");
        let mut stops = self.stops.borrow_mut();
        match end {
            // Only the reason why a callee failed has a space in it.
            End::Succeeded => Fate::Printed(match text.lines().find(|line| line.contains(' ')) {
                Some(reason) if is_about_a_collection(reason) => {
                    text.replace(reason, NO_COLLECTION)
                }
                Some(reason) => {
                    stops.push(format!("{FAILED}: {reason}"));
                    text.replace(reason, FAILED)
                }
                None => text,
            }),
            End::Refused(Rule::Unknown) if is_about_a_collection(&text) => Fate::NoCollection,
            End::Refused(Rule::Repeated) => Fate::Repeated,
            End::Refused(Rule::Denied) => Fate::Stopped,
            _ if script.contains("invoke") && text.contains("a tool that it invoked") => {
                Fate::Stopped
            }
            _ => {
                stops.push(format!("{end:?}: {text}"));
                Fate::Stopped
            }
        }
    }

    async fn put(&self, world: &World) {
        let (collection, key) = self.dice.object().split_once(' ').unwrap();
        let value = self.dice.value();
        let seen = |answered| Seen::Put {
            name: Name::new(collection, key),
            value: value.clone(),
            answered,
        };
        let request = self.begin(seen(false));
        world.put(collection, key, &value).await;
        self.end(request, seen(true));
    }

    async fn import(&self, world: &World) {
        let collection = ["public", MEMBER][self.dice.below(2)];
        let keys = &KEYS[self.dice.below(2)..];
        let value = self.dice.value();
        let replaces = self.dice.one_in(2);
        let seen = |answered| Seen::Import {
            collection: collection.into(),
            keys: keys.iter().map(|&key| key.into()).collect(),
            value: value.clone(),
            replaces,
            answered,
        };
        let request = self.begin(seen(false));
        let objects = Vec::from_iter(keys.iter().map(|&key| (key, value.as_str())));
        let mode = if replaces { ImportMode::Replace } else { ImportMode::Merge };
        import(world, collection, mode, &objects).await.unwrap();
        self.end(request, seen(true));
    }

    async fn roll_back(&self, world: &World) {
        let cell = self.dice.below(READER);
        let rollback = OpenRollback { cell, began: self.tick() };
        self.open_rollback.set(Some(rollback));
        let request = Rollback { cell: format!("c{cell}"), ..Rollback::default() };
        let reply = world.ask(OWNER, Request::Rollback(request)).await;
        let Ok(Reply::Rollback { undos, resume: None }) = reply else { panic!("{reply:?}") };
        self.maybe_lose_answer().await;
        self.open_rollback.set(None);
        self.note_rollback(rollback, self.tick(), undos);
    }

    /// Does what a principal would after a restart: finds out from the log what its rollback had done.
    fn recover_rollback(&self, rollback: OpenRollback, records: Vec<Event>) {
        let undos = Vec::from_iter(records.into_iter().filter_map(|event| match event {
            Event::Rollback { undo, .. } => Some(undo),
            _ => None,
        }));
        if !undos.is_empty() {
            self.note_rollback(rollback, NEVER, undos);
        }
    }

    /// Each call is undone at a moment of its own, in the order given. A reader can come between two.
    fn note_rollback(&self, rollback: OpenRollback, ended: u64, mut undos: Vec<UndoView>) {
        let OpenRollback { cell, began } = rollback;
        undos.retain(|undo| undo.outcome == Undone::Undone);
        let undone = undos.chunk_by(|one, next| one.call == next.call).map(|writes| {
            let names = writes.iter().map(|undo| Name::new(&undo.collection, &undo.key));
            Seen::Undo { cell, names: names.collect() }
        });
        let mut requests = self.requests.borrow_mut();
        let mut follows = None;
        for seen in undone.chain([Seen::RollbackEnd { cell }]) {
            requests.push(Timed { began, ended, follows, seen });
            follows = Some(requests.len() - 1);
        }
    }

    /// Decides the effects that wait, and says whether there were any.
    async fn approve(&self, world: &World) -> bool {
        let intents = world.waiting(APPROVER).await;
        for intent in &intents {
            world.decide(APPROVER, intent, !self.dice.one_in(8)).await.unwrap();
        }
        !intents.is_empty()
    }

    async fn read_store(&self, world: &World) -> Store {
        let mut store = first_store();
        for object in OBJECTS {
            let (collection, key) = object.split_once(' ').unwrap();
            let value = world.get(collection, key).await;
            store.get_mut(collection).unwrap().extend(value.map(|value| (key.into(), value)));
        }
        // Only a tool is told whether a member exists.
        if world.call(self.cells[READER], "trusted", &format!("list {MEMBER}")).await.ok() == "-" {
            assert_eq!(store.remove(MEMBER), Some(BTreeMap::new()));
        }
        store
    }

    /// A restart can take an answer that is already on its way.
    async fn maybe_lose_answer(&self) {
        if self.restarts.get() && self.dice.one_in(3) {
            std::future::pending::<()>().await;
        }
    }

    /// Notes a request as it would look if its answer never came, and returns its index.
    fn begin(&self, seen: Seen) -> usize {
        let mut requests = self.requests.borrow_mut();
        requests.push(Timed { began: self.tick(), ended: NEVER, follows: None, seen });
        requests.len() - 1
    }

    fn end(&self, request: usize, seen: Seen) {
        let timed = &mut self.requests.borrow_mut()[request];
        timed.ended = self.tick();
        timed.seen = seen;
    }

    fn tick(&self) -> u64 {
        self.clock.update(|time| time + 1);
        self.clock.get()
    }
}

impl Dice {
    fn below(&self, bound: usize) -> usize {
        self.0.borrow_mut().usize(..bound)
    }

    fn one_in(&self, chances: usize) -> bool {
        self.below(chances) == 0
    }

    fn object(&self) -> &'static str {
        OBJECTS[self.below(OBJECTS.len())]
    }

    fn value(&self) -> String {
        format!("v{}", self.below(1_000_000))
    }

    /// It invokes at most one tool, and spawns at most one job.
    fn script(&self, reads_only: bool) -> String {
        let mut may_invoke = true;
        let mut may_spawn = true;
        let start = |verb: &str, script: String| {
            format!("{verb} trusted {}", script.replace(' ', ",").replace(';', "|"))
        };
        let command = |_| {
            let [one, other] = [self.object(), self.object()];
            let value = self.value();
            match self.below(if reads_only { 6 } else { 27 }) {
                0..2 => format!("get {one}"),
                2 => format!("scan {one} {}", ["b", "z", "z"][self.below(3)]),
                3 => "list public".into(),
                4 => format!("list {MEMBER}"),
                5 => format!("spin 30000;get {one}"),
                6..9 => format!("put {one} {value};put {other} {value}"),
                9 => format!("get {one};put {other} $"),
                10 => format!("get {one};if -;put {other} {value}"),
                11 => format!("delete {one}"),
                12 => format!("overwrite {one} {value}"),
                13 => format!("get {one};overwrite {other} $"),
                14 => format!("erase {one}"),
                15 | 16 if std::mem::take(&mut may_invoke) => {
                    start("invoke", format!("get {one};put {other} {value}"))
                }
                17 if std::mem::take(&mut may_invoke) => {
                    let callee = start("invoke", format!("put {other} {value}"));
                    format!("get {one};{callee};put {one} w")
                }
                18 if std::mem::take(&mut may_spawn) => {
                    start("spawn", format!("get {one};put {other} $;put {one} {value}"))
                }
                19 if std::mem::take(&mut may_spawn) => {
                    let job = format!("get {one};publish feed job{value};get {one};put {other} $");
                    start("spawn", job)
                }
                20 => format!("create {MEMBER};put {one} {value}"),
                21 if self.one_in(2) => format!("drop {MEMBER}"),
                21 => format!("drop {MEMBER};create {MEMBER}"),
                22 => format!("scan {one} z;if [];put {other} {value}"),
                23 => format!("scan {one} z;spin 30000;put {other} {value}"),
                _ => format!("get {one};publish feed $;put {one} {value}"),
            }
        };
        Vec::from_iter((0..1 + self.below(3) + usize::from(reads_only)).map(command)).join(";")
    }

    /// Lets time pass: mostly none, and now and then longer than an approver takes.
    async fn dawdle(&self) {
        tokio::time::sleep(Duration::from_millis([0, 0, 0, 1, 3, 1200][self.below(6)])).await;
        for _ in 0..self.below(6) {
            yield_now().await;
        }
    }
}
