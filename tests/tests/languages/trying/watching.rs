//! `run --watch` follows a project through the edits of an afternoon.

use std::time::Duration;
use std::{fs, thread};

use anchorite_tests::{Signal, assert_has, is_alive, signal};
use serde_json::{Value, json};

use super::{SOURCE, project_with_a_script, saying};

#[test]
fn each_change_boots_once_at_the_same_address_and_a_fault_leaves_the_vm_serving() {
    let project = project_with_a_script("stale");
    project.write("tools/word.ts", saying("first"));
    let mut run = project.start(&["run", "--watch", "--json", "--port", "0"]);
    let first = run.next_json();
    let says = || project.call("default", "hello", json!({})).ok();
    assert_eq!(says(), "first\n");
    project.call("default", "post_note", json!({ "text": "kept" })).ok();
    let notes = project.anchorite(&["data", "list", "notes"]).ok();

    // A burst of saves, each by renaming.
    for word in ["a", "b", "c", "second"] {
        project.write("tools/.word.swap", saying(word));
        fs::rename(project.root.join("tools/.word.swap"), project.root.join("tools/word.ts"))
            .unwrap();
        thread::sleep(Duration::from_millis(30));
    }
    let second = run.next_json();
    assert_eq!(second["url"], first["url"], "{second}");
    assert!(!is_alive(pid(&first, "qemu_pid")));
    assert_eq!(says(), "second\n");
    assert_eq!(project.anchorite(&["data", "list", "notes"]).ok(), notes);

    // The fault is in a file that no build has read before, and only that file is mended.
    project.write("tools/new.ts", "export const word = ;");
    project.write("tools/word.ts", "export { word } from \"./new\";");
    assert_has(run.next_json()["error"].as_str().unwrap(), &["new.ts:1"]);
    assert!(is_alive(pid(&second, "qemu_pid")));
    assert_eq!(says(), "second\n");
    project.write("tools/new.ts", saying("third"));
    assert_eq!(run.next_json()["url"], first["url"]);
    assert_eq!(says(), "third\n");

    let config = project.read("anchorite.toml");
    project.append("anchorite.toml", "[collections.broken");
    assert_has(run.next_json()["error"].as_str().unwrap(), &["anchorite.toml"]);
    project.edit("tools/echo.toml", "description = \"", "description = \"Edited. ");
    project.append(SOURCE, r#"export const bye = tool({ description: "Ends.", run: () => "" });"#);
    project.write("anchorite.toml", config);
    let last = run.next_json();
    assert_eq!(last["url"], first["url"], "{last}");
    assert_eq!(project.json(&["tool", "check", "echo"])["tools"][0]["level"], "tested");

    signal(run.pid(), Signal::INT);
    let ran = run.finish().fails(0, &[]);
    assert_eq!((ran.out.as_str(), ran.err.matches("Building hello").count()), ("", 5), "{ran:#?}");
    assert_has(&ran.err, &["Added hello_bye", "Removed hello,"]);
    assert!(!is_alive(pid(&last, "qemu_pid")) && !is_alive(pid(&last, "broker_pid")));
}

fn pid(serving: &Value, name: &str) -> u32 {
    serving[name].as_u64().unwrap().try_into().unwrap()
}
