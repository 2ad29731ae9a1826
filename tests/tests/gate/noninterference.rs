//! Two runs that differ only in secret data look the same to everything that is not cleared for it. The same
//! holds for other subjects' data, and for untrusted text as seen by what needs trust.

use std::cell::Cell;

use anchorite_audit::record::{End, Event};
use anchorite_labels::{Integrity, Scheme};
use anchorite_wire::owner::{Scope, Terms};
use anchorite_wire::policy::Policy;
use anchorite_wire::text::clip;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use crate::desk::{bound, desk, granted};
use crate::policy::{OWNER, policy_with_servers};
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

/// For each object, a value or none.
type Data = Vec<Option<&'static str>>;
/// The calls of one round run at once: a cell, a tool and a script each.
type Rounds = Vec<Vec<(usize, &'static str, String)>>;

/// A project with its cells and objects, and someone who watches it.
struct Setting {
    policy: Policy,
    /// Each one's clearance and scope.
    cells: Vec<(&'static str, Scope)>,
    /// Each one's collection, key and label.
    objects: Vec<(&'static str, &'static str, &'static str)>,
    /// The observer sees what has at most this label and this integrity, and all that is sent.
    observer: (&'static str, Integrity),
}

impl Setting {
    fn shows(&self, banner: &str, integrity: Integrity) -> bool {
        let scheme = Scheme::new(&self.policy.scheme).unwrap();
        let [observer, label] = [self.observer.0, banner].map(|it| scheme.parse(it).unwrap());
        observer.dominates(label) && integrity <= self.observer.1
    }

    fn shows_object(&self, index: usize) -> bool {
        let (place, _, label) = self.objects[index];
        let integrity = self.policy.collections.get(place).map(|it| it.integrity);
        self.shows(label, integrity.unwrap_or_default())
    }
}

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

/// What the observer sees, and what everyone else does.
fn run(setting: &Setting, data: &Data, rounds: &Rounds) -> (Vec<String>, Vec<String>) {
    test_with(setting.policy.clone(), async |world| {
        let (mut cells, mut seen, mut unseen) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (clearance, scope)) in setting.cells.iter().cloned().enumerate() {
            let terms = Terms {
                name: format!("c{index}"),
                clearance: Some(clearance.into()),
                money: 2,
                calls: Some(12),
                ..Terms::default()
            };
            cells.push(world.try_scoped_cell(OWNER, terms, scope).await.unwrap().id);
            world.grant_tokens(cells[index], 100).await;
        }
        for (&(place, key, _), value) in setting.objects.iter().zip(data) {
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
            let calls = round.iter().map(|(cell, tool, script)| {
                (cells[*cell], world.start(cells[*cell], tool, script))
            });
            for (cell, call) in Vec::from_iter(calls) {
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
                let is_shown =
                    setting.shows(&reply.receipt.record.label, world.view(cell).integrity);
                let side = if is_shown { &mut seen } else { &mut unseen };
                side.push(format!("{} {receipt}", reply.text));
            }
            settle().await;
            for (index, (place, key, _)) in setting.objects.iter().enumerate() {
                let side = if setting.shows_object(index) { &mut seen } else { &mut unseen };
                let value = world.get(place, key).await;
                let value = value.map(|value| (value.len(), clip(&value, 80).to_owned()));
                side.push(format!("{place}/{key} = {value:?}"));
            }
            seen.extend(world.outside.sent.take());
        }
        let is_cancelled = |event: &Event| matches!(event, Event::Call { end: End::Cancelled, .. });
        assert!(!world.outside.events().iter().any(is_cancelled));
        (seen, unseen)
    })
}

/// Runs generated rounds twice in one of the settings, with other `values` in what its observer may not see.
fn check(
    settings: &[Setting],
    values: &[Option<&'static str>],
    rounds: impl Strategy<Value = Rounds>,
) {
    let data = || vec(select(values.to_vec()), settings[0].objects.len());
    let cases = if std::env::var_os("ANCHORITE_FULL").is_some() { 1000 } else { 48 };
    let mut runner = TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        max_shrink_iters: 64,
        ..Config::default()
    });
    let differed_above = Cell::new(0);
    let property = |(setting, one, other, rounds): (usize, Data, Data, Rounds)| {
        let setting = &settings[setting];
        let choose = |index| if setting.shows_object(index) { one[index] } else { other[index] };
        let other = Vec::from_iter((0..one.len()).map(choose));
        let (first, second) = (run(setting, &one, &rounds), run(setting, &other, &rounds));
        prop_assert_eq!(first.0, second.0, "what is hidden made a difference");
        differed_above.update(|count| count + u32::from(first.1 != second.1));
        Ok(())
    };
    runner.run(&(0..settings.len(), data(), data(), rounds), property).unwrap();
    assert!(
        differed_above.get() > cases / 2,
        "the secrets must make a difference to those who read them"
    );
}

#[test]
fn secret_data_makes_no_difference_below() {
    let settings = ["PUBLIC", "INTERNAL", "CONFIDENTIAL//A"].map(|observer| Setting {
        policy: policy_with_servers(),
        cells: CELLS.map(|clearance| (clearance, Scope::default())).into(),
        objects: PLACES
            .into_iter()
            .flat_map(|(place, label)| KEYS.map(|key| (place, key, label)))
            .collect(),
        observer: (observer, Integrity::Untrusted),
    });
    let script = vec(command(), 1..4).prop_map(|commands| commands.join(";"));
    let tool =
        prop_oneof![12 => Just("trusted"), 1 => Just("wise-model"), 1 => Just("anchorite_status")];
    let rounds = vec(vec((0..CELLS.len(), tool, script), 4..9), 3..6);
    check(&settings, &[None, None, Some("0"), Some("1"), Some(LARGE)], rounds);
}

/// Scripts of these commands, in which `%` stands for one of `objects`.
fn scripts(commands: &'static [&str], objects: Vec<String>) -> impl Strategy<Value = String> {
    let guard = select(&["", "", "", "if 0;", "if 1;"][..]);
    let command = (guard, select(commands), select(objects))
        .prop_map(|(guard, command, object)| format!("{guard}{}", command.replace('%', &object)));
    vec(command, 1..4).prop_map(|commands| commands.join(";"))
}

/// No value is large here, since subjects do share a collection's room.
#[test]
fn one_subjects_data_makes_no_difference_to_another() {
    const A: &str = "CONFIDENTIAL//SUBJECT customer:7";
    const B: &str = "CONFIDENTIAL//SUBJECT customer:7-2";
    let objects = [
        ("accounts", "7", A),
        ("accounts", "7/a", A),
        ("accounts", "7-2", B),
        ("accounts", "7-2/a", B),
        ("public", "a", "PUBLIC"),
    ];
    let scope = |customer| bound(customer, granted(json!({ "clerk": {} })));
    let across = ("CONFIDENTIAL//ALL SUBJECTS", granted(json!({ "clerk": {} })));
    let settings = [A, B, "CONFIDENTIAL"].map(|observer| Setting {
        policy: desk(),
        cells: vec![
            ("CONFIDENTIAL", scope("7")),
            ("CONFIDENTIAL", scope("7-2")),
            ("CONFIDENTIAL", Scope::default()),
            across.clone(),
            across.clone(),
        ],
        objects: objects.into(),
        observer: (observer, Integrity::Untrusted),
    });
    let commands = &[
        "get %",
        "get %",
        "get %",
        "put % $",
        "put % $",
        "put % 1",
        "overwrite % $",
        "delete %",
        "list accounts",
        "scan accounts",
        "pay bank 1",
        "spin 40000",
    ];
    let script = scripts(commands, objects.map(|(place, key, _)| format!("{place} {key}")).into());
    check(
        &settings,
        &[None, Some("0"), Some("1")],
        vec(vec((0..5usize, Just("clerk"), script), 4..9), 2..5),
    );
}

/// Calls run one at a time and stage nothing, since untrusted text can always delay a call or make it fail.
#[test]
fn untrusted_text_makes_no_difference_to_what_needs_trust() {
    let objects =
        [("scratch", "a", "PUBLIC"), ("scratch", "b", "PUBLIC"), ("public", "a", "PUBLIC")];
    let setting = Setting {
        policy: desk(),
        cells: vec![
            ("PUBLIC", granted(json!({ "clerk": {} }))),
            ("PUBLIC", Scope::default()),
            ("PUBLIC", Scope::default()),
        ],
        objects: objects.into(),
        observer: ("PUBLIC", Integrity::Trusted),
    };
    let names = || objects.map(|(place, key, _)| format!("{place} {key}")).into();
    // The first cell's grant lets it overwrite with no person, so it could pass text on. It sends nothing.
    let storing = scripts(&["get %", "overwrite % $"], names()).prop_map(|it| (0, "clerk", it));
    let sending =
        (1..3usize, Just("clerk"), scripts(&["get %", "get %", "publish feed $"], names()));
    let rounds = vec(vec(prop_oneof![storing, sending], 1), 4..9);
    check(&[setting], &[None, Some("0"), Some("1")], rounds);
}
