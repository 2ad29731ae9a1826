//! Two runs that differ only in secret data look the same to everything that is not cleared for it.

use std::cell::Cell;

use anchorite_audit::record::{End, Event};
use anchorite_labels::Scheme;
use anchorite_wire::owner::Terms;
use anchorite_wire::text::clip;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use crate::policy::{policy, policy_with_servers};
use crate::world::{settle, test_with};

/// The clearance of each cell. Those with more than the observer's are watched until their label rises.
const CELLS: [&str; 6] =
    ["PUBLIC", "INTERNAL", "CONFIDENTIAL//A", "CONFIDENTIAL//B", "SCI//A/B", "SCI//A/B"];
const PLACES: [(&str, &str); 7] = [
    ("public", "PUBLIC"),
    ("internal", "INTERNAL"),
    ("secret", "CONFIDENTIAL"),
    ("alpha", "CONFIDENTIAL//A"),
    ("beta", "CONFIDENTIAL//B"),
    ("tmp-1", "PUBLIC"),
    ("case-1", "CONFIDENTIAL"),
];
/// Stands for a value that fills half a collection, so that the room that is left is a secret too.
const LARGE: &str = "x";
const KEYS: [&str; 2] = ["a", "b"];

/// For each place and key, a value or none.
type Data = Vec<Option<&'static str>>;
/// The calls of one round run at once: a cell, a tool and a script each.
type Rounds = Vec<Vec<(usize, &'static str, String)>>;

fn command() -> impl Strategy<Value = String> {
    let object = || {
        (select(&PLACES[..]), select(&KEYS[..]))
            .prop_map(|((place, _), key)| format!("{place} {key}"))
    };
    let value = || select(&["$", "$", "0", "1", "@300000", "@700000"][..]);
    let simple = prop_oneof![
        6 => object().prop_map(|object| format!("get {object}")),
        2 => select(&PLACES[..]).prop_map(|(place, _)| format!("list {place}")),
        3 => object().prop_map(|object| format!("scan {object}")),
        5 => (select(&["put", "put", "overwrite"][..]), object(), value()).prop_map(|(verb, object, value)| format!("{verb} {object} {value}")),
        2 => (select(&["delete", "erase"][..]), object()).prop_map(|(verb, object)| format!("{verb} {object}")),
        2 => select(&["create tmp-1", "drop tmp-1", "create case-1", "drop case-1"][..]).prop_map(String::from),
        2 => select(&["publish feed $", "fetch web $", "pay bank 1", "fail", "spin 40000"][..]).prop_map(String::from),
        2 => select(&["publish wall $", "invoke plain_ask x", "invoke wise_ask x"][..]).prop_map(String::from),
    ];
    let nested =
        (select(&["invoke", "spawn"][..]), vec(simple.clone(), 1..3)).prop_map(|(verb, script)| {
            format!("{verb} trusted {}", script.join("|").replace(' ', ","))
        });
    let guard = select(&["", "", "if 0;", "if 1;", "if -;"][..]);
    (guard, prop_oneof![8 => simple, 1 => nested])
        .prop_map(|(guard, command)| format!("{guard}{command}"))
}

/// What an observer sees, and what everyone else does.
fn run(observer: &str, data: &Data, rounds: &Rounds) -> (Vec<String>, Vec<String>) {
    let scheme = Scheme::new(&policy().scheme).unwrap();
    let visible =
        |banner: &str| scheme.parse(observer).unwrap().dominates(scheme.parse(banner).unwrap());
    let objects = || PLACES.into_iter().flat_map(|place| KEYS.map(|key| (place, key)));
    test_with(policy_with_servers(), async |world| {
        let (mut cells, mut seen, mut unseen) = (Vec::new(), Vec::new(), Vec::new());
        for (index, clearance) in CELLS.into_iter().enumerate() {
            let terms = Terms {
                name: format!("c{index}"),
                clearance: Some(clearance.into()),
                money: 2,
                calls: Some(12),
                ..Terms::default()
            };
            cells.push(world.cell_with(terms).await);
            world.grant_tokens(cells[index], 100).await;
        }
        for (((place, _), key), value) in objects().zip(data) {
            if (place, key) == ("secret", "a") {
                world.outside.wisdom.replace(value.unwrap_or("nothing").into());
            }
            if let Some(value) = value {
                world
                    .put(place, key, &value.repeat(if *value == LARGE { 500_000 } else { 1 }))
                    .await;
            }
        }
        for round in rounds {
            for call in Vec::from_iter(
                round.iter().map(|(cell, tool, script)| world.start(cells[*cell], tool, script)),
            ) {
                let reply = call.await.unwrap();
                let mut receipt = json!(reply.receipt);
                for hashed in [
                    "/salts",
                    "/key",
                    "/signature",
                    "/record/blind",
                    "/record/time",
                    "/record/event/call/arguments",
                    "/record/event/call/result",
                ] {
                    receipt.pointer_mut(hashed).unwrap().take();
                }
                receipt["path"] = receipt["path"].as_array().unwrap().len().into();
                let side =
                    if visible(&reply.receipt.record.label) { &mut seen } else { &mut unseen };
                side.push(format!("{} {receipt}", reply.text));
            }
            settle().await;
            for ((place, label), key) in objects() {
                let side = if visible(label) { &mut seen } else { &mut unseen };
                side.push(format!(
                    "{place}/{key} = {:?}",
                    world
                        .get(place, key)
                        .await
                        .map(|value| (value.len(), clip(&value, 80).to_owned()))
                ));
            }
            seen.extend(world.outside.sent.take());
        }
        assert!(
            world
                .outside
                .events()
                .iter()
                .all(|event| !matches!(event, Event::Call { end: End::Cancelled, .. }))
        );
        (seen, unseen)
    })
}

#[test]
fn secret_data_makes_no_difference_below() {
    let data = || {
        vec(select(&[None, None, Some("0"), Some("1"), Some(LARGE)][..]), PLACES.len() * KEYS.len())
    };
    let script = vec(command(), 1..4).prop_map(|commands| commands.join(";"));
    let tool =
        prop_oneof![12 => Just("trusted"), 1 => Just("wise-model"), 1 => Just("anchorite_status")];
    let rounds = vec(vec((0..CELLS.len(), tool, script), 4..9), 3..6);
    let cases = if std::env::var_os("ANCHORITE_FULL").is_some() { 1000 } else { 48 };
    let mut runner = TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..Config::default()
    });
    let (scheme, differed_above) = (Scheme::new(&policy().scheme).unwrap(), Cell::new(0));

    let property = |(observer, one, other, rounds): (&str, Data, Data, Rounds)| {
        let is_secret = |index: usize| {
            !scheme
                .parse(observer)
                .unwrap()
                .dominates(scheme.parse(PLACES[index / KEYS.len()].1).unwrap())
        };
        let other = Vec::from_iter(
            (0..one.len()).map(|index| if is_secret(index) { other[index] } else { one[index] }),
        );
        let (first, second) = (run(observer, &one, &rounds), run(observer, &other, &rounds));
        prop_assert_eq!(first.0, second.0);
        differed_above.update(|count| count + u32::from(first.1 != second.1));
        Ok(())
    };
    runner
        .run(
            &(select(&["PUBLIC", "INTERNAL", "CONFIDENTIAL//A"][..]), data(), data(), rounds),
            property,
        )
        .unwrap();
    assert!(
        differed_above.get() > cases / 2,
        "the secrets must make a difference to those who read them"
    );
}
