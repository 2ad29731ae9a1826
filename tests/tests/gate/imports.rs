//! A principal's import is stored whole or not at all, whatever happens between its parts.

use anchorite_audit::record::{Event, Rule};
use anchorite_dispatch::refusal::Refusal;
use anchorite_dispatch::state::{Change, CommittedWrite, Restoring};
use anchorite_tests::assert_has;
use anchorite_wire::fixed::{Hex, Id};
use anchorite_wire::keys::Secret;
use anchorite_wire::owner::ImportMode::{self, Merge, Replace, ReplaceIfUnchanged};
use anchorite_wire::owner::{Import, Reply, Request, Version};
use anchorite_wire::{encode, fields};
use tokio::task::spawn_local;

use crate::policy::{APPROVER, CLERK, OWNER, key, policy};
use crate::snapshots::{load, take};
use crate::store::rollback;
use crate::world::{Expect as _, World, settle, test};

type Objects<'a> = &'a [(&'a str, &'a str)];

const TWO: Objects<'static> = &[("a", "1"), ("b", "1")];

/// Imports the objects, each in a part of its own.
pub async fn import(
    world: &World,
    collection: &str,
    mode: ImportMode,
    objects: Objects<'_>,
) -> Result<(), Refusal> {
    let id = begin(world, collection, mode, objects).await?;
    send(world, id, objects).await?;
    finish(world, id).await
}

fn terms(collection: &str, mode: ImportMode, objects: Objects<'_>) -> Request {
    let bytes = objects.iter().map(|(key, value)| (key.len() + value.len()) as u64).sum();
    let objects = objects.len().try_into().unwrap();
    Request::BeginImport(Import { collection: collection.into(), mode, objects, bytes })
}

async fn begin(
    world: &World,
    collection: &str,
    mode: ImportMode,
    objects: Objects<'_>,
) -> Result<Id, Refusal> {
    let Reply::Import(id) = world.ask(OWNER, terms(collection, mode, objects)).await? else {
        panic!()
    };
    Ok(id)
}

async fn send(world: &World, import: Id, objects: Objects<'_>) -> Result<(), Refusal> {
    for (key, value) in objects {
        let mut part = Vec::new();
        fields::try_push_object(&mut part, key, value.as_bytes());
        world.ask(OWNER, Request::ImportPart { import, objects: part.into() }).await?;
    }
    Ok(())
}

async fn finish(world: &World, id: Id) -> Result<(), Refusal> {
    world.ask(OWNER, Request::FinishImport(id)).await.map(drop)
}

fn export(collection: &str) -> Request {
    Request::Export { collection: collection.into(), from: String::new(), since: 0 }
}

fn read(reply: Reply) -> (String, Version) {
    let Reply::Objects { version, page } = reply else { panic!("{reply:?}") };
    let show = |(key, value): (&str, &[u8])| format!("{key}={} ", char::from(value[0]));
    let objects = String::from_iter(fields::objects(&page[4..]).map(|it| show(it.unwrap())));
    (objects.trim_end().into(), version)
}

/// Each key, with the first letter of its value.
async fn stored(world: &World, collection: &str) -> String {
    read(world.ask(OWNER, export(collection)).await.unwrap()).0
}

async fn can_take_a_snapshot(world: &World) -> bool {
    let mut taking = world.dispatcher.snapshot(&Secret(Hex([1; 32])));
    loop {
        match taking.next_part().await {
            Ok(Some(_)) => {}
            end => return end.is_ok(),
        }
    }
}

#[test]
fn nobody_sees_an_import_before_its_end_and_it_logs_one_record() {
    test(async |world| {
        let cell = world.cell("c").await;
        world.put("public", "b", "0").await;
        world.put("public", "c", "0").await;
        let earlier = world.outside.events().len();
        let id = begin(&world, "public", Merge, TWO).await.unwrap();
        send(&world, id, TWO).await.unwrap();
        assert_eq!(world.outside.events().len(), earlier);
        assert_eq!(world.call(cell, "puppet", "scan public").await.ok(), "[b=0,c=0,]");
        assert_eq!(stored(&world, "public").await, "b=0 c=0");
        finish(&world, id).await.unwrap();
        let (by, collection) = ("owner".into(), "public".into());
        let record = Event::Import { by, collection, objects: 2, replaced: false };
        assert_eq!(world.outside.events().pop(), Some(record));

        let world = world.reboot(&policy()).unwrap();
        assert_eq!(stored(&world, "public").await, "a=1 b=1 c=0");
        import(&world, "public", Replace, &[("d", "2")]).await.unwrap();
        import(&world, "tmp-new", Merge, TWO).await.unwrap();
        let world = world.reboot(&policy()).unwrap();
        assert_eq!(stored(&world, "public").await, "d=2");
        assert_eq!(stored(&world, "tmp-new").await, "a=1 b=1");
    });
}

#[test]
fn a_restart_silence_or_another_import_leaves_nothing_of_an_unfinished_one() {
    for cause in ["restart", "silence", "another"] {
        test(async |mut world| {
            let large = "1".repeat(900_000);
            let objects = [("a", large.as_str())];
            let id = begin(&world, "tmp-a", Merge, &objects).await.unwrap();
            send(&world, id, &objects).await.unwrap();
            assert!(!can_take_a_snapshot(&world).await);
            match cause {
                "restart" => world = world.reboot(&policy()).unwrap(),
                "silence" => world.outside.time.update(|time| time + 120_000),
                _ => import(&world, "tmp-a", Merge, &[]).await.unwrap(),
            }
            world.dispatcher.journal.refresh().await.unwrap();
            assert!(can_take_a_snapshot(&world).await, "{cause}");
            assert_has(&finish(&world, id).await.unwrap_err().message, &["stored nothing"]);
            import(&world, "tmp-a", Merge, &[("b", &large)]).await.unwrap();
            assert_eq!(stored(&world.reboot(&policy()).unwrap(), "tmp-a").await, "b=1", "{cause}");
        });
    }
}

#[test]
fn a_snapshot_that_an_import_overtakes_has_none_of_it() {
    test(async |world| {
        world.put("public", "a", "0").await;
        let mut taking = world.dispatcher.snapshot(&Secret(Hex([1; 32])));
        import(&world, "public", Replace, TWO).await.unwrap();
        let mut parts = Vec::new();
        while let Some(part) = taking.next_part().await.unwrap() {
            parts.push(part);
        }
        let overtaken = anchorite_wire::encode(&(taking.finish().await.unwrap(), parts));
        for (taken, objects) in [(overtaken, "a=0"), (take(&world).await, "a=1 b=1")] {
            let reply =
                load(&world, &taken).serve(&key(OWNER).public(), export("public"), Id::default());
            assert_eq!(read(reply.unwrap()).0, objects);
        }
    });
}

#[test]
fn an_import_that_does_not_fit_names_a_size_that_does() {
    test(async |world| {
        let value = "1".repeat(700_000);
        let three = ["a", "b", "c"].map(|key| (key, value.as_str()));
        let refusal = begin(&world, "public", Merge, &three).await.unwrap_err();
        assert_has(&refusal.message, &["of 1 MiB", "size_mib = 3"]);
        // What is overwritten or replaced makes room.
        for mode in [Merge, Merge, Replace] {
            import(&world, "public", mode, &three[..1]).await.unwrap();
        }
        let refusal = import(&world, "public", Merge, &three[1..2]).await.unwrap_err();
        assert_has(&refusal.message, &["size_mib = 2"]);
        assert!(can_take_a_snapshot(&world).await);

        let mut larger = policy();
        larger.collections.get_mut("public").unwrap().size_mib = 3;
        let world = world.reboot(&larger).unwrap();
        assert_eq!(stored(&world, "public").await, "a=1");
        import(&world, "public", Merge, &three).await.unwrap();
    });
}

#[test]
fn an_import_gives_way_to_calls_that_need_its_memory() {
    test(async |world| {
        let cell = world.cell("c").await;
        let value = "1".repeat(900_000);
        let objects = [("a", value.as_str())];
        let id = begin(&world, "public", Replace, &objects).await.unwrap();
        send(&world, id, &objects).await.unwrap();
        for _ in 0..2 {
            world.call(cell, "puppet", "put public k @900000").await.ok();
        }
        assert!(can_take_a_snapshot(&world).await);
        assert_has(&finish(&world, id).await.unwrap_err().message, &["stored nothing"]);
        // The gate no longer knows the area, so the record is for those who may read them all.
        let log = world.outside.export();
        assert_has(log.lines().rfind(|line| line.contains("denied")).unwrap(), &["CONFIDENTIAL"]);
        let refusal = begin(&world, "public", Replace, &objects).await.unwrap_err();
        assert_has(&refusal.message, &["size_mib = 2"]);
    });
}

#[test]
fn an_import_is_held_to_its_terms_and_to_the_principals_clearance() {
    test(async |world| {
        let rule = |result: Result<(), Refusal>| result.unwrap_err().rule;
        let id = begin(&world, "secret", Merge, TWO).await.unwrap();
        let part =
            |objects: &[u8]| Request::ImportPart { import: id, objects: objects.to_vec().into() };
        let erase = || Request::Erase { collection: "secret".into(), key: None };
        for (principal, broken) in [(CLERK, Rule::ReadUp), (APPROVER, Rule::Right)] {
            let begin = terms("secret", Merge, TWO);
            for request in [begin, part(b""), Request::FinishImport(id), export("secret"), erase()]
            {
                assert_eq!(world.ask(principal, request).await.unwrap_err().rule, broken);
            }
        }
        assert_eq!(
            world.ask(OWNER, part(b"\x01\0\0\0k\x09")).await.unwrap_err().rule,
            Rule::Arguments
        );
        assert_eq!(rule(send(&world, id, &[("", "1")]).await), Rule::Limit);
        assert_eq!(rule(send(&world, id, &[("a", "too long")]).await), Rule::Limit);
        assert_eq!(rule(send(&world, id, &[("a", ""), ("b", ""), ("c", "")]).await), Rule::Limit);

        let id = begin(&world, "secret", Merge, TWO).await.unwrap();
        send(&world, id, &TWO[..1]).await.unwrap();
        assert_eq!(rule(finish(&world, id).await), Rule::Arguments);
        assert_eq!(stored(&world, "secret").await, "");
    });
}

#[test]
fn a_conditional_import_is_refused_after_any_change_to_its_own_collection() {
    let changes = [
        ("put tmp-a a 2", false),
        ("delete tmp-a a", false),
        ("drop tmp-a", false),
        ("put tmp-b a 2", true),
    ];
    for (change, is_stored) in changes {
        test(async |world| {
            let cell = world.cell("c").await;
            world.put("tmp-a", "a", "0").await;
            world.put("tmp-b", "a", "0").await;
            let (_, version) = read(world.ask(OWNER, export("tmp-a")).await.unwrap());
            let id = begin(&world, "tmp-a", ReplaceIfUnchanged(version), TWO).await.unwrap();
            send(&world, id, TWO).await.unwrap();
            world.call(cell, "trusted", change).await.ok();
            let refusal = finish(&world, id).await.err().map(|refusal| refusal.rule);
            assert_eq!(refusal, (!is_stored).then_some(Rule::Conflict), "{change}");
            assert_eq!(stored(&world, "tmp-a").await == "a=1 b=1", is_stored, "{change}");
        });
    }
}

#[test]
fn a_call_that_an_import_overtakes_runs_again_and_one_that_has_acted_goes_first() {
    test(async |world| {
        let cell = world.cell("c").await;
        let reader =
            world.start(cell, "puppet", "get public a;overwrite internal k 1;get public b");
        let first = world.waiting(APPROVER).await;
        import(&world, "public", Merge, TWO).await.unwrap();
        world.decide(APPROVER, &first[0], true).await.unwrap();
        world.decide(APPROVER, &world.waiting(APPROVER).await[0], true).await.unwrap();
        assert_eq!(reader.await.unwrap().ok(), "1 1");

        world.outside.destinations_hang.set(true);
        world.start(cell, "trusted", "get public a;publish feed x");
        settle().await;
        let importer = world.clone();
        let held = spawn_local(async move { import(&importer, "public", Replace, TWO).await });
        settle().await;
        assert!(!held.is_finished());
        held.await.unwrap().unwrap();
    });
}

#[test]
fn no_rollback_undoes_an_import_or_a_deletion() {
    test(async |world| {
        let cell = world.cell("c").await;
        for key in ["a", "b", "c"] {
            world.put("public", key, "0").await;
            world.call(cell, "puppet", &format!("put public {key} 2")).await.ok();
        }
        import(&world, "public", Merge, &TWO[..1]).await.unwrap();
        let erase = async |key: Option<&str>| {
            let request = Request::Erase { collection: "public".into(), key: key.map(Into::into) };
            let Ok(Reply::Erased(count)) = world.ask(OWNER, request).await else { panic!() };
            count
        };
        assert_eq!([erase(Some("b")).await, erase(Some("b")).await], [1, 0]);
        rollback(&world, "c", 0, false).await;
        assert_eq!(stored(&world, "public").await, "a=1 c=0");
        assert_eq!(erase(None).await, 2);
        assert_eq!(world.call(cell, "puppet", "scan public").await.ok(), "[]");
    });
}

#[test]
fn a_boot_that_lacks_memory_counts_every_object_that_it_could_not_store() {
    const ROWS: usize = 1000;
    let keys = || (0..ROWS).map(|row| row.to_string());
    let mut objects = Vec::new();
    keys().for_each(|key| _ = fields::try_push_object(&mut objects, &key, b""));
    let name = || "open".to_owned();
    let part = Change::ImportPart { collection: name(), objects: objects.into() };
    let finish = Change::FinishImport { area: name(), collection: name() };
    let write = |key| CommittedWrite { collection: name(), key, value: None, keep: None };
    let writes = keys().map(write).collect();
    let commit =
        Change::Commit { area: name(), cell: Id::default(), call: 1, call_writes: 0, writes };

    // Each change comes with the bytes that are spare at its turn.
    let unread = |changes: &[(&Change, Option<usize>)]| {
        let mut restoring = Restoring::default();
        let (label, quota) = ("PUBLIC".into(), 1 << 20);
        for change in [
            Change::Scheme(policy().scheme),
            Change::Area { pattern: name(), label, quota },
            Change::Create { area: name(), collection: name() },
        ] {
            restoring.replay(&encode(&change), |_| true).unwrap();
        }
        for (change, spare) in changes {
            restoring.replay(&encode(change), |more| Some(more) <= *spare).unwrap();
        }
        restoring.unread_bytes
    };
    let (none, little, ample) = (None, Some(ROWS), Some(1 << 20));
    let counted = [
        unread(&[(&part, none), (&finish, ample)]),
        unread(&[(&part, ample), (&finish, none)]),
        unread(&[(&part, ample), (&finish, little)]),
        unread(&[(&commit, none)]),
    ];
    assert!(counted.iter().all(|bytes| *bytes > 192 * ROWS), "{counted:?}");
    // Objects that take the places of others need no more room.
    assert_eq!(unread(&[(&part, ample), (&finish, ample), (&part, ample), (&finish, little)]), 0);
}
