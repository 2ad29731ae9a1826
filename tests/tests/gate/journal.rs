//! When a group is sealed, and what waits for the log.

use anchorite_audit::record::{End, Event};
use anchorite_dispatch::engine::{CallEndpoint, CallRequest};
use tokio::sync::Notify;

use crate::world::{Expect as _, World, settle, test};

fn groups(world: &World) -> usize {
    world.outside.groups.borrow().len()
}

#[test]
fn a_call_with_effects_takes_one_group_and_calls_that_end_together_share_one() {
    test(async |world| {
        let cell = world.cell("agent").await;
        let before = groups(&world);
        world.call(cell, "puppet", "put public a 1;get public a;put public b 2").await.ok();
        assert_eq!(groups(&world), before + 1);
        for call in [(); 16].map(|()| world.start(cell, "puppet", "say hi")) {
            drop(call.await.unwrap().ok());
        }
        assert_eq!(groups(&world), before + 2);
    });
}

#[test]
fn a_record_that_nobody_waits_for_still_becomes_durable() {
    test(async |world| {
        let cell = world.cell("agent").await;
        world.outside.destinations_hang.set(true);
        let call = world.start(cell, "trusted", "publish feed x");
        settle().await;
        let ends = || {
            let events = world.outside.events();
            events.iter().filter(|event| matches!(event, Event::Call { .. })).count()
        };
        assert_eq!(ends(), 0);
        call.abort();
        settle().await;
        assert_eq!(ends(), 1);
    });
}

#[test]
fn a_call_that_is_cancelled_while_it_waits_for_room_in_the_log_commits_nothing() {
    test(async |world| {
        let cell = world.cell("agent").await;
        world.outside.broker_stopped.set(true);
        let cancel = Notify::new();
        let slow = world.dispatcher.call(CallRequest {
            cell,
            tool: "puppet",
            arguments: r#"{"script":"put public k v;spin 1000000"}"#,
            idempotency_key: None,
            waiting: &|_| (),
            cancel: &cancel,
            endpoint: CallEndpoint::Tools,
            following: Default::default(),
        });
        let meanwhile = async {
            let script = "put public big @600000;put internal big @600000";
            let fills_the_backlog = world.start(cell, "puppet", script);
            settle().await;
            cancel.notify_one();
            settle().await;
            world.outside.broker_stopped.set(false);
            fills_the_backlog.await.unwrap().ok();
        };
        let (reply, ()) = tokio::join!(slow, meanwhile);
        assert_eq!(reply.unwrap().unwrap().end, End::Cancelled);
        assert_eq!(world.get("public", "k").await, None);
    });
}
