//! An export costs what it holds: a few hashes stand for hidden records, and a bookmark for those before its start.

use anchorite_audit::bookmark::Bookmark;
use anchorite_audit::extract::Extractor;
use anchorite_audit::query::Query;
use anchorite_audit::record::{End, Event, Record};
use anchorite_audit::retained::Retained;
use anchorite_audit::tree::Run;
use anchorite_auditor::export::Line;
use anchorite_wire::fixed::{Hex, Id};
use anchorite_wire::keys::Secret;
use serde_json::json;

use crate::checks::Verifier;
use crate::effects::call;
use crate::forge::{self, CELL, Forge, INSTANCE, STATE_KEY};
use crate::{edited, proofs, records};

const RARE: Id = Hex([9; 8]);

fn by_rare_cell() -> Query {
    Query { cell: Some("rare".into()), ..Query::default() }
}

#[test]
fn a_filtered_export_grows_with_what_it_shows_and_still_proves_that() {
    let verifier = Verifier::new();
    let mut forge = Forge::new();
    forge.log(forge::cell(RARE, "rare"));
    forge.calls(1..1500);
    let shown = forge.log(call(RARE, 1, None, End::Succeeded));
    let earlier = forge.whole();
    forge.calls(1500..2000);
    let midway = forge.whole();
    let hidden = forge.log(call(CELL, 9000, None, End::Succeeded));
    forge.calls(2000..3000);
    let receipts = [shown, hidden].map(|record| json!(forge.receipt(record)).to_string());
    forge.boot(|_, _| ());
    forge.calls(3000..3100);
    let export = forge.export(by_rare_cell());
    assert!(export.lines().count() < 15 && export.len() < 12_000, "{export}");

    let project = &verifier.project;
    let against = ["--receipts", "receipts", "--earlier", "earlier.jsonl", "--prove"];
    project.write("receipts", &receipts[0]);
    project.write("earlier.jsonl", &earlier);
    let verified = verifier.verify(&export, &against).json();
    assert_eq!([&verified["shown"], &verified["calls"], &verified["receipts"]], [4, 1, 1]);
    proofs::check(&verified["proofs"], &forge.whole());
    verifier.verify(&export, &["--prove-record", "100"]).fails(2, &["hides it within a gap"]);

    // What lies within a gap is unproved, and an export with leaves proves it.
    let leaves = forge.export(Query { leaves: true, ..by_rare_cell() });
    project.write("receipts", &receipts[1]);
    verifier.fails(&export, &against, "receipts", "among the records that its filter hides");
    project.write("earlier.jsonl", &midway);
    verifier.fails(&export, &against, "earlier", "hides the place where the earlier export ends");
    proofs::check(&verifier.verify(&leaves, &against).json()["proofs"], &forge.whole());
    let from = records(&midway).len() as u64;
    verifier.verify(&forge.export(Query { from, ..by_rare_cell() }), &against[2..]).ok();

    let mut fork = Forge::new();
    fork.log(forge::cell(RARE, "other"));
    fork.calls(1..1500);
    fork.log(call(RARE, 1, None, End::Succeeded));
    project.write("earlier.jsonl", fork.whole());
    verifier.fails(&export, &against[2..], "earlier", "forked");
}

#[test]
fn a_gap_can_be_neither_changed_nor_widened() {
    let verifier = Verifier::new();
    let mut forge = Forge::new();
    forge.log(forge::cell(RARE, "rare"));
    forge.calls(1..50);
    let last = forge.log(call(RARE, 1, None, End::Succeeded));
    let export = forge.export(by_rare_cell());
    verifier.verify(&export, &[]).ok();
    let change = |change: &dyn Fn(&mut Run)| {
        edited(&export, |mut line| {
            if let Line::Gap(run @ Run { index: 3, .. }) = &mut line {
                change(run);
            }
            Some(line)
        })
    };
    verifier.broken(&change(&|run| run.roots[2].0[0] ^= 1), "was rewritten");
    verifier.broken(&change(&|run| run.index += 1), "moved or removed");
    verifier.broken(&change(&|run| _ = run.roots.pop()), "cannot stand for");
    verifier.broken(&change(&|run| run.records = u64::MAX), "cannot stand for");
    verifier.broken(&change(&|run| *run = Run::at(3)), "cannot stand for 0 records");
    let widened = edited(&change(&|run| run.push(last.leaf())), |line| match line {
        Line::Entry { record, .. } if record == last => None,
        other => Some(other),
    });
    verifier.broken(&widened, "hidden or shown after the export was signed");
    verifier.broken(&export.replacen("\"version\":3", "\"version\":2", 1), "has no such line");
}

#[test]
fn only_a_true_bookmark_leads_to_what_the_vm_signed() {
    let mut forge = Forge::new();
    forge.calls(1..20);
    let before = Vec::from_iter(records(&forge.whole()).into_iter().flatten());
    let head = forge.groups.last().unwrap().head();
    forge.calls(20..30);
    forge.whole();
    let key = forge.audit_key.public();
    let last = forge.groups.last().unwrap().clone();

    // A broker can make any records agree with the head that it puts in its bookmark.
    let bookmark = |records: &[Record]| {
        let mut tree = anchorite_audit::tree::MerkleTree::default();
        let mut after_boot = Run::at(1);
        records.iter().for_each(|record| tree.push(record.leaf()));
        records[1..].iter().for_each(|record| after_boot.push(record.leaf()));
        let mut head = head;
        (head.checkpoint.size, head.checkpoint.root) = (tree.size(), tree.root());
        Bookmark {
            head,
            before_boot: Vec::new(),
            boot: anchorite_wire::encode(&records[0]),
            after_boot,
        }
    };
    let tail = Query { from: before.len() as u64, ..Query::default() };
    let is_signed = |query: &Query, bookmark: Bookmark| {
        let mut extractor = Extractor::new(INSTANCE, Secret(STATE_KEY), query.clone());
        extractor.skip_to(&bookmark).is_ok()
            && extractor
                .group(last.clone(), &Retained::default(), &mut |_| true, &mut |_| ())
                .is_ok()
            && extractor.is_vouched_for_by(&key)
    };
    assert!(is_signed(&tail, bookmark(&before)));
    assert!(!is_signed(&tail, bookmark(&before[..before.len() - 1])));
    assert!(!is_signed(&Query { from: tail.from - 1, ..tail.clone() }, bookmark(&before)));
    assert!(!is_signed(&Query { from: tail.from, ..by_rare_cell() }, bookmark(&before)));
    let mut other_policy = before.clone();
    if let Event::Boot { policy, .. } = &mut other_policy[0].event {
        policy.0[0] ^= 1;
    }
    assert!(!is_signed(&tail, bookmark(&other_policy)));
}
