//! Each check of `audit verify` fails on a log that is wrong in that one way.

use anchorite_audit::extract::{Auditor, Extract, Gaps};
use anchorite_audit::query::Query;
use anchorite_audit::receipt::{Receipt, ReceiptBatch, Salts};
use anchorite_audit::record::{End, Event, Record};
use anchorite_auditor::export::{Exporter, Line};
use anchorite_tests::{Project, Ran, assert_has, repository};
use anchorite_wire::attestation::{Binding, Boot, Role};
use anchorite_wire::fixed::{Digest, Hex};
use anchorite_wire::keys::Secret;
use serde_json::{Value, json};

use crate::effects::{PAYLOAD, call};
use crate::forge::{self, CELL, Forge};
use crate::{edited, verify};

/// Runs `audit verify` in a folder that has the forged logs' pins.
pub struct Verifier {
    pub project: Project,
}

impl Verifier {
    pub fn new() -> Self {
        let project = Project::starter();
        project.write("pins.json", forge::pins());
        Self { project }
    }

    pub fn verify(&self, export: &str, options: &[&str]) -> Ran {
        self.project.write("log.jsonl", export);
        verify(&self.project, &[&["log.jsonl", "--pins", "pins.json", "--json"], options].concat())
    }

    #[track_caller]
    pub fn broken(&self, export: &str, problem: &str) {
        assert_eq!(self.verify(export, &[]).fails(1, &[problem]).json()["intact"], false);
    }

    #[track_caller]
    pub fn fails(&self, export: &str, options: &[&str], check: &str, problem: &str) {
        let verdict = self.verify(export, options).fails(1, &[problem]).json();
        assert_eq!((&verdict["intact"], &verdict["failed"]), (&json!(true), &json!(check)));
    }
}

impl Forge {
    pub fn export(&mut self, query: Query) -> String {
        let mut bytes = Vec::new();
        self.export_to(query, &mut bytes);
        String::from_utf8(bytes).unwrap()
    }

    pub fn whole(&mut self) -> String {
        self.export(Query::default())
    }

    pub fn receipt(&self, record: Record) -> Receipt {
        ReceiptBatch::sign(vec![record.leaf()], &self.audit_key, Digest::default).receipt(
            0,
            record,
            Salts::default(),
        )
    }
}

#[test]
fn a_boot_must_continue_the_log_above_it_and_have_evidence_that_the_pins_accept() {
    let verifier = Verifier::new();
    let second = |change: fn(&mut Boot, &mut Binding)| {
        let mut forge = Forge::new();
        forge.boot(change);
        forge.whole()
    };
    verifier.verify(&second(|_, _| ()), &[]).ok();
    verifier.broken(&second(|boot, _| boot.root.0[0] ^= 1), "on another log");
    verifier.broken(&second(|boot, _| boot.epoch = 1), "on another log");
    verifier
        .broken(&second(|_, binding| binding.role = Role::Server), "another instance or purpose");
    verifier
        .broken(&second(|_, binding| binding.instance = "other".into()), "another key or instance");
    let renamed = |boot: &mut Boot, binding: &mut Binding| {
        (boot.instance, binding.instance) = ("x".into(), "x".into())
    };
    verifier.broken(&second(renamed), "another instance or purpose");
    verifier.broken(&Forge::empty().follow("cell").whole(), "comes before any boot record");

    // Pins for hardware, with the same broker.
    let registers = ["mrtd", "mrtd_two_pass", "rtmr1", "rtmr2", "authenticode"];
    let tdx = Value::from_iter(registers.map(|name| (name, "0".repeat(96))));
    let release = json!({ "digest": format!("sha256:{PAYLOAD}"), "expect": { "tdx": tdx } });
    let broker = forge::broker().public();
    let pins = json!({ "version": 1, "tee": "tdx", "broker": broker, "releases": [release] });
    verifier.project.write("pins.json", pins.to_string());
    let verdict =
        verifier.verify(&Forge::new().whole(), &[]).fails(1, &["do not accept boot 1"]).json();
    assert_eq!(
        [&verdict["intact"], &verdict["hardware"], &verdict["failed"]],
        [&json!(true), &json!(false), &json!("evidence")]
    );
}

#[test]
fn whoever_holds_an_export_cannot_hide_show_or_drop_anything() {
    let verifier = Verifier::new();
    let mut forge = Forge::new();
    forge.calls(1..4);
    forge.boot(|_, _| ());
    forge.calls(4..7);
    let echo = Query { tool: Some("echo".into()), from: 3, leaves: true, ..Query::default() };
    let whole = forge.whole();
    let filtered = forge.export(echo.clone());
    let verified = verifier.verify(&filtered, &[]).json();
    assert_eq!([&verified["records"], &verified["shown"], &verified["calls"]], [15, 3, 2]);

    let hide = |export: &str| {
        edited(export, |line| match line {
            Line::Entry { index: 14, leaf, .. } => Some(Line::Hidden { index: 14, leaf }),
            other => Some(other),
        })
    };
    verifier.broken(&hide(&whole), "hidden or shown after the export was signed");
    let as_version_1 = |export: &str| export.replacen("\"version\":3", "\"version\":1", 1);
    verifier.broken(&as_version_1(&hide(&whole)), "record 14 was hidden");
    verifier.broken(&as_version_1(&whole), "version 1 has no such line");
    verifier.broken(&hide(&filtered), "hidden or shown after the export was signed");
    let shown = filtered.lines().map(|line| {
        let entry = || whole.lines().find(|line| line.contains("{\"index\":13,")).unwrap();
        if line.contains("{\"index\":13,") { entry() } else { line }
    });
    verifier.broken(&Vec::from_iter(shown).join("\n"), "hidden or shown");

    let change = |change: fn(&mut Line)| {
        edited(&filtered, |mut line| {
            change(&mut line);
            Some(line)
        })
    };
    let close = |line: &mut Line| {
        if let Line::Close(extract) = line {
            extract.statement.query.tool = None;
        }
    };
    verifier.broken(&change(close), "the pinned broker did not sign the closing line");
    let leaf = |line: &mut Line| {
        if let Line::Hidden { index: 13, leaf } = line {
            leaf.0[0] ^= 1;
        }
    };
    verifier.broken(&change(leaf), "was rewritten");
    let edge = |line: &mut Line| {
        if let Line::Start { edge, .. } = line {
            edge[0].0[0] ^= 1;
        }
    };
    verifier.broken(&change(edge), "was rewritten");
    let policy = |line: &mut Line| {
        if let Line::Start { boot: Record { event: Event::Boot { policy, .. }, .. }, .. } = line {
            policy.0[0] ^= 1;
        }
    };
    verifier.broken(&change(policy), "hidden or shown");
    verifier.broken(
        &filtered.replacen("{\"size\":3,", "{\"size\":4,", 1),
        "cannot stand for the start",
    );

    let no_boot = |line: &mut Line| {
        if let Line::Start { boot, .. } = line {
            boot.event = forge::cell(CELL, "agent");
        }
    };
    verifier.broken(&change(no_boot), "another kind of record");

    let moved = |from_end: usize, to: usize| {
        let mut lines = Vec::from_iter(whole.lines());
        let line = lines.remove(lines.len() - from_end);
        lines.insert(to, line);
        lines.join("\n")
    };
    verifier.broken(&moved(2, 1), "a checkpoint comes before any boot record");
    verifier.broken(&moved(2, 16), "the checkpoint covers 15 records, and 14 stand above it");
    let [ours, theirs] = ["get", "put"].map(|script| Forge::new().follow(script).whole());
    let closed_by_theirs =
        ours.replace(ours.lines().last().unwrap(), theirs.lines().last().unwrap());
    verifier.broken(&closed_by_theirs, "closing line is for another log");

    // A later start, under the genuine closing line.
    let later = forge.export(Query { from: 12, ..echo });
    let spliced = later.lines().take(later.lines().count() - 1).chain(filtered.lines().last());
    verifier.broken(&Vec::from_iter(spliced).join("\n"), "hidden or shown");
    verifier.broken(&whole.replacen("\"version\":3", "\"version\":4", 1), "up to version 3, not 4");
    verifier.broken(&whole.replacen("\"version\":3", "\"version\":2", 1), "version 2 has no such");
    verifier
        .broken(&format!("{}\n{whole}", whole.lines().next().unwrap()), "opening line is repeated");
    verifier.broken(whole.split_once('\n').unwrap().1, "opening line is missing");
    verifier.broken(&"x".repeat(5 << 20), "over the limit");
}

#[test]
fn not_even_its_signer_can_hide_a_record_that_no_filter_or_clearance_explains() {
    let verifier = Verifier::new();
    let mut forge = Forge::new();
    forge.calls(1..52);
    // With the calls of one tool gone, the rest still match one to one.
    let nonce = Some(Digest::default());
    let all = forge.export(Query { nonce, ..Query::default() });
    let mut gaps = Gaps::default();
    let hidden = edited(&all, |line| match line {
        Line::Entry { index, leaf, record, form } => {
            let hide = json!(record).to_string().contains("read_record");
            gaps.note(index, hide);
            Some(if hide {
                Line::Hidden { index, leaf }
            } else {
                Line::Entry { index, leaf, record, form }
            })
        }
        other => Some(other),
    });
    let signed = |by_vm: bool, withheld| {
        edited(&hidden, |line| {
            let Line::Close(signed) = line else { return Some(line) };
            let principal = by_vm.then(|| Auditor { name: "a".into(), clearance: "PUBLIC".into() });
            let extract = Extract { principal, withheld, gaps: gaps.digest, ..signed.statement };
            let key = if by_vm { &forge.audit_key } else { &forge::broker() };
            Some(Line::Close(key.sign(extract).into()))
        })
    };
    verifier.broken(&signed(false, 0), "hides 34 records that no filter or clearance explains");
    verifier.broken(&signed(false, 34), "the broker has no clearance");
    verifier.broken(&signed(true, 33), "hides 1 records that no filter");
    verifier.broken(&signed(true, 35), "withhold 35 records, and hides 34");
    assert_has(&verifier.verify(&signed(true, 34), &[]).ok(), &[r#""filtered":true"#]);
}

#[test]
fn a_partial_export_says_so_first_and_is_never_called_complete() {
    let verifier = Verifier::new();
    let mut forge = Forge::new();
    forge.log(forge::cell(Hex([4; 8]), "other"));
    forge.calls(1..4);
    let mut report = |query| {
        verifier.project.write("log.jsonl", forge.export(query));
        verify(&verifier.project, &["log.jsonl", "--pins", "pins.json"]).ok()
    };
    for query in [
        Query { cell: Some("agent".into()), ..Query::default() },
        Query { tool: Some("echo".into()), ..Query::default() },
        Query { until: Some(1), ..Query::default() },
        Query { from: 1, ..Query::default() },
    ] {
        let report = report(query);
        assert!(report.starts_with("This export is partial."), "{report}");
        assert!(!report.contains("complete") && !report.contains("\nEffects and"), "{report}");
    }
    // This filter leaves nothing out.
    assert!(report(Query { since: Some(1), ..Query::default() }).starts_with("The log of"));
}

#[test]
fn an_export_must_extend_the_earlier_one_and_answer_the_challenge() {
    let verifier = Verifier::new();
    let mut forge = Forge::new().follow("put wait");
    let (earlier, option) = (forge.whole(), ["--earlier", "earlier.jsonl"]);
    verifier.project.write("earlier.jsonl", &earlier);
    let mut forge = forge.follow("approve pay answered commit end");
    let from = |from| Query { from, ..Query::default() };
    verifier.verify(&earlier, &option).ok();
    verifier.verify(&forge.whole(), &option).ok();
    // Matching goes on from where the earlier export ends, and without that export is unproved.
    assert_eq!(verifier.verify(&forge.export(from(4)), &option).json()["effects"]["admitted"], 2);
    assert_has(&verifier.verify(&forge.export(from(4)), &[]).ok(), &[r#""effects":null"#]);
    verifier.fails(
        &Forge::new().follow("put wait pay").export(from(4)),
        &option,
        "effects",
        "not approved",
    );

    verifier.fails(&forge.export(from(5)), &option, "earlier", "--from 4");
    verifier.fails(&Forge::new().follow("put").whole(), &option, "earlier", "rewound");
    for query in [from(0), from(4)] {
        verifier.fails(
            &Forge::new().follow("put get fail").export(query),
            &option,
            "earlier",
            "forked",
        );
    }
    let mut other = Vec::new();
    let exporter = Exporter::new(&mut other, "other", Secret(PAYLOAD)).unwrap();
    exporter.finish(&forge::broker(), 0).unwrap();
    verifier.project.write("earlier.jsonl", other);
    verifier.fails(&forge.whole(), &option, "earlier", "is of the instance");
    verifier.project.write("earlier.jsonl", earlier.replace("waiting", "staged"));
    verifier.verify(&forge.whole(), &option).fails(1, &["earlier.jsonl", "was changed"]);

    let [challenge, other] =
        ["a", "b"].map(|file| verifier.project.anchorite(&["audit", "challenge", file]).ok());
    let nonce = Some(challenge.parse::<anchorite_airgap::Challenge>().unwrap().0);
    let answer = forge.export(Query { nonce, ..Query::default() });
    verifier.verify(&answer, &["--challenge", &challenge]).ok();
    verifier.fails(&answer, &["--challenge", &other], "challenge", "replayed");
    verifier.fails(&forge.whole(), &["--challenge", &challenge], "challenge", "replayed");
}

#[test]
fn every_receipt_must_be_in_the_log() {
    let verifier = Verifier::new();
    let mut forge = Forge::new();
    let option = ["--receipts", "receipts"];
    let before = forge.whole();
    forge.time += 10;
    let record = forge.log(call(CELL, 1, None, End::Succeeded));
    let receipt = forge.receipt(record.clone());
    let export = forge.whole();
    let line = serde_json::to_string(&receipt).unwrap();
    let printed = json!({ "result": "x", "receipt": receipt });
    verifier.project.write("receipts", format!("\u{feff}{line}\r\n\r\n{}\n{printed}", &line[..99]));
    let ran = verifier.verify(&export, &option);
    assert_has(&ran.err, &["line 3", "stops short"]);
    assert_eq!(ran.json()["receipts"], 2);
    let hidden =
        forge.export(Query { tool: Some("echo".into()), leaves: true, ..Query::default() });
    verifier.verify(&hidden, &option).ok();

    verifier.fails(&before, &option, "receipts", "export again");
    let mut fork = Forge::new();
    fork.time += 1000;
    verifier.fails(&fork.follow("fail").whole(), &option, "receipts", "has dropped calls");
    forge.audit_key = forge::broker();
    verifier.project.write("receipts", json!(forge.receipt(record)).to_string());
    verifier.fails(&export, &option, "receipts", "lacks 1 of the 1");
    verifier.project.write("receipts", line.replace("\"fuel\":1", "\"fuel\":2"));
    verifier.verify(&export, &option).fails(1, &["line 1", "did not sign"]);
    verifier.project.write("receipts", line.replace("\"version\":1", "\"version\":2"));
    verifier.verify(&export, &option).fails(1, &["later release"]);
    verifier.project.write("receipts", format!("{printed:#}"));
    verifier.verify(&export, &option).fails(2, &["one receipt to a line"]);
}

#[test]
fn a_stored_export_of_version_1_opens_and_nothing_in_it_can_be_hidden_or_dropped() {
    let stored = |name| std::fs::read_to_string(repository().join("tests/stored/1").join(name));
    let verifier = Verifier::new();
    verifier.project.write("pins.json", stored("pins.json").unwrap());
    let export = stored("log.jsonl").unwrap();
    assert_eq!(verifier.verify(&export, &[]).json()["records"], 15);

    let hidden = edited(&export, |line| match line {
        Line::Entry { index: 14, leaf, .. } => Some(Line::Hidden { index: 14, leaf }),
        other => Some(other),
    });
    verifier.broken(&hidden, "record 14 was hidden");
    verifier.broken(
        &hidden.replacen("\"version\":1", "\"version\":2", 1),
        "version 2 has no such line",
    );
    let shortened = edited(&export, |mut line| {
        if let Line::End(end) = &mut line {
            end.statement.size -= 1;
        }
        Some(line)
    });
    verifier.broken(&shortened, "the pinned broker did not sign the closing line");
}

#[test]
fn a_stored_export_of_version_2_opens() {
    let stored = repository().join("tests/stored/cells");
    let [export, pins] =
        ["filtered.jsonl", "pins.json"].map(|name| stored.join(name).display().to_string());
    let report = verify(&Project::starter(), &[&export, "--pins", &pins]).ok();
    assert_has(&report, &[r#"partial. It is filtered (cell "nurses")"#, "The VM signed it"]);
}

#[test]
fn stored_frames_that_carry_an_export_of_version_2_open() {
    let stored = repository().join("tests/stored/frames");
    let project = Project::starter();
    for name in ["000000.png", "000001.png", "000002.png", "auditor.json", "pins.json"] {
        project.write(name, std::fs::read(stored.join(name)).unwrap());
    }
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o600);
    std::fs::set_permissions(project.root.join("auditor.json"), private).unwrap();
    let scan = |pictures: &[&str], out| {
        let against =
            ["audit", "scan", "--key", "auditor.json", "--pins", "pins.json", "--out", out];
        assert_eq!(project.json(&[&against, pictures].concat())["shown"], 5);
        project.read(out)
    };
    let export = scan(&["000000.png", "000001.png", "000002.png"], "log.jsonl");
    assert_has(&export, &[r#"{"anchorite_audit":{"version":2,"#]);
    // Such an export can still be sent on.
    project.anchorite(&["audit", "qr", "log.jsonl", "--out", "again"]).ok();
    assert_eq!(scan(&["again"], "again.jsonl"), export);
}
