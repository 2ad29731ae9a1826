//! When a group is sealed.

use anchorite_audit::record::Event;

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
