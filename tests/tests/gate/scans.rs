//! A range read: what it answers, what it logs, and which writes conflict with it.

use anchorite_audit::record::{Event, Rule};
use anchorite_machine::yield_now;
use anchorite_tests::assert_has;
use anchorite_wire::effect::Op;

use crate::policy::policy;
use crate::world::{Expect as _, World, test, test_with};

fn count(world: &World, wanted: impl Fn(&Event) -> bool) -> usize {
    world.outside.events().iter().filter(|event| wanted(event)).count()
}

#[test]
fn a_scan_gives_its_range_with_the_calls_own_writes_as_one_effect() {
    test(async |world| {
        let cell = world.cell("c").await;
        for key in ["a", "b", "ba", "c", "d"] {
            world.put("public", key, "0").await;
        }
        let run = async |script| world.call(cell, "puppet", script).await;
        assert_eq!(run("scan public b d").await.ok(), "[b=0,ba=0,c=0,]");
        assert_eq!(count(&world, |it| matches!(it, Event::Effect { op: Op::Scan, .. })), 1);
        assert_eq!(count(&world, |it| matches!(it, Event::Effect { .. })), 1);
        assert_eq!(run("scan public d b;scan public b b;scan tmp-none").await.ok(), "[] [] -");
        let staged = "put public b 1;delete public c;put public e 1;put internal bb 1;scan public";
        assert_eq!(run(staged).await.ok(), "[a=0,b=1,ba=0,d=0,e=1,]");
        assert_has(&run("scan public a @257").await.refused(Rule::Limit), &["256 bytes"]);
    });
}

#[test]
fn a_scan_raises_the_label_and_needs_the_clearance_and_the_capability() {
    test(async |world| {
        let cell = world.cell("c").await;
        let refusal = world.call(cell, "puppet", "scan secret;put public k 1").await;
        assert_has(&refusal.refused(Rule::WriteDown), &["scanned secret"]);
        let low = world.cell_cleared_for("low", "INTERNAL").await;
        world.call(low, "puppet", "scan secret").await.refused(Rule::ReadUp);
        world.call(low, "narrow", "scan internal").await.refused(Rule::Undeclared);
    });
}

#[test]
fn a_page_holds_the_largest_object_and_names_the_key_that_did_not_fit() {
    let mut policy = policy();
    policy.collections.get_mut("public").unwrap().size_mib = 8;
    test_with(policy, async |world| {
        let cell = world.cell("c").await;
        let [first, second] = ["a", "b"].map(|letter| letter.repeat(256));
        world.put("public", &first, &"1".repeat(2 << 20)).await;
        world.put("public", &second, "2").await;
        let page = world.call(cell, "puppet", "scan public").await.ok();
        assert_eq!(page, format!("[{first}={},]{second}", "1".repeat(64)));
    });
}

#[test]
fn only_a_change_within_the_range_runs_a_writer_again() {
    let changes = [
        ("put public c 1", "[b=0,c=1,]", 1),
        ("put public b 1", "[b=1,]", 1),
        ("delete public b", "[]", 1),
        ("put public b 0", "[b=0,]", 0),
        ("put public a 1;put public d 1", "[b=0,]", 0),
    ];
    for (change, seen, reruns) in changes {
        test(async |world| {
            let (slow, quick) = (world.cell("slow").await, world.cell("quick").await);
            world.put("public", "b", "0").await;
            let slow = world.start(slow, "puppet", "scan public b d;spin 300000;put public z 1");
            yield_now().await;
            world.start(quick, "puppet", change).await.unwrap().ok();
            assert_eq!(slow.await.unwrap().ok(), seen, "{change}");
            assert_eq!(count(&world, |it| matches!(it, Event::Rerun { .. })), reruns, "{change}");
        });
    }
}

#[test]
fn a_reader_scans_the_store_as_it_was() {
    test(async |world| {
        let (reader, writer) = (world.cell("reader").await, world.cell("writer").await);
        world.call(writer, "puppet", "put public a 0;put public b 0;put public d 0").await.ok();
        let slow = world.start(reader, "puppet", "get public a;spin 300000;scan public");
        let script = "put public a 1;delete public b;put public c 1";
        world.start(writer, "puppet", script).await.unwrap().ok();
        assert_eq!(slow.await.unwrap().ok(), "0 [a=0,b=0,d=0,]");
    });
}

#[test]
fn a_caller_may_not_write_over_what_it_scanned_and_its_callee_changed_or_dropped() {
    for callee in ["put,tmp-a,k,1", "drop,tmp-a|create,tmp-a"] {
        test(async |world| {
            let cell = world.cell("c").await;
            world.put("tmp-a", "k", "0").await;
            let script = format!("scan tmp-a;invoke trusted {callee};put tmp-a k 2");
            let refusal = world.call(cell, "trusted", &script).await.refused(Rule::Conflict);
            assert_has(&refusal, &["a tool that it invoked"]);
        });
    }
}
