//! A log in a folder, against storage that loses, changes and rewinds it.

use std::fs;
use std::path::{Path, PathBuf};

use anchorite_audit::group::{Head, LogReader, LogWriter};
use anchorite_audit::snapshot::Sealer;
use anchorite_wire::fixed::Hex;
use anchorite_wire::keys::{Secret, SecretKey};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::*;
use crate::Home;

const NAME: &str = "prod";

struct World {
    scratch: TempDir,
    home: Home,
}

struct Guest {
    key: SecretKey,
    boot: Boot,
    writer: LogWriter,
}

#[test]
fn a_group_goes_only_on_top_of_the_head_and_may_come_twice() {
    let world = World::new();
    let (mut log, mut guest) = world.boot(1, 1);
    let first = guest.group();
    let second = guest.group();
    for group in [&first, &first, &second, &first, &second] {
        log.append(&guest.boot, bare(vec![group.clone()])).unwrap();
    }
    assert_eq!(world.groups(), [first, second]);

    let mut third = guest.group();
    third.number = 1;
    assert!(matches!(log.append(&guest.boot, bare(vec![third])), Err(Error::Refused(_))));
}

#[test]
fn a_group_that_the_boot_did_not_sign_is_refused() {
    let world = World::new();
    let (mut log, mut guest) = world.boot(1, 1);
    guest.key = SecretKey::from_seed([9; 32]);
    let forged = vec![guest.group()];
    assert!(matches!(log.append(&guest.boot, bare(forged)), Err(Error::Refused(_))));
}

#[test]
fn a_new_boot_fences_the_one_before_and_generations_never_go_back() {
    let world = World::new();
    let mut old = world.boot(1, 1).1;
    let (mut log, mut new) = world.boot(2, 5);
    assert_eq!((old.boot.epoch, new.boot.epoch), (1, 2));
    for groups in [vec![old.group()], Vec::new()] {
        assert_says(log.append(&old.boot, bare(groups)), "a later boot");
    }
    assert_says(log.begin_epoch(candidate(3, 4), 0), "has gone on to generation 5");
    new.write(&mut log, 1);
}

#[test]
fn reading_can_start_at_any_group() {
    let world = World::with_history();
    let all = world.groups();
    let stored = world.home.read(NAME).unwrap();
    for first in 0..=all.len() {
        let read: Result<Vec<_>> = stored.groups(first as u64).unwrap().collect();
        assert_eq!(read.unwrap(), all[first..]);
    }
}

#[test]
fn a_segment_that_is_deleted_swapped_or_from_another_instance_is_caught() {
    let world = World::with_history();
    let segments = world.objects("log");
    for (index, path) in segments.iter().enumerate() {
        let bytes = fs::read(path).unwrap();
        fs::remove_file(path).unwrap();
        assert_says(world.home.check(NAME), &format!("segment {index} of \"prod\" is missing"));
        replace(path, &fs::read(&segments[(index + 1) % segments.len()]).unwrap());
        assert_says(world.home.check(NAME), "belongs in another place");
        replace(path, &bytes);
    }
    world.home.check(NAME).unwrap();
    fs::rename(world.path("storage/prod"), world.path("storage/other")).unwrap();
    assert_says(world.home.add("other", None), "belongs in another place");
    assert_says(world.home.log(NAME), "is missing");
}

#[test]
fn nothing_is_acknowledged_into_a_segment_that_was_deleted() {
    let world = World::new();
    let (mut log, mut guest) = world.boot(1, 1);
    fs::remove_file(world.last_segment()).unwrap();
    let group = vec![guest.group()];
    assert_says(log.append(&guest.boot, bare(group)), "was deleted");
}

#[test]
fn a_lost_tail_that_only_the_vm_knows_of_stops_every_later_boot() {
    let world = World::new();
    let (mut log, mut guest) = world.boot(1, 1);
    let old = fs::read(world.last_segment()).unwrap();
    guest.write(&mut log, 2);
    drop(log);
    let whole = fs::read(world.last_segment()).unwrap();
    // A power cut took the mark, and storage made use of that.
    replace(&world.last_segment(), &old);
    replace(&world.path("home/instances/prod/mark"), b"");

    let next = vec![guest.group()];
    assert_says(
        world.home.log(NAME).unwrap().append(&guest.boot, bare(next.clone())),
        "lacks groups",
    );
    assert_says(world.home.log(NAME), "its VM knows of 2");
    replace(&world.last_segment(), &whole);
    world.home.log(NAME).unwrap().append(&guest.boot, bare(next)).unwrap();
}

#[test]
fn after_a_restore_over_rewound_storage_no_epoch_is_given_twice() {
    let mut world = World::new();
    let (mut log, mut guest) = world.boot(1, 3);
    guest.write(&mut log, 1);
    drop(log);
    let backup = world.backup();
    let then = world.objects("log").len();
    let hidden = world.boot(2, 4).1.boot.epoch;
    world.objects("log")[then..].iter().for_each(|path| fs::remove_file(path).unwrap());

    world.home = Home::restore(&world.path("new"), &backup[..], None).unwrap();
    let found = world.home.check(NAME).unwrap();
    assert_eq!((found.held, found.epoch, found.generation), (true, 1, 3));
    assert_eq!(world.home.read(NAME).unwrap().complete_until, found.written);
    assert_says(world.home.confirm(NAME, 2), "never goes back");
    assert_eq!(world.home.confirm(NAME, 4).unwrap().generation, 4);
    assert!(world.boot(3, 4).1.boot.epoch > hidden);
}

#[test]
fn an_instance_that_a_backup_lacks_is_found_again_and_held() {
    let mut world = World::new();
    fs::remove_dir_all(world.path("home/instances/prod")).unwrap();
    let backup = world.backup();
    world.home.add(NAME, None).unwrap();
    let (mut log, mut guest) = world.boot(1, 1);
    guest.write(&mut log, 3);
    drop(log);

    world.home = Home::restore(&world.path("new"), &backup[..], None).unwrap();
    assert!(world.home.add(NAME, None).unwrap().held);
    world.home.confirm(NAME, 1).unwrap();
    assert_eq!(world.boot(2, 1).1.writer.head(), guest.writer.head());
}

#[test]
fn a_restored_broker_and_the_one_it_replaces_never_both_write() {
    let mut world = World::new();
    let (mut log, mut guest) = world.boot(1, 1);
    let new = Home::restore(&world.path("new"), &world.backup()[..], None);
    let old = std::mem::replace(&mut world.home, new.unwrap());
    world.home.confirm(NAME, 1).unwrap();
    assert_says(world.home.log(NAME), "another broker is writing it");
    guest.write(&mut log, 1);
    drop(log);

    let mut idle = old.log(NAME).unwrap();
    idle.check_sole_writer().unwrap();
    drop(world.boot(2, 1));
    assert_says(idle.check_sole_writer(), "another broker has written");
    let late = vec![guest.group()];
    assert_says(idle.append(&guest.boot, bare(late)), "cannot write");
    assert_says(old.log(NAME), "has taken over");
}

#[test]
fn a_boot_needs_nothing_from_before_its_snapshot_and_two_snapshots_are_kept() {
    let world = World::new();
    let (mut log, mut guest) = world.boot(1, 1);
    let store = world.home.store(NAME).unwrap();
    let state_key = world.home.registration(NAME).unwrap().state_key;
    let mut sent = Vec::new();
    for last_flush in 0..3 {
        guest.write(&mut log, 20);
        let mut sealer = Sealer::new(&state_key, &guest.writer.position(), Hex([last_flush; 32]));
        sent = vec![sealer.take().unwrap()];
        let upload = |log: &Log, parts: usize| {
            let mut upload = store.upload().unwrap();
            sent[..parts].iter().for_each(|part| upload.add(part.clone()).unwrap());
            upload.finish(sealer.snapshot(), log.summary())
        };
        assert_says(upload(&log, 1), "ahead of the stored log");
        guest.write(&mut log, 20);
        assert_says(upload(&log, 0), "not the parts");
        let kept = upload(&log, 1).unwrap();
        log.write(vec![Entry::Snapshot(kept)]).unwrap();
        store.prune(log.summary()).unwrap();
    }
    drop(log);
    let objects = world.objects("snapshots");
    let kept = world.home.log(NAME).unwrap().summary.snapshots[0];
    assert_eq!(objects.len(), 2);
    assert!(kept.segment > 10);
    let older = &world.objects("log")[..kept.segment.try_into().unwrap()];
    older.iter().for_each(|path| fs::remove_file(path).unwrap());

    let end = world.home.log(NAME).unwrap().summary.mark;
    let numbers =
        Vec::from_iter(store.groups(kept.segment, end).map(|group| group.unwrap().group.number));
    assert!(numbers.ends_with(&Vec::from_iter(100..120)));
    assert_eq!(
        Vec::from_iter(
            store
                .parts(kept, &mut world.home.erasable_keys(NAME).unwrap())
                .flat_map(Result::unwrap)
        ),
        sent
    );
    replace(&objects[1], &fs::read(&objects[0]).unwrap());
    assert_says(
        store.parts(kept, &mut world.home.erasable_keys(NAME).unwrap()).next().unwrap(),
        "snapshot object 2",
    );
}

#[test]
fn lost_files_of_the_broker_are_never_made_anew() {
    let world = World::with_history();
    for file in [
        "instances/prod/floor.json",
        "instances/prod/instance.json",
        "secrets.json",
        "broker.json",
        "keyring.json",
    ] {
        let path = world.path("home").join(file);
        let bytes = fs::read(&path).unwrap();
        let open = || Home::open(&world.path("home"))?.backup(&mut Vec::new());
        replace(&path, b"");
        assert_says(open(), file);
        replace(&path, br#"{"version":4}"#);
        assert_says(open(), "needs a later release");
        fs::remove_file(&path).unwrap();
        assert_says(open(), file);
        assert_says(
            Home::create(&world.path("home"), Secret(Hex([1; 32])), None),
            "never replaced",
        );
        replace(&path, &bytes);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_changed_byte_or_cut_is_caught(segment: Index, at: Index, flip in prop::option::of(1..=255u8)) {
        let world = World::with_history();
        let segments = world.objects("log");
        let path = segment.get(&segments);
        let mut bytes = fs::read(path).unwrap();
        let at = at.index(bytes.len());
        match flip {
            Some(bits) => bytes[at] ^= bits,
            None => bytes.truncate(at),
        }
        replace(path, &bytes);
        prop_assert!(matches!(world.home.check(NAME), Err(Error::Damaged(_))));
    }

    #[test]
    fn a_torn_write_is_passed_over_and_may_come_again(before in 0..12usize, landed: [bool; 8]) {
        let world = World::new();
        let (mut log, mut guest) = world.boot(1, 1);
        guest.write(&mut log, before);
let path = world.last_segment();
let mark = world.path("home/instances/prod/mark");
let old = fs::read(&path).unwrap();
let old_mark = fs::read(&mark).unwrap();
let group = guest.group();
        log.append(&guest.boot, bare(vec![group.clone()])).unwrap();
        drop(log);
        // A new segment gets its name only once it is whole.
        if path == world.last_segment() {
            let mut torn = fs::read(&path).unwrap();
            for at in (0..4096).filter(|at| !landed[at / 32 % 8]) {
                torn[at] = old.get(at).copied().unwrap_or(0);
            }
            replace(&path, &torn);
        }
        replace(&mark, &old_mark);

        let mut log = world.home.log(NAME).unwrap();
        log.append(&guest.boot, bare(vec![group])).unwrap();
        guest.write(&mut log, 1);
        prop_assert_eq!(world.groups().len(), before + 2);
    }
}

impl World {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("home");
        let storage = scratch.path().join("storage");
        let home = Home::create(&folder, Secret(Hex([7; 32])), storage.to_str()).unwrap();
        home.add(NAME, None).unwrap();
        Self { scratch, home }
    }

    /// Two boots, in several segments that are all finished.
    fn with_history() -> Self {
        let world = Self::new();
        for seed in 1..=2 {
            let (mut log, mut guest) = world.boot(seed, 1);
            guest.write(&mut log, 12);
        }
        world.home.log(NAME).unwrap();
        let segments = world.objects("log");
        assert!(segments.len() > 3);
        assert!(segments.iter().all(|path| path.metadata().unwrap().permissions().readonly()));
        world
    }

    fn boot(&self, seed: u8, generation: u64) -> (Log, Guest) {
        let mut log = self.home.log(NAME).unwrap();
        let registration = self.home.registration(NAME).unwrap();
        let boot =
            log.begin_epoch(candidate(seed, generation), registration.least_epoch).unwrap().boot;
        let mut reader = LogReader::new(registration.state_key);
        self.groups().into_iter().for_each(|group| {
            reader.read(group, |_| Ok::<_, std::convert::Infallible>(())).unwrap()
        });
        let head: Head = log.summary.mark.head;
        let writer = reader.into_writer(&head, NAME, boot.audit_key).unwrap();
        (log, Guest { key: SecretKey::from_seed([seed; 32]), boot, writer })
    }

    fn backup(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.home.backup(&mut bytes).unwrap();
        bytes
    }

    fn groups(&self) -> Vec<Group> {
        self.home.read(NAME).unwrap().groups(0).unwrap().map(Result::unwrap).collect()
    }

    fn path(&self, path: &str) -> PathBuf {
        self.scratch.path().join(path)
    }

    fn objects(&self, series: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path("storage/prod").join(series)).unwrap();
        let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
        paths.sort();
        paths
    }

    fn last_segment(&self) -> PathBuf {
        self.objects("log").pop().unwrap()
    }
}

impl Guest {
    fn group(&mut self) -> Group {
        self.writer.change(&"something");
        self.writer.seal(&self.key)
    }

    fn write(&mut self, log: &mut Log, batches: usize) {
        for _ in 0..batches {
            let group = self.group();
            log.append(&self.boot, bare(vec![group])).unwrap();
        }
    }
}

/// The groups with no annexes.
fn bare(groups: Vec<Group>) -> Vec<(Group, Option<Annex>)> {
    groups.into_iter().map(|group| (group, None)).collect()
}

fn candidate(seed: u8, generation: u64) -> Candidate {
    Candidate { audit_key: SecretKey::from_seed([seed; 32]).public(), generation, release: None }
}

/// The file may be read-only.
fn replace(path: &Path, bytes: &[u8]) {
    _ = fs::remove_file(path);
    fs::write(path, bytes).unwrap();
}

#[track_caller]
fn assert_says<T>(result: Result<T>, words: &str) {
    let said = result.map(drop).expect_err(words).to_string();
    assert!(said.contains(words), "{said}");
}
