//! What `tool add` does to a project as the functions of a source file come and go.

use std::fs;

use anchorite_project::{bases, tools};
use anchorite_tests::Project;
use serde_json::{Value, json};

const ADD: [&str; 6] = ["tool", "add", "q", "q.sql", "--allow", "fs.read=records"];

#[test]
fn the_tools_follow_the_files_functions_and_keep_their_authors_edits() {
    let project = Project::starter();
    assert_eq!(add(&project, &["one"], &[])["tool"], "q");
    project.anchorite(&ADD).fails(2, &["already a tool q", "--replace"]);

    project.edit("tools/q.toml", "description =", "clearance = \"CONFIDENTIAL\"\ndescription =");
    let added = add(&project, &["one", "two"], &["--replace"]);
    assert_eq!((names(&added), &added["removed"]), (vec!["q_one", "q_two"], &json!(["q"])));
    project.edit("tools/q_one.toml", "Gives one.", "My own words.");
    project.write("q.sql", project.read("q.sql").replace("Gives", "Returns"));
    let added = project.json(&[&ADD[..4], &["--replace"]].concat());
    assert_eq!(added["tools"][0]["kept"], json!(["description"]));
    let manifest = |name| tools::read_manifest(&project.root, name).unwrap();
    assert_eq!(manifest("q_one").description, "My own words.");
    assert_eq!(manifest("q_two").description, "Returns two.");
    assert_eq!(manifest("q_one").clearance.as_deref(), Some("CONFIDENTIAL"));
    assert_eq!(manifest("q_two").clearance, None);

    add(&project, &["two", "three"], &["--replace"]);
    assert_eq!(manifest("q_one").description, "My own words.");
    fs::remove_file(project.root.join("tools/q_two.toml")).unwrap();
    add(&project, &["two", "three"], &["--replace"]);
    let checked = project.json(&["tool", "check"]);
    assert_eq!(names(&checked), ["echo", "post_note", "q_three", "q_two", "read_record"]);

    // A tool that its author has taken off the list stays off it.
    project.edit("anchorite.toml", r#", "q_three""#, "");
    project.edit("q.sql", "Gives", "Returns");
    project.anchorite(&["tool", "try", "q_three"]).fails(2, &["has no tool q_three"]);
    let added = add(&project, &["two", "three"], &["--replace"]);
    assert_eq!([0, 1].map(|at| added["tools"][at]["listed"] == true), [true, false]);
    assert!(!project.read("anchorite.toml").contains("q_three"));
}

#[test]
fn nothing_is_written_unless_every_function_can_be_added() {
    let project = Project::starter();
    let before = project.read("anchorite.toml");
    project.write("q.sql", queries(&["record", "other"]));
    let over_another = ["tool", "add", "read", "q.sql", "--allow", "fs.read=records", "--replace"];
    project.anchorite(&over_another).fails(2, &["already a tool read_record, from another file"]);
    project
        .anchorite(&[&ADD[..], &["--description", "Both."]].concat())
        .fails(2, &["for one tool"]);
    // With one function less, it would take the place of the module that has this name.
    project
        .anchorite(&["tool", "add", "echo", "q.sql", "--allow", "fs.read=records"])
        .fails(2, &["already a tool echo"]);
    project.anchorite(&[&ADD[..], &["--allow", "publish=nowhere"]].concat()).fails(1, &["nowhere"]);
    assert_eq!(project.read("anchorite.toml"), before);
    assert!(
        !project.root.join(bases::FOLDER).exists()
            && !project.root.join("tools/q_other.toml").exists()
    );
}

#[test]
fn the_image_needs_the_shared_files_as_they_were_signed_and_not_the_source() {
    let project = Project::starter();
    add(&project, &["one"], &[]);
    let signature = project.read("tools/q.sig");
    project.write("q.sql", format!("\u{feff}{}", queries(&["one"]).replace('\n', "\r\n")));
    project.anchorite(&[&ADD[..], &["--replace"]].concat()).ok();
    assert_eq!(project.read("tools/q.sig"), signature);
    fs::remove_file(project.root.join("q.sql")).unwrap();
    project.anchorite(&["build"]).ok();

    let shared = || {
        Vec::from_iter(
            fs::read_dir(project.root.join(bases::FOLDER)).unwrap().map(|it| it.unwrap().path()),
        )
    };
    let engine = &shared()[0];
    let whole = fs::read(engine).unwrap();
    fs::write(engine, &whole[1..]).unwrap();
    project.anchorite(&["build"]).fails(2, &["has changed", "restore it"]);
    fs::remove_file(engine).unwrap();
    project.anchorite(&["build"]).fails(2, &["tools/_shared/", "restore it"]);

    // Adding it again mends that, and the engine goes with the last tool that lies on it.
    add(&project, &["one"], &["--replace"]);
    project.anchorite(&["build"]).ok();
    project.anchorite(&["tool", "add", "q", "tools/echo.wasm", "--replace"]).ok();
    assert!(shared().is_empty());
}

fn queries(names: &[&str]) -> String {
    names.iter().map(|name| format!("-- name: {name}\n-- Gives {name}.\nSELECT 1;\n\n")).collect()
}

fn add(project: &Project, functions: &[&str], options: &[&str]) -> Value {
    project.write("q.sql", queries(functions));
    project.json(&[&ADD, options].concat())
}

fn names(report: &Value) -> Vec<&str> {
    report["tools"].as_array().unwrap().iter().map(|it| it["tool"].as_str().unwrap()).collect()
}
