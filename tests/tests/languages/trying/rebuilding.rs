//! `reproduce` says of each tool and engine whether its source gives it.

use std::fs;

use anchorite_project::{bases, tools};
use anchorite_tests::{Project, Ran};
use anchorite_wire::fixed::hash;
use anchorite_wire::layer::Layer;
use serde_json::Value;

use super::{SOURCE, project_with_a_script, saying};

/// Tools are compared first. Where they all agree, this stops at the guest, with status 3.
fn reproduce(project: &Project) -> Ran {
    let digest = format!("sha256:{}", hash(&[]));
    let mut command = project.command(&["reproduce", "--json", "--digest", &digest]);
    let output = command.env("CARGO", "/nonexistent").output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Ran { status: output.status.code(), out, err }
}

fn hello(ran: &Ran) -> Value {
    ran.json()["tools"].as_array().unwrap().iter().find(|it| it["tool"] == "hello").unwrap().clone()
}

/// Changes the tool's top layer, and signs that.
fn alter(project: &Project, change: impl FnOnce(&mut Layer)) {
    let path = tools::path(&project.root, "hello", "wasm");
    let mut layer = Layer::decode(&fs::read(&path).unwrap()).unwrap().unwrap();
    change(&mut layer);
    fs::write(path, layer.encode()).unwrap();
    project.anchorite(&["tool", "sign", "hello"]).ok();
}

#[test]
fn the_tools_of_another_release_are_not_rebuilt_and_do_not_stop_it() {
    let project = project_with_a_script("word");
    let ours = format!("\"anchorite\":\"{}\"", env!("CARGO_PKG_VERSION"));
    alter(&project, |layer| {
        layer.origin = layer.origin.replace(&ours, r#""anchorite":"0.0.1\nbeta""#)
    });
    let ran = reproduce(&project).fails(3, &["guest: compiling", "Anchorite 0.0.1 beta made it"]);
    assert!(!ran.err.contains("afresh"), "{ran:#?}");
}

#[test]
#[ignore = "slow"]
fn slow_a_tool_or_an_engine_that_its_source_does_not_give_is_named() {
    let project = project_with_a_script("word");
    reproduce(&project).fails(
        3,
        &["afresh", "hello: rebuilt, and the same; its javascript engine: rebuilt, and the same"],
    );

    // The layer claims a source that gives another.
    let honest = fs::read(tools::path(&project.root, "hello", "wasm")).unwrap();
    project.write("tools/word.ts", saying("other"));
    project.anchorite(&["tool", "add", "hello", SOURCE, "--replace"]).ok();
    project.write("tools/word.ts", saying("word"));
    alter(&project, |layer| layer.origin = Layer::decode(&honest).unwrap().unwrap().origin);
    let ran = reproduce(&project).fails(1, &["its source does not give tools/hello.wasm"]);
    assert_eq!(
        (&ran.json()["differs"], &hello(&ran)["engine"]["result"]),
        (&"tool".into(), &"same".into())
    );

    // With no source in the project, the engine is still compared. This one has a section more.
    fs::remove_file(project.root.join(SOURCE)).unwrap();
    let top = fs::read(tools::path(&project.root, "hello", "wasm")).unwrap();
    let shared = bases::read(&project.root, [&*top]).unwrap();
    let mut below = Vec::new();
    let mut file = &shared[&Layer::decode(&top).unwrap().unwrap().base];
    while let Some(layer) = Layer::decode(file).unwrap() {
        file = &shared[&layer.base];
        below.push(layer);
    }
    let mut file = [file, &b"\0\x02\x01x"[..]].concat();
    for layer in below.into_iter().rev() {
        bases::write(&project.root, &[(hash(&[&file]), file.clone().into())].into()).unwrap();
        file = Layer { base: hash(&[&file]), ..layer }.encode();
    }
    bases::write(&project.root, &[(hash(&[&file]), file.clone().into())].into()).unwrap();
    alter(&project, |layer| layer.base = hash(&[&file]));
    let ran = reproduce(&project).fails(1, &["hello.ts is not in this copy"]);
    assert_eq!(ran.json()["differs"], "engine");
}
