//! Idempotency keys.

use std::ops::Range;

use anchorite_audit::record::{End, Rule};
use anchorite_dispatch::engine::CallReply;
use anchorite_tests::assert_has;
use anchorite_wire::fixed::Id;
use anchorite_wire::owner::{Status, Terms};
use anchorite_wire::policy::Policy;
use futures_util::future::join_all;
use serde_json::json;
use tokio::task::spawn_local;

use crate::policy::{APPROVER, policy};
use crate::world::{Expect as _, World, settle, test, test_with};

async fn call(world: &World, cell: Id, tool: &str, script: &str, key: &str) -> CallReply {
    let arguments = json!({ "script": script }).to_string();
    world.try_call(cell, tool, &arguments, Some(key)).await.unwrap()
}

#[test]
fn a_repeated_key_gets_the_first_result_where_it_can_and_never_acts_twice() {
    test(async |world| {
        let (cell, script) = (world.cell("agent").await, "publish feed once;say done");
        let send = || call(&world, cell, "trusted", script, "order-1");
        let (first, meanwhile) = tokio::join!(send(), send());
        assert_eq!([first.ok(), meanwhile.ok(), send().await.ok()], ["reply done"; 3]);
        assert_eq!(world.view(cell).used.calls, 1);
        call(&world, cell, "trusted", "say other", "order-1").await.refused(Rule::Repeated);

        let fail = || call(&world, cell, "trusted", "publish feed twice;fail", "order-2");
        assert_eq!(fail().await.failed(), fail().await.failed());
        let long = || call(&world, cell, "trusted", "say @70000", "order-3");
        long().await.ok();
        long().await.refused(Rule::Repeated);

        let world = world.reboot(&policy()).unwrap();
        call(&world, cell, "trusted", script, "order-1").await.refused(Rule::Repeated);
        assert_eq!(*world.outside.sent.borrow(), ["feed once 0", "feed twice 0"]);
    });
}

#[test]
fn a_call_that_did_nothing_leaves_its_key_unspent_and_one_cut_off_while_acting_does_not() {
    test(async |world| {
        let (cell, script) = (world.cell("agent").await, "publish feed x");
        let deny = async { world.decide(APPROVER, &world.waiting(APPROVER).await[0], false).await };
        tokio::join!(call(&world, cell, "puppet", script, "denied"), deny).0.refused(Rule::Denied);
        world.outside.destinations_hang.set(true);
        for (tool, key) in [("puppet", "waiting"), ("trusted", "sending")] {
            let world = world.clone();
            spawn_local(async move { call(&world, cell, tool, script, key).await });
        }
        assert_eq!(world.waiting(APPROVER).await.len(), 1);
        let world = world.reboot(&policy()).unwrap();
        world.outside.destinations_hang.set(false);
        settle().await;
        for key in ["denied", "waiting"] {
            call(&world, cell, "trusted", script, key).await.ok();
        }
        call(&world, cell, "trusted", script, "sending").await.refused(Rule::Repeated);
    });
}

#[test]
fn a_cell_remembers_its_latest_4096_keys_and_can_always_use_another() {
    test(async |world| {
        let cell = world.cell("agent").await;
        let say = async |world: &World, text: &str, key: usize| {
            call(world, cell, "puppet", &format!("say {text}"), &key.to_string()).await
        };
        for keys in Vec::from_iter(0..4100).chunks(100) {
            join_all(keys.iter().map(async |&key| say(&world, "first", key).await.ok())).await;
        }
        let world = world.reboot(&policy()).unwrap();
        say(&world, "second", 4).await.refused(Rule::Repeated);
        assert_eq!(say(&world, "second", 3).await.ok(), "second");
    });
}

async fn spend_keys(world: &World, cell: Id, keys: Range<usize>) {
    for keys in Vec::from_iter(keys).chunks(10) {
        let spend = async |key: &usize| {
            call(world, cell, "puppet", "say first", &key.to_string()).await.ok();
        };
        join_all(keys.iter().map(spend)).await;
    }
}

async fn assert_remembers(world: &World, cell: Id, key: usize) {
    call(world, cell, "puppet", "say other", &key.to_string()).await.refused(Rule::Repeated);
}

#[test]
fn idle_cells_cost_a_busy_one_none_of_its_keys() {
    test(async |world| {
        // There is room for 128 cells, and for 1,024 keys that they share.
        world.outside.cells_bytes.set(Some(256 << 10));
        let world = world.reboot(&policy()).unwrap();
        for idle in 0..100 {
            world.cell(&format!("idle-{idle}")).await;
        }
        let busy = world.cell("busy").await;
        spend_keys(&world, busy, 0..200).await;
        assert_remembers(&world, busy, 0).await;
    });
}

#[test]
fn a_call_is_refused_rather_than_make_any_cell_forget_a_key_of_the_last_15_minutes() {
    const SAFE: u64 = 15 * 60_000;
    test(async |world| {
        // There is room for 8 cells, and for 64 keys that they share.
        world.outside.cells_bytes.set(Some(16 << 10));
        let world = world.reboot(&policy()).unwrap();
        let (a, b) = (world.cell("a").await, world.cell("b").await);
        spend_keys(&world, a, 0..72).await;
        spend_keys(&world, b, 0..8).await;

        world.outside.time.set(SAFE - 1);
        for cell in [a, b] {
            let refusal = call(&world, cell, "trusted", "publish feed x", "new").await;
            assert_has(&refusal.refused(Rule::Limit), &["no room", "nothing took effect"]);
            assert_remembers(&world, cell, 0).await;
        }
        assert!(world.outside.sent.borrow().is_empty());

        // Old keys make room, even those of a cell that is idle, and no more of them than is needed.
        world.outside.time.set(SAFE);
        call(&world, b, "trusted", "publish feed x", "new").await.ok();
        assert_remembers(&world, a, 1).await;
        spend_keys(&world, b, 8..50).await;
        assert_remembers(&world, b, 8).await;
    });
}

#[test]
fn a_key_does_not_age_while_the_guests_clock_stands_still() {
    test(async |world| {
        world.outside.cells_bytes.set(Some(16 << 10));
        let world = world.reboot(&policy()).unwrap();
        let cell = world.cell("a").await;
        // A day passes, and the guest does not learn of it until the first key has been spent.
        world.outside.time.set(86_400_000);
        spend_keys(&world, cell, 0..72).await;
        call(&world, cell, "puppet", "say x", "new").await.refused(Rule::Limit);
        assert_remembers(&world, cell, 0).await;
    });
}

#[test]
fn the_key_of_a_call_that_waited_long_counts_as_new_when_it_is_spent() {
    test_with(Policy { approval_seconds: 86_400, ..policy() }, async |world| {
        let cell = world.cell("agent").await;
        let slow = || call(&world, cell, "puppet", "publish feed once", "slow");
        let meanwhile = async {
            let intent = world.waiting(APPROVER).await.remove(0);
            spend_keys(&world, cell, 0..4096).await;
            world.decide(APPROVER, &intent, true).await.unwrap();
        };
        tokio::join!(slow(), meanwhile).0.ok();
        spend_keys(&world, cell, 4096..4100).await;
        slow().await.ok();
        assert_eq!(*world.outside.sent.borrow(), ["feed once 0"]);
    });
}

#[test]
fn repeats_of_a_call_that_met_a_limit_use_the_cells_allowance() {
    test(async |world| {
        let terms = Terms { name: "agent".into(), calls: Some(5), ..Terms::default() };
        let cell = world.cell_with(terms).await;
        for _ in 0..101 {
            let script = "publish feed x;put public k @1100000";
            call(&world, cell, "trusted", script, "same").await.refused(Rule::Limit);
        }
        assert_eq!(world.view(cell).status, Status::Paused);
    });
}

#[test]
fn a_full_room_for_keys_neither_saves_a_cell_with_no_budget_from_a_pause_nor_pauses_another() {
    test(async |world| {
        world.outside.cells_bytes.set(Some(16 << 10));
        let world = world.reboot(&policy()).unwrap();
        spend_keys(&world, world.cell("hoarder").await, 0..72).await;
        for (budget, rule, status) in
            [(8, Rule::Budget, Status::Paused), (9, Rule::Limit, Status::Active)]
        {
            let name = format!("agent-{budget}");
            let terms = Terms { name, calls: Some(budget), ..Terms::default() };
            let cell = world.cell_with(terms).await;
            spend_keys(&world, cell, 0..8).await;
            assert_eq!(call(&world, cell, "puppet", "say first", "7").await.ok(), "first");
            // The repeat has used one of the allowance.
            for _ in 0..99 {
                call(&world, cell, "puppet", "say x", "new").await.refused(rule);
            }
            assert_eq!(world.view(cell).status, status);
        }
    });
}

#[test]
fn busy_cells_that_fill_the_room_go_on_and_each_remembers_its_latest_256_keys() {
    test(async |world| {
        // The cells share room for 576 keys.
        world.outside.cells_bytes.set(Some(144 << 10));
        let world = world.reboot(&policy()).unwrap();
        let (a, b) = (world.cell("a").await, world.cell("b").await);
        spend_keys(&world, a, 0..500).await;
        spend_keys(&world, b, 0..400).await;
        assert_remembers(&world, a, 500 - 256).await;
        assert_remembers(&world, b, 400 - 256).await;
    });
}

#[test]
fn the_size_of_other_cells_results_does_not_decide_which_repeats_are_answered() {
    let answered = |size: usize| {
        test_with(policy(), async |world| {
            let cells = [world.cell("low").await, world.cell("x").await, world.cell("y").await];
            let say = async |cell, size: usize, key: usize| {
                call(&world, cell, "puppet", &format!("say @{size}"), &key.to_string()).await
            };
            for (cell, size) in cells.into_iter().zip([60_000, size, size]) {
                for key in 0..15 {
                    say(cell, size, key).await.ok();
                }
            }
            let repeats = join_all((0..15).map(|key| say(cells[0], 60_000, key))).await;
            repeats.iter().filter(|reply| reply.end == End::Succeeded).count()
        })
    };
    assert_eq!([answered(1), answered(60_000)], [11, 11]);
}
