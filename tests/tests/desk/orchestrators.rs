//! Opening a cell for a job from Python and from TypeScript, as a principal with one template.

use std::fs;
use std::path::Path;
use std::process::Command;

use anchorite_tests::office::{parse, python};
use anchorite_tests::{Project, Ran, anchorite, assert_has, conda_program, repository};
use serde_json::{Value, json};

/// An option, a shell and a careless split would each make something else of this.
const AWKWARD: &str = "--untrusted $(true); a='é' \"b\"";

const TEMPLATES: &str = r#"
[templates.ticket]
clearance = "INTERNAL"
binds = ["word"]
tools = ["echo"]
otherwise = "refuse"
allow.echo.text.const = "$word"

[templates.other]
clearance = "INTERNAL"
tools = ["echo"]
"#;

#[test]
fn python_opens_a_cell_for_a_job_and_leaves_nothing() {
    opens_and_closes(|| {
        let mut python = python("tests/python/orchestrator.py");
        python.env("PYTHONPATH", repository().join("host-tools/sdk/orchestrator"));
        python
    });
}

#[test]
fn typescript_opens_a_cell_for_a_job_and_leaves_nothing() {
    opens_and_closes(|| {
        let mut node = Command::new(conda_program("nodejs", "node"));
        node.arg(repository().join("tests/node/orchestrator.ts"));
        node
    });
}

fn opens_and_closes(orchestrator: impl Fn() -> Command) {
    let (project, elsewhere) = (Project::starter(), tempfile::tempdir().unwrap());
    let (elsewhere, temporary) = (elsewhere.path(), elsewhere.path().join("tmp"));
    fs::create_dir(&temporary).unwrap();
    add_orchestrator(&project, &elsewhere.join("-key"));
    let booted = project.boot();
    fs::copy(project.root.join(".anchorite/test/pins.json"), elsewhere.join("-pins")).unwrap();

    // Does the usual job, but for the members that `changes` has.
    let run = |changes: Value, mut options: Value| {
        let mut job = json!({
            "template": "ticket", "bindings": { "word": AWKWARD }, "copy": "copy.json",
            "echoes": [{ "text": AWKWARD }, { "text": "another" }], "throws": false,
        });
        (options["key"], options["command"]) = ("-key".into(), json!(anchorite()));
        job["options"] = options;
        job.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let mut command = orchestrator();
        command.current_dir(elsewhere).env("TMPDIR", &temporary);
        let seen = parse(Ran::of(command, job.to_string().as_bytes()).ok());
        assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0, "{seen}");
        seen
    };
    let revoked = |seen: &Value| {
        assert_eq!(seen["failed"], json!([false, true]), "{seen}");
        assert!(Path::new(seen["file"].as_str().unwrap()).starts_with(&temporary));
        let copy = elsewhere.join("copy.json").display().to_string();
        project.call(&copy, "echo", json!({ "text": AWKWARD })).fails(1, &["revoked"]);
        let cells = project.json(&["cell", "list"])["cells"].take();
        cells.as_array().unwrap().iter().find(|cell| cell["id"] == seen["id"]).unwrap().clone()
    };

    let seen = run(json!({}), json!({ "url": booted.url, "pins": "-pins", "receipts": "-kept" }));
    assert_eq!(seen["error"], Value::Null);
    let cell = revoked(&seen);
    assert_eq!(cell["terms"]["name"], seen["name"]);
    assert_eq!(cell["scope"]["bindings"], json!({ "word": AWKWARD }));
    assert_eq!(cell["integrity"], "trusted");
    assert_eq!(fs::read_to_string(elsewhere.join("-kept")).unwrap().lines().count(), 2);

    let options = json!({ "project": project.root, "name": "mine", "untrusted": true });
    let seen = run(json!({ "throws": true }), options);
    assert_eq!(seen["error"], "the job failed");
    let cell = revoked(&seen);
    assert_eq!([&cell["terms"]["name"], &cell["integrity"]], ["mine", "untrusted"]);

    let here = json!({ "project": project.root });
    let [named, dashed] =
        ["mine", "--help"].map(|name| json!({ "project": project.root, "name": name }));
    for (changes, options, status, words) in [
        (json!({ "template": "other", "bindings": {} }), &here, Some(1), "orchestrator"),
        (json!({ "template": "--help" }), &named, Some(1), "no template \"--help\""),
        (json!({}), &dashed, Some(1), "\"--help\" is not a valid cell name"),
        (json!({ "bindings": {} }), &here, Some(1), "binds word"),
        (json!({ "bindings": { "word=a": "b" } }), &here, None, "not the name of a binding"),
        (json!({ "bindings": { "word": null } }), &here, None, "must be a string"),
    ] {
        let seen = run(changes, options.clone());
        assert_has(seen["error"].as_str().unwrap(), &[words]);
        assert_eq!(seen["status"].as_u64(), status, "{seen}");
    }
    assert_eq!(project.json(&["cell", "list"])["cells"].as_array().unwrap().len(), 2);

    booted.stop().ok();
    assert_eq!(run(json!({}), here)["status"], 3);
}

/// Its key is that of another project's owner.
fn add_orchestrator(project: &Project, key_file: &Path) {
    let other = Project::starter();
    fs::copy(other.root.join(".anchorite/keys/owner.key"), key_file).unwrap();
    let config = other.read("anchorite.toml");
    let key = config.lines().skip_while(|line| *line != "[principals.owner]").nth(1).unwrap();
    let rights = "clearance = \"INTERNAL\"\nmay = [\"cells:ticket\"]";
    let principal = format!("[principals.orchestrator]\n{key}\n{rights}");
    project.append("anchorite.toml", &format!("{principal}\n{TEMPLATES}"));
}
