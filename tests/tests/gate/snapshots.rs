//! A snapshot gives the state that the log gives, and holds up no call.

use anchorite_audit::group::GroupEntry;
use anchorite_audit::link::Ack;
use anchorite_audit::snapshot::Loader;
use anchorite_dispatch::gate::{BootId, Gate};
use anchorite_dispatch::state::State;
use anchorite_labels::LevelSpec;
use anchorite_tests::repository;
use anchorite_wire::fixed::Hex;
use anchorite_wire::keys::Secret;
use anchorite_wire::owner::{Reply, Request, Rollback, Terms};
use tokio::task::spawn_local;

use crate::policy::{BROKER, OWNER, key, policy};
use crate::world::{Expect as _, STATE_KEY, World, settle, test};

#[test]
fn a_snapshot_opens_after_levels_that_cells_were_made_with_are_renamed_or_dropped() {
    test(async |world| {
        let with_levels = |levels: &[(&str, &[&str])]| {
            let mut policy = policy();
            let levels = levels.iter().map(|&(name, aliases)| LevelSpec {
                name: name.into(),
                aliases: aliases.iter().map(|&alias| alias.into()).collect(),
            });
            policy.scheme.levels.splice(1..1, levels);
            policy
        };
        let world = world.reboot(&with_levels(&[("GONE", &[]), ("DRAFT", &[])])).unwrap();
        let terms = Terms { name: "risen".into(), label: Some("GONE".into()), ..Terms::default() };
        let risen = world.cell_with(terms).await;
        world.call(risen, "puppet", "get secret k").await.ok();
        let cleared = world.cell_cleared_for("cleared", "DRAFT").await;

        let world = world.reboot(&with_levels(&[("NOTES", &["DRAFT"])])).unwrap();
        settle().await;
        // The old name now stands for a higher level.
        let world = world.reboot(&with_levels(&[("NOTES", &[]), ("DRAFT", &[])])).unwrap();

        let (logged, loaded) =
            ([risen, cleared].map(|id| world.view(id)), load(&world, &take(&world).await));
        assert_eq!([risen, cleared].map(|id| loaded.cell(id).unwrap().view(id)), logged);
        assert_eq!(loaded.cell(risen).unwrap().maker, Some(key(OWNER).public()));
        let clearance = |gate: &Gate| gate.cell(cleared).unwrap().clearance;
        assert_eq!(clearance(&loaded), clearance(&world.dispatcher.gate()));
    });
}

#[test]
fn what_a_snapshot_seals_is_sent_though_nothing_follows_it() {
    test(async |world| {
        settle().await;
        world.outside.broker_stopped.set(true);
        let journal = world.dispatcher.journal.clone();
        let request = async || {
            let journal = journal.clone();
            spawn_local(async move { journal.refresh().await });
            settle().await;
        };
        // The stopped broker holds one request and the test another, so a third has to wait.
        request().await;
        request().await;
        journal.next_frame().await;
        request().await;
        let sending = journal.clone();
        let sender = spawn_local(async move { sending.next_frame().await });
        settle().await;
        assert!(!sender.is_finished());

        journal.cut();
        journal.acknowledge(Ack { requests: 2, time: 0, grant: None }).unwrap();
        settle().await;
        assert!(sender.is_finished());
    });
}

#[test]
fn a_snapshot_of_format_1_opens_with_its_cell_data_and_undo_history() {
    test(async |world| {
        let stored = std::fs::read(repository().join("tests/stored/2/snapshot.bin")).unwrap();
        let mut gate = load(&world, &stored);
        let mut ask = |request| gate.serve(&key(OWNER).public(), request, Hex::default()).unwrap();
        let Reply::Cells(cells) = ask(Request::Cells) else { panic!("no cells") };
        assert_eq!((&*cells[0].label, cells[0].used.money), ("CONFIDENTIAL", 4));
        let get = || Request::Get { collection: "secret".into(), key: "k".into() };
        assert!(matches!(ask(get()), Reply::Value(Some(value)) if value == b"new"));
        ask(Request::Rollback(Rollback { cell: "agent".into(), ..Rollback::default() }));
        assert!(matches!(ask(get()), Reply::Value(Some(value)) if value == b"old"));
    });
}

/// A snapshot of `world` and its parts, in postcard.
pub async fn take(world: &World) -> Vec<u8> {
    let (mut taking, mut parts) = (world.dispatcher.snapshot(&Secret(STATE_KEY)), Vec::new());
    while let Some(part) = taking.next_part().await.unwrap() {
        parts.push(part);
    }
    anchorite_wire::encode(&(taking.finish().await.unwrap(), parts))
}

/// The gate of a boot of `world`'s image from a snapshot.
pub fn load(World { dispatcher, .. }: &World, taken: &[u8]) -> Gate {
    let boot = BootId { instance: "memory".into(), audit_key: key(BROKER).public() };
    Gate::boot(dispatcher.rules.clone(), state_in(taken), boot, dispatcher.journal.clock(), None)
        .unwrap()
}

pub fn state_in(taken: &[u8]) -> State {
    let (snapshot, parts): (_, Vec<_>) = anchorite_wire::decode(taken).unwrap();
    let mut loader = Loader::new(&Secret(STATE_KEY), snapshot).unwrap();
    let mut state = State::default();
    for part in parts {
        let replay = |entry: GroupEntry<'_>| match entry {
            GroupEntry::Change(change) => state.replay(change),
            _ => Ok(()),
        };
        loader.read(part, replay).unwrap();
    }
    state
}
