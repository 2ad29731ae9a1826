//! Calls that outlive their client and their boot: each acts once, and never on a stale read.

use std::time::Duration;

use anchorite_audit::record::{End, Event, Rule};
use anchorite_dispatch::admission::admit;
use anchorite_dispatch::engine::{CallEndpoint, CallReply, CallRequest, Following};
use anchorite_dispatch::memory::bounds::largest_call;
use anchorite_dispatch::rules::RESULT_TOOL;
use anchorite_tests::assert_has;
use anchorite_wire::effect::Op;
use anchorite_wire::fixed::Id;
use anchorite_wire::manifest::Level;
use anchorite_wire::owner::{Control, Intent, Terms};
use anchorite_wire::policy::{Policy, Right};
use serde_json::json;
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};

use crate::desk::{granted, script};
use crate::policy::{APPROVER, OWNER, manifest, policy, signed};
use crate::quorums::{ANN, BOB, CY, denial, two_of_finance, with_rules};
use crate::snapshots::{state_in, take};
use crate::world::{Expect as _, World, settle, test_in, test_with};

const HOURS: u32 = 8 * 60 * 60;
const REFUND: &str = "get public order;pay bank 20 $;say paid";

/// Calls can be pending, and the bank needs two of `finance`.
pub fn patient() -> Policy {
    let policy = Policy { pending_seconds: Some(30), approval_seconds: HOURS, ..policy() };
    with_rules(policy, &[two_of_finance()])
}

impl World {
    /// Makes a call that must be answered as pending, and returns its handle.
    pub async fn pending(&self, cell: Id, tool: &str, script: &str) -> Id {
        let reply = self.call(cell, tool, script).await;
        assert_eq!(reply.end, End::Pending, "{}", reply.text);
        reply.handle.unwrap()
    }

    pub async fn result(&self, cell: Id, handle: Id) -> CallReply {
        self.call_with(cell, RESULT_TOOL, json!({ "handle": handle })).await
    }

    async fn approve_by_two(&self) {
        let intent = self.only_waiting().await;
        for approver in [ANN, BOB] {
            self.decide(approver, &intent, true).await.unwrap();
        }
        settle().await;
    }

    async fn follow(&self, cell: Id, text: &str, following: Following) -> CallReply {
        let request = CallRequest {
            cell,
            tool: "puppet",
            arguments: &script(text).to_string(),
            idempotency_key: None,
            waiting: &|_| (),
            cancel: &Notify::new(),
            endpoint: CallEndpoint::Tools,
            following,
        };
        self.dispatcher.call(request).await.unwrap().unwrap()
    }

    fn dropped(&self) -> Vec<Id> {
        let events = self.outside.events().into_iter();
        Vec::from_iter(events.filter_map(|event| match event {
            Event::Dropped { intent, .. } => Some(intent),
            _ => None,
        }))
    }
}

#[test]
fn a_call_is_answered_pending_in_time_goes_on_and_is_collected() {
    test_with(patient(), async |world| {
        let (cell, other) = (world.cell_with_money("agent", 50).await, world.cell("other").await);
        world.put("public", "order", "7").await;
        let began = Instant::now();
        let reply = world.call(cell, "puppet", REFUND).await;
        assert_eq!((reply.end, began.elapsed().as_secs()), (End::Pending, 30));
        let handle = reply.handle.unwrap();
        assert_has(&reply.text, &["PENDING", RESULT_TOOL, &handle.to_string()]);
        assert_eq!(world.result(cell, handle).await.end, End::Pending);
        world.result(other, handle).await.refused(Rule::Arguments);

        sleep(Duration::from_secs(7 * 60 * 60)).await;
        world.approve_by_two().await;
        for _ in 0..2 {
            assert_eq!(world.result(cell, handle).await.ok(), "7 reply paid");
        }
        assert_eq!((world.sent(), world.view(cell).used.calls), (vec!["bank 7 20".into()], 1));
    });
}

#[test]
fn sending_it_again_joins_it_until_its_end_has_been_collected() {
    test_with(patient(), async |world| {
        let cell = world.cell_with_money("agent", 50).await;
        let send = async |world: &World, arguments| {
            world.try_call(cell, "puppet", arguments, None).await.unwrap()
        };
        let handle = send(&world, r#"{"script":"pay bank 20","n":1}"#).await.handle;
        let respelt = r#"{ "n": 1, "script": "pay bank 20" }"#;
        assert_eq!(send(&world, respelt).await.handle, handle);
        world.approve_by_two().await;
        let world = world.reboot(&patient()).unwrap();
        assert_eq!(send(&world, respelt).await.ok(), "reply");
        assert_eq!(world.sent().len(), 1);
        let anew = send(&world, r#"{"script":"pay bank 20","n":1}"#).await;
        assert!(anew.end == End::Pending && anew.handle != handle);
    });
}

#[test]
fn an_idempotency_key_tells_a_repeat_from_a_second_call_also_after_a_restart() {
    test_with(patient(), async |world| {
        let cell = world.cell("agent").await;
        let send = async |world: &World, text, key| {
            world.try_call(cell, "puppet", &script(text).to_string(), Some(key)).await.unwrap()
        };
        let both = tokio::join!(send(&world, "fetch web x", "a"), send(&world, "fetch web x", "a"));
        let handle = both.0.handle.unwrap();
        assert_eq!(both.1.handle, Some(handle));
        send(&world, "fetch web y", "a").await.refused(Rule::Repeated);
        assert_ne!(send(&world, "fetch web x", "b").await.handle, Some(handle));

        let world = world.reboot(&patient()).unwrap();
        assert_eq!(send(&world, "fetch web x", "a").await.handle, Some(handle));
        world.decide(APPROVER, &world.waiting(OWNER).await[0], true).await.unwrap();
        for _ in 0..2 {
            assert_eq!(send(&world, "fetch web x", "a").await.ok(), "reply");
        }
        assert_eq!(world.sent().len(), 1);
    });
}

#[test]
fn a_client_that_goes_withdraws_its_call_only_before_it_is_pending() {
    test_with(patient(), async |world| {
        let cell = world.cell("agent").await;
        let waits = Following { waits: true, handle: None };
        let start = || {
            let world = world.clone();
            spawn_local(async move { world.follow(cell, "fetch web x", waits).await })
        };
        let early = start();
        world.only_waiting().await;
        early.abort();
        assert_eq!(world.waiting(OWNER).await, []);

        let late = start();
        sleep(Duration::from_secs(60)).await;
        late.abort();
        let intent = world.only_waiting().await;
        let by_handle = Following { handle: Some(intent.id), ..waits };
        world.follow(cell, "fetch web other", by_handle).await.refused(Rule::Arguments);
        let withdrawal = json!({ "handle": intent.id, "withdraw": true });
        let withdrawn = world.call_with(cell, RESULT_TOOL, withdrawal).await;
        assert_has(&withdrawn.refused(Rule::Withdrawn), &["nothing took effect"]);
        assert_eq!((world.waiting(OWNER).await, world.sent()), (vec![], vec![]));

        // One that stays gets the receipt of the call itself.
        let staying = start();
        sleep(Duration::from_secs(600)).await;
        world.decide(APPROVER, &world.only_waiting().await, true).await.unwrap();
        let event = staying.await.unwrap().receipt.record.event;
        assert!(matches!(event, Event::Call { call: 3, end: End::Succeeded, .. }), "{event:?}");
    });
}

#[test]
fn a_wait_survives_restarts_with_its_id_deadline_and_approvals() {
    test_with(patient(), async |world| {
        let terms = Terms { name: "agent".into(), money: 20, calls: Some(1), ..Terms::default() };
        let cell = world.cell_with(terms).await;
        world.put("public", "order", "7").await;
        let handle = world.pending(cell, "puppet", REFUND).await;
        let first = world.only_waiting().await;
        world.decide(ANN, &first, true).await.unwrap();
        let before = world.progress(BOB, first.id).await;

        world.outside.time.set(60_000);
        let world = world.reboot(&patient()).unwrap();
        settle().await;
        let world = world.reboot(&patient()).unwrap();
        let again = world.only_waiting().await;
        assert_eq!(again, Intent { boot: world.boot, ..first.clone() });
        assert_eq!(world.progress(BOB, first.id).await, before);
        assert_eq!(world.decide(BOB, &first, true).await.unwrap_err().rule, Rule::Right);
        assert_eq!(world.decide(ANN, &again, true).await.unwrap_err().rule, Rule::Right);
        world.decide(CY, &again, true).await.unwrap();
        settle().await;

        let world = world.reboot(&patient()).unwrap();
        assert_eq!(world.result(cell, handle).await.ok(), "7 reply paid");
        assert_eq!((world.sent(), world.dropped()), (vec!["bank 7 20".into()], vec![]));
    });
}

#[test]
fn a_snapshot_holds_what_waits_and_what_has_ended() {
    test_with(patient(), async |world| {
        let cell = world.cell_with_money("agent", 50).await;
        let collected = world.pending(cell, "puppet", "pay bank 1").await;
        world.approve_by_two().await;
        world.result(cell, collected).await.ok();
        let waiting = world.pending(cell, "puppet", "pay bank 2").await;
        world.decide(ANN, &world.only_waiting().await, true).await.unwrap();
        let acted = world.pending(cell, "trusted", "publish feed x;pay bank 20").await;

        world.outside.snapshot.replace(Some(state_in(&take(&world).await)));
        let world = world.reboot(&patient()).unwrap();
        world.decide(BOB, &world.only_waiting().await, true).await.unwrap();
        assert_eq!(world.result(cell, waiting).await.ok(), "reply");
        assert_eq!(world.result(cell, collected).await.ok(), "reply");
        world.result(cell, acted).await.refused(Rule::Restarted);
        assert_eq!(world.dropped(), [acted]);
        assert_ne!(world.pending(cell, "puppet", "pay bank 1").await, collected);
    });
}

#[test]
fn approvals_lapse_at_a_restart_if_anything_that_they_rested_on_has_changed() {
    for change in ["a read", "the label", "the approvers"] {
        test_with(patient(), async |world| {
            let cell = world.cell_with_money("agent", 50).await;
            // The effect itself is the same whatever the call reads.
            let text = "get public order;release public out v";
            let mut policy = patient();
            policy.approval_rules[0].target = "public".into();
            policy.roles.get_mut("finance").unwrap().may.insert(Right::Declassify);
            let world = world.reboot(&policy).unwrap();
            world.pending(cell, "puppet", text).await;
            let first = world.only_waiting().await;
            world.decide(ANN, &first, true).await.unwrap();
            match change {
                "a read" => world.put("public", "order", "cancelled").await,
                "the label" => _ = world.call(cell, "puppet", "get secret k").await.ok(),
                _ => _ = policy.principals.remove("ann"),
            }

            let world = world.reboot(&policy).unwrap();
            let afresh = world.only_waiting().await;
            assert_ne!(afresh.id, first.id, "{change}");
            assert!(world.progress(BOB, afresh.id).await.approved_by.is_empty(), "{change}");
            assert_eq!(world.dropped(), [first.id]);
        });
    }
}

#[test]
fn a_pending_call_whose_read_went_stale_asks_again_and_acts_on_the_new_value() {
    test_with(patient(), async |world| {
        let cell = world.cell_with_money("agent", 50).await;
        world.put("public", "order", "7").await;
        let handle = world.pending(cell, "puppet", REFUND).await;
        world.put("public", "order", "8").await;
        world.approve_by_two().await;
        assert!(world.sent().is_empty());
        world.approve_by_two().await;
        assert_eq!(world.result(cell, handle).await.ok(), "8 reply paid");
        assert_eq!(world.sent(), ["bank 8 20"]);
    });
}

#[test]
fn a_call_that_had_acted_is_never_run_again_and_says_what_it_did() {
    test_with(patient(), async |world| {
        let cell = world.cell_with_money("agent", 50).await;
        let handle = world.pending(cell, "trusted", "publish feed first;pay bank 20").await;
        let intent = world.only_waiting().await;
        let world = world.reboot(&patient()).unwrap();
        assert_has(
            &world.result(cell, handle).await.refused(Rule::Restarted),
            &["sink_pay on \"bank\" only waited", "stands: sink_publish on \"feed\""],
        );
        assert_eq!((world.sent().len(), world.dropped()), (1, vec![intent.id]));

        // The approved request is on its way when the VM dies.
        let handle = world.pending(cell, "puppet", "pay bank 20").await;
        world.outside.destinations_hang.set(true);
        world.approve_by_two().await;
        let world = world.reboot(&patient()).unwrap();
        let account = world.result(cell, handle).await.refused(Rule::Restarted);
        assert_has(&account, &["sink_pay of 20 to \"bank\" (its outcome is unknown)"]);
        assert_eq!((world.sent().len(), world.waiting(OWNER).await), (2, vec![]));
    });
}

/// The VM dies at each moment between the last approval and the call's end.
#[test]
fn whenever_the_vm_dies_the_bank_gets_at_most_one_request_and_the_agent_the_truth() {
    let mut ends = Vec::new();
    for micros in (0..6000).step_by(500) {
        test_with(patient(), async |world| {
            let cell = world.cell_with_money("agent", 50).await;
            let handle = world.pending(cell, "puppet", REFUND).await;
            let intent = world.only_waiting().await;
            world.decide(ANN, &intent, true).await.unwrap();
            let deciding = world.clone();
            let deciding = spawn_local(async move { deciding.decide(BOB, &intent, true).await });
            sleep(Duration::from_micros(micros)).await;
            deciding.abort();
            let world = world.reboot(&patient()).unwrap();
            for intent in world.waiting(OWNER).await {
                world.decide(BOB, &intent, true).await.unwrap();
            }
            let CallReply { end, text, .. } = world.result(cell, handle).await;
            match end {
                End::Succeeded => assert_eq!(world.sent().len(), 1),
                _ => assert!(world.sent().len() <= 1 && text.contains("sink_pay of 20"), "{text}"),
            }
            ends.push(end);
        });
    }
    assert!(
        ends.contains(&End::Succeeded) && ends.contains(&End::Refused(Rule::Restarted)),
        "{ends:?}"
    );
}

#[test]
fn a_denial_a_deadline_a_pause_and_a_revocation_all_outlast_a_restart() {
    test_with(patient(), async |world| {
        let cell = world.cell_with_money("agent", 50).await;
        let denied = world.pending(cell, "puppet", "pay bank 1").await;
        let intent = world.only_waiting().await;
        let paused = world.pending(cell, "puppet", "pay bank 2").await;
        world.control(None, Control::Pause).await.unwrap();
        world.ask(ANN, denial(ANN, &intent, "not today")).await.unwrap();

        let world = world.reboot(&patient()).unwrap();
        assert_eq!(world.result(cell, denied).await.end, End::Pending);
        world.control(None, Control::Resume).await.unwrap();
        assert_has(&world.result(cell, denied).await.refused(Rule::Denied), &["not today"]);
        assert_eq!(world.only_waiting().await.id, paused);

        world.outside.time.set(u64::from(HOURS + 60) * 1000);
        let world = world.reboot(&patient()).unwrap();
        world.result(cell, paused).await.refused(Rule::TimedOut);

        let revoked = world.pending(cell, "puppet", "pay bank 3").await;
        let mut without_maker = patient();
        without_maker.principals.remove("owner");
        let world = world.reboot(&without_maker).unwrap();
        world.result(cell, revoked).await.refused(Rule::Status);
        assert_eq!((world.dropped(), world.sent()), (vec![denied, paused, revoked], vec![]));
    });
}

#[test]
fn an_approval_of_the_whole_call_outlasts_a_restart() {
    let mut policy = patient();
    policy.tools[0] = signed(manifest("puppet"), Level::Tested);
    test_with(policy.clone(), async |world| {
        let cell =
            world.job("agent", granted(json!({ "puppet": { "script": { "const": "" } } }))).await;
        let handle = world.pending(cell, "puppet", "pay bank 20").await;
        let world = world.reboot(&policy).unwrap();
        let start = world.only_waiting().await;
        assert_eq!((start.id, start.op), (handle, Op::Start));
        world.decide(APPROVER, &start, true).await.unwrap();
        let payment = world.only_waiting().await;
        let world = world.reboot(&policy).unwrap();
        assert_eq!(world.only_waiting().await.id, payment.id);
        world.approve_by_two().await;
        world.result(cell, handle).await.ok();
    });
}

#[test]
fn the_log_accounts_for_effects_that_nothing_keeps() {
    for (policy, text) in [(policy(), "fetch web x"), (patient(), "spawn puppet fetch,web,x")] {
        test_with(policy.clone(), async |world| {
            let tool = if text.starts_with("spawn") { "trusted" } else { "puppet" };
            let _call = world.start(world.cell("agent").await, tool, text);
            let intent = world.only_waiting().await;
            let world = world.reboot(&policy).unwrap();
            assert_eq!((world.waiting(OWNER).await, world.dropped()), (vec![], vec![intent.id]));
        });
    }
}

#[test]
fn a_long_wait_holds_no_data_against_other_calls_and_then_does_not_act_on_it() {
    test_with(patient(), async |world| {
        let cell = world.cell_with_money("agent", 50).await;
        let holder = world.start(cell, "trusted", "get public k;fetch web x;pay bank 20");
        settle().await;
        let began = Instant::now();
        world.call(cell, "puppet", "put public k new").await.ok();
        assert!((25..35).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
        let handle = holder.await.unwrap().handle.unwrap();
        world.approve_by_two().await;
        assert_has(
            &world.result(cell, handle).await.refused(Rule::Conflict),
            &["stands: net_fetch"],
        );
        assert_eq!(world.sent(), ["web x 0"]);
    });
}

#[test]
fn a_call_that_has_paid_keeps_its_read_however_long_it_waits() {
    test_with(patient(), async |world| {
        let text = "get public paid;if -;pay bank 5;pay bank 20;put public paid yes";
        world.pending(world.cell_with_money("first", 50).await, "trusted", text).await;
        let second = world.cell_with_money("second", 50).await;
        let began = Instant::now();
        let handle = world.pending(second, "trusted", "get public paid;if -;pay bank 5").await;
        assert!(began.elapsed().as_secs() <= 31, "{:?}", began.elapsed());
        assert_has(&world.result(second, handle).await.text, &["PENDING", "another call"]);
        sleep(Duration::from_secs(120)).await;
        world.approve_by_two().await;
        world.result(second, handle).await.ok();
        assert_eq!(world.sent(), ["bank  5", "bank  20"]);
    });
}

#[test]
fn a_call_that_is_pending_behind_another_can_be_withdrawn_and_outlasts_a_restart() {
    test_with(patient(), async |world| {
        let cell = world.cell_with_money("agent", 50).await;
        world.pending(cell, "trusted", "get public k;pay bank 5;pay bank 20").await;
        let withdrawn = world.pending(cell, "puppet", "put public k withdrawn").await;
        let kept = world.pending(cell, "puppet", "put public k kept;say done").await;
        let withdrawal = json!({ "handle": withdrawn, "withdraw": true });
        world.call_with(cell, RESULT_TOOL, withdrawal).await.refused(Rule::Withdrawn);

        let world = world.reboot(&patient()).unwrap();
        assert_eq!(world.result(cell, kept).await.ok(), "done");
        assert_eq!(world.call(cell, "puppet", "get public k").await.ok(), "kept");
    });
}

#[test]
fn the_time_that_a_call_spent_behind_another_counts_towards_its_pending_answer() {
    test_with(patient(), async |world| {
        let cell = world.cell_with_money("agent", 50).await;
        let _holder = world.start(cell, "trusted", "get public k;fetch web x;pay bank 20");
        settle().await;
        let began = Instant::now();
        world.pending(cell, "trusted", "overwrite public k new;pay bank 21").await;
        assert_eq!(began.elapsed().as_secs(), 30);
    });
}

#[test]
fn of_two_calls_that_have_stepped_aside_only_one_acts_on_the_same_read() {
    test_with(patient(), async |world| {
        let cell = world.cell_with_money("agent", 50).await;
        for amount in [20, 21] {
            let text = format!("get public paid;fetch web q;pay bank {amount};put public paid yes");
            world.pending(cell, "trusted", &text).await;
        }
        // The first payment stays on its way, so its call has not written yet.
        world.outside.destinations_hang.set(true);
        for intent in world.waiting(OWNER).await {
            world.decide(ANN, &intent, true).await.unwrap();
            world.decide(BOB, &intent, true).await.unwrap();
        }
        settle().await;
        assert_eq!(world.sent(), ["web q 0", "web q 0", "bank  20"]);
    });
}

#[test]
fn pending_calls_give_up_their_sandboxes_and_repeat_no_effect_to_get_them_back() {
    // Each takes 5 MB, so together they would fill the pool.
    let pool = 2 * largest_call(&admit(&patient()).unwrap());
    let calls = pool / 5_000_000 + 1;
    test_in(patient(), pool, async |world| {
        world.put("public", "k", "v").await;
        let mut pending = Vec::new();
        for call in 0..calls {
            let cell = world.cell_with_money(&format!("c{call}"), 50).await;
            let text = "spin 1 @5000000;get public k;fetch web $;pay bank 20 $;say done";
            pending.push((cell, world.pending(cell, "trusted", text).await));
        }
        for intent in world.waiting(OWNER).await {
            world.decide(ANN, &intent, true).await.unwrap();
            world.decide(BOB, &intent, true).await.unwrap();
        }
        for (cell, handle) in pending {
            assert_eq!(world.result(cell, handle).await.ok(), "v reply reply done");
        }
        let count = |line| world.sent().iter().filter(|it| *it == line).count();
        assert_eq!([count("web v 0"), count("bank reply 20")], [calls, calls]);
    });
}

#[test]
fn a_cell_keeps_only_its_share_and_then_at_least_the_outcome() {
    test_with(patient(), async |world| {
        // Each of two cells gets 2 KiB.
        world.outside.cells_bytes.set(Some(8 << 10));
        let world = world.reboot(&patient()).unwrap();
        let cell = world.cell("agent").await;
        let long = "x".repeat(3000);
        let handle = world.pending(cell, "puppet", &format!("fetch web q;say {long}")).await;
        world.cell("other").await;
        let world = world.reboot(&patient()).unwrap();
        let account = world.result(cell, handle).await.refused(Rule::Restarted);
        assert_has(&account, &["net_fetch on \"web\" only waited", "nothing took effect"]);

        let handle = world.pending(cell, "puppet", "fetch web q;say @3000").await;
        world.decide(APPROVER, &world.only_waiting().await, true).await.unwrap();
        assert_eq!(world.result(cell, handle).await.ok(), format!("reply {long}"));
        let world = world.reboot(&patient()).unwrap();
        assert_has(&world.result(cell, handle).await.ok(), &["succeeded", "it was too long"]);
    });
}

#[test]
fn what_a_higher_cell_keeps_takes_no_room_from_a_lower_one() {
    test_with(patient(), async |world| {
        // The room for arguments is 64 KiB, and the higher cell tries to take more.
        world.outside.cells_bytes.set(Some(128 << 10));
        let world = world.reboot(&patient()).unwrap();
        let (low, high) = (world.cell("low").await, world.cell("high").await);
        let send = async |cell, text: &str, kib: usize| {
            let arguments = format!(r#"{{"script":"{text}","pad":"{}"}}"#, "x".repeat(kib << 10));
            world.try_call(cell, "puppet", &arguments, None).await.unwrap().handle.unwrap()
        };
        for kib in 17..=21 {
            send(high, "get secret k;erase secret k", kib).await;
        }
        let handle = send(low, "fetch web q", 31).await;
        let world = world.reboot(&patient()).unwrap();
        let waiting = world.waiting(OWNER).await;
        assert!(waiting.len() == 2 && waiting.iter().any(|it| it.id == handle), "{waiting:?}");
    });
}

#[test]
fn asking_after_a_pending_call_for_hours_does_not_get_a_cell_paused() {
    test_with(patient(), async |world| {
        let terms = Terms { name: "agent".into(), calls: Some(5), ..Terms::default() };
        let cell = world.cell_with(terms).await;
        let handle = world.pending(cell, "puppet", "fetch web q").await;
        for _ in 0..150 {
            assert_eq!(world.result(cell, handle).await.end, End::Pending);
        }
        world.call(cell, "puppet", "say hi").await.ok();
    });
}
