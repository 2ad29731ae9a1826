//! Shows that the model check can fail: each mutant breaks one check in a copy of the gate's source, and the
//! model check must then find the property that it guards.

use std::fs;
use std::path::Path;
use std::process::Command;

use anchorite_tests::{Ran, repository};

const GATE: &str = "guest/dispatch/src/gate";
/// The tests of the dispatch crate that run the model check of one call, and of two at once.
const ONE_CALL: &str = "the_gate_holds_on_every_trace";
const TWO_CALLS: &str = "two_interleaved_calls";
/// The one of subjects, grants and integrity.
const JOBS: &str = "subjects_stay_apart";

struct Mutant {
    file: &'static str,
    original: &'static str,
    mutated: &'static str,
    test: &'static str,
    /// Part of what the test must say.
    finding: &'static str,
}

const MUTANTS: &[Mutant] = &[
    Mutant {
        file: "effects.rs",
        original: "self.log_effect(id, &effect, approved, verdict);",
        mutated: "",
        test: ONE_CALL,
        finding: "an effect was carried out and not logged",
    },
    Mutant {
        file: "objects.rs",
        original: "self.change_store(Some(id), charge.into_iter().chain([change]).collect());",
        mutated: "",
        test: ONE_CALL,
        finding: "the state is not what the logged effects make it",
    },
    Mutant {
        file: "effects.rs",
        original: "self.check_declared(id, effect)?;",
        mutated: "if self.calls[&id].chain.len() > 1 { self.check_declared(id, effect)?; }",
        test: ONE_CALL,
        finding: "an undeclared effect was admitted",
    },
    Mutant {
        file: "flow.rs",
        original: "!cell.clearance.dominates(label)",
        mutated: "false",
        test: ONE_CALL,
        finding: "a cell learned what it is not cleared for",
    },
    Mutant {
        file: "objects.rs",
        original: "(_, true) => self.stage(id, effect),",
        mutated: "(_, true) => { self.stage(id, effect); return Ok(Answer::Done(vec![1])); }",
        test: ONE_CALL,
        finding: "a cell learned what it is not cleared for",
    },
    Mutant {
        file: "mod.rs",
        original: "self.out.push(Entry::Change(change));",
        mutated: "",
        test: ONE_CALL,
        finding: "a new boot would not come to the same state",
    },
    Mutant {
        file: "approvals.rs",
        original: "let checked = self.check_approved(&pending).and(ready);",
        mutated: "let checked = self.check_effect(id, &pending.effect).and(ready);",
        test: ONE_CALL,
        finding: "an irreversible effect went ahead unapproved",
    },
    Mutant {
        file: "flow.rs",
        original: "!cell.label.dominates(label);",
        mutated: "false;",
        test: ONE_CALL,
        finding: "data flowed down",
    },
    Mutant {
        file: "commit.rs",
        original: "self.check_write(id, collection, area.label_of(key))?;",
        mutated: "",
        test: ONE_CALL,
        finding: "data flowed down",
    },
    Mutant {
        file: "isolation.rs",
        original: "Some(stale) => Err(self.conflict(id, &stale.changed)),",
        mutated: "Some(_) => Ok(()),",
        test: TWO_CALLS,
        finding: "neither order",
    },
    Mutant {
        file: "isolation.rs",
        original: "Some(replaced) => replaced.view(contents, stale.moment),",
        mutated: "Some(_) => Some(AreaView::latest(contents)),",
        test: TWO_CALLS,
        finding: "neither order",
    },
    Mutant {
        file: "reads.rs",
        original: "StorePart::Objects(span.range())",
        mutated: "StorePart::Keys(span.range())",
        test: TWO_CALLS,
        finding: "neither order",
    },
    Mutant {
        file: "turns.rs",
        original: "if self.rivals(root).next().is_none() {",
        mutated: "if true {",
        test: TWO_CALLS,
        finding: "neither order",
    },
    Mutant {
        file: "reruns.rs",
        original: "|| !call.lasting.is_empty()",
        mutated: "",
        test: TWO_CALLS,
        finding: "had acted was run again",
    },
    Mutant {
        file: "subjects.rs",
        original: "_ => area.label_of(&effect.key),",
        mutated: "_ => area.label.with(About::Nobody),",
        test: JOBS,
        finding: "written where others can read it",
    },
    Mutant {
        file: "subjects.rs",
        original: "[Self::of_key(id), ",
        mutated: "[Self { from: id.into(), before: Some([id, \"/\"].concat()) }, ",
        test: JOBS,
        finding: "a cell learned of another customer",
    },
    Mutant {
        file: "commit.rs",
        original: "self.check_write(id, collection, area.label_of(key))?;",
        mutated: "self.check_write(id, collection, area.label)?;",
        test: JOBS,
        finding: "written where others can read it",
    },
    Mutant {
        file: "subjects.rs",
        original: "None if call.standing.is_pinned =>",
        mutated: "None if call.effects > 0 =>",
        test: JOBS,
        finding: "not pinned to them",
    },
    Mutant {
        file: "flow.rs",
        original: "if lost_trust {",
        mutated: "if false {",
        test: JOBS,
        finding: "untrusted",
    },
    Mutant {
        file: "permission.rs",
        original: "cell.why_untrusted().map(Wait::because).map_or(Ok(()), Err)",
        mutated: "Ok(())",
        test: JOBS,
        finding: "untrusted text could aim an effect",
    },
    Mutant {
        file: "plans.rs",
        original: "= cell.why_untrusted()",
        mutated: "= None",
        test: JOBS,
        finding: "made a plan",
    },
    Mutant {
        file: "permission.rs",
        original: "self.rules.guards_trust(op.capability(), target)",
        mutated: "false",
        test: JOBS,
        finding: "wrote to a trusted collection",
    },
];

#[test]
fn each_mutant_names_one_place_in_the_gate() {
    for Mutant { file, original, .. } in MUTANTS {
        let source = fs::read_to_string(repository().join(GATE).join(file)).unwrap();
        assert_eq!(source.matches(original).count(), 1, "{file}: {original}");
    }
}

#[test]
#[ignore = "slow"]
fn slow_the_model_check_catches_every_mutant() {
    let copy = tempfile::tempdir().unwrap();
    copy_repository(copy.path());
    let mut survivors = Vec::new();
    for Mutant { file, original, mutated, test, finding } in MUTANTS {
        let path = copy.path().join(GATE).join(file);
        let source = fs::read_to_string(&path).unwrap();
        fs::write(&path, source.replace(original, mutated)).unwrap();
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["test", "--locked", "--package", "anchorite-dispatch", "--lib", test]);
        cargo.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("mutants"));
        let ran = cargo.current_dir(copy.path()).output().unwrap();
        let report = String::from_utf8_lossy(&ran.stdout);
        if !report.contains(finding) {
            let errors = String::from_utf8_lossy(&ran.stderr);
            survivors.push(format!("{file}: {original}\n{report}{errors}"));
        }
        fs::write(&path, source).unwrap();
    }
    assert!(survivors.is_empty(), "{}", survivors.join("\n"));
}

fn copy_repository(folder: &Path) {
    let mut list = Command::new("git");
    list.args(["ls-files", "--cached", "--others", "--exclude-standard"]).current_dir(repository());
    for file in Ran::of(list, b"").ok().lines() {
        let copy = folder.join(file);
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(repository().join(file), copy).unwrap();
    }
}
