//! `audit verify` matches effects with admissions, and names each record that does not match.

use anchorite_audit::query::Query;
use anchorite_audit::record::{End, Event, Outcome, Rule, Verdict};
use anchorite_tests::assert_has;
use anchorite_wire::effect::Op;
use anchorite_wire::fixed::{Digest, Hex, Id};
use anchorite_wire::keys::SecretKey;
use anchorite_wire::owner::{Decision, Intent, Status};

use crate::checks::Verifier;
use crate::forge::{self, CELL, Forge, INSTANCE};

pub const PAYLOAD: Digest = Hex([3; 32]);
const INTENT: Id = Hex([2; 8]);

impl Forge {
    /// Logs what the words of `script` stand for. All are of call 1, unless they say otherwise.
    pub fn follow(mut self, script: &str) -> Self {
        for word in script.split(' ') {
            let intent = Some(INTENT);
            let refused = Verdict::Refused(Rule::Denied);
            let event = match word {
                "boot" => {
                    self.boot(|_, _| ());
                    continue;
                }
                "cell" => forge::cell(CELL, "again"),
                "pause" => Event::Status { cell: CELL, by: None, status: Status::Paused },
                "revoke" => Event::Status { cell: CELL, by: None, status: Status::Revoked },
                "resume" => Event::Status { cell: CELL, by: None, status: Status::Active },
                "get" => effect(Op::Get, "k", None, Verdict::Admitted),
                "put" => effect(Op::Put, "k", None, Verdict::Staged),
                "put-other" => effect(Op::Put, "other", None, Verdict::Staged),
                "put-at-once" => effect(Op::Put, "k", None, Verdict::Admitted),
                "erase" => effect(Op::Erase, "k", None, Verdict::Admitted),
                "erase-approved" => effect(Op::Erase, "k", intent, Verdict::Admitted),
                "delete" => effect(Op::Delete, "other", None, Verdict::Staged),
                "create" => effect(Op::Create, "", None, Verdict::Admitted),
                "drop" => effect(Op::Drop, "", None, Verdict::Admitted),
                "release" => effect(Op::Release, "k", None, Verdict::Admitted),
                "invoke" => effect(Op::Invoke, "", None, Verdict::Admitted),
                "wait" => effect(Op::Pay, "k", intent, Verdict::Waiting),
                "wait-unnamed" => effect(Op::Pay, "k", None, Verdict::Waiting),
                "pay" => effect(Op::Pay, "k", intent, Verdict::Admitted),
                "pay-other" => effect(Op::Pay, "other", intent, Verdict::Admitted),
                "pay-unnamed" => effect(Op::Pay, "k", None, Verdict::Admitted),
                "pay-in-2" => {
                    let mut event = effect(Op::Pay, "k", intent, Verdict::Admitted);
                    if let Event::Effect { call, .. } = &mut event {
                        *call = 2;
                    }
                    event
                }
                "refuse" => effect(Op::Pay, "k", intent, refused),
                "approve" => self.decision(true, |_| ()),
                "approve-too" => match self.decision(true, |_| ()) {
                    Event::Decision { decision, .. } => {
                        Event::Decision { by: "doctor".into(), decision }
                    }
                    event => event,
                },
                "needs-2" => Event::Quorum { cell: CELL, call: 1, intent: INTENT, people: 2 },
                "needs-1" => Event::Quorum { cell: CELL, call: 1, intent: INTENT, people: 1 },
                "wait-other" => effect(Op::Pay, "other", intent, Verdict::Waiting),
                "dropped" => Event::Dropped { cell: CELL, call: 1, intent: INTENT },
                "deny" => self.decision(false, |_| ()),
                "approve-more" => self.decision(true, |intent| intent.amount += 1),
                "approve-payload" => self.decision(true, |intent| intent.payload.0[0] ^= 1),
                "approve-label" => self.decision(true, |intent| intent.label = "SCI".into()),
                "approve-boot" => {
                    self.decision(true, |intent| intent.boot = forge::broker().public())
                }
                "answered" => Event::Outcome { intent: INTENT, outcome: Outcome::Answered },
                "unknown" => Event::Outcome { intent: INTENT, outcome: Outcome::Unknown },
                "reserve" => Event::Reserved { cell: CELL, call: 1, intent: INTENT, tokens: 9 },
                "charge" => Event::Charged { cell: CELL, call: 1, intent: INTENT, tokens: 3 },
                "not-sent" => Event::Outcome { intent: INTENT, outcome: Outcome::NotSent },
                "rerun" => Event::Rerun { cell: CELL, call: 1 },
                "commit" => Event::Commit { cell: CELL, call: 1, writes: 1 },
                "end" => call(CELL, 1, None, End::Succeeded),
                "end-2" => call(CELL, 2, None, End::Succeeded),
                "end-3" => call(CELL, 3, None, End::Succeeded),
                "fail" => call(CELL, 1, None, End::Failed),
                "child" => call(CELL, 2, Some(1), End::Succeeded),
                "stranger" => call(Hex([9; 8]), 1, None, End::Succeeded),
                _ => panic!("{word}"),
            };
            self.log(event);
        }
        self
    }

    fn decision(&self, approve: bool, change: fn(&mut Intent)) -> Event {
        let mut intent = Intent {
            id: INTENT,
            instance: INSTANCE.into(),
            boot: self.audit_key.public(),
            cell: CELL,
            call: 1,
            tool: "tool".into(),
            op: Op::Pay,
            target: "tool".into(),
            key: "k".into(),
            payload: PAYLOAD,
            amount: 5,
            label: "PUBLIC".into(),
        };
        change(&mut intent);
        let decision = SecretKey::from_seed([100; 32]).sign(Decision { intent, approve });
        Event::Decision { by: "nurse".into(), decision: Box::new(decision) }
    }
}

fn effect(op: Op, key: &str, intent: Option<Id>, verdict: Verdict) -> Event {
    let (tool, target, key, payload) = ("tool".into(), "tool".into(), key.into(), Some(PAYLOAD));
    Event::Effect {
        cell: CELL,
        call: 1,
        tool,
        op,
        target,
        key,
        payload,
        amount: 5,
        intent,
        verdict,
    }
}

pub fn call(cell: Id, call: u64, parent: Option<u64>, end: End) -> Event {
    Event::Call {
        cell,
        call,
        parent,
        tool: "tool".into(),
        arguments: PAYLOAD,
        result: PAYLOAD,
        fuel: 1,
        end,
    }
}

#[test]
fn effects_that_match_their_admissions_pass_and_are_counted() {
    let verifier = Verifier::new();
    // Admitted, refused, approved, unknown and open.
    for (script, counts) in [
        ("get put put commit end", [2, 0, 0, 0, 0]),
        ("put put-other erase commit end", [2, 0, 0, 0, 0]),
        ("put drop end", [1, 0, 0, 0, 0]),
        ("delete end", [0, 0, 0, 0, 0]),
        ("put delete commit end", [1, 0, 0, 0, 0]),
        ("put create end", [1, 0, 0, 0, 0]),
        ("put fail end-3 end-2", [0, 0, 0, 0, 0]),
        ("wait approve pay reserve charge answered end", [1, 0, 1, 0, 0]),
        ("wait needs-2 approve approve-too pay answered end", [1, 0, 1, 0, 0]),
        ("wait needs-2 approve deny refuse fail", [0, 1, 0, 0, 0]),
        ("wait needs-2 approve boot rerun boot rerun", [0, 0, 0, 0, 1]),
        (
            "wait needs-2 approve boot rerun wait needs-2 approve-too pay answered end",
            [1, 0, 1, 0, 0],
        ),
        ("wait boot dropped fail", [0, 1, 0, 0, 0]),
        ("wait deny refuse fail", [0, 1, 0, 0, 0]),
        ("wait revoke refuse fail", [0, 1, 0, 0, 0]),
        ("wait fail", [0, 0, 0, 0, 0]),
        ("wait", [0, 0, 0, 0, 1]),
        ("pay", [1, 0, 0, 0, 1]),
        ("pay boot unknown end-2", [1, 0, 0, 1, 0]),
        ("invoke end", [1, 0, 0, 0, 1]),
        ("invoke end child", [1, 0, 0, 0, 0]),
        ("invoke child rerun end", [1, 0, 0, 0, 0]),
        ("invoke put wait boot", [1, 0, 0, 0, 0]),
        ("put-other pay not-sent rerun put commit end", [2, 0, 0, 0, 0]),
        ("pause resume get end", [1, 0, 0, 0, 0]),
    ] {
        let effects = &verifier.verify(&Forge::new().follow(script).whole(), &[]).json()["effects"];
        let found = ["admitted", "refused", "approved", "unknown", "open"]
            .map(|name| effects[name].as_u64());
        assert_eq!(found, counts.map(Some), "{script}");
    }
}

#[test]
fn each_way_for_effects_and_admissions_to_differ_is_named_at_its_record() {
    let verifier = Verifier::new();
    for (script, problem) in [
        ("cell", "makes a cell that exists"),
        ("revoke resume", "changes a cell that has ended"),
        ("stranger", "is a call of a cell that was never made"),
        ("pause get", "lets a cell act that is not active"),
        ("put revoke commit", "lets a cell act that is not active"),
        ("end get", "is an effect of a call that has ended"),
        ("end-3 end end-2 end-3", "ends a call a second time"),
        ("answered", "is the outcome of no admitted request"),
        ("pay answered answered", "is the outcome of no admitted request"),
        ("wait answered", "is the outcome of no admitted request"),
        ("pay end", "ends a call whose request has no outcome"),
        ("pay get", "is an effect of a call whose request has no outcome"),
        ("pay pay-in-2", "admits an intent a second time"),
        ("pay-unnamed", "admits a request with no intent"),
        ("pay boot end-2", "goes on although an earlier boot's request, record 2, has no outcome"),
        ("pay boot answered", "knows the outcome of an earlier boot's request"),
        ("reserve", "counts tokens for no request"),
        ("pay charge", "counts tokens for no request"),
        ("pay reserve reserve", "counts tokens for no request"),
        ("pay reserve charge charge", "counts tokens for no request"),
        ("wait-unnamed", "waits with no intent"),
        ("wait pay", "admits an effect that was not approved"),
        ("wait deny pay", "admits an effect that was not approved"),
        ("erase-approved", "admits an effect that was not approved"),
        ("release", "admits an effect that was not approved"),
        ("wait approve pay-other", "is not the effect that its call waited with"),
        ("wait wait", "is not the effect that its call waited with"),
        ("wait end", "says that a call succeeded, whose effect still waits"),
        ("approve", "decides on an effect that is not waiting"),
        ("wait boot approve", "decides on an effect that is not waiting"),
        ("wait deny approve", "decides on an effect a second time"),
        ("wait approve approve-too", "decides on an effect a second time"),
        ("wait needs-2 approve approve", "decides on an effect a second time"),
        ("wait needs-2 approve pay", "admits an effect that was not approved"),
        ("needs-2", "asks for a quorum on an effect that is not waiting"),
        ("wait needs-2 approve boot rerun wait needs-1", "changes the quorum"),
        ("wait approve boot rerun wait-other", "is not the effect that its call waited with"),
        ("wait approve boot wait", "is not the effect that its call waited with"),
        ("wait approve boot rerun dropped wait pay", "admits an effect that was not approved"),
        ("wait dropped", "drops an effect that did not wait when a boot ended"),
        ("wait boot fail", "ends a call, and says nothing of the effect"),
        ("pay answered boot rerun", "runs a call again that has acted"),
        ("pay answered boot get", "runs a call again that has acted"),
        ("wait approve-more", "decides on another effect"),
        ("wait approve-payload", "decides on another effect"),
        ("wait approve-label", "decides on another effect"),
        ("wait approve-boot", "decides on another effect"),
        ("put-at-once", "has a verdict that its operation cannot have"),
        ("commit", "commits 1 writes, and its call has staged 0"),
        ("put put-other commit", "commits 1 writes, and its call has staged 2"),
        ("put end", "says that a call succeeded, whose writes were not committed"),
        ("put commit fail", "says that a call did not succeed, whose writes were committed"),
        ("pay answered rerun", "runs a call again that has acted"),
        ("invoke rerun", "runs a call again that has acted"),
        ("invoke pay-in-2 answered child rerun", "runs a call again that has acted"),
        ("put commit rerun", "runs a call again that has acted"),
        ("wait rerun", "runs a call again whose effect still waits"),
        ("end rerun", "runs a call again that has ended"),
        ("put rerun commit", "commits 1 writes, and its call has staged 0"),
        ("child", "is a call that no admitted effect started"),
        ("invoke child child", "is a call that no admitted effect started"),
    ] {
        let mut forge = Forge::new().follow(script);
        let last = script.split(' ').count() + 1;
        verifier.fails(&forge.whole(), &[], "effects", &format!("record {last} {problem}"));
    }

    // A filter by cell keeps all that the cell's records need, and another filter cannot.
    let mut forge = Forge::new();
    forge.log(forge::cell(Hex([4; 8]), "other"));
    let mut forge = forge.follow("wait pay");
    let by_cell = forge.export(Query { cell: Some("agent".into()), ..Query::default() });
    verifier.fails(&by_cell, &[], "effects", "was not approved");
    let by_tool = forge.export(Query { tool: Some("tool".into()), ..Query::default() });
    assert_has(&verifier.verify(&by_tool, &[]).ok(), &[r#""effects":null"#, r#""filtered":true"#]);
}
