//! `tool try` makes the checks that a VM makes, and leaves no trace.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt as _;
use std::{env, fs};

use anchorite_tests::{Project, Ran, assert_has};
use serde_json::{Value, json};

use super::{SOURCE, project_with_a_script, saying};

fn act(project: &Project, script: &str) -> Ran {
    let arguments = json!({ "script": script }).to_string();
    project.anchorite(&["tool", "try", "puppet", &arguments, "--json"])
}

fn outcomes(tried: &Value) -> Vec<String> {
    let line = |it: &Value| format!("{} {}", it["effect"], it["outcome"]).replace('"', "");
    tried["effects"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn it_reads_the_seeds_through_the_gate_and_keeps_nothing() {
    let project = Project::starter();
    project.add_puppet(&["fs.read=records,notes", "fs.write.rev=notes", "tool.invoke=puppet"]);
    // It needs no key.
    fs::remove_dir_all(project.root.join(".anchorite")).unwrap();

    let read = project.anchorite(&["tool", "try", "read_record", r#"{"id": "1"}"#]);
    assert_has(&read.err, &["store_get records \"1\": gave", " fuel, and ", "CONFIDENTIAL"]);
    assert_has(&read.ok(), &["record 1"]);

    let tried = act(&project, "get notes a;invoke puppet get,notes,b;put notes a one;get notes a");
    let tried = tried.fails(0, &["one"]).json();
    let expected = [
        "store_get missing",
        "tool_invoke done",
        "store_get missing",
        "store_put done",
        "store_get done",
    ];
    assert_eq!(outcomes(&tried), expected);
    assert!(tried["runs"][1]["fuel"].as_u64() > tried["runs"][0]["fuel"].as_u64(), "{tried}");
    assert_eq!(outcomes(&act(&project, "get notes a").json()), ["store_get missing"]);
    assert!(!project.root.join(".anchorite").exists());

    let leak = act(&project, "get records 1;put notes a $").fails(1, &["may not write"]).json();
    assert_eq!(outcomes(&leak), ["store_get done", "store_put refused"]);
    act(&project, "put records a b").fails(1, &["does not declare"]);
    project.anchorite(&["tool", "try", "read_record", r#"{"id": 1}"#]).fails(1, &["do not fit"]);
    project.anchorite(&["tool", "try", "read_record", "{"]).fails(2, &["not JSON"]);
    project.anchorite(&["tool", "try", "nothing"]).fails(2, &["it has echo, "]);

    // A manifest counts as it is now, though it has not been signed.
    project.edit("tools/puppet.toml", "fuel = 200000000", "fuel = 100000");
    act(&project, "loop").fails(1, &["ran out of fuel"]);
    project.edit(
        "tools/puppet.toml",
        "description",
        "output_schema = '{\"type\": \"object\"}'\ndescription",
    );
    act(&project, "say 1").fails(1, &["does not fit its output schema"]);
}

#[test]
fn a_request_is_shown_and_not_sent() {
    let (project, server) = (Project::starter(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = server.local_addr().unwrap().port();
    project.append(
        "anchorite.toml",
        &format!(
            "[destinations.news]\ncapability = \"publish\"\nurl = \"https://localhost:{port}/post\"\n\
             accepts = \"PUBLIC\"\nreturns = \"PUBLIC\""
        ),
    );
    project.add_puppet(&["publish=news"]);
    let tried = act(&project, "publish news hello").fails(0, &["sends nothing"]).json();
    assert_eq!(outcomes(&tried), ["sink_publish not_sent"]);
    assert_eq!(tried["effects"][0]["needs_approval"], true);
    assert_has(tried["effects"][0]["request"].as_str().unwrap(), &["hello"]);
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err());
}

#[test]
fn it_tries_the_source_as_it_is_now_and_shows_its_prints() {
    let project = project_with_a_script("first");
    let layer = || fs::read(project.root.join("tools/hello.wasm")).unwrap();
    let added = layer();
    let tried = project.anchorite(&["tool", "try", "hello"]);
    assert!(tried.err.starts_with("about to speak\n"), "{tried:#?}");
    assert_eq!(tried.ok(), "first\n");

    project.write("tools/word.ts", saying("second"));
    let tried = project.anchorite(&["tool", "try", "hello"]).fails(0, &["as it is now"]);
    assert_eq!(tried.out, "second\n");
    project.write("tools/word.ts", "export const word = ;");
    project.anchorite(&["tool", "try", "hello"]).fails(2, &["word.ts:1"]);
    assert!(layer() == added);
}

#[test]
fn an_edit_during_tool_add_does_not_pass_for_what_was_built() {
    let project = project_with_a_script("first");
    // This Node.js edits the source, and the file that it imports, as soon as it has bundled them.
    let folder = tempfile::tempdir().unwrap();
    let node = folder.path().join("node");
    let script = "#!/bin/sh\nexport PATH=\"${PATH#*:}\"\n\
                  node \"$@\" && sed -i \"$(cat \"$0.sed\")\" \"$2\" \"${2%/*}/word.ts\"\n";
    fs::write(&node, script).unwrap();
    fs::set_permissions(&node, fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", folder.path().display(), env::var("PATH").unwrap());
    let project = project.with_variable("PATH", path);
    let add_and_try = |edit: &str| {
        fs::write(node.with_extension("sed"), edit).unwrap();
        project.anchorite(&["tool", "add", "hello", SOURCE, "--replace"]).ok();
        project.anchorite(&["tool", "try", "hello"])
    };
    add_and_try("s/about/ready/").fails(0, &["ready to speak"]);
    assert_eq!(add_and_try("s/first/second/").ok(), "second\n");
}
