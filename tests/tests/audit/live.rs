//! Exports from a booted guest and from its storage.

use anchorite_audit::query::Query;
use anchorite_audit::record::{Event, Record};
use anchorite_auditor::export::Line;
use anchorite_auditor::story::Topic;
use anchorite_client::{Principal, Seen, Trail};
use anchorite_project::keys;
use anchorite_tests::{Project, assert_has, eventually};
use serde_json::json;

use crate::{add_principal, block_on, edited, export, lengthen, proofs, records, verify};

/// The name of each event that an export shows, besides boots.
fn events(export: &str) -> String {
    let name = |record: Record| json!(record.event).as_object()?.keys().next().cloned();
    let names =
        records(export).into_iter().flatten().filter_map(name).filter(|name| name != "boot");
    Vec::from_iter(names).join(" ")
}

#[test]
fn the_vm_and_storage_give_the_same_log_filtered_alike_across_an_upgrade() {
    let project = Project::starter();
    project.add_puppet(&["fs.write.irrev=notes", "fs.write.rev=notes", "tool.invoke=echo"]);
    add_principal(&project, "intern", "INTERNAL", &["audit"]);
    add_principal(&project, "clerk", "SCI", &["data"]);
    let booted = project.boot();
    project.call("writer", "post_note", json!({ "text": "MARKED" })).ok();
    project.call("reader", "read_record", json!({ "id": "1" })).ok();
    let first = records(&export(&project, "first.jsonl", &["--vm"])).len();

    booted.stop().ok();
    project.edit("anchorite.toml", "generation = 1", "generation = 2");
    let booted = project.boot();
    let acting = project.start_acting("writer", "put notes a 1;overwrite notes b 2");
    let id = eventually("it waits", || {
        project.json(&["approvals"])["approvals"][0]["id"].as_str().map(String::from)
    });
    project.anchorite(&["approve", &id]).ok();
    acting.finish().ok();
    project.write(
        "receipt.json",
        project.json(&["call", "echo", r#"{"text":"x"}"#, "--cell", "reader"]).to_string(),
    );
    project
        .anchorite(&["audit", "export", "--key", "clerk.key"])
        .fails(1, &["does not have the right \"audit\""]);

    let stored = export(&project, "stored.jsonl", &[]);
    let live = export(&project, "live.jsonl", &["--vm"]);
    assert_eq!(records(&stored), records(&live));
    assert!(stored.starts_with(r#"{"anchorite_audit":{"version":3,"#) && !live.contains("MARKED"));
    assert!(events(&live).ends_with("denied"));
    let against = ["live.jsonl", "--earlier", "first.jsonl", "--receipts", "receipt.json"];
    assert_has(
        &verify(&project, &against).ok(),
        &[
            "is intact",
            "complete up to",
            "with no TEE",
            "Boot 2 began",
            "The VM signed it for \"test-owner\"",
            "Admitted: 4, refused: 0, approved: 1",
            "extends the earlier export",
            "Receipts: 1.",
        ],
    );
    let proved =
        &verify(&project, &[&against[..], &["--prove", "--prove-record", "0", "--json"]].concat())
            .json()["proofs"];
    assert_eq!(proved["inclusion"].as_array().unwrap().len(), 2);
    proofs::check(proved, &stored);
    verify(&project, &["live.jsonl", "--prove-record", "9999"]).fails(2, &["no record 9999"]);

    let second_boot = records(&stored)[first].as_ref().unwrap().time;
    let time = rfc3339(second_boot);
    let from = first.to_string();
    for (filter, expected, matched) in [
        (&["--cell", "reader"][..], "cell raised effect call call", true),
        (
            &["--cell", "writer"],
            "cell effect commit call effect effect decision effect commit call",
            true,
        ),
        (&["--tool", "post_note"], "tool effect commit call tool", false),
        (&["--cell", "reader", "--tool", "echo"], "call", false),
        (&["--cell", "reader", "--until", &time], "cell raised effect call", false),
        (&["--cell", "reader", "--since", &time], "call", false),
        (&["--cell", "reader", "--from", &from], "call", false),
        (&["--since", "2999-01-01"], "", false),
    ] {
        for source in [&["--vm"][..], &[]] {
            assert_eq!(
                events(&export(&project, "part.jsonl", &[filter, source].concat())),
                expected,
                "{filter:?}"
            );
            let unproved = if matched { "admissions match. " } else { "Unproved: that effects" };
            assert_has(
                &verify(&project, &["part.jsonl"]).ok(),
                &["It is filtered", "Unproved: what", unproved],
            );
        }
    }
    export(&project, "rest.jsonl", &["--vm", "--from", &from]);
    let rest =
        verify(&project, &["rest.jsonl", "--earlier", "first.jsonl", "--prove", "--json"]).json();
    assert_eq!(rest["effects"]["admitted"], 4);
    proofs::check(&rest["proofs"], &stored);
    for (options, problem) in [
        (&["--from", "9999"][..], "no export can start at record 9999"),
        (&["--from", "9999", "--vm"], "no export can start at record 9999"),
        (&["--since", "yesterday"], "expected a date"),
        (&["--since", "1h", "--until", "2h"], "must come before"),
    ] {
        project.anchorite(&[&["audit", "export"], options].concat()).fails(2, &[problem]);
    }

    // What is above a principal's clearance leaves as leaves, which still carry a receipt.
    let low = export(&project, "low.jsonl", &["--key", "intern.key"]);
    let cleared = |record: Option<Record>| record.filter(|record| record.label == "PUBLIC");
    assert_eq!(records(&low), Vec::from_iter(records(&stored).into_iter().map(cleared)));
    let report = verify(&project, &["low.jsonl", "--receipts", "receipt.json"]).ok();
    assert_has(
        &report,
        &["\"intern\", cleared for INTERNAL", "above that clearance", "Unproved: that effects"],
    );
    let hide_calls = |line| match line {
        Line::Entry { index, leaf, record: Record { event: Event::Call { .. }, .. }, .. } => {
            Some(Line::Hidden { index, leaf })
        }
        other => Some(other),
    };
    project.write("low.jsonl", edited(&low, hide_calls));
    verify(&project, &["low.jsonl"]).fails(1, &["hidden or shown"]);
    project.write("low.jsonl", low.replace("\"intern\"", "\"owner\""));
    verify(&project, &["low.jsonl"]).fails(1, &["the last boot's key did not sign"]);

    block_on(async {
        let key = keys::read(&project.root.join("intern.key")).unwrap();
        let mut intern = Principal::connect(&project.endpoint(&booted), key).await.unwrap();
        let name = Some("x\nForged".to_owned());
        let mut odd = Vec::new();
        let query = Query { cell: name.clone(), tool: name, ..Query::default() };
        intern.export_log(query, &mut odd).await.unwrap();
        project.write("odd.jsonl", String::from_utf8(odd).unwrap());
        let report = verify(&project, &["odd.jsonl"]).ok();
        assert_has(&report, &[r#"(cell "x\nForged"; tool "x\nForged";"#]);

        let (pins, topic) =
            (project.endpoint(&booted).pins, Topic::Cell { cell: "writer".into(), call: None });
        assert!(!intern.story(&pins, &topic, false, 1 << 20).await.unwrap().events.is_empty());
        let too_long = intern.story(&pins, &topic, false, 1000).await.unwrap_err();
        assert_has(&too_long.to_string(), &["cannot write the export"]);

        let mut trail = Trail::from_index(2);
        let page = intern.follow(&mut trail).await.unwrap();
        assert_eq!(page[0].index, 2);
        assert_eq!(Vec::from_iter(page.into_iter().map(|seen| seen.record)), records(&low)[2..]);
        assert!(intern.follow(&mut trail).await.unwrap().is_empty());
        project.call("writer", "echo", json!({ "text": "x" })).ok();
        let page = intern.follow(&mut trail).await.unwrap();
        let [Seen { index, record: Some(Record { event: Event::Call { .. }, .. }), .. }] = page[..]
        else {
            panic!("{page:?}")
        };
        assert_eq!(index, records(&low).len() as u64);
    });
}

fn rfc3339(millis: u64) -> String {
    let mut date = std::process::Command::new("date");
    date.args(["--utc", &format!("--date=@{}.{:03}", millis / 1000, millis % 1000), "+%FT%T.%3NZ"]);
    anchorite_tests::Ran::of(date, b"").ok().trim().into()
}

#[test]
fn a_long_log_streams_in_pages_while_calls_and_other_readers_go_on() {
    let project = Project::starter();
    project.add_puppet(&["fs.read=notes"]);
    let booted = project.boot();
    for _ in 0..6 {
        project.act("default", &["get notes @250"; 250].join(";")).ok();
    }
    // This export's reader stops after the first byte, and it must still end where the log then did.
    let mut command = project.command(&["audit", "export", "--vm"]);
    command.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::null());
    let mut stalled = anchorite_launcher::spawn_tied(command).unwrap();
    let mut out = stalled.stdout.take().unwrap();
    let mut first = [0];
    std::io::Read::read_exact(&mut out, &mut first).unwrap();
    project.call("default", "echo", json!({ "text": "meanwhile" })).ok();

    let whole = records(&export(&project, "log.jsonl", &["--vm"]));
    assert_eq!(verify(&project, &["log.jsonl", "--json"]).json()["effects"]["admitted"], 1500);
    let pages = block_on(async {
        let owner = keys::read(&project.root.join(".anchorite/test/owner.key")).unwrap();
        let mut owner = Principal::connect(&project.endpoint(&booted), owner).await.unwrap();
        let mut trail = Trail::from_index(100);
        let mut pages = Vec::new();
        while let page @ [_, ..] = &*owner.follow(&mut trail).await.unwrap() {
            pages.push(Vec::from_iter(page.iter().map(|seen| seen.record.clone())));
        }
        pages
    });
    assert!(pages.len() > 1);
    assert_eq!(pages.concat(), whole[100..]);

    let earlier = format!("{{{}", std::io::read_to_string(out).unwrap());
    assert!(stalled.wait().unwrap().success());
    assert_eq!(records(&earlier), whole[..whole.len() - 1]);
}

#[test]
fn a_tail_is_the_same_wherever_it_starts_and_reads_no_earlier_segment() {
    let project = Project::starter();
    let booted = project.boot();
    lengthen(&project, &booted, 1100);
    booted.stop().ok();
    // Each start of the broker begins a segment.
    let booted = project.boot();
    lengthen(&project, &booted, 1100);
    let whole = records(&export(&project, "log.jsonl", &[]));
    let check = |from: usize| {
        for source in [&["--vm"][..], &[]] {
            let tail =
                export(&project, "tail.jsonl", &[&["--from", &from.to_string()], source].concat());
            assert_eq!(records(&tail), whole[from..]);
            verify(&project, &["tail.jsonl", "--earlier", "log.jsonl"]).ok();
        }
    };
    let is_boot =
        |record: &Option<Record>| matches!(record, Some(Record { event: Event::Boot { .. }, .. }));
    let boot = whole.iter().rposition(is_boot).unwrap();
    [whole.len() - 3, 1, 700, boot, boot + 1, whole.len()].into_iter().for_each(check);

    // Bookmarks that are damaged are made again.
    let broker = project.root.join(".anchorite/test/broker");
    let bookmarks = broker.join("instances/test/bookmarks");
    let mut bytes = std::fs::read(&bookmarks).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(&bookmarks, &bytes).unwrap();
    check(whole.len() - 3);
    assert_ne!(std::fs::read(&bookmarks).unwrap(), bytes);

    std::fs::remove_file(broker.join("storage/test/log/00000000000000000000")).unwrap();
    project.anchorite(&["audit", "export"]).fails(1, &["segment 0"]);
    check(whole.len() - 3);
}
