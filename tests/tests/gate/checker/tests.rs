//! Histories that the checker must reject, beside their nearest sound ones.

use std::ops::Range;

use super::*;

fn timed(span: Range<u64>, seen: Seen) -> Timed {
    Timed { began: span.start, ended: span.end, follows: None, seen }
}

fn printed(text: &str) -> Fate {
    Fate::Printed(text.into())
}

fn call(span: Range<u64>, cell: usize, script: &str, text: &str) -> Timed {
    timed(span, Seen::Call { cell, script: script.into(), key: None, fate: printed(text) })
}

fn undo(span: Range<u64>, keys: &[&str]) -> Timed {
    let names = keys.iter().map(|key| Name::new("public", key)).collect();
    timed(span, Seen::Undo { cell: 1, names })
}

fn store([a, b]: [&str; 2]) -> Store {
    [("public".into(), [("a".into(), a.into()), ("b".into(), b.into())].into())].into()
}

/// A round that ends with these values of `a` and `b`.
fn round(requests: Vec<Timed>, sent: &[&str], values: [&str; 2]) -> Round {
    let sent = sent.iter().map(|&body| body.into()).collect();
    Round { requests, restarts: false, sent, store: store(values) }
}

/// `a` and `b` begin at 0.
fn are_explained(rounds: &[Round]) -> bool {
    first_unexplained(store(["0"; 2]), rounds).is_none()
}

fn is_explained(requests: Vec<Timed>, sent: &[&str], values: [&str; 2]) -> bool {
    are_explained(&[round(requests, sent, values)])
}

#[test]
fn the_checker_rejects_a_torn_read_and_one_that_is_out_of_date() {
    let reads = |span, text| {
        let write = call(2..5, 1, "put public a 1;put public b 1", "");
        let read = call(span, 2, "get public a;get public b", text);
        is_explained(vec![write, read], &[], ["1"; 2])
    };
    assert!(reads(3..6, "0\n0\n") && reads(3..6, "1\n1\n"));
    assert!(!reads(3..6, "0\n1\n") && !reads(6..7, "0\n0\n"));
}

#[test]
fn the_checker_rejects_a_scan_that_sees_half_an_import() {
    let scans = |text| {
        let keys = KEYS.map(String::from).into();
        let (collection, value) = ("public".into(), "1".into());
        let import = Seen::Import { collection, keys, value, replaces: false, answered: true };
        let scan = call(3..6, 2, "scan public a z", text);
        is_explained(vec![timed(2..5, import), scan], &[], ["1"; 2])
    };
    assert!(scans("[a=0,b=0,]\n") && scans("[a=1,b=1,]\n") && !scans("[a=1,b=0,]\n"));
}

#[test]
fn the_checker_rejects_an_overwrite_that_destroys_a_write_made_while_it_waited() {
    let ends_with = |text, a| {
        let name = Name::new("public", "a");
        let put = timed(3..4, Seen::Put { name, value: "owner".into(), answered: true });
        let overwrite = call(2..5, 1, "get public a;overwrite public a new", text);
        is_explained(vec![overwrite, put], &[], [a, "0"])
    };
    assert!(ends_with("owner\n", "new") && ends_with("0\n", "owner"));
    assert!(!ends_with("0\n", "new"));
}

#[test]
fn the_checker_rejects_two_effects_of_one_read() {
    let sends = |first: &str, second: &str| {
        let script = "get public a;publish feed $;put public a 1";
        let calls = [first, second].map(|it| call(2..3, 1, script, &format!("{it}\nreply\n")));
        is_explained(calls.into(), &[first, second], ["1", "0"])
    };
    assert!(sends("0", "1") && !sends("0", "0"));
}

#[test]
fn the_checker_rejects_a_rollback_that_splits_a_call() {
    let ends_with = |rollback, a| {
        let both = call(2..3, 1, "put public a 1;put public b 1", "");
        is_explained(vec![both, call(4..5, 2, "put public b 2", ""), rollback], &[], [a, "2"])
    };
    assert!(ends_with(timed(6..7, Seen::RollbackEnd { cell: 1 }), "1"));
    assert!(!ends_with(undo(6..7, &["a"]), "0"));
}

#[test]
fn the_checker_rejects_a_rollback_that_parts_a_call_from_its_callee() {
    let undoes = |keys, values| {
        let both = call(2..3, 1, "put public a 1;invoke trusted put,public,b,1", "");
        is_explained(vec![both, undo(4..5, keys)], &[], values)
    };
    assert!(undoes(&["a", "b"], ["0", "0"]) && !undoes(&["a"], ["0", "1"]));
}

#[test]
fn the_checker_rejects_a_rollback_that_leaves_a_call_for_no_reason() {
    let write = || call(2..3, 1, "put public a 1", "");
    let end = || timed(4..5, Seen::RollbackEnd { cell: 1 });
    assert!(is_explained(vec![write(), undo(4..5, &["a"]), end()], &[], ["0"; 2]));
    assert!(!is_explained(vec![write(), end()], &[], ["1", "0"]));
}

#[test]
fn the_checker_rejects_a_reader_that_sees_calls_undone_in_another_order() {
    let reads = |text| {
        let requests = vec![
            call(0..1, 1, "put public a 1", ""),
            call(2..3, 1, "put public b 1", ""),
            undo(4..5, &["b"]),
            Timed { follows: Some(2), ..undo(4..5, &["a"]) },
            call(4..5, 2, "get public a;get public b", text),
        ];
        is_explained(requests, &[], ["0"; 2])
    };
    assert!(reads("1\n0\n") && !reads("0\n1\n"));
}

#[test]
fn the_checker_rejects_a_caller_that_writes_over_its_callee_unread() {
    let succeeds = |between: &str, text| {
        let script = format!("get public a;invoke trusted put,public,a,1{between};put public a 2");
        is_explained(vec![call(2..3, 1, &script, text)], &[], ["2", "0"])
    };
    assert!(succeeds(";get public a", "0\n1\n") && !succeeds("", "0\n"));
}

#[test]
fn the_checker_rejects_a_repeated_key_that_acts_again_or_gets_another_result() {
    let keyed = |fate| {
        let script = "get public a;publish feed $;put public a 1".into();
        vec![timed(0..1, Seen::Call { cell: 1, script, key: Some(0), fate })]
    };
    let repeats = |restarts, fate, sent: &[&str]| {
        let first = Round { restarts, ..round(keyed(printed("0\nreply\n")), &["0"], ["1", "0"]) };
        are_explained(&[first, round(keyed(fate), sent, ["1", "0"])])
    };
    assert!(repeats(false, printed("0\nreply\n"), &[]) && repeats(true, Fate::Repeated, &[]));
    assert!(!repeats(false, Fate::Repeated, &[]));
    assert!(!repeats(false, printed("1\nreply\n"), &[]));
    assert!(!repeats(true, printed("1\nreply\n"), &["1"]));
}

#[test]
fn the_checker_rejects_a_job_that_is_lost_or_was_never_spawned() {
    let ends_with = |spawns_if: &str, b| {
        let script = format!("get public a;if {spawns_if};spawn trusted put,public,b,1");
        let parent = call(2..3, 1, &script, "0\n");
        let script = "put public b 1".into();
        let job = timed(2..9, Seen::Job { cell: 1, script, parent: 0, fate: Fate::Finished });
        is_explained(vec![parent, job], &[], ["0", b])
    };
    assert!(ends_with("0", "1") && ends_with("7", "0"));
    assert!(!ends_with("0", "0") && !ends_with("7", "1"));
}

#[test]
fn the_checker_rejects_an_object_that_outlives_its_collection() {
    let reads = |text| {
        let script = "create tmp-a;overwrite tmp-a k 1;drop tmp-a;create tmp-a";
        let read = call(2..3, 2, "get tmp-a k;drop tmp-a", text);
        is_explained(vec![call(0..1, 1, script, ""), read], &[], ["0"; 2])
    };
    assert!(reads("-\n") && !reads("1\n"));
}
