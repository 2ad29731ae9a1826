//! One customer's story among 500, and their erasure.

use std::time::Instant;

use anchorite_audit::record::End;
use anchorite_client::{Agent, Principal};
use anchorite_project::test_state::TestState;
use anchorite_tests::assert_has;
use anchorite_wire::fixed::Hex;
use anchorite_wire::keys::Secret;
use anchorite_wire::owner::{Scope, Terms};
use anchorite_wire::virtual_key::VirtualKey;
use serde_json::json;

use crate::erasing::{broker, shop};
use crate::recovery::{Keys, Storage};

#[tokio::test]
#[ignore = "slow"]
async fn slow_one_of_500_customers_has_their_story_told_and_is_then_forgotten() {
    let project = shop();
    let booted = project.boot();
    let endpoint = project.endpoint(&booted);
    let key = TestState::of(&project.root).owner_key().unwrap();
    let mut owner = Principal::connect(&endpoint, key).await.unwrap();
    for customer in (0..500).map(|number| format!("customer-{number:03}")) {
        let (id, secret) =
            (anchorite_broker::random().unwrap(), anchorite_broker::random().unwrap());
        let key = VirtualKey { id: Hex(id), secret: Secret(Hex(secret)) };
        let terms = Terms { name: format!("for-{customer}"), ..Terms::default() };
        let scope =
            Scope { bindings: [("customer".into(), customer.clone())].into(), ..Scope::default() };
        owner.new_cell(terms, scope, &key).await.unwrap();
        let agent = Agent::connect(endpoint.clone(), key).await.unwrap();
        let read = format!("get accounts {customer}");
        for script in [&read, &format!("put accounts {customer} address-of-{customer}"), &read] {
            let arguments = json!({ "script": script }).to_string();
            assert_eq!(
                agent.call("puppet", &arguments, None, |_| ()).await.unwrap().end,
                End::Succeeded
            );
        }
    }
    let timed = |arguments: &[&str]| {
        let began = Instant::now();
        let output = project.anchorite(arguments).ok();
        println!("{arguments:?} took {:.2?}", began.elapsed());
        output
    };
    let subject = ["--subject", "customer=customer-317"];
    for source in [&[][..], &["--vm"]] {
        let story = timed(&[&["audit", "show"], &subject[..], source].concat());
        assert_has(&story, &["call 2: puppet succeeded", "result:    | address-of-customer-317"]);
        assert_eq!(
            story.matches("customer-").count(),
            story.matches("customer-317").count(),
            "{story}"
        );
    }

    let mut storage = Storage::default();
    storage.add_all_of(&broker(&project));
    assert_has(&timed(&[&["data", "erase"], &subject[..]].concat()), &["1 object and 1 cell"]);
    storage.add_all_of(&broker(&project));
    let recovered = storage.recover(&Keys::of(&broker(&project)));
    let is_found = |number: &u32| recovered.contains(&format!("customer-{number:03}"));
    assert_eq!(Vec::from_iter((0..500).filter(|number| !is_found(number))), [317]);
    assert_has(
        &timed(&[&["audit", "show"], &subject[..]].concat()),
        &["customer:customer-317 was erased"],
    );
    project.log();
}
