//! The log in each of its forms: exports, receipts, groups, snapshots, and the broker's objects.

#[expect(dead_code, reason = "it is the audit tests' file")]
#[path = "../../tests/audit/forge.rs"]
pub mod forge;
#[path = "../../../host-tools/broker/src/log/frames.rs"]
mod frames;

use std::convert::Infallible;
use std::sync::LazyLock;

use anchorite_audit::group::{Group, GroupEntry, Head, LogReader};
use anchorite_audit::query::Query;
use anchorite_audit::receipt::Receipt;
use anchorite_audit::record::{Event, Outcome, Record, Verdict};
use anchorite_audit::snapshot::{Loader, Snapshot, SnapshotPart};
use anchorite_auditor::export::Line;
use anchorite_auditor::verify::{Checks, Error, Verified};
use anchorite_dispatch::state::State;
use anchorite_measurement::pins::Pins;
use anchorite_wire::effect::Op;
use anchorite_wire::fixed::Hex;
use anchorite_wire::keys::{PublicKey, Secret, SecretKey};
use anchorite_wire::{decode, encode};
use ct_merkle::mem_backed_tree::MemoryBackedTree;

use self::forge::{CELL, Forge};
use self::frames::Chain;
use crate::Target;
use crate::input::{JSON, json, round_trip, sequence, stored, text};

pub const TARGETS: &[Target] = &[
    Target { name: "export", share: 4, run: export, seeds: || EXPORTS.clone(), syntax: JSON },
    Target { name: "records", share: 4, run: records, seeds: histories, syntax: "" },
    Target {
        name: "receipt",
        share: 1,
        run: receipt,
        seeds: || vec![stored_receipt()],
        syntax: JSON,
    },
    Target { name: "groups", share: 1, run: log, seeds: || vec![encode(&groups())], syntax: "" },
    Target {
        name: "snapshot",
        share: 1,
        run: snapshot,
        seeds: || vec![stored("2/snapshot.bin")],
        syntax: "",
    },
    Target { name: "broker-object", share: 1, run: object, seeds: || vec![sealed()], syntax: "" },
];

/// The key under which the stored snapshot is sealed.
const STATE_KEY: Hex<32> = Hex([7; 32]);
/// The key of the stored snapshot.
const SNAPSHOT_KEY: Hex<32> = Hex([1; 32]);

static EXPORTS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let narrow = Query { from: 2, tool: Some("echo".into()), ..Query::default() };
    vec![stored("1/log.jsonl"), forged(Query::default()), forged(narrow)]
});

pub fn forged(query: Query) -> Vec<u8> {
    let (mut forge, mut export) = (Forge::new(), Vec::new());
    forge.calls(1..4);
    forge.export_to(query, &mut export);
    export
}

pub fn stored_records() -> Vec<Record> {
    records_in(&stored("1/log.jsonl"))
}

/// An export that is intact shows exactly the records of one that was signed.
fn export(input: &[u8]) -> Option<()> {
    static SIGNED: LazyLock<Vec<Vec<Record>>> =
        LazyLock::new(|| EXPORTS.iter().map(|export| records_in(export)).collect());
    static BROKERS: LazyLock<[PublicKey; 2]> = LazyLock::new(|| {
        [
            forge::broker().public(),
            Pins::parse(text(&stored("1/pins.json")).unwrap()).unwrap().broker,
        ]
    });
    let is_stored = input.windows(6).take(80).any(|word| word == b"\"test\"");
    let verdict = verify(input, &BROKERS[usize::from(is_stored)]);
    assert!(!matches!(verdict, Err(Error::Failed { .. } | Error::Io(_))), "{verdict:?}");
    verdict.ok().map(|_| assert!(SIGNED.contains(&records_in(input))))
}

/// The input is a query and events. Whatever a VM signs is exported intact, with proofs that `ct-merkle` makes too.
fn records(input: &[u8]) -> Option<()> {
    let (query, events) = postcard::take_from_bytes::<Query>(input).ok()?;
    let events = sequence(events).filter(|event| !matches!(event, Event::Boot { .. })).take(24);
    let (mut forge, mut whole, mut asked) = (Forge::new(), Vec::new(), Vec::new());
    events.for_each(|event| _ = forge.log(event));
    let size = forge.export_to(Query::default(), &mut whole);
    let first = query.from % (size + 1);
    forge.export_to(Query { from: first, ..query }, &mut asked);
    let verdict = verify(&asked, &forge::broker().public());
    assert!(!matches!(verdict, Err(Error::Broken { .. })), "{verdict:?}");

    let (verified, mut theirs) = (verdict.ok()?, MemoryBackedTree::<sha2::Sha256, _>::new());
    records_in(&whole).iter().for_each(|record| theirs.push(encode(record)));
    assert_eq!(verified.root.0[..], theirs.root().as_bytes()[..]);
    if let Some((_, path)) = verified.proofs?.inclusion(first) {
        let path = Vec::from_iter(path.iter().flat_map(|hash| hash.0));
        assert_eq!(path, theirs.prove_inclusion(first.try_into().unwrap()).as_bytes());
    }
    Some(())
}

fn histories() -> Vec<Vec<u8>> {
    let (cell, call, intent) = (CELL, 1, Hex([2; 8]));
    let effect = |op, verdict| {
        let (tool, target, key) = ("t".into(), "d".into(), String::new());
        let intent = Some(intent);
        Event::Effect {
            cell,
            call,
            tool,
            op,
            target,
            key,
            payload: None,
            amount: 0,
            intent,
            verdict,
        }
    };
    let sending = vec![
        effect(Op::Fetch, Verdict::Admitted),
        Event::Reserved { cell, call, intent, tokens: 9 },
        Event::Charged { cell, call, intent, tokens: 5 },
        Event::Outcome { intent, outcome: Outcome::Answered },
        effect(Op::Pay, Verdict::Waiting),
    ];
    let events = |records: Vec<Record>| Vec::from_iter(records.into_iter().map(|it| it.event));
    let by_cell = Query { cell: Some("agent".into()), ..Query::default() };
    let histories = [
        (Query::default(), events(stored_records().split_off(4))),
        (by_cell, events(records_in(&EXPORTS[1]).split_off(2))),
        (Query { tool: Some("t".into()), since: Some(1), ..Query::default() }, sending),
    ];
    let seed = |(query, events): (Query, Vec<Event>)| {
        encode(&query).into_iter().chain(events.iter().flat_map(encode)).collect()
    };
    histories.map(seed).into()
}

/// Under the VM's key, only the record that it signed has a receipt.
fn receipt(input: &[u8]) -> Option<()> {
    static TRUE: LazyLock<Receipt> =
        LazyLock::new(|| serde_json::from_slice(&stored_receipt()).unwrap());
    let receipt: Receipt = serde_json::from_slice(input).ok()?;
    assert_eq!(round_trip(&encode(&receipt)).as_ref(), Some(&receipt));
    let claim = anchorite_auditor::receipt::claim(&receipt).ok()?;
    assert_eq!((claim.key, &receipt.record), (TRUE.key, &TRUE.record));
    Some(())
}

fn stored_receipt() -> Vec<u8> {
    json(text(&stored("1/receipt.json")).unwrap()).unwrap()["receipt"].to_string().into()
}

/// Whoever holds the groups can withhold the last ones, and can change no entry.
fn log(input: &[u8]) -> Option<()> {
    fn entries(groups: Vec<Group>) -> (Vec<Vec<u8>>, bool) {
        let (mut reader, mut entries) = (LogReader::new(Secret(STATE_KEY)), Vec::new());
        let mut keep = |entry: GroupEntry<'_>| {
            entries.push(encode(&entry));
            Ok::<_, Infallible>(())
        };
        let is_read = groups.into_iter().all(|group| reader.read(group, &mut keep).is_ok());
        (entries, is_read)
    }

    static TRUE: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| entries(groups()).0);
    let (entries, is_read) = entries(round_trip(input)?);
    assert!(TRUE.starts_with(&entries));
    is_read.then_some(())
}

pub fn groups() -> Vec<Group> {
    let key = SecretKey::from_seed([1; 32]);
    let writer =
        LogReader::new(Secret(STATE_KEY)).into_writer(&Head::empty(), "test", key.public());
    let mut writer = writer.unwrap();
    let seal = |record: &Record| {
        writer.record(record);
        writer.change(&record.time);
        writer.seal(&key)
    };
    stored_records()[5..8].iter().map(seal).collect()
}

/// Likewise for a snapshot, and one that loads is whole.
fn snapshot(input: &[u8]) -> Option<()> {
    fn load((snapshot, parts): (Snapshot, Vec<SnapshotPart>)) -> Option<(Vec<Vec<u8>>, bool)> {
        let mut loader = Loader::new(&Secret(SNAPSHOT_KEY), snapshot).ok()?;
        let (mut state, mut changes) = (State::default(), Vec::new());
        let mut replay = |entry: GroupEntry<'_>| {
            let (GroupEntry::Change(change) | GroupEntry::Record(change)) = entry else {
                return Ok(());
            };
            changes.push(change.to_vec());
            state.replay(change)
        };
        let is_read = parts.into_iter().all(|part| loader.read(part, &mut replay).is_ok());
        Some((changes, is_read && loader.finish(Secret(SNAPSHOT_KEY)).is_ok()))
    }

    static TRUE: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| load(stored_snapshot()).unwrap().0);
    let (changes, is_loaded) = load(round_trip(input)?)?;
    assert!(TRUE.starts_with(&changes));
    is_loaded.then(|| assert_eq!(changes, *TRUE))
}

pub fn stored_snapshot() -> (Snapshot, Vec<SnapshotPart>) {
    decode(&stored("2/snapshot.bin")).unwrap()
}

/// Storage can cut an object short or add a torn frame to it, and nothing else.
fn object(input: &[u8]) -> Option<()> {
    static TRUE: LazyLock<Vec<u8>> = LazyLock::new(sealed);
    let open = |object| Chain::new(&Secret(STATE_KEY), &"place").open(object).ok();
    let frames = open(input)?;
    let shared = input.iter().zip(&*TRUE).take_while(|(a, b)| a == b).count();
    let whole = open(&TRUE).unwrap().into_iter().filter(|frame| frame.end <= shared);
    assert!(frames.iter().map(|frame| frame.body).eq(whole.map(|frame| frame.body)));
    frames.first().map(drop)
}

fn sealed() -> Vec<u8> {
    let (mut chain, mut object) = (Chain::new(&Secret(STATE_KEY), &"place"), frames::opening());
    ["one", "", "three"].iter().for_each(|body| chain.seal(body, &mut object));
    object
}

fn verify(export: &[u8], broker: &PublicKey) -> Result<Verified, Error> {
    Checks { proofs: true, ..Checks::new(broker, &|_| Ok(())) }.verify(export)
}

fn records_in(export: &[u8]) -> Vec<Record> {
    let lines = export.split(|&byte| byte == b'\n').map(anchorite_auditor::parse::text);
    let record = |line| match serde_json::from_slice(line) {
        Ok(Line::Entry { record, .. } | Line::Start { boot: record, .. }) => Some(record),
        _ => None,
    };
    lines.filter_map(record).collect()
}
