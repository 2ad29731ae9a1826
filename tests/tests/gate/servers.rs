//! What the gate keeps of requests to models and upstream servers.

use anchorite_audit::record::Rule;
use anchorite_wire::owner::Tokens;
use anchorite_wire::policy::Service;

use crate::policy::{OWNER, policy_with_servers};
use crate::world::{Expect as _, test_with};

#[test]
fn tokens_and_warnings_survive_a_reboot() {
    test_with(policy_with_servers(), async |world| {
        let cell = world.cell("agent").await;
        world.grant_tokens(cell, 100).await;
        world.outside.wisdom.replace("planted".into());
        world.call(cell, "wise-model", "hello").await.ok();
        let world = world.reboot(&policy_with_servers()).unwrap();
        assert_eq!(world.view(cell).tokens, Tokens { budget: 100, used: 7 });
        let warnings = world.dispatcher.gate().cell(cell).unwrap().warnings.clone();
        assert!(matches!(&warnings[..], [it] if it.rule == "planted" && it.source == "wise-model"));
    });
}

#[test]
fn an_approved_request_must_still_fit_the_budget() {
    let mut policy = policy_with_servers();
    let route = policy.destinations.get_mut("wise-model").unwrap().route.as_mut().unwrap();
    let Service::Model(model) = &mut route.service else { panic!() };
    model.calls = anchorite_wire::policy::Permission::Ask;
    test_with(policy, async |world| {
        let cell = world.cell("agent").await;
        world.grant_tokens(cell, 100).await;
        let call = world.start(cell, "wise-model", "hello");
        let intent = world.waiting(OWNER).await.remove(0);
        world.grant_tokens(cell, 20).await;
        world.decide(OWNER, &intent, true).await.unwrap();
        call.await.unwrap().refused(Rule::Budget);
        assert!(world.outside.sent.borrow().is_empty());
    });
}

#[test]
fn an_upstream_tool_is_reached_only_if_every_caller_declares_it() {
    test_with(policy_with_servers(), async |world| {
        let cell = world.cell("agent").await;
        let answer = world.call(cell, "narrow", "invoke trusted invoke,plain_ask,x").await.ok();
        assert!(answer.contains("narrow, which called it, does not declare"), "{answer}");
        assert!(world.outside.sent.borrow().is_empty());
        assert_eq!(world.call(cell, "trusted", "invoke plain_ask x").await.ok(), "reply");
    });
}
