//! The model check of two calls at once: every way in which they can share [`EFFECTS`] effects and end.
//!
//! It depends on no tool, so it runs with the tests and not when a tool is admitted.

use std::collections::BTreeMap;

use anchorite_audit::receipt::Salts;
use anchorite_audit::record::End;
use anchorite_wire::effect::{Answer, Capability, Effect, Op};
use anchorite_wire::fields;
use anchorite_wire::fixed::Hex;
use anchorite_wire::owner::Request;

use super::driver::{CELL, begin, boot};
use super::world::{self, Clearance, OWNER, SmallWorld};
use crate::gate::{Delivery, Finish, Gate, NoResult, Queued, Ruling, Started, Vote};
use crate::refusal::Refusal;

const EFFECTS: usize = 4;
/// Each move's operation and key. All but the last are on the collection "low".
const MOVES: [(Op, &str); 8] = [
    (Op::Get, "a"),
    (Op::List, ""),
    (Op::Scan, "a"),
    (Op::Put, "a"),
    (Op::Put, "b"),
    (Op::Overwrite, "a"),
    (Op::Overwrite, "b"),
    (Op::Publish, ""),
];

type Anomaly = &'static str;
type Objects = BTreeMap<String, Vec<u8>>;

#[derive(Clone)]
struct TwoCalls {
    gate: Gate,
    calls: [Played; 2],
    /// What the collection held before either began.
    at_start: Objects,
    effects: usize,
    /// The call that ended before the other had done anything.
    first: Option<usize>,
}

#[derive(Clone)]
struct Played {
    call: Started,
    /// What its latest run has had carried out, with the answers.
    done: Vec<(Effect, Answer)>,
    queued: Option<QueuedWith>,
    end: Option<End>,
}

/// What a call waits its turn for.
#[derive(Clone)]
enum QueuedWith {
    Effect(Effect, Queued),
    Commit,
}

/// The number of traces, or a violation with the moves that lead to it.
fn explore(pair: &TwoCalls) -> Result<usize, String> {
    let live = Vec::from_iter((0..2).filter(|&who| pair.calls[who].end.is_none()));
    if live.is_empty() {
        return Ok(pair.judge().map(|()| 1)?);
    }
    let mut traces = 0;
    // The two are alike, so it does not matter which begins.
    let movers = live.into_iter().take(if pair.effects == 0 { 1 } else { 2 });
    for who in movers.filter(|&who| !pair.gate.is_queued(&pair.calls[who].call)) {
        let may_ask = pair.effects < EFFECTS && pair.calls[who].queued.is_none();
        for asked in MOVES.into_iter().filter(|_| may_ask).map(Some).chain([None]) {
            let mut next = pair.clone();
            let played = next.play(who, asked).map_err(String::from);
            next.gate.take();
            let explored = played.and_then(|()| explore(&next));
            traces += explored.map_err(|rest| format!("call {who}: {asked:?}\n{rest}"))?;
        }
    }
    if traces == 0 { Err("no call can go on".into()) } else { Ok(traces) }
}

impl TwoCalls {
    fn new(at_start: Objects) -> Self {
        let mut gate = boot(&SmallWorld::new(&Capability::ALL.into()), Clearance::High);
        for (key, value) in at_start.clone() {
            let put = Request::Put { collection: "low".into(), key, value: value.into() };
            gate.serve(&OWNER, put, CELL).unwrap();
        }
        let calls = [1, 2].map(|salt| Played {
            call: begin(&mut gate, Salts { effects: Hex([salt; 16]), ..Salts::default() }),
            done: Vec::new(),
            queued: None,
            end: None,
        });
        Self { gate, calls, at_start, effects: 0, first: None }
    }

    /// Has a call ask for an effect. Without one, the call resumes what it was queued with, or else succeeds.
    fn play(&mut self, who: usize, asked: Option<(Op, &str)>) -> Result<(), Anomaly> {
        let call = self.calls[who].call.clone();
        let stepped = match (asked, self.calls[who].queued.take()) {
            (Some((op, key)), _) => {
                self.effects += 1;
                let target = if op == Op::Publish {
                    world::sample(op.capability()).target
                } else {
                    "low".into()
                };
                let effect = Effect {
                    key: key.into(),
                    payload: if op == Op::Scan { Vec::new() } else { who.to_string().into() },
                    ..Effect::new(op, &target)
                };
                let ruling = self.gate.request(&call, effect.clone());
                self.follow(who, effect, ruling)
            }
            (None, Some(QueuedWith::Effect(effect, queued))) => {
                let ruling = self.gate.proceed(&call, queued, Ok(()));
                self.follow(who, effect, ruling)
            }
            (None, Some(QueuedWith::Commit) | None) => return self.finish(who, Ok(String::new())),
        };
        stepped.or_else(|refusal| self.finish(who, Err(refusal.into())))
    }

    /// Takes an effect as far as it goes, with an approver who agrees.
    fn follow(
        &mut self,
        who: usize,
        effect: Effect,
        ruling: Result<Ruling, Refusal>,
    ) -> Result<(), Refusal> {
        let Played { call, done, queued, .. } = &mut self.calls[who];
        match ruling? {
            Ruling::Answer(answer) => done.push((effect, answer)),
            Ruling::Queue(waiting) => *queued = Some(QueuedWith::Effect(effect, waiting)),
            Ruling::Wait(intent) => {
                self.gate.note_decision(intent, "owner", Vote::Approve(Vec::new(), None));
                let ruling = self.gate.resolve(intent, Ok(()));
                return self.follow(who, effect, ruling);
            }
            Ruling::Send(outbound) => {
                let cleared = self.gate.clear(call, outbound)?;
                let delivery = Delivery::answered(Answer::Done(Vec::new()));
                done.push((effect, self.gate.settle(call, cleared, delivery)?));
            }
            Ruling::Invoke(_) | Ruling::Spawn(_) => unreachable!("no move starts a tool"),
        }
        Ok(())
    }

    fn finish(&mut self, who: usize, result: Result<String, NoResult>) -> Result<(), Anomaly> {
        let both_have_acted = self.calls.iter().all(Played::has_acted);
        let played = &mut self.calls[who];
        match self.gate.finish(played.call.clone(), result) {
            Finish::Queued(..) => played.queued = Some(QueuedWith::Commit),
            Finish::Rerun(_) if played.has_acted() => {
                return Err("a call that had acted was run again");
            }
            Finish::Rerun(_) => played.done.clear(),
            Finish::Ended(ended) if ended.end != End::Succeeded && !both_have_acted => {
                return Err("a call failed that could have waited, or been run again");
            }
            Finish::Ended(ended) => {
                played.end = Some(ended.end);
                let other = &self.calls[1 - who];
                if other.end.is_none() && other.done.is_empty() {
                    self.first = Some(who);
                }
            }
        }
        Ok(())
    }

    fn judge(&self) -> Result<(), Anomaly> {
        let stored =
            |key: &str| Some((key.into(), self.gate.state.areas["low"].get("low", key)?.to_vec()));
        let stored = Objects::from_iter(["a", "b"].into_iter().filter_map(stored));
        let explains = |first: usize| {
            let mut objects = self.at_start.clone();
            [first, 1 - first].iter().all(|&who| self.calls[who].replay(&mut objects))
                && objects == stored
        };
        let is_serial = self.first.map_or_else(|| explains(0) || explains(1), explains);
        if is_serial { Ok(()) } else { Err("neither order of the two calls explains them") }
    }
}

impl Played {
    fn has_acted(&self) -> bool {
        self.done.iter().any(|(effect, _)| !effect.op.capability().is_reversible())
    }

    /// Replays the call as if it ran alone, and says whether it gets the same answers.
    fn replay(&self, objects: &mut Objects) -> bool {
        let mut own = objects.clone();
        let agrees = self.done.iter().all(|(Effect { op, key, payload, .. }, answer)| match op {
            Op::Get => own.get(key).cloned().map_or(Answer::Missing, Answer::Done) == *answer,
            Op::List => {
                Answer::Done(serde_json::to_vec(&Vec::from_iter(own.keys())).unwrap()) == *answer
            }
            Op::Scan => {
                let objects = own.iter().map(|(key, value)| (key.as_str(), value.as_slice()));
                Answer::Done(fields::page(objects).0) == *answer
            }
            Op::Publish => true,
            _ => {
                own.insert(key.clone(), payload.clone());
                objects.extend((*op == Op::Overwrite).then(|| (key.clone(), payload.clone())));
                true
            }
        });
        if self.end == Some(End::Succeeded) {
            *objects = own;
        }
        agrees
    }
}

#[test]
fn two_interleaved_calls_are_serialisable_and_both_end_on_every_trace() {
    // Only an object that exists can change under a scan without changing a listing.
    for at_start in [Objects::new(), [("a".into(), b"old".into())].into()] {
        let traces = explore(&TwoCalls::new(at_start)).unwrap_or_else(|trace| panic!("{trace}"));
        assert!(traces > MOVES.len().pow(4) * 8, "{traces}");
    }
}
