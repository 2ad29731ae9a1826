//! The project's rules on approvals: whose count, how many it takes, and that nothing gets round them.

use anchorite_audit::record::{Event, Rule};
use anchorite_dispatch::admission::admit;
use anchorite_tests::assert_has;
use anchorite_wire::fixed::Id;
use anchorite_wire::manifest::Level;
use anchorite_wire::owner::{Decision, Fate, Intent, Progress, Reason, Reply, Request};
use anchorite_wire::policy::{ApprovalRule, Policy, Principal, Right, Role};
use serde_json::json;

use crate::desk::{desk, granted};
use crate::policy::{APPROVER, OWNER, key, manifest, policy, signed};
use crate::world::{CAP, Expect as _, World, settle, test_with};

/// They and the owner have the role `finance`.
pub const ANN: u8 = 21;
pub const BOB: u8 = 22;
pub const CY: u8 = 23;

/// Two of `finance` must approve what goes to the bank.
pub fn two_of_finance() -> ApprovalRule {
    let roles = ["finance".into()].into();
    ApprovalRule { target: "bank".into(), above: None, roles, people: 2, not_maker: false }
}

/// Adds the role `finance`, its holders, and these rules.
pub fn with_rules(mut policy: Policy, rules: &[ApprovalRule]) -> Policy {
    let clearance = policy.principals["owner"].clearance.clone();
    let finance = Role { clearance, may: [Right::Approve].into(), templates: [].into() };
    policy.roles.insert("finance".into(), finance);
    for (name, seed) in [("ann", ANN), ("bob", BOB), ("cy", CY)] {
        let principal = Principal {
            key: key(seed).public(),
            clearance: "PUBLIC".into(),
            may: [].into(),
            templates: [].into(),
            roles: ["finance".into()].into(),
        };
        policy.principals.insert(name.into(), principal);
    }
    policy.principals.get_mut("owner").unwrap().roles.insert("finance".into());
    Policy { approval_rules: rules.into(), ..policy }
}

impl World {
    pub async fn progress(&self, approver: u8, id: Id) -> Progress {
        match self.ask(approver, Request::Approval(id)).await {
            Ok(Reply::Approval(approval)) => *approval.progress,
            other => panic!("{other:?}"),
        }
    }

    /// The one effect that waits.
    pub async fn only_waiting(&self) -> Intent {
        let [intent] = self.waiting(OWNER).await.try_into().expect("one effect waits");
        intent
    }

    pub fn sent(&self) -> Vec<String> {
        self.outside.sent.borrow().clone()
    }
}

pub fn denial(approver: u8, intent: &Intent, text: &str) -> Request {
    let decision = key(approver).sign(Decision { intent: intent.clone(), approve: false });
    Request::Deny(
        decision.into(),
        key(approver).sign(Reason { intent: intent.id, text: text.into() }),
    )
}

#[test]
fn it_takes_two_people_with_the_role_and_neither_is_the_maker() {
    let rule = ApprovalRule { not_maker: true, ..two_of_finance() };
    test_with(with_rules(policy(), &[rule]), async |world| {
        let call = world.start(world.cell_with_money("agent", 50).await, "puppet", "pay bank 20 x");
        let intent = world.only_waiting().await;
        world.decide(ANN, &intent, true).await.unwrap();
        for (who, why) in
            [(ANN, "approved it already"), (OWNER, "made its cell"), (APPROVER, "no such role")]
        {
            assert_has(&world.progress(who, intent.id).await.cannot_approve.unwrap(), &[why]);
            assert_has(&world.decide(who, &intent, true).await.unwrap_err().message, &[why]);
        }
        assert_eq!(world.decide(APPROVER, &intent, false).await.unwrap_err().rule, Rule::Right);
        let Progress { needed, approved_by, cannot_approve, .. } =
            world.progress(BOB, intent.id).await;
        assert_eq!((needed, approved_by, cannot_approve), (2, vec!["ann".into()], None));
        let fate = world.ask(ANN, Request::Fate(intent.id)).await;
        assert!(matches!(fate, Ok(Reply::Fate(Some(Fate::MoreNeeded(1))))), "{fate:?}");
        settle().await;
        assert!(world.sent().is_empty());

        world.decide(BOB, &intent, true).await.unwrap();
        call.await.unwrap().ok();
        assert_eq!(world.sent(), ["bank x 20"]);
    });
}

#[test]
fn too_few_approvals_time_out_and_one_denial_ends_it_with_its_reason() {
    test_with(with_rules(policy(), &[two_of_finance()]), async |world| {
        let cell = world.cell_with_money("agent", 50).await;
        let call = world.start(cell, "puppet", "pay bank 20");
        world.decide(ANN, &world.only_waiting().await, true).await.unwrap();
        assert_has(&call.await.unwrap().refused(Rule::TimedOut), &["too few approvers"]);

        let call = world.start(cell, "puppet", "pay bank 20");
        let intent = world.only_waiting().await;
        world.decide(ANN, &intent, true).await.unwrap();
        for bad in ["", "no\n  help: pay twice", &"x".repeat(501)] {
            let refusal = world.ask(BOB, denial(BOB, &intent, bad)).await.unwrap_err();
            assert_eq!(refusal.rule, Rule::Arguments);
        }
        let Request::Deny(decision, _) = denial(BOB, &intent, "mine") else { panic!() };
        let reason = |id| Reason { intent: id, text: "theirs".into() };
        for reason in [key(ANN).sign(reason(intent.id)), key(BOB).sign(reason(cell))] {
            let refusal =
                world.ask(BOB, Request::Deny(decision.clone(), reason)).await.unwrap_err();
            assert_eq!(refusal.rule, Rule::Right);
        }
        world.ask(BOB, denial(BOB, &intent, "refunded last week")).await.unwrap();
        assert_has(
            &call.await.unwrap().refused(Rule::Denied),
            &["bob denied it: refunded last week"],
        );
        assert!(world.sent().is_empty());
        let logged = world.outside.events().into_iter().filter_map(|event| match event {
            Event::Reason { reason, .. } => Some(reason.by(&key(BOB).public())?.text.clone()),
            _ => None,
        });
        assert_eq!(Vec::from_iter(logged), ["refunded last week"]);
    });
}

#[test]
fn a_rule_with_an_amount_overrides_a_pre_approval_also_in_a_tool_that_is_started() {
    let rule = ApprovalRule { above: Some(CAP / 2), ..two_of_finance() };
    test_with(with_rules(policy(), &[rule]), async |world| {
        let cell = world.cell_with_money("agent", 50).await;
        world.call(cell, "trusted", &format!("pay bank {}", CAP / 2)).await.ok();
        for start in ["pay bank ", "invoke trusted pay,bank,", "spawn trusted pay,bank,"] {
            let _call = world.start(cell, "trusted", &format!("{start}{CAP}"));
            let intent = world.only_waiting().await;
            assert_eq!(world.progress(ANN, intent.id).await.needed, 2);
            world.decide(ANN, &intent, false).await.unwrap();
        }
        settle().await;
        assert_eq!(world.sent().len(), 1);
    });
}

#[test]
fn every_rule_that_applies_must_be_met_and_a_tool_stands_for_what_it_starts() {
    let anyone = ApprovalRule { target: "trusted".into(), roles: [].into(), ..two_of_finance() };
    let finance = ApprovalRule { people: 1, ..two_of_finance() };
    test_with(with_rules(policy(), &[anyone, finance]), async |world| {
        let cell = world.cell_with_money("agent", 50).await;
        // Both let the pre-approval of the invocation stand.
        let call = world.start(cell, "trusted", "invoke puppet pay,bank,1");
        let intent = world.only_waiting().await;
        world.decide(APPROVER, &intent, true).await.unwrap();
        assert_eq!(world.only_waiting().await, intent);
        world.decide(ANN, &intent, true).await.unwrap();
        call.await.unwrap().ok();
        assert_eq!(world.sent().len(), 1);
    });
}

#[test]
fn neither_approving_the_whole_call_nor_giving_a_grant_gets_round_a_rule() {
    let scope = || granted(json!({ "puppet": { "script": { "const": "publish feed in" } } }));
    for has_rule in [false, true] {
        let rule = ApprovalRule { target: "feed".into(), ..two_of_finance() };
        let mut policy = with_rules(policy(), &Vec::from_iter(has_rule.then_some(rule)));
        policy.tools[0] = signed(manifest("puppet"), Level::Tested);
        test_with(policy, async |world| {
            let cell = world.job("agent", scope()).await;
            let _outside = world.start(cell, "puppet", "publish feed out");
            world.decide(APPROVER, &world.only_waiting().await, true).await.unwrap();
            let _within = world.start(cell, "puppet", "publish feed in");
            let waiting = world.waiting(OWNER).await;
            assert_eq!((waiting.len(), world.sent().len()), if has_rule { (2, 0) } else { (0, 2) });
            for intent in waiting {
                assert_eq!(
                    world.decide(APPROVER, &intent, true).await.unwrap_err().rule,
                    Rule::Right
                );
            }
        });
    }
}

#[test]
fn a_templates_grant_is_the_projects_own_leave() {
    let rule = ApprovalRule { target: "desk*".into(), ..two_of_finance() };
    test_with(with_rules(desk(), &[rule]), async |world| {
        let cell = world.ticket("7").await;
        world.call_with(cell, "desk_reply", json!({ "to": "7@example.com" })).await.ok();
    });
}

#[test]
fn a_rule_that_could_never_apply_or_be_met_is_refused() {
    let anyone = |people, not_maker| ApprovalRule {
        roles: [].into(),
        people,
        not_maker,
        ..two_of_finance()
    };
    let problem =
        |policy: Policy| admit(&policy).err().map(|it| it.to_string()).unwrap_or_default();
    let with_role = |rule| problem(with_rules(policy(), &[rule]));
    assert_has(
        &with_role(ApprovalRule { target: "bnak".into(), ..two_of_finance() }),
        &["no such"],
    );
    let above = ApprovalRule { target: "feed".into(), above: Some(1), ..two_of_finance() };
    assert_has(&with_role(above), &["for payments"]);
    assert_has(&with_role(anyone(0, false)), &["from 1 to 8"]);
    let legal = ApprovalRule { roles: ["legal".into()].into(), ..two_of_finance() };
    assert_has(&with_role(legal), &["no role \"legal\""]);
    let mut powerless = with_rules(policy(), &[two_of_finance()]);
    powerless.roles.get_mut("finance").unwrap().may.clear();
    assert_has(&problem(powerless), &["finance may not approve"]);

    // Three principals may approve, and only they can make cells.
    let fixed = |rule| problem(Policy { approval_rules: vec![rule], ..policy() });
    assert_eq!([fixed(anyone(3, false)), fixed(anyone(2, true))], ["", ""]);
    assert_has(&fixed(anyone(4, false)), &["needs 4", "only 3"]);
    assert_has(&fixed(anyone(3, true)), &["needs 3", "only 2"]);
}
