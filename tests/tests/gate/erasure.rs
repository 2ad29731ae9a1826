//! After an erasure, nothing that the VM has handed over under keys that remain tells of what was erased.

use anchorite_audit::group::{GroupEntry, Opener};
use anchorite_audit::link::FRAME_BYTES;
use anchorite_audit::record::Rule;
use anchorite_audit::retained::{Annex, CONTENT_BYTES, Kept, Part, Retained};
use anchorite_audit::snapshot::Loader;
use anchorite_dispatch::refusal::Refusal;
use anchorite_tests::assert_has;
use anchorite_wire::keys::Secret;
use anchorite_wire::owner::{Control, Erasable, Erased, Reply, Request, Terms};
use anchorite_wire::policy::{Policy, Retention, Right};

use crate::desk::{desk, script};
use crate::policy::OWNER;
use crate::snapshots;
use crate::world::{Expect as _, STATE_KEY, World, settle, test_with};

const ALL: &str = "CONFIDENTIAL//ALL SUBJECTS";

fn erasable() -> Policy {
    let retention = Some(Retention { contents: true, days: None });
    Policy { retention, pending_seconds: Some(30), ..desk() }
}

fn customer(id: &str) -> Erasable {
    Erasable::Subject { kind: "customer".into(), id: id.into() }
}

fn object(collection: &str, key: &str) -> Erasable {
    Erasable::Object { collection: collection.into(), key: key.into() }
}

/// Asks until the erasure is logged, and returns each answer.
async fn erase(world: &World, what: Erasable) -> Result<Vec<Erased>, Refusal> {
    let mut parts = Vec::<Erased>::new();
    while parts.last().is_none_or(|last| !last.is_logged) {
        assert!(parts.len() < 10, "the erasure does not end");
        let reply = world.ask(OWNER, Request::EraseForGood(what.clone())).await?;
        let Reply::ErasedForGood(part) = reply else { panic!("{reply:?}") };
        parts.push(part);
        settle().await;
    }
    Ok(parts)
}

/// The retained items that no later erasure has named.
fn retained(world: &World) -> Retained {
    let annexes = world.outside.annexes.borrow();
    let mut bytes = Vec::new();
    for (place, annex) in annexes.iter().enumerate() {
        let erased = Vec::from_iter(annexes[place..].iter().flat_map(|later| &later.erases));
        let left = annex.items.iter().filter(|it| !it.topics.iter().any(|it| erased.contains(&it)));
        left.for_each(|item| bytes.extend(&*item.bytes));
    }
    Retained(bytes)
}

/// All that can be read once a snapshot has ended the earlier eras: the groups, the retained items, that
/// snapshot, and the changes of its era.
async fn readable(world: &World) -> String {
    let taken = snapshots::take(world).await;
    let mut bytes = retained(world).0;
    let mut keep = |entry: GroupEntry<'_>| {
        if let GroupEntry::Change(plain) | GroupEntry::Record(plain) = entry {
            bytes.extend(plain);
        }
        Ok(())
    };
    let (snapshot, parts): (_, Vec<_>) = anchorite_wire::decode(&taken).unwrap();
    let mut loader = Loader::new(&Secret(STATE_KEY), snapshot).unwrap();
    parts.into_iter().for_each(|part| _ = loader.read(part, &mut keep).unwrap());
    for group in world.outside.groups.borrow().clone() {
        Opener::new(Secret(STATE_KEY)).open(group, &mut keep).unwrap();
    }
    let annexes = world.outside.annexes.borrow();
    let era = annexes.last().unwrap().era;
    annexes.iter().filter(|it| it.era == era).for_each(|it| bytes.extend(&*it.changes));
    String::from_utf8_lossy(&bytes).into()
}

#[track_caller]
fn assert_lacks(text: &str, word: &str) {
    if let Some(at) = text.find(word) {
        let around =
            text.floor_char_boundary(at.saturating_sub(120))..text.floor_char_boundary(at + 120);
        panic!("{word} can still be read: {:?}", &text[around]);
    }
}

#[test]
fn whatever_cells_did_an_erased_subject_is_gone_and_another_keeps_its_story() {
    for seed in 0..12 {
        test_with(erasable(), async |mut world| {
            let mut dice = fastrand::Rng::with_seed(seed);
            let office =
                Terms { name: "office".into(), clearance: Some(ALL.into()), ..Terms::default() };
            let cells = [world.ticket("leaver").await, world.ticket("stayer").await];
            let others = [world.cell_with(office).await, world.cell("unbound").await];
            let mut of_stayer = Vec::new();
            for turn in 0..30 {
                let who = dice.usize(..2);
                let id = ["leaver", "stayer"][who];
                let key = [id.into(), format!("{id}/{}", dice.u8(..12))][dice.usize(..2)].clone();
                let collection = ["accounts", "inbox"][dice.usize(..2)];
                let value = format!("value-of-{id}-{turn}");
                let steps = [
                    format!("get {collection} {key}"),
                    format!("put {collection} {key} {value}"),
                    format!("delete {collection} {key}"),
                    format!("scan {collection} {id} z"),
                    format!("invoke clerk get,{collection},{key}"),
                    format!("spawn clerk get,{collection},{key}"),
                ];
                let step = &steps[dice.usize(..steps.len())];
                match dice.u8(..8) {
                    0 => world.put(collection, &key, &value).await,
                    1 => _ = world.get(collection, &key).await,
                    // A cell that may not look there never tells the gate what its arguments are about.
                    2 if !step.starts_with("spawn") => {
                        _ = world.call(others[0], "clerk", step).await
                    }
                    3 => _ = world.call(others[1], "clerk", &steps[dice.usize(..3)]).await,
                    4 if turn % 3 == 0 => world = world.reboot(&erasable()).unwrap(),
                    _ => {
                        let acting = world.start(cells[who], "clerk", step);
                        for intent in world.waiting(OWNER).await {
                            world.decide(OWNER, &intent, dice.bool()).await.unwrap();
                        }
                        acting.await.unwrap();
                        of_stayer.extend((who == 1).then(|| script(step).to_string()));
                    }
                }
                settle().await;
            }
            assert_has(&readable(&world).await, &["leaver@example.com"]);
            erase(&world, customer("leaver")).await.unwrap();
            let left = readable(&world).await;
            assert_lacks(&left, "leaver");
            assert_has(&left, &["stayer@example.com"]);
            of_stayer.iter().for_each(|arguments| assert_has(&left, &[arguments]));
        });
    }
}

#[test]
fn an_erased_key_takes_its_history_and_the_calls_that_used_it_and_no_other() {
    test_with(erasable(), async |world| {
        let cell = world.cell("agent").await;
        let clerk = async |script: &str| world.call(cell, "clerk", script).await.ok();
        world.put("scratch", "leaver", "first-of-leaver").await;
        world.put("scratch", "stayer", "first-of-stayer").await;
        assert_eq!(clerk("get scratch leaver").await, "first-of-leaver");
        clerk("put scratch leaver second-of-leaver;put scratch other x").await;
        clerk("scan scratch a z").await;
        clerk(&format!(
            "{}get scratch leaver",
            String::from_iter((0..20).map(|it| format!("get scratch {it};")))
        ))
        .await;
        clerk("get scratch stayer").await;
        let keyed = async || {
            world
                .try_call(cell, "clerk", &script("get scratch leaver").to_string(), Some("once"))
                .await
                .unwrap()
        };
        assert_eq!(keyed().await.ok(), "second-of-leaver");

        assert_eq!(erase(&world, object("scratch", "leaver")).await.unwrap()[0].objects, 1);
        keyed().await.refused(Rule::Repeated);
        let left = readable(&world).await;
        assert_lacks(&left, "leaver");
        assert_has(&left, &["get scratch stayer", "first-of-stayer"]);
    });
}

#[test]
fn a_call_that_outlasts_an_erasure_brings_nothing_back() {
    test_with(erasable(), async |world| {
        world.put("accounts", "leaver", "value-of-leaver").await;
        let ticket = world.ticket("leaver").await;
        let (own, _) =
            world.held(ticket, "clerk", script("overwrite accounts leaver of-leaver")).await;
        let office =
            Terms { name: "office".into(), clearance: Some(ALL.into()), ..Terms::default() };
        let office = world.cell_with(office).await;
        let other = world.start(office, "clerk", "get accounts leaver;release scratch copy public");
        settle().await;

        let parts = erase(&world, customer("leaver")).await.unwrap();
        assert_eq!(Vec::from_iter(parts.iter().map(|it| (it.cells, it.objects))), [(0, 0), (1, 1)]);
        own.await.unwrap().refused(Rule::Status);
        assert_eq!(world.view(office).label, ALL);
        assert_has(&other.await.unwrap().refused(Rule::Status), &["has been erased"]);
        assert_eq!(world.waiting(OWNER).await, []);
        assert_lacks(&readable(&world).await, "leaver");

        // Whoever comes back under that id has a new story.
        let again = world.ticket("leaver").await;
        assert_eq!(world.call(again, "clerk", "get accounts leaver").await.ok(), "-");
        assert_has(&readable(&world).await, &["get accounts leaver"]);
    });
}

#[test]
fn a_pending_call_loses_its_arguments_and_a_kept_one_its_result_but_another_customers_goes_on() {
    test_with(erasable(), async |world| {
        let (unbound, stayer) = (world.cell("unbound").await, world.ticket("stayer").await);
        world.put("scratch", "leaver", "value-of-leaver").await;
        let kept = world.start(unbound, "clerk", "get scratch leaver;overwrite scratch k v");
        world.decide(OWNER, &world.waiting(OWNER).await[0], true).await.unwrap();
        assert_has(&kept.await.unwrap().ok(), &["value-of-leaver"]);
        world.call(unbound, "clerk", "overwrite scratch leaver more-of-leaver").await;
        world.call(stayer, "clerk", "overwrite accounts stayer of-stayer").await;

        let world = world.reboot(&erasable()).unwrap();
        assert_eq!(world.waiting(OWNER).await.len(), 2);
        erase(&world, object("scratch", "leaver")).await.unwrap();
        let [intent] = &world.waiting(OWNER).await[..] else { panic!("one effect waits") };
        assert_eq!(intent.key, "stayer");
        assert_lacks(&readable(&world).await, "leaver");
    });
}

#[test]
fn a_running_call_neither_stores_nor_shows_what_was_erased_meanwhile() {
    test_with(erasable(), async |world| {
        let office =
            Terms { name: "office".into(), clearance: Some(ALL.into()), ..Terms::default() };
        let office = world.cell_with(office).await;
        let plan = serde_json::json!({ "allow": { "desk_reply": { "to": { "const": "plan-for-leaver" } } } });
        world.call_with(office, "anchorite_plan", plan).await.ok();
        let unbound = world.cell("unbound").await;
        let running =
            world.start(unbound, "clerk", "put accounts leaver of-leaver;overwrite scratch k v");
        let intent = world.waiting(OWNER).await.pop().unwrap();
        // The pause holds it between its approval and its commit.
        let control = async |control| world.control(Some("unbound"), control).await.unwrap();
        control(Control::Pause).await;
        world.decide(OWNER, &intent, true).await.unwrap();
        erase(&world, customer("leaver")).await.unwrap();
        control(Control::Resume).await;
        assert_has(&running.await.unwrap().refused(Rule::Status), &["has been erased"]);
        assert_lacks(&String::from_utf8_lossy(&retained(&world).0), "leaver");
        assert_eq!(world.get("accounts", "leaver").await, None);
    });
}

#[test]
fn calls_that_are_all_dropped_at_once_make_no_frame_that_the_broker_would_refuse() {
    test_with(erasable(), async |world| {
        let cell = world.cell("agent").await;
        let calls = Vec::from_iter((0..12).map(|call| {
            let arguments = format!(
                r#"{{"script":"overwrite scratch {call} v","x":"{}"}}"#,
                "x".repeat(1_000_000)
            );
            let world = world.clone();
            tokio::task::spawn_local(async move {
                world.try_call(cell, "clerk", &arguments, None).await.map(drop)
            })
        }));
        assert_eq!(world.waiting(OWNER).await.len(), 12);
        calls.iter().for_each(|call| call.abort());
        settle().await;
        let sizes = Vec::from_iter(world.outside.annexes.borrow().iter().map(Annex::bytes));
        assert!(
            sizes.iter().any(|&size| size > 1_000_000)
                && sizes.iter().all(|&size| size < FRAME_BYTES),
            "{sizes:?}"
        );
    });
}

#[test]
fn a_subject_with_many_keys_is_erased_in_parts_and_its_neighbours_stay() {
    test_with(erasable(), async |world| {
        for key in
            (0..4100).map(|it| format!("7/{it}")).chain(["7", "7-2", "70", "6"].map(Into::into))
        {
            world.put("accounts", &key, "").await;
        }
        let parts = erase(&world, customer("7")).await.unwrap();
        assert_eq!(Vec::from_iter(parts.iter().map(|it| it.objects)), [4000, 101]);
        let list = Request::List { collection: "accounts".into(), after: String::new() };
        assert!(
            matches!(world.ask(OWNER, list).await, Ok(Reply::Keys(keys)) if keys == ["6", "7-2", "70"])
        );
    });
}

#[test]
fn an_erasure_is_unfinished_across_a_restart_until_the_broker_has_destroyed_its_era() {
    test_with(erasable(), async |world| {
        let is_finished = async |world: &World| {
            matches!(world.ask(OWNER, Request::KeysDestroyed).await, Ok(Reply::KeysDestroyed(true)))
        };
        assert!(is_finished(&world).await);
        assert!(!erase(&world, customer("7")).await.unwrap()[0].has_lasting_past);
        let world = world.reboot(&erasable()).unwrap();
        erase(&world, customer("8")).await.unwrap();
        assert_eq!(world.dispatcher.snapshot(&Secret(STATE_KEY)).era, Some(2));
        world.dispatcher.eras_destroyed_before(1);
        assert!(!is_finished(&world).await);
        world.dispatcher.eras_destroyed_before(2);
        assert!(is_finished(&world).await);
    });
}

#[test]
fn an_erasure_is_refused_or_says_so_where_it_could_not_be_whole() {
    test_with(desk(), async |world| {
        let refusal = async |world: &World, what| erase(world, what).await.unwrap_err().message;
        world.put("accounts", "7", "kept").await;
        assert_has(&refusal(&world, customer("7")).await, &["add [retention]"]);

        let as_owner = |change: fn(&mut anchorite_wire::policy::Principal)| {
            let mut policy = erasable();
            change(policy.principals.get_mut("owner").unwrap());
            policy
        };
        let world = world.reboot(&as_owner(|it| _ = it.may.remove(&Right::Audit))).unwrap();
        assert_has(&refusal(&world, customer("7")).await, &["the right \"audit\""]);
        let world = world.reboot(&as_owner(|it| it.clearance = "INTERNAL".into())).unwrap();
        assert_has(&refusal(&world, object("scratch", "k")).await, &["over every collection"]);
        let world = world.reboot(&erasable()).unwrap();
        let mistyped = Erasable::Subject { kind: "custmer".into(), id: "7".into() };
        assert_has(&refusal(&world, mistyped).await, &["per = \"custmer\"", "customer"]);
        assert_eq!(world.get("accounts", "7").await.unwrap(), "kept");
        assert!(erase(&world, customer("7")).await.unwrap()[0].has_lasting_past);
    });
}

#[test]
fn contents_open_their_hashes_and_are_kept_only_where_the_project_says() {
    let contents = |world: &World| {
        let is_content = |kept: &Kept<'_>| kept.part != Part::Original;
        Vec::from_iter(
            retained(world).iter().filter(is_content).map(|it| (it.part, it.bytes.to_vec())),
        )
    };
    test_with(erasable(), async |world| {
        let cell = world.cell("agent").await;
        let reply = world.call(cell, "clerk", "put scratch k value;say done").await;
        let salts = reply.receipt.salts;
        let arguments = script("put scratch k value;say done").to_string();
        let expected = [
            (Part::Payload(salts.effects), b"value".to_vec()),
            (Part::Arguments(salts.arguments), arguments.into_bytes()),
            (Part::Result(salts.result), reply.text.into_bytes()),
        ];
        assert_eq!(contents(&world), expected);
        for (length, kept) in [(CONTENT_BYTES, 1), (CONTENT_BYTES + 1, 0)] {
            world.call(cell, "clerk", &format!("put scratch k @{length}")).await;
            assert_eq!(contents(&world).iter().filter(|it| it.1.len() == length).count(), kept);
        }
    });
    let retention = Some(Retention { contents: false, days: None });
    test_with(Policy { retention, ..desk() }, async |world| {
        let cell = world.cell("agent").await;
        world.call(cell, "clerk", "put scratch the-key value").await.ok();
        assert_eq!(contents(&world), []);
        assert_has(&String::from_utf8_lossy(&retained(&world).0), &["the-key"]);
    });
}
