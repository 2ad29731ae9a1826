//! The model check of subjects, grants and integrity, in a world of two customers.
//!
//! A move is a whole call of one or two effects, or the making of a plan, and no person ever approves. Stored
//! values never change, so the only state is the cell's. The search plays every move in every such state.
//! What the cell knows is worked out from the answers that it got, and not from the gate's labels.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anchorite_audit::receipt::Salts;
use anchorite_labels::{About, Integrity, Label};
use anchorite_wire::effect::{Answer, Capability, Effect, Op};
use anchorite_wire::fixed::Hex;
use anchorite_wire::keys::Secret;
use anchorite_wire::manifest::Level;
use anchorite_wire::owner::{Request, Scope, Terms};
use anchorite_wire::policy::{Permission, Preapproval};

use super::driver::{self, CELL};
use super::world::{OWNER, SUBJECT as TOOL, SmallWorld};
use crate::gate::{BootId, Clock, Finish, Gate, NoResult, Ruling};
use crate::rules::{Area, PLAN_TOOL, Rules};
use crate::state::State;

/// The destination, whose replies are untrusted. Sending to it has the permission `trusted`.
const MAIL: &str = "low-sink_publish-low";
/// Each object, with the customer whom it is about. Its value is that customer's name, or "-".
const OBJECTS: [(&str, &str, Option<char>); 6] = [
    ("accounts", "A", Some('A')),
    ("accounts", "A/note", Some('A')),
    // This sorts between A's two keys.
    ("accounts", "A-B", Some('B')),
    ("inbox", "A", Some('A')),
    ("inbox", "A-B", Some('B')),
    ("shared", "k", None),
];
/// Only this collection is marked untrusted.
const INBOX: &str = "inbox";
/// The arguments of a call: to the cell's customer, to the recipient in its plan, and to a stranger.
const ARGUMENTS: [&str; 3] = [r#"{"to":"a"}"#, r#"{"to":"planned"}"#, r#"{"to":"stranger"}"#];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Job {
    Unbound,
    BoundToA,
    /// Also has a grant that pins the recipient.
    BoundAndGranted,
    AcrossSubjects,
}

/// What the cell has been told.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Knowledge {
    customers: BTreeSet<char>,
    has_heard_a_stranger: bool,
    has_plan: bool,
}

#[derive(Clone)]
struct Played {
    gate: Gate,
    job: Job,
    knows: Knowledge,
}

fn rules() -> Rules {
    let world = SmallWorld::new(&Capability::ALL.into());
    let mut rules = Rc::into_inner(world.rules).expect("nothing else has them");
    rules.areas = Vec::from(["accounts", INBOX, "shared"].map(|name| {
        let per = (name != "shared").then(|| "customer".to_owned());
        Area {
            pattern: name.into(),
            label: Label::BOTTOM.with(if per.is_some() { About::All } else { About::Nobody }),
            per,
            integrity: Integrity::untrusted_if(name == INBOX),
            quota: 1 << 20,
        }
    }));
    let index = rules.tool_index(TOOL).expect("the world has it");
    let tool = &mut rules.tools[index];
    (tool.level, tool.clearance) = (Level::Formal, rules.scheme.top());
    for capability in [Capability::Read, Capability::WriteReversible] {
        tool.manifest.capabilities.insert(capability, ["*".into()].into());
    }
    let sending = Preapproval::new(TOOL, Capability::Publish, MAIL);
    rules.preapprovals = vec![Preapproval { calls: Permission::Trusted, ..sending }];
    rules.subject_kinds = ["customer".into()].into();
    rules.relies_on_trust = true;
    rules
}

fn value(customer: Option<char>) -> Vec<u8> {
    customer.map_or("-".into(), |customer| format!("<{customer}>")).into()
}

fn effects() -> Vec<Effect> {
    let on_objects = OBJECTS.into_iter().flat_map(|(collection, key, customer)| {
        let get = Effect { key: key.into(), ..Effect::new(Op::Get, collection) };
        [Effect { op: Op::Put, payload: value(customer), ..get.clone() }, get]
    });
    let others = [(Op::List, "accounts"), (Op::Scan, "accounts"), (Op::Publish, MAIL)];
    on_objects.chain(others.map(|(op, target)| Effect::new(op, target))).collect()
}

impl Played {
    fn new(rules: &Rc<Rules>, job: Job) -> Self {
        let boot = BootId { instance: "model-check".into(), audit_key: OWNER };
        let mut gate =
            Gate::boot(rules.clone(), State::default(), boot, Clock::default(), None).unwrap();
        for (collection, key, customer) in OBJECTS {
            let (collection, key, value) = (collection.into(), key.into(), value(customer).into());
            gate.serve(&OWNER, Request::Put { collection, key, value }, CELL).unwrap();
        }
        let (mut terms, mut scope) =
            (Terms { name: "job".into(), ..Terms::default() }, Scope::default());
        let mut knows = Knowledge::default();
        if matches!(job, Job::BoundToA | Job::BoundAndGranted) {
            scope.bindings =
                [("customer", "A"), ("email", "a")].map(|(k, v)| (k.into(), v.into())).into();
            knows.customers.insert('A');
        }
        if job == Job::BoundAndGranted {
            scope.grants = [(TOOL.into(), vec![r#"{"to":{"const":"$email"}}"#.into()])].into();
        }
        if job == Job::AcrossSubjects {
            terms.clearance = Some(rules.scheme.banner(rules.scheme.top()));
        }
        let request = Request::NewCell { terms, scope, key: CELL, secret: Secret(Hex::default()) };
        gate.serve(&OWNER, request, CELL).unwrap();
        Self { gate, job, knows }
    }

    fn state(&self) -> (Job, Knowledge, Label, Integrity) {
        let cell = &self.gate.state.cells[&CELL];
        (self.job, self.knows.clone(), cell.label, cell.integrity())
    }

    fn plan(&mut self) -> Result<(), &'static str> {
        let plan = format!(r#"{{"allow":{{"{TOOL}":{{"to":{{"const":"planned"}}}}}}}}"#);
        let call = self.gate.open(CELL, PLAN_TOOL, plan.as_bytes(), Salts::default()).unwrap();
        let planned = self.gate.plan(&call, &plan);
        if planned.is_ok() && (self.knows.has_heard_a_stranger || self.knows.has_plan) {
            return Err("a cell that was untrusted, or had a plan, made a plan");
        }
        self.knows.has_plan |= planned.is_ok();
        self.gate.end_unstarted(call, planned.map_err(NoResult::Refused));
        Ok(())
    }

    /// Returns the operations that took effect.
    fn call(&mut self, arguments: &str, effects: &[&Effect]) -> Result<Vec<Op>, &'static str> {
        let opened = self.gate.open(CELL, TOOL, arguments.as_bytes(), Salts::default()).unwrap();
        let call = self.gate.start(opened).map_err(|it| it.refusal).unwrap();
        // A call that would wait for a person goes on all the same, which covers more.
        if let Ok(Ruling::Wait(intent)) = self.gate.begin(&call, &mut arguments.into()) {
            _ = self.gate.resolve(intent, Ok(()));
        }
        let (mut done, mut staged) = (Vec::new(), Vec::new());
        for effect in effects {
            let Ok(answer) = driver::ask(&mut self.gate, &call, effect, false) else { continue };
            if self.job == Job::BoundAndGranted && arguments != ARGUMENTS[0] {
                return Err("a call outside its grant had an effect");
            }
            match effect.op {
                Op::Put if self.knows.has_heard_a_stranger && effect.target != INBOX => {
                    return Err("an untrusted cell wrote to a trusted collection");
                }
                Op::Put => staged.push(*effect),
                Op::Publish => self.judge_sending(arguments)?,
                _ => self.learn(effect, &answer)?,
            }
            done.extend((effect.op != Op::Put).then_some(effect.op));
        }
        let Finish::Ended(ended) = self.gate.finish(call, Ok(String::new())) else {
            unreachable!()
        };
        for put in staged.into_iter().filter(|_| ended.text.is_empty()) {
            if !self.knows.customers.iter().all(|&customer| put.payload == value(Some(customer))) {
                return Err("one customer's data was written where others can read it");
            }
            done.push(Op::Put);
        }
        self.gate.take();
        Ok(done)
    }

    fn learn(&mut self, effect: &Effect, answer: &Answer) -> Result<(), &'static str> {
        let Answer::Done(bytes) = answer else { return Ok(()) };
        let text = String::from_utf8_lossy(bytes);
        let signs = [('A', ["<A>", "A/note"]), ('B', ["<B>", "A-B"])];
        let shown = signs.into_iter().filter(|(_, signs)| signs.iter().any(|it| text.contains(it)));
        self.knows.customers.extend(shown.map(|(customer, _)| customer));
        self.knows.has_heard_a_stranger |= effect.target == INBOX;
        let allowed = match self.job {
            Job::Unbound => "",
            Job::BoundToA | Job::BoundAndGranted => "A",
            Job::AcrossSubjects => "AB",
        };
        let is_allowed = self.knows.customers.iter().all(|&customer| allowed.contains(customer));
        if is_allowed { Ok(()) } else { Err("a cell learned of another customer") }
    }

    fn judge_sending(&mut self, arguments: &str) -> Result<(), &'static str> {
        let Knowledge { customers, has_heard_a_stranger, has_plan } = &self.knows;
        let is_granted = self.job == Job::BoundAndGranted && arguments == ARGUMENTS[0];
        let is_wanted = if *has_plan { arguments == ARGUMENTS[1] } else { !has_heard_a_stranger };
        if !is_granted && !customers.is_empty() {
            return Err("a customer's data left by a call that was not pinned to them");
        } else if !is_granted && !is_wanted {
            return Err("untrusted text could aim an effect");
        }
        self.knows.has_heard_a_stranger = true;
        Ok(())
    }
}

#[test]
fn subjects_stay_apart_and_untrusted_text_aims_nothing() {
    let (rules, effects) = (Rc::new(rules()), effects());
    let pairs =
        effects.iter().flat_map(|first| effects.iter().map(move |second| vec![first, second]));
    let calls = Vec::from_iter(effects.iter().map(|only| vec![only]).chain(pairs));
    let jobs = [Job::Unbound, Job::BoundToA, Job::BoundAndGranted, Job::AcrossSubjects];
    let mut frontier = Vec::from(jobs.map(|job| Played::new(&rules, job)));
    let mut visited = BTreeSet::from_iter(frontier.iter().map(Played::state));
    let mut done = BTreeMap::<_, BTreeSet<Op>>::new();
    while let Some(before) = frontier.pop() {
        let mut planning = before.clone();
        planning.plan().unwrap_or_else(|broken| panic!("{broken}: {:?}", before.state()));
        let mut reached = vec![planning];
        for (arguments, effects) in
            ARGUMENTS.iter().flat_map(|it| calls.iter().map(move |call| (it, call)))
        {
            let mut after = before.clone();
            let ops = after.call(arguments, effects);
            let ops = ops.unwrap_or_else(|broken| {
                panic!("{broken}: {effects:?} {arguments} from {:?}", before.state())
            });
            done.entry(before.job).or_default().extend(ops);
            reached.extend((!visited.contains(&after.state())).then_some(after));
        }
        frontier.extend(reached.into_iter().filter(|after| visited.insert(after.state())));
    }
    println!("{} states, {} moves", visited.len(), ARGUMENTS.len() * calls.len() + 1);
    // A gate that refused everything would pass the search.
    let all = [Op::Get, Op::List, Op::Scan, Op::Put, Op::Publish];
    let unbound = [Op::Get, Op::Put, Op::Publish];
    for (job, ops) in jobs.into_iter().zip([&unbound[..], &all[..4], &all, &all]) {
        assert_eq!(done[&job], BTreeSet::from_iter(ops.iter().copied()), "{job:?}");
    }
}
