//! Grants, totals and the ways down: what goes ahead with no person, and what a person is asked.

use anchorite_audit::record::{Basis, Event, Rule};
use anchorite_dispatch::admission::admit;
use anchorite_tests::assert_has;
use anchorite_wire::effect::{Capability, Op};
use anchorite_wire::owner::{Otherwise, Scope, Terms};
use anchorite_wire::policy::{Permission, Policy, Preapproval, Right, Service};
use serde_json::json;

use crate::desk::{bound, desk, granted, script};
use crate::policy::{APPROVER, CLERK, OWNER};
use crate::world::{Expect as _, settle, test_with};

#[test]
fn a_subjects_data_leaves_only_for_the_recipient_that_a_grant_pins() {
    test_with(desk(), async |world| {
        let cell = world.ticket("7").await;
        world.call(cell, "clerk", "get inbox 7;get accounts 7").await.ok();
        world
            .call_with(cell, "desk_reply", json!({ "to": "7@example.com", "body": "hi" }))
            .await
            .ok();
        for arguments in [
            json!({ "to": "eve@example.com" }),
            json!({ "body": "hi" }),
            json!({ "to": "7@example.com", "bcc": "eve" }),
        ] {
            world.call_with(cell, "desk_reply", arguments).await.refused(Rule::WriteDown);
        }
        let copied = json!({ "to": "7@example.com", "cc": "eve" });
        world.call_with(cell, "desk_reply", copied).await.refused(Rule::WriteDown);
        assert_eq!(world.outside.sent.take(), [r#"desk {"body":"hi","to":"7@example.com"} 0"#]);
        let granted =
            Event::Granted { cell, call: 2, tool: "desk_reply".into(), basis: Basis::Grant(0) };
        assert!(world.outside.events().contains(&granted));
    });
}

#[test]
fn one_grants_pins_do_not_combine_with_anothers_leave() {
    test_with(desk(), async |world| {
        let grants = json!({ "desk_reply": [{ "to": { "const": "$email" }, "cc": false }, { "body": { "const": "x" } }] });
        let cell = world.job("job", bound("7", granted(grants))).await;
        let arguments = json!({ "to": "7@example.com", "cc": "eve", "body": "x" });
        world.call_with(cell, "desk_reply", arguments).await.refused(Rule::WriteDown);
    });
}

#[test]
fn a_local_call_outside_its_grant_waits_once_and_as_a_whole() {
    test_with(desk(), async |world| {
        let scope = bound(
            "7",
            granted(json!({ "clerk": { "to": { "const": "$customer" }, "x": { "maximum": 0 } } })),
        );
        let cell = world.job("job", scope.clone()).await;
        world
            .call_with(cell, "clerk", json!({ "script": "pay bank 10", "to": 7, "x": 0 }))
            .await
            .ok();

        let arguments = json!({ "script": "pay bank 50;say paid", "to": "7", "x": 1 });
        let (call, approval) = world.held(cell, "clerk", arguments.clone()).await;
        assert_eq!(
            (approval.intent.op, approval.payload.to_vec()),
            (Op::Start, arguments.to_string().into())
        );
        world.decide(APPROVER, &approval.intent, true).await.unwrap();
        assert_eq!(call.await.unwrap().ok(), "reply paid");
        assert_eq!(world.outside.sent.take(), ["bank  10", "bank  50"]);

        // Even a call that would only read or compute does not run.
        let (call, approval) = world.held(cell, "clerk", script("say ran")).await;
        world.decide(APPROVER, &approval.intent, false).await.unwrap();
        assert_has(&call.await.unwrap().refused(Rule::Denied), &["outside the cell's grant"]);
        let strict = world.job("strict", Scope { otherwise: Otherwise::Refuse, ..scope }).await;
        assert_has(
            &world.call(strict, "clerk", "say ran").await.refused(Rule::Grant),
            &["outside the cell's grant"],
        );
    });
}

#[test]
fn a_tool_that_is_invoked_is_held_to_its_own_grant() {
    test_with(desk(), async |world| {
        let grants = json!({ "clerk": {}, "puppet": { "script": { "const": "say fine" } } });
        let cell =
            world.job("job", Scope { otherwise: Otherwise::Refuse, ..granted(grants) }).await;
        assert_eq!(world.call(cell, "clerk", "invoke puppet say,fine").await.ok(), "fine ");
        assert_has(
            &world.call(cell, "clerk", "invoke puppet say,else").await.ok(),
            &["outside the cell's grant"],
        );
    });
}

#[test]
fn a_grant_gives_no_more_than_its_giver_could_approve_or_its_tools_level_allows() {
    let mut policy = desk();
    policy.principals.get_mut("approver").unwrap().may = [Right::Cells].into();
    test_with(policy, async |world| {
        let pinned =
            || bound("7", granted(json!({ "desk_reply": { "to": { "const": "$email" } } })));
        let refused = async |principal, scope| {
            world.try_job(principal, "job", scope).await.unwrap_err().message
        };
        assert_has(&refused(APPROVER, granted(json!({ "clerk": {} }))).await, &["\"approve\""]);
        assert_has(&refused(CLERK, pinned()).await, &["\"declassify\""]);
        assert_has(
            &refused(OWNER, granted(json!({ "desk_reply": { "too": false } }))).await,
            &["no argument \"too\""],
        );
        assert_has(
            &refused(OWNER, granted(json!({ "absent": {} }))).await,
            &["no tool \"absent\""],
        );

        let cell = world.job("job", granted(json!({ "puppet": {}, "clerk": {} }))).await;
        world.call(cell, "clerk", "overwrite public k v").await.ok();
        assert_has(
            &world.why_held(cell, "puppet", script("overwrite public k v")).await,
            &["from level tested up"],
        );
        assert_has(
            &world.why_held(cell, "clerk", script("release public k v")).await,
            &["release"],
        );
    });
}

#[test]
fn a_grant_is_judged_on_the_arguments_as_screening_leaves_them() {
    let mut policy = desk();
    policy.screening.patterns.insert("code".into(), "X[0-9]+".into());
    policy.screening.actions = serde_json::from_value(json!({ "code": "redact" })).unwrap();
    test_with(policy, async |world| {
        let (changed, kept) = (world.ticket("X1").await, world.ticket("7").await);
        world
            .call_with(changed, "desk_reply", json!({ "to": "X1@example.com" }))
            .await
            .refused(Rule::WriteDown);
        world
            .call_with(kept, "desk_reply", json!({ "to": "7@example.com", "body": "X1" }))
            .await
            .ok();
        assert_eq!(world.outside.sent.take().len(), 1);
    });
}

#[test]
fn payments_that_are_split_stop_at_the_cells_total_and_the_days() {
    test_with(desk(), async |world| {
        let [a, b, c] = [
            world.job("a", granted(json!({ "clerk": {} }))).await,
            world.job("b", granted(json!({ "clerk": {} }))).await,
            world.cell_with_money("c", 100).await,
        ];
        assert_has(&world.why_held(a, "clerk", script("pay bank 11")).await, &["the cap of 10"]);
        // They are asked at once, so none has been sent when the next is judged.
        let calls = [9, 6, 1].map(|amount| world.start(a, "clerk", &format!("pay bank {amount}")));
        let waiting = world.waiting(OWNER).await;
        assert_eq!(Vec::from_iter(waiting.iter().map(|it| it.amount)), [1]);
        // What a person approves counts towards no total.
        world.decide(OWNER, &waiting[0], true).await.unwrap();
        for call in calls {
            call.await.unwrap().ok();
        }
        world.call(b, "clerk", "pay bank 10").await.ok();

        let world = world.reboot(&desk()).unwrap();
        assert_has(
            &world.why_held(a, "clerk", script("pay bank 1")).await,
            &["the cell's total of 15"],
        );
        assert_has(
            &world.why_held(c, "clerk", script("pay bank 1")).await,
            &["the day's total of 25"],
        );
        world.outside.time.set(86_400_000);
        settle().await;
        world.call(b, "clerk", "pay bank 5").await.ok();
        assert_has(&world.why_held(b, "clerk", script("pay bank 1")).await, &["the cell's total"]);
    });
}

#[test]
fn a_days_total_is_no_channel_down() {
    let mut policy = desk();
    let bank = policy.destinations.get_mut("bank").unwrap();
    (bank.returns, bank.declassifies) = ("PUBLIC".into(), true);
    test_with(policy, async |world| {
        let terms = Terms {
            name: "low".into(),
            clearance: Some("PUBLIC".into()),
            money: 9,
            ..Default::default()
        };
        let low = world.cell_with(terms).await;
        assert_has(
            &world.call(low, "clerk", "pay bank 1").await.refused(Rule::ReadUp),
            &["the day's total"],
        );
        // Higher cells pay from the same total, so a cell that draws on it rises to their label.
        let cleared = world.cell_with_money("cleared", 9).await;
        world.call(cleared, "clerk", "pay bank 1").await.ok();
        assert_eq!(world.view(cleared).label, "CONFIDENTIAL");
    });
}

#[test]
fn a_destination_may_ask_a_declassifier_in_place_of_refusing() {
    let mut policy = desk();
    policy.destinations.get_mut("help").unwrap().write_down = Otherwise::Ask;
    test_with(policy, async |world| {
        let cell = world.cell("agent").await;
        world.call_with(cell, "help_search", json!({ "topic": "low" })).await.ok();
        world.call(cell, "clerk", "get secret k").await.ok();
        let (call, approval) =
            world.held(cell, "help_search", json!({ "topic": "free text" })).await;
        assert!(approval.notes.declassifies);
        assert_eq!(*approval.payload, br#"{"topic":"free text"}"#);
        assert_has(&approval.notes.reason.unwrap(), &["accepts PUBLIC", "since it read secret/k"]);
        assert_has(
            &world.decide(APPROVER, &approval.intent, true).await.unwrap_err().message,
            &["declassify"],
        );
        world.decide(OWNER, &approval.intent, true).await.unwrap();
        call.await.unwrap().ok();

        let (call, approval) = world.held(cell, "help_search", json!({ "topic": "later" })).await;
        world.call(cell, "clerk", "get alpha k").await.ok();
        world.decide(OWNER, &approval.intent, true).await.unwrap();
        call.await.unwrap().refused(Rule::LabelRose);
        assert_eq!(world.outside.sent.take().len(), 2);
    });
}

#[test]
fn a_write_down_from_fixed_lists_carries_nothing_but_its_choices() {
    test_with(desk(), async |world| {
        let cell = world.ticket("7").await;
        let search =
            async |arguments| world.try_call(cell, "help_search", arguments, None).await.unwrap();
        for arguments in [
            r#"{"topic":"of:7","page":1}"#,
            r#"{"topic":"refunds"}"#,
            r#"{"topic":"refunds","page":1,"x":7}"#,
        ] {
            assert_has(
                &search(arguments).await.refused(Rule::WriteDown),
                &["2 such calls", "shipping"],
            );
        }
        search("{ \"topic\" :\t\"r\\u0065funds\",  \"page\":2 }").await.ok();
        search(r#"{"page":2,"topic":"refunds"}"#).await.ok();
        assert_eq!(world.outside.sent.take(), [r#"help {"page":2,"topic":"refunds"} 0"#; 2]);
        let world = world.reboot(&desk()).unwrap();
        world
            .call_with(cell, "help_search", json!({ "page": 2, "topic": "refunds" }))
            .await
            .refused(Rule::WriteDown);
    });
}

#[test]
fn rules_that_could_not_hold_are_refused_at_build_time() {
    let refused = |change: &dyn Fn(&mut Policy), expected: &str| {
        let mut policy = desk();
        change(&mut policy);
        assert_has(&admit(&policy).err().unwrap().to_string(), &[expected]);
    };
    let same_host = |it: &mut Policy| {
        it.destinations.get_mut("desk").unwrap().route.as_mut().unwrap().endpoint.host =
            "crm.test".into();
    };
    refused(&same_host, "is also on crm.test and accepts CONFIDENTIAL//ALL SUBJECTS");
    let lists = desk().fixed_lists["help_search"].clone();
    refused(
        &|it| _ = it.fixed_lists.insert("clerk".into(), lists.clone()),
        "could send what it reads",
    );
    refused(
        &|it| _ = it.fixed_lists.insert("desk_reply".into(), lists.clone()),
        "no argument \"page\"",
    );
    refused(&|it| it.preapprovals[1].cell_total = Some(1), "only pay can have a total");
    refused(
        &|it| it.collections.get_mut("tmp-*").unwrap().per = Some("customer".into()),
        "a family",
    );
    refused(
        &|it| it.collections.get_mut("public").unwrap().per = Some("email".into()),
        "only one is the `per`",
    );
    refused(
        &|it| it.principals.get_mut("orchestrator").unwrap().clearance = "PUBLIC".into(),
        "is not cleared",
    );
    refused(
        &|it| it.principals.get_mut("clerk").unwrap().clearance += "//SUBJECT customer:7",
        "one subject",
    );
    refused(
        &|it| _ = it.templates.get_mut("ticket").unwrap().binds.remove("email"),
        "no binding \"email\"",
    );
    refused(
        &|it| it.templates.get_mut("ticket").unwrap().terms.tools = Some([].into()),
        "not among its tools",
    );
}

#[test]
fn a_preapproval_that_asks_only_bounds_a_grant() {
    let mut policy = desk();
    policy.preapprovals[0].calls = Permission::Ask;
    test_with(policy, async |world| {
        world
            .why_held(world.cell_with_money("plain", 9).await, "clerk", script("pay bank 1"))
            .await;
        let cell = world.job("job", granted(json!({ "clerk": {} }))).await;
        world.call(cell, "clerk", "pay bank 10").await.ok();
        assert_has(&world.why_held(cell, "clerk", script("pay bank 10")).await, &["total of 15"]);
    });
}

#[test]
fn no_wider_rule_lifts_one_that_limits_grants() {
    let mut policy = desk();
    let limit = Preapproval {
        calls: Permission::Ask,
        cap: Some(3),
        ..Preapproval::new("clerk", Capability::Pay, "bank")
    };
    policy.preapprovals.push(limit);
    test_with(policy, async |world| {
        let cell = world.job("job", granted(json!({ "clerk": {} }))).await;
        assert_has(&world.why_held(cell, "clerk", script("pay bank 4")).await, &["the cap of 3"]);
    });
}

#[test]
fn bindings_go_down_only_where_a_declassifier_is_shown_them() {
    let mut policy = desk();
    let help = policy.destinations.get_mut("help").unwrap();
    help.write_down = Otherwise::Ask;
    let Service::Upstream(upstream) = &mut help.route.as_mut().unwrap().service else { panic!() };
    upstream.bindings.insert("email".into());
    test_with(policy, async |world| {
        let cell = world.ticket("7").await;
        world.call_with(cell, "help_search", json!({ "page": 1, "topic": "refunds" })).await.ok();
        assert_eq!(world.outside.sent.take(), [r#"help {"page":1,"topic":"refunds"} 0"#]);
        assert_has(&world.why_held(cell, "help_search", json!({})).await, &["7@example.com"]);
    });
}
