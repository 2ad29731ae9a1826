//! A dispatcher, with a broker and destinations that live in memory, on a clock that moves only when
//! everything waits.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use anchorite_audit::group::{Group, LogReader};
use anchorite_audit::link::{self, Ack};
use anchorite_audit::record::{End, Event, Rule};
use anchorite_audit::retained::Annex;
use anchorite_auditor::export::Exporter;
use anchorite_auditor::verify::Checks;
use anchorite_dispatch::admission;
use anchorite_dispatch::engine::{
    self, CallEndpoint, CallReply, Dispatcher, Journal, Outside, Relay, Unavailable,
};
use anchorite_dispatch::gate::{BootId, Cleared, Delivery, Gate};
use anchorite_dispatch::memory::bounds::MODEL_STEPS;
use anchorite_dispatch::memory::{CallShare, ExchangeMemory};
use anchorite_dispatch::refusal::Refusal;
use anchorite_dispatch::state::{Change, State};
use anchorite_machine::{Runtime, Task, cancel_on, random};
use anchorite_tests::stand_in;
use anchorite_wire::attestation::{Boot, Role};
use anchorite_wire::effect::{Answer, Capability};
use anchorite_wire::fixed::{Digest, Hex, Id, hash};
use anchorite_wire::keys::{PublicKey, Secret, SecretKey};
use anchorite_wire::owner::{
    self, CellView, Control, Decision, Finding, Intent, Request, Scope, Terms,
};
use anchorite_wire::policy::{Policy, Preapproval};
use serde_json::json;
use tokio::task::{JoinHandle, spawn_local};

use crate::policy::{BROKER, OWNER, key, policy};

const INSTANCE: &str = "memory";
/// That of the stored snapshot too.
pub const STATE_KEY: Hex<32> = Hex([1; 32]);
/// The largest payment that is pre-approved.
pub const CAP: u64 = 10;

#[derive(Clone)]
pub struct World {
    pub dispatcher: Rc<Dispatcher>,
    pub outside: Rc<Elsewhere>,
    /// The audit key.
    pub boot: PublicKey,
    link: Rc<JoinHandle<()>>,
}

/// Everything that outlives a boot.
#[derive(Default)]
pub struct Elsewhere {
    pub groups: RefCell<Vec<Group>>,
    /// The broker's time.
    pub time: Cell<u64>,
    pub broker_stopped: Cell<bool>,
    pub destinations_hang: Cell<bool>,
    /// What destinations have received, as `target payload amount`, and any bindings.
    pub sent: RefCell<Vec<String>>,
    /// What those named wise answer. Its length is also what a model charges.
    pub wisdom: RefCell<String>,
    /// That of each group, empty for one that came with none.
    pub annexes: RefCell<Vec<Annex>>,
    /// The next boot's limit on the weight of cells, if not the usual one.
    pub cells_bytes: Cell<Option<usize>>,
    /// What the next boot finds after the log's own changes, as an earlier release would have stored it.
    pub inherited: RefCell<Vec<Change>>,
    /// The state that the next boot starts from, in place of the log's.
    pub snapshot: RefCell<Option<State>>,
    /// The heap for calls.
    memory: usize,
    epoch: Cell<u64>,
    draws: Cell<u64>,
}

/// Runs a test on the usual policy.
pub fn test(body: impl AsyncFnOnce(World)) {
    test_with(policy(), body);
}

pub fn test_with<T>(policy: Policy, body: impl AsyncFnOnce(World) -> T) -> T {
    test_in(policy, 2 << 30, body)
}

/// Calls share `memory` bytes. Whatever the test does, its log must then satisfy an auditor.
pub fn test_in<T>(policy: Policy, memory: usize, body: impl AsyncFnOnce(World) -> T) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    let outside = Rc::new(Elsewhere { memory, ..Elsewhere::default() });
    let run = async { body(World::boot(&policy, outside.clone()).unwrap()).await };
    let result = tokio::task::LocalSet::new().block_on(&runtime, run);
    let log = outside.export();
    Checks::new(&key(BROKER).public(), &|_| Ok(())).verify(log.as_bytes()).unwrap();
    result
}

/// Lets everything that can happen within a few of the broker's turns happen.
pub async fn settle() {
    tokio::time::sleep(Duration::from_secs(1)).await;
}

impl World {
    fn boot(policy: &Policy, outside: Rc<Elsewhere>) -> Result<Self, String> {
        let mut admitted = admission::admit(policy).map_err(|rejection| rejection.to_string())?;
        // Proving the formal level for every test would be slow, and admission has tests of its own.
        let rules = Rc::get_mut(&mut admitted.rules).unwrap();
        for (tool, capability) in ["trusted", "narrow"]
            .into_iter()
            .flat_map(|tool| Capability::ALL.map(|capability| (tool, capability)))
        {
            rules
                .preapprovals
                .push(Preapproval { cap: Some(CAP), ..Preapproval::new(tool, capability, "*") });
        }
        let runtime =
            Rc::new(Host { outside: outside.clone(), start: tokio::time::Instant::now() });
        let audit_key = Rc::new(SecretKey::from_seed(random(&*runtime)));
        let (mut reader, mut state) = (LogReader::new(Secret(STATE_KEY)), State::default());
        for (group, annex) in outside.groups.borrow().iter().zip(outside.annexes.borrow().iter()) {
            reader.read_changes(group.clone(), &annex.changes, |it| state.replay(it)).unwrap();
        }
        let mut state = outside.snapshot.take().unwrap_or(state);
        for change in outside.inherited.take() {
            state.replay(&anchorite_wire::encode(&change)).unwrap();
        }
        let head = reader.head();
        let first = outside.boot_record(&audit_key, head.checkpoint.root);
        let boot = audit_key.public();
        let id = BootId { instance: INSTANCE.into(), audit_key: boot };
        let writer = reader.into_writer(&head, INSTANCE, audit_key.public()).unwrap();
        let journal = Journal::new(runtime.clone(), audit_key, writer, outside.time.get());
        let mut gate = Gate::boot(admitted.rules.clone(), state, id, journal.clock(), Some(first))
            .map_err(|error| error.to_string())?;
        outside.cells_bytes.get().into_iter().for_each(|bytes| gate.limit_cells(bytes));
        let link = Rc::new(spawn_local(outside.clone().broker(journal.clone())));
        let dispatcher = Dispatcher::new(
            runtime,
            admitted,
            gate,
            journal,
            CallShare { heap: outside.memory, model_bytes: MODEL_STEPS[0] },
            Box::new(Destinations(outside.clone())),
        );
        Ok(Self { dispatcher, outside, boot, link })
    }

    /// Loses whatever is not durable, and boots another image.
    pub fn reboot(&self, policy: &Policy) -> Result<Self, String> {
        self.link.abort();
        Self::boot(policy, self.outside.clone())
    }

    pub async fn ask(&self, principal: u8, request: Request) -> Result<owner::Reply, Refusal> {
        self.dispatcher.serve(&key(principal).public(), request).await.unwrap()
    }

    pub async fn cell(&self, name: &str) -> Id {
        self.cell_with(Terms { name: name.into(), ..Terms::default() }).await
    }

    pub async fn cell_cleared_for(&self, name: &str, clearance: &str) -> Id {
        self.cell_with(Terms {
            name: name.into(),
            clearance: Some(clearance.into()),
            ..Terms::default()
        })
        .await
    }

    pub async fn cell_with_money(&self, name: &str, money: u64) -> Id {
        self.cell_with(Terms { name: name.into(), money, ..Terms::default() }).await
    }

    pub async fn cell_with(&self, terms: Terms) -> Id {
        self.try_cell(OWNER, terms).await.unwrap().id
    }

    pub async fn try_cell(&self, principal: u8, terms: Terms) -> Result<CellView, Refusal> {
        self.try_scoped_cell(principal, terms, Scope::default()).await
    }

    pub async fn try_scoped_cell(
        &self,
        principal: u8,
        terms: Terms,
        scope: Scope,
    ) -> Result<CellView, Refusal> {
        let request = Request::NewCell {
            terms,
            scope,
            key: self.outside.draw().id(),
            secret: Secret(self.outside.draw()),
        };
        let owner::Reply::Cells(mut cells) = self.ask(principal, request).await? else { panic!() };
        Ok(cells.remove(0))
    }

    pub async fn control(&self, cell: Option<&str>, control: Control) -> Result<(), Refusal> {
        self.ask(OWNER, Request::Control { cell: cell.map(Into::into), control }).await.map(|_| ())
    }

    pub async fn grant_tokens(&self, cell: Id, budget: u64) {
        self.ask(OWNER, Request::Tokens { cell: cell.to_string(), budget }).await.unwrap();
    }

    pub fn view(&self, cell: Id) -> CellView {
        self.dispatcher.gate().cell(cell).unwrap().view(cell)
    }

    pub async fn put(&self, collection: &str, key: &str, value: &str) {
        let value = value.as_bytes().to_vec().into();
        self.ask(OWNER, Request::Put { collection: collection.into(), key: key.into(), value })
            .await
            .unwrap();
    }

    pub async fn get(&self, collection: &str, key: &str) -> Option<String> {
        let reply =
            self.ask(OWNER, Request::Get { collection: collection.into(), key: key.into() }).await;
        let Ok(owner::Reply::Value(value)) = reply else { panic!("{reply:?}") };
        value.map(|value| String::from_utf8(value.into_vec()).unwrap())
    }

    pub async fn try_call(
        &self,
        cell: Id,
        tool: &str,
        arguments: &str,
        idempotency_key: Option<&str>,
    ) -> Result<CallReply, Unavailable> {
        Ok(self.knock(cell, tool, arguments, idempotency_key).await?.unwrap())
    }

    /// A call that may be turned away with no record.
    pub async fn knock(
        &self,
        cell: Id,
        tool: &str,
        arguments: &str,
        idempotency_key: Option<&str>,
    ) -> Result<Result<CallReply, Refusal>, Unavailable> {
        let request = engine::CallRequest {
            cell,
            tool,
            arguments,
            idempotency_key,
            waiting: &|_| (),
            cancel: &tokio::sync::Notify::new(),
            endpoint: CallEndpoint::Tools,
            following: engine::Following::default(),
        };
        self.dispatcher.call(request).await
    }

    pub async fn call(&self, cell: Id, tool: &str, script: &str) -> CallReply {
        let arguments = match tool {
            "wise-model" => json!({ "messages": [{ "role": "user", "content": script }] }),
            _ => json!({ "script": script }),
        };
        self.try_call(cell, tool, &arguments.to_string(), None).await.unwrap()
    }

    /// Starts a call without waiting for it.
    pub fn start(&self, cell: Id, tool: &str, script: &str) -> JoinHandle<CallReply> {
        let (world, tool, script) = (self.clone(), tool.to_owned(), script.to_owned());
        spawn_local(async move { world.call(cell, &tool, &script).await })
    }

    /// The effects that wait, once all that can have come.
    pub async fn waiting(&self, approver: u8) -> Vec<Intent> {
        settle().await;
        let Ok(owner::Reply::Approvals(ids)) = self.ask(approver, Request::Approvals).await else {
            panic!()
        };
        let mut intents = Vec::new();
        for id in ids {
            let Ok(owner::Reply::Approval(it) | owner::Reply::ApprovalWithNoUndo(it)) =
                self.ask(approver, Request::Approval(id)).await
            else {
                panic!()
            };
            intents.push(*it.intent);
        }
        intents.sort_by_key(|intent| intent.call);
        intents
    }

    pub async fn decide(
        &self,
        approver: u8,
        intent: &Intent,
        approve: bool,
    ) -> Result<(), Refusal> {
        self.ask(
            approver,
            Request::Decide(key(approver).sign(Decision { intent: intent.clone(), approve })),
        )
        .await
        .map(|_| ())
    }
}

impl Elsewhere {
    /// The durable log.
    pub fn events(&self) -> Vec<Event> {
        let lines = self.export();
        let records = lines.lines().filter_map(|line| match serde_json::from_str(line).unwrap() {
            anchorite_auditor::export::Line::Entry { record, .. } => Some(record.event),
            _ => None,
        });
        records.collect()
    }

    pub fn export(&self) -> String {
        let mut bytes = Vec::new();
        let mut exporter = Exporter::new(&mut bytes, INSTANCE, Secret(STATE_KEY)).unwrap();
        self.groups.borrow().iter().for_each(|group| exporter.group(group.clone()).unwrap());
        exporter.finish(&key(BROKER), self.time.get()).unwrap();
        String::from_utf8(bytes).unwrap()
    }

    /// Acts only once everything else waits, so that how much work there is does not change its order.
    async fn broker(self: Rc<Self>, journal: Rc<Journal>) {
        let serve = async {
            loop {
                let mut next = Some(journal.next_frame().await);
                tokio::time::sleep(Duration::from_millis(1)).await;
                while self.broker_stopped.get() {
                    settle().await;
                }
                while let Some(frame) = next {
                    if let link::LogRequest::Append(group, annex) =
                        anchorite_wire::decode(&frame[4..]).unwrap()
                    {
                        self.groups.borrow_mut().push(*group);
                        self.annexes.borrow_mut().push(annex.unwrap_or_default());
                    }
                    journal
                        .acknowledge(Ack { requests: 1, time: self.time.get(), grant: None })
                        .unwrap();
                    next = cancel_on(async {}, journal.next_frame()).await;
                }
            }
        };
        let watch = async {
            loop {
                journal.stall().await;
            }
        };
        cancel_on(watch, serve).await;
    }

    fn boot_record(&self, audit_key: &SecretKey, root: Digest) -> Event {
        self.epoch.update(|epoch| epoch + 1);
        let binding = stand_in::binding(Role::BrokerClient, audit_key, INSTANCE);
        let boot = Boot { epoch: self.epoch.get(), root, ..stand_in::boot(&binding) };
        let attestation = stand_in::attestation(&key(BROKER), boot, audit_key, binding).into();
        Event::Boot { attestation, policy: Digest::default() }
    }

    pub fn draw(&self) -> Digest {
        self.draws.update(|draws| draws + 1);
        hash(&[&self.draws.get().to_be_bytes()])
    }
}

/// What tests ask of a reply.
pub trait Expect {
    /// The lines that the tool printed, joined with spaces.
    fn ok(self) -> String;
    fn refused(self, rule: Rule) -> String;
    fn failed(self) -> String;
}

impl Expect for CallReply {
    #[track_caller]
    fn ok(self) -> String {
        assert_eq!(self.end, End::Succeeded, "{}", self.text);
        Vec::from_iter(self.text.lines()).join(" ")
    }

    #[track_caller]
    fn refused(self, rule: Rule) -> String {
        assert_eq!(self.end, End::Refused(rule), "{}", self.text);
        self.text
    }

    #[track_caller]
    fn failed(self) -> String {
        assert_eq!(self.end, End::Failed, "{}", self.text);
        self.text
    }
}

struct Host {
    outside: Rc<Elsewhere>,
    start: tokio::time::Instant,
}

impl Runtime for Host {
    fn spawn(&self, task: Task<'static>) {
        spawn_local(task);
    }

    fn uptime(&self) -> Duration {
        self.start.elapsed()
    }

    fn sleep(&self, duration: Duration) -> Task<'static> {
        Box::pin(tokio::time::sleep(duration))
    }

    fn random(&self, bytes: &mut [u8]) {
        bytes
            .chunks_mut(32)
            .for_each(|chunk| chunk.copy_from_slice(&self.outside.draw().0[..chunk.len()]));
    }
}

struct Destinations(Rc<Elsewhere>);

impl Outside for Destinations {
    fn send<'a>(
        &'a self,
        request: &'a Cleared,
        _: Option<&'a Relay>,
        _: &'a Rc<ExchangeMemory>,
    ) -> Task<'a, Delivery> {
        let effect = request.effect();
        let logged = |event: &Event| matches!(event, Event::Effect { intent, .. } if *intent == Some(request.intent()));
        assert!(
            self.0.events().iter().any(logged),
            "a request was sent before its intent was durable"
        );
        let bindings = Some(request.bindings()).filter(|it| !it.is_empty());
        let bindings = bindings.map(|it| format!(" {it:?}")).unwrap_or_default();
        self.0.sent.borrow_mut().push(format!(
            "{} {} {}{bindings}",
            effect.target,
            String::from_utf8_lossy(&effect.payload),
            effect.amount
        ));
        Box::pin(async move {
            if self.0.destinations_hang.get() {
                std::future::pending::<()>().await;
            }
            if effect.payload == b"unreachable" {
                Delivery::not_sent("no-route".into())
            } else if effect.target.starts_with("wise") {
                let wisdom = self.0.wisdom.borrow().clone();
                let found = Finding {
                    rule: wisdom.clone(),
                    action: serde_json::from_str("\"log\"").unwrap(),
                    at: 0,
                    count: 1,
                };
                let (tokens, findings) = (Some(wisdom.len() as u64), vec![found]);
                Delivery { tokens, findings, ..Delivery::answered(Answer::Done(wisdom.into())) }
            } else {
                Delivery::answered(Answer::Done(b"reply".into()))
            }
        })
    }
}
