//! Untrusted text, the permission `trusted`, and plans.

use anchorite_audit::record::{Event, Rule};
use anchorite_dispatch::rules::PLAN_TOOL;
use anchorite_dispatch::state::Change;
use anchorite_labels::Integrity;
use anchorite_tests::assert_has;
use anchorite_wire::fixed::Hex;
use anchorite_wire::keys::Secret;
use anchorite_wire::owner::{Scope, Terms};
use serde_json::json;

use crate::desk::{desk, granted, script};
use crate::policy::{OWNER, key};
use crate::snapshots::{load, take};
use crate::world::{Expect as _, settle, test, test_with};

#[test]
fn a_cell_that_has_read_untrusted_text_needs_a_person_for_good() {
    test_with(desk(), async |world| {
        let sources = [("get scratch k", "read scratch/k"), ("publish feed x", "heard from feed")];
        let mut cells = Vec::new();
        for (index, (reading, cause)) in sources.into_iter().enumerate() {
            let cell = world.cell(&format!("agent-{index}")).await;
            world.call(cell, "clerk", "get public k").await.ok();
            assert_eq!(world.view(cell).integrity, Integrity::Trusted);
            world.call(cell, "clerk", reading).await.ok();
            let raised = Event::Raised {
                cell,
                call: 2,
                cause: cause.into(),
                label_rose: false,
                lost_trust: true,
            };
            assert!(world.outside.events().contains(&raised));
            cells.push((cell, cause));
        }
        let world = world.reboot(&desk()).unwrap();
        for (cell, cause) in cells {
            assert_has(
                &world.why_held(cell, "clerk", script("publish feed x")).await,
                &["untrusted", cause],
            );
            assert_has(&world.why_held(cell, "desk_reply", json!({})).await, &[cause]);
            // `allow` keeps its meaning.
            world.call_with(cell, "help_search", json!({})).await.ok();
        }
        // The text that a call reads counts for the rest of that call.
        world
            .why_held(world.cell("one-call").await, "clerk", script("get scratch k;publish feed $"))
            .await;
        let told =
            world.job("told", Scope { integrity: Integrity::Untrusted, ..Scope::default() }).await;
        world.why_held(told, "desk_reply", json!({})).await;
    });
}

#[test]
fn untrusted_text_is_not_made_trusted_by_storing_it() {
    test_with(desk(), async |world| {
        let cell = world.job("agent", granted(json!({ "clerk": {} }))).await;
        world.call(cell, "clerk", "put public k mine;get scratch k;put scratch copy $").await.ok();
        for writing in ["put public k $", "overwrite public k x", "create tmp-1"] {
            assert_has(
                &world.why_held(cell, "clerk", script(writing)).await,
                &["is not marked untrusted"],
            );
        }
    });
    // A project that never says `trusted` has nothing to protect.
    test(async |world| {
        let cell = world.cell("agent").await;
        world.call(cell, "trusted", "fetch web x;put public k $").await.ok();
        assert_eq!(world.view(cell).integrity, Integrity::Untrusted);
    });
}

#[test]
fn a_plan_outlasts_trust_and_never_widens() {
    test_with(desk(), async |world| {
        let cell = world.cell_with_money("agent", 100).await;
        let allow =
            json!({ "desk_reply": { "to": { "enum": ["ann", "bo"] } }, "clerk": { "x": false } });
        world.call_with(cell, PLAN_TOOL, json!({ "allow": allow })).await.ok();
        world.call(cell, "clerk", "get scratch k;publish feed x").await.ok();
        let widening =
            world.call_with(cell, PLAN_TOOL, json!({ "allow": { "desk_reply": {} } })).await;
        assert_has(&widening.refused(Rule::Grant), &["never changes"]);

        let world = world.reboot(&desk()).unwrap();
        // A plan gives nothing that the cell could not have done while it was trusted.
        world.why_held(cell, "clerk", script("fetch web x")).await;
        assert_has(&world.why_held(cell, "clerk", script("pay bank 11")).await, &["the cap"]);
        world.call_with(cell, "desk_reply", json!({ "to": "bo" })).await.ok();
        assert_has(
            &world.why_held(cell, "desk_reply", json!({ "to": "eve" })).await,
            &["outside the cell's plan"],
        );

        let narrow = world.cell("narrow").await;
        world.call_with(narrow, PLAN_TOOL, json!({ "allow": {} })).await.ok();
        assert_has(
            &world.why_held(narrow, "desk_reply", json!({})).await,
            &["not in the cell's plan"],
        );
    });
}

#[test]
fn a_plan_passes_neither_a_grant_nor_a_label_and_comes_too_late_after_untrusted_text() {
    test_with(desk(), async |world| {
        let ticket = world.ticket("7").await;
        let allow = json!({ "desk_reply": {}, "clerk": { "to": { "const": "$email" } } });
        world.call_with(ticket, PLAN_TOOL, json!({ "allow": allow })).await.ok();
        world
            .call_with(ticket, "desk_reply", json!({ "to": "eve" }))
            .await
            .refused(Rule::WriteDown);
        let sending = json!({ "script": "publish feed x", "to": "7@example.com" });
        world.call_with(ticket, "clerk", sending).await.refused(Rule::WriteDown);

        let cell = world.cell("agent").await;
        for bad in [
            json!({}),
            json!({ "allow": { "absent": {} } }),
            json!({ "allow": { "clerk": { "to": { "const": "x".repeat(5000) } } } }),
        ] {
            world.call_with(cell, PLAN_TOOL, bad).await.refused(Rule::Arguments);
        }
        world.call(cell, "clerk", "get scratch k").await.ok();
        let late = world.call_with(cell, PLAN_TOOL, json!({ "allow": { "desk_reply": {} } })).await;
        assert_has(&late.refused(Rule::Grant), &["read scratch/k"]);
    });
}

#[test]
fn a_cell_that_an_earlier_release_stored_is_untrusted() {
    test_with(desk(), async |world| {
        settle().await;
        let (cell, label) = (Hex([9; 8]), Some("PUBLIC".to_owned()));
        let terms = Terms {
            name: "old".into(),
            clearance: Some("CONFIDENTIAL".into()),
            label,
            ..Terms::default()
        };
        let made = Change::Cell { cell, key: cell, secret: Secret(Hex([0; 32])), terms };
        world
            .outside
            .inherited
            .replace(vec![made, Change::Maker { cell, key: key(OWNER).public() }]);
        assert_eq!(world.reboot(&desk()).unwrap().view(cell).integrity, Integrity::Untrusted);
    });
}

#[test]
fn a_snapshot_keeps_scopes_plans_trust_and_totals() {
    test_with(desk(), async |world| {
        let (ticket, payer) = (world.ticket("7").await, world.cell_with_money("payer", 9).await);
        world.call_with(payer, PLAN_TOOL, json!({ "allow": { "clerk": {} } })).await.ok();
        world.call(payer, "clerk", "pay bank 4").await.ok();
        let loaded = load(&world, &take(&world).await);
        let live = world.dispatcher.gate();
        for id in [ticket, payer] {
            let [live, loaded] = [&*live, &loaded].map(|gate| gate.cell(id).unwrap());
            assert_eq!(
                (live.view(id), &live.plan, &live.totals),
                (loaded.view(id), &loaded.plan, &loaded.totals)
            );
        }
        assert_eq!(Vec::from_iter(loaded.cell(payer).unwrap().totals.values()), [&4]);
    });
}

#[test]
fn approving_a_call_outside_the_plan_lifts_no_cap() {
    test_with(desk(), async |world| {
        let cell = world.cell_with_money("agent", 100).await;
        world
            .call_with(cell, PLAN_TOOL, json!({ "allow": { "clerk": { "x": { "const": 1 } } } }))
            .await
            .ok();
        let (call, approval) = world.held(cell, "clerk", script("pay bank 50")).await;
        world.decide(OWNER, &approval.intent, true).await.unwrap();
        assert_eq!(Vec::from_iter(world.waiting(OWNER).await.iter().map(|it| it.amount)), [50]);
        call.await.unwrap().refused(Rule::TimedOut);
    });
}

#[test]
fn no_image_trusts_stored_untrusted_text_without_a_migration() {
    test_with(desk(), async |world| {
        world.put("scratch", "k", "planted").await;
        let mut policy = desk();
        policy.collections.get_mut("scratch").unwrap().integrity = Integrity::Trusted;
        assert_ne!(policy.labelling(), desk().labelling());
        assert_has(&world.reboot(&policy).err().unwrap(), &["would trust", "data migrate"]);
    });
}
